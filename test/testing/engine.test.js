import assert from 'node:assert/strict'
import { attachEngine } from 'hotlane'
import { rateLimitHeaders } from 'hotlane/adapters'
import { createTestEngine } from 'hotlane/testing'
import { runScript, runSource } from '../support/child.js'
import { rejects, throws } from '../support/expect.js'
import { defer, suite } from '../support/suite.js'
import { ON_A_TEST_ENGINE } from './cases.cjs'

const test = suite('a test engine', { timeoutMs: 120_000 })
const DAY = 86_400_000

function start(options) {
  const engine = createTestEngine(options)
  const errors = []
  engine.on('error', (error) => errors.push(error))
  defer(() => engine.close().then(() => assert.deepEqual(errors, [])))
  return engine
}

for (const [title, body] of Object.entries(ON_A_TEST_ENGINE)) {
  test(`without fakes, ${title}`, async () => {
    const engine = start()
    const now = Date.now()
    const noon = now - (now % DAY) + 1.5 * DAY
    await engine.advance(noon - now)
    await body({ engine, noon, pass: (ms) => engine.advance(ms), slack: 60_000 })
  })
}

for (const when of ['before', 'after']) {
  test(`all holds under node:test's mock timers, installed ${when} the import`, async () => {
    const env = { FAKE_FIRST: String(when === 'before') }
    const spec = new URL('node-test.spec.js', import.meta.url)
    const { status, stdout, stderr } = await runScript(spec, { env, execArgv: ['--test-reporter=tap'] })
    assert.equal(status, 0, stdout + stderr)
    assert.match(stdout, /^# pass [1-9]/m)
  })
}

test('what a timer resolves during advance goes on at that time', async () => {
  const engine = start()
  const api = engine.limiter('api', { limit: 1, per: '1m' })
  const ends = []
  const taking = (async () => {
    for (let i = 0; i < 3; i++) ends.push((await api.take('a', { wait: '1h' })).resetAt)
  })()
  await engine.advance('10m')
  assert.deepEqual(
    ends.map((end) => Math.round((end - ends[0]) / 60_000)),
    [0, 1, 2],
  )
  await taking
})

test('counts are flushed on their interval, cool down, and outlast a century', async () => {
  const engine = start({ flushInterval: '1h' })
  const likes = engine.counter('likes')
  likes.incr(1, 100)
  await engine.advance('1m')
  assert.equal((await engine.stats()).pendingKeys, 1)
  assert.deepEqual(await engine.hotKeys(), [])
  await engine.advance('1h')
  assert.equal((await engine.stats()).pendingKeys, 0)
  await engine.advance('36000d')
  assert.equal(await likes.get(1), 100)
})

test('a counter in SQL needs no database, and has history and ranks', async () => {
  const engine = start()
  const sql = { table: 'posts', column: 'likes' }
  const likes = engine.counter('likes', { sql, rollup: true, leaderboard: true })
  const from = Math.floor(Date.now() / DAY) * DAY
  const read = async () => [await likes.get(7), await likes.sum(7, { from, to: from + 3 * DAY }), await likes.top(1)]
  likes.incr(7, 2)
  await engine.advance('1d')
  assert.equal(await likes.incrNow(7), 3)
  assert.deepEqual(await likes.tryIncr(7, 5, { max: 4 }), { applied: false, value: 3 })
  for (const outcome of ['counted', 'duplicate']) assert.equal(await likes.record({ eventId: 'e', id: 7 }), outcome)
  assert.deepEqual(await read(), [4, 4, [{ id: '7', count: 4 }]])
  await likes.delete(7)
  assert.deepEqual(await read(), [0, 0, []])
  throws(() => engine.counter('views', { sql, shards: 2 }), 'INVALID_ARGUMENT', 'sql')
})

test('its entries are those of the rows, with what is pending and without zeros', async () => {
  const likes = start().counter('likes', { sql: { table: 'posts', column: 'likes' } })
  await likes.set(1, 0)
  likes.incr(2, 5)
  const entries = []
  for await (const entry of likes.entries()) entries.push(entry)
  assert.deepEqual(entries, [{ id: '2', count: 5 }])
})

test('a loop that counts through timers loses nothing', async () => {
  const likes = start({ flushInterval: 5 }).counter('likes')
  let made = 0
  for (const end = Date.now() + 50; Date.now() < end; made++) likes.incr(made % 2)
  assert.deepEqual(await likes.getMany([0, 1]), [Math.ceil(made / 2), Math.floor(made / 2)])
})

test('invalidations hold, and bytes are not shared with the store', async () => {
  const codec = { encode: (bytes) => bytes, decode: (bytes) => bytes }
  const cache = start().cache('c', { local: false, codec })
  await cache.set(1, Uint8Array.of(7), { tags: ['t'] })
  ;(await cache.get(1))[0] = 8
  assert.equal((await cache.get(1))[0], 7)
  await cache.deleteByTag('t')
  assert.equal(await cache.get(1), undefined)
})

test("headers go by the engine's clock", async () => {
  const engine = start()
  const api = engine.limiter('api', { limit: 5, per: '1m' })
  await engine.advance('1d')
  const [, seconds] = /;t=(\d+)/.exec(rateLimitHeaders(api, await api.take('a')).RateLimit)
  assert.ok(seconds <= 60, seconds)
})

test('closing fails what is open, and all that follows', async () => {
  const engine = start()
  const likes = engine.counter('likes')
  await new Promise((started) => void engine.locks.run('k', () => new Promise(started)))
  const waiting = rejects(engine.locks.acquire('k', { wait: Infinity }), 'CLOSED')
  await engine.close()
  await waiting
  throws(() => likes.incr(1), 'CLOSED')
  await rejects(engine.stats(), 'CLOSED')
})

test('bad input is refused with its cause', async () => {
  throws(() => createTestEngine({ redis: 'localhost' }), 'INVALID_ARGUMENT', /createTestEngine.*redis/)
  const engine = start()
  await rejects(engine.advance(-1), 'INVALID_ARGUMENT', 'by')
  await rejects(engine.locks.run('k', 7), 'INVALID_ARGUMENT', 'work')
  throws(() => attachEngine(engine.handle), 'INVALID_ARGUMENT', 'test engine')
})

test('a suite with an engine for each test stays small', async () => {
  const { status, stdout, stderr } = await runSource(
    `import { createTestEngine } from 'hotlane/testing'
    const kept = []
    for (let i = 0; i < 200; i++) {
      const engine = createTestEngine()
      engine.counter('likes').incr(1)
      await engine.close()
      if (i % 2) kept.push(engine)
      if (i % 10 === 0) gc()
    }
    console.log(Math.round(process.memoryUsage().rss / 2 ** 20 / kept.length))`,
    { execArgv: ['--expose-gc'] },
  )
  assert.deepEqual([status, stderr], [0, ''])
  assert.ok(Number(stdout) < 5, `${stdout} MiB for each engine`)
})

test('a process lives until an awaited call ends in real time, and no longer', async () => {
  const { status, stdout, stderr } = await runSource(`
    import { createTestEngine } from 'hotlane/testing'
    const engine = createTestEngine()
    engine.counter('likes').incr(1)
    await engine.cache('c').set(1, 1)
    await engine.locks.acquire('a', { maxHold: Infinity })
    void engine.locks.run('b', () => new Promise(() => {}), { maxHold: Infinity })
    const api = engine.limiter('api', { limit: 1, per: 200 })
    await api.take(1)
    console.log((await api.take(1, { wait: '1m' })).allowed)
    // With the date frozen, this one can never end.
    const now = Date.now()
    Date.now = () => now
    void engine.locks.acquire('a', { wait: Infinity })
  `)
  assert.deepEqual([status, stdout, stderr], [0, 'true\n', ''])
})

test.run()
