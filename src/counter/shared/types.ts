import type { Instant } from '../../base/calendar.js'
import type { Amount } from '../../base/amounts.js'
import type { Duration } from '../../base/duration.js'
import type { Id } from '../../base/id.js'
import type { MeterStats } from './meter-types.js'

export type { Instant }

export interface SettledOptions {
  /** Text needs an offset, such as Z. */
  before: Instant
  /** How long to wait for a yes. Default: the engine's `timeout`. */
  wait?: Duration
  /** Writers from `waitingFor` that are known to be dead. */
  ignore?: readonly string[]
}

export interface Settled {
  /** Nobody is waited for, and nothing is set aside. */
  settled: boolean
  /** The engines that may still hold counts from before that time, the longest silent first. */
  waitingFor: { writer: string; host: string; pid: number; lastSeen: Date }[]
  /** How many amounts `engine.refused` has. They do not say when they were counted, so all are included. */
  refused: number
}

export interface CounterOptions {
  /** The key, with * for the id: 'post:*:likes'. Default `${prefix}${name}:*`. A plain integer, so INCR and GET share it. */
  keyPattern?: string
  /**
   * Spread each id over this many keys; a plain GET then sees only the first. Changing the number never
   * changes what `get` returns. Excludes `expireAfter`, `tryIncr` and `set`. Default 1.
   */
  shards?: number
  /** Forget an id this long after its first count reached the store. */
  expireAfter?: Duration
  /** Keep history. Default retention: minutes '2d', hours '90d', days Infinity. */
  rollup?: true | { minute?: Duration; hour?: Duration; day?: Duration }
  /** Rank ids over all time, and per calendar minute, hour or day. Those are kept for 2 hours, 2 days and 35 days. */
  leaderboard?: true | { windows: ('minute' | 'hour' | 'day')[] }
  /** IANA zone of bucket edges. Default 'UTC'. It cannot change once history exists. */
  timeZone?: string
  /** How long `record` remembers an event. Default '24h'. */
  dedupeWindow?: Duration
  /**
   * The total is this column of the application's own row, and only ever changes by `column = column + delta`.
   * NULL counts as 0. `delete` writes 0, and never removes a row.
   * Excludes `keyPattern`, `shards` and `expireAfter`. `rollup` and `leaderboard` go to `redis`, which must be given.
   */
  sql?: {
    /** 'posts' or 'blog.posts'. Names are quoted, so their case is as given. */
    table: string
    column: string
    /** A unique column of an integer, text or uuid type. Default 'id'. */
    id?: string
    /** Counts for an id without a row: set aside with a STORE_REJECTED event, or a new row. Default 'report'. */
    missing?: 'report' | 'insert'
  }
}

export interface Counter {
  /** Batched: synchronous, and waits for no store. `by` is any safe integer. Throws FULL or CLOSED rather than drop a count. */
  incr(id: Id, by?: number): void
  /** `incr`, into the history and windows of another time, as when a log is replayed. */
  incrAt(at: Instant, id: Id, by?: number): void
  /** The fastest path, for an id known in advance. */
  bind(id: Id): { incr(by?: number): void }
  /** If it throws, none is counted. */
  incrMany(
    ids: readonly Id[] | Int32Array | Uint32Array | Float64Array,
    by?: number | readonly number[] | Int32Array,
  ): void
  /** Atomic, in the store; resolves to the new total. Never applied twice. */
  incrNow(id: Id, by?: number): Promise<number>
  /** Like `incrNow`, unless that would cross a bound. Bounds cannot see other processes' batched counts. */
  tryIncr(id: Id, by: number, bounds: { min?: number; max?: number }): Promise<{ applied: boolean; value: number }>
  /**
   * Counts an event once per (counter, id, eventId), from however many processes. Calls in one tick
   * share a round trip. An `at` older than the dedupe window is refused unless `backfill` is set.
   * While the store is away it rejects, or with `allowJournal` resolves once the event is on disk.
   */
  record(
    event: { eventId: string; id: Id; by?: number; at?: Instant },
    options?: { backfill?: boolean; allowJournal?: boolean },
  ): Promise<'counted' | 'duplicate' | 'journaled'>
  /**
   * The store's total plus what this process has not flushed, each count once. `maxAge` allows a
   * remembered answer. A total past 2^53 throws instead of rounding.
   */
  get(id: Id, options?: { maxAge?: Duration }): Promise<number>
  getMany(ids: readonly Id[], options?: { maxAge?: Duration }): Promise<number[]>
  /** Resolves to whether it was written. History is left alone. */
  set(id: Id, value: number, options?: { ifAbsent?: boolean }): Promise<boolean>
  /** Removes the total, history, ranks and this process's pending counts. Another process's may bring the id back. */
  delete(id: Id): Promise<void>
  /** `delete` for each. If it fails some are left, and it can be called again. */
  deleteMany(ids: readonly Id[]): Promise<void>
  /**
   * Every id that has a total, once, in no order. It first flushes, so the totals have all that this process had counted.
   * It misses no id that exists throughout, and rejects where it cannot be sure of that. `prefix` is plain text.
   */
  entries(options?: { prefix?: string; signal?: AbortSignal }): AsyncIterable<{ id: string; count: number }>
  /**
   * [from, to), zero-filled; `label` is local, such as '2026-12-01'. A range that is off the step's
   * edges, or older than its retention, is refused rather than answered short. `last` is rounded up to whole
   * steps, the current one included.
   */
  series(
    id: Id,
    range: ({ from: Instant; to: Instant } | { last: Duration }) & { step: 'minute' | 'hour' | 'day' | 'month' },
  ): Promise<{ start: Date; label: string; count: number }[]>
  /**
   * The count in [from, to), which lie on whole minutes. `last` is rounded up to whole buckets of the finest step that
   * is kept so long, the current one included: '1h' is this minute and the 59 before.
   */
  sum(id: Id, range: { from: Instant; to: Instant } | { last: Duration }): Promise<number>
  /**
   * Highest first; ties in the byte order of their ids. An id whose count is 0 is not ranked. `last` sums two or more
   * of the leaderboard's windows, chosen as in `sum`: exactly, though not as one snapshot of boards that are changing.
   */
  top(limit: number, options?: Board | { last: Duration }): Promise<{ id: string; count: number }[]>
  /**
   * History is kept for the longest `rollup` that any process has given in 30 days. This makes this counter's own hold at
   * once, so that later writes trim to it. A process that still runs with a longer one states that again.
   */
  shortenRetention(): Promise<void>
  /** 1 is first. */
  rank(id: Id, options?: Board): Promise<number | null>
}

