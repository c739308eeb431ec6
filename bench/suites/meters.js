// Metering usage into PostgreSQL, with durable commits: two key parts, a day and three sums. Every case checks its totals.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { getHeapStatistics } from 'node:v8'
import pg from 'pg'
import { createEngine } from '../../dist/index.js'
import { startScript } from '../../test/support/child.js'
import { startLoad } from '../../test/support/http-load.js'
import { zipf } from '../../test/support/random.js'
import { startSql } from '../../test/support/sql.js'
import { medians } from '../report.js'
import { medianOf } from './flush/measure.js'
import { addToBuffer, MODELS, TABLE, upsertOf, USAGE } from './meters/ways.js'

const ADDS = 65_536
const ORGS = Int32Array.from({ length: ADDS }, zipf(1000))
const CONNECTIONS = 64
/** The table fits in memory, and no checkpoint or vacuum falls into one side's timing. */
const SETTINGS = ['shared_buffers=512MB', 'max_wal_size=4GB', 'checkpoint_timeout=1h', 'autovacuum=off']

const onPostgres = (work) => async (bench) => {
  const database = await startSql('postgres', { durable: true, args: SETTINGS.flatMap((one) => ['-c', one]) })
  await database.query(TABLE)
  const figures = await work(database, bench)
  await database.stop()
  return figures
}

async function assertStored(database, adds) {
  const [row] = await database.query(`SELECT sum(requests) = ${adds} AND sum(tokens) = 812::bigint * ${adds}
    AND sum(cost) = 0.00421 * ${adds} AS exact FROM usage_daily`)
  assert.ok(row.exact)
}

async function openUsage(url, options) {
  const engine = createEngine({ sql: url, ...options })
  const usage = engine.meter('usage', USAGE)
  await engine.ready()
  return { engine, usage }
}

/** V8 boxes what `Date.now()` returns, and a fraction that is read from an object by a name that varies. */
const BOXED_BYTES = 2 * 16

/** What an add allocates when its caller reuses the key and the values. The loop is too short for a collection. */
function bytesPerAdd(usage) {
  const [key, values, adds] = [{ org_id: 0, model: 'small' }, { requests: 1, tokens: 812, cost: 0.00421 }, 10_000]
  const samples = Array.from({ length: 21 }, () => {
    const before = getHeapStatistics().used_heap_size
    for (let i = 0; i < adds; i++) usage.add(key, values)
    return { bytes: Math.floor((getHeapStatistics().used_heap_size - before) / adds) }
  })
  return { bytesPerAdd: medians(samples).bytes, adds: samples.length * adds }
}

/** One server takes turns at an empty handler and the endpoint, since two processes differ by more than these do. */
const endpoint = (way) =>
  onPostgres(async (database) => {
    const server = startScript(new URL('meters/server.js', import.meta.url), {
      args: [way],
      env: { DATABASE_URL: database.url },
    })
    const address = await server.message()
    let answered = 0
    async function spell(route, settleMs) {
      const load = startLoad(
        address,
        Array.from(ORGS, (org) => `/orgs/${org}/${route}`),
        CONNECTIONS,
      )
      await sleep(settleMs)
      const [before, startedAt] = [load.accepted, performance.now()]
      await sleep(2000)
      const perSecond = ((load.accepted - before) * 1000) / (performance.now() - startedAt)
      await load.stop()
      if (route === 'calls') answered += load.accepted
      return perSecond
    }
    await spell('calls', way === 'hotlane' ? 3000 : 0)
    const turns = []
    while (turns.length < (way === 'hotlane' ? 3 : 1)) {
      const [empty, perSecond] = [await spell('empty', 1000), await spell('calls', 500)]
      turns.push({ perSecond, overEmpty: perSecond / empty })
    }
    await server.kill('SIGTERM')
    await assertStored(database, answered)
    return medians(turns)
  })

async function hotlane(url) {
  const { engine, usage } = await openUsage(url, { maxPendingBytes: 1024 * 2 ** 20, timeout: '60s' })
  async function round(rows) {
    for (let i = 0; i < rows; i++)
      usage.add({ org_id: i >> 2, model: MODELS[i & 3] }, { requests: 1, tokens: 812, cost: 0.00421 })
    await engine.flush()
  }
  return { round, close: () => engine.close() }
}

