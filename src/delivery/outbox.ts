import { type Amount, Amounts } from '../base/amounts.js'
import type { PlainId } from '../base/count.js'
import { closedError, hasCode, HotlaneError, toHotlaneError } from '../base/errors.js'
import { type Count, Tally } from '../base/tally.js'
import { type BatchLimit, BatchSize } from './batch-size.js'
import {
  amountOf,
  amountsOf,
  type Backlog,
  type Batch,
  BOARD,
  type CounterInfo,
  type Group,
  hasAmounts,
  type Numbers,
  PARKED,
  type Part,
} from './batch.js'
import { sizeOf } from './chain.js'
import { type DeliveryContext, Fenced, isLasting, type Node } from './destination.js'
import { Events } from './events.js'
import { Lane, type LaneOwner } from './lane.js'
import { MovedCounts } from './moved-counts.js'
import { Parking } from './parking.js'
import { PooledLanes } from './pooled-lanes.js'
import { KEEP_MS, ReplayBuffer } from './replay-buffer.js'
import { Rerouter } from './rerouter.js'
import { charge, type Recorder } from './settle.js'
import { type GiveUp, Waiters } from './waiters.js'

/** The lanes that wait for their turn at one node. */
interface Queue {
  lanes: Set<Lane>
  /** Just before the first of them. A new iterator would have to step over all that have left. */
  cursor: Iterator<Lane, undefined>
  /** Keys in flight, with `REQUEST_WEIGHT` for each request. */
  load: number
  batchSize: BatchLimit
}

/** Enough to keep a node busy, and few enough that a read behind them waits only milliseconds. */
const BATCHES_IN_FLIGHT = 2
const REQUEST_WEIGHT = 20

/**
 * Holds counts until the destination has them, exactly once. It has a lane for each partition, and
 * gives the lanes their turns. Each node has its own queue and its own bound, and each lane backs off by itself, so a
 * dead node or a migrating slot delays only its own keys. Nothing is numbered for a node that is down: its counts
 * go on merging.
 */
export class Outbox implements LaneOwner {
  readonly context: DeliveryContext
  /** It changes only by `restart`. */
  writer: string
  readonly backlog: Backlog = { keys: 0, bytes: 0 }
  readonly lanes = new Map<number, Lane>()
  readonly events: Events = new Events(this)
  readonly parking: Parking = new Parking(this)
  readonly batchSize: BatchSize
  readonly replayBuffer: ReplayBuffer
  recorder: Recorder | undefined
  /** Called when the backlog may have shrunk. */
  onRelief: (() => void) | undefined
  onApplied: ((batch: Batch) => void) | undefined
  /** Called when the destination turns out to have forgotten something. */
  onForgotten: (() => void) | undefined
  /** The same, only if a lane has found that out. */
  onRepaired: (() => void) | undefined
  /** Called when the destination has shut this writer out. */
  onFenced: (() => void) | undefined
  dueBy = -Infinity
  /** The size of what this process has counted in a Cluster by other means, which a move puts in doubt too. */
  countedApart = 0
  stopped = false

  readonly #waiters: Waiters
  readonly #pooled: PooledLanes
  /** Lanes that may hold something. */
  readonly #busy = new Set<Lane>()
  readonly #queues = new Map<Node, Queue>()
  /** Lanes with express counts. They pass their node's bound, since callers wait for them. */
  readonly #urgent = new Set<Lane>()
  /** Only one outbox may change its destination's routes. */
  #rerouter: Rerouter | undefined
  #movedCounts: MovedCounts | undefined
  #scheduled = false
  /** How often delivering has itself made more to deliver. */
  #followUps = 0
  /** The latest of each node, so that one's trouble is not blamed on another, and under this outbox the latest of all. */
  readonly #lastFailures = new WeakMap<object, { error: HotlaneError; at: number }>()

  constructor(context: DeliveryContext, writer: string) {
    this.context = context
    this.writer = writer
    this.batchSize = new BatchSize(this.backlog, context.timeoutMs)
    this.replayBuffer = new ReplayBuffer((partition) => this.lane(partition))
    this.#waiters = new Waiters(context.clock)
    this.#pooled = new PooledLanes(context.clock, (lane) => this.distrust(lane))
  }

