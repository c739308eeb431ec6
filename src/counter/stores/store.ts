import type { Calendar } from '../../base/calendar.js'
import type { PlainId } from '../../base/count.js'
import type { HotlaneError } from '../../base/errors.js'
import type { Tally } from '../../base/tally.js'
import type { Destination, Outcome } from '../../delivery/destination.js'
import type { JournalStore } from '../../delivery/journal/context.js'
import type { Command, Ticket } from '../shared/commands.js'
import type { Definition } from '../shared/definition.js'
import type { BoardState } from './board-state.js'
import type { RefusedFilter, RefusedPage } from '../shared/protocol.js'
import type { CounterKeys, Keyspace } from './keys.js'
import type { Register } from './register.js'

/** What a journal's counts need of their store. */
export interface JournaledStore extends Destination {
  readonly space: Keyspace
  /** For a store that outlives this process. */
  readonly journalStore?: JournalStore
  /** Likewise: where writers keep their watermarks. One for each store that it is made of. */
  readonly registers?: readonly Register[]
}

export interface WriteRequest {
  readonly ticket: Ticket
  readonly commands: readonly Command<CounterKeys>[]
  /** The store had acknowledged it, so a command that is put off would be lost. */
  readonly replay?: boolean
}

export interface WriteOutcome {
  /** For each command: text that starts with an `Answer`, or why it was not applied. STORE_UNAVAILABLE is worth another try. */
  answers: readonly (string | HotlaneError)[]
  /** What went wrong beside the totals, as in a key of history. */
  dropped: Outcome['dropped']
}

/** What awaited writes need of a store. A receipt is read as a marker is, with its slot for a partition. */
export interface WriteStore extends Pick<
  Destination,
  'readMarker' | 'prepare' | 'lacks' | 'nodeOf' | 'outage' | 'routes' | 'forgetful' | 'describeLoss'
> {
  slotOf(counter: CounterKeys, shard: number, id: PlainId): number
  /**
   * Applies the commands and writes their receipt, in one step. If the receipt is that of this request, it only repeats
   * the outcome. It resolves to undefined if the request may not follow the receipt. It tries once, on the server of
   * `nodeOf`. Unless it rejects with OUTCOME_UNKNOWN, a rejection means that nothing was applied.
   */
  write(request: WriteRequest): Promise<WriteOutcome | undefined>
  /** Whether the slot's server is known to keep every key that has no expiry. */
  neverEvicts?(slot: number): boolean
  /** For a store that threads can call themselves: the servers that are up and can be told apart. */
  serverIds?(): string[]
}

/** What a read of several keys needs, to tell that a failover has cut it in two. */
export interface Servers {
  /** Changes whenever another server takes over some keys, and is undefined meanwhile. */
  servers(): string | undefined
}

/** What reading totals and history needs of a store. */
export interface TotalStore extends Servers, Pick<Destination, 'partitionOf'> {
  /** Undefined if the partition has turned out not to be that of the keys. */
  read(partition: number, query: Query): Promise<Reading | undefined>
  /** For a store that can have meters. */
  readRow?(meter: CounterKeys, id: string, writer: string): Promise<RowReading>
}

/** What reading leaderboards needs. */
export interface BoardStore extends Pick<Destination, 'partitionOf' | 'nodeOf' | 'outage'> {
  /** The calendar of the counter's history. It throws if that is not in the counter's own zone. */
  calendarOf(counter: CounterKeys): Promise<Calendar>
  /** Members with their scores, lowest first. */
  lowest(partition: number, key: string, limit: number): Promise<[member: string, score: number][]>
  /** 0 is lowest. */
  position(partition: number, key: string, member: string): Promise<number | null>
  /** Null for a member that the key lacks. */
  scores(partition: number, key: string, members: string[]): Promise<(number | null)[]>
  scanMembers(partition: number, key: string, cursor: unknown): Promise<Page<[member: string, score: number]>>
}

