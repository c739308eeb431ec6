import type { Calendar } from '../../base/calendar.js'
import type { PlainId } from '../../base/count.js'
import type { HotlaneError } from '../../base/errors.js'
import type { BatchLimit } from '../../delivery/batch-size.js'
import type { Batch, Group, Part } from '../../delivery/batch.js'
import type { Attempt, Destination, Marker, Node, Outcome } from '../../delivery/destination.js'
import type { Fate, JournalStore } from '../../delivery/journal/context.js'
import { isSqlName } from '../../sql/shared/target.js'
import type { Definition } from '../shared/definition.js'
import type { CounterKeys, Keyspace } from './keys.js'
import { SQL_PARTITION } from './sql/own-tables.js'
import type { SqlCounterStore } from './sql/store.js'
import type {
  CounterStore,
  JournaledStore,
  Page,
  Query,
  Reading,
  RowReading,
  WriteOutcome,
  WriteRequest,
} from './store.js'

/**
 * An engine's two stores as one. The totals of counters with the `sql` option are further partitions, and all else stays
 * in the store of keys. Each partition has its own lane, so neither store waits for the other.
 */
export class SplitCounterStore implements CounterStore {
  readonly forgetful = true
  readonly space: Keyspace
  readonly registry: CounterStore['registry']
  readonly registers: CounterStore['registers']
  readonly boardState: CounterStore['boardState']
  readonly sketches: CounterStore['sketches']
  readonly routes: Destination['routes']
  readonly journalStore: JournalStore
  readonly refused: CounterStore['refused']
  readonly #keys: CounterStore
  readonly #sql: SqlCounterStore

  constructor(keys: CounterStore, sql: SqlCounterStore) {
    this.#keys = keys
    this.#sql = sql
    this.space = keys.space
    this.registry = keys.registry
    this.registers = [...(keys.registers ?? []), ...sql.registers]
    this.boardState = keys.boardState
    this.sketches = keys.sketches
    this.routes = keys.routes
    this.refused = sql.refused
    this.journalStore = keys.journalStore ? both(keys.journalStore, sql) : sql
  }

  partitionOf(counter: CounterKeys, shard: number, id: PlainId): number {
    return counter.definition.sql && shard === 0
      ? this.#sql.partitionOf(counter)
      : this.#keys.partitionOf(counter, shard, id)
  }

  apply(batch: Batch, attempt: Attempt): Promise<Outcome | undefined> {
    return this.#of(batch.partition).apply(batch, attempt)
  }

  slotOf(counter: CounterKeys, shard: number, id: PlainId): number {
    return counter.definition.sql && shard === 0 ? this.#sql.slotOf(counter) : this.#keys.slotOf(counter, shard, id)
  }

  write(request: WriteRequest): Promise<WriteOutcome | undefined> {
    return (request.ticket.slot >= SQL_PARTITION ? this.#sql : this.#keys).write(request)
  }

  neverEvicts(slot: number): boolean {
    return slot < SQL_PARTITION && this.#keys.neverEvicts?.(slot) === true
  }

  serverIds(): string[] {
    return this.#keys.serverIds?.() ?? []
  }

  readMarker(partition: number, writer: string): Promise<Marker> {
    return this.#of(partition).readMarker(partition, writer)
  }

  async fence(partition: number, writer: string, nowMs: number): Promise<void> {
    await this.#of(partition).fence?.(partition, writer, nowMs)
  }

  homes(): number[] {
    return [...(this.#keys.homes?.() ?? []), SQL_PARTITION]
  }

  async confirm(partition: number, timeoutMs: number): Promise<boolean | undefined> {
    return this.#of(partition).confirm?.(partition, timeoutMs)
  }

  prepare(batch: { partition: number; parts: readonly Group[] }): Promise<unknown> | undefined {
    return this.#of(batch.partition).prepare?.(batch)
  }

  async lacks(partition: number, parts: Part[]): Promise<boolean> {
    return (await this.#of(partition).lacks?.(partition, parts)) ?? false
  }

  nodeOf(partition: number): Node | undefined {
    return this.#of(partition).nodeOf(partition)
  }

  batchLimitOf(partition: number): BatchLimit | undefined {
    return this.#of(partition).batchLimitOf?.(partition)
  }

  describeLoss(partition: number, size: number): string | undefined {
    return this.#of(partition).describeLoss?.(partition, size)
  }

  watch(watcher: () => void): void {
    this.#keys.watch(watcher)
    this.#sql.watch(watcher)
  }

  outage(partition?: number): HotlaneError | undefined {
    return partition === undefined ? (this.#keys.outage() ?? this.#sql.outage()) : this.#of(partition).outage(partition)
  }

  narrow(names: string[]): JournaledStore {
    return names.length > 1 ? this : isSqlName(names[0]) ? this.#sql : this.#keys
  }

  mayHaveTotals(partition: number, counter: CounterKeys): boolean {
    return counter.definition.sql ? partition === this.#sql.partitionOf(counter) : partition < SQL_PARTITION
  }

  ready(definitions: readonly Definition[]): Promise<void> {
    return this.#sql.ready(definitions.flatMap(({ sql }) => sql ?? []))
  }

  read(partition: number, query: Query): Promise<Reading | undefined> {
    if (partition < SQL_PARTITION) return this.#keys.read(partition, query)
    return this.#sql.read(query.counter, query.ids, query.writer)
  }

  readRow(meter: CounterKeys, id: string, writer: string): Promise<RowReading> {
    return this.#sql.readRow(meter, id, writer)
  }

  servers(): string | undefined {
    return this.#keys.servers()
  }

  calendarOf(counter: CounterKeys): Promise<Calendar> {
    return this.#keys.calendarOf(counter)
  }

  lowest(partition: number, key: string, limit: number): Promise<[string, number][]> {
    return this.#keys.lowest(partition, key, limit)
  }

  position(partition: number, key: string, member: string): Promise<number | null> {
    return this.#keys.position(partition, key, member)
  }

  scores(partition: number, key: string, members: string[]): Promise<(number | null)[]> {
    return this.#keys.scores(partition, key, members)
  }

  scanMembers(partition: number, key: string, cursor: unknown): Promise<Page<[string, number]>> {
    return this.#keys.scanMembers(partition, key, cursor)
  }

  scanKeys(pieces: string[], cursor: unknown): Promise<Page<string>> {
    return this.#keys.scanKeys(pieces, cursor)
  }

  scanRows(counter: CounterKeys, cursor: unknown): Promise<Page<[string, string | null]>> {
    return this.#sql.scanRows(counter, cursor as string | undefined)
  }

  values(keys: string[]): Promise<(string | null)[]> {
    return this.#keys.values(keys)
  }

  mayHaveShards(counter: CounterKeys): Promise<boolean> {
    return this.#keys.mayHaveShards(counter)
  }

  close(): void {
    this.#keys.close()
    this.#sql.close()
  }

  #of(partition: number): Destination {
    return partition >= SQL_PARTITION ? this.#sql : this.#keys
  }
}

/** An age needs only one clock. An adopter must win a log in both stores, so an owner that wins it in either has it. */
function both(first: JournalStore, second: JournalStore): JournalStore {
  return {
    time: () => first.time(),
    async fateOf(writer, epoch, offer) {
      const ask = (store: JournalStore): Promise<Fate | undefined> => store.fateOf(writer, epoch, offer)
      if (offer !== 'void') return (await ask(first)) === 'void' ? 'void' : ask(second)
      return Promise.any([first, second].map(ask)).catch(({ errors }: AggregateError) =>
        Promise.reject(errors[0] as Error),
      )
    },
  }
}
