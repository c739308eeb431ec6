// A restart from a snapshot forgets acknowledged writes, just as a failover to a replica that lags does.
import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { suite } from '../support/suite.js'
import { openEngine, stores } from './fleet.js'

const test = suite('the cache on a store that forgets')
const OPTIONS = { ttl: '1h', local: { ttl: '1h' } }

test('a value that was deleted, replaced or voided does not come back, and the others stay', async () => {
  const { redis, server } = await stores.Redis()
  const [engine, other] = [openEngine({ redis, timeout: '60s' }), openEngine({ redis, timeout: '60s' })]
  const [cache, theirs] = [engine.cache('c', OPTIONS), other.cache('c', OPTIONS)]
  const ids = ['deleted', 'replaced', 'tagged', 'untouched', 'saved']
  const earlier = openEngine({ redis, timeout: '60s' })
  for (const id of ids) await earlier.cache('c', OPTIONS).set(id, 'old', { tags: [id] })
  await earlier.close()
  assert.equal(await eventually(async () => (await theirs.get('deleted')) ?? assert.fail()), 'old')
  await cache.set('saved', 'new')
  await server.client.save()
  await Promise.all([cache.delete('deleted'), cache.set('replaced', 'new'), cache.deleteByTag('tagged')])
  await server.kill()
  await server.start()
  for (const reader of [cache, theirs]) {
    const read = () => Promise.all(ids.map((id) => reader.get(id)))
    await eventually(async () => assert.deepEqual(await read(), [undefined, undefined, undefined, 'old', 'new']))
  }
})

test.run()
