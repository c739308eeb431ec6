// Nodes that die, freeze, lag, disagree and forget.
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import * as assert from 'uvu/assert'
import { eventually, rejects } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { startProxy } from '../support/proxy.js'
import { defer, suite } from '../support/suite.js'
import { copiesOf, lockStats, open, openLoose, over, startNodes, withPatch } from './setups.js'

const test = suite('locks under faults')

const onEach = (nodes, action) => Promise.all(nodes.map(({ client }) => action(client)))
const gone = (key, nodes) => eventually(async () => (await copiesOf(key, nodes)) === 0)
const everywhere = (key, nodes) => eventually(async () => (await copiesOf(key, nodes)) === nodes.length)

async function proxies(nodes) {
  const all = await Promise.all(nodes.map(startProxy))
  defer(() => Promise.all(all.map((proxy) => proxy.stop())))
  return all
}

async function scriptCalls({ client }) {
  return Number(/cmdstat_evalsha:calls=(\d+)/.exec(await client.info('commandstats'))?.[1] ?? 0)
}

for (const fault of ['kill', 'freeze']) {
  test(`contenders go on, one at a time, after a ${fault} of two nodes`, async () => {
    const nodes = await startNodes()
    const engines = await Promise.all([1, 2].map(() => open(over(nodes, { nodeTimeout: 200 }))))
    let holds = 0
    let lastFence = 0
    const work = async ({ fence }) => {
      assert.ok(fence > lastFence)
      lastFence = fence
      if (++holds === 20) for (const node of nodes.slice(3)) void node[fault]()
      await new Promise(setImmediate)
      assert.is(lastFence, fence)
    }
    const contend = async ({ locks }) => {
      while (holds < 300) await locks.run('hot', work)
    }
    await Promise.all([...engines, ...engines].map(contend))
    await eventually(async () => (await lockStats(engines[0])).votingNodes === 3)
  })
}

test('nothing piles up for a frozen node, and its late votes are undone', async () => {
  const nodes = await startNodes()
  const engine = await open({ ...over(nodes, { nodeTimeout: 200 }), timeout: '1m' })
  const cycle = () => engine.locks.run('key', () => {}, { ttl: '1m' })
  await cycle()
  const before = await scriptCalls(nodes[4])
  nodes[4].freeze()
  await cycle()
  await eventually(async () => (await lockStats(engine)).votingNodes === 4)
  for (let round = 0; round < 200; round++) await cycle()
  nodes[4].thaw()
  await eventually(async () => (await lockStats(engine)).votingNodes === 5)
  await gone('key', nodes)
  assert.ok((await scriptCalls(nodes[4])) - before < 10)
})

test('with two nodes frozen and a third briefly taken, it is busy, and then granted', async () => {
  const nodes = await startNodes()
  const { locks } = await open(over(nodes, { nodeTimeout: 200 }))
  await nodes[0].client.set('key', 'another')
  for (const node of nodes.slice(3)) node.freeze()
  assert.is(await locks.tryAcquire('key'), null)
  await nodes[0].client.pexpire('key', 100)
  await locks.run('key', () => {})
})

test('two votes against two are a decision, and the two are given back', async () => {
  const nodes = await startNodes(4)
  const { locks } = await open(over(nodes, { nodeTimeout: '1m' }))
  await onEach(nodes.slice(2), (client) => client.set('key', 'another'))
  assert.is(await locks.tryAcquire('key', { ttl: '1m' }), null)
  await rejects(locks.acquire('key', { ttl: '1m', wait: 50 }), 'LOCK_BUSY')
  await gone('key', nodes.slice(0, 2))
  assert.is(await copiesOf('key', nodes), 2)
})

