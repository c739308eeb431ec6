// Markers that vanish, and clocks that are wrong.
import assert from 'node:assert/strict'
import { skipAhead } from '../journal/clock.js'
import { Scene } from '../journal/scene.js'
import { startCluster } from '../support/cluster.js'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('never twice', { timeoutMs: 90_000 })
const [MINUTE, DAY] = [60_000, 86_400_000]

async function start() {
  const server = await startRedis()
  const proxy = await startProxy(server)
  defer(() => Promise.all([proxy.stop(), server.kill()]))
  const evictMarkers = async () => server.client.del(await server.client.keys('*:markers'))
  return { server, proxy, evictMarkers }
}

const lossesOf = (engine) => engine.errors.filter(({ code }) => code === 'COUNTS_LOST')

test('markers that were evicted before a clean restart are reported, and nothing is replayed', async () => {
  const { server, evictMarkers } = await start()
  const engine = openEngine({ redis: server.url, timeout: '30s' })
  engine.counter('likes').incr(1, 100)
  await engine.flush()
  await evictMarkers()
  await server.client.save()
  await server.restart()
  engine.counter('likes').incr(1)
  await engine.flush()
  assert.deepEqual([await server.client.get('likes:1'), lossesOf(engine).length], ['101', 1])
})

test('counts that come back after FLUSHALL and a restart are reported', async () => {
  const { server } = await start()
  const engine = openEngine({ redis: server.url, timeout: '30s' })
  const likes = engine.counter('likes')
  likes.incr(1, 100)
  await engine.flush()
  await server.client.flushall()
  await server.restart()
  await likes.incrNow(2)
  assert.equal(await server.client.get('likes:1'), '100')
  await eventually(() => assert.match(lossesOf(engine)[0].message, /sent again, even if .* flushed/))
})

for (const [name, overwrite] of [
  ['set', (likes) => likes.set(1, 10)],
  ['delete', (likes) => likes.delete(1)],
]) {
  test(`a forgotten ${name} is reported, and the counts before it are restored though Redis refuses them at first`, async () => {
    const { server } = await start()
    const engine = openEngine({ redis: server.url, timeout: '30s' })
    const likes = engine.counter('likes', { rollup: true, leaderboard: { windows: ['day'] } })
    likes.incr(1)
    await likes.incrNow(3)
    await engine.flush()
    await server.client.save()
    likes.incrMany([1, 2], 5)
    await engine.flush()
    await overwrite(likes)
    await server.restart('--user default on nopass ~* &* +@all -incrby -zincrby'.split(' '))
    await eventually(() => engine.errors.some(({ code }) => code === 'STORE_REJECTED'), { timeoutMs: 30_000 })
    await server.client.acl('SETUSER', 'default', '+incrby', '+zincrby')
    await eventually(() => engine.flush())
    assert.deepEqual(await server.client.mget('likes:1', 'likes:2'), ['6', '5'])
    assert.deepEqual(
      [(await likes.top(5)).map(({ count }) => count), await likes.sum(1, { last: '1d' })],
      [[6, 5, 1], 6],
    )
    assert.deepEqual(
      lossesOf(engine).map(({ counts }) => counts[0].id),
      ['1'],
    )
    assert.match(lossesOf(engine)[0].message, new RegExp(`forgotten the ${name}`))
  })
}

for (const first of [true, false]) {
  test(`a ${first ? 'first' : 'later'} batch whose reply is lost, and then its marker, is not sent again`, async () => {
    const { proxy, evictMarkers } = await start()
    const engine = openEngine({ redis: proxy.url, timeout: '30s' })
    const likes = engine.counter('likes')
    if (!first) await Promise.all([likes.incr(2), engine.flush()])
    const cut = proxy.cutReply(/likes:1/)
    likes.incr(1, 100)
    const behind = likes.incrNow(1, 10)
    await cut.then(() => proxy.stall())
    await evictMarkers()
    proxy.resume()
    assert.equal(await behind, 110)
    assert.deepEqual([await likes.incrNow(1), lossesOf(engine).length], [111, 1])
  })
}

