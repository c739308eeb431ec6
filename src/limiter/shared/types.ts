import type { Instant } from '../../base/calendar.js'
import type { Duration } from '../../base/duration.js'
import type { Id } from '../../base/id.js'

export interface LimiterOptions {
  /** Units for each id and window, across all threads and processes. Infinity allows everything, and still counts. */
  limit: number
  /** A window opens with an id's first take and lasts this long. Give either this or `resets`. */
  per?: Duration
  /** Windows follow the calendar instead, as a plan's quota does. A week begins on Monday. */
  resets?: 'minute' | 'hour' | 'day' | 'week' | 'month'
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
  /** All or nothing. 0 takes nothing, and is allowed unless the id is overdrawn. Default 1. */
  cost?: number
  /** This id's own limit, as for a customer's plan. It may be Infinity. */
  limit?: number
  /** With `resets`: windows turn at this instant's time, weekday or day of the month. The 31st becomes a shorter month's last day. */
  anchor?: Instant
  /** In a fixed `per` window: how long the window lasts if this take opens it. A running window stands. */
  per?: Duration
}

/** One of the takes of `engine.takeAll`. */
export interface Take extends TakeOptions {
  limiter: Limiter
  id: Id
}

export interface Decisions {
  allowed: boolean
  /** The longest among the limits that denied. */
  retryAfterMs: number
  /** In order. Each can be settled. After a denial, each says whether its own limit had room. */
  decisions: Decision[]
}

/**
 * Unless `degraded`, it never admits more than the limit, net of refunds and overruns. A failover, a `reset` or a lowered limit can
 * add what docs/limits.md states. A denial uses nothing up.
 */
export interface Limiter {
  readonly name: string
  /** `per` in milliseconds. Undefined with `resets`. */
  readonly perMs: number | undefined
  /** The size of the bucket. Undefined for a window. */
  readonly burst: number | undefined
  /** Never rejects for an outage. With `wait`, a thread's callers queue in order for up to that long before a denial. */
  take(id: Id, options?: TakeOptions & { wait?: Duration; signal?: AbortSignal }): Promise<Decision>
  /** Synchronous, or undefined when the store must be asked: `limiter.takeLocal(id) ?? (await limiter.take(id))`. */
  takeLocal(id: Id, options?: TakeOptions): Decision | undefined
  /** Whether `take` would be allowed, and what remains now. It takes nothing. */
  get(id: Id, options?: TakeOptions): Promise<Decision>
  /**
   * Replaces an allowed take's cost with the true one, once; a second call does nothing. Less goes back to the window
   * that was charged, and to no other. More is always charged, to the current window, even past the limit.
   * It takes the decision itself, on the thread that got it, and refuses a copy. A denial settles nothing, and a
   * degraded decision settles with the fallback. It rejects if the store is needed and is away.
   */
  settle(decision: Decision, cost: number): Promise<void>
  /** Gives units back to the current window, never more than were admitted in it. Default 1. */
  refund(id: Id, units?: number): Promise<void>
  /**
   * Starts the id afresh, as after a correct password. Other processes follow within a second.
   * With `after`, a running `per` window keeps its count and ends that long from now, be that sooner or later.
   */
  reset(id: Id, options?: { after?: Duration }): Promise<void>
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
