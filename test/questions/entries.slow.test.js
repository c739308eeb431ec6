import assert from 'node:assert/strict'
import { slotTag } from '../../dist/redis/slots.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects, throws } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { startShardingProxy } from '../support/sharding-proxy.js'
import { onEachStore, openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { fill, listed, numbered } from './listing.js'

const ODD_IDS = ['*', '?', '[a]', '\\', '{a}', 'a:b', 'a\nb', '🔥', '007', '7', '__proto__', '}:shard:likes:1:x']

onEachStore('entries', (test, kind) => {
  test('every id comes once, with what is pending', async ({ open }) => {
    const engine = open()
    const likes = engine.counter('likes', { rollup: true, leaderboard: true })
    assert.deepEqual(await listed(likes), new Map())
    const totals = fill(likes, numbered(5000))
    engine.counter('views').incr('other')
    await engine.flush()
    for (const [id, count] of fill(likes, new Map(ODD_IDS.map((id) => [id, -3])))) {
      totals.set(id, (totals.get(id) ?? 0) + count)
    }
    assert.deepEqual(await listed(likes), totals)
  })

  test('a prefix, a name and a pattern are plain text', async ({ open, prefix }) => {
    const engine = open()
    const odd = engine.counter('odd', { keyPattern: `${prefix}[a-z]?:*:\\?` })
    engine.counter('lookalike', { keyPattern: `${prefix}ab:*:?` }).incr('x')
    odd.incrMany(ODD_IDS)
    for (const start of ['', '*', '?', '[', '\\', 'a', '0', 'none']) {
      const ids = ODD_IDS.filter((id) => id.startsWith(start))
      assert.deepEqual(await listed(odd, { prefix: start }), new Map(ids.map((id) => [id, 1])), start)
    }
  })

  test('shards are summed, also for an id that has no first one', async ({ open }) => {
    const engine = open()
    const likes = engine.counter('likes', { shards: 4 })
    const totals = new Map()
    for (let round = 0; round < 6; round++) {
      const ids = [...ODD_IDS, ...Array.from({ length: 20 }, (_, i) => `round ${round}, ${i}`)]
      for (const id of ids) totals.set(id, (totals.get(id) ?? 0) + 2)
      likes.incrMany(ids, 2)
      await engine.flush()
    }
    assert.deepEqual(await listed(likes), totals)
    assert.equal((await listed(likes, { prefix: 'round 5' })).size, 20)
    if (kind !== 'memory') assert.deepEqual(await listed(open().counter('likes')), totals)
  })

  test("hotlane's own keys and those of narrower counters are left out", async ({ open, prefix, client }) => {
    const engine = open()
    const all = engine.counter('all', { keyPattern: `${prefix}*` })
    const elsewhere = kind === 'memory' ? engine : open()
    const likes = elsewhere.counter('likes', { shards: 3, rollup: true })
    for (let i = 0; i < 4; i++) await likes.incrNow(1)
    await engine.limiter('api', { limit: 5, per: '1h' }).take(1)
    all.incr('mine', 4)
    await client?.set(`${prefix}foreign`, '-12')
    await client?.set(`${prefix}text`, '1.5')
    await client?.hset(`${prefix}hash`, 'a', 1)
    const totals = new Map([['mine', 4], ...(client ? [['foreign', -12]] : [])])
    await eventually(async () => assert.deepEqual(await listed(all), totals))
  })

  test("an id is not taken for hotlane's own because its pattern goes on with a colon", async ({ open, prefix }) => {
    const views = open().counter('views', { keyPattern: `${prefix}*:views` })
    const totals = fill(views, new Map(['hl', 'h', 'hlx'].map((id) => [id, 1])))
    assert.deepEqual(await listed(views), totals)
  })

  test('it can be left, aborted and run again, and ends with its engine', async ({ open }) => {
    const engine = open()
    const likes = engine.counter('likes')
    const totals = fill(likes, numbered(8000))
    for await (const { id, count } of likes.entries()) if (totals.get(id) === count) break
    const controller = new AbortController()
    const abort = () => controller.abort(new Error('enough'))
    await assert.rejects(listed(likes, { signal: controller.signal }, abort), /enough/)
    await assert.rejects(listed(likes, { signal: controller.signal }), /enough/)
    throws(() => likes.entries({ prefix: 7 }), 'INVALID_ARGUMENT', 'prefix')
    throws(() => likes.entries({ signal: {} }), 'INVALID_ARGUMENT', 'signal')
    await rejects(
      listed(likes, {}, () => engine.close()),
      'CLOSED',
    )
  })

  test('deleteMany removes totals, shards, history, ranks and what is pending, or nothing for a bad id', async ({
    open,
  }) => {
    const engine = open()
    const likes = engine.counter('likes', { shards: 2, rollup: true, leaderboard: { windows: ['day'] } })
    for (let round = 0; round < 3; round++) {
      await engine.flush()
      fill(likes, numbered(200))
    }
    assert.equal(await likes.get(1, { maxAge: '1h' }), 6)
    await rejects(likes.deleteMany([1, '']), 'INVALID_ARGUMENT', 'ids[1]')
    assert.equal(await likes.get(1), 6)
    await likes.deleteMany([...numbered(199).keys(), 1, 'none'])
    assert.deepEqual(await listed(likes), new Map([['199', 600]]))
    assert.deepEqual(await likes.top(5, { last: '2d' }), [{ id: '199', count: 600 }])
    assert.deepEqual([await likes.get(1, { maxAge: '1h' }), await likes.sum(1, { last: '1h' })], [0, 0])
  })
})

const test = suite('entries while the store changes', { timeoutMs: 120_000 })

async function started(start) {
  const server = await start()
  defer(() => server.stop())
  return server
}

test('a restart, which orders the keys anew, makes it reject', async () => {
  const redis = await started(startRedis)
  const likes = openEngine({ redis: redis.url, timeout: '30s' }).counter('likes')
  const totals = fill(likes, numbered(30_000))
  const restart = () => redis.client.save().then(() => redis.restart())
  await rejects(listed(likes, {}, restart, 1), 'STORE_UNAVAILABLE', 'restarted')
  assert.deepEqual(await listed(likes), totals)
})

test('keys that move to a node that was scanned are found, and an unfinished move is refused', async () => {
  const cluster = await started(() => startCluster({ primaries: 2, nodeTimeoutMs: 15_000 }))
  const likes = openEngine({ redis: cluster.target, timeout: '30s' }).counter('likes')
  const first = await cluster.ownerOf(0)
  const totals = fill(likes, new Map(Array.from({ length: 10_000 }, (_, i) => [`{${i % 2 ? 'a' : 'b'}}${i}`, 1])))
  assert.deepEqual([await cluster.ownerOf('{b}'), (await cluster.ownerOf('{a}')) === first], [first, false])
  const slot = await cluster.slotOf('{a}')
  const move = () => cluster.moveSlot(slot, { to: first, keysPerStep: 2500 })
  assert.deepEqual(await listed(likes, {}, move, 5000), totals)

  const hasty = openEngine({ redis: cluster.target, timeout: '500ms' })
  await eventually(() => hasty.ready())
  const refused = () => rejects(listed(hasty.counter('likes')), 'STORE_UNAVAILABLE', 'resharding')
  const onStep = () => eventually(refused)
  await cluster.moveSlot(slot, { keysPerStep: 5000, onStep })
  assert.deepEqual(await listed(likes), totals)
})

test('a slot map that is outdated when the scan begins makes it skip no node', async () => {
  const cluster = await started(() => startCluster({ primaries: 2, nodeTimeoutMs: 15_000 }))
  const engine = openEngine({ redis: cluster.target, timeout: '30s' })
  const likes = engine.counter('likes')
  const totals = fill(likes, numbered(10_000))
  await engine.flush()
  // Resharding takes a node's lowest slots first.
  const lowest = 8192
  await cluster.moveSlot(lowest, { to: await cluster.ownerOf(0) })
  const learnOfMove = () => likes.get(slotTag(lowest))
  assert.equal((await listed(likes, {}, learnOfMove)).size, totals.size)
})

test('it works at an address that hides shards, also for an engine that has not counted', async () => {
  const redis = await started(startRedis)
  const proxy = await started(() => startShardingProxy(redis))
  const writer = openEngine({ redis: proxy.url })
  for (let round = 0; round < 3; round++) {
    fill(writer.counter('likes', { shards: 3 }), new Map(ODD_IDS.map((id) => [id, 1])))
    await writer.flush()
  }
  const likes = openEngine({ redis: proxy.url }).counter('likes')
  assert.deepEqual(await listed(likes), new Map(ODD_IDS.map((id) => [id, 3])))
})

test('a right that is missing is named, and a total past 2^53 is not rounded', async () => {
  const redis = await started(startRedis)
  await redis.client.acl('SETUSER', 'app', 'on', '>pw', '~*', '+@all')
  const engine = openEngine({ redis: `redis://app:pw@${redis.address}` })
  const likes = engine.counter('likes', { leaderboard: { windows: ['minute'] } })
  fill(likes, numbered(200))
  const list = () => listed(likes)
  const asks = {
    scan: list,
    mget: list,
    hgetall: list,
    zmscore: () => likes.top(1, { last: '5m' }),
    zscan: () => likes.top(10_000, { last: '5m' }),
  }
  for (const [command, ask] of Object.entries(asks)) {
    await redis.client.acl('SETUSER', 'app', '+@all', `-${command}`)
    await rejects(ask(), 'STORE_REJECTED', `'${command}'`)
  }
  await redis.client.set('likes:huge', '9007199254740993')
  await rejects(list(), 'STORE_REJECTED', 'past 2^53')
})

test.run()
