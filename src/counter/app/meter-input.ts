import { types } from 'node:util'
import { Calendar } from '../../base/calendar.js'
import { checkText, invalid, meantBy, show } from '../../base/check.js'
import type { Delta } from '../../base/count.js'
import { parseDecimal } from '../../base/decimal.js'
import { MINUTE_MS } from '../../base/duration.js'
import { checkId } from '../../base/id.js'
import { rowIdOf, type SqlMeter } from '../../base/meter-rows.js'
import { Tally, toMaximum } from '../../base/tally.js'

/** From one edge to the next, in epoch milliseconds. `label` is the last part of its rows' ids. */
export interface Period {
  readonly fromMs: number
  readonly toMs: number
  readonly label: string | undefined
}

export type Given = Record<string, unknown>

const ALL_TIME: Period = { fromMs: -Infinity, toMs: Infinity, label: undefined }
/** Of a row's id. No index of PostgreSQL's takes much more. */
const MAX_KEY_BYTES = 2000
/** MySQL's decimals have 65 digits, which leaves room for any sum of these. */
const MAX_UNITS = 10n ** 38n

/** Checks what callers give a meter, and names the column that is wrong. */
export class MeterInput {
  readonly columns: string[]
  readonly #meter: SqlMeter
  readonly #calendar: Calendar

  constructor(meter: SqlMeter, timeZone: string = 'UTC') {
    this.columns = [...meter.sum, ...meter.max]
    this.#meter = meter
    this.#calendar = new Calendar(timeZone)
  }

  periodAt(ms: number): Period {
    const [unit, calendar] = [this.#meter.period?.unit, this.#calendar]
    if (!unit) return ALL_TIME
    let start = calendar.start(unit === 'month' ? 'day' : unit, Math.floor(ms / MINUTE_MS))
    while (!calendar.isEdge(unit, start)) start = calendar.start('day', start - 1)
    const offset = calendar.offset(start)
    const zone = `${offset < 0 ? '-' : '+'}${new Date(Math.abs(offset) * MINUTE_MS).toISOString().slice(11, 16)}`
    const label = calendar.label('minute', start) + (offset === 0 ? 'Z' : zone)
    return { fromMs: start * MINUTE_MS, toMs: calendar.next(unit, start) * MINUTE_MS, label }
  }

  idOf(key: Given, { label }: Period = ALL_TIME): string {
    checkNames('key', key, this.#meter.key)
    const parts = this.#meter.key.map((column) => partOf(column, key[column]))
    if (label !== undefined) parts.push(label)
    return checkText('key', rowIdOf(parts), MAX_KEY_BYTES)
  }

  /** One add. Undefined if it names no column. */
  tallyOf(given: Given): Tally | undefined {
    checkNames('values', given, this.columns)
    const values = this.columns.map((column, place) => this.valueOf(place, given[column]))
    return values.some((value) => value !== undefined) ? new Tally(1, this.#meter.sum.length, values) : undefined
  }

  /** As a `Tally` has it. */
  valueOf(place: number, value: unknown): Delta | undefined {
    if (value === undefined) return undefined
    const argument = `values.${this.columns[place]}`
    return place < this.#meter.sum.length
      ? sumOf(argument, value, this.#meter.decimals[place])
      : maximumOf(argument, value)
  }
}

function checkNames(argument: string, given: unknown, columns: string[]): void {
  if (typeof given !== 'object' || given === null || Symbol.iterator in given || types.isPromise(given)) {
    throw invalid(argument, `expected an object with ${columns.join(', ') || 'no columns'}, got ${show(given)}`)
  }
  for (const name in given) {
    if (columns.includes(name)) continue
    const meant = meantBy(name, columns)
    const hint = meant ? `did you mean ${show(meant)}?` : `the meter has ${columns.join(', ') || 'none'} there`
    throw invalid(argument, `unknown column ${show(name)}; ${hint}`)
  }
}

function partOf(column: string, part: unknown): string {
  if (typeof part === 'boolean' || part === '') return String(part)
  const text = checkId(`key.${column}`, part)
  if (text.includes('\0')) throw invalid(`key.${column}`, `${show(text)} has a NUL, which a column cannot hold`)
  return text
}

function sumOf(argument: string, value: unknown, places: number): Delta {
  if (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER && Number.isFinite(value)) {
    throw invalid(argument, `${value} is past 2^53, and may have been rounded; give it as text`)
  }
  const isReadable = typeof value === 'number' || typeof value === 'string' || typeof value === 'bigint'
  const decimal = isReadable ? parseDecimal(String(value), places) : undefined
  if (!decimal) throw invalid(argument, `expected a finite number, or a decimal number as text, got ${show(value)}`)
  if (places === 0 && !decimal.exact) {
    throw invalid(
      argument,
      `${show(value)} is not a whole number; round it, or give the column's places in \`decimals\``,
    )
  }
  if (decimal.units >= MAX_UNITS || decimal.units <= -MAX_UNITS)
    throw invalid(argument, `${show(value)} has more than 38 digits`)
  return decimal.units
}

function maximumOf(argument: string, value: unknown): Delta {
  const isDate = types.isDate(value)
  const number = isDate ? value.getTime() : value
  if (Number.isSafeInteger(number)) return toMaximum(number as number, isDate)
  throw invalid(argument, `expected a safe integer or a valid Date, got ${isDate ? 'an invalid Date' : show(value)}`)
}
