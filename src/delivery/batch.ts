import type { Amount } from '../base/amounts.js'
import type { PlainId } from '../base/count.js'
import { meterAmountOf, type SqlMeter } from '../base/meter-rows.js'
import type { Count } from '../base/tally.js'

/** Stands in for a shard number: the counts are for the counter's leaderboards. */
export const BOARD = -1
/** Likewise: they are for the history of a counter whose totals are elsewhere. */
export const HISTORY = -2
/** Likewise: their counter had no definition when they were made, so they have yet to be split into the others. */
export const PARKED = -3
/** Enough for the slots of a Cluster, and after them for the tables of a database. */
export const LAST_PARTITION = 1_000_000
/** The partitions below this are those of a store of keys. */
export const SLOT_PARTITIONS = 16_384

/** What delivery knows of a counter. Its destination knows more. */
export interface CounterInfo {
  /** Tells it from the other counters of its engine or journal. Below 4,096. */
  readonly index: number
  /** What a journal stores to make it again. */
  readonly definition: {
    readonly name: string
    readonly distinct?: boolean
    readonly windows?: unknown
    readonly sql?: object
  }
  /** Until that ends, `definition` and all that follows from it are provisional, and its counts are `PARKED`. */
  readonly awaitsDefinition?: boolean
  readonly shards: number
  /** How many of the destination's keys one count writes, if more than one. */
  readonly keysPerCount?: number
  /** Whether its history is a delivery of its own, as `HISTORY`. Its totals then have no minute. */
  readonly historyApart?: boolean
  /** The minute of the group that a count of this minute joins. */
  historyMinute(minute: number): number
  /** The same for its leaderboards. Undefined if it has none. */
  boardMinute(minute: number): number | undefined
}

/** What an outbox holds that the destination does not have yet. */
export interface Backlog {
  keys: number
  bytes: number
}

/** Counts that differ only in their ids. */
export interface Group<C = CounterInfo> {
  readonly counter: C
  /** The epoch minute they were made in; 0 where that does not matter. */
  readonly minute: number
  readonly shard: number
}

export interface Part<C = CounterInfo> extends Group<C> {
  readonly ids: PlainId[]
  readonly deltas: Count[]
}

/** All that is counted for one id in one shard, whatever the minute. */
export interface Key<C = CounterInfo> {
  readonly counter: C
  readonly shard: number
  readonly id: PlainId
}

/** Where a batch stands in its chain. */
export interface Numbers {
  readonly writer: string
  readonly partition: number
  readonly seq: number
  /** That of the markers which it is meant for. Missing in journals of format 1. */
  incarnation?: string
  /** The server that it was numbered for. On a Cluster no other applies it, unless as a replay. Null in some journals of 1.1. */
  serverId?: string | null
  /** The `Lookout`'s when it was numbered. It is not journaled, since a dead writer has watched nothing. */
  era?: number
  /** The batch it follows. It changes only to step over batches that are lost for good. */
  after: number
  /** The size of all that the writer had counted in this partition before it, and with it. */
  countedBefore: number
  counted: number
}

/** What a batch is cut from. */
export interface Content<C = CounterInfo> {
  /** A count that is handed back leaves a 0 in its place, since the destination names counts by their places. */
  readonly parts: Part<C>[]
  /** No later than the arrival of anything in this batch or a later one, counts that are tried again aside. */
  since: number
  /** When the counts that it tries again first arrived; Infinity if it has none. */
  readonly heldSince: number
}

export interface Batch<C = CounterInfo> extends Numbers, Content<C> {
  /** How many ids it was cut with, and what they are charged. */
  readonly size: number
  readonly bytes: number
  /** Sends that may have applied it: those under way, unanswered or successful. */
  doubts: number
  /** When it was last acknowledged. An open batch that has this is being replayed. */
  acknowledgedAt: number | undefined
}

/** One count, as an error lists it. */
export function amountOf({ definition }: Pick<CounterInfo, 'definition'>, id: PlainId, delta: Count): Amount {
  if (typeof delta === 'object') return meterAmountOf(definition.name, definition.sql as SqlMeter, id, delta)
  return { kind: 'counter', name: definition.name, id: String(id), amount: Number(delta) }
}

/** Whether an error lists these counts. Those for boards and history only repeat a total's, and distinct counts have no amounts. */
export function hasAmounts({ counter, shard }: Group): boolean {
  return shard !== BOARD && shard !== HISTORY && !counter.definition.distinct
}

/** What batches add to totals, for an error's `counts`. */
export function* amountsOf(contents: Iterable<{ parts: readonly Part[] }>): Generator<Amount> {
  for (const { parts } of contents) {
    for (const { counter, ids, deltas } of parts.filter(hasAmounts))
      for (let i = 0; i < ids.length; i++) if (deltas[i] !== 0) yield amountOf(counter, ids[i], deltas[i])
  }
}

/** The groups that a count of this minute joins. */
export function groupsOf(counter: CounterInfo, minute: number): Group[] {
  if (counter.awaitsDefinition) return [{ counter, minute, shard: PARKED }]
  const groups = [{ counter, minute: counter.historyMinute(minute), shard: counter.historyApart ? HISTORY : 0 }]
  const boardMinute = counter.boardMinute(minute)
  if (counter.historyApart) groups.unshift({ counter, minute: 0, shard: 0 })
  if (boardMinute !== undefined) groups.push({ counter, minute: boardMinute, shard: BOARD })
  return groups
}

/** Tells groups apart as a Map key. Small for the counters that have no time, which keeps their lookups quick. */
export function groupKey(counter: CounterInfo, minute: number, shard: number): number {
  return (minute * 4096 + counter.index) * 2048 + shard - PARKED
}
