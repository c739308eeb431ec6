import { backoffMs } from '../base/deadline.js'
import { hasCode, HotlaneError, invariant } from '../base/errors.js'
import type { Session } from '../redis/connection.js'
import type { CounterKeys } from '../counter/stores/keys.js'
import { MARKER_LIFETIME_MS, type Marker } from '../counter/stores/store.js'
import type { BatchSize } from './batch-size.js'
import type { Batch, Outcome } from './batch.js'
import { Chain } from './chain.js'
import type { Depot, Destination } from '../counter/stores/outcome.js'
import type { Keep } from './replay-buffer.js'
import { Pending } from './pending.js'
import { type Books, settleBatch, settleRepair } from './settle.js'

/** What the lanes of one outbox share. */
export interface LaneContext extends Books {
  readonly depot: Depot
  readonly destination: Destination
  readonly batchSize: BatchSize
  readonly keep: Keep
  /** Counts that arrived by this time are wanted in the store. */
  readonly dueBy: number
  /** The lane may owe less than it did, or have work again. */
  changed(lane: Lane): void
  /** The store has forgotten something. */
  repaired(): void
  failed(error: unknown): void
}

/** One request that a lane has begun: the keys in it, and its end. */
export interface Step {
  size: number
  done: Promise<void>
}

const MAX_BACKOFF_MS = 500
/** Held counts are tried again at this pace at most, so that a million refused keys do not keep the store busy. */
const RETRIES_PER_MS = 50

/**
 * All that is on its way to one slot, and the state machine that takes it there.
 *
 *   sending ── a send fails, or hands something back ──▶ stopping ── all sends have ended ──▶ resting ──▶ sending
 *   sending ── the marker is in question, and no send is under way ──▶ checking ──▶ sending, or stopping
 *
 * Each return to `sending` starts again from the first open batch.
 */
export class Lane {
  readonly slot: number
  readonly chain: Chain
  readonly queue: Pending
  /** Sharded counters whose number of shards this slot is known to hold. */
  readonly declared = new Set<CounterKeys>()
  readonly #context: LaneContext
  #state: 'sending' | 'stopping' | 'resting' | 'checking' = 'sending'
  /** Counts that arrived by this time are to be sent now, ahead of the next flush. */
  #dueBy = -1
  /** How many of the open batches have been sent since the lane last started. */
  #sent = 0
  #inFlight = 0
  /** Lets batches leave in order though each waits for the journal. */
  #turn: Promise<unknown> | undefined
  /** Whether this stop calls for a rest, and how many have in a row. */
  #failed = false
  #failures = 0
  /** Set when the store may have forgotten something. Nothing is sent until the marker has been compared. */
  #suspect = false
  /** The connection on which the chain was last known to be right, and when. */
  #session: Session | undefined
  #confirmedAt = -Infinity
  /** When the store last refused a whole request, for a cause that lasts. */
  #refusedAt = -Infinity
  /** The journal has news that must be on disk before the store hears from this lane again. */
  #unsecured = false
  /** For held counts: why, the batches that try them again, and when some last got through. */
  #holdReason: HotlaneError | undefined
  readonly #retries = new Set<Batch>()
  #relievedAt = -Infinity
  #holds = 0
  #heldKeys = 0
  #retryTimer: NodeJS.Timeout | undefined

  constructor(writer: string, slot: number, context: LaneContext) {
    this.slot = slot
    this.chain = new Chain(writer, slot)
    this.queue = new Pending(context.backlog)
    this.#context = context
  }

