// What the counters' client and their service say to each other. A counter is named by its place among the definitions.
import type { Unit } from '../../base/calendar.js'
import type { PlainId } from '../../base/count.js'
import type { FlushMessage } from '../../base/diagnostics.js'
import type { Duration } from '../../base/duration.js'
import type { PlainError } from '../../base/errors.js'
import type { Folder } from '../../delivery/shared/folder.js'
import type { Thread } from '../../runtime/shared/contract.js'
import type { ArenaMemory } from './arena.js'
import type { Ticket } from './commands.js'
import type { Stores, Window } from './definition.js'
import type { RefusedAmount, Settled } from './types.js'
import type { Rows } from './write-log.js'

/** The counters' part of an engine's handle. */
export interface CounterMemory {
  /** Names this engine's batches in the store, and its journal. */
  writer: string
  prefix: string
  arena: ArenaMemory
  folder: Folder | undefined
  stores: Stores
}

/** Epoch milliseconds, or ISO 8601 text that has yet to be read. */
export type When = number | string

/** From one edge to another, or the last so many milliseconds. */
export type Span = { from: When; to: When } | { lastMs: number }

export interface EntriesPage {
  ids: string[]
  counts: number[]
  /** Where to go on from. Undefined after the last page. */
  next: unknown
}

export interface RefusedFilter {
  name?: string
  id?: string
}

export interface RefusedPage {
  amounts: RefusedAmount[]
  /** Where to go on from. Undefined after the last page. */
  next: string | undefined
}

export type SettledQuestion = [beforeMs: number, waitMs: number | undefined, ignore: string[]]

type Call<Args extends unknown[], Result> = (thread: Thread, counter: number, ...args: Args) => Promise<Result>

export type FlushNotice = Omit<FlushMessage, 'error'> & { error: PlainError | undefined }

export interface CounterCalls {
  /** Starts or stops the notices. */
  watchFlushes(thread: Thread<FlushNotice>, wanted: boolean): void
  flush(thread: Thread): Promise<void>
  settled(thread: Thread, question: SettledQuestion): Promise<Settled>
  listRefused(thread: Thread, filter: RefusedFilter, after: string | undefined): Promise<RefusedPage>
  retryRefused(thread: Thread, filter: RefusedFilter): Promise<{ applied: number; left: number }>
  discardRefused(thread: Thread, filter: RefusedFilter): Promise<number>
  get: Call<[id: string], number>
  getMany: Call<[ids: string[]], number[]>
  incrNow: Call<[id: PlainId, by: number], number>
  tryIncr: Call<[id: PlainId, by: number, bounds: [number, number]], { applied: boolean; value: number }>
  set: Call<[id: PlainId, value: number, ifAbsent: boolean], boolean>
  delete: Call<[id: PlainId], void>
  deleteMany: Call<[ids: string[]], void>
  entries: Call<[prefix: string, from: unknown], EntriesPage>
  record: Call<
    [id: PlainId, eventId: string, by: number, at: When | undefined, backfill: boolean, allowJournal: boolean],
    'counted' | 'duplicate' | 'journaled'
  >
  series: Call<[id: string, span: Span, unit: Unit], { startMs: number; label: string; count: number }[]>
  sum: Call<[id: string, span: Span], number>
  shortenRetention: Call<[], void>
  top: Call<[limit: number, window: Window | undefined, at: When | undefined], { id: string; count: number }[]>
  topOfLast: Call<[limit: number, last: Duration], { id: string; count: number }[]>
  rank: Call<[id: string, window: Window | undefined, at: When | undefined], number | null>
}

/** These go to the same service. */
export interface DistinctCalls {
  countMembers: Call<[ids: string[], span: Span | undefined], number>
  memberSeries: CounterCalls['series']
  deleteMembers: Call<[id: string], void>
}

export interface MeterCalls {
  recordRow: Call<
    [id: string, fingerprint: string, tally: string, allowJournal: boolean],
    'counted' | 'duplicate' | 'journaled'
  >
  getRow: Call<[id: string], Record<string, number | string | Date | null>>
}

/** Lets a thread call these servers itself. They lack none of the process's writes, for as long as the epoch lasts. */
export interface Clearance {
  epoch: number
  serverIds: string[]
  era: number | undefined
  sharded: boolean
}

/** Writes that a thread leaves to the service thread. */
export interface HandOver {
  rows: Rows
  /** The places of the events that may go to the journal. */
  journalable: number[]
  /** Their request's, if the thread has tried it. Unless it is `inDoubt`, the store has turned it away. */
  ticket?: Ticket
  inDoubt?: boolean
}

/** For a thread that has a connection of its own. */
export interface DirectCalls {
  clearance(thread: Thread, log: SharedArrayBuffer): Clearance
  finish(thread: Thread, handOver: HandOver): Promise<(string | PlainError)[]>
}
