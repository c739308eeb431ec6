import type { HotlaneError } from '../../base/errors.js'
import type { Session } from '../../redis/connection.js'
import type { Attempt } from '../../delivery/batch.js'

/** What the counters need of Redis or of the embedded store. Keys and amounts are text by now. */
export interface CounterStore {
  /** Whether it can forget what it has acknowledged, so that batches are worth keeping. */
  readonly forgetful: boolean
  nodeOf(slot: number): StoreNode | undefined
  /** Calls `watcher` whenever a node comes or goes, or slots move. */
  watch(watcher: () => void): void
  /** Why a slot cannot be reached. Undefined while it can, and until that is known. */
  outage(slot?: number): HotlaneError | undefined
  /** Whether a failure will last until somebody mends its cause, such as a lack of memory or rights. */
  isLasting(error: HotlaneError): boolean
  /**
   * One try. Undefined if the batch may not follow the marker. It rejects with STORE_UNAVAILABLE or STORE_REJECTED
   * only if nothing was applied.
   */
  apply(slot: number, plan: Plan): Promise<Reply | undefined>
  readMarker(slot: number, markers: string, writer: string): Promise<Marker>
  /** Whether it is certain that none of the keys exists. */
  lacks(slot: number, keys: string[]): Promise<boolean>
  read(slot: number, query: Query): Promise<Reading>
  /** The text in a key. If there is none and `offer` is given, that is stored first. */
  settle(slot: number, key: string, offer?: { value: string; ttlMs?: number }): Promise<string | null>
  /** Members with their scores, lowest first. */
  lowest(slot: number, key: string, limit: number): Promise<[member: string, score: number][]>
  /** 0 is lowest. */
  position(slot: number, key: string, member: string): Promise<number | null>
  close(): void
}

export interface StoreNode {
  readonly session: Session | undefined
}

/** A batch, spelled out. `keys[0]` holds the markers; an operation names a key by its place in `keys`, from 1. */
export interface Plan extends Attempt {
  writer: string
  incarnation: string
  /** It applies only if the writer's marker is at `after`, and moves that to `seq`. */
  after: number
  seq: number
  /** The size of all that the writer has counted in this slot, this batch included. */
  counted: number
  keys: string[]
  operations: Operation[]
}

export type Operation = Add | Incr | Once | Put | Remove | Declare | Rank | Rerank

/** A bucket of history: its field, when it may go (0: never), and to trim fields below `before` once that is `slack` on. */
export type BucketSpec = [field: string, expireAtMs: number, before: number, slack: number]

/** From `key` on lie, for each delta, a total and then one hash for each entry of `history`. */
export interface Adds {
  key: number
  deltas: string[]
  ttlMs?: number
  history?: BucketSpec[]
}

/** Where a counter's highest shard count is kept: a hash, and the field in it. */
export type ShardsRef = [key: number, name: string]

/** Batched counts, from the batch's `part` with this index. No answers. A delta of '0' is passed over. */
export interface Add extends Adds {
  op: 'add'
  part: number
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

export interface Put {
  op: 'put'
  key: number
  value: string
  ifAbsent: boolean
  shards: ShardsRef
  ttlMs?: number
}

/** Answers with the highest shard count. */
export interface Remove {
  op: 'remove'
  key: number
  count: number
  shards: ShardsRef
}

/** Raises the highest shard count. */
export interface Declare {
  op: 'declare'
  shards: ShardsRef
  count: number
  answer: boolean
}

/** Adds to scores, on one board for each of `expiries` (0: never). A member whose score comes to 0 is removed. */
export interface Rank {
  op: 'rank'
  part: number
  key: number
  members: string[]
  deltas: string[]
  expiries: number[]
}

/** Sets a member's score in `count` keys; '0' removes it. */
export interface Rerank {
  op: 'rerank'
  key: number
  count: number
  member: string
  score: string
  /** It is part of a `delete`. */
  removal: boolean
}

/** The first character of an answer. A figure or the store's complaint may follow. */
export const Answer = { YES: '+', NO: '-', SHARDED: '~', REFUSED: '!', HANDED_BACK: '<' } as const

/** What became of a batch, now or when it was first applied. */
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
  /** How far this process's clock is ahead of the store's, as far as the round trip proves it. */
  skewMs?: number
}

export interface Marker {
  /** Changes whenever the store loses all markers at once. */
  incarnation: string
  seq: number
  counted: number
}

export interface Query {
  writer: string
  markers: string
  /** The hash of shard counts, and the counter's field in it. */
  shardCounts: string
  name: string
  keys: string[]
  /** Per key: the fields to read of a hash, or none to read a string. Left out if all are strings. */
  fields?: string[][]
}

/** Taken in one step, so the marker says exactly which batches the values include. */
export interface Reading {
  /** The writer's last batch, and whether the store left some of that unapplied. */
  seq: number
  handedBack: boolean
  shards: number
  /** Per key. Null stands for a missing value, and `Answer.REFUSED` before a complaint for a key of the wrong type. */
  values: (string | null | (string | null)[])[]
}

/** A marker older than this may be pruned, so nothing may be sent again after as long. */
export const MARKER_LIFETIME_MS = 7 * 86_400_000
