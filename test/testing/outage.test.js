// Each scene runs on a test engine, and on a real one whose Redis goes away, so that the two cannot drift apart.
import assert from 'node:assert/strict'
import { createTestEngine } from 'hotlane/testing'
import { eventually, rejects, throws } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('a store that is unreachable', { timeoutMs: 120_000 })

function open() {
  const engine = createTestEngine()
  const errors = []
  engine.on('error', ({ code }) => errors.push(code))
  defer(() => engine.close().catch(() => {}))
  return Object.assign(engine, { errors })
}

/** What each call comes to in an outage. All are under way once this returns. */
async function outcomes(engine) {
  const [likes, prices] = [engine.counter('likes', {}), engine.cache('prices', { ttl: '1h' })]
  const take = (fallback) => engine.limiter(fallback, { limit: 5, per: '1h', fallback }).take('ada')
  const calls = {
    ready: engine.ready(),
    flush: (likes.incr(1), engine.flush()),
    get: likes.get(1),
    incrNow: likes.incrNow(2),
    record: likes.record({ eventId: 'e', id: 3 }),
    count: engine.distinct('visitors', {}).count('home'),
    getOrSet: prices.getOrSet('coffee', () => 4),
    cacheGet: prices.get('milk'),
    cacheSet: prices.set('sugar', 1),
    cacheDelete: prices.delete('salt'),
    allow: take('allow').then(({ allowed, degraded }) => [allowed, degraded]),
    deny: take('deny').then(({ allowed, degraded }) => [allowed, degraded]),
    reset: engine.limiter('allow').reset('bob'),
    tryAcquire: engine.locks.tryAcquire('job'),
    stats: engine.stats().then(({ connected }) => connected),
  }
  const ends = Object.entries(calls).map(async ([name, call]) => [name, await call.catch(({ code }) => code)])
  return Object.fromEntries(await Promise.all(ends))
}

test('every call ends as on a real engine whose Redis is away', async () => {
  const redis = await startRedis()
  defer(() => redis.kill())
  const proxy = await startProxy(redis)
  await proxy.stop()
  const real = openEngine({ redis: proxy.url, timeout: 500, shutdown: false })
  await eventually(() => real.errors.length > 0)
  const engine = open()
  engine.setReachable(false)
  const [expected, found] = await Promise.all([outcomes(real), outcomes(engine), engine.advance('1m')])
  assert.deepEqual(found, expected)
  assert.deepEqual([found.allow, found.getOrSet, found.flush], [[true, true], 4, 'STORE_UNAVAILABLE'])
  assert.deepEqual([...new Set(engine.errors)], ['STORE_UNAVAILABLE'])
  await rejects(engine.close(), 'COUNTS_LOST')
})

test('what waited arrives once when the store is back, and what it had is still there', async () => {
  const engine = open()
  const [likes, visitors] = [engine.counter('likes'), engine.distinct('visitors')]
  const [api, prices] = [engine.limiter('api', { limit: 5, per: '1d' }), engine.cache('prices', { ttl: '1d' })]
  await Promise.all([likes.incrNow(1), api.take('ada'), prices.set('tea', 3)])
  const lock = await engine.locks.acquire('job', { ttl: '1h' })

  engine.setReachable(false)
  likes.incr(1, 2)
  visitors.add('home', 'ada')
  await lock.release()
  await engine.advance('10m')
  assert.equal((await engine.stats()).pendingKeys, 2)
  const waiting = likes.incrNow(1, 4)
  await engine.advance('1s')

  engine.setReachable(true)
  await engine.advance('2s')
  assert.deepEqual([await waiting, await visitors.count('home'), await prices.get('tea')], [7, 1, 3])
  const { remaining, degraded } = await api.take('ada')
  assert.deepEqual([remaining, degraded, (await engine.stats()).connected], [3, false, true])
  assert.notEqual(await engine.locks.tryAcquire('job'), null)
})

test('a lock that cannot be renewed is lost', async () => {
  const engine = open()
  async function work() {
    engine.setReachable(false)
    await engine.advance('1m')
  }
  await rejects(engine.locks.run('job', work, { ttl: '10s' }), 'LOCK_LOST')
})

test('now() is the date plus what was advanced, and setReachable takes only a boolean', async () => {
  const engine = open()
  const before = Date.now()
  await engine.advance('400d')
  const now = engine.now() - 400 * 86_400_000
  assert.ok(now >= before && now <= Date.now())
  throws(() => engine.setReachable('false'), 'INVALID_ARGUMENT', 'reachable: expected true or false')
})

test.run()
