// What some writes come to if the rows take them as given, and the statements that would find out. Nothing here talks to a server.
import { type Delta, plus } from '../../../base/count.js'
import type { HotlaneError } from '../../../base/errors.js'
import { Answer } from '../../../delivery/batch.js'
import { MISSING, type Row } from './table-rows.js'
import { type Cause, effectOf, type Write } from './write.js'

/** A write, with its row, the place of its column, and the fingerprint of its event if it has one. */
export interface Entry {
  readonly write: Write
  readonly row: Row
  readonly column: number
  readonly event: string | undefined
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
  readonly #courses = new Map<Row, (Course | undefined)[]>()
  readonly #events = new Set<string>()
  readonly #waiting = new Set<Row>()

  /** `known` are the events that have been counted. */
  constructor(entries: Entry[], known: ReadonlySet<string>) {
    for (const entry of entries) {
      const { row, column, event } = entry
      if (!row.values && this.#courses.has(row) && !this.#courses.get(row)![column]) this.#waiting.add(row)
      if (this.#waiting.has(row)) this.later.push(entry)
      else if (row.barred) this.verdicts.push([entry, row.barred])
      else if (event && (known.has(event) || this.#events.has(event))) this.verdicts.push([entry, Answer.NO])
      else this.verdicts.push([entry, this.#decide(entry)])
    }
    this.changes = this.#plan()
  }

  #decide({ write, row, column, event }: Entry): Verdict {
    const course = this.#courses.get(row)?.[column]
    const value = course ? course.value : row.values ? row.values[column] : null
    if (value === undefined) return NO_INTEGER
    const [answer, next] = effectOf(write, value)
    if (!row.values && !course) {
      if (write.action?.kind === 'remove') return answer
      if (write.counter.definition.sql!.missing !== 'insert') return MISSING
    }
    if (next === undefined) return answer
    if (event) this.#events.add(event)
    if (course) follow(course, next)
    else {
      if (!this.#courses.has(row)) this.#courses.set(row, [])
      this.#courses.get(row)![column] = { start: value, value: next, low: next, high: next, lowFirst: true }
    }
    return answer
  }

  /** The rows are held, so adding the difference also serves `set` and `delete`. Each INSERT names one column. */
  #plan(): Change[] {
    const [inserts, updates]: Change[][] = [[], []]
    for (const [row, courses] of this.#courses) {
      courses.forEach((course, column) => {
        let from = course!.start ?? 0
        stopsOf(course!).forEach((to, stop) => {
          const [list, place, method] =
            row.values || stop > 0 ? [updates, stop, 'update' as const] : [inserts, column, 'insert' as const]
          const { rows, deltas, expected } = (list[place] ??= { method, rows: [], deltas: [], expected: [] })
          if (rows.at(-1) !== row) rows.push(row)
          ;(deltas[column] ??= [])[rows.length - 1] = plus(to, -from)
          ;(expected[column] ??= [])[rows.length - 1] = from = to
        })
      })
    }
    return [...inserts, ...updates].filter((change) => change !== undefined)
  }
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
