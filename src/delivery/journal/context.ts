import type { PlainId } from '../../base/count.js'
import type { Count, Tally } from '../../base/tally.js'
import type { CounterInfo } from '../batch.js'
import type { DeliveryContext } from '../destination.js'
import type { Bytes } from '../shared/disk.js'
import type { Machine } from '../shared/folder.js'
import type { EntryOf } from './entries.js'

/** `void`: the log's owner sends its counts without it. `adopted`: another engine sends them from it. */
export type Fate = 'void' | 'adopted'

/** In place of an epoch: it has a fate once an adopter has delivered the counts that it took from the writer. */
export const DELIVERED = -1

/** What a journal asks of the store, besides taking batches. */
export interface JournalStore {
  /** Epoch milliseconds on the clock that prunes markers, to within a round trip and a second or two. */
  time(): Promise<number>
  /**
   * What has become of one epoch of a writer's log. If that is still open, `offer` decides it, for as long as a marker
   * lasts. So of an owner and an adopter that both want the log's counts, only the first gets them.
   */
  fateOf(writer: string, epoch: number, offer?: Fate): Promise<Fate | undefined>
}

/** What a journal asks of the counters. Their arena is the memory that threads count into, and may be a file. */
export interface JournalSource {
  /** Whether partitions are a Cluster's slots. A log is of no use to the other kind of store. */
  readonly cluster: boolean
  /** Whether this engine's arena is a file that has every add. */
  readonly mapped: boolean
  /** A generous guess at what `drainedCells` takes in a log. */
  readonly cellBytes: number
  /** How far the cells of this engine's arena have been drained, a page at a time. */
  drainedCells(): Iterable<EntryOf<'cells'>>
  /** From now on no adopter reads this engine's arena. Resolves once all that one may have read is in the outbox. */
  disown(): Promise<void>
  /** Throws if the definition is malformed. */
  parseCounter(definition: object, index: number): CounterInfo
  /** Tells `into` what a dead engine's arena holds, a page at each step. Throws `Corruption`. */
  readArena(file: Bytes, into: ArenaReader): Iterable<void>
}

/** By a cell's place in the page. */
export interface DrainedPage {
  generation: number
  totals: Int32Array
  rows: (Tally | undefined)[]
}

export interface ArenaReader {
  define(index: number, definition: object): void
  /** How far the log says that a page's cells were drained. */
  drained(page: number, generation: number): DrainedPage | undefined
  count(counter: number, minute: number, id: PlainId, delta: Count): void
}

export interface JournalContext extends DeliveryContext, Machine {
  store: JournalStore
  source: JournalSource
  /** Tells the store that a dead writer's counts have all been delivered. If it rejects, the adoption is tried again. */
  retire?: (writer: string) => Promise<unknown>
}
