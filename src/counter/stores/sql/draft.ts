// What some writes come to if the rows take them as given, and the statements that would find out. Nothing here talks to a server.
import { type Delta, plus } from '../../../base/count.js'
import type { HotlaneError } from '../../../base/errors.js'
import type { Values } from '../../../base/tally.js'
import { Answer } from '../../shared/commands.js'
import { MISSING, type Row } from './table-rows.js'
import type { Column } from './syntax.js'
import { type Cause, effectOf, type Write } from './write.js'

/** A write, with its row, the places of its columns, and the fingerprints of its event if it has one. */
export interface Entry {
  readonly write: Write
  readonly row: Row
  /** A counter's write has one column, and a meter's has those that its adds name. */
  readonly columns: number[]
  /** For a meter: its amount for each of those. */
  readonly amounts: Values | undefined
  readonly events: readonly string[]
}

/** One statement. Its lists are by column and then by row, and have no value where a column stays as it is. */
export interface Change {
  readonly method: 'update' | 'insert'
  readonly rows: Row[]
  readonly deltas: (Delta | undefined)[][]
  readonly expected: (Delta | undefined)[][]
}

/** An answer, a refusal, or why the write is handed back: 'busy' if another transaction holds its row. */
export type Verdict = string | Cause | HotlaneError

/** The values that one column of one row takes, write by write. */
interface Course {
  readonly start: Delta | null
  value: Delta
  low: Delta
  high: Delta
  lowFirst: boolean
}

const NO_INTEGER: Cause = { why: 'it holds something that is not an integer', fate: 'kept' }

export class Draft {
  readonly verdicts: [Entry, Verdict][] = []
  /** Writes to other columns of a row that the draft inserts. They must wait to learn those columns' defaults. */
  readonly later: Entry[] = []
  readonly changes: Change[]
  readonly #columns: Column[]
  readonly #courses = new Map<Row, (Course | undefined)[]>()
  readonly #events = new Set<string>()
  readonly #waiting = new Set<Row>()

  /** `known` are the events that have been counted. */
  constructor(entries: Entry[], known: ReadonlySet<string>, columns: Column[]) {
    this.#columns = columns
    const isCounted = (event: string): boolean => known.has(event) || this.#events.has(event)
    for (const entry of entries) {
      const { row, events } = entry
      const inserted = row.values ? undefined : this.#courses.get(row)
      if (inserted && entry.columns.some((column) => !inserted[column])) this.#waiting.add(row)
      if (this.#waiting.has(row)) this.later.push(entry)
      else if (row.barred) this.verdicts.push([entry, row.barred])
      else if (events.some(isCounted)) this.verdicts.push([entry, Answer.NO])
      else this.verdicts.push([entry, this.#decide(entry)])
    }
    this.changes = this.#plan()
  }

  /** A write takes effect in all of its columns or in none. */
  #decide({ write, row, columns, amounts, events }: Entry): Verdict {
    const courses = this.#courses.get(row) ?? []
    const values = columns.map((column) => courses[column]?.value ?? (row.values ? row.values[column] : null))
    if (values.includes(undefined)) return NO_INTEGER
    const [answer, total] = amounts ? [Answer.YES] : effectOf(write, values[0]!)
    if (!row.values && courses.length === 0) {
      if (write.action?.kind === 'remove') return answer
      if (write.counter.definition.sql!.missing !== 'insert') return MISSING
    }
    if (!amounts && total === undefined) return answer
    for (const event of events) this.#events.add(event)
    this.#courses.set(row, courses)
    columns.forEach((column, i) => {
      const [course, start] = [courses[column], values[i] as Delta | null]
      const next = amounts ? combine(this.#columns[column], start, amounts[i]!) : total!
      if (course) follow(course, next)
      else courses[column] = { start, value: next, low: next, high: next, lowFirst: true }
    })
    return answer
  }

  /** The rows are held, so adding the difference also serves `set` and `delete`. Each INSERT names the same columns for all its rows. */
  #plan(): Change[] {
    const [inserts, updates] = [new Map<string, Change>(), [] as Change[]]
    const start = (method: Change['method']): Change => ({ method, rows: [], deltas: [], expected: [] })
    for (const [row, courses] of this.#courses) {
      const named = row.values ? undefined : Object.keys(courses).join()
      if (named && !inserts.has(named)) inserts.set(named, start('insert'))
      courses.forEach((course, column) => {
        let from = course!.start ?? 0
        stopsOf(course!).forEach((to, stop) => {
          const { rows, deltas, expected } =
            named && stop === 0 ? inserts.get(named)! : (updates[stop] ??= start('update'))
          if (rows.at(-1) !== row) rows.push(row)
          ;(deltas[column] ??= [])[rows.length - 1] = this.#columns[column].rises ? to : plus(to, -from)
          ;(expected[column] ??= [])[rows.length - 1] = from = to
        })
      })
    }
    return [...inserts.values(), ...updates].filter((change) => change !== undefined)
  }
}

/** What a column holds once it has taken an amount. */
export function combine({ rises }: Column, value: Delta | null | undefined, amount: Delta): Delta {
  if (value === null || value === undefined) return amount
  return !rises ? plus(value, amount) : amount > value ? amount : value
}

function follow(course: Course, value: Delta): void {
  course.value = value
  if (value < course.low) [course.low, course.lowFirst] = [value, false]
  if (value > course.high) [course.high, course.lowFirst] = [value, true]
}

/**
 * The values that the row is really given. Each awaited write is answered with a value on the way, so the row must show
 * that it takes the lowest and the highest of them: -5 and then +5 must not slip past a CHECK or a clamp as 0.
 */
function stopsOf({ start, value, low, high, lowFirst }: Course): Delta[] {
  const from = start ?? 0
  const turns = (lowFirst ? [low, high] : [high, low]).filter(
    (turn) => (turn < from && turn < value) || (turn > from && turn > value),
  )
  return turns.length === 0 && value === start ? [] : [...turns, value]
}
