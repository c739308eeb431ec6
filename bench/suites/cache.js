// The cost of a hit, over 10,000 Zipf ids. Each case adds up the values it got, and checks the sum afterwards.
import assert from 'node:assert/strict'
import { systemClock } from '../../dist/base/clock.js'
import { HotService } from '../../dist/hot/service/service.js'
import { zipf } from '../../test/support/random.js'
import { timeWarm } from '../warm.js'
import { hotlaneCache, libraries, lruCache, miss } from './cache/libraries.js'

const IDS = 10_000
const OPS = 16_384
const SHAPES = {
  local: { title: 'local hit', inFlight: 1, ops: OPS },
  many: { title: 'Redis hits, 256 in flight', inFlight: 256, ops: OPS },
  one: { title: 'one Redis hit', inFlight: 1, ops: 1024 },
}
const CACHES = ['BentoCache', 'async-cache-dedupe', 'cacheable']
const PEERS = [...CACHES, 'node-redis', 'valkey-glide']
const REMOTE_PEERS = [...PEERS, 'ioredis']

const product = (id) => ({ id, name: `Product ${id}`, price: id * 1.5, tags: ['new', 'sale'], stock: { eu: 3, us: 0 } })
const entries = Array.from({ length: IDS }, (_, id) => [`product-${id}`, product(id)])
const draws = Array.from({ length: OPS }, zipf(IDS))
const ids = draws.map((id) => entries[id][0])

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
  return timeWarm(time, loop, { ops: OPS, verify: verifier(OPS, () => total) })
}

function awaited(time, read, { inFlight, ops }, servers) {
  let total = 0
  async function caller(_, first) {
    let sum = 0
    for (let i = first; i < ops; i += inFlight) sum += (await read(ids[i])).id
    total += sum
  }
  const loop = () => Promise.all(Array.from({ length: inFlight }, caller))
  return timeWarm(time, loop, { ops, verify: verifier(ops, () => total), servers })
}

const titleOf = (mode, library) => `${SHAPES[mode].title}, ${library}`

function each(mode, peers) {
  const measure =
    (library) =>
    async ({ time, redis }) =>
      awaited(
        time,
        await libraries[library](redis, entries, mode),
        SHAPES[mode],
        mode === 'local' ? undefined : [redis],
      )
  return Object.fromEntries(['hotlane', ...peers].map((library) => [titleOf(mode, library), measure(library)]))
}

export const cases = {
  async 'peek, hotlane'({ time, redis }) {
    const cache = await hotlaneCache(redis, entries, 'local')
    return synchronous(time, (id) => cache.peek(id))
  },
  'get with a ttl, lru-cache'({ time }) {
    const cache = lruCache(entries)
    return synchronous(time, (id) => cache.get(id))
  },
  async 'local hit with a ttl and a tag, hotlane'({ time, redis }) {
    const cache = await hotlaneCache(redis, entries, 'local')
    return awaited(time, (id) => cache.getOrSet(id, miss, { ttl: '1h', tags: ['catalogue'] }), SHAPES.local)
  },
  ...each('local', ['lru-cache fetch', ...PEERS]),
  ...each('many', REMOTE_PEERS),
  ...each('one', REMOTE_PEERS),
  'hot-key sketch, a million distinct ids'({ time }) {
    const texts = Array.from({ length: 1e6 }, (_, id) => `post-${id}`)
    let hot
    function loop() {
      hot = new HotService(systemClock)
      for (let i = 0; i < texts.length; i++) hot.observeCounter('likes', texts[i], i === 765_432 ? 5000 : 1)
    }
    return time(loop, {
      ops: texts.length,
      verify: async () => assert.equal((await hot.top(1))[0].id, 'post-765432'),
    })
  },
}

const among = (mode, peers) => ({ case: titleOf(mode, 'hotlane'), versus: peers.map((peer) => titleOf(mode, peer)) })

export const targets = [
  { case: 'peek, hotlane', versus: 'get with a ttl, lru-cache', atLeast: 1 },
  { ...among('local', ['lru-cache fetch', ...PEERS]), atLeast: 1 },
  { ...among('local', ['BentoCache']), atLeast: 30 },
  { ...among('many', ['BentoCache']), atLeast: 1.5 },
  { ...among('many', ['node-redis']), atLeast: 1.2 },
  among('many', REMOTE_PEERS),
  { ...among('one', ['BentoCache']), atLeast: 1 },
  { ...among('one', ['ioredis']), atLeast: 0.75 },
  among('one', REMOTE_PEERS),
]
