// The statements on the table of refused amounts. docs/formats.md describes its columns.
import { hash } from 'node:crypto'
import { parseDelta } from '../../../base/count.js'
import { DAY_MS } from '../../../base/duration.js'
import { isMeter } from '../../../base/meter-rows.js'
import { type Count, merge, Tally } from '../../../base/tally.js'
import { Answer } from '../../shared/commands.js'
import { DRIVERS, isRefusal, type Link, Refusal } from '../../../sql/link.js'
import type { SqlTarget } from '../../shared/definition.js'
import type { RefusedFilter } from '../../shared/protocol.js'
import { factsOf, syntaxOf } from './inspect.js'
import type { OwnTables } from './own-tables.js'
import { ownTables, REFUSED_FORMAT, REFUSED_METER_FORMAT, refusedSchemaOf, toAscii } from './schema.js'
import type { Syntax } from './syntax.js'
import type { SqlCounter, Write } from './write.js'

/** hotlane's own tables, on the connection whose turn it is. */
export interface Tables {
  own: OwnTables
  refused: RefusedTable
}

/** One row's amounts that are set aside. */
export interface Kept {
  fingerprint: string
  name: string
  target: SqlTarget
  id: string
  amount: Count
  /** The part of it that was refused lately, and that engines try again by themselves. For a meter that is all or nothing. */
  retrying: Count
  reason: string
  refusedAtMs: number
}

/** What a retry leaves of a `Kept`. */
export type Remainder = Pick<Kept, 'fingerprint' | 'amount' | 'retrying' | 'reason'>

/** Which rows a statement is about. */
export interface Selection extends RefusedFilter {
  /** Those of this counter that engines try again by themselves at `nowMs`. */
  retrying?: { counter: SqlCounter; nowMs: number }
  fingerprints?: string[]
  /** Those whose lifetime has ended by this time. */
  expiredAtMs?: number
}

/** How long engines try an amount again by themselves. */
export const RETRY_MS = 30_000
export const LIFETIME_MS: number = 30 * DAY_MS
/** For each counter, so that one which is fed unknown ids leaves the others their room. */
const MAX_ROWS = 100_000
const MAX_REASON = 300
/** Keeps a statement well within MySQL's packets. */
const ROWS_PER_INSERT = 250
const COLUMNS = [
  'fingerprint',
  'format',
  'counter',
  'prefix',
  'name',
  'target',
  'id',
  'reason',
  'amount',
  'retrying',
  'retry_until',
  'refused_at',
]

/** Whether this user can use the table. With `create`, it is made if it is missing and the user may. */
export async function hasRefusedTable(link: Link, create: boolean): Promise<boolean> {
  const [facts, given] = [factsOf(link), `${link.target.markerTable}_refused`]
  const found = await facts.describe(link, given, COLUMNS)
  if (!found) {
    if (!create || !(await facts.mayCreate(link, given))) return false
    await link.query(refusedSchemaOf(link.dialect, link.target).join(';\n')).catch((error: unknown) => {
      // Another process may have been quicker.
      if (!(error instanceof Refusal) || isRefusal(error, 'read-only', 'locked', 'conflict')) throw error
    })
    return hasRefusedTable(link, false)
  }
  if (!found.transactional || found.columns.includes(undefined)) return false
  for (const right of ['SELECT', 'INSERT', 'UPDATE', 'DELETE'] as const) {
    if (!(await facts.may(link, right, ownTables(link.dialect, link.target).refused, COLUMNS))) return false
  }
  return true
}

/** For one connection and one prefix. Where the table does not exist, refused amounts are dropped and reported instead. */
export class RefusedTable {
  readonly exists: boolean
  readonly #link: Link
  readonly #syntax: Syntax
  readonly #prefix: string
  readonly #table: string
  readonly #text: (text: string) => string

  constructor(link: Link, prefix: string, exists: boolean) {
    this.exists = exists
    this.#link = link
    this.#syntax = syntaxOf(link)
    this.#prefix = prefix
    this.#table = ownTables(link.dialect, link.target).refused
    this.#text = DRIVERS[link.dialect].text
  }

