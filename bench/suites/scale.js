// Very many distinct ids: their time and memory, and what their flush does to the cache and the locks.
import assert from 'node:assert/strict'
import { Worker } from 'node:worker_threads'
import { createEngine } from '../../dist/index.js'
import { sumOfKeys } from './flush/measure.js'

const MIB = 2 ** 20

/** Counts each id once, as fast as it can, and waits for a flush whenever it is told FULL. */
const distinct =
  (count, options) =>
  async ({ redis }) => {
    const before = process.memoryUsage.rss()
    const engine = createEngine({ redis: redis.url, ...options })
    const likes = engine.counter('likes')
    async function countFrom(first, end) {
      for (let id = first; id < end; id++) {
        try {
          likes.incr(id)
        } catch (error) {
          if (error.code !== 'FULL') throw error
          await engine.flush()
          id--
        }
      }
      await engine.flush()
    }
    await countFrom(-100_000, 0)
    const started = performance.now()
    await countFrom(0, count)
    const perSecond = (count * 1000) / (performance.now() - started)
    const peakMiB = (process.resourceUsage().maxRSS * 1024 - before) / MIB
    await engine.close()
    assert.equal(await sumOfKeys([redis], 'likes:*'), count + 100_000)
    return { perSecond, peakMiB }
  }

/** Repeats a call, one at a time, for as long as another thread's million ids take to reach Redis. */
const duringFlush =
  (prepare) =>
  async ({ redis }) => {
    const engine = createEngine({ redis: redis.url })
    const call = await prepare(engine)
    for (let i = 0; i < 2000; i++) await call()
    const worker = new Worker(new URL('scale/flusher.js', import.meta.url), { workerData: engine.handle })
    const flush = { done: false }
    worker.on('message', () => (flush.done = true))
    const waits = []
    while (!flush.done) {
      const started = performance.now()
      await call()
      waits.push(performance.now() - started)
    }
    await engine.close()
    assert.equal(await sumOfKeys([redis], 'likes:*'), 1_000_000)
    // Each call counts for as long as it took, as if calls arrived at a steady rate.
    waits.sort((a, b) => a - b)
    let tailMs = waits.reduce((sum, ms) => sum + ms) / 100
    const timeP99Ms = waits.findLast((ms) => (tailMs -= ms) <= 0)
    return { p99Ms: waits[Math.floor(waits.length * 0.99)], timeP99Ms, maxMs: waits.at(-1) }
  }

export const cases = {
  '100,000 ids': distinct(100_000),
  '1M ids': distinct(1_000_000),
  '10M ids': distinct(10_000_000),
  '3M ids within 32 MiB': distinct(3_000_000, { maxPendingBytes: 32 * MIB }),

  'Redis cache hit during a flush': duringFlush(async (engine) => {
    const cache = engine.cache('profiles', { local: false })
    await cache.set(1, 'profile')
    return async () => assert.equal(await cache.get(1), 'profile')
  }),
  // `run` rejects if the lock was lost.
  'lock cycle during a flush': duringFlush((engine) => () => engine.locks.run('stock', () => {}, { ttl: '1s' })),
}

export const targets = [
  { case: '100,000 ids', versus: '1M ids', atMost: 2 },
  { case: '100,000 ids', versus: '10M ids', atMost: 2 },
  { case: 'Redis cache hit during a flush', figure: 'p99Ms', atMost: 25 },
  { case: 'lock cycle during a flush', figure: 'p99Ms', atMost: 25 },
]
