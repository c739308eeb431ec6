import type { PlainId } from '../../../base/count.js'
import { MINUTE_MS } from '../../../base/duration.js'
import { hasCode, HotlaneError, messageOf } from '../../../base/errors.js'
import { isMeter } from '../../../base/meter-rows.js'
import { tallyIn } from '../../shared/commands.js'
import type { Batch } from '../../../delivery/batch.js'
import type { Attempt, Destination, Marker, Node, Outcome } from '../../../delivery/destination.js'
import type { Fate, JournalStore } from '../../../delivery/journal/context.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import type { Database } from '../../../sql/database.js'
import { isRefusal, Refusal } from '../../../sql/link.js'
import type { SqlTarget } from '../../shared/definition.js'
import type { SqlStats } from '../../shared/types.js'
import { type CounterKeys, Keyspace } from '../keys.js'
import type { Page, Reading, RowReading, WriteOutcome, WriteRequest } from '../store.js'
import type { TransactionSize } from './batch-size.js'
import { Catalog } from './catalog.js'
import { OwnTables, SQL_PARTITION } from './own-tables.js'
import { outcomeOf } from './receipt.js'
import { RefusedTable, type Tables } from './refused-table.js'
import { RefusedAmounts } from './refused.js'
import { SqlRegister } from './register.js'
import { pageOfRows } from './rows.js'
import type { WriterContext } from './table-job.js'
import { TableState } from './table-state.js'
import { Totals } from './totals.js'
import { Transaction, type Work } from './transaction.js'
import { Turns } from './turns.js'
import { newWrite, writesOf } from './write.js'

const PRUNE_MS = MINUTE_MS
const MAX_READ_BACKOFF_MS = 100

/**
 * Totals in the application's own rows. A batch is one transaction, and a marker is a row of hotlane's own table. Each table
 * is a partition with a node of its own, and so has its own lane, queue and batch size.
 */
export class SqlCounterStore implements Destination, JournalStore {
  readonly forgetful = true
  readonly journalStore: JournalStore = this
  readonly space: Keyspace
  readonly refused: RefusedAmounts
  readonly registers: readonly SqlRegister[]
  readonly #context: WriterContext
  readonly #turns: Turns
  readonly #database: Database
  readonly #totals: Totals
  readonly #node: { session: Node['session']; pooled: true } = { session: undefined, pooled: true }
  /** By partition. An adopted batch keeps the number that its writer gave its table, so some have no table here. */
  readonly #partitions = new Map<number, { node: Node; state: TableState }>()
  /** The partition of each table, by its name and that of its id; and the same by counter, which is asked for each count. */
  readonly #tables = new Map<string, number>()
  readonly #homes = new WeakMap<SqlTarget, number>()
  readonly #figures = { transactions: 0, rollbacks: 0, handedBack: 0 }
  #pruneAt = -Infinity

