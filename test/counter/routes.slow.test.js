// One script for each node of a Cluster, while slots move and nodes fail over; and a script per slot where that cannot be.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { systemClock } from '../../dist/base/clock.js'
import { RedisCounterStore } from '../../dist/counter/stores/redis/store.js'
import { Chain } from '../../dist/delivery/chain.js'
import { RedisClient } from '../../dist/redis/client.js'
import { checkTarget } from '../../dist/redis/shared/target.js'
import { hashSlot } from '../../dist/redis/slots.js'
import { Scene } from '../journal/scene.js'
import { behindProxies } from '../support/cluster-proxies.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { startShardingProxy } from '../support/sharding-proxy.js'
import { defer, suite } from '../support/suite.js'
import { openWatchful } from '../support/watchful.js'

const test = suite('routes', { timeoutMs: 180_000 })
const IDS = Array.from({ length: 60 }, (_, id) => id)

async function start(options) {
  const cluster = await startCluster(options)
  defer(() => cluster.stop())
  return cluster
}

const open = (redis, options) => openWatchful({ redis, timeout: '60s', ...options })
const stored = (cluster, ids = IDS) =>
  Promise.all(ids.map(async (id) => Number(await cluster.client.get(`likes:${id}`))))
const lossesOf = ({ errors }) => errors.flatMap(({ code, message }) => (code === 'STORE_UNAVAILABLE' ? [] : message))
const markersOf = async (servers) => (await Promise.all(servers.map(({ client }) => client.keys('*:markers')))).flat()

/** Counts, writes and reads while `fault` runs and replies are cut. Resolves to what each id must hold. */
async function underLoad(engine, proxies, fault) {
  const likes = engine.counter('likes', { rollup: true })
  const expected = IDS.map(() => 0)
  let running = true
  const load = async () => {
    for (let turn = 0; running; turn++) {
      const id = turn % IDS.length
      likes.incrMany(IDS)
      for (const each of IDS) expected[each]++
      assert.equal(await likes.incrNow(id), ++expected[id])
      assert.deepEqual(await likes.getMany(IDS), expected)
    }
  }
  const cut = async () => {
    for (let turn = 0; running; turn++) {
      for (const proxy of proxies) proxy.disarm()
      void proxies[turn % proxies.length].cutReply(/"op":"add"/)
      await sleep(150)
    }
    for (const proxy of proxies) proxy.disarm()
  }
  const turns = async (count) => {
    const [before] = expected
    await eventually(() => expected[0] > before + count, { timeoutMs: 60_000 })
  }
  const cutOnce = () => eventually(() => proxies.some(({ cuts }) => cuts > 0), { timeoutMs: 60_000 })
  const faults = cutOnce().then(() => fault(turns))
  await Promise.all([load(), cut(), faults.finally(() => (running = false))])
  await engine.flush()
  return expected
}

test('a flush leaves one marker on each node', async () => {
  const cluster = await start()
  const engine = open(cluster.target)
  engine.counter('likes').incrMany(IDS, 2)
  await engine.flush()
  assert.deepEqual(new Set(await stored(cluster)), new Set([2]))
  assert.deepEqual([(await markersOf(cluster.primaries)).length, (await engine.stats()).flush.batches], [3, 3])
})

test("totals, writes and reads are exact while keys' slots move, and the markers' own", async () => {
  const cluster = await start({ nodeTimeoutMs: 60_000 })
  const { target, proxies } = await behindProxies(cluster)
  const engine = open(target, { flushInterval: 5 })
  const expected = await underLoad(engine, proxies, async (turns) => {
    await turns(2)
    const [first, second] = await markersOf(cluster.primaries)
    for (const key of ['likes:1', first, 'likes:2', 'likes:1', second, first]) {
      await cluster.moveSlot(await cluster.slotOf(key), { keysPerStep: 1, onStep: () => sleep(40) })
      await turns(2)
    }
  })
  assert.deepEqual([await stored(cluster), lossesOf(engine)], [expected, []])
})

