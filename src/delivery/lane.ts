import type { Clock } from '../base/clock.js'
import type { PlainId } from '../base/count.js'
import { closedError, hasCode, HotlaneError, invariant, toHotlaneError } from '../base/errors.js'
import type { Count } from '../base/tally.js'
import type { BatchLimit } from './batch-size.js'
import type { Batch, CounterInfo, Group } from './batch.js'
import { Chain } from './chain.js'
import { type Destination, isLasting, type Node, type Outcome } from './destination.js'
import { HeldCounts } from './held-counts.js'
import { MarkerCheck } from './marker-check.js'
import { Pending } from './pending.js'
import { type Accounts, charge, settleBatch } from './settle.js'

/** What a lane needs of its outbox. */
export interface LaneOwner extends Accounts {
  readonly writer: string
  readonly batchSize: BatchLimit
  /** Counts that arrived by this time are wanted in the destination. */
  readonly dueBy: number
  /** Whether the lane must cut no batch for now. */
  holds(lane: Lane): boolean
  /** The lane may owe less than it did, or have work again. */
  changed(lane: Lane): void
  /** The destination has forgotten something. */
  repaired(): void
  failed(lane: Lane, error: unknown): void
}

/** One request that a lane has begun: the keys in it, and its end. */
export interface Step {
  size: number
  done: Promise<void>
}

const MAX_BACKOFF_MS = 500

/**
 * All that is on its way to one partition, and the state machine that takes it there.
 *
 *   sending ── a send fails, or hands something back ──▶ stopping ── all sends have ended ──▶ resting ──▶ sending
 *   sending ── the marker is in question, and no send is under way ──▶ checking ──▶ sending, or stopping
 *
 * Each return to `sending` starts again from the first open batch.
 */
export class Lane {
  readonly partition: number
  readonly chain: Chain
  readonly pending: Pending
  /** How many callers wait for particular counts, and how often the destination has handed something back. */
  callers = 0
  handBacks = 0
  readonly #held: HeldCounts
  readonly #markerCheck: MarkerCheck
  readonly #owner: LaneOwner
  readonly #clock: Clock
  readonly #destination: Destination
  readonly #batchSize: BatchLimit
  #state: 'sending' | 'stopping' | 'resting' | 'checking' = 'sending'
  /** Counts that arrived by this time are to be sent now, ahead of the next flush. */
  #dueBy = -Infinity
  /** How many of the open batches have been sent since the lane last started. */
  #sent = 0
  #inFlight = 0
  /** Of open batches that have been applied, while one before them has not been answered. */
  readonly #outcomes = new Map<Batch, Outcome>()
  /** Lets batches leave in order though each waits for the journal. */
  #departure: Promise<unknown> | undefined
  /** Whether this stop calls for a rest, and how many have in a row. */
  #failed = false
  #failures = 0
  /** Set when the destination may have forgotten something. Nothing is sent until the marker has been compared. */
  #suspect = false
  /** The connection on which the chain was last known to be right, and when. */
  #session: Node['session']
  #confirmedAt = -Infinity
  /** When the destination last refused a whole request, for a cause that lasts. */
  #refusedAt = -Infinity
  /** After a hand-back nothing is cut while a batch is open. That might hand back too, and so turn the new one away. */
  #afterHandBack = false
  #retired = false

