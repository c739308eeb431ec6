import { show } from '../../../base/check.js'
import { hasCode, HotlaneError } from '../../../base/errors.js'
import type { Batch } from '../../../delivery/batch.js'
import { type Attempt, Fenced } from '../../../delivery/destination.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { isRefusal, Refusal } from '../../../sql/link.js'
import type { CounterKeys } from '../keys.js'
import { HANDED_BACK } from '../operations.js'
import type { TransactionSize } from './batch-size.js'
import type { Catalog } from './catalog.js'
import { ID_KINDS, type Key, keyOf } from './ids.js'
import type { Shape } from './inspect.js'
import type { OwnTables } from './own-tables.js'
import { CANCELLED, receiptOf } from './receipt.js'
import type { RowWaits, Wait } from './row-waits.js'
import { concernsRow, type Round, TableWrites } from './table-writes.js'
import { refusal, type Write, writesOf } from './write.js'

/** What outlasts a transaction. */
export interface TransactionContext extends ServiceContext {
  readonly catalog: Catalog
  readonly waits: RowWaits
  readonly size: TransactionSize
  /** The tables whose last large batch had rows that were busy, missing or refused. */
  readonly uneven: Set<string>
  /** Figures for `stats`. */
  readonly totals: { rollbacks: number }
}

/** For fewer rows, locking first costs less than a try that fails and leaves an error in the server's log. */
const BLIND_FROM = 100
const ISOLATING_MS = 500

/**
 * Applies one batch: hold the writer's marker, write each table, move the marker, commit.
 *
 * It tries the quickest way that may work. When that fails, all is undone and the next try takes more care:
 *
 *   blind       one UPDATE for each table, which gives up at once on a row that is locked
 *   locking     locks the rows that are free, and hands back the writes to the others
 *   isolating   also splits a statement that fails, until it has the one write that is to blame
 *
 * A table that fails as a whole is left out of the next try, and its writes are handed back.
 */
