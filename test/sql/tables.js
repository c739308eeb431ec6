// What the tests of data, names and stores share: tables of any shape, and engines that count into them.
import { startSql } from '../support/sql.js'
import { openEngine, SQL_STORES } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

/** A suite for each kind of server. Its tests share one server, and each is given new `Tables`. */
export function onEachDatabase(name, define) {
  for (const kind of SQL_STORES) {
    const test = suite(`${name} on ${kind}`, { timeoutMs: 90_000 })
    let server
    test.before(async () => {
      server = await startSql(kind)
      defer(() => server.stop({ crash: true }))
    })
    const run = async (body) => {
      await server.query('DROP TABLE IF EXISTS hotlane_markers_refused')
      await body(new Tables(server))
    }
    define((title, body) => test(title, () => run(body)), kind === 'postgres')
    test.run()
  }
}

class Tables {
  constructor(server) {
    this.server = server
    this.query = (text, values) => server.query(text, values)
  }

  quote(name) {
    const mark = this.server.kind === 'postgres' ? '"' : '`'
    return mark + name.replaceAll(mark, mark + mark) + mark
  }

  /** Makes a table that lasts until the test ends, with a row for each of `ids`. */
  async create(table, columns, ids = [], idColumn = 'id') {
    await this.query(`CREATE TABLE ${table} (${columns})`)
    defer(() => this.query(`DROP TABLE IF EXISTS ${table}`))
    const rows = ids.map((_, at) => (this.server.kind === 'postgres' ? `($${at + 1})` : '(?)'))
    if (ids.length > 0) await this.query(`INSERT INTO ${table} (${idColumn}) VALUES ${rows.join()}`, ids)
  }

  /** One column by id, read without hotlane. */
  async column(table = 'posts', column = 'likes', idColumn = 'id') {
    const rows = await this.query(`SELECT concat(${idColumn}) AS id, ${column} AS total FROM ${table}`)
    return Object.fromEntries(rows.map(({ id, total }) => [id, total === null ? null : Number(total)]))
  }

  /** An engine with the counter `likes`, which is in `posts.likes` unless `sql` says otherwise. */
  open(sql, options) {
    const engine = openEngine({ sql: this.server.url, timeout: '20s', ...options })
    const likes = engine.counter('likes', { sql: { table: 'posts', column: 'likes', ...sql } })
    return { engine, likes, errors: engine.errors }
  }

  /** Gives posts a trigger that runs before each row's update. The body is in the server's own language. */
  trigger(body) {
    return this.query(
      this.server.kind === 'postgres'
        ? `CREATE OR REPLACE FUNCTION on_update() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${body}; RETURN NEW; END $$;
           CREATE TRIGGER on_update BEFORE UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION on_update()`
        : `CREATE TRIGGER on_update BEFORE UPDATE ON posts FOR EACH ROW BEGIN ${body}; END`,
    )
  }

  /** One of the application's connections. */
  async session() {
    const session = await this.server.connect()
    defer(() => session.end())
    return session
  }
}

export const POSTS = 'id integer PRIMARY KEY, likes bigint NOT NULL DEFAULT 0'

export const range = (last) => Array.from({ length: last }, (_, at) => at + 1)

/** The ids that these events name as refused, in order. Any other event stands for itself. */
export const refusedIds = (errors) =>
  errors
    .flatMap(({ code, counts, message }) => (code === 'STORE_REJECTED' && counts?.map(({ id }) => id)) || message)
    .sort()

/** What is set aside, by id. */
export async function setAside(engine, options) {
  const amounts = {}
  for await (const { id, amount } of engine.refused.list(options)) amounts[id] = amount
  return amounts
}
