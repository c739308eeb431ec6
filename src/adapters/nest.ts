import type { Engine } from '../engine/app/engine.js'
import type { Decision, Limiter } from '../limiter/shared/types.js'
import { idOf } from './ids.js'
import { despiteOutage, Limiters, type RateLimitStoreOptions } from './limiters.js'
import { HostWarnings, limitOf, msOf } from './settings.js'

/** How many lengths of window are looked for among the keys of release 1.1. Each takes a limiter. */
const MAX_LENGTHS = 64

/** Times are in seconds. */
export interface NestRecord {
  totalHits: number
  timeToExpire: number
  isBlocked: boolean
  timeToBlockExpire: number
}

export interface NestStorage {
  increment(key: string, ttl: number, limit: number, blockDuration: number, throttler: string): Promise<NestRecord>
}

/**
 * For @nestjs/throttler's `storage`.
 *
 * A block is a window with a limit of one, which the first hit over the limit opens. If the window of hits outlasts
 * it, the next hit opens another. So those who open a block take turns, for each window of hits: the first's block
 * stands, the second finds it served and starts the key afresh, and any later one was denied just before that.
 */
export function nestThrottlerStorage(engine: Engine, name: string, options?: RateLimitStoreOptions): NestStorage {
  const limiters = new Limiters(engine, name, options)
  const warnings = new HostWarnings()
  // Nest does not say whether a ttl came from a function, so any of them may differ from one request to the next.
  const limiterOf = (role: string): Limiter => limiters.get(role, 'any')
  const lengths = new Set<string>()
  const secondsUntil = (date: number): number => Math.ceil(limiters.msUntil(date) / 1000)

  /** Release 1.1 stored a count for each length of window. One that is running serves until it ends. */
  async function holderOf(role: string, id: string, ms: number, limit: number): Promise<Limiter> {
    if (ms > 0 && lengths.size < MAX_LENGTHS) lengths.add(role + ms)
    if (!lengths.has(role + ms)) return limiterOf(role)
    const { remaining, degraded } = await limiters.get(role, ms).get(id, { limit })
    return remaining < limit && !degraded ? limiters.get(role, ms) : limiterOf(role)
  }

  function admitted(totalHits: number, resetAt: number): NestRecord {
    return { totalHits, timeToExpire: secondsUntil(resetAt), isBlocked: false, timeToBlockExpire: 0 }
  }

  function blocked(limit: number, until: number): NestRecord {
    const seconds = secondsUntil(until)
    return { totalHits: limit + 1, timeToExpire: seconds, isBlocked: true, timeToBlockExpire: seconds }
  }

  /** When a window that has denied a hit ends. One that is longer than today's settings allow is shortened. */
  async function endOf(limiter: Limiter, id: string, denial: Decision, longestMs: number): Promise<number> {
    const end = limiters.endOf(denial)
    if (!limiters.outlasts(end, longestMs)) return end
    await despiteOutage(limiter.reset(id, { after: Math.max(1, longestMs) }))
    return limiters.now() + longestMs
  }

  async function count(id: string, ttl: number, limit: number, blockMs: number): Promise<NestRecord> {
    const [hits, blocks, current] = await Promise.all([
      holderOf('hits', id, ttl, limit),
      holderOf('blocks', id, blockMs, 1),
      blockMs > 0 ? limiterOf('blocks').get(id) : undefined,
    ])
    const running = blocks === limiterOf('blocks') ? current : await blocks.get(id)
    if (running?.allowed === false) return blocked(limit, await endOf(blocks, id, running, Math.max(ttl, blockMs)))
    if (ttl === 0 && limit > 0 && (await hits.get(id, { limit })).remaining === limit) return admitted(1, 0)

    const hit = await hits.take(id, { limit, per: Math.max(1, ttl) })
    if (hit.allowed) return admitted(limit - hit.remaining, hit.resetAt)
    if (blockMs === 0) return blocked(limit, await endOf(hits, id, hit, ttl))

    const block = await blocks.take(id, { per: blockMs })
    const until = limiters.endOf(block)
    if (!block.allowed || limit === 0) return blocked(limit, until)
    const per = Math.max(1, Math.ceil(limiters.msUntil(hit.resetAt)))
    const turn = await limiterOf('turns').take(`${id} ${hit.resetAt}`, { limit: 2, per })
    if (turn.remaining === 1) return blocked(limit, until)
    if (turn.allowed) await despiteOutage(hits.reset(id))
    await despiteOutage(blocks.reset(id))
    return count(id, ttl, limit, 0)
  }

  return {
    async increment(key, ttl, limit, blockDuration, throttler) {
      const ttlMs = msOf('ttl', ttl)
      if (ttlMs === 0) warnings.noWindow('ttl')
      return count(idOf(`${throttler} ${key}`), ttlMs, limitOf('limit', limit), msOf('blockDuration', blockDuration))
    },
  }
}