  /** When the oldest thing that the store lacks arrived; Infinity if there is none. */
  get since(): number {
    let since = Math.min(this.#movingSince, this.queue.heldSince)
    for (const batch of this.#retries) since = Math.min(since, batch.heldSince)
    return since
  }

  get suspect(): boolean {
    return this.#suspect
  }

  get confirmedAt(): number {
    return this.#confirmedAt
  }

  /** Why it is not through, if held counts are all that it has had since `time`. */
  holdReason(time: number): HotlaneError | undefined {
    return this.since <= time && this.#movingSince > time ? this.#holdReason : undefined
  }

  /** Whether the store may lack something that had arrived by `time`. */
  owes(time: number): boolean {
    return this.#suspect || this.since <= time
  }

  /** The same, less what the store has refused. */
  isSending(time: number): boolean {
    return (this.#suspect || this.#movingSince <= time) && this.#refusedAt < time
  }

  /** When it last came closer to owing nothing from `time`. */
  movedAt(time: number): number {
    return this.#suspect || this.#movingSince <= time ? this.#confirmedAt : this.#relievedAt
  }

  get hasWork(): boolean {
    if (this.#state !== 'sending') return false
    if (this.#suspect) return this.#inFlight === 0
    return this.#sent < this.chain.open.length || this.#canCut()
  }

  /** Whether its next step is one that a caller waits for. */
  get urgent(): boolean {
    return this.queue.hasCommands && this.#sent === this.chain.open.length
  }

  pending(): ReturnType<Pending['groups']> {
    return this.queue.groups()
  }

  /** Makes all that it holds due, and returns the time. */
  hurry(): number {
    return (this.#dueBy = performance.now())
  }

  distrust(): void {
    this.#suspect = true
  }

  close(): void {
    clearTimeout(this.#retryTimer)
  }

  /** A new connection may lead to a server that has lost something. */
  reconnected(): void {
    const session = this.#currentSession()
    if (session && this.#session && session !== this.#session) this.#suspect = true
  }

  /** Begins its next request. Undefined if there turned out to be nothing to send. */
  step(): Step | undefined {
    invariant(this.hasWork, 'only a lane with work takes a step')
    if (this.#suspect || !this.chain.started) return { size: 0, done: this.#check() }
    const batch = this.chain.open.at(this.#sent) ?? this.#cut()
    return batch && { size: batch.size, done: this.#send(batch) }
  }

  get #movingSince(): number {
    return Math.min(this.queue.since, this.chain.open.at(0)?.since ?? Infinity)
  }

  #currentSession(): Session | undefined {
    return this.#context.depot.store.nodeOf(this.slot)?.session
  }

  /** The store keeps the answers of a chain's last batch only, so nothing follows commands until theirs are back. */
  #canCut(): boolean {
    return !this.chain.open.last?.commands.length && this.queue.canCut(Math.max(this.#context.dueBy, this.#dueBy))
  }

  #cut(): Batch | undefined {
    const { dueBy, batchSize, recorder } = this.#context
    const content = this.queue.cut(Math.max(dueBy, this.#dueBy), batchSize.limit)
    if (!content) return undefined
    const batch = this.chain.append(content)
    for (const command of batch.commands) command.batch = batch
    if (batch.heldSince < Infinity) this.#retries.add(batch)
    // Commands are not recovered, so a batch of nothing else is not journaled.
    if (batch.parts.length > 0) recorder?.numbered(batch)
    return batch
  }

  async #send(batch: Batch): Promise<void> {
    // Decided before the wait for the disk, which is what makes it true for good.
    const heard = this.#sent++ === 0
    this.#inFlight++
    try {
      const ready = Promise.all([this.#turn, this.#secure(batch), this.#context.destination.prepare(batch)])
      await (this.#turn = ready.then(() => {}))
      const session = this.#currentSession()
      batch.outcome = await this.#apply(batch, heard)
      if (batch.outcome) this.#confirm(session)
      // Once something has been handed back, the batches behind it are expected to be turned away.
      else if (this.#state === 'sending') [this.#state, this.#suspect, this.#failed] = ['stopping', true, true]
      for (let first; (first = this.chain.open.at(0))?.outcome;) this.#acknowledge(first, first.outcome)
    } catch (error) {
      this.#context.depot.totals.retries++
      this.#fail(error, batch)
    }
    invariant(--this.#inFlight >= 0, 'a send ends once')
    if (this.#inFlight === 0) this.#turn = undefined
    this.#afterwards()
  }

  async #secure({ parts }: Batch): Promise<void> {
    const { recorder } = this.#context
    if (!recorder || (parts.length === 0 && !this.#unsecured)) return
    const unsecured = this.#unsecured
    await recorder.secured()
    if (unsecured && this.#state === 'sending') this.#unsecured = false
  }

  async #apply(batch: Batch, heard: boolean): Promise<Outcome | undefined> {
    const { destination, batchSize } = this.#context
    // A replay's commands would come back behind later writes, so it goes whole or not at all.
    const isReplay = batch.acknowledgedAt !== undefined
    const awaited = !isReplay && (this.queue.hasCommands || Boolean(this.chain.open.last?.commands.length))
    const cancel = !isReplay && batch.doubts > 0 && batchSize.rulesOut(batch.size)
    const sentAt = performance.now()
    batch.doubts++
    try {
      const outcome = await destination.apply(batch, { heard, awaited, cancel })
      if (!outcome) batch.doubts--
      else if (!cancel) batchSize.answered(batch.size, performance.now() - sentAt)
      return outcome
    } catch (error) {
      if (hasCode(error, 'OUTCOME_UNKNOWN')) batchSize.unanswered(batch.size, performance.now() - sentAt)
      else if (error instanceof HotlaneError) batch.doubts--
      throw error
    }
  }

  #acknowledge(batch: Batch, outcome: Outcome): void {
    invariant(--this.#sent >= 0, 'only a batch that was sent is acknowledged')
    batch.outcome = undefined
    const { handedBack, heldKeys, reason } = settleBatch(batch, outcome, this, this.#context)
    const retried = this.#retries.delete(batch)
    if (retried && heldKeys === 0) [this.#relievedAt, this.#holds] = [performance.now(), 0]
    if (!handedBack) return
    this.#unsecured = true
    this.#stop()
    if (heldKeys === 0) return
    this.#holdReason = reason ?? this.#holdReason
    this.#heldKeys += heldKeys
    this.#retryTimer ??= setTimeout(() => this.#pace(), backoffMs(this.#holds++, MAX_BACKOFF_MS))
  }

  /** Waits a little longer for each count that was held meanwhile, and then lets them all go. */
  #pace(): void {
    const pauseMs = this.#heldKeys / RETRIES_PER_MS
    this.#heldKeys = 0
    const retry = (): void => {
      this.#retryTimer = this.queue.retry() ? undefined : setTimeout(retry, MAX_BACKOFF_MS)
      this.#context.changed(this)
    }
    this.#retryTimer = setTimeout(retry, pauseMs)
  }

  async #check(): Promise<void> {
    invariant(this.#inFlight === 0, 'a marker is compared while no send is under way')
    this.#state = 'checking'
    const session = this.#currentSession()
    try {
      const marker = await this.#context.destination.readMarker(this.slot, this.chain.writer)
      const anotherServer = session?.serverId !== this.#session?.serverId
      const idleTooLong =
        this.#session !== undefined && performance.now() - this.#confirmedAt > MARKER_LIFETIME_MS * 0.9
      const abandonThrough = await this.#lastInDoubt(marker, anotherServer, idleTooLong)
      // If the connection changed meanwhile, there is no telling which server answered.
      if (session !== this.#currentSession()) throw new HotlaneError('STORE_UNAVAILABLE', 'reconnected')
      const repair = this.chain.reconcile(marker, abandonThrough)
      if (repair) {
        for (const batch of repair.abandoned) this.#retries.delete(batch)
        this.#unsecured ||= repair.abandoned.length > 0
        settleRepair(repair, { anotherServer, pruned: idleTooLong && marker.seq === 0 }, this.#context)
        this.#context.repaired()
      }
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

  /**
   * The last batch that must not be sent again, or 0. Without its marker, only the absence of all its keys proves
   * that the store lacks a batch. An operator's FLUSHALL looks like that too, and must stay flushed. So acknowledged
   * batches go again only to another server, and only if the chain can be rebuilt from its start.
   */
  async #lastInDoubt(marker: Marker, anotherServer: boolean, idleTooLong: boolean): Promise<number> {
    const { destination, keep } = this.#context
    const inDoubt = this.chain.inDoubt(marker, idleTooLong)
    const rebuilds = anotherServer && inDoubt[0]?.after === 0
    let last = 0
    for (const batch of inDoubt) {
      const { slot, parts, acknowledgedAt } = batch
      if (acknowledgedAt !== undefined && !rebuilds) last = batch.seq
      else if (!(await destination.lacks({ slot, parts, commands: keep.commandsOf(batch) }))) return inDoubt.at(-1)!.seq
    }
    return last
  }

  #confirm(session: Session | undefined): void {
    this.#session = session
    this.#confirmedAt = performance.now()
    this.#failures = 0
    // A deposed primary may answer after its successor is known, and what it took is about to be forgotten.
    if (session !== this.#currentSession()) this.#suspect = true
  }

  /** Counts wait for the cause to be mended. Those who wait for a command are told now, if it will not pass. */
  #fail(error: unknown, batch?: Batch): void {
    this.#stop()
    this.#failed = true
    this.#context.failed(error)
    if (!(error instanceof HotlaneError) || !this.#context.depot.store.isLasting(error)) return
    this.#refusedAt = performance.now()
    const commands = batch ? (batch.doubts === 0 ? batch.commands : []) : this.queue.takeCommands()
    for (const command of commands) {
      if (command.withdrawn) continue
      command.withdrawn = true
      command.settle(command, error)
    }
  }

  #stop(): void {
    invariant(this.#state !== 'resting', 'a lane at rest has no request under way')
    this.#state = 'stopping'
  }

  #start(): void {
    for (const batch of this.chain.open) batch.outcome = undefined
    this.#state = 'sending'
    this.#sent = 0
  }

  #afterwards(): void {
    if (this.#state === 'stopping' && this.#inFlight === 0) this.#rest()
    this.#context.changed(this)
  }

  #rest(): void {
    if (!this.#failed) return this.#start()
    this.#failed = false
    this.#state = 'resting'
    setTimeout(
      () => {
        this.#start()
        this.#context.changed(this)
      },
      backoffMs(this.#failures++, MAX_BACKOFF_MS),
    )
  }
}