  /** When the oldest thing that the destination lacks arrived. */
  oldest(): number {
    let { since } = this.events
    for (const lane of this.#busy) since = Math.min(since, lane.since)
    return since
  }

  /** Whose keys `backlog.keys` counts. A counter can come several times. */
  *backlogByCounter(): Generator<[counter: CounterInfo, keys: number]> {
    for (const { pending, chain } of this.#busy) {
      for (const { counter, counts } of pending.groups()) yield [counter, counts.size]
      for (const { parts } of chain.open) for (const { counter, ids } of parts) yield [counter, ids.length]
    }
    for (const { counter } of this.events.held.keys()) yield [counter, 1]
  }

  /** The counts that it holds, for an error's `counts`. The caller of an awaited write gets an error of its own. */
  *amounts(): Generator<Amount> {
    for (const { pending, chain } of this.#busy) {
      for (const { parts } of chain.open) yield* amountsOf([{ parts }])
      for (const group of pending.groups())
        for (const [id, delta] of hasAmounts(group) ? group.counts : [])
          if (delta !== 0) yield amountOf(group.counter, id, delta)
    }
    for (const { counter, id, by, tally } of this.events.held.keys())
      yield amountOf(counter, id, tally ? Tally.parse(tally)! : by)
  }

  lane(partition: number): Lane {
    let lane = this.lanes.get(partition)
    if (lane) return lane
    this.lanes.set(partition, (lane = new Lane(partition, this)))
    if (partition >= 0 && this.context.destination.nodeOf(partition)?.pooled) this.#pooled.lanes.add(lane)
    return lane
  }

  /** For something that is about to be added. */
  partitionOf(counter: CounterInfo, shard: number, id: PlainId): number {
    if (shard === PARKED || counter.awaitsDefinition) return this.parking.admit(counter)
    return this.context.destination.partitionOf(counter, shard, id)
  }

  add(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Count): void {
    if (counter.awaitsDefinition) shard = PARKED
    const lane = this.lane(this.partitionOf(counter, shard, id))
    lane.pending.add(counter, minute, shard, id, delta)
    this.#busy.add(lane)
    this.recorder?.counted(counter, minute, shard, id, delta)
  }

  /** Takes over a batch that a dead process had numbered. */
  resume(numbers: Numbers, parts: Part[]): void {
    const lane = this.lane(numbers.partition)
    charge(this.backlog, lane.chain.resume(numbers, parts, this.context.clock.now()), 1)
    this.#busy.add(lane)
  }

  /** Starts sending all that it holds. */
  push(): void {
    const { clock, destination } = this.context
    this.dueBy = clock.now()
    this.#pooled.probe()
    for (const lane of this.#busy) this.#wake(lane)
    if (destination.outage()) return
    this.replayBuffer.trim(this.dueBy - (destination.forgetful ? KEEP_MS : 0))
  }

  /** Resolves once the destination has all that it holds now, and what that leads to. */
  async flush(giveUp: GiveUp = this.whenStalled, only?: (lane: Lane) => boolean): Promise<void> {
    const startedAt = this.context.clock.now()
    await this.#deliver(giveUp, only)
    if (this.#pooled.doubt(startedAt, only)) await this.#deliver(giveUp, only)
  }

  /** For a read that does not see the lane's marker. It is repeated if the destination may have lacked acknowledged batches. */
  async vouchFor<T>(lane: Lane, read: () => Promise<T>): Promise<T> {
    const isReplaying = (): boolean => lane.chain.open.at(0)?.acknowledgedAt !== undefined
    const caughtUp = (): Promise<void> =>
      this.#waiters.wait([lane], Infinity, this.whenStalled, () => lane.suspect || isReplaying())
    for (;;) {
      await caughtUp()
      const { revision } = lane.chain
      const result = await read()
      this.#pooled.doubt(Infinity, (each) => each === lane)
      await caughtUp()
      if (lane.chain.revision === revision) return result
    }
  }

  /** Resolves once the destination has taken or refused all that is held now for a counter, in one partition or in all that are up. */
  flushBoards(counter: CounterInfo, partition?: number): Promise<void> {
    const { clock, destination } = this.context
    const dueBy = clock.now()
    const has = ({ pending, chain }: Lane): boolean =>
      pending.has(counter, dueBy) || [...chain.open].some(({ parts }) => parts.some((part) => part.counter === counter))
    const owes = (lane: Lane): boolean =>
      (lane.isSending(dueBy) && (lane.suspect || has(lane))) || lane.awaits(counter, dueBy)
    const lanes =
      partition === undefined
        ? [...this.#busy].filter((lane) => has(lane) && !destination.outage(lane.partition))
        : [this.lane(partition)]
    for (const lane of lanes) {
      lane.hurry()
      this.#wake(lane)
    }
    return this.#waiters.wait(lanes, dueBy, this.whenStalled, owes)
  }

  /** Resolves once the destination has all that these lanes hold now for one counter, whatever it refuses of others. */
  flushCounter(counter: CounterInfo, lanes: Lane[]): Promise<void> {
    const dueBy = this.context.clock.now()
    const isOwed = ({ since, heldSince, parts }: Batch): boolean =>
      Math.min(since, heldSince) <= dueBy && parts.some((part) => part.counter === counter)
    const owes = ({ suspect, pending, chain }: Lane): boolean =>
      suspect || pending.has(counter, dueBy) || [...chain.open].some(isOwed)
    for (const lane of lanes.filter(owes)) {
      lane.hurry()
      this.#wake(lane)
    }
    return this.#waiters.wait(lanes, dueBy, this.whenStalled, owes)
  }

  /** Gives these lanes a turn, and resolves once none `owes` anything. */
  until(lanes: Lane[], owes: (lane: Lane) => boolean): Promise<void> {
    for (const lane of lanes) this.changed(lane)
    return this.#waiters.wait(lanes, Infinity, this.whenStalled, owes)
  }

  /** Compares a lane's marker, and resolves once what the destination had forgotten is back. */
  recheck(lane: Lane): Promise<void> {
    this.distrust(lane)
    return this.#waiters.wait([lane], -1, this.whenStalled)
  }

  /** Resolves once the lane has heard what became of this batch. */
  hear(lane: Lane, seq: number): Promise<void> {
    const isOpen = (): boolean => (lane.chain.open.at(0)?.seq ?? Infinity) <= seq
    return this.#waiters.wait([lane], Infinity, this.whenStalled, isOpen)
  }

  /** Makes this the outbox that keeps its destination's routes up to date. */
  ownRoutes(): void {
    const { routes } = this.context.destination
    if (routes) this.#rerouter = new Rerouter(this, routes)
    this.#movedCounts?.close()
    this.#movedCounts = routes?.lookout && new MovedCounts(this.context, routes.lookout, this, this.writer)
  }

  holds(lane: Lane): boolean {
    return this.#rerouter?.holds(lane) ?? false
  }

  belongs(partition: number, { counter, shard }: Group, id: PlainId): boolean {
    return this.context.destination.partitionOf(counter, shard, id) === partition
  }

  forward(partition: number, group: Group, id: PlainId, delta: Count, since: number): void {
    const heir = this.lane(this.context.destination.partitionOf(group.counter, group.shard, id))
    heir.inherit(group, id, delta, since)
    // Whoever follows it there waits for the heir's older counts too.
    heir.hurry()
    this.#busy.add(heir)
    this.#waiters.follow(this.lane(partition), heir)
    this.#wake(heir)
  }

  sort(lane: Lane): void {
    const { partition } = lane
    lane.pending.expel(
      (group, id) => this.belongs(partition, group, id),
      (group, id, delta, since) => this.forward(partition, group, id, delta, since),
    )
    this.changed(lane)
  }

  /** To be called when nodes come or go, or keys move. */
  reconnected(): void {
    this.#movedCounts?.update()
    this.#rerouter?.update()
    this.parking.reconnected()
    for (const lane of this.lanes.values()) {
      lane.reconnected()
      if (lane.suspect) this.#busy.add(lane)
      if (this.#busy.has(lane)) this.#wake(lane)
    }
  }

  /** Why a partition, or some partition, is not moving, as far as is known. */
  trouble(partition?: number): HotlaneError {
    const { clock, destination, timeoutMs } = this.context
    const failure = this.#lastFailures.get((partition !== undefined && destination.nodeOf(partition)) || this)
    const recent = failure && clock.now() - failure.at < 1000 + timeoutMs
    let cause = destination.outage(partition) ?? (recent ? failure.error : undefined)
    for (const lane of partition === undefined ? this.#busy : [this.lanes.get(partition)]) {
      cause ??= lane?.holdReason(clock.now() - timeoutMs / 2)
    }
    // Only a bug has a cause.
    if (cause?.code === 'STORE_REJECTED' || cause?.cause) return cause
    return new HotlaneError('STORE_UNAVAILABLE', cause?.message ?? `the store did not answer in ${timeoutMs} ms`)
  }

  /** A long flush that keeps moving is not cut short. */
  readonly whenStalled: GiveUp = ([lane], stalledMs) =>
    stalledMs > this.context.timeoutMs ? this.trouble(lane.partition) : undefined

  stop(): void {
    this.stopped = true
    this.#movedCounts?.close()
    this.#movedCounts = undefined
    this.parking.stop()
    for (const lane of this.lanes.values()) {
      lane.close()
      for (const batch of lane.chain.open) this.context.observer?.abandoned?.(batch)
    }
    this.#waiters.rejectAll(closedError())
  }

  /**
   * Goes on as a new writer, once another engine has adopted the old one's journal. That engine may send any of the counts
   * held here, so they are dropped and returned.
   */
  restart(writer: string): { dropped: Amounts; size: number } {
    const [lanes, dropped] = [[...this.lanes.values()], new Amounts()]
    let size = 0
    for (const lane of lanes) {
      for (const batch of lane.retire()) {
        this.context.observer?.abandoned?.(batch)
        dropped.add(amountsOf([{ parts: batch.parts }]))
        size += sizeOf(batch.parts)
      }
      const drop = (group: Group, id: PlainId, delta: Count): void => {
        if (hasAmounts(group)) dropped.add([amountOf(group.counter, id, delta)])
        if (group.shard !== BOARD) size += Math.abs(Number(delta))
      }
      lane.pending.expel(() => false, drop)
    }
    this.replayBuffer.trim(Infinity)
    this.writer = writer
    this.lanes.clear()
    this.#pooled.lanes.clear()
    if (this.#rerouter) this.ownRoutes()
    this.reconnected()
    for (const lane of lanes) this.changed(lane)
    return { dropped, size }
  }

  changed(lane: Lane): void {
    this.#rerouter?.tryRenew(lane.partition)
    if (lane.since === Infinity && !lane.suspect) this.#busy.delete(lane)
    this.onRelief?.()
    this.#waiters.progressed(lane)
    this.#wake(lane)
  }

  repaired(): void {
    this.#followUps++
    this.onRepaired?.()
    this.forgotten()
  }

  forgotten(): void {
    this.onForgotten?.()
    this.context.observer?.forgotten?.()
  }

  failed(lane: Lane, thrown: unknown): void {
    if (lane !== this.lanes.get(lane.partition)) return
    if (thrown instanceof Fenced) this.onFenced?.()
    this.noteFailure(lane.partition, thrown)
  }

  /** Remembers a request's failure for `trouble`, and reports it unless it will pass. */
  noteFailure(partition: number, thrown: unknown): void {
    if (hasCode(thrown, 'CLOSED')) return
    const error = toHotlaneError(thrown)
    const failure = { error, at: this.context.clock.now() }
    for (const place of [this, this.context.destination.nodeOf(partition)])
      if (place) this.#lastFailures.set(place, failure)
    if (error !== thrown || isLasting(error)) this.context.report(thrown)
  }

  async #deliver(giveUp: GiveUp, only: ((lane: Lane) => boolean) | undefined): Promise<void> {
    for (let round = 0, followUps; round < 2 && followUps !== this.#followUps; round++) {
      followUps = this.#followUps
      this.push()
      await this.#waiters.wait(only ? [...this.#busy].filter(only) : this.#busy, this.dueBy, giveUp)
    }
  }

  distrust(lane: Lane): void {
    lane.distrust()
    this.#busy.add(lane)
    this.#wake(lane)
  }

  /** Gives the lane a turn, if it has work and its node is up. */
  #wake(lane: Lane): void {
    const queue = this.#queueFor(lane)
    if (!queue) return
    ;(lane.urgent ? this.#urgent : queue.lanes).add(lane)
    this.#schedule()
  }

  #queueFor(lane: Lane): Queue | undefined {
    const node = this.context.destination.nodeOf(lane.partition)
    if (!node?.session || !lane.hasWork || lane.partition < 0) return undefined
    if (!this.#queues.has(node)) {
      const lanes = new Set<Lane>()
      const batchSize = this.context.destination.batchLimitOf?.(lane.partition) ?? this.batchSize
      this.#queues.set(node, { lanes, cursor: lanes.values(), load: 0, batchSize })
    }
    return this.#queues.get(node)
  }

  #schedule(): void {
    if (!this.#scheduled) this.context.clock.endOfTick(this.#giveTurns)
    this.#scheduled = true
  }

  readonly #giveTurns = (): void => {
    this.#scheduled = false
    if (this.stopped) return
    for (const lane of this.#urgent) if (this.#urgent.delete(lane)) this.#turn(lane)
    for (const [node, queue] of this.#queues) {
      while (queue.load < BATCHES_IN_FLIGHT * queue.batchSize.limit && queue.lanes.size > 0) {
        const lane = queue.cursor.next().value!
        queue.lanes.delete(lane)
        this.#turn(lane)
      }
      if (queue.load === 0 && queue.lanes.size === 0) this.#queues.delete(node)
    }
  }

  #turn(lane: Lane): void {
    const queue = this.#queueFor(lane)
    if (!queue) return
    const step = lane.step()
    if (!step) return this.changed(lane)
    queue.load += step.size + REQUEST_WEIGHT
    void step.done.then(() => {
      queue.load -= step.size + REQUEST_WEIGHT
      if (queue.lanes.size > 0) this.#schedule()
    })
    this.#wake(lane)
  }
}
