import assert from 'node:assert/strict'
import { Redis } from 'ioredis'
import { startCluster } from '../support/cluster.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { startSentinel } from '../support/sentinel.js'
import { defer, suite } from '../support/suite.js'

const test = suite('test servers')

test('a server with TLS and a password restarts on its port with what it had saved', async () => {
  const redis = await startRedis({ tls: true, password: 'p@ss', socket: true })
  defer(() => redis.stop())
  await redis.client.set('saved', 1)
  await redis.client.save()
  await redis.client.set('unsaved', 1)
  await redis.restart()
  assert.deepEqual(await redis.client.keys('*'), ['saved'])
})

test('the proxy cuts a reply after Redis has applied the request', async () => {
  const redis = await startRedis()
  const proxy = await startProxy(redis)
  const client = new Redis(proxy.url, { retryStrategy: null })
  defer(() => Promise.all([proxy.stop(), redis.stop()]))
  const cut = proxy.cutReply(/incr/)
  await assert.rejects(client.incr('n'), /closed/)
  await cut
  assert.equal(await redis.client.get('n'), '1')
})

test('a slot moves key by key, and a killed primary is replaced', async () => {
  const cluster = await startCluster({ replicas: 1 })
  defer(() => cluster.stop())
  await cluster.client.mset('{a}1', 1, '{a}2', 2)
  const [slot, from] = [await cluster.slotOf('a'), await cluster.ownerOf('a')]
  const left = []
  await cluster.moveSlot(slot, { keysPerStep: 1, onStep: async () => left.push(await from.client.dbsize()) })
  assert.deepEqual(left, [2, 1, 0])
  const to = await cluster.ownerOf(slot)
  assert.equal(await to.client.get('{a}2'), '2')
  await to.kill()
  await cluster.settled()
  assert.equal(await cluster.ownerOf(slot), cluster.replicas[cluster.primaries.indexOf(to)])
})

test('Sentinel promotes the replica of a killed primary', async () => {
  const group = await startSentinel()
  defer(() => group.stop())
  assert.equal(await group.failover({ kill: true }), group.replica)
  assert.equal((await group.replica.client.role())[0], 'master')
})

test.run()
