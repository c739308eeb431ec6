import assert from 'node:assert/strict'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const CUTS = 100
const IDS = Array.from({ length: 1100 }, (_, id) => id)
/** Only the script that writes is sent operations. */
const WRITE = /"op":/

const test = suite('a connection cut after Redis applied a write, and before its reply', { timeoutMs: 120_000 })

test.before(async (context) => {
  const redis = (context.redis = await startRedis())
  defer(() => redis.stop())
})

test(`${CUTS} times in flushes of several batches: totals, history and ranks are exact`, async ({ redis }) => {
  const proxy = await startProxy(redis)
  const engine = openEngine({ redis: proxy.url })
  const likes = engine.counter('likes')
  const views = engine.counter('views', { shards: 3, rollup: true, leaderboard: true })
  for (let round = 1; round <= CUTS; round++) {
    likes.incrMany(IDS)
    views.incr('post', 2)
    const done = [proxy.cutReply(WRITE), engine.flush()]
    assert.deepEqual(await Promise.all([likes.get(round), views.get('post')]), [round, 2 * round])
    await Promise.all(done)
  }
  assert.equal(proxy.cuts, CUTS)
  assert.deepEqual(new Set(await redis.client.mget(IDS.map((id) => `likes:${id}`))), new Set([`${CUTS}`]))
  assert.equal(await views.sum('post', { from: '2020-01-01', to: '2100-01-01' }), 2 * CUTS)
  assert.deepEqual(await views.top(1), [{ id: 'post', count: 2 * CUTS }])
  assert.equal((await engine.stats()).lostCounts, 0)
})

test(`${CUTS} times in atomic calls: each is applied once, and gets its true answer`, async ({ redis }) => {
  const proxy = await startProxy(redis)
  const seats = openEngine({ redis: proxy.url }).counter('seats')
  const cut = async (call) => (await Promise.all([proxy.cutReply(WRITE), call()]))[1]
  for (let id = 0; id < CUTS / 5; id++) {
    assert.equal(await cut(() => seats.set(id, 1, { ifAbsent: true })), true)
    assert.deepEqual(await cut(() => Promise.all([seats.incrNow(id), seats.incrNow(id)])), [2, 3])
    assert.deepEqual(await cut(() => seats.tryIncr(id, 1, { max: 4 })), { applied: true, value: 4 })
    assert.equal(await cut(() => seats.record({ id, eventId: 'e' })), 'counted')
    assert.equal(await redis.client.get(`seats:${id}`), '5')
    await cut(() => seats.delete(id))
    assert.equal(await seats.get(id), 0)
  }
  assert.equal(proxy.cuts, CUTS)
})

test.run()
