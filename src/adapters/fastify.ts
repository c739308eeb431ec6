import { CENTURY_MS } from '../base/duration.js'
import type { Engine } from '../engine/app/engine.js'
import { type Count, Hits, type Policy } from './hits.js'
import { idOf } from './ids.js'
import { despiteOutage, Limiters, type RateLimitStoreOptions } from './limiters.js'
import { HostWarnings, limitOf, msOf } from './settings.js'

export type FastifyCallback = (error: Error | null, result?: { current: number; ttl: number }) => void

export interface FastifyStore {
  incr(key: string, callback: FastifyCallback, timeWindow: number, max: number): void
  read(key: string, callback: FastifyCallback, timeWindow: number, max: number): void
  decr(key: string, callback: FastifyCallback, timeWindow: number, max: number): void
  child(options: object): FastifyStore
}

/** What the plugin gives its store, and each route's. */
interface Settings {
  max?: unknown
  timeWindow?: unknown
  groupId?: string
  ban?: number
  continueExceeding?: boolean
  exponentialBackoff?: boolean
  routeInfo?: { method?: string | string[]; url?: string }
}

type Action = (id: string, policy: Policy) => Promise<Count>

/** For @fastify/rate-limit's `store`. */
export function fastifyRateLimitStore(
  engine: Engine,
  name: string,
  options?: RateLimitStoreOptions,
): new (options: object) => FastifyStore {
  const limiters = new Limiters(engine, name, options)
  const hits = new Hits(limiters)
  const warnings = new HostWarnings()
  /** The routes of a group have one count, so if one of them needs every hit counted, all of them do. */
  const exactGroups = new Set<string | undefined>()

  const read: Action = async (id, policy) => {
    const count = await hits.read(id, policy)
    return count.hits > 0 ? count : { hits: 0, resetAt: 0 }
  }
  const refund: Action = (id, policy) => hits.takeBack(id, policy).then(() => read(id, policy))

  return class Store implements FastifyStore {
    readonly #settings: Settings
    readonly #scope: string
    readonly #varies: boolean
    /** These options go by the denied hits of all processes. */
    readonly #exact: boolean

    constructor(settings: Settings) {
      const { timeWindow, groupId, ban = -1, continueExceeding, exponentialBackoff } = settings
      // The plugin turns text that it cannot read into undefined.
      const fixedMs = typeof timeWindow === 'function' ? undefined : msOf('timeWindow', timeWindow)
      if (fixedMs === 0) warnings.noWindow('timeWindow')
      this.#settings = settings
      this.#scope = scopeOf(settings)
      this.#varies = !fixedMs || Boolean(groupId)
      this.#exact = ban >= 0 || Boolean(continueExceeding || exponentialBackoff)
      if (groupId && this.#exact) exactGroups.add(groupId)
    }

    incr(key: string, callback: FastifyCallback, timeWindow: number, max: number): void {
      this.#answer(this.#count, key, callback, timeWindow, max)
    }

    read(key: string, callback: FastifyCallback, timeWindow: number, max: number): void {
      this.#answer(read, key, callback, timeWindow, max)
    }

    decr(key: string, callback: FastifyCallback, timeWindow: number, max: number): void {
      this.#answer(refund, key, callback, timeWindow, max)
    }

    child(settings: Settings): Store {
      return new Store(settings)
    }

    #answer(action: Action, key: string, callback: FastifyCallback, timeWindow: unknown, max: unknown): void {
      try {
        action(idOf(this.#scope + key), this.#policyOf(timeWindow, max)).then(
          (count) => callback(null, { current: count.hits, ttl: limiters.msUntil(count.resetAt) }),
          callback,
        )
      } catch (error) {
        // With `skipOnError`, the plugin lets the request pass and says nothing.
        callback(warnings.mayBeSwallowed('@fastify/rate-limit', error as Error))
      }
    }

    #policyOf(timeWindow: unknown, max: unknown): Policy {
      const [windowMs, limit] = [msOf('timeWindow', timeWindow), limitOf('max', max)]
      if (windowMs === 0) warnings.noWindow('timeWindow')
      // A limit of 0 would admit nothing, and so open no window.
      const countsAll = this.#exact || limit === 0 || exactGroups.has(this.#settings.groupId)
      return { windowMs, varies: this.#varies, limit, countsAll }
    }

    readonly #count: Action = async (id, policy) => {
      const count = await hits.add(id, policy)
      const excess = count.hits - policy.limit!
      const after = excess > 0 ? this.#waitAfter(excess, count.resetAt, policy.windowMs) : 0
      if (after === 0) return count
      await despiteOutage(hits.reset(id, policy, { after }))
      return { hits: count.hits, resetAt: limiters.now() + after }
    }

    /** How long from now a window ends that has just denied a request. 0 if its end stands. */
    #waitAfter(excess: number, resetAt: number, windowMs: number): number {
      const { continueExceeding, exponentialBackoff } = this.#settings
      if (windowMs === 0) return 0
      if (continueExceeding) return windowMs
      if (exponentialBackoff) return Math.min(windowMs * 2 ** (excess - 1), CENTURY_MS)
      return limiters.outlasts(resetAt, windowMs) ? windowMs : 0
    }
  }
}

/** Which requests share a count. JSON shows where it ends, so no key can pass for a route. */
function scopeOf({ routeInfo, groupId, max }: Settings): string {
  if (!routeInfo) return '[]'
  if (groupId) return JSON.stringify({ groupId })
  // Those of `rateLimit()` and `createRateLimit()` have an empty route. Only `max` tells them apart in every process.
  if (routeInfo.url === undefined) return JSON.stringify([typeof max === 'number' ? max : null])
  return JSON.stringify([routeInfo.method, routeInfo.url])
}
