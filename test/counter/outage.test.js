import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { WriteLine } from '../../dist/counter/service/write-line.js'
import { systemClock } from '../../dist/base/clock.js'
import { eventually, rejects } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const IDS = Array.from({ length: 500 }, (_, id) => id)

const test = suite('Redis away')

async function connected(options) {
  const redis = await startRedis()
  defer(() => redis.stop())
  const proxy = await startProxy(redis)
  const engine = openEngine({ redis: proxy.url, flushInterval: 10, timeout: 500, ...options })
  await eventually(() => engine.ready())
  return { redis, proxy, engine, likes: engine.counter('likes') }
}

test('at the start: counting works, calls fail and apply nothing, and all lands by itself', async () => {
  const port = await freePort()
  const engine = openEngine({ redis: `127.0.0.1:${port}`, flushInterval: 10, timeout: 300 })
  const likes = engine.counter('likes', { rollup: true, leaderboard: true })
  likes.incr(1, 5)
  await eventually(() => engine.stats())
  const calls = [engine.ready(), engine.flush(), likes.get(1), likes.top(1), likes.incrNow(1), likes.set(1, 9)]
  calls.push(likes.delete(1), likes.record({ id: 1, eventId: 'e' }))
  await Promise.all(calls.map((call) => rejects(call, 'STORE_UNAVAILABLE')))
  const { connected, pendingKeys, oldestPendingMs } = await engine.stats()
  assert.ok(!connected && pendingKeys > 0 && oldestPendingMs >= 250)

  const redis = await startRedis({ port })
  defer(() => redis.stop())
  await eventually(async () => (await engine.stats()).pendingKeys === 0)
  assert.deepEqual([await redis.client.get('likes:1'), await likes.top(1)], ['5', [{ id: '1', count: 5 }]])
})

test('for many intervals: memory follows distinct keys, it is reported once, and all lands', async () => {
  const { redis, proxy, engine, likes } = await connected()
  likes.incrMany(IDS)
  await eventually(() => engine.flush())
  await proxy.stop()
  await eventually(() => engine.errors.length > 0)
  const sizes = new Set()
  for (let round = 0; round < 40; round++) {
    likes.incrMany(IDS)
    const { pendingKeys, flush } = await engine.stats()
    sizes.add(`${pendingKeys} keys in ${flush.pendingBytes} bytes`)
    await sleep(10)
  }
  assert.match([...sizes].join(), /^500 keys in \d+ bytes$/)
  await proxy.start()
  await eventually(async () => (await engine.stats()).pendingKeys === 0)
  assert.deepEqual(new Set(await redis.client.mget(IDS.map((id) => `likes:${id}`))), new Set(['41']))
  assert.deepEqual(
    engine.errors.map(({ code }) => code),
    ['STORE_UNAVAILABLE'],
  )
})

test('frozen: a write that was sent is OUTCOME_UNKNOWN, and is applied once', async () => {
  const { redis, engine, likes } = await connected()
  likes.incr(1, 10)
  await eventually(() => likes.incrNow(1, 0).then(() => engine.flush()))
  redis.freeze()
  await rejects(likes.incrNow(1), 'OUTCOME_UNKNOWN')
  await rejects(likes.incrNow(1, 100), 'STORE_UNAVAILABLE')
  await rejects(engine.flush(), 'STORE_UNAVAILABLE')
  redis.thaw()
  await eventually(() => engine.flush())
  assert.equal(await redis.client.get('likes:1'), '11')
})

test('demoted to a replica: writes give up in time, and counts land once it is a primary again', async () => {
  const { redis, engine, likes } = await connected()
  likes.incr(1)
  await eventually(() => engine.flush())
  await redis.client.replicaof('127.0.0.1', await freePort())
  likes.incr(1, 10)
  await eventually(() => rejects(engine.flush(), 'STORE_UNAVAILABLE', 'it is a replica'))
  await rejects(likes.incrNow(1, 100), 'STORE_UNAVAILABLE', 'it is a replica')
  assert.match(engine.errors[0].message, /it is a replica/)
  await redis.client.replicaof('NO', 'ONE')
  await eventually(() => engine.flush())
  assert.equal(await redis.client.get('likes:1'), '11')
})

test('a line lets go of the calls that were given up behind one that waits', async () => {
  const line = new WriteLine(0, { outbox: { context: { clock: systemClock } }, stopped: true, changed() {} })
  const enqueue = (id) => {
    const command = { id, action: { kind: 'incr', by: 1 }, since: id === 'waiting' ? 0 : 1 }
    line.add(command)
    command.withdrawn = id !== 'waiting'
    return new WeakRef(command)
  }
  enqueue('waiting')
  const givenUp = Array.from({ length: 20_000 }, (_, id) => enqueue(id))
  await sleep(0)
  setFlagsFromString('--expose-gc')
  runInNewContext('gc')()
  assert.ok(givenUp.filter((command) => command.deref()).length < 2000)
  assert.equal(line.since, 0)
})

test('out of memory: counts wait, writes are refused, reads go on, and nothing is lost', async () => {
  const { redis, engine, likes } = await connected({ timeout: 1000 })
  await redis.client.config('SET', 'maxmemory', 1)
  likes.incrMany(IDS, 2)
  await eventually(() => rejects(engine.flush(), 'STORE_REJECTED', 'OOM'))
  await rejects(likes.incrNow(1), 'STORE_REJECTED', 'OOM')
  assert.equal(await likes.get(1), 2)
  await redis.client.config('SET', 'maxmemory', 0)
  await eventually(() => engine.flush())
  assert.deepEqual([await redis.client.get('likes:1'), (await engine.stats()).lostCounts], ['2', 0])
})

test.run()
