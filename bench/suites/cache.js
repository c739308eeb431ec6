// The cost of a hit, over 10,000 Zipf ids. Each case adds up the values it got, and checks the sum afterwards.
import assert from 'node:assert/strict'
import { LRUCache } from 'lru-cache'
import { systemClock } from '../../dist/base/clock.js'
import { HotService } from '../../dist/hot/service/service.js'
import { createEngine } from '../../dist/index.js'
import { zipf } from '../../test/support/random.js'

const IDS = 10_000
const OPS = 16_384
const HOUR_MS = 3_600_000

const names = Array.from({ length: IDS }, (_, id) => `product-${id}`)
const draws = Array.from({ length: OPS }, zipf(IDS))
const ids = draws.map((id) => names[id])
const product = (id) => ({ id, name: `Product ${id}`, price: id * 1.5, tags: ['new', 'sale'], stock: { eu: 3, us: 0 } })
const miss = () => assert.fail('every read should be a hit')

async function hotlane(redis, local) {
  const cache = createEngine({ redis: redis.url }).cache('products', { ttl: HOUR_MS, local })
  await Promise.all(names.map((name, id) => cache.set(name, product(id))))
  // Keys that share a slot of the invalidation table have just pushed each other out of the local layer.
  await Promise.all(names.map((name) => cache.get(name)))
  return cache
}

function lru() {
  const cache = new LRUCache({ max: IDS, ttl: HOUR_MS, fetchMethod: miss })
  for (const [id, name] of names.entries()) cache.set(name, product(id))
  return cache
}

async function bento(redis, local) {
  const { BentoCache, bentostore } = await import('bentocache')
  const { memoryDriver } = await import('bentocache/drivers/memory')
  const { redisDriver } = await import('bentocache/drivers/redis')
  const store = bentostore()
  if (local) store.useL1Layer(memoryDriver({ maxItems: IDS, serialize: false }))
  store.useL2Layer(redisDriver({ connection: redis.connect({ enableAutoPipelining: local === undefined }) }))
  const cache = new BentoCache({ default: 'products', ttl: HOUR_MS, stores: { products: store } })
  await Promise.all(names.map((key, id) => cache.set({ key, value: product(id) })))
  return (key) => cache.getOrSet({ key, factory: miss })
}

function verifier(ops, total) {
  const perLoop = draws.slice(0, ops).reduce((sum, id) => sum + id, 0)
  return (done) => assert.equal(total(), (done / ops) * perLoop)
}

function synchronous(time, read) {
  let total = 0
  function loop() {
    let sum = 0
    for (let i = 0; i < OPS; i++) sum += read(ids[i]).id
    total += sum
  }
  return time(loop, { ops: OPS, verify: verifier(OPS, () => total) })
}

function awaited(time, read, inFlight = 1, ops = OPS) {
  let total = 0
  async function caller(_, first) {
    let sum = 0
    for (let i = first; i < ops; i += inFlight) sum += (await read(ids[i])).id
    total += sum
  }
  return time(() => Promise.all(Array.from({ length: inFlight }, caller)), { ops, verify: verifier(ops, () => total) })
}

const getOrSet = (cache) => (id) => cache.getOrSet(id, miss)

export const cases = {
  async 'peek, hotlane'({ time, redis }) {
    const cache = await hotlane(redis, { ttl: HOUR_MS })
    return synchronous(time, (id) => cache.peek(id))
  },
  'get with a ttl, lru-cache'({ time }) {
    const cache = lru()
    return synchronous(time, (id) => cache.get(id))
  },
  'local hit, hotlane': async ({ time, redis }) => awaited(time, getOrSet(await hotlane(redis, { ttl: HOUR_MS }))),
  async 'local hit with a ttl and a tag, hotlane'({ time, redis }) {
    const cache = await hotlane(redis, { ttl: HOUR_MS })
    return awaited(time, (id) => cache.getOrSet(id, miss, { ttl: '1h', tags: ['catalogue'] }))
  },
  'local hit, lru-cache fetch'({ time }) {
    const cache = lru()
    return awaited(time, (id) => cache.fetch(id))
  },
  'local hit, BentoCache': async ({ time, redis }) => awaited(time, await bento(redis, true)),
  'Redis hits, 256 in flight, hotlane': async ({ time, redis }) =>
    awaited(time, getOrSet(await hotlane(redis, false)), 256),
  // Auto-pipelining is BentoCache's best setting for many reads, and a hindrance for one.
  'Redis hits, 256 in flight, BentoCache': async ({ time, redis }) => awaited(time, await bento(redis), 256),
  'one Redis hit, hotlane': async ({ time, redis }) => awaited(time, getOrSet(await hotlane(redis, false)), 1, 1024),
  'one Redis hit, BentoCache': async ({ time, redis }) => awaited(time, await bento(redis, false), 1, 1024),
  'hot-key sketch, a million distinct ids'({ time }) {
    const texts = Array.from({ length: 1e6 }, (_, id) => `post-${id}`)
    let hot
    function loop() {
      hot = new HotService(systemClock)
      for (let i = 0; i < texts.length; i++) hot.observeCounter('likes', texts[i], i === 765_432 ? 5000 : 1)
    }
    return time(loop, {
      ops: texts.length,
      verify: () => assert.equal(hot.top(1)[0].id, 'post-765432'),
    })
  },
}

export const targets = [
  { case: 'peek, hotlane', versus: 'get with a ttl, lru-cache', atLeast: 1 },
  { case: 'local hit, hotlane', versus: 'local hit, lru-cache fetch', atLeast: 1 },
  { case: 'local hit, hotlane', versus: 'local hit, BentoCache', atLeast: 30 },
  { case: 'Redis hits, 256 in flight, hotlane', versus: 'Redis hits, 256 in flight, BentoCache', atLeast: 1.5 },
  { case: 'one Redis hit, hotlane', versus: 'one Redis hit, BentoCache' },
]
