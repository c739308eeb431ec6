// Very many distinct ids: their time and memory, and what their flush does to the cache and the locks.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { Worker } from 'node:worker_threads'
import { createEngine } from '../../dist/index.js'
import { levelOff } from '../warm.js'
import { sumOfKeys } from './flush/measure.js'

const MIB = 2 ** 20
/** Enough that calls which overlap seldom share one. */
const KEYS = 256
const WARM_UP_IDS = 300_000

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

/** Starts a call each millisecond, for as long as the flusher's ids take to reach Redis. Returns the waits, sorted. */
async function waitsDuring(flusher, ids, call) {
  const flush = { done: false }
  flusher.once('message', () => (flush.done = true)).postMessage(ids)
  const calls = []
  // A wait counts from when its call was due, so a pause of this thread hides nothing.
  for (const started = performance.now(); !flush.done; await sleep(1)) {
    while (started + calls.length <= performance.now()) {
      const dueAt = started + calls.length
      calls.push(call(calls.length % KEYS).then(() => performance.now() - dueAt))
    }
  }
  return Float64Array.from(await Promise.all(calls)).sort()
}

/** A smaller flush comes first, so that neither the start of a thread nor V8's compiler is measured. */
const duringFlush =
  (prepare) =>
  async ({ redis }) => {
    const engine = createEngine({ redis: redis.url })
    const flusher = new Worker(new URL('scale/flusher.js', import.meta.url), { workerData: engine.handle })
    const call = await prepare(engine, redis)
    await levelOff(() => call(0))
    await waitsDuring(flusher, WARM_UP_IDS, call)
    const waits = await waitsDuring(flusher, 1_000_000, call)
    await engine.close()
    assert.equal(await sumOfKeys([redis], 'likes:*'), WARM_UP_IDS + 1_000_000)
    const percentile = (share) => waits[Math.floor(waits.length * share)]
    return { p50Ms: percentile(0.5), p99Ms: percentile(0.99), maxMs: waits.at(-1), flushMs: waits.length }
  }

export const cases = {
  '100,000 ids': distinct(100_000),
  '1M ids': distinct(1_000_000),
  '10M ids': distinct(10_000_000),
  '3M ids within 32 MiB': distinct(3_000_000, { maxPendingBytes: 32 * MIB }),

  'Redis cache hit during a flush': duringFlush(async (engine) => {
    const cache = engine.cache('profiles', { local: false })
    for (let id = 0; id < KEYS; id++) await cache.set(id, id)
    return async (id) => assert.equal(await cache.get(id), id)
  }),
  // `run` rejects if the lock was lost.
  'lock cycle during a flush': duringFlush(
    (engine) => (id) => engine.locks.run(`stock:${id}`, () => {}, { ttl: '1s' }),
  ),
  // The floor: it waits for Redis and for a CPU, and for nothing of hotlane's.
  'PING on the calling thread during a flush': duringFlush((_, redis) => () => redis.client.ping()),
}

export const targets = [
  { case: '100,000 ids', versus: '1M ids', atMost: 2 },
  { case: '100,000 ids', versus: '10M ids', atMost: 2 },
  { case: 'Redis cache hit during a flush', figure: 'p99Ms', atMost: 15 },
  { case: 'Redis cache hit during a flush', versus: 'PING on the calling thread during a flush', figure: 'p99Ms' },
  { case: 'lock cycle during a flush', figure: 'p99Ms', atMost: 15 },
]
