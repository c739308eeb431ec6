import type { Clock } from '../base/clock.js'
import type { PlainId } from '../base/count.js'
import { HotlaneError } from '../base/errors.js'
import type { BatchLimit } from './batch-size.js'
import type { Batch, CounterInfo, Group, Part } from './batch.js'
import type { Event, Events } from './events.js'
import type { Lookout } from './lookout.js'

/**
 * Where counts go. A partition is the part of it that one step can change: a server, a Cluster's node or slot, a table.
 * In each partition it keeps a marker for every writer, which is the number of that writer's last batch.
 *
 * test/delivery/contract.test.js holds every destination to these rules.
 */
export interface Destination {
  partitionOf(counter: CounterInfo, shard: number, id: PlainId): number
  /**
   * Applies the batch and moves its writer's marker to it, in one step, and only if the marker is at its predecessor
   * and of its incarnation. If the predecessor handed something back or dropped it, the attempt must also have `heard`.
   *
   * It resolves to the outcome, which the marker keeps for as long as it is at this batch; to an empty one if the
   * marker is past it; and to undefined if the batch may not follow. It tries once, on the server of
   * `nodeOf`. Unless it rejects with
   * OUTCOME_UNKNOWN, a rejection means that nothing was applied.
   */
  apply(batch: Batch, attempt: Attempt): Promise<Outcome | undefined>
  readMarker(partition: number, writer: string): Promise<Marker>
  /**
   * Shuts a writer out of a partition, for as long as a marker lasts. From then on `apply` rejects that writer's batches
   * with `Fenced`, unless the attempt is `adopted`. `nowMs` is the store's time. A destination that a journal can outlive has this.
   */
  fence?(partition: number, writer: string, nowMs: number): Promise<void>
  /** One partition of each server, whose fence covers all that this process would now send there. */
  homes?(): number[]
  /**
   * Whether the partition's replicas confirm, within `timeoutMs`, all that it has acknowledged. Undefined if it has none,
   * or cannot be asked. It never rejects.
   */
  confirm?(partition: number, timeoutMs: number): Promise<boolean | undefined>

  /** Resolves once the batch can be applied without a further question, so that batches leave in order. */
  prepare?(batch: { partition: number; parts: readonly Group[] }): Promise<unknown> | undefined
  /** Whether it has nothing at all that these counts write to, which proves that it lacks them. */
  lacks?(partition: number, parts: Part[]): Promise<boolean>
  /** For a partition whose batches are best of another size than those for a store of keys. */
  batchLimitOf?(partition: number): BatchLimit | undefined
  /** Its own words for having forgotten counts of this size. */
  describeLoss?(partition: number, size: number): string | undefined

  /** For a destination whose keys can move from one partition to another. */
  readonly routes?: Routes
  /** Whether it can forget what it has acknowledged, so that batches are worth keeping for a replay. */
  readonly forgetful: boolean
  /** The server that has the partition now. */
  nodeOf(partition: number): Node | undefined
  /** Calls `watcher` whenever a node comes or goes, or partitions move. */
  watch(watcher: () => void): void
  /** Why a partition, or some partition, cannot be reached. Undefined while it can, and until that is known. */
  outage(partition?: number): HotlaneError | undefined
}

export interface Routes {
  /** The partitions for which `partitionOf` would now give other answers, if it were renewed. */
  outdated(): Set<number>
  /** Brings it up to date for one partition's keys. */
  renew(partition: number): void
  /** For a Cluster, where keys can move from one server to another. It covers every partition but a database's. */
  readonly lookout?: Lookout
}

export interface Node {
  /** Undefined while it is down. A new object after every reconnect, and a new `serverId` after a restart. */
  readonly session: { readonly serverId: string } | undefined
  /** Another server may take its place within one session, as behind a connection pooler. */
  readonly pooled?: boolean
}

export interface Marker {
  /** Changes whenever the partition loses all its markers at once, as to an eviction. */
  incarnation: string
  /** 0 if the writer has none. */
  seq: number
  /** That batch's `counted`, less what it handed back. */
  counted: number
}

/** What one send of a batch says besides its content. */
export interface Attempt {
  /** The batch comes from another writer's journal, so that writer's fence does not stop it. */
  adopted?: boolean
  /** The writer has taken back, for good, whatever the batch before it handed back. */
  heard: boolean
  /** A caller waits for this batch or a later one, so handing everything back serves better than a refusal. */
  awaited: boolean
  /** It is too large for the link, or meant for another server. Unless it has been applied, all is to be handed back unsent. */
  cancel: boolean
  /** It was acknowledged before, and is being replayed. So it must not be cancelled. */
  orphaned: boolean
}

/** What a destination did with a batch. */
export interface Outcome {
  cancelled: boolean
  /** Counts that it did not apply and may take later, by their places in the batch. Those that are `due` need no pause first. */
  handedBack: readonly { part: number; from: number; to: number; reason: HotlaneError | undefined; due?: true }[]
  /** Counts that it will never take. */
  dropped: readonly { size: number; reason: HotlaneError }[]
  /** Counts that it did not apply, and has kept for a later try of its own. Each reason lists those of one counter. */
  setAside?: readonly { size: number; reason: HotlaneError }[]
}

/** The destination's answer to a writer whose journal another engine has adopted. */
export class Fenced extends HotlaneError {
  constructor() {
    super('STORE_UNAVAILABLE', "another engine has adopted this one's journal")
  }
}

/** A marker older than this may be pruned, so nothing may be sent again after as long. */
export const MARKER_LIFETIME_MS = 7 * 86_400_000

/** Whether a failure lasts until somebody mends its cause, such as a lack of memory or rights. */
export function isLasting({ code }: HotlaneError): boolean {
  return code !== 'STORE_UNAVAILABLE' && code !== 'OUTCOME_UNKNOWN' && code !== 'CLOSED'
}

export interface BatchObserver {
  /** A send is about to begin, and waits for the promise if there is one. */
  sending?(batch: Batch): Promise<unknown> | undefined
  /** A send has ended, which began at `sentAt` by `Clock.now`. It is not called for one that was turned away. */
  sent(batch: Batch, sentAt: number, result: Outcome | HotlaneError): void
  /** The batch will not be sent again, whatever became of its last send. */
  abandoned?(batch: Batch): void
  /** The destination has forgotten something, or may have. */
  forgotten?(): void
  /** Called once for each batch, however often it was sent. */
  applied(batch: Batch, outcome: Outcome): void
}

/** What the outboxes of one engine share. */
export interface DeliveryContext {
  clock: Clock
  destination: Destination
  timeoutMs: number
  report: (error: unknown) => void
  /** Figures for `stats`. */
  totals: { batches: number; writes: number; retries: number; replays: number; lostCounts: number }
  observer?: BatchObserver
  /** Sends a journaled event as an ordinary `record`, and releases it once the destination has dealt with it. */
  record?: (event: Event, events: Events) => void
  /** Ends a counter's `awaitsDefinition`. It is tried again until it does, unless it rejects with COUNTS_LOST. */
  define?: (counter: CounterInfo) => Promise<unknown>
}
