import { hasCode } from '../../../base/errors.js'
import type { Batch } from '../../../delivery/batch.js'
import { type Attempt, Fenced } from '../../../delivery/destination.js'
import { isRefusal } from '../../../sql/link.js'
import { HANDED_BACK } from '../operations.js'
import { type OwnTables, SQL_PARTITION } from './own-tables.js'
import { CANCELLED, receiptOf } from './receipt.js'
import type { RefusedTable, Tables } from './refused-table.js'
import { statementLimitMs, TableJob, type WriterContext } from './table-job.js'
import type { TableState } from './table-state.js'
import type { Write } from './write.js'

/** A batch's counts, or a request of awaited writes. A request's receipt is a marker under its sender's name. */
export interface Work extends Pick<
  Batch,
  'writer' | 'partition' | 'incarnation' | 'after' | 'seq' | 'counted' | 'countedBefore' | 'size'
> {
  writes: Write[]
}

/** Applies one batch or request: hold the writer's marker, write the table, set aside what it refused, move the marker, commit. */
export class Transaction {
  /** Whether its counters have amounts set aside that are worth another try. Known once it has run. */
  mayRetry = false
  readonly #context: WriterContext
  readonly #own: OwnTables
  readonly #refused: RefusedTable
  readonly #state: TableState
  readonly #batch: Work
  readonly #attempt: Attempt
  readonly #cancel: boolean
  /** A replay of awaited writes, of which none may be put off. */
  readonly #isIndivisible: boolean
  readonly #job: TableJob
  readonly #writes: Write[]

  constructor(context: WriterContext, { own, refused }: Tables, state: TableState, batch: Work, attempt: Attempt) {
    this.#context = context
    this.#own = own
    this.#refused = refused
    this.#state = state
    this.#batch = batch
    this.#attempt = attempt
    // A batch that is not of one table's partition may span several, so its counts go back to be sorted by table.
    // And a server ends the connection as it refuses a size, which leaves no way to cancel in the same attempt.
    const isAwaited = batch.writes.some(({ action }) => action)
    const isTooLarge = !attempt.orphaned && !isAwaited && state.size.rulesOut(batch.size)
    this.#cancel = attempt.cancel || batch.partition === SQL_PARTITION || isTooLarge
    this.#writes = this.#cancel ? [] : batch.writes
    this.#isIndivisible = isAwaited && attempt.orphaned
    const limitMs = statementLimitMs(context.timeoutMs)
    this.#job = new TableJob(context, own, state, { limitMs, whole: this.#isIndivisible })
  }

  /** Resolves to the batch's receipt, or to undefined if it may not follow the marker. */
  async run(): Promise<string | undefined> {
    const { writer, partition, after, size } = this.#batch
    try {
      if (after === 0) await this.#own.addMarker(writer, partition)
      return await this.#job.run(this.#writes, () => this.#try())
    } catch (error) {
      if (isRefusal(error, 'too large') && !this.#own.link.open) this.#state.size.refused(size)
      throw error
    }
  }

  async #try(): Promise<string | undefined> {
    const { writer, partition, incarnation, after, seq, counted, countedBefore, size } = this.#batch
    const [own, writes, { clock, report }] = [this.#own, this.#writes, this.#context]
    const startedAt = clock.now()
    const marker = await own.begin(writer, partition, this.#job.limitMs)
    const roundTripMs = clock.now() - startedAt
    if (marker.fenced && !this.#attempt.adopted) throw new Fenced()
    const unheard = marker.outcome.startsWith(HANDED_BACK) && !this.#attempt.heard
    if (marker.seq !== after || marker.incarnation !== incarnation || unheard) {
      await own.rollBack()
      return marker.seq < seq ? undefined : marker.seq === seq ? marker.outcome : ''
    }
    await this.#job.apply(writes, marker.nowMs)

    let waiting = 0
    for (const { verdict, delta } of writes) {
      if (typeof verdict !== 'object') continue
      if (this.#isIndivisible && hasCode(verdict, 'STORE_UNAVAILABLE')) throw verdict
      waiting += Math.abs(Number(delta))
    }
    await this.#refused.setAside(writes, marker.nowMs)
    const receipt = this.#cancel ? CANCELLED : receiptOf(writes)
    const moved = { seq, counted: this.#cancel ? countedBefore : Math.max(counted - waiting, 0), outcome: receipt }
    const question = this.#refused.askForRetries(writes, marker.nowMs)
    const { rows } = await own.commit([...question, own.moveMarker(writer, partition, moved)], report)
    this.mayRetry = rows.length > 0
    if (!this.#cancel) this.#state.size.measured(size, this.#job.slowestMs - roundTripMs)
    return receipt
  }
}
