// The database of a chaos run, and the harm that is done to it. The totals are in its rows, behind a faulty network.
// History and leaderboard are in a Redis, so each drain has two deliveries, which must agree in the end.
// A constraint refuses some counts, which are set aside and retried. On PostgreSQL, about half of the processes go through PgBouncer.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { eventually } from '../../support/expect.js'
import { startProxy } from '../../support/proxy.js'
import { startRedis } from '../../support/redis.js'
import { startPgBouncer, startSql } from '../../support/sql.js'
import { TABLE } from './meters.js'
import { SHARED_IDS } from './script.js'
import { PATIENCE, PERSISTENCE, targetOf } from './store.js'

const COMMIT = /\bCOMMIT\b/i
/** Writers prune once a minute, and an outage may cost them a turn. */
const PRUNED_WITHIN_MS = 150_000
/** A thread's hot ids reach this within a few batches. */
const CAP = 400

export async function startSqlStore(kind) {
  const [database, redis] = await Promise.all([startSql(kind), startRedis({ args: PERSISTENCE })])
  await database.query(`
    CREATE TABLE own (id varchar(100) PRIMARY KEY, total bigint, cap bigint NOT NULL DEFAULT ${CAP},
      CHECK (id NOT LIKE '%:hot:0' OR total <= cap), CHECK (id NOT LIKE '%:fresh:7'));
    CREATE TABLE shared (id integer PRIMARY KEY, total bigint);
    CREATE TABLE recent (id integer PRIMARY KEY, total bigint);
    ${TABLE};
    INSERT INTO shared (id) VALUES ${SHARED_IDS.map((id) => `(${id})`).join()}`)
  const proxy = await startProxy(database)
  return new SqlStore(database, redis, proxy, kind === 'postgres' ? await startPgBouncer(proxy) : undefined)
}

class SqlStore {
  figures = {
    cutsBeforeCommit: 0,
    cutsDuringCommit: 0,
    cutsAfterCommit: 0,
    restarts: 0,
    redisRestarts: 0,
    rowHolds: 0,
    migrations: 0,
    raisedCaps: 0,
  }
  counters = {
    own: { sql: { table: 'own', column: 'total', missing: 'insert' } },
    shared: { sql: { table: 'shared', column: 'total' }, rollup: true, leaderboard: { windows: ['minute'] } },
    recent: { sql: { table: 'recent', column: 'total', missing: 'insert' } },
  }
  #database
  #redis
  #proxy
  #pooler

  constructor(database, redis, proxy, pooler) {
    this.#database = database
    this.#redis = redis
    this.#proxy = proxy
    this.#pooler = pooler
    const sql = pooler
      ? [proxy, pooler].map(({ url }) => ({ dialect: 'postgres', options: { connectionString: url } }))
      : [{ dialect: 'mysql', options: { uri: proxy.url.split('?')[0], allowPublicKeyRetrieval: true } }]
    this.targets = { sql: targetOf(...sql), redis: targetOf({ options: { host: redis.host, port: redis.port } }) }
  }

  get primary() {
    return this.#redis
  }

