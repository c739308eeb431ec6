// Rate limits beside rate-limiter-flexible at its best: no key prefix to join, auto-pipelining wherever several takes
// are in flight, and denials remembered in memory. Every case checks how many takes were admitted.
import assert from 'node:assert/strict'
import { Redis } from 'ioredis'
import { RateLimiterMemory, RateLimiterRedis, RateLimiterUnion } from 'rate-limiter-flexible'
import { createEngine } from '../../dist/index.js'
import { startProxy } from '../../test/support/proxy.js'

const IN_FLIGHT = 256
const WARM_UP_MS = 1500
const WINDOW_SECONDS = 3600
/** Never reached, and still a small integer to V8. */
const HIGH = 1_000_000_000
const LOW = 1000
const THREE = ['key', 'user', 'org']

/** Each gives `run(count, nextId)`, which takes in turn and resolves to how many were allowed, and `used(id)`. */
const contenders = {
  async hotlane(redis, limit, { way = 'take' }) {
    const engine = createEngine({ redis: redis.url, timeout: '1m' })
    const names = way === 'takeAll' ? THREE : ['api']
    const limiters = names.map((name) => engine.limiter(name, { limit, per: WINDOW_SECONDS * 1000, fallback: 'deny' }))
    const [limiter, second, third] = limiters
    await engine.ready()
    const ways = {
      async take(count, nextId) {
        let allowed = 0
        for (let i = 0; i < count; i++) if ((await limiter.take(nextId())).allowed) allowed++
        return allowed
      },
      async takeLocal(count, nextId) {
        let allowed = 0
        for (let i = 0; i < count; i++) {
          const id = nextId()
          if ((limiter.takeLocal(id) ?? (await limiter.take(id))).allowed) allowed++
        }
        return allowed
      },
      async takeAll(count, nextId) {
        let allowed = 0
        for (let i = 0; i < count; i++) {
          const id = nextId()
          const takes = [
            { limiter, id },
            { limiter: second, id },
            { limiter: third, id },
          ]
          if ((await engine.takeAll(takes)).allowed) allowed++
        }
        return allowed
      },
      /** Estimates of 5 and of 0 take turns, and each true cost is 1. */
      async settle(count, nextId) {
        let allowed = 0
        for (let i = 0; i < count; i++) {
          const decision = await limiter.take(nextId(), { cost: i % 2 ? 0 : 5 })
          await limiter.settle(decision, 1)
          if (decision.allowed) allowed++
        }
        return allowed
      },
    }
    const used = (id) => sameOf(limiters.map(async (each) => limit - (await each.get(id)).remaining))
    return { run: ways[way], used, close: () => engine.close() }
  },
  RateLimiterMemory: (_, points) =>
    flexible(new RateLimiterMemory({ points, duration: WINDOW_SECONDS, keyPrefix: '' })),
  RateLimiterRedis(redis, points, { inFlight }) {
    const storeClient = new Redis(redis.url, { enableAutoPipelining: inFlight > 1 })
    const blocking = points === LOW && { inMemoryBlockOnConsumed: points + 1 }
    return flexible(new RateLimiterRedis({ storeClient, points, duration: WINDOW_SECONDS, keyPrefix: '', ...blocking }))
  },
  RateLimiterUnion(redis, points) {
    const storeClient = new Redis(redis.url, { enableAutoPipelining: true })
    const limiters = THREE.map(
      (keyPrefix) => new RateLimiterRedis({ storeClient, points, duration: WINDOW_SECONDS, keyPrefix }),
    )
    const used = (id) => sameOf(limiters.map((limiter) => flexible(limiter).used(id)))
    return { run: flexible(new RateLimiterUnion(...limiters)).run, used }
  },
}