for (const [how, steps] of Object.entries({
  'at once': [[0, 1, 2, 3]],
  'in steps': [
    [0, 1],
    [2, 3],
  ],
})) {
  test(`a node that gives all its slots away ${how} is not taken for one that has failed`, async () => {
    const cluster = await start({ nodeTimeoutMs: 60_000, edges: [0, 4] })
    const [emptied, heir] = cluster.primaries
    const ids = steps.flat().map((slot) => {
      for (let id = 0; ; id++) if (hashSlot(`likes:${id}`) === slot) return id
    })
    const engine = open({ cluster: [heir.address], connectionName: 'engine' })
    const count = () => (engine.counter('likes').incrMany(ids), engine.flush())
    for (const slots of steps) {
      await count()
      assert.match(await emptied.client.client('LIST'), /name=engine/)
      for (const slot of slots) await cluster.moveSlot(slot, { to: heir })
    }
    await count()
    await eventually(async () => !/name=engine/.test(await emptied.client.client('LIST')), { timeoutMs: 60_000 })
    await count()
    assert.deepEqual([new Set(await stored(cluster, ids)), lossesOf(engine)], [new Set([steps.length + 2]), []])
  })
}

for (const cancel of [false, true]) {
  test(`a ${cancel ? 'cancelled' : 'whole'} batch does not follow its marker before the slot map says where to`, async () => {
    const cluster = await start({ nodeTimeoutMs: 60_000 })
    // Without its ticks, the client reads the map only once.
    const every = () => ({ cancel() {}, unref: every })
    const clock = new Proxy(systemClock, { get: (real, name) => (name === 'every' ? every : real[name].bind(real)) })
    const context = { clock, timeoutMs: 60_000, prefix: '', report: assert.ifError }
    const redis = await RedisClient.open(checkTarget('redis', cluster.target), context)
    defer(() => redis.close())
    const store = new RedisCounterStore(context, redis)
    await eventually(() => store.routes.known && redis.connected)
    const home = store.routes.partitionOf(0)
    const chain = new Chain('writer', home)
    chain.reconcile(await store.readMarker(home, 'writer'), 0)
    const batch = chain.append({ parts: [], commands: [], since: 0, heldSince: Infinity })
    await cluster.moveSlot(home)
    // The first try meets MOVED, and the second knows of it.
    for (const _ of [1, 2]) await rejects(store.apply(batch, { heard: true, cancel }), 'STORE_UNAVAILABLE')
    assert.deepEqual([store.nodeOf(home), (await store.readMarker(home, 'writer')).seq], [undefined, 0])
  })
}

test('totals are exact through a failover, and a restart from an append-only file', async () => {
  const cluster = await start({ replicas: 1, nodeTimeoutMs: 60_000, args: ['--appendonly', 'yes'] })
  const { target, proxies } = await behindProxies(cluster)
  const engine = open(target, { flushInterval: 5 })
  const expected = await underLoad(engine, proxies, async (turns) => {
    await turns(2)
    await eventually(async () => (await cluster.primaries[0].client.wait(1, 100)) === 1)
    await cluster.replicas[0].client.cluster('FAILOVER', 'TAKEOVER')
    await eventually(async () => (await cluster.primaries[0].client.role())[0] === 'slave', { timeoutMs: 60_000 })
    await turns(2)
    await cluster.primaries[1].restart()
    await turns(2)
  })
  await cluster.settled()
  assert.deepEqual([await stored(cluster), lossesOf(engine)], [expected, []])
})

/** `lagging` is the primary whose replica misses a count for one id, and the move of its slot from node 0 to node 1. */
async function failOverAfterMove(lagging) {
  const cluster = await start({ replicas: 1, nodeTimeoutMs: 60_000 })
  const [primary, replica] = [cluster.primaries[lagging], cluster.replicas[lagging]]
  const owners = await Promise.all(IDS.map((id) => cluster.ownerOf(`likes:${id}`)))
  const [id, other] = IDS.filter((each) => owners[each] === cluster.primaries[0])
  const engine = open(cluster.target)
  const likes = engine.counter('likes')
  likes.incrMany(IDS)
  await engine.flush()
  await eventually(async () => (await primary.client.wait(1, 100)) === 1)
  await primary.client.acl('SETUSER', 'default', '-psync', '-sync')
  await primary.client.client('KILL', 'TYPE', 'replica')
  likes.incrMany([id, other], 100)
  await engine.flush()
  const slot = await cluster.slotOf(`likes:${id}`)
  await cluster.moveSlot(slot, { to: cluster.primaries[1] })
  assert.equal(await likes.get(id), 101)
  const knows = async () =>
    (await replica.client.cluster('SLOTS')).some(
      ([from, to, [, port]]) => from <= slot && slot <= to && port === cluster.primaries[1].port,
    )
  await eventually(knows, { timeoutMs: 60_000 })
  await primary.kill()
  await replica.client.cluster('FAILOVER', 'TAKEOVER')
  await eventually(async () => (await engine.stats()).lostCounts > 0, { timeoutMs: 60_000 })
  await engine.flush()
  assert.ok(engine.errors.some(({ code }) => code === 'COUNTS_LOST'))
  return likes.getMany([id, other])
}

