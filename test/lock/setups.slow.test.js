// Options, unsafe set-ups, Clusters and other lock libraries.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { createEngine } from 'hotlane'
import Redlock from 'redlock'
import * as assert from 'uvu/assert'
import { writeModule } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects, throws } from '../support/expect.js'
import { startSentinel } from '../support/sentinel.js'
import { defer, suite } from '../support/suite.js'
import { copiesOf, lockStats, open, over, startNodes } from './setups.js'

const test = suite('lock set-ups')

test('bad arguments are refused by name, and take no lock', async () => {
  const engine = await open()
  const { acquire, tryAcquire, run } = engine.locks
  const refused = (call, message) => rejects(call, 'INVALID_ARGUMENT', message)
  for (const ttl of [NaN, 0, -1, 9, Infinity, '10', null]) await refused(acquire('key', { ttl }), /^ttl: /)
  for (const keys of [undefined, '', 7, [], ['a', 7], 'x'.repeat(1025), '\ud800']) await refused(acquire(keys), /^keys/)
  await refused(acquire('key', { wait: -1 }), /^wait: /)
  await refused(acquire('key', { renew: 'yes' }), /^renew: /)
  await refused(acquire('key', { maxHold: 0 }), /^maxHold: /)
  await refused(acquire('key', { signal: new AbortController() }), /^signal: /)
  await refused(acquire('key', { tll: 50 }), "did you mean 'ttl'")
  await refused(acquire('key', 5000), 'expected an object')
  await refused(tryAcquire('key', { wait: 50 }), 'use acquire')
  await refused(run('key', { ttl: 50 }), /^work: /)
  assert.is((await lockStats(engine)).acquired, 0)
  await run('key', (lock) => refused(lock.extend(0), /^ttl: /), { maxHold: Infinity, wait: Infinity })
})

test('bad engine options are refused by name, without a password', () => {
  const refused = (locks, message) => throws(() => createEngine({ locks }), 'INVALID_ARGUMENT', message)
  for (const nodes of [undefined, [], [undefined], [''], 'redis://:secret@127.0.0.1:1']) {
    assert.not.match(refused({ nodes }, /^locks\.nodes/).message, 'secret')
  }
  const twins = ['redis://:secret@127.0.0.1:1/1', '127.0.0.1:2', '127.0.0.1:1']
  assert.not.match(refused({ nodes: twins }, 'nodes 0 and 2 are the same server').message, 'secret')
  refused({ driftFactor: 1 }, 'locks.driftFactor')
  refused({ nodeTimeout: 0 }, 'locks.nodeTimeout')
  refused({ restartGuard: '10' }, 'locks.restartGuard')
  refused({ node: [] }, "did you mean 'nodes'")
})

test(
  'more locks than a process can keep track of are FULL, until some are let go',
  async () => {
    const engine = await open()
    const lock = await engine.locks.acquire('key')
    const waiting = Array.from({ length: 99_999 }, () =>
      engine.locks.acquire('key', { wait: Infinity }).catch(() => {}),
    )
    await rejects(engine.locks.acquire('other'), 'FULL', '100000')
    await lock.release()
    await engine.locks.run('other', () => {})
    await engine.close()
    await Promise.all(waiting)
  },
  { timeoutMs: 180_000 },
)

test('one server under two addresses is refused', async () => {
  const nodes = await startNodes(2, { socket: true })
  // A twin that connects later than either timeout only loses its vote, and the first lock is granted without it.
  const engine = createEngine({
    timeout: '1m',
    locks: { nodes: [nodes[0].url, nodes[1].url, nodes[0].socketPath], nodeTimeout: '1m' },
  })
  defer(() => engine.close())
  engine.on('error', () => {})
  await rejects(engine.locks.acquire('key'), 'INVALID_ARGUMENT', 'nodes 0 and 2 are the same server')
  await rejects(engine.ready(), 'INVALID_ARGUMENT', 'same server')
  assert.is(await copiesOf('key', nodes), 0)
})

test('a node whose module fails is not waited for, is named, and votes once the module works', async () => {
  const [redis] = await startNodes(1)
  const token = join(redis.dir, 'token')
  const module = writeModule(`
    import { existsSync } from 'node:fs'
    export default () => {
      if (!existsSync(${JSON.stringify(token)})) throw new Error('no token yet')
      return { options: { host: '127.0.0.1', port: ${redis.port} } }
    }`)
  const { locks } = await open({ locks: { nodes: [{ module }] }, timeout: '10m' })
  await rejects(locks.tryAcquire('key'), 'NO_QUORUM', 'no token yet')
  writeFileSync(token, '')
  await locks.run('key', () => {}, { wait: Infinity })
})

test('a store with replicas gets one warning, and only once it is used for locks', async () => {
  const [primary, replica] = await startNodes(2)
  await replica.client.replicaof(primary.host, primary.port)
  await eventually(async () => (await primary.client.info('replication')).includes('connected_slaves:1'))
  const engine = await open({ redis: primary.url })
  const warnings = () => engine.errors.filter(({ message }) => message.includes('can grant a lock twice')).length
  await engine.counter('likes').incrNow(1)
  assert.is(warnings(), 0)
  for (let round = 0; round < 3; round++) await engine.locks.run('key', () => {})
  await eventually(() => warnings() === 1)
})

