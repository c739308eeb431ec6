import { HotlaneError } from '../../../base/errors.js'
import { SLOT_PARTITIONS } from '../../../delivery/batch.js'
import { MARKER_LIFETIME_MS, type Marker } from '../../../delivery/destination.js'
import type { Result, Row } from '../../../sql/driver.js'
import { DRIVERS, isRefusal, type Link } from '../../../sql/link.js'
import { syntaxOf } from './inspect.js'
import { FORMAT, HEADER, ownTables } from './schema.js'
import type { Syntax } from './syntax.js'

/** A writer's row, with the server's time. `incarnation` is undefined if the table has lost its header. */
interface StoredMarker extends Omit<Marker, 'incarnation'> {
  incarnation: string | undefined
  outcome: string
  fenced: boolean
  nowMs: number
}

/**
 * Each table is a partition of its own, and they follow this one, which lies past every slot of a Cluster. Release 1.1 had
 * all tables in this one, so only its journals have batches here.
 */
export const SQL_PARTITION = SLOT_PARTITIONS

const PRUNED_AT_ONCE = 5000
/** Goes before a writer's name, in that of the row which shuts it out. */
const FENCE = 'fence:'

/** The statements on hotlane's own tables, for one connection. */
export class OwnTables {
  readonly link: Link
  readonly syntax: Syntax
  readonly #markers: string
  readonly #events: string
  readonly #text: (text: string) => string