test('a batch is reported, and not replayed, once one of its keys may have moved away with its count', async () => {
  assert.deepEqual(await failOverAfterMove(0), [101, 1])
})

test('a failover of the node that a key has just moved to is reported', async () => {
  assert.deepEqual(await failOverAfterMove(1), [0, 101])
})

test('every node gets a witness after a move, and a restart that loses one is reported', async () => {
  const cluster = await start({ nodeTimeoutMs: 60_000 })
  const engine = open(cluster.target)
  engine.counter('likes').incr(1)
  await engine.flush()
  const from = await cluster.ownerOf('likes:1')
  const to = cluster.primaries.find((node) => node !== from)
  await cluster.moveSlot(await cluster.slotOf('likes:1'), { to })
  const hasWitness = async (node) => /witness/.test(await node.client.hkeys((await markersOf([node]))[0]))
  await eventually(async () => (await Promise.all(cluster.primaries.map(hasWitness))).every(Boolean), {
    timeoutMs: 60_000,
  })
  assert.deepEqual(lossesOf(engine), [])
  await to.restart()
  await eventually(async () => (await engine.stats()).lostCounts === 1, { timeoutMs: 60_000 })
})

test('a journal is recovered after its slots have moved', async () => {
  const cluster = await start({ nodeTimeoutMs: 60_000 })
  const { target, proxies } = await behindProxies(cluster)
  const scene = new Scene({ target })
  const writer = scene.start(
    `await connect(); likes.incrMany(${JSON.stringify(IDS)}); await engine.flush(); await meet('ready')
     likes.incrMany(${JSON.stringify(IDS)}, 10); await engine.flush()`,
    { timeout: '60s' },
  )
  await writer.message()
  for (const proxy of proxies) proxy.stall('requests')
  const isNumbered = () =>
    scene.journals().some((journal) => readFileSync(join(journal, 'log'), 'latin1').includes('"seq":2'))
  writer.send('go')
  await eventually(isNumbered, { timeoutMs: 60_000 })
  await writer.kill()
  for (const proxy of proxies) proxy.dropAll()
  for (const proxy of proxies) proxy.resume()
  for (const key of ['likes:1', ...(await markersOf(cluster.primaries))])
    await cluster.moveSlot(await cluster.slotOf(key))
  const { lostCounts } = await scene.recover({ timeout: '60s' })
  assert.deepEqual([new Set(await stored(cluster)), lostCounts], [new Set([11]), 0])
})

test("a board that has just moved shows this process's latest counts", async () => {
  const cluster = await start({ nodeTimeoutMs: 60_000 })
  const likes = open(cluster.target, { flushInterval: '1h' }).counter('likes', { leaderboard: true })
  for (let count = 1; count <= 4; count++) {
    likes.incr(1)
    assert.deepEqual(await likes.top(1), [{ id: '1', count }])
    await cluster.moveSlot(await cluster.slotOf('likes'))
  }
})

for (const evicts of [false, true]) {
  const fate = evicts ? 'reported where Redis may evict' : 'restored'
  test(`awaited writes that a node forgets with their slots' first receipts are ${fate}`, async () => {
    const args = evicts ? ['--maxmemory', '1gb', '--maxmemory-policy', 'allkeys-lru'] : []
    const cluster = await start({ primaries: 1 })
    const [node] = cluster.nodes
    const engine = open(cluster.target, { evictable: true })
    const likes = engine.counter('likes')
    for (const id of IDS) await node.client.set(`likes:${id}`, 100)
    await node.client.save()
    for (const id of IDS) await likes.incrNow(id)
    await node.restart(args)
    await eventually(() => engine.ready().then(() => engine.flush()), { timeoutMs: 60_000 })
    const totals = await likes.getMany(IDS)
    assert.deepEqual(
      [new Set(totals), (await engine.stats()).lostCounts],
      evicts ? [new Set([100]), 60] : [new Set([101]), 0],
    )
  })
}

