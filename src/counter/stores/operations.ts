// A batch, or a request of awaited writes, as a store of keys applies it. `keys[0]` holds the markers; an operation names a key by its place, from 1.

export type Operation = Add | AddMembers | Incr | Once | Put | Remove | Declare | Rank | Unrank

/**
 * A bucket of history: its field, when it may go (0: never), and to trim fields below `before` once that is `slack` on.
 * `raisedAt` is the epoch second at which, as far as the writer knows, the counter's retention last rose.
 */
export type BucketSpec = [field: string, expireAtMs: number, before: number, slack: number, raisedAt: number]

/** From `key` on lie, for each delta, a total and then one hash for each entry of `history`. */
export interface Adds {
  key: number
  deltas: string[]
  ttlMs?: number
  history?: BucketSpec[]
  /** The totals are elsewhere, and their keys are not written. */
  historyOnly?: true
  board?: BoardRef
  /** The boards of windows that an awaited write moves too, for the ids of `board`. */
  windows?: WindowsRef
}

/** From `key` on lies one window's board for each of `expiries`. */
export interface WindowsRef {
  key: number
  expiries: number[]
}

/** An all-time board that moves with the totals. From `key` on lie the board, its state, its stale ids and the shard counts. */
export interface BoardRef {
  key: number
  name: string
  /** One for each total. */
  ids: string[]
  /** The totals are those of single shards. */
  partial?: true
}

/** Where a counter's highest shard count is kept: a hash, and the field in it. */
export type ShardsRef = [key: number, name: string]

/** Batched counts, from the batch's `part` with this index. No answers. A delta of '0' is passed over. */
interface Add extends Adds {
  op: 'add'
  part: number
}

/**
 * The same for a distinct count: each delta is the size of one id's list of `members`. From `key` on lie `stride` keys for
 * each id: its HyperLogLog and then, if there are `buckets`, its index and one HyperLogLog for each of them.
 */
export interface AddMembers extends Add {
  members: string[][]
  /** An expiry of 0 is never. */
  buckets: [name: string, expireAtMs: number][]
  stride: number
}

/** Answers each with `Answer.YES` or `Answer.NO` and the total, or `Answer.SHARDED` if there is more to it. */
export interface Incr extends Adds {
  op: 'incr'
  shards: ShardsRef
  bounds?: [min: number, max: number]
}

/** Adds each delta unless its fingerprint is in one of the three sets from `sets[i]` on. */
export interface Once extends Adds {
  op: 'once'
  fingerprints: string[]
  sets: number[]
  windowMs: number
}

interface Put {
  op: 'put'
  key: number
  value: string
  ifAbsent: boolean
  shards: ShardsRef
  ttlMs?: number
  board?: BoardRef
}

/** Answers with the highest shard count. */
interface Remove {
  op: 'remove'
  key: number
  count: number
  shards: ShardsRef
  /** The second key is the index of a distinct count's buckets, which go too. */
  indexed?: true
  board?: BoardRef
}

/** Raises the highest shard count. */
interface Declare {
  op: 'declare'
  shards: ShardsRef
  count: number
  /** The part of the batch whose counts call for it. Without one it is a command, and is answered. */
  part?: number
}

/** Adds to scores on the boards of windows. A member whose score comes to 0 is removed. */
interface Rank extends WindowsRef {
  op: 'rank'
  part: number
  members: string[]
  deltas: string[]
}

/** Takes a member off `count` windows' boards. */
interface Unrank {
  op: 'unrank'
  key: number
  count: number
  member: string
}

/** Starts the answer to a command that is handed back, and the stored form of a reply that hands anything back. */
export const HANDED_BACK = '<'

/** The complaint for a key that its node does not have, or not with all that belongs to it. */
export const MOVED = 'MOVED'

/** What became of a batch or a request, now or when it was first applied. */
export interface Reply {
  answers?: string[]
  /** Counts that are lost for good. */
  refusals?: [key: number, delta: string, complaint: string][]
  /** Counts that are handed back. Only the first entries have a complaint. */
  back?: [part: number, from: number, to: number, complaint: string][]
  /** None of it was applied. */
  cancelled?: true
  /** Why the script broke off, with an unknown share of the batch applied. */
  fault?: string
}
