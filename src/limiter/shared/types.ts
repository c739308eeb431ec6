import type { Duration } from '../../base/duration.js'
import type { Id } from '../../base/id.js'

export interface LimiterOptions {
  /** Units for each id and window, across all threads and processes. */
  limit: number
  /** A window opens with an id's first take and lasts this long. Give either this or `resets`. */
  per?: Duration
  /** Windows follow the calendar instead, as a plan's quota does. */
  resets?: 'minute' | 'hour' | 'day' | 'month'
  /** Of `resets`. Default 'UTC'. */
  timeZone?: string
  /** With `per`, a token bucket of this size: any span T admits at most burst + limit × T / per. */
  burst?: number
  /** While the store is away: each process enforces the limit by itself, allows all, or denies all. Default 'local'. */
  fallback?: 'local' | 'allow' | 'deny'
  /** false: the store decides every take, however hot the id, so `remaining` is always exact. Default true. */
  lease?: boolean
}

export interface Decision {
  allowed: boolean
  limit: number
  /** Exact while one process uses the id. Otherwise it can be off by what is out on lease. */
  remaining: number
  /** 0 if allowed. Infinity for a cost that can never fit. */
  retryAfterMs: number
  /** Epoch milliseconds at which the window ends, or the bucket is full. */
  resetAt: number
  /** `fallback` decided, not the store. */
  degraded: boolean
}

export interface TakeOptions {
  /** All or nothing. Default 1. */
  cost?: number
  /** This id's own limit, as for a customer's plan. */
  limit?: number
}

/**
 * Unless `degraded`, it never admits more than the limit, net of refunds. A failover, a `reset` or a lowered limit can
 * add what docs/limits.md states. A denial uses nothing up.
 */
export interface Limiter {
  readonly name: string
  /** `per` in milliseconds. Undefined with `resets`. */
  readonly perMs: number | undefined
  /** Never rejects for an outage. With `wait`, a thread's callers queue in order for up to that long before a denial. */
  take(id: Id, options?: TakeOptions & { wait?: Duration; signal?: AbortSignal }): Promise<Decision>
  /** Synchronous, or undefined when the store must be asked: `limiter.takeLocal(id) ?? (await limiter.take(id))`. */
  takeLocal(id: Id, options?: TakeOptions): Decision | undefined
  /** Whether `take` would be allowed, and what remains now. It takes nothing. */
  get(id: Id, options?: TakeOptions): Promise<Decision>
  /** Gives units back to the current window, never more than were admitted in it. Default 1. */
  refund(id: Id, units?: number): Promise<void>
  /** Starts the id afresh, as after a correct password. Other processes follow within a second. */
  reset(id: Id): Promise<void>
}

export interface LimiterStats {
  /** Takes that were allowed. */
  allowed: number
  denied: number
  /** Those of either kind that `fallback` decided. */
  degraded: number
  /** Those that their thread decided from shared memory. */
  local: number
  /** Ids that have a lease or a remembered denial now. */
  leases: number
}