async function sameOf(counts) {
  const [first, ...others] = await Promise.all(counts)
  for (const count of others) assert.equal(count, first)
  return first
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
  (contender, { limit = HIGH, fresh = false, inFlight = 1, each, way }) =>
  async ({ time, redis }) => {
    const { run, used, close } = await contenders[contender](redis, limit, { inFlight, way })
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

/**
 * A hot id's speed over RateLimiterMemory's. A shared machine has slow spells that outlast a case, so the two take
 * turns of about a millisecond in one process, and the figure is the median of those pairs.
 */
const inTurns =
  (way) =>
  async ({ redis }) => {
    const [each, turns] = [5000, 1500]
    const sides = [await contenders.hotlane(redis, HIGH, { way }), contenders.RateLimiterMemory(redis, HIGH)]
    const id = () => 'user-0'
    const ratios = []
    for (let turn = 0; turn < turns; turn++) {
      const times = []
      for (const { run } of sides) {
        const started = performance.now()
        assert.equal(await run(each, id), each)
        times.push(performance.now() - started)
      }
      if (turn >= turns / 2) ratios.push(times[1] / times[0])
    }
    for (const { used } of sides) assert.equal(await used(id()), each * turns)
    await sides[0].close()
    return { timesPeer: ratios.sort((a, b) => a - b)[ratios.length >> 1] }
  }

/** The rate at which a queue is served once the first burst has gone. */
async function waiters({ redis }) {
  const [count, burst] = [4000, 100]
  const proxy = await startProxy(redis)
  proxy.delay(10)
  const engine = createEngine({ redis: proxy.url, timeout: '1m' })
  const limiter = engine.limiter('partner', { limit: 1000, per: '1s', burst, fallback: 'deny' })
  const queue = (id, length) => Promise.all(Array.from({ length }, () => limiter.take(id, { wait: '1m' })))
  await queue('warm-up', 500)
  const started = performance.now()
  const decisions = await queue('all', count)
  const perSecond = (1000 * (count - burst)) / (performance.now() - started)
  assert.ok(perSecond <= 1000 && decisions.every(({ allowed }) => allowed))
  await engine.close()
  return { perSecond }
}

const NEW_IDS = { fresh: true, inFlight: IN_FLIGHT, each: 16 }
const NEW_IDS_SINGLY = { fresh: true, each: 200 }
const DENIED = { limit: LOW, each: 20_000 }

export const cases = {
  'hot id: take': measure('hotlane', { each: 20_000 }),
  'hot id: takeLocal': measure('hotlane', { each: 20_000, way: 'takeLocal' }),
  'hot id: RateLimiterMemory': measure('RateLimiterMemory', { each: 20_000 }),
  'in turns with RateLimiterMemory: take': inTurns('take'),
  'in turns with RateLimiterMemory: takeLocal': inTurns('takeLocal'),
  'hot id: RateLimiterRedis, 256 in flight': measure('RateLimiterRedis', { inFlight: IN_FLIGHT, each: 16 }),
  'three hot ids: takeAll': measure('hotlane', { each: 20_000, way: 'takeAll' }),
  'three hot ids: RateLimiterUnion, 256 in flight': measure('RateLimiterUnion', { inFlight: IN_FLIGHT, each: 16 }),
  'settled id, one at a time': measure('hotlane', { each: 200, way: 'settle' }),
  'settled id, 256 in flight': measure('hotlane', { inFlight: IN_FLIGHT, each: 16, way: 'settle' }),
  'waiters on 1,000 a second, 10 ms from Redis': waiters,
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
  { case: 'in turns with RateLimiterMemory: take', figure: 'timesPeer', atLeast: 1 },
  { case: 'in turns with RateLimiterMemory: takeLocal', figure: 'timesPeer', atLeast: 2 },
  { case: 'hot id: take', figure: 'commandsPerTake', atMost: 0.01 },
  { case: 'three hot ids: takeAll', versus: 'three hot ids: RateLimiterUnion, 256 in flight', atLeast: 30 },
  { case: 'settled id, one at a time', figure: 'commandsPerTake', atMost: 0.01 },
  { case: 'settled id, 256 in flight', figure: 'commandsPerTake', atMost: 0.01 },
  { case: 'waiters on 1,000 a second, 10 ms from Redis', atLeast: 950 },
  { case: 'denied id: take', figure: 'commandsPerTake', atMost: 0.01 },
  overRedis('denied id'),
  { ...overRedis('new ids, 256 in flight'), atLeast: 1.5 },
  { ...overRedis('new ids, one at a time'), atLeast: 0.9 },
]
