import { hash } from 'node:crypto'
import { HotlaneError } from '../../../base/errors.js'
import type { Row } from '../../../sql/driver.js'
import { DRIVERS, isRefusal, type Link } from '../../../sql/link.js'
import type { Acknowledged, Register } from '../register.js'
import { syntaxOf } from './inspect.js'
import { markerOf, OwnTables, SQL_PARTITION } from './own-tables.js'
import { ownTables, toAscii } from './schema.js'

type Run = <T>(task: (link: Link) => Promise<T>) => Promise<T>

/** Each gives a row if the server takes no writes. */
const READ_ONLY = {
  postgres: "SELECT 1 WHERE current_setting('transaction_read_only') = 'on'",
  mysql: `SHOW VARIABLES WHERE Value <> 'OFF'
    AND Variable_name IN ('read_only', 'innodb_read_only', 'tx_read_only', 'transaction_read_only')`,
}

/** Rows of the table of markers, which every release has made. They never expire, so no release prunes them. */
export class SqlRegister implements Register {
  readonly partition: number = SQL_PARTITION
  readonly isSql = true
  readonly #prefix: string
  /** Goes before a writer's name, in that of its row. */
  readonly #head: string
  readonly #run: Run
  readonly #runWithTables: Run

  /** Both run a task on the connection for writes. The second first makes hotlane's own tables, if they are missing. */
  constructor(prefix: string, run: Run, runWithTables: Run) {
    this.#prefix = prefix
    this.#head = `watermark:${hash('sha256', prefix).slice(0, 16)}:`
    this.#run = run
    this.#runWithTables = runWithTables
  }

  time(): Promise<number> {
    return this.#run((link) => new OwnTables(link).time())
  }

  /** The markers are compared by the statement that writes, since a pooler may give the next one to another server. */
  async put(writer: string, text: string | undefined, chains: Acknowledged[] = []): Promise<boolean> {
    // A write to a replica would take the database for down, and so fail the reads of an engine that only reads.
    if (chains.length === 0 && (await this.#run((link) => link.rows(READ_ONLY[link.dialect]))).length > 0)
      throw new HotlaneError('STORE_REJECTED', 'the database is read-only')
    return this.#runWithTables(async (link) => {
      const [syntax, quote, { markers }] = [syntaxOf(link), quoterOf(link), ownTables(link.dialect, link.target)]
      const name = quote(this.#head + writer)
      const reached = chains.map(
        (each) => `(writer = ${quote(markerOf(each.writer, each.partition))} AND seq >= ${each.seq})`,
      )
      const ifReached = `FROM (SELECT count(*) AS n FROM ${markers} WHERE ${reached.join(' OR ') || 'FALSE'}) AS reached
        WHERE n = ${chains.length}`
      const statement =
        text === undefined
          ? `DELETE FROM ${markers} WHERE writer = ${name} AND EXISTS (SELECT 1 ${ifReached})`
          : `INSERT INTO ${markers} (writer, seq, counted, outcome, expires_at)
            SELECT ${name}, 0, 0, ${quote(text)}, ${Number.MAX_SAFE_INTEGER} ${ifReached} ${syntax.onConflict('writer', 'outcome')}`
      return (await link.query(syntax.alone(statement))).at(-1)!.affected > 0
    })
  }

  async size(): Promise<number> {
    const [row] = await this.#select((link) => `SELECT count(*) ${this.#ownRows(link)}`)
    return Number(row?.[0] ?? 0)
  }

  async list(): Promise<Map<string, string>> {
    const rows = await this.#select((link) => `SELECT writer, outcome ${this.#ownRows(link)}`)
    return new Map(rows.map(([name, text]) => [name!.slice(this.#head.length), text!]))
  }

  /** Rows of every format count. */
  async countRefused(): Promise<number> {
    const [row] = await this.#select((link) => {
      const { refused } = ownTables(link.dialect, link.target)
      return `SELECT count(*) FROM ${refused} WHERE prefix = ${quoterOf(link)(toAscii(this.#prefix))}`
    })
    return Number(row?.[0] ?? 0)
  }

  /** A range of names would depend on the collation, which is the database's own if an ORM has made the table. */
  #ownRows(link: Link): string {
    return `FROM ${ownTables(link.dialect, link.target).markers} WHERE writer LIKE ${quoterOf(link)(`${this.#head}%`)}`
  }

  /** A table that is missing has no rows. */
  #select(statementFor: (link: Link) => string): Promise<Row[]> {
    return this.#run((link) => link.rows(syntaxOf(link).alone(statementFor(link)))).catch((error: unknown) => {
      if (isRefusal(error, 'no table')) return []
      throw isRefusal(error, 'locked', 'conflict') ? new HotlaneError('STORE_UNAVAILABLE', error.message) : error
    })
  }
}

function quoterOf({ dialect }: Link): (text: string) => string {
  return (text) => DRIVERS[dialect].text(text)
}
