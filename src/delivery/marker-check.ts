import type { Clock } from '../base/clock.js'
import { HotlaneError } from '../base/errors.js'
import { type Batch, SLOT_PARTITIONS } from './batch.js'
import type { Chain } from './chain.js'
import { type Destination, type Marker, MARKER_LIFETIME_MS, type Node } from './destination.js'
import type { Lookout } from './lookout.js'
import { type Accounts, settleRepair } from './settle.js'

/** What the destination has of a chain. */
export interface Finding {
  marker: Marker
  /** The last batch that must not be sent again, or 0. */
  abandonThrough: number
  /** It comes from another server than the one on which the chain was last known to be right. */
  anotherServer: boolean
  /** The marker is missing, and may have gone for its age. */
  pruned: boolean
  /** The store has started afresh, and batches that it had acknowledged are to be sent again. */
  rebuilds: boolean
  /** On a Cluster: the batches that may go again, if they stay in the chain. */
  cleared: Batch[]
}

/** What a check tells its lane. */
export interface CheckListener {
  /** The destination has answered a question about one batch. */
  progressed(): void
  /** The batch has left the chain, and will not be sent again. */
  abandoned(batch: Batch): void
  /** The destination has forgotten something. */
  repaired(): void
}

const REBUILT =
  "the store came back empty after a failover or a restart, so this process's counts are sent again, even if they had been flushed on purpose"

/** Compares one lane's chain with its marker, and repairs the chain. The lane decides when: while no send is under way. */
export class MarkerCheck {
  readonly lookout: Lookout | undefined
  readonly #partition: number
  readonly #chain: Chain
  readonly #accounts: Accounts
  readonly #listener: CheckListener
  readonly #clock: Clock
  readonly #destination: Destination
  /** When the marker was last written or found missing. Reading one does not keep it from being pruned. */
  #markedAt = Infinity
  /** The last batch that the destination was asked whether it lacks, and when. Many may outlast a timeout. */
  #asked = { seq: 0, at: -Infinity }
  /** The connection on which each may be sent once more. */
  readonly #cleared = new WeakMap<Batch, Node['session']>()

  constructor(partition: number, chain: Chain, accounts: Accounts, listener: CheckListener) {
    this.#partition = partition
    this.#chain = chain
    this.#accounts = accounts
    this.#listener = listener
    this.#clock = accounts.context.clock
    this.#destination = accounts.context.destination
    this.lookout = partition < SLOT_PARTITIONS ? this.#destination.routes?.lookout : undefined
  }

  /** When a check last got further than those before it. */
  get movedAt(): number {
    return this.#asked.at
  }

  /** The destination has just taken a batch, and so has a fresh marker. */
  marked(): void {
    this.#markedAt = this.#clock.now()
  }

  /** On a Cluster, a batch that may have been applied needs a check before each further send. */
  allows(batch: Batch, session: Node['session']): boolean {
    return !this.lookout || batch.doubts === 0 || (session !== undefined && this.#cleared.get(batch) === session)
  }

  sending(batch: Batch): void {
    if (this.#cleared.has(batch)) this.#cleared.set(batch, undefined)
  }

  /** Asks the destination, and leaves the chain as it is. */
  async examine(anotherServer: boolean): Promise<Finding> {
    const [chain, node] = [this.#chain, this.#destination.nodeOf(this.#partition)]
    const marker = await this.#destination.readMarker(this.#partition, chain.writer)
    const idleTooLong = this.#clock.now() - this.#markedAt > MARKER_LIFETIME_MS * 0.9
    const [lacked, unmarked] = [chain.lackedBy(marker), chain.inDoubt(marker, idleTooLong)]
    const sent = lacked.filter(({ doubts }) => doubts > 0)
    const unproven = (await this.lookout?.unproven(node!, sent))?.at(-1)
    if (this.lookout && sent.length > 0 && !this.#cleared.has(sent[0])) this.#progress(0)
    const last = Math.max(unproven?.seq ?? 0, unmarked.at(-1)?.seq ?? 0)
    // The replies that are missing are fetched first. A further check then deals with the batches behind them.
    const ahead = chain.isAhead(marker)
    const inDoubt = ahead ? [] : lacked.filter(({ seq }) => seq <= last)
    const rebuilds = anotherServer && unmarked[0]?.after === 0
    const abandonThrough = await this.#lastInDoubt(inDoubt, rebuilds)
    const answered = [...chain.open].filter(({ writer, seq }) => writer === chain.writer && seq <= marker.seq)
    const cleared = ahead && unproven ? answered : answered.concat(lacked)
    return { marker, abandonThrough, anotherServer, pruned: idleTooLong && marker.seq === 0, rebuilds, cleared }
  }

  /** Makes due again what the destination is proven to lack, and reports what else it may. */
  repair(
    { marker, abandonThrough, anotherServer, pruned, rebuilds, cleared }: Finding,
    session: Node['session'],
  ): void {
    if (this.lookout) for (const batch of cleared) this.#cleared.set(batch, session)
    const repair = this.#chain.reconcile(marker, abandonThrough)
    if (repair) {
      for (const batch of repair.abandoned) {
        this.#listener.abandoned(batch)
        this.#accounts.context.observer?.abandoned?.(batch)
      }
      settleRepair(repair, { partition: this.#partition, anotherServer, pruned }, this.#accounts)
      if (rebuilds && repair.replayed.length > 0)
        this.#accounts.context.report(new HotlaneError('COUNTS_LOST', REBUILT))
      this.#listener.repaired()
    }
    if (marker.seq === 0) this.#markedAt = this.#clock.now()
    this.#asked.seq = 0
  }

  /**
   * Where the marker is no proof, only the absence of all its keys proves that the destination lacks a batch. An operator's FLUSHALL
   * looks like that too, and must stay flushed. So acknowledged batches go again only to another server, and only if the
   * chain can be rebuilt from its start.
   */
  async #lastInDoubt(inDoubt: Batch[], rebuilds: boolean): Promise<number> {
    let last = 0
    for (const batch of inDoubt) {
      if (batch.acknowledgedAt !== undefined && !rebuilds) last = batch.seq
      else if (!(await this.#isLacking(batch))) return inDoubt.at(-1)!.seq
    }
    return last
  }

  async #isLacking(batch: Batch): Promise<boolean> {
    const lacks = await this.#destination.lacks?.(this.#partition, batch.parts)
    // A check that keeps failing halfway must not pass for progress.
    if (batch.seq > this.#asked.seq) this.#progress(batch.seq)
    return lacks ?? false
  }

  #progress(seq: number): void {
    this.#asked = { seq: Math.max(seq, this.#asked.seq), at: this.#clock.now() }
    this.#listener.progressed()
  }
}
