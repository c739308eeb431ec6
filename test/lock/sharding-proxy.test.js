// One address that hides shards: it is no Cluster, yet it answers CROSSSLOT to a script whose keys span slots.
import assert from 'node:assert/strict'
import { hashSlot, slotTag } from '../../dist/redis/slots.js'
import { eventually, rejects } from '../support/expect.js'
import { started } from '../support/reach.js'
import { startShardingProxy } from '../support/sharding-proxy.js'
import { suite } from '../support/suite.js'
import { lockStats, open, startNodes } from './setups.js'

const test = suite('locks behind a sharding proxy')

test.before(async (context) => {
  ;[context.redis] = await startNodes(1)
  context.url = (await started(startShardingProxy(context.redis))).url
})

test('first calls are granted, exclude others, and hand over with a rising token', async ({ url }) => {
  const [a, b] = [await open({ redis: url }), await open({ redis: url })]
  const keys = ['one', 'two', ['{order:7}:stock', '{order:7}:payment']]
  const held = await Promise.all(keys.map((key) => a.locks.tryAcquire(key, { ttl: '5m' })))
  assert.deepEqual(await Promise.all(keys.map((key) => b.locks.tryAcquire(key))), [null, null, null])
  const next = b.locks.acquire('one', { wait: '5m' })
  await eventually(async () => assert.equal((await lockStats(b)).waiting, 1))
  await held[0].extend('6m')
  await held[0].release()
  assert.ok((await next).fence > held[0].fence)
  assert.deepEqual([a.errors, b.errors], [[], []])
})

test('permits and once are shared between an engine that has met the shards and one that has not', async ({ url }) => {
  // The second key shares the slot of the fencing counter, so it draws no CROSSSLOT.
  for (const key of ['plain', `${slotTag(hashSlot('hl:l1:fence'))}lucky`]) {
    const [old, fresh, another] = await Promise.all([1, 2, 3].map(() => open({ redis: url })))
    await old.locks.run('anything', () => {})
    const take = ({ locks }) => locks.tryAcquire(key, { permits: 2, ttl: '5m' })
    assert.deepEqual([(await take(old)).permit + (await take(old)).permit, await take(fresh)], [1, null])
    assert.equal((await old.locks.once(`${key}:job`, () => {})).ran, true)
    assert.equal((await another.locks.once(`${key}:job`, () => {})).ran, false)
  }
})

test('keys of different slots are refused by name, and fail no other call', async ({ url }) => {
  const { locks } = await open({ redis: url })
  const stray = rejects(locks.tryAcquire(['a', 'b']), 'INVALID_ARGUMENT', 'give them one hash tag')
  const [, alone] = await Promise.all([stray, locks.tryAcquire('a')])
  assert.ok(alone.fence > 0)
})

test('a prefix with a hash tag keeps its key names, and serves the locks that share the tag', async (context) => {
  const { locks } = await open({ redis: context.url, prefix: '{app}:' })
  await rejects(locks.tryAcquire('elsewhere'), 'INVALID_ARGUMENT', /prefix/)
  const { fence } = await locks.tryAcquire('{app}:job')
  assert.deepEqual(await context.redis.client.keys('{app}:hl:*'), ['{app}:hl:l1:fence'])
  assert.equal(await context.redis.client.get('{app}:hl:l1:fence'), String(fence))
})

test.run()