/** The calendar window that contains `at` (default now). No window: all time. */
export interface Board {
  window?: 'minute' | 'hour' | 'day'
  at?: Instant
}

export interface DistinctOptions {
  /** The key, with * for the id. Default `${prefix}${name}:*`. A plain HyperLogLog, so PFADD and PFCOUNT share it. */
  keyPattern?: string
  /** Keep one for each hour and day as well. Default retention: hours '2d', days '90d'. */
  rollup?: true | { hour?: Duration; day?: Duration }
  /** IANA zone of bucket edges. Default 'UTC'. It cannot change once history exists. */
  timeZone?: string
}

/** How many different members each id has had, within about 1%. */
export interface Distinct {
  /** Synchronous, and waits for no store. Throws FULL or CLOSED rather than drop a member. */
  add(id: Id, member: Id, options?: { at?: Instant }): void
  /**
   * A member counts once, however many of the ids, hours and days it is in. It includes this process's pending adds.
   * [from, to) lie on whole hours. `last` is rounded up to whole hours, or to days if hours are not kept so long.
   */
  count(ids: Id | readonly Id[], range?: { from: Instant; to: Instant } | { last: Duration }): Promise<number>
  /** The members of each step, by the rules of a counter's `series`. One member can be in many, so they do not add up. */
  series(
    id: Id,
    range: ({ from: Instant; to: Instant } | { last: Duration }) & { step: 'hour' | 'day' | 'month' },
  ): Promise<{ start: Date; label: string; count: number }[]>
  /** Removes the id's members, with its history. Another process's pending members may bring it back. */
  delete(id: Id): Promise<void>
}

export interface CounterStats {
  /** Keys with counts that the store does not have yet. */
  pendingKeys: number
  /** How long the oldest of those counts has waited. */
  oldestPendingMs: number
  /** Counts that the store refused, or forgot for good. Decrements count by their size, and each add to a meter as 1. */
  lostCounts: number
  flush: FlushStats
  journal: JournalStats
  /** By name, for the first 100 counters. */
  byCounter: Record<string, OneCounterStats>
  /** By name, for the first 100 distinct counts. */
  byDistinct: Record<string, DistinctStats>
  /** By name, for the first 100 meters. */
  byMeter: Record<string, MeterStats>
}

export interface DistinctStats {
  /** Members that the store does not have yet. Each is one of `pendingKeys`. */
  pendingMembers: number
  /** Members that the store has taken. Most of a hot id's cannot change its count, and are never sent. */
  sentMembers: number
}

export interface OneCounterStats {
  /** Its share of `pendingKeys`. */
  pendingKeys: number
  /** Its updates that the store has taken: one per id and batch, and one per awaited write. */
  writes: number
  /** The size of its counts that SQL rows have refused, and that this engine has set aside. */
  refused: number
}

export interface FlushStats {
  /** Batches that the store has taken. */
  batches: number
  /** Updates in those batches: one per id and batch, however many adds it sums. */
  writes: number
  /** Sends that failed and were tried again. */
  retries: number
  /** Batches sent again because the store had forgotten them. */
  replays: number
  /** What is charged against `maxPendingBytes`. */
  pendingBytes: number
  /** Pages of the stripes that threads hold. */
  pages: number
}

export interface SqlStats {
  /** False for an engine without `sql`. */
  connected: boolean
  /** Batches that the database has answered. */
  transactions: number
  /** Tries that were undone, as for a lock or a refused row. */
  rollbacks: number
  /** Updates that were put off, since their row was locked or their table could not take them. */
  handedBack: number
}

export interface JournalStats {
  /**
   * What kill -9 would lose. 'mapped': nothing. 'log': about 100 ms of counts.
   * 'off', or 'failed' while the disk refuses writes: what is pending.
   */
  mode: 'off' | 'log' | 'mapped' | 'failed'
  /** The size of this engine's log. */
  bytes: number
  /** Dead processes' journals that this engine has brought into the store. */
  adopted: number
}

/** All that one row has refused, with the latest reason and time. */
export type RefusedAmount = Amount & { reason: string; at: Date }

/** Amounts that a SQL row refused. The transaction that met the refusal kept them in the database, exactly once. */
export interface Refused {
  /** One entry for each counter and id, or meter and row, from every engine with this prefix, in no particular order. */
  list(options?: { name?: string }): AsyncIterable<RefusedAmount>
  /**
   * Applies them again, as after a migration has widened a column. Exactly once, from however many processes.
   * Both figures count entries; one that fits only in part is `left`.
   */
  retry(options?: { name?: string; id?: Id }): Promise<{ applied: number; left: number }>
  /** Resolves to the number of entries. */
  discard(options?: { name?: string; id?: Id }): Promise<number>
}
