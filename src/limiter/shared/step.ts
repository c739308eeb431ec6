import type { Rule } from './rule.js'

/**
 * CHARGE is a take that cannot be denied. RETURN is a refund of one take's units, to the window that they came from.
 * The numbers are those of stores/redis/lua/apply.lua.
 */
export const Kind = { TAKE: 0, GET: 1, REFUND: 2, RESET: 3, LEASE: 4, CHARGE: 5, RETURN: 6 } as const
export type Kind = (typeof Kind)[keyof typeof Kind]

/** All of an id's leases together hold at most one part in this many of what it has not spent; one lease, half that. */
export const LEASED_SHARE = 8
/** A smaller lease would save nothing. So a limit under 64 is never leased, and the last units of any go singly. */
export const LEAST_LEASE = 4
/** How long the store keeps a lease on record. After that, its units count as spent. */
export const LEASE_RECORD_MS = 5000

/** What few steps have. */
export interface Detail {
  /** Epoch milliseconds of an edge of the id's calendar windows. */
  readonly anchor?: number | undefined
  /** The length of a window that this step opens, if not the rule's. */
  readonly perMs?: number | undefined
  /** Of a RETURN. */
  readonly ticket?: Ticket | undefined
  /** Of a RETURN: the units of the take that stay spent. */
  readonly kept?: number | undefined
  /** It is for the fallback alone: the store has failed it, or it settles a take that the fallback decided. */
  readonly degraded?: boolean | undefined
}

/** One thing to do to one id. */
export interface Step extends Detail {
  readonly kind: Kind
  readonly rule: Rule
  readonly id: string
  readonly limit: number
  /** The cost, the refund, the size that the lease should have, or the milliseconds that a RESET leaves the window. */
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

/** Says where units were charged, so that they can go back there and nowhere else. Only the store reads it. */
export interface Ticket {
  /** The name of the window, or of a bucket's run since it was last full. 0 for a window that release 1.1 has written. */
  window: number
  /** A window's end. In a bucket, where the units begin in the queue of all that were spent: see `Account.giveBack`. */
  mark: number
  /** When a bucket was charged, by the store's clock. 0 for a window. */
  chargedAt: number
}

/** An id as a step has left it, and the ticket for the units that the step took or leased. */
export interface Outcome extends Ticket {
  /** Whether the cost fitted, or the old lease was still on record. */
  ok: boolean
  /** New units for the lease. */
  granted: number
  /** Neither spent nor leased. A fraction in a bucket, and below 0 after an overrun or under a lowered limit. */
  free: number
  /** Out on lease, to any process. */
  leased: number
  /** When the store did it, in this process's epoch time. */
  date: number
  /** What was left of the window then. Means nothing for a bucket. */
  endsInMs: number
}
