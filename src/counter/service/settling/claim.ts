import type { Adopter } from '../../../delivery/journal/adopter.js'
import type { Journal } from '../../../delivery/journal/journal.js'
import type { Outbox } from '../../../delivery/outbox.js'
import { confirmAll, unconfirmedLanes } from '../../../delivery/replicas.js'
import type { Definition } from '../../shared/definition.js'
import type { Writes } from '../writes.js'

/** One engine's counts, wherever they are on their way. */
export interface Holdings {
  readonly outbox: Outbox
  readonly writes: Writes
  readonly journal: Journal | undefined
  readonly adopter: Adopter | undefined
  /** Resolves once all that any thread has counted is in the outbox. */
  drain(): Promise<void>
  flush(): Promise<void>
  /** Whether an adopter has delivered what it took from one of this engine's earlier writers. */
  wasDelivered(writer: string): Promise<boolean>
  defined(): readonly Definition[]
}

/** That all which this engine counted before some time is stored. It is made first, and comes true as batches are applied. */
export class Claim {
  readonly throughMs: number
  /** By `Clock.now`. */
  readonly madeAt: number
  readonly #holdings: Holdings
  /** When the outbox was first found to have delivered what it held. That may have brought more, such as an event's history. */
  #deliveredAt: number | undefined

  /**
   * `storeMs` must have been read before the call. Counts are dated by the writer's clock and callers may go by the
   * store's, so the earlier of the two is claimed.
   */
  static async make(holdings: Holdings, storeMs: number = Infinity): Promise<Claim> {
    const throughMs = Math.min(holdings.outbox.context.clock.date(), storeMs)
    await holdings.drain()
    return new Claim(holdings, throughMs)
  }

  private constructor(holdings: Holdings, throughMs: number) {
    this.throughMs = throughMs
    this.madeAt = holdings.outbox.context.clock.now()
    this.#holdings = holdings
  }

  /** A failover can make it false again. */
  holds(): boolean {
    const { outbox, writes, adopter } = this.#holdings
    const owes = (time: number): boolean => [...outbox.lanes.values()].some((lane) => lane.owes(time))
    if (this.#deliveredAt === undefined) {
      // The writer of a dead journal may never have reached the store, and then only its adopter knows of it.
      if (adopter?.owes || owes(this.madeAt) || outbox.events.since <= this.madeAt) return false
      this.#deliveredAt = outbox.context.clock.now()
    }
    return !owes(this.#deliveredAt) && [...writes.receipts.all.values()].every(({ sound }) => sound)
  }

  /** Whether it holds, and the connected replicas have confirmed all that this engine has written. */
  async isConfirmed(): Promise<boolean> {
    if (!this.holds()) return false
    const { outbox, writes } = this.#holdings
    const [lanes, answers] = await Promise.all([
      unconfirmedLanes(outbox),
      confirmAll(outbox.context, [...writes.written().keys()]),
    ])
    return lanes.length === 0 && ![...answers.values()].includes(false) && this.holds()
  }
}