  constructor(partition: number, owner: LaneOwner) {
    this.partition = partition
    this.chain = new Chain(owner.writer, partition)
    this.pending = new Pending(owner.context.clock, owner.backlog)
    this.#held = new HeldCounts(owner.context.clock, this.pending, () => owner.changed(this))
    this.#markerCheck = new MarkerCheck(partition, this.chain, owner, {
      progressed: () => owner.changed(this),
      abandoned: (batch) => this.#held.abandoned(batch),
      repaired: () => owner.repaired(),
    })
    this.#owner = owner
    this.#clock = owner.context.clock
    this.#destination = owner.context.destination
    this.#batchSize = this.#destination.batchLimitOf?.(partition) ?? owner.batchSize
  }

  /** When the oldest thing that the destination lacks arrived; Infinity if there is none. */
  get since(): number {
    return Math.min(this.#movingSince, this.#held.since)
  }

  get suspect(): boolean {
    return this.#suspect
  }

  get confirmedAt(): number {
    return this.#confirmedAt
  }

  get refusedAt(): number {
    return this.#refusedAt
  }

  /** Why counts were last handed back. */
  get heldReason(): HotlaneError | undefined {
    return this.#held.reason
  }

  /** Why it is not through, if held counts are all that it has had since `time`. */
  holdReason(time: number): HotlaneError | undefined {
    return this.since <= time && this.#movingSince > time ? this.#held.reason : undefined
  }

  /** Whether the destination may lack something that had arrived by `time`. */
  owes(time: number): boolean {
    return this.#suspect || this.since <= time
  }

  /** The same, less what the destination has refused. */
  isSending(time: number): boolean {
    return (this.#suspect || this.#movingSince <= time) && this.#refusedAt < time
  }

  /** Whether it may hold counts of this counter from `time` that the destination will take shortly. */
  awaits(counter: CounterInfo, time: number): boolean {
    return this.#held.hasAway(counter) && this.since <= time
  }

  /** When it last came closer to owing nothing from `time`. */
  movedAt(time: number): number {
    return this.#suspect || this.#movingSince <= time
      ? Math.max(this.#confirmedAt, this.#markerCheck.movedAt)
      : this.#held.relievedAt
  }

  get hasWork(): boolean {
    if (this.#state !== 'sending' || this.#retired) return false
    if (this.#mustCheck()) return this.#inFlight === 0
    return this.#sent < this.chain.open.length || this.#canCut()
  }

  /** Whether its next step is one that a caller waits for. */
  get urgent(): boolean {
    return this.pending.hasExpress && this.#sent === this.chain.open.length
  }

  /** Makes all that it holds due, and returns the time. */
  hurry(): number {
    return (this.#dueBy = this.#clock.now())
  }

  /** Takes a count from another lane. It is due, and no open batch may make the lane seem younger than it. */
  inherit(group: Group, id: PlainId, delta: Count, since: number): void {
    this.pending.takeBack(group, id, delta, since, false)
    this.#age(since)
  }

  /** Sees to it that held counts get another try. */
  retryHeld(): void {
    this.#held.schedule()
  }

  distrust(): void {
    this.#suspect = true
  }

  close(): void {
    this.#held.close()
  }

  /** Empties the lane of a writer that has been fenced, and returns its open batches. Replies under way are ignored. */
  retire(): Batch[] {
    const open = []
    for (let batch; (batch = this.chain.open.shift());) {
      charge(this.#owner.backlog, batch, -1)
      this.#held.abandoned(batch)
      open.push(batch)
    }
    ;[this.#retired, this.#suspect] = [true, false]
    this.chain.revision++
    this.close()
    return open
  }

  /** A new connection may lead to a server that has lost something. */
  reconnected(): void {
    const session = this.#currentSession()
    if (session && this.#session && session !== this.#session) this.#suspect = true
  }

  /** Begins its next request. Undefined if there turned out to be nothing to send. */
  step(): Step | undefined {
    invariant(this.hasWork, 'only a lane with work takes a step')
    if (this.#mustCheck() || !this.chain.started) return { size: 0, done: this.#check() }
    const batch = this.chain.open.at(this.#sent) ?? this.#cut()
    return batch && { size: batch.size, done: this.#send(batch) }
  }

  get #movingSince(): number {
    return Math.min(this.pending.since, this.chain.open.at(0)?.since ?? Infinity)
  }

  #age(since: number): void {
    if ((this.chain.open.last?.since ?? -Infinity) <= since) return
    for (const batch of this.chain.open) batch.since = Math.min(batch.since, since)
  }

  #currentSession(): Node['session'] {
    return this.#destination.nodeOf(this.partition)?.session
  }

  #mustCheck(): boolean {
    const next = this.chain.open.at(this.#sent)
    return this.#suspect || (next !== undefined && !this.#markerCheck.allows(next, this.#currentSession()))
  }

  #canCut(): boolean {
    if (this.chain.open.length === 0) this.#afterHandBack = false
    return (
      !this.#afterHandBack && !this.#owner.holds(this) && this.pending.canCut(Math.max(this.#owner.dueBy, this.#dueBy))
    )
  }

  #cut(): Batch | undefined {
    const { dueBy, recorder } = this.#owner
    const content = this.pending.cut(Math.max(dueBy, this.#dueBy), this.#batchSize.limit)
    if (!content) return undefined
    const batch = this.chain.append(content, this.#currentSession()?.serverId, this.#markerCheck.lookout?.era)
    this.#held.numbered(batch)
    recorder?.numbered(batch)
    return batch
  }

  async #send(batch: Batch): Promise<void> {
    // Decided before the wait for the disk, which is what makes it true for good.
    const heard = this.#sent++ === 0
    this.#inFlight++
    try {
      const { observer } = this.#owner.context
      const waits = [
        this.#departure,
        this.#owner.recorder?.secured(),
        this.#destination.prepare?.(batch),
        observer?.sending?.(batch),
      ].filter((wait) => wait !== undefined)
      if (waits.length > 0) await (this.#departure = Promise.all(waits).then(() => {}))
      const session = this.#currentSession()
      const outcome = await this.#apply(batch, heard)
      if (this.#retired) throw closedError()
      if (outcome) this.#outcomes.set(batch, outcome)
      if (outcome) this.#markerCheck.marked()
      if (outcome) this.#confirm(session)
      // Once something has been handed back, the batches behind it are expected to be turned away.
      else if (this.#state === 'sending') [this.#state, this.#suspect, this.#failed] = ['stopping', true, true]
      for (let first; this.#outcomes.has((first = this.chain.open.at(0)!));) this.#acknowledge(first)
    } catch (error) {
      this.#owner.context.totals.retries++
      this.#fail(error)
    }
    invariant(--this.#inFlight >= 0, 'a send ends once')
    if (this.#inFlight === 0) this.#departure = undefined
    this.#afterwards()
  }

  async #apply(batch: Batch, heard: boolean): Promise<Outcome | undefined> {
    if (this.#retired) throw closedError()
    const [batchSize, { context, writer }] = [this.#batchSize, this.#owner]
    const isReplay = batch.acknowledgedAt !== undefined
    const session = this.#currentSession()
    if (!this.#markerCheck.allows(batch, session)) throw new HotlaneError('STORE_UNAVAILABLE', 'reconnected')
    this.#markerCheck.sending(batch)
    // The journal names one server, and an adopter would suspect no other. So for another the batch is cut again.
    const strayed =
      this.#markerCheck.lookout && session && batch.serverId !== undefined && batch.serverId !== session.serverId
    const cancel = !isReplay && (strayed || (batch.doubts > 0 && batchSize.rulesOut(batch.size)))
    const sentAt = this.#clock.now()
    batch.doubts++
    try {
      const attempt = { adopted: batch.writer !== writer, heard, awaited: this.callers > 0, cancel, orphaned: isReplay }
      const outcome = await this.#destination.apply(batch, attempt)
      if (!outcome) batch.doubts--
      else if (!cancel) batchSize.answered(batch.size, this.#clock.now() - sentAt)
      if (outcome) context.observer?.sent(batch, sentAt, outcome)
      return outcome
    } catch (error) {
      context.observer?.sent(batch, sentAt, toHotlaneError(error))
      if (hasCode(error, 'OUTCOME_UNKNOWN')) batchSize.unanswered(batch.size, this.#clock.now() - sentAt)
      else if (error instanceof HotlaneError) batch.doubts--
      throw error
    }
  }

  #acknowledge(batch: Batch): void {
    invariant(--this.#sent >= 0, 'only a batch that was sent is acknowledged')
    const outcome = this.#outcomes.get(batch)!
    this.#outcomes.delete(batch)
    const settlement = settleBatch(batch, outcome, this, this.#owner)
    this.#held.settled(batch, outcome, settlement)
    if (!settlement.handedBack) return
    this.#afterHandBack = true
    this.handBacks++
    this.#stop()
  }

  async #check(): Promise<void> {
    invariant(this.#inFlight === 0, 'a marker is compared while no send is under way')
    this.#state = 'checking'
    const session = this.#currentSession()
    try {
      const finding = await this.#markerCheck.examine(session?.serverId !== this.#session?.serverId)
      if (this.#retired) throw closedError()
      // If the connection changed meanwhile, there is no telling which server answered.
      if (session !== this.#currentSession()) throw new HotlaneError('STORE_UNAVAILABLE', 'reconnected')
      this.#markerCheck.repair(finding, session)
      this.#suspect = false
      // A server may read the marker and refuse the batch. Taking the read for progress would put off every deadline.
      if (this.chain.open.length > 0) this.#session = session
      else this.#confirm(session)
      this.#start()
    } catch (error) {
      this.#fail(error)
    }
    this.#afterwards()
  }

  #confirm(session: Node['session']): void {
    this.#session = session
    this.#confirmedAt = this.#clock.now()
    this.#failures = 0
    // A deposed primary may answer after its successor is known, and what it took is about to be forgotten.
    if (session !== this.#currentSession()) this.#suspect = true
  }

  /** Counts wait for the cause to be mended. */
  #fail(error: unknown): void {
    this.#stop()
    this.#failed = true
    this.#owner.failed(this, error)
    if (error instanceof HotlaneError && isLasting(error)) this.#refusedAt = this.#clock.now()
  }

  #stop(): void {
    invariant(this.#state !== 'resting', 'a lane at rest has no request under way')
    this.#state = 'stopping'
  }

  #start(): void {
    this.#outcomes.clear()
    this.#state = 'sending'
    this.#sent = 0
  }

  #afterwards(): void {
    if (this.#state === 'stopping' && this.#inFlight === 0) this.#rest()
    this.#owner.changed(this)
  }

  #rest(): void {
    if (!this.#failed) return this.#start()
    this.#failed = false
    this.#state = 'resting'
    this.#clock.after(this.#clock.backoffMs(this.#failures++, MAX_BACKOFF_MS), () => {
      this.#start()
      this.#owner.changed(this)
    })
  }
}