test('three dead nodes are NO_QUORUM, not busy, and locks come back with them', async () => {
  const nodes = await startNodes()
  const engine = await open({ ...over(nodes), timeout: '2s' })
  await nodes[0].client.set('key', 'another')
  await Promise.all(nodes.slice(2).map((node) => node.kill()))
  const tries = Promise.all([1, 2].map(() => rejects(engine.locks.tryAcquire('key'), 'NO_QUORUM', nodes[4].address)))
  await rejects(engine.locks.acquire('key', { wait: 50 }), 'NO_QUORUM', 'needs 3 of 5')
  await rejects(engine.locks.acquire('key', { wait: Infinity }), 'NO_QUORUM')
  await tries
  const { noQuorum, busy, nodes: count, votingNodes } = await lockStats(engine)
  assert.equal([noQuorum, busy, count, votingNodes], [4, 0, 5, 2])
  await nodes[2].start()
  await eventually(() => engine.locks.run('other', () => {}))
})

test('an engine that starts while two nodes are down or frozen grants locks', async () => {
  const nodes = await startNodes()
  await nodes[0].kill()
  nodes[1].freeze()
  const { locks } = await open({ ...over(nodes, { nodeTimeout: 300 }), timeout: '1m' })
  assert.ok(await locks.tryAcquire('key'))
})

test('votes that come after the ttl are no lock, and slow ones shorten its validity', async () => {
  const nodes = await startNodes(3)
  const slow = await proxies(nodes)
  // The nodes disagree on the token, and votes that are late already must not be followed by a write-back.
  await Promise.all(nodes.map(({ client }, index) => client.set('hl:l1:fence', 4e15 + index * 1000)))
  const { locks } = await open(over(slow, { nodeTimeout: '5s' }))
  for (const proxy of slow) proxy.delay(120)
  await rejects(locks.tryAcquire('key', { ttl: 100 }), 'NO_QUORUM', 'raise ttl')
  assert.ok(Number(await nodes[0].client.get('hl:l1:fence')) < 4e15 + 1000)
  const lock = await locks.acquire('key', { ttl: 10_000 })
  assert.ok(lock.remaining() <= 10_000 - 120 - 100)
})

test('a grant that arrives after its attempt has failed is released', async () => {
  const nodes = await startNodes(3)
  const [late] = await proxies([nodes[2]])
  const { locks } = await open(over([nodes[0], nodes[1], late]))
  await locks.run('warm', () => {})
  await onEach(nodes.slice(0, 2), (client) => client.set('key', 'another'))
  late.stall('replies')
  assert.is(await locks.tryAcquire('key', { ttl: '1m' }), null)
  await everywhere('key', nodes)
  late.resume()
  await gone('key', [nodes[2]])
})

test('a grant whose reply was cut, and a release during an outage, leave no key behind', async () => {
  const nodes = await startNodes(1)
  const [proxy] = await proxies(nodes)
  const { locks } = await open({ redis: proxy.url })
  const cut = proxy.cutReply(/grant/)
  const lock = await locks.acquire('key', { ttl: '1m' })
  await cut
  await proxy.stop()
  await lock.release()
  assert.is(await copiesOf('key', nodes), 1)
  await proxy.start()
  await gone('key', nodes)
})

test('with three nodes frozen, extend is NO_QUORUM and the signal aborts before the keys expire', async () => {
  const nodes = await startNodes()
  const engine = await open(over(nodes, { nodeTimeout: 200, driftFactor: 0.3 }))
  const lock = await engine.locks.acquire('key', { ttl: 4000 })
  for (const node of nodes.slice(2)) node.freeze()
  const expiresAt = performance.now() + 4000
  await rejects(lock.extend(4000), 'NO_QUORUM', 'nodeTimeout')
  lock.assertHeld()
  await once(lock.signal, 'abort')
  assert.ok(performance.now() < expiresAt)
  assert.match(lock.signal.reason.message, 'could not be renewed')
  await lock.release()
  assert.is((await lockStats(engine)).lost, 1)
})