export class Transaction {
  readonly #context: TransactionContext
  readonly #own: OwnTables
  readonly #batch: Batch<CounterKeys>
  readonly #attempt: Attempt
  #care: 'blind' | 'locking' | 'isolating' = 'blind'
  #cancel: boolean
  #writes: Write[] = []
  #tables: TableWrites[] = []
  #wait: Wait | undefined
  /** What the try under way is doing, and to which table. */
  #step: [doing: 'adding' | 'waiting' | 'locking' | 'writing', table: TableWrites] | ['beginning' | 'committing'] = [
    'beginning',
  ]

  constructor(context: TransactionContext, own: OwnTables, batch: Batch<CounterKeys>, attempt: Attempt) {
    this.#context = context
    this.#own = own
    this.#batch = batch
    this.#attempt = attempt
    // A server may end the connection as it refuses a size, and leave no way to cancel in the same attempt.
    this.#cancel = attempt.cancel || (!attempt.orphaned && context.size.rulesOut(batch.size))
  }

  /** Resolves to the batch's receipt, or to undefined if it may not follow the marker. */
  async run(): Promise<string | undefined> {
    if (!this.#cancel) await this.#sort()
    for (;;) {
      try {
        return await this.#try()
      } catch (error) {
        await this.#own.rollBack()
        this.#context.totals.rollbacks++
        this.#learn(error)
      }
    }
  }

  /** Sorts the writes by table, and gives a verdict to those that need no server for it. */
  async #sort(): Promise<void> {
    const startedAt = this.#context.clock.now()
    const tables = new Map<string, TableWrites>()
    this.#writes = writesOf(this.#batch)
    const homes = new Map<CounterKeys, { shape: Shape; table: TableWrites } | HotlaneError>()
    for (const counter of new Set(this.#writes.map((write) => write.counter))) {
      const shape = await this.#shapeOf(counter, startedAt)
      if (shape instanceof HotlaneError) homes.set(counter, shape)
      else {
        const name = shape.table.name + shape.table.id
        if (!tables.has(name)) tables.set(name, new TableWrites(shape))
        homes.set(counter, { shape, table: tables.get(name)! })
      }
    }
    for (const write of this.#writes) {
      const home = homes.get(write.counter)!
      if (home instanceof HotlaneError) write.verdict = home
      else {
        const { idKind } = home.shape.table
        const key = keyOf(write.id, idKind)
        if (key === undefined) write.verdict = refusal(write, `it is not ${ID_KINDS[idKind]}`)
        else home.table.add(write, key, home.shape)
      }
    }
    this.#tables = [...tables.values()].filter(({ rowCount }) => rowCount > 0)
    this.#chooseWait()
  }

  /** The counter's shape, or why its writes must wait. */
  async #shapeOf(counter: CounterKeys, startedAt: number): Promise<Shape | HotlaneError> {
    const [{ catalog }, { link }, given] = [this.#context, this.#own, counter.definition.sql!]
    try {
      const shape = await catalog.shapeOf(link, given)
      const misfits = (write: Write): boolean =>
        write.counter === counter && keyOf(write.id, shape.table.idKind) === undefined
      // A migration may have changed the type, so no count is dropped on old knowledge.
      return this.#writes.some(misfits) ? await catalog.shapeOf(link, given, startedAt) : shape
    } catch (error) {
      if (!hasCode(error, 'STORE_REJECTED') || !link.open) throw error
      return holdUp(given.table, error)
    }
  }

  #chooseWait(): void {
    const tableOf = (name: string, key: Key): TableWrites | undefined =>
      this.#tables.find((each) => each.table.name === name && each.has(key))
    let urgent: Omit<Wait, 'ms'> | undefined
    for (const { table, entries, rowCount } of this.#tables) {
      const entry = rowCount === 1 && this.#tables.length === 1 ? entries[0] : entries.find(({ write }) => write.action)
      urgent ??= entry && { table: table.name, key: entry.key }
    }
    this.#wait = this.#context.waits.choose((name, key) => tableOf(name, key) !== undefined, urgent)
    const first = this.#wait && tableOf(this.#wait.table, this.#wait.key)
    if (first) this.#tables = [first, ...this.#tables.filter((table) => table !== first)]
  }

  async #try(): Promise<string | undefined> {
    const { writer, incarnation, after, seq, counted, countedBefore } = this.#batch
    this.#step = ['beginning']
    const marker = await this.#own.begin(writer)
    if (marker.fenced && !this.#attempt.adopted) throw new Fenced()
    const unheard = marker.outcome.startsWith(HANDED_BACK) && !this.#attempt.heard
    if (marker.seq !== after || marker.incarnation !== incarnation || unheard) {
      await this.#own.rollBack()
      return marker.seq < seq ? undefined : marker.seq === seq ? marker.outcome : ''
    }
    if (!this.#cancel) await this.#writeTables(marker.nowMs)

    let waiting = 0
    for (const { verdict, delta } of this.#writes) {
      if (typeof verdict !== 'object') continue
      // Its callers were told long ago, and what is tried later would come after later writes.
      if (this.#attempt.overwritten || (this.#attempt.orphaned && this.#batch.commands.length > 0)) throw verdict
      waiting += Math.abs(Number(delta))
    }
    const receipt = this.#cancel ? CANCELLED : receiptOf(this.#writes)
    this.#step = ['committing']
    await this.#own.commit(writer, seq, this.#cancel ? countedBefore : Math.max(counted - waiting, 0), receipt)
    return receipt
  }

  async #writeTables(nowMs: number): Promise<void> {
    const { clock, waits, prefix, uneven } = this.#context
    const { link, syntax } = this.#own
    const [isolating, deadline] = [this.#care === 'isolating', clock.now() + ISOLATING_MS]
    const isLate = (): boolean => clock.now() > deadline
    const round: Round = { own: this.#own, waits, prefix, nowMs, isolating, isLate }
    if (isolating && syntax.checkAtOnce) await link.query(syntax.checkAtOnce)
    for (const [place, table] of this.#tables.entries()) {
      const { name, idIndex } = table.table
      const wait = place === 0 ? this.#wait : undefined
      const isLarge = table.rowCount >= BLIND_FROM
      const mayBeBlind = this.#care === 'blind' && isLarge && idIndex && !wait && !uneven.has(name)
      if (mayBeBlind && syntax.addsBlindly && table.entries.every(({ write }) => !write.action)) {
        this.#step = ['adding', table]
        await table.addBlindly(round)
        continue
      }
      this.#step = ['waiting', table]
      const waitedFor = wait && (await table.waitFor(round, wait))
      this.#step = ['locking', table]
      await table.lock(round, waitedFor)
      this.#step = ['writing', table]
      await table.write(round)
      if (isLarge) uneven[table.wasPlain ? 'delete' : 'add'](name)
    }
  }

  /** Changes what the next try does, so that there are only so many. Throws if there is to be none. */
  #learn(error: unknown): void {
    const { catalog, waits, size } = this.#context
    const [doing, table] = this.#step
    if (doing === 'waiting' && isRefusal(error, 'locked', 'too large', 'conflict', 'data')) {
      waits.wasInVain(this.#wait!)
      this.#wait = undefined
    } else if (doing === 'adding' && concernsRow(error)) {
      this.#care = 'locking'
    } else if (table && this.#isTooLarge(error) && this.#batch.size > 2 && !this.#attempt.orphaned) {
      size.refused(this.#batch.size)
      this.#cancel = true
    } else if (doing !== 'beginning' && this.#mayIsolate(error)) {
      // A row that another process has just inserted needs only a second look.
      this.#care = this.#care === 'blind' && isRefusal(error, 'duplicate', 'locked') ? 'locking' : 'isolating'
    } else if (table && error instanceof Refusal && !isRefusal(error, 'conflict', 'read-only')) {
      catalog.forget()
      const reason = holdUp(table.given, error)
      for (const { write } of table.entries) write.verdict = reason
      if (table === this.#tables[0]) this.#wait = undefined
      this.#tables = this.#tables.filter((each) => each !== table)
    } else if (doing === 'committing' && isRefusal(error, 'other', 'too large', 'conflict')) {
      // A failure within COMMIT, as of the disk, or an interruption may come after the point of no return.
      if (error.reason !== 'conflict') this.#context.report(error)
      throw new HotlaneError('OUTCOME_UNKNOWN', error.message)
    } else throw error
  }

  /** Where each split would wait a second for a lock, smaller batches find the row, and hold the others for less long. */
  #isTooLarge(error: unknown): boolean {
    const isBlocked = this.#step[0] === 'writing' && isRefusal(error, 'locked')
    return isRefusal(error, 'too large') || (isBlocked && !this.#own.syntax.impatient)
  }

  #mayIsolate(error: unknown): boolean {
    // A statement that skips locked rows can wait only for its table.
    const tableIsLocked = this.#step[0] === 'locking' && isRefusal(error, 'locked')
    return this.#care !== 'isolating' && concernsRow(error) && !tableIsLocked
  }
}

/** Why the writes to a table wait. */
function holdUp(table: string, error: HotlaneError): HotlaneError {
  const waiting = `the counts for ${show(table)} wait`
  return isRefusal(error, 'locked')
    ? new HotlaneError('STORE_UNAVAILABLE', `${waiting}: the table is locked, as by a migration`)
    : new HotlaneError('STORE_REJECTED', `${waiting}: ${error.message}`)
}
