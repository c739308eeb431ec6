// One engine with totals in SQL and all else in Redis, and what becomes of its counts when it or a store ends.
import assert from 'node:assert/strict'
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { startSource } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects, throws } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { freePort } from '../support/ports.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer } from '../support/suite.js'
import { onEachDatabase, POSTS, range } from './tables.js'

const PATIENCE = { timeoutMs: 40_000 }
const HOUR = 3_600_000
const LIKES = { sql: { table: 'posts', column: 'likes' } }
const RANKED = { ...LIKES, rollup: true, leaderboard: true }

async function started(starting) {
  const server = await starting
  defer(() => server.stop())
  return server
}

/** Runs `source` in a process that has an `engine`, and resolves to how that ended. */
function run(options, source, env) {
  const child = startSource(
    `
    import { createEngine } from 'hotlane'
    const engine = createEngine(${JSON.stringify({ flushInterval: '1h', shutdown: { timeout: '20s' }, ...options })})
    const kill = async () => {
      await engine.stats()
      process.kill(process.pid, 'SIGKILL')
    }
    ${source}`,
    { env },
  )
  defer(() => child.kill())
  return child.exited
}

async function pastOf(counter, id) {
  const minute = Math.floor(Date.now() / 60_000) * 60_000
  return [await counter.sum(id, { from: minute - HOUR, to: minute + HOUR }), await counter.top(5)]
}

const journalsIn = (dir) => readdirSync(dir).filter((name) => !name.endsWith('.sock'))

