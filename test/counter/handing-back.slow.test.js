// Keys that Redis will not take yet: their counts wait, and nothing else does.
import assert from 'node:assert/strict'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { clearOfTheHour } from '../support/timing.js'
import { Scene } from '../journal/scene.js'

const test = suite('handing back', { timeoutMs: 90_000 })
const IDS = Array.from({ length: 2500 }, (_, i) => `a${i}`)
const ALL_BUT_B = ['resetkeys', '~likes:a*', '~hl:*']

async function start(...rules) {
  const server = await startRedis()
  defer(() => server.kill())
  const allow = (...more) => server.client.acl('SETUSER', 'default', ...more)
  await server.client.acl('SETUSER', 'admin', 'on', '>admin', '+@all', '~*')
  await server.client.auth('admin', 'admin')
  if (rules.length > 0) await allow(...rules)
  return { server, client: server.client, allow }
}

const told = (engine, pattern) => eventually(() => engine.errors.some(({ message }) => pattern.test(message)))
const totalsOf = async (client, ids) => [...new Set(await client.mget(ids.map((id) => `likes:${id}`)))]

test('an ACL without TIME or the admin commands loses nothing, and markers still have the time', async () => {
  const { server, client } = await start('-@all', '+@read', '+@write', '+@scripting', '+@connection')
  const engine = openEngine({ redis: server.url, timeout: '30s' })
  const likes = engine.counter('likes', { rollup: true, leaderboard: true })
  likes.incr(1, 5)
  await engine.flush()
  assert.equal(await likes.record({ id: 1, eventId: 'e' }), 'counted')
  assert.deepEqual([await client.get('likes:1'), await likes.top(1)], ['6', [{ id: '1', count: 6 }]])
  const stamps = (await client.hvals((await client.keys('*:markers'))[0])).map((marker) => Number(marker.split(' ')[2]))
  assert.ok(stamps.some((seconds) => Math.abs(seconds - Date.now() / 1000) < 60))
})

test('one excluded id waits and is named, while the others land and can be read and ranked', async () => {
  const { server, client, allow } = await start(...ALL_BUT_B)
  const engine = openEngine({ redis: server.url, timeout: 2000 })
  const likes = engine.counter('likes', { leaderboard: true })
  likes.incr('b', 7)
  likes.incrMany(IDS, 2)
  await eventually(() => rejects(engine.flush(), 'STORE_REJECTED', "'likes:b' wait: NOPERM"))
  assert.deepEqual(await totalsOf(client, IDS), ['2'])
  await told(engine, /'likes:b' wait/)
  const [allowed, refused] = [likes.get('a1'), rejects(likes.get('b'), 'STORE_REJECTED', 'likes:b')]
  assert.deepEqual([await allowed, (await likes.top(1))[0].id], [2, 'a0'])
  await refused
  const [written] = await Promise.all([likes.incrNow('a1'), rejects(likes.set('b', 1), 'STORE_REJECTED', 'likes:b')])
  assert.equal(written, 3)

  await allow('allkeys')
  assert.equal(await likes.incrNow('b'), 8)
  await engine.flush()
  const { pendingKeys, lostCounts } = await engine.stats()
  assert.deepEqual([await client.get('likes:b'), pendingKeys, lostCounts], ['8', 0, 0])
  assert.deepEqual(await likes.top(1), [{ id: 'b', count: 8 }])
})

test('a lost reply loses nothing that was handed back, and doubles nothing', async () => {
  const { server, client, allow } = await start(...ALL_BUT_B)
  const proxy = await startProxy(server)
  defer(() => proxy.stop())
  const engine = openEngine({ redis: proxy.url, timeout: '30s' })
  const likes = engine.counter('likes')
  await likes.incrNow('a0', 0)
  // The request that declares only the markers is the one that is applied.
  const cut = proxy.cutReply(/\r\n1\r\n\$\d+\r\nhl:n1:\S+markers\r\n[^]*likes:b\r\n/)
  likes.incr('b', 7)
  likes.incrMany(IDS, 2)
  const flushed = engine.flush()
  await cut
  await allow('allkeys')
  assert.equal(await likes.get('b'), 7)
  await flushed
  assert.deepEqual([await totalsOf(client, IDS), await client.get('likes:b')], [['2'], '7'])
})