  /** Within a batch's transaction: stores what its rows refused, and discards what its `set` and `delete` overwrite. */
  async setAside(writes: Write[], nowMs: number): Promise<void> {
    const refused = writes.filter(({ shortfall }) => shortfall && shortfall.fate !== 'dropped')
    if (!this.exists) {
      const hint = `there is no table ${this.#table} to keep them in, which \`hotlane schema\` prints`
      return refused.forEach((write) => drop(write, hint))
    }
    for (const counter of new Set(refused.map((write) => write.counter))) {
      await this.#store(
        counter,
        refused.filter((write) => write.counter === counter),
        nowMs,
      )
    }
    // An id may have been set aside while it had no row, and so in its own spelling.
    const overwritten = writes
      .filter(overwrote)
      .flatMap((write) => [this.#fingerprintOf(write), this.#fingerprintOf({ ...write, rowId: undefined })])
    if (overwritten.length > 0) await this.#change([this.#deletion(overwritten)])
  }

  /** A statement that gives a row if the counters of these writes have amounts to try again. None if there cannot be any. */
  askForRetries(writes: Write[], nowMs: number): string[] {
    const counters = new Set<SqlCounter>()
    for (const { counter } of writes) counters.add(counter)
    if (!this.exists || counters.size === 0) return []
    const wanted = `counter IN (${this.#list([...counters].map((counter) => this.#hashOf(counter)))})`
    return [`SELECT 1 FROM ${this.#table} WHERE ${wanted} AND retry_until > ${nowMs} LIMIT 1`]
  }

  /** Up to `limit` rows that follow the fingerprint `after`. */
  page(selection: Selection, after: string, limit: number): Promise<Kept[]> {
    const select = `${this.#select(selection)} AND fingerprint > ${this.#text(after)} ORDER BY fingerprint LIMIT ${limit}`
    return this.#read(this.#syntax.alone(select))
  }

  /** Within a transaction: the same rows as they are now, held until it ends. */
  lock(selection: Selection): Promise<Kept[]> {
    return this.#read(`${this.#select(selection)} ORDER BY fingerprint FOR UPDATE`)
  }

  /** The statements that leave these remainders in rows that the transaction holds. */
  leave(remainders: Remainder[]): string[] {
    const settled = remainders.filter(({ amount }) => amount === 0).map(({ fingerprint }) => fingerprint)
    const updates = remainders
      .filter(({ amount }) => amount !== 0)
      .map(({ fingerprint, amount, retrying, reason }) => {
        const values = `amount = ${sizeOf(amount)}, retrying = ${sizeOf(retrying)}, reason = ${this.#json(reason.slice(0, MAX_REASON))}`
        return `UPDATE ${this.#table} SET ${values}${retrying === 0 ? ', retry_until = 0' : ''} WHERE fingerprint = ${this.#text(fingerprint)}`
      })
    return settled.length > 0 ? [...updates, this.#deletion(settled)] : updates
  }

  /** Amounts for one row merge. What is older than the time for retries is not tried again for the sake of a later amount. */
  async #store(counter: SqlCounter, writes: Write[], nowMs: number): Promise<void> {
    const byRow = new Map<string, Write[]>()
    for (const write of writes) {
      const fingerprint = this.#fingerprintOf(write)
      if (!byRow.get(fingerprint)?.push(write)) byRow.set(fingerprint, [write])
    }
    for (const fingerprint of await this.#withoutRoom(counter, [...byRow.keys()])) {
      for (const write of byRow.get(fingerprint)!) drop(write, `${MAX_ROWS} ids of this counter are set aside already`)
      byRow.delete(fingerprint)
    }
    const [table, { name, sql }] = [this.#table, counter.definition]
    const shared = [
      isMeter(sql) ? REFUSED_METER_FORMAT : REFUSED_FORMAT,
      this.#text(this.#hashOf(counter)),
      ...[this.#prefix, name, sql].map(this.#json),
    ].join()
    const merging = this.#syntax.merge(
      'fingerprint',
      (
        offered,
      ) => `amount = ${table}.amount + ${offered('amount')}, reason = ${offered('reason')}, refused_at = ${nowMs},
        retrying = CASE WHEN ${table}.retry_until > ${nowMs} THEN ${table}.retrying ELSE 0 END + ${offered('retrying')},
        retry_until = GREATEST(${table}.retry_until, ${offered('retry_until')})`,
    )
    // Writers that take the same order cannot deadlock.
    const fingerprints = [...byRow.keys()].sort()
    for (let first = 0; first < fingerprints.length; first += ROWS_PER_INSERT) {
      const some = fingerprints.slice(first, first + ROWS_PER_INSERT)
      const rows = some.map((each) => `(${this.#text(each)}, ${shared}, ${this.#valuesOf(byRow.get(each)!, nowMs)})`)
      const insert = `INSERT INTO ${table} (${COLUMNS.join()}) VALUES ${rows.join()} ${merging}`
      await this.#change([insert, `${this.#deletion(some)} AND amount = 0`])
      if (isMeter(sql)) await this.#mergeTallies(some, byRow)
    }
  }

  /** No statement can add two tallies. The rows exist by now, and the transaction holds them. */
  async #mergeTallies(fingerprints: string[], byRow: Map<string, Write[]>): Promise<void> {
    const updates = (await this.lock({ fingerprints })).map(({ fingerprint, target, amount }) => {
      const before = typeof amount === 'object' ? amount : 0
      const tally = merge(before, sumOf(byRow.get(fingerprint)!)).toString()
      return `UPDATE ${this.#table} SET target = ${this.#json({ ...target, tally })} WHERE fingerprint = ${this.#text(fingerprint)}`
    })
    await this.#change(updates)
  }

  #valuesOf(writes: Write[], nowMs: number): string {
    const retrying = sizeOf(sumOf(writes.filter(({ shortfall }) => shortfall!.fate === 'retried')))
    const texts = [String(writes[0].id), writes[0].shortfall!.why.slice(0, MAX_REASON)].map(this.#json)
    return [...texts, sizeOf(sumOf(writes)), retrying, retrying === 0 ? 0 : nowMs + RETRY_MS, nowMs].join()
  }

  /** Those of the fingerprints that would be new rows beyond the counter's bound. */
  async #withoutRoom(counter: SqlCounter, fingerprints: string[]): Promise<string[]> {
    const ofCounter = `counter = ${this.#text(this.#hashOf(counter))}`
    const [[count]] = await this.#link.rows(`SELECT count(*) FROM ${this.#table} WHERE ${ofCounter}`)
    const room = Math.max(MAX_ROWS - Number(count), 0)
    if (fingerprints.length <= room) return []
    const known = new Set((await this.#read(this.#select({ fingerprints }))).map(({ fingerprint }) => fingerprint))
    return fingerprints.filter((fingerprint) => !known.has(fingerprint)).slice(room)
  }

  async #change([first, ...others]: string[]): Promise<void> {
    await this.#link.query([this.#syntax.briefly(first), ...others].join('; '))
  }

  #select({ name, id, retrying, fingerprints, expiredAtMs }: Selection): string {
    const conditions = [
      `format IN (${REFUSED_FORMAT}, ${REFUSED_METER_FORMAT})`,
      `prefix = ${this.#json(this.#prefix)}`,
    ]
    if (name !== undefined) conditions.push(`name = ${this.#json(name)}`)
    if (id !== undefined) conditions.push(`id = ${this.#json(id)}`)
    if (fingerprints) conditions.push(`fingerprint IN (${this.#list(fingerprints)})`)
    if (expiredAtMs !== undefined) conditions.push(`refused_at < ${expiredAtMs - LIFETIME_MS}`)
    if (retrying)
      conditions.push(`counter = ${this.#text(this.#hashOf(retrying.counter))}`, `retry_until > ${retrying.nowMs}`)
    return `SELECT fingerprint, name, target, id, reason, amount, retrying, refused_at FROM ${this.#table}
      WHERE ${conditions.join(' AND ')}`
  }