  /** `attended` sees to it that somebody keeps writing until a promise resolves. */
  faults(chance, { attended }) {
    const cut = (figure, trap) => () => attended(this.#cut(figure, trap, 2 + chance.int(6)))
    return {
      'cutting before COMMIT': cut('cutsBeforeCommit', () => this.#proxy.cutRequest(COMMIT)),
      // The writer has given up on it, and has sent the batch again, by the time that it takes effect.
      'cutting during COMMIT': cut('cutsDuringCommit', () =>
        this.#proxy.cutRequest(COMMIT, { lateMs: chance.int(600) }),
      ),
      'cutting after COMMIT': cut('cutsAfterCommit', () => this.#proxy.cutReply(COMMIT)),
      'restarting the database': () => this.#restart(chance() < 0.75, chance.int(800)),
      'restarting Redis': () => this.#restartRedis(chance.int(800)),
      'holding rows': () => this.#holdRows(chance.pick(SHARED_IDS), 500 + chance.int(1500)),
      'raising caps': () => attended(this.#raiseCaps()),
      'renaming a table': () => this.#migrate(chance.pick(['own', 'shared', 'metered']), 300 + chance.int(1000)),
    }
  }

  /** What the rows hold plus what is set aside for them, read without hotlane and at one instant. */
  async totals(counter, ids) {
    const { kind } = this.#database
    const rows = await this.#database.query(
      `SELECT id, NULL AS aside, total FROM ${counter} WHERE id ${kind === 'postgres' ? '= ANY($1)' : 'IN (?)'}
      UNION ALL SELECT NULL, id, amount FROM hotlane_markers_refused WHERE name = '"${counter}"'`,
      [ids],
    )
    const totals = new Map()
    for (const { id, aside, total } of rows) {
      const key = id ?? JSON.parse(aside)
      totals.set(key, (totals.get(key) ?? 0) + Number(total))
    }
    return ids.map((id) => totals.get(id) ?? 0)
  }

  metered() {
    return this.#database.query('SELECT * FROM metered')
  }

  /** How many ids have amounts set aside. */
  async setAside() {
    return Number(
      (await this.#database.query('SELECT count(*) AS n FROM hotlane_markers_refused WHERE format = 1'))[0].n,
    )
  }

  /**
   * Rows of hotlane's own tables beyond what they keep by design: a header, a marker for each writer and table, and live events.
   * A process is one writer, the adoption of its journal another, and one that its death cut short a third.
   */
  async surplusRows(processes) {
    const allowed = 3 * processes * (Object.keys(this.counters).length + 1)
    const [{ markers, overdue }] = await this.#database.query(`SELECT
      (SELECT count(*) FROM hotlane_markers) AS markers,
      (SELECT count(*) FROM hotlane_markers_events WHERE expires_at < ${Date.now() - PRUNED_WITHIN_MS}) AS overdue`)
    return { spareMarkers: Math.max(0, Number(markers) - 1 - allowed), overdueEvents: Number(overdue) }
  }

  async #cut(figure, trap, count) {
    for (let cut = 0; cut < count; cut++, this.figures[figure]++) {
      const idle = sleep(PATIENCE.timeoutMs, 'idle', { ref: false })
      assert.notEqual(await Promise.race([trap(), idle]), 'idle', 'nobody commits')
    }
  }

  async #restart(crash, ms) {
    this.figures.restarts++
    await this.#database.stop({ crash })
    await sleep(ms)
    await this.#database.start()
  }

  async #restartRedis(ms) {
    this.figures.redisRestarts++
    await this.#redis.kill()
    await sleep(ms)
    await this.#redis.start()
  }

  /** As a slow transaction of the application does. Counts for these rows are handed back, while writers are killed. */
  async #holdRows(id, ms) {
    this.figures.rowHolds++
    const session = await this.#database.connect()
    await session.query(`BEGIN; SELECT id FROM shared WHERE id = ${id} FOR UPDATE`)
    await session.query(`SELECT 1 FROM metered WHERE model = 'large' FOR UPDATE SKIP LOCKED`)
    await sleep(ms)
    await session.query('COMMIT')
    await session.end()
  }

  async #migrate(table, ms) {
    this.figures.migrations++
    await this.#database.query(`ALTER TABLE ${table} RENAME TO away`)
    await sleep(ms)
    await this.#database.query(`ALTER TABLE away RENAME TO ${table}`)
  }

  /** Makes room for amounts that are set aside, so that writers are killed while they retry them. */
  async #raiseCaps() {
    const full = () => this.#database.query(`SELECT id FROM own WHERE id LIKE '%:hot:0' AND total = cap LIMIT 50`)
    await eventually(async () => (await full()).length > 0, { ...PATIENCE, intervalMs: 100 })
    for (const { id } of await full()) {
      await this.#database.query(`UPDATE own SET cap = cap + ${CAP} WHERE id = '${id}'`)
      this.figures.raisedCaps++
    }
  }

  async stop() {
    await this.#pooler?.stop()
    await Promise.all([this.#proxy.stop(), this.#database.stop({ crash: true }), this.#redis.stop()])
  }
}
