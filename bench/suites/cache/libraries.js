// Each library behind one shape: `open(redis, entries, mode)` stores the entries, and resolves to `read(id)`.
// The mode is 'local' for hits in memory, and 'one' or 'many' for hits in Redis, by how many are in flight.
import assert from 'node:assert/strict'
import { LRUCache } from 'lru-cache'
import { createEngine } from '../../../dist/index.js'

export const HOUR_MS = 3_600_000
export const miss = () => assert.fail('every read should be a hit')

const storeAll = (entries, store) => Promise.all(entries.map(([id, value]) => store(id, value)))
const storeJson = ({ client }, entries) => client.mset(entries.flatMap(([id, value]) => [id, JSON.stringify(value)]))
/** Auto-pipelining is the best setting for many reads, and a hindrance for one. */
const ioredis = (redis, mode) => redis.connect({ enableAutoPipelining: mode === 'many' })

export async function hotlaneCache(redis, entries, mode) {
  const local = mode === 'local' && { ttl: HOUR_MS }
  const cache = createEngine({ redis: redis.url }).cache('products', { ttl: HOUR_MS, local })
  await storeAll(entries, (id, value) => cache.set(id, value))
  // Keys that share a slot of the invalidation table have just pushed each other out of the local layer.
  await storeAll(entries, (id) => cache.get(id))
  return cache
}

export function lruCache(entries) {
  const cache = new LRUCache({ max: entries.length, ttl: HOUR_MS, fetchMethod: miss })
  for (const [id, value] of entries) cache.set(id, value)
  return cache
}

export const libraries = {
  async hotlane(redis, entries, mode) {
    const cache = await hotlaneCache(redis, entries, mode)
    return (id) => cache.getOrSet(id, miss)
  },

  'lru-cache fetch'(_, entries) {
    const cache = lruCache(entries)
    return (id) => cache.fetch(id)
  },

  async BentoCache(redis, entries, mode) {
    const { BentoCache, bentostore } = await import('bentocache')
    const { memoryDriver } = await import('bentocache/drivers/memory')
    const { redisDriver } = await import('bentocache/drivers/redis')
    const store = bentostore()
    if (mode === 'local') store.useL1Layer(memoryDriver({ maxItems: entries.length, serialize: false }))
    store.useL2Layer(redisDriver({ connection: ioredis(redis, mode) }))
    const cache = new BentoCache({ default: 'products', ttl: HOUR_MS, stores: { products: store } })
    await storeAll(entries, (key, value) => cache.set({ key, value }))
    return (key) => cache.getOrSet({ key, factory: miss })
  },

  // It has one layer at a time.
  async 'async-cache-dedupe'(redis, entries, mode) {
    const { createCache } = await import('async-cache-dedupe')
    const options = mode === 'local' ? { size: entries.length } : { client: ioredis(redis, mode) }
    const cache = createCache({
      ttl: HOUR_MS / 1000,
      storage: { type: mode === 'local' ? 'memory' : 'redis', options },
    })
    const unloaded = new Map(entries)
    cache.define('product', (id) => unloaded.get(id) ?? miss())
    await storeAll(entries, (id) => cache.product(id))
    unloaded.clear()
    return (id) => cache.product(id)
  },

  // In memory it neither clones nor serialises.
  async cacheable(redis, entries, mode) {
    const { Cacheable, createKeyv } = await import('cacheable')
    const { createKeyv: createRedisKeyv } = await import('@keyv/redis')
    const primary = mode === 'local' ? createKeyv({ useClone: false }) : createRedisKeyv(redis.url)
    const cache = new Cacheable({ primary, ttl: HOUR_MS })
    await cache.get('connect')
    await storeAll(entries, (id, value) => cache.set(id, value))
    return (id) => cache.getOrSet(id, miss)
  },

  // These three are clients: a hit is a GET and JSON.parse, and in mode 'local' their own cache answers the GET.
  async ioredis(redis, entries, mode) {
    const client = ioredis(redis, mode)
    await storeJson(redis, entries)
    return async (id) => JSON.parse(await client.get(id))
  },

  async 'node-redis'(redis, entries, mode) {
    const { createClient } = await import('@redis/client')
    const clientSideCache = mode === 'local' ? { maxEntries: 0, evictPolicy: 'FIFO', recordStats: false } : undefined
    const options = { RESP: 3, clientSideCache, maintNotifications: 'disabled', commandOptions: { timeout: undefined } }
    const client = await createClient({ url: redis.url, ...options }).connect()
    await storeJson(redis, entries)
    return async (id) => JSON.parse(await client.get(id))
  },

  async 'valkey-glide'(redis, entries, mode) {
    const { ClientSideCache, GlideClient } = await import('@valkey/valkey-glide')
    const clientSideCache = mode === 'local' ? ClientSideCache.create(65_536, HOUR_MS) : undefined
    const addresses = [{ host: redis.host, port: redis.port }]
    const client = await GlideClient.createClient({ addresses, clientSideCache, requestTimeout: 10_000 })
    await storeJson(redis, entries)
    return async (id) => JSON.parse(await client.get(id))
  },
}