  async #read(statement: string): Promise<Kept[]> {
    return (await this.#link.rows(statement)).map(([fingerprint, name, stored, id, reason, amount, retrying, at]) => {
      const { tally, ...target } = JSON.parse(stored!) as SqlTarget & { tally?: string }
      const whole = tally === undefined ? undefined : Tally.parse(tally)
      return {
        fingerprint: fingerprint!,
        name: JSON.parse(name!) as string,
        target,
        id: JSON.parse(id!) as string,
        reason: JSON.parse(reason!) as string,
        amount: whole ?? parseDelta(amount!)!,
        retrying: whole && retrying !== '0' ? whole : parseDelta(retrying!)!,
        refusedAtMs: Number(at),
      }
    })
  }

  #deletion(fingerprints: string[]): string {
    return `DELETE FROM ${this.#table} WHERE fingerprint IN (${this.#list(fingerprints)})`
  }

  #hashOf({ definition: { name, sql } }: SqlCounter): string {
    if (isMeter(sql)) return digest([this.#prefix, name, JSON.stringify(sql)])
    return digest([this.#prefix, name, sql!.table, sql!.column, sql!.id ?? 'id'])
  }

  #fingerprintOf({ counter, id, rowId }: Write): string {
    return digest([this.#hashOf(counter), rowId ?? String(id)])
  }

  #list(texts: string[]): string {
    return texts.map(this.#text).join()
  }

  readonly #json = (value: unknown): string => this.#text(toAscii(value))
}

function sumOf(writes: Write[]): Count {
  return writes.reduce<Count>((total, { shortfall }) => merge(total, shortfall!.amount), 0)
}

/** What the columns of amounts hold. */
function sizeOf(count: Count): number | bigint {
  return typeof count === 'object' ? count.adds : count
}

function overwrote({ action, verdict }: Write): boolean {
  return (
    (action?.kind === 'put' || action?.kind === 'remove') && typeof verdict === 'string' && verdict[0] === Answer.YES
  )
}

function drop(write: Write, hint: string): void {
  write.shortfall = { ...write.shortfall!, fate: 'dropped', why: `${write.shortfall!.why}; ${hint}` }
}

function digest(parts: string[]): string {
  return hash('sha256', JSON.stringify(parts), 'base64url').slice(0, 22)
}