test('what was handed back is not replayed with its first batch', async () => {
  const { server, allow } = await start(...ALL_BUT_B)
  const engine = openEngine({ redis: server.url, timeout: '30s' })
  const likes = engine.counter('likes')
  await likes.incrNow('a0')
  await server.client.save()
  likes.incrMany(['a0', 'b'], 7)
  const flushed = engine.flush()
  await told(engine, /'likes:b' wait/)
  await allow('allkeys')
  await flushed
  await server.restart()
  await eventually(async () => (await engine.stats()).flush.replays > 0)
  await engine.flush()
  assert.deepEqual(await server.client.mget('likes:a0', 'likes:b'), ['8', '7'])
})

test('what was handed back survives kill -9, before and after the writer has heard', async () => {
  for (const heard of [true, false]) {
    const { server, client, allow } = await start(...ALL_BUT_B)
    const proxy = await startProxy(server)
    defer(() => proxy.stop())
    const scene = new Scene(proxy)
    const writer = scene.start(
      `await connect(); await likes.incrNow('a0'); await meet('ready')
       likes.incrMany(['a0', 'b'], 7); engine.flush().catch(() => {})
       while (errors.length === 0) await sleep(5)
       await likes.incrNow('a1'); await tell('heard')`,
      { timeout: '30s' },
    )
    await writer.message()
    const cut = heard || proxy.cutReply(/\r\n1\r\n\$\d+\r\nhl:n1:\S+markers\r\n[^]*likes:b\r\n/)
    writer.send('go')
    if (heard) await writer.message()
    else await cut.then(() => writer.signal('SIGSTOP'))
    await writer.kill()
    await allow('allkeys')
    await scene.recover({ timeout: '30s' })
    assert.deepEqual(await client.mget('likes:a0', 'likes:b'), ['8', '7'])
  }
})

test('on a Cluster too, an excluded id holds up no other in its slot', async () => {
  const cluster = await startCluster()
  defer(() => cluster.stop())
  const allow = (...rules) => Promise.all(cluster.nodes.map(({ client }) => client.acl('SETUSER', 'default', ...rules)))
  await allow('resetkeys', '~{likes}:a*', '~hl:*')
  const engine = openEngine({ redis: cluster.target, timeout: '30s' })
  engine.counter('likes', { keyPattern: '{likes}:*' }).incrMany(['b', 'a'], 3)
  const flushed = engine.flush()
  await eventually(async () => (await cluster.client.get('{likes}:a')) === '3')
  await allow('allkeys')
  await flushed
  assert.deepEqual(await cluster.client.mget('{likes}:a', '{likes}:b'), ['3', '3'])
})

test('counts for a key that a lock holds wait for it, and no write breaks the lock', async () => {
  const { server, client } = await start()
  const [engine, other] = [0, 1].map(() => openEngine({ redis: server.url, timeout: '30s' }))
  const lock = await other.locks.acquire('stock:7', { ttl: '60s' })
  const stock = engine.counter('stock')
  stock.incrMany([7, 8], 4)
  const flushed = engine.flush()
  await told(engine, /'stock:7' wait: .* lock/)
  await rejects(stock.set(7, 1), 'STORE_REJECTED', 'lock')
  await rejects(stock.delete(7), 'STORE_REJECTED', 'lock')
  assert.equal(await client.get('stock:8'), '4')
  await lock.release()
  await flushed
  assert.deepEqual([await client.get('stock:7'), (await engine.stats()).lostCounts], ['4', 0])
})