/** What listing a counter's ids needs. */
export interface ScanStore extends Servers {
  readonly space: Keyspace
  /** For a store that other processes use too. */
  readonly registry?: CounterRegistry
  /** Of the keys that consist of these pieces, with any text between them. */
  scanKeys(pieces: string[], cursor: unknown): Promise<Page<string>>
  /** For a store with counters in SQL: each row's id and value. A test engine's keeps them in keys instead. */
  scanRows?(counter: CounterKeys, cursor: unknown): Promise<Page<[id: string, value: string | null]>>
  /** Null for a key that is missing, or holds no text. */
  values(keys: string[]): Promise<(string | null)[]>
  /** False only if no process has used the counter with shards. */
  mayHaveShards(counter: CounterKeys): Promise<boolean>
}

/** All that the counter service is given. Each of its parts takes only the interface that it needs. */
export interface CounterStore extends JournaledStore, WriteStore, TotalStore, BoardStore, ScanStore {
  readonly sketches: SketchStore
  /** For one that is made of several: the part of it that a journal calls by these names. */
  narrow?(names: string[]): JournaledStore
  /** Likewise: whether the partition belongs to the part that has this counter's totals. */
  mayHaveTotals?(partition: number, counter: CounterKeys): boolean
  /** For one that can tell whether it will take these counters. It rejects if not. */
  ready?(definitions: readonly Definition[]): Promise<void>
  /** For a store that sets aside what its rows refuse. */
  readonly refused?: RefusedStore
  readonly boardState?: BoardState
  close(): void
}

/** What reading distinct counts needs of a store. */
export interface SketchStore {
  /** How many members these keys have together. */
  count(keys: Iterable<SketchKey>): Promise<number>
  /** Whether it gives each member the register and the rank that `markOf` does. */
  hashesAlike(): Promise<boolean>
}

export interface SketchKey {
  key: string
  slot: number
}

/** The definitions that the processes of one store have given. */
export interface CounterRegistry {
  /** Takes this process's definitions, as a list that only grows, and reports those that others contradict. */
  announce(definitions: readonly Definition[]): void
  /** For every name, the latest definition that was given with options, or else the name alone. */
  latest(): Promise<Definition[]>
  /** What a counter that is opened without options is to count by. */
  borrow(own: Definition): Promise<Definition>
  /** Forgets every retention of a name but the one that this process has announced. */
  shorten(name: string): Promise<void>
}

export interface RefusedStore {
  /** The size of the amounts that were set aside and have since been lost. */
  readonly lostCounts: number
  /** Runs each transaction of a retry, for whoever must know which totals may change. */
  around: <T>(name: string, ids: PlainId[], write: () => Promise<T>) => Promise<T>
  list(filter: RefusedFilter, after?: string): Promise<RefusedPage>
  retry(filter: RefusedFilter): Promise<{ applied: number; left: number }>
  discard(filter: RefusedFilter): Promise<number>
  /** For the end of an engine, whose last batch may have been the like for which another engine's unlike waits. */
  tryOnceMore(): Promise<void>
}

/** One step of a scan, which begins with no cursor. A scan has all that was there throughout, some of it perhaps twice. */
export interface Page<T> {
  items: T[]
  /** The cursor, which is plain data. Undefined at the end. */
  next: unknown
}

export interface Query {
  writer: string
  /** The counter's. */
  name: string
  counter: CounterKeys
  ids: PlainId[]
  /** Per id: its key. */
  keys: string[]
  /** Per key: its slot. */
  slots: number[]
  /** Per key: the fields to read of a hash, or none to read a string. Left out if all are strings. */
  fields?: string[][]
}

/** Taken in one step, so the marker says exactly which batches the values include. */
export interface Reading {
  /** The writer's last batch, and whether the store left some of that unapplied. */
  seq: number
  handedBack: boolean
  shards: number
  /** Per key, where a store has its own spelling of an id, as a row has 7 for '007'. */
  spellings?: (string | undefined)[]
  /** Per key. Null stands for a missing value, `MOVED` for a key that is elsewhere, and `Answer.REFUSED` comes before a complaint. */
  values: (string | null | (string | null)[] | HotlaneError)[]
}

/** The same for one row of a meter. */
export interface RowReading extends Pick<Reading, 'seq' | 'handedBack'> {
  row: Tally
  /** For each maximum, whether its column is a timestamp. Undefined where there are no columns to say. */
  areDates?: boolean[]
}