test('a renewal that fails is tried again', async () => {
  const [proxy] = await proxies(await startNodes(1))
  const engine = await open({ redis: proxy.url })
  const cut = proxy.cutReply(/extend \d/)
  const lock = await engine.locks.acquire('key', { ttl: 3000 })
  await cut
  await eventually(async () => (await lockStats(engine)).extended > 0)
  lock.assertHeld()
})

test('a large driftFactor does not make renewal spin', async () => {
  const engine = await open({ locks: { driftFactor: 0.5 } })
  await engine.locks.run('key', () => sleep(250), { ttl: '1m' })
  assert.is((await lockStats(engine)).extended, 0)
})

test('a lock outlives the nodes that granted it', async () => {
  const nodes = await startNodes()
  const { locks } = await open(over(nodes))
  await onEach(nodes.slice(3), (client) => client.set('key', 'another'))
  const lock = await locks.acquire('key', { ttl: '1m' })
  await onEach(nodes.slice(3), (client) => client.del('key'))
  await lock.extend('1m')
  await everywhere('key', nodes)
  await Promise.all(nodes.slice(0, 2).map((node) => node.kill()))
  await lock.extend('1m')
})

test('a lock that was won on a bare majority can be extended after two of those nodes die', async () => {
  const nodes = await startNodes()
  const { locks } = await open(over(nodes))
  await onEach(nodes.slice(3), (client) => client.set('key', 'another'))
  const lock = await locks.acquire('key', { ttl: '1m' })
  await Promise.all(nodes.slice(0, 2).map((node) => node.kill()))
  await rejects(lock.extend('2m'), 'NO_QUORUM', '2 said that it is taken')
  await onEach(nodes.slice(3), (client) => client.del('key'))
  await lock.extend('2m')
  assert.ok(lock.remaining() > 60_000)
})

test('a lock whose keys vanished is lost, also if another took and released them meanwhile', async () => {
  for (const count of [1, 5]) {
    const nodes = await startNodes(count)
    const [first, second] = await Promise.all([1, 2].map(() => open(over(nodes))))
    const vanish = () => everywhere('key', nodes).then(() => onEach(nodes, (client) => client.del('key')))
    const lock = await first.locks.acquire('key', { ttl: '1m' })
    await vanish()
    await second.locks.run('key', () => {})
    await rejects(lock.extend('1m'), 'LOCK_LOST', 'gone')
    assert.ok(lock.signal.aborted)
    await gone('key', nodes)
    await rejects(first.locks.run('key', vanish), 'LOCK_LOST', 'gone')
  }
})

test('SCRIPT FLUSH between acquire, extend and release disturbs none of them', async () => {
  const nodes = await startNodes(3)
  const { locks } = await open(over(nodes))
  const flush = () => onEach(nodes, (client) => client.script('FLUSH'))
  await locks.run('key', flush)
  await flush()
  const lock = await locks.acquire('key', { ttl: '1m' })
  await flush()
  await lock.extend('1m')
  await flush()
  await lock.release()
  await gone('key', nodes)
})

test('tokens rise across a flush, a restart from an old snapshot and a change of majority', async () => {
  const nodes = await startNodes(3)
  const engine = await open(over(nodes))
  const fences = []
  const take = () => engine.locks.run('key', ({ fence }) => fences.push(fence))
  await take()
  await gone('key', nodes)
  await onEach(nodes, (client) => client.save())
  await take()
  await onEach(nodes, (client) => client.flushdb())
  await take()
  await Promise.all(nodes.map((node) => node.kill()))
  await sleep(10)
  await Promise.all(nodes.map((node) => node.start()))
  await eventually(async () => (await lockStats(engine)).votingNodes === 3)
  await take()
  // One node's counter is far ahead. It is part of one majority, and not of the next.
  await nodes[0].client.set('hl:l1:fence', 4e15)
  await nodes[2].client.set('key', 'another')
  await take()
  await nodes[0].kill()
  await nodes[2].client.del('key')
  await take()
  assert.ok(fences[4] > 4e15)
  assert.ok(
    fences.every((fence, index) => index === 0 || fence > fences[index - 1]),
    String(fences),
  )
})

