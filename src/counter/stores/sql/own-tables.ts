import { HotlaneError } from '../../../base/errors.js'
import { MARKER_LIFETIME_MS, type Marker } from '../../../delivery/destination.js'
import type { Row } from '../../../sql/driver.js'
import { DRIVERS, type Link } from '../../../sql/link.js'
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
  async readMarker(writer: string, offer: string): Promise<Marker> {
    const header = this.#insert(HEADER, FORMAT, offer, String(Number.MAX_SAFE_INTEGER))
    const rows = await this.link.rows(this.syntax.alone(`${header}; ${this.#select(writer)}`))
    const { incarnation = '', seq, counted } = this.#markerIn(rows)
    return { incarnation, seq, counted }
  }

  /** Opens a transaction that holds the writer's row. It waits for an earlier send that is still committing. */
  async begin(writer: string): Promise<StoredMarker> {
    const { begin, now } = this.syntax
    const lock = `SELECT 1 FROM ${this.#markers} WHERE writer = ${this.#text(writer)} FOR UPDATE`
    const own = this.#insert(writer, 0, '', `${now} + ${MARKER_LIFETIME_MS}`)
    return this.#markerIn(await this.link.rows(`${begin}; ${own}; ${lock}; ${this.#select(writer)}`))
  }

  /** Moves the marker, and ends the transaction. */
  async commit(writer: string, seq: number, counted: number, outcome: string): Promise<void> {
    const { commit, now } = this.syntax
    await this.link.query(`UPDATE ${this.#markers} SET seq = ${seq}, counted = ${counted},
      outcome = ${this.#text(outcome)}, expires_at = ${now} + ${MARKER_LIFETIME_MS}
      WHERE writer = ${this.#text(writer)}; ${commit}`)
  }

  /** A connection that cannot even do this is closed, which comes to the same. */
  async rollBack(): Promise<void> {
    await this.link.query(this.syntax.rollback).catch(() => this.link.close())
  }

  /** Goes after a `Syntax.select` of one column. Its row has place 0, the writer's number and the start of its outcome. */
  unionWithMarker(writer: string): string {
    return `UNION ALL SELECT 0, concat(seq), CAST(left(outcome, 1) AS char(1))
      FROM ${this.#markers} WHERE writer = ${this.#text(writer)}`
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

  /** It holds the writer's row meanwhile, so each of that writer's transactions either ends first or sees the fence. */
  async fence(writer: string): Promise<void> {
    try {
      await this.begin(writer)
      await this.link.query(`${this.#insertNote(FENCE + writer, '')}; ${this.syntax.commit}`)
    } catch (error) {
      await this.rollBack()
      throw error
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

  #select(writer: string): string {
    return `SELECT writer, seq, counted, outcome, ${this.syntax.now} FROM ${this.#markers}
      WHERE writer IN ('${HEADER}', ${this.#text(writer)}, ${this.#text(FENCE + writer)})`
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
