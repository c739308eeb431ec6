import assert from 'node:assert/strict'
import { writeModule } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { startSentinel } from '../support/sentinel.js'
import { startShardingProxy } from '../support/sharding-proxy.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { allowedOf, heat, PATIENT, takeMany } from './scene.js'

const test = suite('a limiter whose store fails', { timeoutMs: 120_000 })
const RULE = { limit: 5, per: '1h' }

async function start(starting = startRedis()) {
  const server = await starting
  defer(() => server.stop())
  return server
}

const recovered = (limiter, id) =>
  eventually(() => limiter.get(id).then((decision) => !decision.degraded && decision), { timeoutMs: 60_000 })

test('a lost reply or SCRIPT FLUSH charges no take twice, repeats no refund, settlement or reset, and loses no lease', async () => {
  const redis = await start()
  const proxy = await start(startProxy(redis))
  const engine = openEngine({ redis: proxy.url, ...PATIENT })
  const limiter = engine.limiter('a', { limit: 100_000, per: '1h' })
  const cut = async (action) => (await Promise.all([proxy.cutReply(/hl:r1/), action()]))[1]
  assert.equal((await cut(() => limiter.take(1, { cost: 10 }))).remaining, 99_990)
  await cut(() => limiter.refund(1, 3))
  const estimates = await takeMany(limiter, 1, 2, { cost: 5 })
  await cut(() => Promise.all([limiter.settle(estimates[0], 0), limiter.settle(estimates[1], 7)]))
  await limiter.refund(1, 7)
  await redis.client.script('FLUSH')
  assert.deepEqual(await limiter.take(1).then(({ remaining, degraded }) => [remaining, degraded]), [99_992, false])
  await cut(() => Promise.all([limiter.reset(1), limiter.take(1)]))

  let used = 1 + (await heat(limiter, 1))
  for (let round = 0; round < 3; round++) used += allowedOf(await cut(() => takeMany(limiter, 1, 2000)))
  await eventually(async () => (await engine.stats()).limiters.leases === 0)
  assert.equal((await limiter.get(1)).remaining, 100_000 - used)
})

test('when Redis freezes the fallback answers after one short wait, and then without any', async () => {
  const redis = await start()
  const engine = openEngine({ redis: redis.url })
  const [local, allow, deny] = ['local', 'allow', 'deny'].map((fallback) =>
    engine.limiter(fallback, { ...RULE, fallback }),
  )
  await recovered(local, 1)
  redis.freeze()
  assert.equal((await local.take('first')).degraded, true)
  // If each of these waited as the first did, they would take 150 s.
  const decisions = []
  for (let take = 0; take < 100; take++)
    for (const limiter of [local, allow, deny]) decisions.push(await limiter.take(1))
  assert.ok(decisions.every(({ degraded }) => degraded))
  assert.deepEqual(
    [0, 1, 2].map((turn) => allowedOf(decisions.filter((_, index) => index % 3 === turn))),
    [5, 100, 0],
  )
  assert.equal(decisions.at(-1).retryAfterMs, 1000)
  assert.equal((await allow.take(1, { cost: 6 })).allowed, false)
  assert.equal((await engine.stats()).limiters.degraded, 302)

  await rejects(local.reset(1), 'STORE_UNAVAILABLE')
  assert.equal((await local.take(1)).remaining, 4)
  redis.thaw()
  assert.equal((await recovered(local, 1)).remaining, 5)
  assert.ok((await recovered(local, 'first')).remaining >= 4)
})

test('a lease runs out while Redis is frozen, and the fallback takes over', async () => {
  const redis = await start()
  const limiter = openEngine({ redis: redis.url }).limiter('a', { limit: 1e9, per: '1h', fallback: 'deny' })
  await heat(limiter, 1)
  redis.freeze()
  await eventually(async () => (await limiter.take(1)).degraded)
  assert.equal(limiter.takeLocal(1), undefined)
})