test('a key of another type, or a full server, is named and does not stop other requests', async () => {
  const [redis] = await startNodes(1)
  const { locks } = await open({ redis: redis.url })
  await redis.client.rpush('list', 'item')
  const [, lock] = await Promise.all([
    rejects(locks.tryAcquire('list'), 'INVALID_ARGUMENT', 'WRONGTYPE'),
    locks.acquire('key'),
  ])
  await redis.client.config('SET', 'maxmemory', 1)
  await rejects(locks.tryAcquire('other'), 'NO_QUORUM', 'OOM')
  await lock.release()
  assert.equal([await copiesOf('key', [redis]), await copiesOf('list', [redis])], [0, 1])
})

for (const command of ['del', 'get', 'exists', 'evalsha']) {
  test(`a release that is refused for want of ${command.toUpperCase()} raises an event`, async () => {
    const [redis] = await startNodes(1)
    const engine = await open({ redis: redis.url })
    const lock = await engine.locks.acquire('key', { ttl: '1m' })
    const admin = redis.connect()
    await admin.acl('SETUSER', 'admin', 'on', 'nopass', '~*', '+@all')
    await admin.auth('admin', 'any')
    await admin.acl('SETUSER', 'default', `-${command}`)
    await lock.release()
    const { code, message } = await eventually(() => engine.errors[0] ?? false)
    assert.is(code, 'STORE_REJECTED')
    assert.match(message, new RegExp(`could not be released.*(NOPERM|ACL failure).*\\b${command}\\b`, 'i'))
    assert.is(await admin.exists('key'), 1)
  })
}

test('a full server still renews what is held', async () => {
  const [redis] = await startNodes(1)
  const { locks } = await open({ redis: redis.url })
  const lock = await locks.acquire('key', { ttl: '10s' })
  await redis.client.config('SET', 'maxmemory', 1)
  await lock.extend('1m')
  assert.ok((await redis.client.pttl('key')) > 10_000)
})

test('a node that became a replica is reported, and has no vote until it is a primary again', async () => {
  const nodes = await startNodes(3)
  const engine = await open(over(nodes))
  await nodes[2].client.replicaof('127.0.0.1', await freePort())
  await engine.locks.run(['a', 'b'], () => {})
  await eventually(() => engine.errors.some(({ message }) => message.includes('it is a replica')))
  assert.is((await lockStats(engine)).votingNodes, 2)
  await nodes[2].client.replicaof('NO', 'ONE')
  await eventually(async () => (await lockStats(engine)).votingNodes === 3)
})

test('a ttl too short for the votes fails its own caller, and not the next', async () => {
  const [proxy] = await proxies(await startNodes(1))
  const { locks } = await open({ redis: proxy.url, timeout: '3s' })
  proxy.delay(30)
  const [brief, patient] = [locks.acquire('key', { ttl: 20 }), locks.acquire('key', { ttl: '10s', wait: '30s' })]
  await Promise.all([rejects(brief, 'NO_QUORUM', 'raise ttl'), patient.then((lock) => lock.release())])
})

test('a bug in sending a vote is reported with its stack, and is no NO_QUORUM', async () => {
  const [redis] = await startNodes(1)
  const bug = 'part.RedisClient.prototype.send = async function faulty() { return undefined.length }'
  const engine = await openLoose({ locks: { nodes: [withPatch(redis, 'redis/client.js', bug)] } })
  const error = await rejects(engine.locks.tryAcquire('key'), 'OUTCOME_UNKNOWN', 'a bug in hotlane')
  for (const { cause } of [error, engine.errors[0]]) assert.match(cause.stack, /^TypeError[^]*faulty/)
  assert.is((await lockStats(engine)).noQuorum, 0)
})

test.run()
