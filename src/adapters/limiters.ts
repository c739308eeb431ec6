import { checkChoice, checkOptions, checkText, invalid, show } from '../base/check.js'
import { type Clock, systemClock } from '../base/clock.js'
import { hasCode } from '../base/errors.js'
import type { Engine } from '../engine/app/engine.js'
import type { Decision, Limiter, LimiterOptions } from '../limiter/shared/types.js'

export interface RateLimitStoreOptions {
  /** As for `engine.limiter`. Default 'local'. */
  fallback?: LimiterOptions['fallback']
}

/** Leaves room in a limiter's name for what is added to it. */
const MAX_NAME_BYTES = 96
/** The clocks of two processes may differ by this much without one taking the other's window for too long. */
const SKEW_MS = 2000

/** The limiters behind one host's store. */
export class Limiters {
  readonly engine: Engine
  readonly #name: string
  readonly #fallback: LimiterOptions['fallback']
  readonly #known = new Map<string, Limiter>()

  constructor(engine: Engine, name: string, options: RateLimitStoreOptions | undefined) {
    if (typeof engine?.limiter !== 'function') throw invalid('engine', `expected an engine, got ${show(engine)}`)
    const { fallback = 'local' } = checkOptions('options', options, ['fallback'])
    this.engine = engine
    this.#name = checkText('name', name, MAX_NAME_BYTES)
    this.#fallback = checkChoice('fallback', fallback, ['local', 'allow', 'deny'])
  }

  /** Its limit is 1 unless a call gives another. With 'any', each take gives its own `per`, and all share one count. */
  get(role: string, perMs: number | 'any', lease: boolean = true): Limiter {
    const name = `${this.#name}/${role}/${perMs}`
    let limiter = this.#known.get(name)
    if (!limiter) {
      const per = perMs === 'any' ? '1m' : perMs
      limiter = this.engine.limiter(name, { limit: 1, per, fallback: this.#fallback, lease })
      this.#known.set(name, limiter)
    }
    return limiter
  }

  now(): number {
    return nowOf(this.engine)
  }

  msUntil(date: number): number {
    return Math.max(0, date - this.now())
  }

  /** When a client should come back. A denial by `fallback: 'deny'` does not last until its window ends. */
  endOf({ degraded, allowed, retryAfterMs, resetAt }: Decision): number {
    return degraded && !allowed ? Math.min(resetAt, this.now() + retryAfterMs) : resetAt
  }

  /** Whether a window was opened under a longer setting than today's, such as a mistyped one. */
  outlasts(end: number, windowMs: number): boolean {
    return this.msUntil(end) > windowMs + SKEW_MS
  }
}

/** By the clock of an engine or a limiter, which in a test is not the system's. An application's wrapper may have none. */
export function nowOf(owner: Engine | Limiter): number {
  return ((owner as { clock?: Clock }).clock ?? systemClock).date()
}

/** For a refund or reset on a request's way. The fallback has applied it, and the engine has reported the store's trouble. */
export async function despiteOutage(change: Promise<unknown>): Promise<void> {
  try {
    await change
  } catch (error) {
    const codes = ['STORE_UNAVAILABLE', 'OUTCOME_UNKNOWN', 'STORE_REJECTED'] as const
    if (!codes.some((code) => hasCode(error, code))) throw error
  }
}
