import assert from 'node:assert/strict'
import { eventually, rejects, throws } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('a cache with waitForStore: false', { timeoutMs: 60_000 })
const PATIENT = { timeoutMs: 30_000 }

test.before(async (context) => {
  context.redis = await startRedis()
  defer(() => context.redis.kill())
})

/** A write that waited for this engine's timeout would outlast the test. `direct` is the cache as others see it. */
async function start(redis, name) {
  const proxy = await startProxy(redis)
  defer(() => proxy.stop())
  const engine = openEngine({ redis: proxy.url, timeout: '10m' })
  const cache = engine.cache(name, { waitForStore: false, local: { ttl: '1h' } })
  const direct = openEngine({ redis: redis.url }).cache(name, { local: false })
  return { proxy, engine, cache, direct }
}

test('its writes reject during an outage, and still void the old values', async ({ redis }) => {
  const { proxy, engine, cache, direct } = await start(redis, 'outage')
  const ids = ['set', 'deleted', 'tagged', 'untouched']
  const readAll = (from) => Promise.all(ids.map((id) => from.get(id)))
  for (const id of ids) await cache.set(id, 'old', { tags: [id] })
  await proxy.stop()
  await eventually(() => engine.errors.length > 0, PATIENT)

  await rejects(cache.set('set', 'new'), 'STORE_UNAVAILABLE')
  await rejects(cache.delete('deleted'), 'STORE_UNAVAILABLE')
  await rejects(cache.deleteByTag('tagged'), 'STORE_UNAVAILABLE')
  assert.deepEqual((await readAll(cache)).slice(0, 3), [undefined, undefined, undefined])
  await proxy.start()
  await eventually(
    async () => assert.deepEqual(await readAll(direct), [undefined, undefined, undefined, 'old']),
    PATIENT,
  )
})

test('a write that is under way when the store falls silent stops waiting, and may still land', async ({ redis }) => {
  const { proxy, cache, direct } = await start(redis, 'silence')
  await cache.set('a', 'old')
  proxy.stall('replies')
  await rejects(cache.set('a', 'new'), 'OUTCOME_UNKNOWN')
  assert.equal(cache.peek('a'), undefined)
  proxy.resume()
  await eventually(async () => (await direct.get('a')) === 'new', PATIENT)
})

test('the option is a boolean', () => {
  throws(() => openEngine().cache('c', { waitForStore: 'no' }), 'INVALID_ARGUMENT', 'waitForStore')
})

test.run()
