import type { Amount } from '../base/amounts.js'
import { HotlaneError } from '../base/errors.js'
import { amountsOf } from './batch.js'
import type { Journal } from './journal/journal.js'
import type { Outbox } from './outbox.js'
import { confirmAll, REPLICA_WAIT_MS, unconfirmedLanes } from './replicas.js'

/** What the process has written apart from its outbox: for each partition, the amounts that a failover could undo. */
export type WrittenApart = () => Map<number, Iterable<Amount>>

/**
 * The last step of an engine. While it runs, it sends again what a failover forgets. Once it has ended nobody would,
 * so it waits briefly for the replicas, and leaves what they have not confirmed to the adopter of its journal.
 */
export class ReplicaWait {
  readonly #outbox: Outbox
  readonly #journal: Journal | undefined
  readonly #apart: WrittenApart
  /** How many batches had been applied at the last wait, and at the last report. A process can run its exit hooks twice. */
  #waitedAt = 0
  #reportedAt = 0

  constructor(outbox: Outbox, journal: Journal | undefined, apart: WrittenApart) {
    this.#apart = apart
    this.#outbox = outbox
    this.#journal = journal
  }

  /** `confirm`, unless nothing has been applied since the last. */
  async atExit(timeoutMs: number): Promise<boolean> {
    const { batches } = this.#outbox.context.totals
    if (this.#waitedAt !== batches) return this.confirm(Math.min(timeoutMs, REPLICA_WAIT_MS))
    return batches === 0 || this.#reportedAt !== batches
  }

  /** False if a failover could still undo a batch, which has then been reported. It never rejects. */
  async confirm(timeoutMs: number = REPLICA_WAIT_MS): Promise<boolean> {
    const { context } = this.#outbox
    const batches = (this.#waitedAt = context.totals.batches)
    const apart = this.#apart()
    const [lanes, answers] = await Promise.all([
      unconfirmedLanes(this.#outbox, timeoutMs),
      confirmAll(context, [...apart.keys()], timeoutMs),
    ])
    const atRisk = [...apart].filter(([partition]) => answers.get(partition) === false).map(([, amounts]) => amounts)
    if (lanes.length + atRisk.length === 0) return true
    atRisk.push(amountsOf(lanes.flatMap(({ chain }) => [...chain.kept])))
    this.#journal?.reopen(lanes)
    const journaled = await this.#journal?.sync().then(
      () => true,
      () => false,
    )
    if (this.#reportedAt === batches) return false
    this.#reportedAt = batches
    const risk = "the store's replicas have not confirmed this process's last counts, so a failover now could lose them"
    const message = journaled
      ? `${risk}; its journal stays, for another engine to restore its batched counts from`
      : risk
    context.report(new HotlaneError('COUNTS_LOST', message, { counts: atRisk.flatMap((amounts) => [...amounts]) }))
    return false
  }
}
