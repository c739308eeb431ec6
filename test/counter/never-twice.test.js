// Markers that vanish, and clocks that are wrong.
import assert from 'node:assert/strict'
import { skipAhead } from '../journal/clock.js'
import { Scene } from '../journal/scene.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects } from '../support/expect.js'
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

/** Counts 5 for ids 1 and 2, and then overwrites 1. Redis forgets both steps, and hands the counts back in the replay. */
async function replayAheadOf(overwrite, options) {
  const { server } = await start()
  const engine = openEngine({ redis: server.url, timeout: '30s' })
  const likes = engine.counter('likes', options)
  likes.incr(1)
  await engine.flush()
  await server.client.save()
  likes.incrMany([1, 2], 5)
  await engine.flush()
  await overwrite(likes)
  await server.restart('--user default on nopass ~* &* +@all -incrby -zincrby'.split(' '))
  await eventually(async () => assert.notEqual(await server.client.get('likes:1'), '1'), { timeoutMs: 30_000 })
  await server.client.acl('SETUSER', 'default', '+incrby', '+zincrby')
  await eventually(() => engine.flush())
  const { lostCounts } = await engine.stats()
  return { likes, totals: await server.client.mget('likes:1', 'likes:2'), lostCounts, losses: lossesOf(engine) }
}

test('a replayed count that is handed back does not outlive the delete that followed it', async () => {
  const overwrite = (likes) => likes.set(1, 10).then(() => likes.delete(1))
  const options = { rollup: true, leaderboard: { windows: ['day'] } }
  const { likes, totals, losses } = await replayAheadOf(overwrite, options)
  assert.deepEqual([totals, await likes.top(5), losses], [[null, '5'], [{ id: '2', count: 5 }], []])
})

test('nor the set, in the total or on the leaderboard', async () => {
  const { likes, totals, losses } = await replayAheadOf((likes) => likes.set(1, 10), { leaderboard: true })
  const ranked = (await likes.top(5)).map(({ count }) => count)
  assert.deepEqual([totals, ranked, losses], [['10', '5'], [10, 5], []])
})

for (const { place, options, lost } of [
  { place: 'history', options: { rollup: true }, lost: 5 },
  { place: 'window boards', options: { leaderboard: { windows: ['day'] } }, lost: 0 },
]) {
  test(`a set leaves the ${place} alone, so the count that it displaces from a replay is reported`, async () => {
    const { totals, lostCounts, losses } = await replayAheadOf((likes) => likes.set(1, 10), options)
    assert.deepEqual([totals, lostCounts, losses.length], [['10', '5'], lost, 1])
    assert.match(losses[0].message, /history or window boards/)
  })
}

for (const first of [true, false]) {
  test(`a ${first ? 'first' : 'later'} batch whose reply is lost, and then its marker, is not sent again`, async () => {
    const { proxy, evictMarkers } = await start()
    const engine = openEngine({ redis: proxy.url, timeout: '30s' })
    const likes = engine.counter('likes')
    if (!first) await likes.incrNow(2)
    const cut = proxy.cutReply(/likes:1/)
    likes.incr(1, 100)
    const unknown = rejects(likes.incrNow(1, 10), 'OUTCOME_UNKNOWN')
    await cut.then(() => proxy.stall())
    await evictMarkers()
    proxy.resume()
    await unknown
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
