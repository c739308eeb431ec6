import type { PlainId } from '../../../base/count.js'
import { MINUTE_MS } from '../../../base/duration.js'
import { hasCode, HotlaneError, messageOf } from '../../../base/errors.js'
import { type Batch, LAST_PARTITION } from '../../../delivery/batch.js'
import type { Attempt, Destination, Marker, Node, Outcome } from '../../../delivery/destination.js'
import type { Fate, JournalStore } from '../../../delivery/journal/context.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import type { Database } from '../../../sql/database.js'
import { isRefusal, Refusal } from '../../../sql/link.js'
import type { SqlColumn } from '../../shared/definition.js'
import type { SqlStats } from '../../shared/types.js'
import { type CounterKeys, Keyspace } from '../keys.js'
import type { Page, Reading } from '../store.js'
import { TransactionSize } from './batch-size.js'
import { Catalog } from './catalog.js'
import { OwnTables } from './own-tables.js'
import { outcomeOf } from './receipt.js'
import { RowWaits } from './row-waits.js'
import { pageOfRows } from './rows.js'
import { Totals } from './totals.js'
import { Transaction, type TransactionContext } from './transaction.js'

/** The database is one partition, and lies past every slot of a Cluster. */
export const SQL_PARTITION = LAST_PARTITION

const PRUNE_MS = MINUTE_MS
const MAX_READ_BACKOFF_MS = 100

/** Totals in the application's own rows. A batch is one transaction, and a marker is a row of hotlane's own table. */
export class SqlCounterStore implements Destination, JournalStore {
  readonly forgetful = true
  readonly journalStore: JournalStore = this
  readonly space: Keyspace
  readonly #context: TransactionContext
  readonly #database: Database
  readonly #totals: Totals
  readonly #node: { session: Node['session']; pooled: true } = { session: undefined, pooled: true }
  readonly #figures = { transactions: 0, rollbacks: 0, handedBack: 0 }
  #pruneAt = -Infinity

  constructor(context: ServiceContext, database: Database) {
    const { clock, prefix, timeoutMs } = context
    const catalog = new Catalog(clock)
    const [waits, size] = [new RowWaits(clock, timeoutMs), new TransactionSize()]
    this.space = new Keyspace(prefix, false)
    this.#context = { ...context, catalog, waits, size, uneven: new Set(), totals: this.#figures }
    this.#database = database
    this.#totals = new Totals(database, catalog, clock)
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

  partitionOf(): number {
    return SQL_PARTITION
  }

  nodeOf(): Node {
    return this.#node
  }

  watch(watcher: () => void): void {
    this.#database.watch(watcher)
  }

  outage(): HotlaneError | undefined {
    return this.#database.failure
  }

  batchLimitOf(): TransactionSize {
    return this.#context.size
  }

  describeLoss(_: number, size: number): string {
    const { place } = this.#database.target
    return `after a failover, a restore or the loss of its markers, ${place} lacks up to ${size} counts that were sent`
  }

  async apply(batch: Batch<CounterKeys>, attempt: Attempt): Promise<Outcome | undefined> {
    this.#database.wrote()
    const receipt = await this.#write((own) => new Transaction(this.#context, own, batch, attempt).run())
    if (receipt === undefined) return undefined
    const outcome = outcomeOf(receipt)
    this.#figures.transactions++
    for (const { from, to } of outcome.handedBack) this.#figures.handedBack += to - from
    if (this.#context.clock.now() >= this.#pruneAt) void this.#prune()
    return outcome
  }

  readMarker(_: number, writer: string): Promise<Marker> {
    return this.#write((own) => own.readMarker(writer, this.#context.clock.uniqueId()))
  }

  read(counter: CounterKeys, ids: PlainId[], writer: string): Promise<Reading> {
    return this.#persist((deadline) => this.#totals.read(counter, ids, writer, deadline))
  }

  scanRows({ definition }: CounterKeys, after: string | undefined): Promise<Page<[string, string | null]>> {
    const { catalog } = this.#context
    return this.#persist(() => this.#database.read((link) => pageOfRows(link, catalog, definition.sql!, after)))
  }

  /** Tries again for `timeoutMs`, through an outage or a migration. */
  async #persist<T>(read: (deadline: number) => Promise<T>): Promise<T> {
    const { clock, timeoutMs, catalog } = this.#context
    const deadline = clock.now() + timeoutMs
    let cause = `${this.#database.target.place} did not answer in ${timeoutMs} ms`
    const late = (): Error => new HotlaneError('STORE_UNAVAILABLE', cause)
    for (let tries = 0; clock.now() < deadline; await clock.sleep(clock.backoffMs(tries++, MAX_READ_BACKOFF_MS))) {
      try {
        return await clock.within(read(deadline), deadline - clock.now(), late)
      } catch (error) {
        if (error instanceof Refusal) catalog.forget()
        if (!passes(error) && !hasCode(error, 'STORE_UNAVAILABLE') && !hasCode(error, 'OUTCOME_UNKNOWN')) throw error
        cause = messageOf(error)
      }
    }
    throw late()
  }

  /** Resolves once the database answers, and rejects if it cannot take one of these counters. */
  async ready(columns: SqlColumn[]): Promise<void> {
    const { catalog, clock } = this.#context
    await this.#database.connected()
    catalog.forget()
    await this.#write(async (own) => {
      await own.readMarker('', clock.uniqueId())
      for (const given of columns) await catalog.shapeOf(own.link, given)
    })
  }

  time(): Promise<number> {
    return this.#database.write((link) => new OwnTables(link).time())
  }

  async fateOf(writer: string, epoch: number, offer?: Fate): Promise<Fate | undefined> {
    const fate = await this.#write((own) => own.note(`void:${writer}:${epoch}`, offer))
    return fate === undefined || fate === 'adopted' ? fate : 'void'
  }

  fence(_: number, writer: string): Promise<void> {
    return this.#write((own) => own.fence(writer))
  }

  async #write<T>(task: (own: OwnTables) => Promise<T>): Promise<T> {
    const { catalog } = this.#context
    try {
      return await this.#database.write(async (link) => {
        await catalog.requireOwnTables(link)
        return task(new OwnTables(link))
      })
    } catch (error) {
      if (error instanceof Refusal) catalog.forget()
      throw passes(error) ? new HotlaneError('STORE_UNAVAILABLE', error.message) : error
    }
  }

  /** Only an engine that writes prunes, so an idle one lets the database sleep. Batches get their turns in between. */
  async #prune(): Promise<void> {
    const { clock, report } = this.#context
    this.#pruneAt = Infinity
    try {
      while (await this.#write((own) => own.prune()));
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
