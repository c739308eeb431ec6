import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { started } from '../support/reach.js'
import { startShardingProxy } from '../support/sharding-proxy.js'
import { suite } from '../support/suite.js'
import { never, openEngine, openThread, stores } from './fleet.js'

const test = suite("cache reads on the caller's connection")
const IDS = [...Array(300).keys()]

test.before(async (context) => Object.assign(context, await stores.Redis()))

/** A cache whose thread has made its first read, which goes through the service thread. */
async function opened(engine, name, options) {
  const cache = engine.cache(name, options)
  await engine.ready()
  await cache.get('first')
  return cache
}

test("hits need none of the service thread's connections, and are counted", async ({ server }) => {
  const proxy = await started(startProxy(server))
  const engine = openEngine({ redis: proxy.url, timeout: '10m' })
  const cache = await opened(engine, 'apart', { local: false })
  await Promise.all(IDS.map((id) => cache.set(id, `é${id}`)))
  proxy.dropInSilence()
  const values = await Promise.all(IDS.map((id) => (id % 2 ? cache.get(id) : cache.getOrSet(id, never))))
  assert.deepEqual(
    values,
    IDS.map((id) => `é${id}`),
  )
  assert.equal((await engine.stats()).cache.storeHits, IDS.length)
  assert.equal((await engine.hotKeys(1000)).length, IDS.length + 1)
  proxy.dropAll()
})

test('a reply that lay unread while its thread stood still is no fresher for it', async ({ redis }) => {
  const cache = await opened(openEngine({ redis }), 'parked', { local: false })
  await cache.set('k', 1)
  await cache.get('k')
  await cache.set('k', 'expires', { ttl: 300 })
  const late = cache.get('k')
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 400)
  assert.equal(await late, undefined)
})

test("another thread's deleteByTag voids the generation that this thread remembers", async ({ redis }) => {
  const engine = openEngine({ redis })
  const [cache, thread] = [await opened(engine, 'tagged', { local: false }), await openThread(engine)]
  await cache.set('k', 1, { tags: ['t'] })
  assert.equal(await cache.get('k'), 1)
  await thread.run((engine) => engine.cache('tagged').deleteByTag('t'))
  assert.equal(await cache.get('k'), undefined)
})

test('a thread that Redis has no room for reads through the service thread', async () => {
  const { redis, server } = await stores.Redis()
  const cache = await opened(openEngine({ redis }), 'crowded', { local: false })
  await cache.set('k', 1)
  await eventually(async () => (await server.client.pubsub('CHANNELS')).length > 0)
  await server.client.config('SET', 'maxclients', 1)
  for (let read = 0; read < 3; read++) assert.equal(await cache.get('k'), 1)
})

test('a thread whose connection is slow to open reads through the service thread', async ({ server }) => {
  const [address, silent] = [{ ...server }, await started(startProxy(server))]
  const engine = openEngine({ redis: (await started(startProxy(address))).url, timeout: '10m' })
  const cache = await opened(engine, 'slow', { local: false })
  await cache.set('k', 1)
  silent.stall()
  address.port = silent.port
  assert.deepEqual([await cache.get('k'), await cache.getOrSet('k', never)], [1, 1])
})

test("each loader runs in its own caller's context, also while the connection opens", async ({ redis }) => {
  const cache = await opened(openEngine({ redis }), 'tenants')
  const [tenant, names] = [new AsyncLocalStorage(), ['a', 'b', 'c']]
  const load = (name) => tenant.run(name, () => cache.getOrSet(name, () => tenant.getStore()))
  assert.deepEqual(await Promise.all(names.map(load)), names)
})

test('behind an address that hides shards, calls that overlap are grouped by slot', async ({ server }) => {
  const engine = openEngine({ redis: (await started(startShardingProxy(server))).url })
  const cache = await opened(engine, 'sharded', { local: false })
  await Promise.all(IDS.map((id) => cache.set(id, id, { tags: [`t${id % 3}`] })))
  assert.deepEqual(await Promise.all(IDS.map((id) => cache.get(id))), IDS)
  assert.deepEqual(engine.errors, [])
})

test.run()
