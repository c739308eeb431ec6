// How a meter's rows are named on their way to the store, and shown to people.
import type { Amount } from './amounts.js'
import type { Delta, PlainId } from './count.js'
import { formatDecimal } from './decimal.js'
import { fromMaximum, type Tally } from './tally.js'

/** A meter's checked options. As JSON it is part of the journal's format, and of a refused amount's. */
export interface SqlMeter {
  table: string
  key: string[]
  period?: { column: string; unit: 'minute' | 'hour' | 'day' | 'month' }
  sum: string[]
  /** For each of `sum`. */
  decimals: number[]
  max: string[]
  missing?: 'insert'
}

export function isMeter(target: object | undefined): target is SqlMeter {
  return target !== undefined && 'key' in target
}

/** The columns that a row's id has a part for. */
export function keyColumnsOf({ key, period }: SqlMeter): string[] {
  return period ? [...key, period.column] : key
}

/** The period, if there is one, is the last part: its start on the meter's clock, as in '2027-03-01T00:00+01:00'. */
export function rowIdOf(parts: string[]): string {
  return JSON.stringify(parts)
}

export function partsOf(id: PlainId): string[] {
  return JSON.parse(id as string) as string[]
}

/** For what is read from a file. */
export function isRowOf(meter: SqlMeter, id: PlainId, { sums, values }: Tally): boolean {
  const isWhole = (value: Delta | undefined): boolean => typeof value !== 'number' || Number.isSafeInteger(value)
  if (sums !== meter.sum.length || values.length !== sums + meter.max.length || !values.every(isWhole)) return false
  try {
    const parts = partsOf(id)
    return parts.length === keyColumnsOf(meter).length && parts.every((part) => typeof part === 'string')
  } catch {
    return false
  }
}

/** A sum as callers get it: text if it has decimals, or if a number would round it. */
export function showSum(units: Delta, places: number): number | string {
  return places === 0 && typeof units === 'number' ? units : formatDecimal(units, places)
}

export function showMaximum(maximum: Delta): number | Date {
  const [value, isDate] = fromMaximum(maximum)
  return isDate ? new Date(value) : value
}

export function meterAmountOf(name: string, meter: SqlMeter, id: PlainId, { values, sums }: Tally): Amount {
  const parts = partsOf(id)
  const named = [...meter.sum, ...meter.max].flatMap((column, i) => {
    const value = values[i]
    return value === undefined
      ? []
      : [[column, i < sums ? showSum(value, meter.decimals[i]) : showMaximum(value)] as const]
  })
  const key = Object.fromEntries(keyColumnsOf(meter).map((column, i) => [column, parts[i]]))
  return { kind: 'meter', name, key, values: Object.fromEntries(named) }
}