  constructor(link: Link) {
    this.link = link
    this.syntax = syntaxOf(link)
    this.#text = DRIVERS[link.dialect].text
    ;({ markers: this.#markers, events: this.#events } = ownTables(link.dialect, link.target))
  }

  /**
   * `offer` becomes the incarnation if the table has none. That makes this a write, which a replica refuses: its marker
   * may be behind, and would pass for a loss.
   */
  async readMarker(writer: string, partition: number, offer: string): Promise<Marker> {
    const header = this.#insert(HEADER, FORMAT, offer, String(Number.MAX_SAFE_INTEGER))
    const rows = await this.link.rows(this.syntax.alone(`${header}; ${this.#select(writer, partition)}`))
    const { incarnation = '', seq, counted } = this.#markerIn(rows)
    return { incarnation, seq, counted }
  }

  /** Before a chain's first batch, and outside its transaction, so that `fence` finds every row that may be held. */
  async addMarker(writer: string, partition: number): Promise<void> {
    await this.link.query(this.syntax.alone(this.#insertNote(markerOf(writer, partition), '')))
  }

  /** Opens a transaction that holds a marker. It waits for an earlier send that is still committing. */
  async begin(writer: string, partition: number, limitMs: number): Promise<StoredMarker> {
    const name = markerOf(writer, partition)
    const lock = `SELECT 1 FROM ${this.#markers} WHERE writer = ${this.#text(name)} FOR UPDATE`
    const statements = [this.#opening(limitMs), this.#insertNote(name, ''), lock, this.#select(writer, partition)]
    return this.#markerIn(await this.link.rows(statements.join('; ')))
  }

  /** For work that is no batch. */
  async beginUnmarked(limitMs: number): Promise<void> {
    await this.link.query(this.#opening(limitMs))
  }

  /** The statement that does so. */
  moveMarker(writer: string, partition: number, to: Pick<StoredMarker, 'seq' | 'counted' | 'outcome'>): string {
    return `UPDATE ${this.#markers} SET seq = ${to.seq}, counted = ${to.counted}, outcome = ${this.#text(to.outcome)},
      expires_at = ${this.syntax.now} + ${MARKER_LIFETIME_MS} WHERE writer = ${this.#text(markerOf(writer, partition))}`
  }

  /** Runs these last statements, ends the transaction, and resolves to the result of the first. */
  async commit(statements: string[], report: (error: unknown) => void): Promise<Result> {
    try {
      return (await this.link.query([...statements, this.syntax.commit].join('; ')))[0]
    } catch (error) {
      // A failure within COMMIT, as of the disk, or an interruption may come after the point of no return.
      if (!isRefusal(error, 'other', 'too large', 'conflict')) throw error
      if (error.reason === 'other') report(error)
      throw new HotlaneError('OUTCOME_UNKNOWN', error.message)
    }
  }

  /** A connection that cannot even do this is closed, which comes to the same. */
  async rollBack(): Promise<void> {
    await this.link.query(this.syntax.rollback).catch(() => this.link.close())
  }

  /** Goes after a `Syntax.select` of so many columns. Its row has place 0, the writer's number and the start of its outcome. */
  unionWithMarker(writer: string, partition: number, columns: number): string {
    return `UNION ALL SELECT 0, concat(seq), CAST(left(outcome, 1) AS char(1))${', NULL'.repeat(columns - 1)}
      FROM ${this.#markers} WHERE writer = ${this.#text(markerOf(writer, partition))}`
  }

  /** Holds these fingerprints until the transaction ends. One that is new gets a row that has expired. */
  async holdEvents(fingerprints: string[]): Promise<void> {
    // Writers that take the same order cannot deadlock.
    const rows = [...new Set(fingerprints)].sort().map((fingerprint) => `(${this.#text(fingerprint)}, 0)`)
    const unchanged = this.syntax.merge('fingerprint', () => `expires_at = ${this.#events}.expires_at`)
    await this.link.query(`INSERT INTO ${this.#events} (fingerprint, expires_at) VALUES ${rows.join()} ${unchanged}`)
  }

  /** Those of the fingerprints that are remembered at this time. */
  async knownEvents(fingerprints: string[], nowMs: number): Promise<Set<string>> {
    const wanted = `fingerprint IN (${fingerprints.map(this.#text).join()}) AND expires_at > ${nowMs}`
    const rows = await this.link.rows(`SELECT fingerprint FROM ${this.#events} WHERE ${wanted}`)
    return new Set(rows.map(([fingerprint]) => fingerprint!))
  }

  /** Takes each fingerprint with its expiry. */
  async rememberEvents(events: Map<string, number>): Promise<void> {
    const rows = Array.from(events, ([fingerprint, expiresAtMs]) => `(${this.#text(fingerprint)}, ${expiresAtMs})`)
    await this.link.query(`INSERT INTO ${this.#events} (fingerprint, expires_at) VALUES ${rows.join()}
      ${this.syntax.onConflict('fingerprint', 'expires_at')}`)
  }

  /** The text in the row of this name. If there is none and an `offer` is given, that is stored for as long as a marker lasts. */
  async note(name: string, offer?: string): Promise<string | undefined> {
    if (offer !== undefined) await this.link.query(this.syntax.alone(this.#insertNote(name, offer)))
    const rows = await this.link.rows(`SELECT outcome FROM ${this.#markers} WHERE writer = ${this.#text(name)}`)
    return rows.at(0)?.[0] ?? undefined
  }

  /** It then waits for each of the writer's markers, so every transaction of that writer has either ended or seen the fence. */
  async fence(writer: string): Promise<void> {
    const { link, syntax } = this
    await link.query(syntax.alone(this.#insertNote(FENCE + writer, '')))
    const markers = `writer = ${this.#text(writer)} OR writer LIKE ${this.#text(`${writer}:%`)}`
    try {
      await link.query(`${syntax.begin}; SELECT 1 FROM ${this.#markers} WHERE ${markers} FOR UPDATE`)
    } finally {
      await this.rollBack()
    }
  }

  async time(): Promise<number> {
    return Number((await this.link.rows(`SELECT ${this.syntax.now}`))[0][0])
  }

  /** Deletes some rows that have expired. True if there may be more. */
  async prune(): Promise<boolean> {
    const expired = `expires_at < ${await this.time()}`
    const pruned = [
      await this.#delete(this.#markers, 'writer', expired),
      await this.#delete(this.#events, 'fingerprint', expired),
    ]
    return pruned.includes(PRUNED_AT_ONCE)
  }

  /** It looks first, since in MySQL a DELETE waits for every locked row that it passes. Resolves to how many it found. */
  async #delete(table: string, key: string, condition: string): Promise<number> {
    const { link, syntax } = this
    const rows = await link.rows(syntax.alone(`SELECT ${key} FROM ${table} WHERE ${condition} LIMIT ${PRUNED_AT_ONCE}`))
    const keys = rows.map(([each]) => this.#text(each!)).join()
    if (keys) await link.query(syntax.alone(`DELETE FROM ${table} WHERE ${key} IN (${keys}) AND ${condition}`))
    return rows.length
  }

  #insert(writer: string, seq: number, outcome: string, expiry: string): string {
    return `INSERT INTO ${this.#markers} (writer, seq, counted, outcome, expires_at)
      VALUES (${this.#text(writer)}, ${seq}, 0, ${this.#text(outcome)}, ${expiry}) ${this.syntax.onConflict('writer')}`
  }

  #insertNote(name: string, text: string): string {
    return this.#insert(name, 0, text, `${this.syntax.now} + ${MARKER_LIFETIME_MS}`)
  }

  #opening(limitMs: number): string {
    return [this.syntax.begin, ...this.syntax.limit(limitMs)].join('; ')
  }

  #select(writer: string, partition: number): string {
    return `SELECT writer, seq, counted, outcome, ${this.syntax.now} FROM ${this.#markers}
      WHERE writer IN ('${HEADER}', ${this.#text(markerOf(writer, partition))}, ${this.#text(FENCE + writer)})`
  }

  #markerIn(rows: Row[]): StoredMarker {
    const [, format, , incarnation, nowMs] = rows.find(([writer]) => writer === HEADER) ?? []
    if (Number(format) > FORMAT) {
      const problem = `${this.#markers} has format ${format}, and needs a later version of hotlane`
      throw new HotlaneError('STORE_REJECTED', problem)
    }
    const fence = rows.find(([writer]) => writer!.startsWith(FENCE))
    const [, seq = 0, counted = 0, outcome] = rows.find((row) => row[0] !== HEADER && row !== fence) ?? []
    return {
      incarnation: incarnation ?? undefined,
      seq: Number(seq),
      counted: Number(counted),
      outcome: outcome ?? '',
      fenced: fence !== undefined,
      nowMs: Number(nowMs),
    }
  }
}

export function markerOf(writer: string, partition: number): string {
  return partition === SQL_PARTITION ? writer : `${writer}:${partition - SQL_PARTITION}`
}
