import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { createTestEngine } from 'hotlane/testing'
import { Scores } from '../../dist/limiter/shared/scores.js'
import { startWorker, workerFile } from '../engine/threads.js'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('metrics by name')
const RULE = { limit: 2, per: '1h' }

/** Each series' value, by its name and labels. */
async function scrape(engine) {
  const lines = (await engine.metrics()).split('\n').filter((line) => /^[^#]/.test(line))
  const series = new Map(
    lines.map((line) => /^(.*) (\S+)$/s.exec(line)).map(([, name, value]) => [name, Number(value)]),
  )
  assert.equal(series.size, lines.length, 'no series comes twice')
  return series
}

function assertSeries(series, expected) {
  const found = Object.keys(expected).map((name) => [name, series.get(`hotlane_${name}`)])
  assert.deepEqual(Object.fromEntries(found), expected)
}

test('each name has its share of all threads, and the released series are still whole and unlabelled', async () => {
  const engine = openEngine()
  engine.counter('idle')
  engine.counter('likes').incrMany([1, 2, 3])
  await engine.counter('seats').incrNow(1)
  await engine.flush()
  engine.counter('seats').incrMany([1, 2])
  for (let i = 0; i < 3; i++) await engine.cache('profiles').getOrSet(1, () => 'Ada')
  await assert.rejects(engine.cache('feeds').getOrSet(1, () => Promise.reject(new Error('down'))))
  await engine.limiter('api', RULE).take(1)
  await engine.limiter('logins', RULE).take(1)
  const worker = workerFile(`
    for (let i = 0; i < 4; i++) await attachEngine().limiter('logins').take(1)
    await attachEngine().cache('feeds').get(2)`)
  assert.equal(await startWorker(worker).exited, 0)

  const series = await scrape(engine)
  assertSeries(series, {
    'named_flush_writes_total{counter="idle"}': 0,
    'named_flush_writes_total{counter="likes"}': 3,
    'named_flush_writes_total{counter="seats"}': 1,
    flush_writes_total: 4,
    'named_pending_keys{counter="likes"}': 0,
    'named_pending_keys{counter="seats"}': 2,
    pending_keys: 2,
    'named_cache_local_hits_total{cache="profiles"}': 2,
    'named_cache_misses_total{cache="profiles"}': 1,
    'named_cache_misses_total{cache="feeds"}': 2,
    cache_misses_total: 3,
    'named_cache_load_failures_total{cache="profiles"}': 0,
    'named_cache_load_failures_total{cache="feeds"}': 1,
    'named_limiter_allowed_total{limiter="api"}': 1,
    'named_limiter_allowed_total{limiter="logins"}': 2,
    'named_limiter_denied_total{limiter="api"}': 0,
    'named_limiter_denied_total{limiter="logins"}': 3,
    limiter_allowed_total: 3,
  })
  const released = readFileSync(new URL('series-1.txt', import.meta.url), 'utf8').trim()
  for (const name of released.split('\n')) assert.ok(series.has(name), name)
})

test("histograms have every thread's calls and every flush, and nothing that memory answered", async () => {
  const engine = openEngine()
  const likes = engine.counter('likes')
  likes.incr(1)
  await engine.flush()
  for (let i = 0; i < 3; i++) await likes.get(1, { maxAge: '1h' })
  await assert.rejects(engine.cache('feeds').getOrSet(1, () => Promise.reject(new Error('down'))))
  await engine.limiter('api', RULE).take(1)
  await (await engine.locks.acquire('job')).release()
  assert.equal(await startWorker(workerFile(`await attachEngine().limiter('api').take(2)`)).exited, 0)
  assertSeries(await scrape(engine), {
    flush_duration_seconds_count: 1,
    'flush_duration_seconds_bucket{le="+Inf"}': 1,
    'call_duration_seconds_count{feature="counter"}': 2,
    'call_duration_seconds_count{feature="cache"}': 1,
    'call_duration_seconds_count{feature="limiter"}': 2,
    'call_duration_seconds_count{feature="lock"}': 1,
  })
})

test('a call is in the bucket of its duration, and in all later ones', async () => {
  const { now } = Date
  const frozen = now()
  Date.now = () => frozen
  defer(() => (Date.now = now))
  const engine = createTestEngine()
  defer(() => engine.close())
  await engine.cache('prices').getOrSet(1, () => engine.advance(300).then(() => 1))
  const bucket = (bound) => `call_duration_seconds_bucket{feature="cache",le="${bound}"}`
  assertSeries(await scrape(engine), {
    [bucket(0.25)]: 0,
    [bucket(0.5)]: 1,
    [bucket(10)]: 1,
    'call_duration_seconds_sum{feature="cache"}': 0.3,
  })
})

test('a name stays text', async () => {
  const engine = openEngine()
  const labels = {
    'a"} 1\nb': 'a\\"} 1\\nb',
    'c\\n': 'c\\\\n',
    ['__proto__']: '__proto__',
    constructor: 'constructor',
    'é$&': 'é$&',
  }
  for (const [name, label] of Object.entries(labels)) {
    await engine.cache(name).get(1)
    await engine.limiter(name, RULE).take(1)
    assertSeries(await scrape(engine), {
      [`named_cache_misses_total{cache="${label}"}`]: 1,
      [`named_limiter_allowed_total{limiter="${label}"}`]: 1,
    })
  }
})

test('names past the hundredth count only in the totals', async () => {
  const engine = openEngine()
  for (let i = 0; i < 105; i++) {
    engine.counter(`n${i}`).incr(1)
    await Promise.all([engine.cache(`n${i}`).get(1), engine.limiter(`n${i}`, RULE).take(1)])
  }
  const series = await scrape(engine)
  assertSeries(series, {
    pending_keys: 105,
    cache_misses_total: 105,
    limiter_allowed_total: 105,
    'named_pending_keys{counter="n99"}': 1,
    'named_cache_misses_total{cache="n99"}': 1,
    'named_limiter_allowed_total{limiter="n99"}': 1,
  })
  assert.equal([...series.keys()].filter((name) => name.startsWith('hotlane_named_')).length, 1800)
})

test("a seat's next thread keeps its rows of takes, and takes that find no row still count", () => {
  const memory = Scores.allocate()
  const take = (seat, rule) => new Scores(memory, seat, rule).count({ allowed: true }, false)
  const allowedByRule = () => {
    const figures = new Map([0, 1, 2, undefined].map((rule) => [rule, { allowed: 0 }]))
    Scores.sum(memory, (rule) => figures.get(rule))
    return Array.from(figures.values(), ({ allowed }) => allowed)
  }
  for (let i = 0; i < 10_000; i++) take(7, 1)
  assert.deepEqual(allowedByRule(), [0, 10_000, 0, 0])
  for (const rule of [0, 1, 2]) for (let seat = 0; seat < 3000; seat++) take(seat, rule)
  assert.deepEqual(allowedByRule(), [3000, 13_000, 2192, 808])
})

test('they show the counter that Redis refuses, and count a batch once however often it is sent', async () => {
  const redis = await startRedis()
  defer(() => redis.kill())
  const proxy = await startProxy(redis)
  defer(() => proxy.stop())
  const engine = openEngine({ redis: proxy.url, flushInterval: 20 })
  const assertShares = (likes, views) =>
    eventually(async () => assert.deepEqual((await engine.stats()).byCounter, { likes, views }))

  await redis.client.acl('setuser', 'default', 'resetkeys', '~hl:*', '~likes:*')
  engine.counter('likes').incrMany([1, 2])
  engine.counter('views').incrMany([1, 2, 3])
  await assertShares({ pendingKeys: 0, writes: 2, refused: 0 }, { pendingKeys: 3, writes: 0, refused: 0 })
  await redis.client.acl('setuser', 'default', 'allkeys')
  await assertShares({ pendingKeys: 0, writes: 2, refused: 0 }, { pendingKeys: 0, writes: 3, refused: 0 })

  const cut = proxy.cutReply(/likes:7/)
  engine.counter('likes').incr(7)
  await cut
  await assertShares({ pendingKeys: 0, writes: 3, refused: 0 }, { pendingKeys: 0, writes: 3, refused: 0 })
})

test.run()