  constructor(context: ServiceContext, database: Database) {
    const { clock, prefix } = context
    const catalog = new Catalog(clock)
    this.space = new Keyspace(prefix, false)
    this.#context = { ...context, catalog, totals: this.#figures }
    this.#database = database
    this.#turns = new Turns(database, clock)
    this.#totals = new Totals(this.#turns, catalog, clock)
    this.refused = new RefusedAmounts(this.#context, {
      stateOf: (target) => this.#stateOf(target),
      write: (state, task) => this.#write(state?.partition, task),
      persist: (task) => this.#persist(task),
    })
    this.registers = [
      new SqlRegister(
        prefix,
        (task) => this.#turns.run('write', undefined, task),
        (task) => this.#write(undefined, ({ own }) => task(own.link)),
      ),
    ]
    const changed = (): void => {
      if (!database.session) catalog.forget()
      // A marker and its rows share every transaction, so it never matters which server this is.
      this.#node.session = database.session && { serverId: 'sql' }
    }
    database.watch(changed)
    changed()
  }

  get stats(): SqlStats {
    return { connected: this.#node.session !== undefined, ...this.#figures }
  }

  partitionOf({ definition }: CounterKeys): number {
    return this.#homeOf(definition.sql!)
  }

  slotOf(counter: CounterKeys): number {
    return this.partitionOf(counter)
  }

  nodeOf(partition: number): Node {
    return this.#partition(partition).node
  }

  watch(watcher: () => void): void {
    this.#database.watch(watcher)
  }

  outage(): HotlaneError | undefined {
    return this.#database.failure
  }

  batchLimitOf(partition: number): TransactionSize {
    return this.#partition(partition).state.size
  }

  describeLoss(_: number, size: number): string {
    const { place } = this.#database.target
    return `after a failover, a restore or the loss of its markers, ${place} lacks up to ${size} counts that were sent`
  }

  apply(batch: Batch<CounterKeys>, attempt: Attempt): Promise<Outcome | undefined> {
    return this.#transact({ ...batch, writes: writesOf(batch.parts) }, batch.parts, attempt)
  }

  write({ ticket, commands, replay = false }: WriteRequest): Promise<WriteOutcome | undefined> {
    const writes = commands.map(({ counter, id, action }) => newWrite(counter, id, action, tallyIn(action) ?? 0))
    const numbers = { ...ticket, writer: ticket.sender, partition: ticket.slot, counted: 0, countedBefore: 0 }
    const attempt = { heard: true, awaited: true, cancel: false, orphaned: replay }
    return this.#transact({ ...numbers, size: writes.length, writes }, commands, attempt)
  }

  async #transact(
    batch: Work,
    groups: readonly { counter: CounterKeys }[],
    attempt: Attempt,
  ): Promise<(Outcome & WriteOutcome) | undefined> {
    this.#database.wrote()
    const counters = new Set(groups.map(({ counter }) => counter))
    const [first] = counters
    const state = counters.size > 0 ? this.#stateOf(first.definition.sql!) : this.#partition(batch.partition).state
    const receipt = await this.#write(state.partition, async (tables) => {
      const transaction = new Transaction(this.#context, tables, state, batch, attempt)
      const text = await transaction.run()
      if (transaction.mayRetry) for (const counter of counters) this.refused.stir(counter)
      return text
    })
    if (receipt === undefined) return undefined
    const outcome = outcomeOf(receipt)
    this.#figures.transactions++
    for (const { from, to } of outcome.handedBack) this.#figures.handedBack += to - from
    if (this.#context.clock.now() >= this.#pruneAt) void this.#prune()
    return outcome
  }

  readMarker(partition: number, writer: string): Promise<Marker> {
    return this.#write(partition, ({ own }) => own.readMarker(writer, partition, this.#context.clock.uniqueId()))
  }

  read(counter: CounterKeys, ids: PlainId[], writer: string): Promise<Reading> {
    const chain = { writer, partition: this.partitionOf(counter) }
    return this.#read((deadline) => this.#totals.read(counter, ids, chain, deadline))
  }

  readRow(meter: CounterKeys, id: string, writer: string): Promise<RowReading> {
    const chain = { writer, partition: this.partitionOf(meter) }
    return this.#read((deadline) => this.#totals.readRow(meter, id, chain, deadline))
  }

  scanRows(counter: CounterKeys, after: string | undefined): Promise<Page<[string, string | null]>> {
    const [{ catalog }, given] = [this.#context, counter.definition.sql!]
    return this.#read(() =>
      this.#turns.run('read', this.#homeOf(given), (link) => pageOfRows(link, catalog, given, after)),
    )
  }

  /** Resolves once the database answers, and rejects if it cannot take one of these counters. */
  async ready(columns: SqlTarget[]): Promise<void> {
    const { catalog, clock } = this.#context
    await this.#database.connected()
    catalog.forget()
    await this.#write(undefined, async ({ own }) => {
      await own.readMarker('', SQL_PARTITION, clock.uniqueId())
      for (const given of columns) await catalog.shapeOf(own.link, given)
    })
  }

  time(): Promise<number> {
    return this.#turns.run('write', undefined, (link) => new OwnTables(link).time())
  }

  async fateOf(writer: string, epoch: number, offer?: Fate): Promise<Fate | undefined> {
    const fate = await this.#write(undefined, ({ own }) => own.note(`void:${writer}:${epoch}`, offer))
    return fate === undefined || fate === 'adopted' ? fate : 'void'
  }

  fence(_: number, writer: string): Promise<void> {
    return this.#write(undefined, ({ own }) => own.fence(writer))
  }

  close(): void {
    this.refused.close()
  }

  #homeOf(given: SqlTarget): number {
    let partition = this.#homes.get(given)
    if (partition !== undefined) return partition
    // Two meters may give one column different roles or decimals, so each has a partition to itself.
    const table = JSON.stringify(isMeter(given) ? given : [given.table, given.id ?? 'id'])
    partition = this.#tables.get(table) ?? SQL_PARTITION + this.#tables.size + 1
    this.#tables.set(table, partition)
    this.#homes.set(given, partition)
    return partition
  }

  #stateOf(given: SqlTarget): TableState {
    return this.#partition(this.#homeOf(given)).state
  }

  #partition(partition: number): { node: Node; state: TableState } {
    if (!this.#partitions.has(partition)) {
      const state = new TableState(partition, this.#context.clock, this.#context.timeoutMs)
      // The outbox bounds what is in flight for each node, and one table's batches must not use up another's share.
      this.#partitions.set(partition, { node: Object.create(this.#node) as Node, state })
    }
    return this.#partitions.get(partition)!
  }

  #read<T>(read: (deadline: number) => Promise<T>): Promise<T> {
    const { clock } = this.#context
    return this.#persist((deadline, late) => clock.within(read(deadline), deadline - clock.now(), late))
  }

  /** Tries again for `timeoutMs`, through an outage or a migration. */
  async #persist<T>(task: (deadline: number, late: () => Error) => Promise<T>): Promise<T> {
    const { clock, timeoutMs } = this.#context
    const deadline = clock.now() + timeoutMs
    let cause = `${this.#database.target.place} did not answer in ${timeoutMs} ms`
    const late = (): Error => new HotlaneError('STORE_UNAVAILABLE', cause)
    for (let tries = 0; clock.now() < deadline; await clock.sleep(clock.backoffMs(tries++, MAX_READ_BACKOFF_MS))) {
      try {
        return await task(deadline, late)
      } catch (error) {
        this.#learn(error)
        if (!passes(error) && !hasCode(error, 'STORE_UNAVAILABLE') && !hasCode(error, 'OUTCOME_UNKNOWN')) throw error
        cause = messageOf(error)
      }
    }
    throw late()
  }

  /** Runs the task in the turn of a table's partition, or of none. */
  async #write<T>(partition: number | undefined, task: (tables: Tables) => Promise<T>): Promise<T> {
    const { catalog, prefix } = this.#context
    try {
      return await this.#turns.run('write', partition, async (link) => {
        await catalog.requireOwnTables(link)
        const refused = new RefusedTable(link, prefix, await catalog.hasRefusedTable(link))
        return task({ own: new OwnTables(link), refused })
      })
    } catch (error) {
      this.#learn(error)
      throw passes(error) || isRefusal(error, 'too large')
        ? new HotlaneError('STORE_UNAVAILABLE', error.message)
        : error
    }
  }

  /** A lock says nothing of the schema, and one locked table must not have all the others looked up again and again. */
  #learn(error: unknown): void {
    if (error instanceof Refusal && error.reason !== 'locked') this.#context.catalog.forget()
  }

  /** Only an engine that writes prunes, so an idle one lets the database sleep. Batches get their turns in between. */
  async #prune(): Promise<void> {
    const { clock, report } = this.#context
    this.#pruneAt = Infinity
    try {
      while (await this.#write(undefined, ({ own }) => own.prune()));
      await this.refused.prune()
    } catch (error) {
      if (!(error instanceof HotlaneError) || error.code === 'STORE_REJECTED') report(error)
    }
    this.#pruneAt = clock.now() + PRUNE_MS
  }
}

/** The next try looks the tables up again: it makes hotlane's own, and names any other that is missing. */
function passes(error: unknown): error is Refusal {
  return isRefusal(error, 'locked', 'conflict', 'no table')
}
