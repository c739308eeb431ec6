import type { Rule } from './rule.js'

/** The numbers are those of stores/redis/lua/apply.lua. */
export const Kind = { TAKE: 0, GET: 1, REFUND: 2, RESET: 3, LEASE: 4 } as const
export type Kind = (typeof Kind)[keyof typeof Kind]

/** All of an id's leases together hold at most one part in this many of what it has not spent; one lease, half that. */
export const LEASED_SHARE = 8
/** A smaller lease would save nothing. So a limit under 64 is never leased, and the last units of any go singly. */
export const LEAST_LEASE = 4
/** How long the store keeps a lease on record. After that, its units count as spent. */
export const LEASE_RECORD_MS = 5000

/** One thing to do to one id. */
export interface Step {
  readonly kind: Kind
  readonly rule: Rule
  readonly id: string
  readonly limit: number
  /** The cost, the refund, or the size that the lease should have. */
  readonly units: number
  readonly renewal?: Renewal
}

/**
 * Ends one lease and begins the next. Whatever the old one had beyond `keep` and `giveBack` has been spent.
 *
 * A lease is on record in its window, under a name that is used once. So no units come back twice, or to another
 * window, or after a reset, however late a step arrives.
 */
export interface Renewal {
  /** 0 for none. */
  oldName: number
  newName: number
  /** Threads go on spending these while the step is on its way. */
  keep: number
  giveBack: number
}

/** An id as a step has left it. */
export interface Outcome {
  /** Whether the cost fitted, or the old lease was still on record. */
  ok: boolean
  /** New units for the lease. */
  granted: number
  /** Neither spent nor leased. A fraction in a bucket, and below 0 under a lowered limit. */
  free: number
  /** Out on lease, to any process. */
  leased: number
  /** When the store did it, in this process's epoch time. */
  date: number
  /** What was left of the window then. Means nothing for a bucket. */
  endsInMs: number
}