onEachDatabase('two stores', (test, isPostgres) => {
  test('counts of any thread are flushed at exit', async (db) => {
    await db.create('posts', POSTS, [1, 2])
    const { status, stderr } = await run(
      { sql: db.server.url },
      `import { once } from 'node:events'
      import { Worker } from 'node:worker_threads'
      const likes = engine.counter('likes', ${JSON.stringify(LIKES)})
      const thread = \`const { attachEngine } = require('hotlane')
        attachEngine(require('node:worker_threads').workerData).counter('likes').incr(2, 7)\`
      await once(new Worker(thread, { eval: true, workerData: engine.handle, execArgv: [] }), 'exit')
      likes.incr(1, 5)
      process.exit()`,
    )
    assert.deepEqual([status, stderr, await db.column()], [0, '', { 1: 5, 2: 7 }])
  })

  test('a journal needs no Redis, and keeps counts and events through an outage', async (db) => {
    await db.create('posts', POSTS, [1, 2])
    const proxy = await started(startProxy(db.server))
    const options = { sql: proxy.url, journalDir: tempDir() }
    proxy.stall('requests')
    const { signal } = await run(
      { ...options, timeout: 200 },
      `const likes = engine.counter('likes', ${JSON.stringify(LIKES)})
      likes.incr(1, 5)
      if ((await likes.record({ id: 2, eventId: 'outage' }, { allowJournal: true })) === 'journaled') await kill()`,
    )
    assert.equal(signal, 'SIGKILL')
    proxy.resume()
    const { engine, errors } = db.open({}, options)
    await engine.flush()
    assert.deepEqual([await db.column(), (await engine.stats()).journal.adopted, errors], [{ 1: 5, 2: 1 }, 1, []])
    throws(() => engine.counter('plain'), 'INVALID_ARGUMENT', 'embedded store')
  })

  test('a journal whose disk failed is not counted again', async (db) => {
    await db.create('posts', POSTS, [1])
    const [disk, module, faults] = [
      tempDir(),
      join(tempDir(), 'database.mjs'),
      new URL('../journal/disk.js', import.meta.url),
    ]
    const { url } = db.server
    const target = isPostgres
      ? { dialect: 'postgres', options: { connectionString: url } }
      : { dialect: 'mysql', options: { uri: url } }
    writeFileSync(module, `import '${faults}'; export default () => (${JSON.stringify(target)})`)
    const options = { sql: { module }, journalDir: tempDir(), timeout: '20s' }
    await run(
      options,
      `import { breakDisk } from '${faults}'
      engine.counter('likes', ${JSON.stringify(LIKES)}).incr(1, 5)
      await engine.ready()
      await engine.stats()
      breakDisk(process.env.TEST_DISK, 'EIO', ['writeFileSync', 'renameSync', 'rmSync'])
      await engine.flush()
      await kill()`,
      { TEST_DISK: disk },
    )
    const { engine, errors } = db.open({}, options)
    await engine.flush()
    assert.deepEqual(await db.column(), { 1: 5 })
    assert.match(errors[0].message, /\.void: its engine had lost the use of it/)
  })

  // What follows does not depend on the dialect.
  if (!isPostgres) return

  test('either store goes on while the other is away, and each delivery is exact', async (db) => {
    await db.create('posts', POSTS, [1])
    const redis = await started(startRedis())
    const [toSql, toRedis] = [await started(startProxy(db.server)), await started(startProxy(redis))]
    const engine = openEngine({ sql: toSql.url, redis: toRedis.url, flushInterval: 20, timeout: '3s' })
    const [likes, views] = [engine.counter('likes', RANKED), engine.counter('views')]
    await eventually(() => engine.ready(), PATIENCE)
    await eventually(() => likes.top(1), PATIENCE)

    toSql.stall('requests')
    likes.incr(1, 5)
    await eventually(async () => (await engine.stats()).sql.connected === false, PATIENCE)
    assert.deepEqual([await views.incrNow(1), ...(await pastOf(likes, 1))], [1, 5, []])
    assert.deepEqual([await db.column(), (await engine.stats()).connected], [{ 1: 0 }, false])
    toSql.resume()
    await eventually(() => engine.flush(), PATIENCE)

    toRedis.stall('replies')
    likes.incr(1, 10)
    await eventually(async () => assert.deepEqual(await db.column(), { 1: 15 }), PATIENCE)
    await rejects(engine.flush(), 'STORE_UNAVAILABLE')
    assert.deepEqual([await likes.incrNow(1, 100), await likes.get(1)], [115, 115])
    toRedis.resume()
    await eventually(() => engine.flush(), PATIENCE)
    assert.deepEqual([await db.column(), ...(await pastOf(likes, 1))], [{ 1: 115 }, 115, [{ id: '1', count: 115 }]])
    assert.deepEqual([await redis.client.exists('likes:1'), (await engine.stats()).lostCounts], [0, 0])
    assert.match(await engine.metrics(), /^hotlane_sql_connected 1\n[^]*^hotlane_sql_transactions_total [1-9]/m)
  })

  test('memory is bounded while the database is away', async (db) => {
    const sql = `postgres://127.0.0.1:${await freePort()}/app`
    const { engine, likes } = db.open({}, { sql, maxPendingBytes: 2 ** 20, timeout: 200 })
    let id = 0
    await eventually(() => throws(() => range(2000).forEach(() => likes.incr(id++)), 'FULL'), PATIENCE)
    await eventually(() => rejects(engine.ready(), 'STORE_UNAVAILABLE', 'ECONNREFUSED'))
    await rejects(engine.close(), 'COUNTS_LOST')
  })

  test('one journal covers both, and only an engine with both adopts it', async (db) => {
    await db.create('posts', POSTS, [1])
    const redis = await started(startRedis())
    const journalDir = tempDir()
    const both = { sql: db.server.url, redis: redis.url, journalDir }
    await run(
      both,
      `engine.counter('likes', ${JSON.stringify(RANKED)}).incr(1, 5); engine.counter('views').incr(1); await kill()`,
    )
    const [folder] = journalsIn(journalDir)
    const manifest = readFileSync(join(journalDir, folder, 'manifest.json'), 'utf8')
    // An engine of format 1 leaves every later one alone.
    assert.ok(JSON.parse(manifest).format > 1 && !manifest.includes('test-password'))
    for (const options of [
      { redis: redis.url },
      { sql: both.sql },
      { ...both, sql: { url: both.sql, markerTable: 'other' } },
    ]) {
      const engine = openEngine({ ...options, journalDir })
      await engine.flush()
      await engine.close()
      assert.match(engine.errors[0].message, /left the journal .* is for the store/)
    }
    const engine = openEngine(both)
    await engine.flush()
    const found = [
      await db.column(),
      await redis.client.get('views:1'),
      ...(await pastOf(engine.counter('likes', RANKED), 1)),
    ]
    assert.deepEqual(found, [{ 1: 5 }, '1', 5, [{ id: '1', count: 5 }]])
  })

  test('adding a store strands no journal, even while that store is away or a Cluster', async (db) => {
    await db.create('posts', POSTS, [1])
    const cluster = await started(startCluster())
    const [ofRedis, ofSql] = [tempDir(), tempDir()]
    await run({ redis: cluster.target, journalDir: ofRedis }, `engine.counter('views').incr(1, 3); await kill()`)
    await run(
      { sql: db.server.url, journalDir: ofSql },
      `engine.counter('likes', ${JSON.stringify(LIKES)}).incr(1, 5); await kill()`,
    )

    openEngine({ redis: cluster.target, sql: `postgres://127.0.0.1:${await freePort()}/app`, journalDir: ofRedis })
    await eventually(async () => (await cluster.client.get('views:1')) === '3', PATIENCE)
    const engine = openEngine({ redis: cluster.target, sql: db.server.url, journalDir: ofSql, timeout: '20s' })
    const likes = engine.counter('likes', RANKED)
    likes.incr(1, 10)
    await engine.flush()
    assert.deepEqual(
      [await db.column(), ...(await pastOf(likes, 1)), engine.errors],
      [{ 1: 15 }, 10, [{ id: '1', count: 10 }], []],
    )
  })
})