test('a journal whose marker was evicted does not count its last batch again', async () => {
  const { server, proxy, evictMarkers } = await start()
  const scene = new Scene(proxy)
  const cut = proxy.cutReply(/likes:1/)
  const writer = scene.start(`await connect(); likes.incr(1, 100); await engine.flush(); await hear()`, {
    timeout: '30s',
  })
  await cut.then(() => writer.kill())
  await evictMarkers()
  const { errors } = await scene.recover({ timeout: '30s' })
  assert.deepEqual([await server.client.get('likes:1'), lossesOf({ errors }).length], ['100', 1])
})

/** A process whose service thread's date is off by `skewMs`. */
function startSkewed(store, skewMs, body) {
  const scene = new Scene(store)
  skipAhead(scene.useTestDisk(), skewMs)
  return scene.start(`await connect(); ${body}`, { journalDir: undefined, timeout: '30s' })
}

test('the marker of a writer whose clock is 8 days behind is not pruned under its lost reply', async () => {
  const { server, proxy } = await start()
  const cut = proxy.cutReply(/likes:1/)
  const writer = startSkewed(proxy, -8 * DAY, `likes.incr(1, 100); await engine.flush(); await tell(errors)`)
  await cut.then(() => proxy.stall())
  await openEngine({ redis: server.url, timeout: '30s' }).counter('likes').incrNow(2)
  proxy.resume()
  const errors = await writer.message()
  assert.equal(await server.client.get('likes:1'), '100')
  await eventually(() => errors.some(({ message }) => /11520 minutes behind/.test(message)))
})

test("a writer whose clock is 3 days ahead is told, and erases nobody's history", async () => {
  const { server } = await start()
  const engine = openEngine({ redis: server.url, timeout: '30s' })
  const plays = engine.counter('plays', { rollup: true })
  const from = Math.floor(Date.now() / MINUTE) * MINUTE - 60 * MINUTE
  await plays.record({ id: 1, eventId: 'e', by: 5, at: from })
  const body = `await engine.counter('plays', { rollup: true }).incrNow(1); await engine.stats(); await tell(errors)`
  const errors = await startSkewed(server, 3 * DAY, body).message()
  assert.equal(await plays.sum(1, { from, to: from + MINUTE }), 5)
  assert.match(errors.find(({ code }) => code === 'INVALID_ARGUMENT').message, /clock: .* 4320 minutes ahead/)
})

test('a lifetime that Lua would spell with an exponent still expires', async () => {
  const { server } = await start()
  const engine = openEngine({ redis: server.url, timeout: '30s' })
  const likes = engine.counter('likes', { expireAfter: '250h', dedupeWindow: (9e8 - 5000) / 1.5 })
  likes.incr(1)
  await Promise.all([likes.set(2, 1), likes.record({ id: 3, eventId: 'e' }), engine.flush()])
  for (const key of ['likes:1', 'likes:2', 'likes:3', ...(await server.client.keys('*:events:*'))]) {
    assert.ok((await server.client.pttl(key)) > 8e8, key)
  }
})

for (const kind of ['a server', 'a Cluster']) {
  test(`after FLUSHALL on ${kind}, a reader without shards still sums them all`, async () => {
    const store = await (kind === 'a server' ? startRedis() : startCluster())
    defer(() => store.stop())
    const open = () => openEngine({ redis: store.target ?? store.url, timeout: '30s' })
    const engine = open()
    const likes = engine.counter('likes', { shards: 64 })
    for (let round = 0; round < 3; round++) {
      likes.incr(1)
      await engine.flush()
    }
    await (store.flushAll?.() ?? store.client.flushall())
    likes.incr(1, 10)
    await engine.flush()
    assert.equal(await open().counter('likes').get(1), 10)
  })
}

test('a total that is asked for while set is under way is not remembered', async () => {
  const { server } = await start()
  const likes = openEngine({ redis: server.url, timeout: '30s' }).counter('likes')
  await likes.incrNow(1, 2)
  await Promise.all([likes.set(1, 5), likes.get(1, { maxAge: '1m' })])
  assert.equal(await likes.get(1, { maxAge: '1m' }), 5)
})

test.run()