/** One statement and one commit. Its arrays are joined here, which is faster than the driver's quoting of each element. */
async function unnest(url) {
  const client = new pg.Client(url)
  await client.connect()
  const text = upsertOf(`SELECT org, model, DATE '1970-01-01' + day, requests, tokens, cost
    FROM unnest($1::bigint[], $2::text[], $3::integer[], $4::bigint[], $5::bigint[], $6::numeric[]) AS v (org, model, day, requests, tokens, cost)`)
  async function round(rows) {
    const buffer = new Map()
    for (let i = 0; i < rows; i++) addToBuffer(buffer, i >> 2, MODELS[i & 3], 812, 0.00421)
    const columns = ['org', 'model', 'day', 'requests', 'tokens', 'cost']
    await client.query(
      text,
      columns.map((column) => `{${Array.from(buffer.values(), (row) => row[column]).join()}}`),
    )
  }
  return { round, close: () => client.end() }
}

/** Each round adds to every row, timed from the first add to the last commit. The first round makes the rows. */
const flush = (start, rows, rounds) =>
  onPostgres(async (database) => {
    const { round, close } = await start(database.url)
    const idleBytes = process.memoryUsage.rss()
    const figures = await medianOf(rounds, async () => {
      await database.query('VACUUM ANALYZE usage_daily')
      const started = performance.now()
      await round(rows)
      const ms = performance.now() - started
      return { perSecond: (rows * 1000) / ms, usPerRow: (ms * 1000) / rows }
    })
    await close()
    await assertStored(database, rows * rounds)
    return { ...figures, bytesPerRow: (process.resourceUsage().maxRSS * 1024 - idleBytes) / rows }
  })

export const cases = {
  'add: hotlane': onPostgres(async (database, { time }) => {
    const { engine, usage } = await openUsage(database.url)
    function loop() {
      for (let i = 0; i < ADDS; i++)
        usage.add({ org_id: ORGS[i], model: MODELS[i & 3] }, { requests: 1, tokens: 812, cost: 0.00421 })
    }
    let timed
    const figures = await time(loop, { ops: ADDS, verify: (done) => (timed = done) })
    const { adds, ...allocation } = bytesPerAdd(usage)
    await engine.close()
    await assertStored(database, timed + adds)
    return { ...figures, ...allocation }
  }),

  'add: a Map by a joined key'({ time }) {
    const buffer = new Map()
    function loop() {
      for (let i = 0; i < ADDS; i++) addToBuffer(buffer, ORGS[i], MODELS[i & 3], 812, 0.00421)
    }
    const verify = (done) =>
      assert.equal(
        [...buffer.values()].reduce((sum, { requests }) => sum + requests, 0),
        done,
      )
    return time(loop, { ops: ADDS, verify })
  },

  'HTTP: hotlane': endpoint('hotlane'),
  'HTTP: an upsert per request': endpoint('upsert'),
  '100,000 rows: hotlane': flush(hotlane, 100_000, 5),
  '100,000 rows: one unnest upsert': flush(unnest, 100_000, 5),
  '1M rows: hotlane': flush(hotlane, 1_000_000, 2),
}

export const targets = [
  { case: 'add: hotlane', versus: 'add: a Map by a joined key', atLeast: 1.5 },
  { case: 'add: hotlane', figure: 'bytesPerAdd', atMost: BOXED_BYTES },
  { case: 'HTTP: hotlane', versus: 'HTTP: an upsert per request', atLeast: 5 },
  { case: 'HTTP: hotlane', figure: 'overEmpty', atLeast: 0.9 },
  { case: '100,000 rows: hotlane', versus: '100,000 rows: one unnest upsert', atLeast: 0.6 },
  { case: '1M rows: hotlane', versus: '100,000 rows: hotlane', figure: 'usPerRow', atMost: 2 },
  { case: '1M rows: hotlane', versus: '100,000 rows: hotlane', figure: 'bytesPerRow', atMost: 2 },
]