test('the fallback answers for a server that was never there, and for a module that fails', async () => {
  const module = writeModule("export default () => { throw new Error('no token') }")
  for (const redis of [`127.0.0.1:${await freePort()}`, { module }]) {
    const engine = openEngine({ redis, timeout: 200, shutdown: false })
    const limiter = engine.limiter('a', RULE)
    const decisions = await takeMany(limiter, 1, 8)
    assert.ok(decisions.every(({ degraded }) => degraded))
    assert.equal(allowedOf(decisions), 5)
    await rejects(limiter.refund(1), 'STORE_UNAVAILABLE')
    const [less, more] = await takeMany(limiter, 2, 2, { cost: 2 })
    await limiter.settle(less, 0)
    await limiter.settle(more, 4)
    const both = await engine.takeAll([3, 2].map((id) => ({ limiter, id, cost: 2 })))
    assert.deepEqual(
      both.decisions.map(({ allowed, remaining, degraded }) => [allowed, remaining, degraded]),
      [
        [true, 5, true],
        [false, 1, true],
      ],
    )
  }
})

test('a take is settled with whoever decided it, the store or the fallback, whichever is there now', async () => {
  const redis = await start()
  const limiter = openEngine({ redis: redis.url, ...PATIENT }).limiter('a', RULE)
  const stored = await limiter.take(1, { cost: 2 })
  await redis.client.config('SET', 'maxmemory', 1)
  const degraded = await limiter.take(1, { cost: 3 })
  assert.equal(degraded.degraded, true)
  await assert.rejects(limiter.settle(stored, 0), /OOM/)
  assert.equal((await limiter.take(1)).remaining, 1)
  await redis.client.config('SET', 'maxmemory', 0)
  await limiter.settle(degraded, 0)
  assert.equal((await limiter.get(1)).remaining, 3)
  await redis.client.config('SET', 'maxmemory', 1)
  assert.equal((await limiter.take(1)).remaining, 3)
})

test('behind one address that hides shards, the store decides even the first takes', async () => {
  const proxy = await startShardingProxy(await start())
  defer(() => proxy.stop())
  const engine = openEngine({ redis: proxy.url, ...PATIENT })
  const limiter = engine.limiter('a', RULE)
  const ids = ['a', 'b', '{c}', 'd{}', 'e}{']
  const decisions = (await Promise.all(ids.map((id) => takeMany(limiter, id, 20)))).flat()
  assert.deepEqual([allowedOf(decisions), decisions.some(({ degraded }) => degraded), engine.errors], [25, false, []])
})

test('a Redis that is out of memory is an event, and leaves nothing half written', async () => {
  const redis = await start()
  const engine = openEngine({ redis: redis.url, ...PATIENT })
  const limiter = engine.limiter('a', RULE)
  await limiter.take(1)
  await redis.client.config('SET', 'maxmemory', 1)
  assert.ok((await Promise.all([1, 2].map((id) => limiter.take(id)))).every(({ degraded }) => degraded))
  await eventually(() => engine.errors.some(({ message }) => message.includes('OOM')))
  await redis.client.config('SET', 'maxmemory', 0)
  assert.deepEqual([(await limiter.get(1)).remaining, (await limiter.get(2)).remaining], [4, 5])
})

test('behind Sentinel, what has reached the replica still counts after a failover', async () => {
  const group = await start(startSentinel())
  const limiter = openEngine({ redis: group.target, ...PATIENT }).limiter('a', RULE)
  await takeMany(limiter, 1, 3)
  await eventually(async () => (await group.replica.client.keys('*window*')).length === 1)
  await group.failover({ kill: true })
  assert.equal((await recovered(limiter, 1)).remaining, 2)
})

test('on a Cluster, an id keeps its count while its slot moves', async () => {
  const cluster = await start(startCluster({ primaries: 2, nodeTimeoutMs: 60_000 }))
  const limiter = openEngine({ redis: cluster.target, ...PATIENT }).limiter('a', RULE)
  const takes = [await limiter.take(1)]
  const onStep = async () => void (takes.length < 4 && takes.push(limiter.take(1)))
  await cluster.moveSlot(await cluster.slotOf('hl:r1:window:a:1'), { keysPerStep: 1, onStep })
  const decisions = [...(await Promise.all(takes)), ...(await takeMany(limiter, 1, 5))]
  assert.ok(takes.length > 1 && decisions.every(({ degraded }) => !degraded))
  assert.equal(allowedOf(decisions), 5)
})

test.run()
