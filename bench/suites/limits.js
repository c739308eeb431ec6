// Rate limits beside rate-limiter-flexible at its best: no key prefix to join, auto-pipelining wherever several takes
// are in flight, and denials remembered in memory. Every case checks how many takes were admitted.
import assert from 'node:assert/strict'
import { Redis } from 'ioredis'
import { RateLimiterMemory, RateLimiterRedis } from 'rate-limiter-flexible'
import { createEngine } from '../../dist/index.js'

const IN_FLIGHT = 256
const WARM_UP_MS = 1500
const WINDOW_SECONDS = 3600
/** Never reached, and still a small integer to V8. */
const HIGH = 1_000_000_000
const LOW = 1000

/** Each gives `run(count, nextId)`, which takes in turn and resolves to how many were allowed, and `used(id)`. */
const contenders = {
  async hotlane(redis, limit, { local }) {
    const engine = createEngine({ redis: redis.url, timeout: '1m' })
    const limiter = engine.limiter('api', { limit, per: WINDOW_SECONDS * 1000, fallback: 'deny' })
    await engine.ready()
    async function awaited(count, nextId) {
      let allowed = 0
      for (let i = 0; i < count; i++) if ((await limiter.take(nextId())).allowed) allowed++
      return allowed
    }
    async function synchronous(count, nextId) {
      let allowed = 0
      for (let i = 0; i < count; i++) {
        const id = nextId()
        if ((limiter.takeLocal(id) ?? (await limiter.take(id))).allowed) allowed++
      }
      return allowed
    }
    const used = async (id) => limit - (await limiter.get(id)).remaining
    return { run: local ? synchronous : awaited, used, close: () => engine.close() }
  },
  RateLimiterMemory: (_, points) =>
    flexible(new RateLimiterMemory({ points, duration: WINDOW_SECONDS, keyPrefix: '' })),
  RateLimiterRedis(redis, points, { inFlight }) {
    const storeClient = new Redis(redis.url, { enableAutoPipelining: inFlight > 1 })
    const blocking = points === LOW && { inMemoryBlockOnConsumed: points + 1 }
    return flexible(new RateLimiterRedis({ storeClient, points, duration: WINDOW_SECONDS, keyPrefix: '', ...blocking }))
  },
}

function flexible(limiter) {
  async function run(count, nextId) {
    let allowed = 0
    for (let i = 0; i < count; i++) {
      try {
        await limiter.consume(nextId())
        allowed++
      } catch (denial) {
        if (denial instanceof Error) throw denial
      }
    }
    return allowed
  }
  return { run, used: async (id) => Math.min((await limiter.get(id)).consumedPoints, limiter.points) }
}

const commandsOf = async ({ client }) => Number(/total_commands_processed:(\d+)/.exec(await client.info('stats'))[1])

/** `each` is the takes of one caller in one loop. `commandsPerTake` includes those that scripts call. */
const measure =
  (contender, { limit = HIGH, fresh = false, inFlight = 1, each, local }) =>
  async ({ time, redis }) => {
    const { run, used, close } = await contenders[contender](redis, limit, { inFlight, local })
    let [ids, takes, allowed] = [0, 0, 0]
    const nextId = fresh ? () => `user-${ids++}` : () => 'user-0'
    async function loop() {
      for (const count of await Promise.all(Array.from({ length: inFlight }, () => run(each, nextId)))) allowed += count
      takes += inFlight * each
    }
    for (const until = performance.now() + WARM_UP_MS; performance.now() < until;) await loop()
    const before = { takes, commands: await commandsOf(redis) }
    const figures = await time(loop, { ops: inFlight * each })
    const commandsPerTake = ((await commandsOf(redis)) - before.commands - 1) / (takes - before.takes)
    assert.equal(allowed, Math.min(takes, limit))
    assert.equal(await used('user-0'), fresh ? 1 : allowed)
    if (fresh) assert.ok((await redis.client.dbsize()) >= ids)
    await close?.()
    return { ...figures, commandsPerTake }
  }

const NEW_IDS = { fresh: true, inFlight: IN_FLIGHT, each: 16 }
const NEW_IDS_SINGLY = { fresh: true, each: 200 }
const DENIED = { limit: LOW, each: 20_000 }

export const cases = {
  'hot id: take': measure('hotlane', { each: 20_000 }),
  'hot id: takeLocal': measure('hotlane', { each: 20_000, local: true }),
  'hot id: RateLimiterMemory': measure('RateLimiterMemory', { each: 20_000 }),
  'hot id: RateLimiterRedis, 256 in flight': measure('RateLimiterRedis', { inFlight: IN_FLIGHT, each: 16 }),
  'denied id: take': measure('hotlane', DENIED),
  'denied id: RateLimiterRedis': measure('RateLimiterRedis', DENIED),
  'new ids, 256 in flight: take': measure('hotlane', NEW_IDS),
  'new ids, 256 in flight: RateLimiterRedis': measure('RateLimiterRedis', NEW_IDS),
  'new ids, one at a time: take': measure('hotlane', NEW_IDS_SINGLY),
  'new ids, one at a time: RateLimiterRedis': measure('RateLimiterRedis', NEW_IDS_SINGLY),
}

const overRedis = (shape) => ({ case: `${shape}: take`, versus: `${shape}: RateLimiterRedis` })

export const targets = [
  { case: 'hot id: take', versus: 'hot id: RateLimiterRedis, 256 in flight', atLeast: 30 },
  { case: 'hot id: take', versus: 'hot id: RateLimiterMemory', atLeast: 1 },
  { case: 'hot id: takeLocal', versus: 'hot id: RateLimiterMemory', atLeast: 2 },
  { case: 'hot id: take', figure: 'commandsPerTake', atMost: 0.01 },
  { case: 'denied id: take', figure: 'commandsPerTake', atMost: 0.01 },
  overRedis('denied id'),
  { ...overRedis('new ids, 256 in flight'), atLeast: 1.5 },
  { ...overRedis('new ids, one at a time'), atLeast: 0.6 },
]