test('where the probe fails, each slot has a script and a marker of its own', async () => {
  const cluster = await start()
  for (const { client } of cluster.nodes) await client.acl('SETUSER', 'default', '-unlink')
  const engine = open(cluster.target)
  const likes = engine.counter('likes')
  likes.incrMany(IDS, 2)
  assert.equal(await likes.incrNow(1), 3)
  await engine.flush()
  const slots = new Set(await Promise.all(IDS.map((id) => cluster.slotOf(`likes:${id}`))))
  assert.deepEqual(
    [new Set(await stored(cluster)), (await markersOf(cluster.primaries)).length],
    [new Set([2, 3]), slots.size],
  )
})

test('a Cluster that is out of memory at the start gets a script for each node once it has room', async () => {
  const cluster = await start({ nodeTimeoutMs: 60_000 })
  const limit = (bytes) => Promise.all(cluster.nodes.map(({ client }) => client.config('SET', 'maxmemory', bytes)))
  await limit(1)
  const engine = open(cluster.target)
  const likes = engine.counter('likes')
  assert.equal(await likes.get(1), 0)
  await limit(0)
  let rounds = 0
  const scriptsOfFlush = async () => {
    const before = (await engine.stats()).flush.batches
    likes.incrMany(IDS)
    rounds++
    await engine.flush()
    return (await engine.stats()).flush.batches - before
  }
  await eventually(async () => (await scriptsOfFlush()) === 3, { timeoutMs: 60_000, intervalMs: 100 })
  assert.deepEqual([new Set(await stored(cluster)), (await engine.stats()).lostCounts], [new Set([rounds]), 0])
})

test('a database that shards behind one address is exact, and every key is declared to it', async () => {
  const server = await startRedis()
  const proxy = await startShardingProxy(server)
  defer(() => (proxy.stop(), server.kill()))
  const options = { rollup: true, leaderboard: true, shards: 2 }
  const [engine, reader] = [open(proxy.url), open(proxy.url)]
  const likes = engine.counter('likes', options)
  likes.incrMany(IDS, 2)
  assert.deepEqual([await likes.record({ id: 1, eventId: 'e' }), await likes.incrNow(2, 5)], ['counted', 7])
  await engine.flush()
  const theirs = reader.counter('likes', options)
  assert.deepEqual(await theirs.getMany([0, 1, 2]), [2, 3, 7])
  assert.deepEqual(
    [await theirs.record({ id: 1, eventId: 'e' }), await theirs.top(1)],
    ['duplicate', [{ id: '2', count: 7 }]],
  )
  const hidesKey = ({ words, keys }) =>
    /^eval/i.test(words[0]) && words.some((word) => word.startsWith('likes:') && !keys.includes(word))
  assert.deepEqual([proxy.passed.filter(hidesKey), engine.errors, reader.errors], [[], [], []])
})

test('a reader that knows neither of its shards nor of those of the counter gets whole totals', async () => {
  const server = await startRedis()
  const proxy = await startShardingProxy(server)
  defer(() => (proxy.stop(), server.kill()))
  // A read of this one alone spans no slots, and so does not reveal the database's shards.
  let inFirstSlot = 0
  while (hashSlot(`likes:${inFirstSlot}`) !== 0) inFirstSlot++
  const writer = open(proxy.url)
  const likes = writer.counter('likes', { shards: 4 })
  for (let round = 0; round < 6; round++) {
    likes.incrMany([1, inFirstSlot])
    await writer.flush()
  }
  for (const id of [1, inFirstSlot]) {
    assert.ok((await stored(server, [id]))[0] < 6)
    assert.equal(await open(proxy.url).counter('likes').get(id), 6)
  }
})

test("a journal's events reach a database that shards behind one address", async () => {
  const server = await startRedis()
  const proxy = await startShardingProxy(server)
  defer(() => (proxy.stop(), server.kill()))
  const scene = new Scene(proxy)
  server.freeze()
  await scene.crash(
    `const ids = ${JSON.stringify(IDS)}
     await Promise.all(ids.map((id) => likes.record({ id, eventId: 'e', by: 10 }, { allowJournal: true })))
     likes.incrMany(ids)`,
    { timeout: 200 },
  )
  server.thaw()
  const { lostCounts } = await scene.recover({ timeout: '60s' })
  assert.deepEqual([new Set(await stored(server)), lostCounts], [new Set([11]), 0])
})

test.run()