test('locks find the new primary after a Sentinel failover, with rising tokens', async () => {
  const group = await startSentinel()
  defer(() => group.stop())
  const { locks } = await open({ redis: group.target })
  const before = await locks.run('key', ({ fence }) => fence)
  await eventually(async () => (await copiesOf('key', [group.replica])) === 0)
  await group.failover({ kill: true })
  assert.ok((await locks.acquire('key')).fence > before)
})

test('a primary that was demoted is dialled again, since its name may lead elsewhere by now', async () => {
  const [demoted, successor] = await startNodes(2)
  const current = join(demoted.dir, 'port')
  writeFileSync(current, String(demoted.port))
  const module = writeModule(`
    import { readFileSync } from 'node:fs'
    export default () => ({ options: { host: '127.0.0.1', port: +readFileSync(${JSON.stringify(current)}, 'utf8') } })`)
  const { locks } = await open({ locks: { nodes: [{ module }] } })
  await locks.run('key', () => {})
  writeFileSync(current, String(successor.port))
  await demoted.client.replicaof(successor.host, successor.port)
  await locks.acquire('key')
  assert.is(await copiesOf('key', [successor]), 1)
})

test('restartGuard keeps a node that restarted empty from voting, until its time is up', async () => {
  const nodes = await startNodes(3)
  const guarded = await open(over(nodes, { restartGuard: 4000 }))
  const careless = await open(over(nodes))
  const voting = (engine, count) => eventually(async () => (await lockStats(engine)).votingNodes === count)
  await voting(guarded, 3)
  await nodes[0].client.set('key', 'a holder of two nodes')
  await nodes[1].client.set('key', 'a holder of two nodes')
  await nodes[1].restart()
  await voting(careless, 3)
  assert.is(await guarded.locks.tryAcquire('key', { ttl: 4000 }), null)
  await careless.locks.run('key', () => {})
  await guarded.locks.run('key', () => {}, { ttl: 4000 })
  const advice = () => guarded.errors.filter(({ message }) => message.includes('above the longest ttl')).length
  assert.is(advice(), 0)
  await guarded.locks.run('key', (lock) => lock.extend(5000), { ttl: 4000 })
  assert.is(advice(), 1)
  const second = await open(over(nodes, { restartGuard: 1 }))
  for (const ttl of [2000, 3000]) await second.locks.run('other', () => {}, { ttl })
  assert.is(second.errors.filter(({ message }) => message.includes('above the longest ttl')).length, 1)
})

test('engines with different prefixes exclude each other, and are told that their tokens are not shared', async () => {
  const nodes = await startNodes(3)
  const [holder, same, other] = await Promise.all(['a:', 'a:', 'b:'].map((prefix) => open({ prefix, ...over(nodes) })))
  await Promise.all(nodes.map(({ client }) => client.set('foreign', 'another library')))
  await holder.locks.acquire('key')
  for (const key of ['key', 'foreign']) assert.is(await same.locks.tryAcquire(key), null)
  assert.is(await other.locks.tryAcquire('key'), null)
  assert.equal(same.errors, [])
  assert.match(other.errors[0].message, /^prefix: an engine with another prefix/)
})

test('on a Cluster, keys in different slots get an error that names hash tags, and a lock follows its slot', async () => {
  const cluster = await startCluster()
  defer(() => cluster.stop())
  const { locks } = await open({ redis: cluster.target, prefix: 'shop:' })
  await rejects(locks.acquire(['a', 'b']), 'INVALID_ARGUMENT', 'hash tag')
  const lock = await locks.acquire('{a}1')
  assert.is(await cluster.client.get('shop:hl:l1:{a}:fence'), String(lock.fence))
  await cluster.moveSlot(await cluster.slotOf('a'))
  await lock.extend('10s')
  await lock.release()
  assert.ok((await locks.tryAcquire(['{a}1', '{a}2'])).fence > lock.fence)
  await rejects(open({ prefix: '{shop}', locks: { nodes: [cluster.target] } }), 'INVALID_ARGUMENT', /^prefix: /)
})

test('hotlane and node-redlock exclude each other, on database 3 and whatever the prefix', async () => {
  const nodes = await startNodes()
  const { locks } = await open({ prefix: 'shop:', locks: { nodes: nodes.map(({ url }) => `${url}/3`) } })
  const redlock = new Redlock(
    nodes.map((node) => node.connect({ db: 3 })),
    { retryCount: 0 },
  )
  const theirs = await redlock.acquire(['a', 'b'], 60_000)
  assert.is(await locks.tryAcquire('b'), null)
  const waiting = locks.acquire(['b', 'c'])
  await sleep(30)
  await theirs.release()
  const ours = await waiting
  assert.is((await redlock.acquire(['c'], 60_000).catch((error) => error)).name, 'ExecutionError')
  await ours.release()

  let count = 0
  const increment = async () => {
    const before = count
    await sleep(1)
    count = before + 1
  }
  const viaRedlock = async () => {
    const lock = await eventually(() => redlock.acquire(['hot'], 60_000), { intervalMs: 2 })
    await increment()
    await lock.release().catch(() => {})
  }
  const thirtyTimes = async (step) => {
    for (let round = 0; round < 30; round++) await step()
  }
  await Promise.all([viaRedlock, () => locks.run('hot', increment)].map(thirtyTimes))
  assert.is(count, 60)
})

test.run()
