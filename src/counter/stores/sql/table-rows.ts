import { type Delta, parseDelta } from '../../../base/count.js'
import type { HotlaneError } from '../../../base/errors.js'
import type { Row as Found } from '../../../sql/driver.js'
import { isRefusal, Refusal } from '../../../sql/link.js'
import type { Key } from './ids.js'
import type { Steps } from './steps.js'
import type { Column, Syntax, Table } from './syntax.js'
import type { Cause } from './write.js'

/** Null stands for NULL, and undefined for what is no integer. */
export type Value = Delta | null | undefined

/** A row of the application's table, as one transaction knows it. Ids that the server takes for the same share one. */
export interface Row {
  readonly key: Key
  /** Its id as the table spells it. */
  readonly ownId: string
  /** By column. Undefined while there is no such row. */
  values: Value[] | undefined
  /** Why its writes are refused or handed back without a try. */
  barred: Cause | HotlaneError | 'busy' | undefined
}

export const MISSING: Cause = { why: 'there is no such row', fate: 'kept' }
export const DOUBLE: Cause = { why: 'more than one row has this id', fate: 'kept' }
const CLOSED: Cause = { why: 'row-level security forbids the update of its row', fate: 'kept' }

/** A wait that only tells a row which is locked from one which this user may not lock. */
const GLANCE_MS = 5

/** The values of the rows that a `Syntax.select` has found, by the place of their id. */
export function valuesByPlace(found: Found[]): Value[][][] {
  const places: Value[][][] = []
  for (const row of found) (places[Number(row[0]) - 1] ??= []).push(valuesOf(row))
  return places
}

function valuesOf(row: Found): Value[] {
  return row.slice(2).map((text) => (text === null ? null : parseDelta(text)))
}

/** Locks the rows that are free, and finds out why the others cannot be had. */
export class RowLocker {
  readonly #syntax: Syntax
  readonly #steps: Steps
  readonly #table: Table
  readonly #columns: Column[]
  readonly #rows = new Map<Key, Row>()

  constructor(syntax: Syntax, steps: Steps, table: Table, columns: Column[]) {
    this.#syntax = syntax
    this.#steps = steps
    this.#table = table
    this.#columns = columns
  }

  /** `waitedFor` is the row that the transaction holds already. A table is `filtered` if policies apply to it. */
  async lock(keys: Key[], waitedFor: Found[] | undefined, filtered: boolean): Promise<Map<Key, Row>> {
    if (waitedFor && keys.length === 1) this.#take(keys, waitedFor, undefined)
    else await this.#lookUp(keys, 'lock')
    const others = keys.filter((key) => !this.#rows.has(key))
    if (others.length > 0) await this.#lookUp(others, 'select')
    const busy = others.filter((key) => this.#rows.get(key)?.barred === 'busy')
    if (filtered && busy.length > 0) await this.#findClosed(busy)
    for (const key of others) if (!this.#rows.has(key)) this.#addAbsent(key, undefined)
    return this.#rows
  }

  async #lookUp(keys: Key[], how: 'lock' | 'select'): Promise<void> {
    const results = await this.#steps.run([this.#syntax[how](this.#table, keys, this.#columns)])
    if (!(results instanceof Refusal)) {
      this.#take(keys, results.at(-1)!.rows, how === 'select' ? 'busy' : undefined)
      return this.#steps.keep()
    }
    if (!isRefusal(results, 'data')) throw results
    // The server cannot even read this id, as when that is outside its encoding.
    if (keys.length === 1) return this.#addAbsent(keys[0], { why: results.reply, fate: 'kept' })
    for (const half of piecesOf(keys, 2)) await this.#lookUp(half, how)
  }

  /** A row that a policy lets this user read but not update is passed over just as a locked one is, but never waited for. */
  async #findClosed(busy: Key[]): Promise<void> {
    const results = await this.#steps.run([this.#syntax.lock(this.#table, busy, this.#columns, GLANCE_MS)])
    if (results instanceof Refusal) return
    const free = valuesByPlace(results.at(-1)!.rows)
    for (const [place, key] of busy.entries()) if (!free[place]) this.#rows.get(key)!.barred = CLOSED
    await this.#steps.keep()
  }

  #take(keys: Key[], found: Found[], barred: Row['barred']): void {
    const byOwnId = new Map<string, Row>()
    for (const each of found) {
      const [key, ownId] = [keys[Number(each[0]) - 1], each[1]!]
      const known = this.#rows.get(key)
      if (known) known.barred = DOUBLE
      else {
        if (!byOwnId.has(ownId)) byOwnId.set(ownId, { key, ownId, values: valuesOf(each), barred })
        this.#rows.set(key, byOwnId.get(ownId)!)
      }
    }
  }

  #addAbsent(key: Key, barred: Row['barred']): void {
    this.#rows.set(key, { key, ownId: String(key), values: undefined, barred })
  }
}

/** At most `count` pieces, in order, and none of them empty. */
export function piecesOf<T>(list: T[], count: number): T[][] {
  const length = Math.ceil(list.length / count)
  return Array.from({ length: Math.ceil(list.length / length) }, (_, i) => list.slice(i * length, (i + 1) * length))
}