test('on a full Redis, top, rank and delete work while counts wait', async () => {
  const { server, client } = await start()
  const engine = openEngine({ redis: server.url, timeout: '30s', flushInterval: 20 })
  const likes = engine.counter('likes', { rollup: true, leaderboard: { windows: ['day'] } })
  await clearOfTheHour(10_000)
  likes.incrMany(['a', 'b', 'b'], 2)
  await engine.flush()
  await client.config('SET', 'maxmemory', 1)
  likes.incrMany(['a', 'b', 'c'])
  await told(engine, /OOM/)
  assert.deepEqual([(await likes.top(1))[0].id, await likes.rank('a')], ['b', 2])
  await likes.delete('b')
  await rejects(likes.incrNow('a'), 'STORE_REJECTED', 'OOM')
  assert.deepEqual(await client.mget('likes:a', 'likes:b', 'likes:c'), ['2', null, null])
  assert.deepEqual(await likes.getMany(['a', 'b', 'c']), [3, 0, 1])
  await client.config('SET', 'maxmemory', 0)
  await engine.flush()
  assert.deepEqual(await client.mget('likes:a', 'likes:b', 'likes:c'), ['3', null, '1'])
  assert.deepEqual(
    (await likes.top(5, { window: 'day' })).map(({ id }) => id),
    ['a', 'c'],
  )
})

test('a command for an id that several open batches hand back is answered', async () => {
  const { server, client } = await start()
  const engine = openEngine({ redis: server.url, timeout: '30s', flushInterval: 10 })
  const likes = engine.counter('likes')
  await likes.incrNow('b')
  await client.config('SET', 'maxmemory', 1)
  const evaluations = async () =>
    Number(/cmdstat_evalsha:calls=(\d+)/.exec(await client.info('commandstats'))?.[1] ?? 0)
  // Each count is cut into a batch of its own, behind the one that is refused.
  for (let batch = 0; batch < 3; batch++) {
    likes.incr('b')
    const before = await evaluations()
    await eventually(async () => (await evaluations()) > before + 2 * batch + 1)
  }
  await likes.delete('b')
  await engine.flush()
  assert.equal(await client.get('likes:b'), null)
})

test('counts that are dropped are reported even if the reply is lost behind the next batch', async () => {
  const { server, client } = await start()
  const proxy = await startProxy(server)
  defer(() => proxy.stop())
  const engine = openEngine({ redis: proxy.url, timeout: '30s' })
  const likes = engine.counter('likes')
  await Promise.all([likes.incrNow('a0', 0), client.rpush('likes:list', 'x')])
  proxy.stall('replies')
  likes.incr('list', 7)
  likes.incrMany(IDS)
  const flushed = engine.flush()
  await eventually(async () => (await client.get('likes:a1')) === '1')
  proxy.dropAll()
  proxy.resume()
  await flushed
  assert.deepEqual([await totalsOf(client, IDS), (await engine.stats()).lostCounts], [['1'], 7])
})

test('a batch with an excluded id does not follow its markers to a node that lacks its totals', async () => {
  const cluster = await startCluster()
  defer(() => cluster.stop())
  const engine = openEngine({ redis: cluster.target, timeout: '30s', flushInterval: 10 })
  const likes = engine.counter('likes', { keyPattern: '{likes}:*' })
  await likes.incrNow('a', 100)
  const [slot, from] = [await cluster.slotOf('{likes}'), await cluster.ownerOf('{likes}')]
  const to = cluster.primaries.find((node) => node !== from)
  const markers = (await from.client.cluster('GETKEYSINSLOT', slot, 10)).filter((key) => key.endsWith(':markers'))
  const allow = (...rules) => Promise.all(cluster.nodes.map(({ client }) => client.acl('SETUSER', 'default', ...rules)))
  let steps = 0
  await cluster.moveSlot(slot, {
    to,
    async onStep() {
      if (steps++ > 0) return
      for (const key of markers) await from.client.call('MIGRATE', to.host, to.port, key, 0, 5000)
      await allow('resetkeys', '~{likes}:a', '~hl:*')
      likes.incrMany(['a', 'b'], 5)
      await eventually(async () => {
        const { flush } = await engine.stats()
        return flush.retries + flush.batches > 1
      })
      await allow('allkeys')
    },
  })
  await engine.flush()
  assert.deepEqual(await cluster.client.mget('{likes}:a', '{likes}:b'), ['105', '5'])
})

test.run()
