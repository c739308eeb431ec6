import { invalid, show } from '../base/check.js'
import type { Engine } from '../engine/app/engine.js'
import { type Count, Hits, type Policy } from './hits.js'
import { idOf } from './ids.js'
import { Limiters, type RateLimitStoreOptions } from './limiters.js'
import { limitOf, msOf } from './settings.js'

export interface ExpressHits {
  totalHits: number
  resetTime: Date
}

export interface ExpressStore {
  readonly prefix: string
  init(options: { windowMs: number; limit: unknown }): void
  increment(key: string): Promise<ExpressHits>
  get(key: string): Promise<ExpressHits>
  decrement(key: string): Promise<void>
  resetKey(key: string): Promise<void>
}

/** For the `store` of express-rate-limit or express-slow-down. Each middleware needs a store, and a name, of its own. */
export function expressRateLimitStore(engine: Engine, name: string, options?: RateLimitStoreOptions): ExpressStore {
  const hits = new Hits(new Limiters(engine, name, options))
  let policy: Policy
  let refusal: unknown
  return {
    // The host tells stores apart by it, when it checks that no request is counted twice.
    prefix: `${name}:`,
    init(given) {
      try {
        policy = policyOf(given.windowMs, given.limit)
      } catch (error) {
        throw (refusal = error)
      }
    },
    increment: async (key) => toExpress(await hits.add(idOf(key), policy)),
    get: async (key) => toExpress(await hits.read(idOf(key), policy)),
    decrement: (key) => hits.takeBack(idOf(key), policy),
    // The host only logs what `init` throws, and would go on to fail or pass every request. It reads this next.
    get resetKey() {
      if (refusal) throw refusal
      return (key: string) => hits.reset(idOf(key), policy)
    },
  }
}

function policyOf(window: unknown, given: unknown): Policy {
  const windowMs = msOf('windowMs', window)
  if (windowMs === 0) throw invalid('windowMs', `expected milliseconds above 0, got ${show(window)}`)
  // The host keeps a function's results to itself. express-slow-down gives 0, and goes by the count.
  const limit = typeof given === 'function' || given instanceof Promise ? 0 : limitOf('limit', given)
  return limit > 0 ? { windowMs, varies: false, limit, countsAll: false } : { windowMs, varies: false, countsAll: true }
}

function toExpress({ hits, resetAt }: Count): ExpressHits {
  return { totalHits: hits, resetTime: new Date(resetAt) }
}
