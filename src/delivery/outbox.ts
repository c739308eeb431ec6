import { randomInt } from 'node:crypto'
import { closedError, hasCode, HotlaneError, toHotlaneError } from '../base/errors.js'
import type { Delta, PlainId } from '../base/count.js'
import type { CounterKeys } from '../counter/stores/keys.js'
import { BatchSize } from './batch-size.js'
import { BOARD, type Command, type Numbers, type Part } from './batch.js'
import { Courier } from './sender.js'
import { type Depot, Destination } from '../counter/stores/outcome.js'
import { Keep } from './replay-buffer.js'
import { Lane, type LaneContext } from './lane.js'
import { charge, type Recorder } from './settle.js'
import type { Backlog } from './count-table.js'
import { type Impatience, Waiters } from './waiters.js'

export type { Depot, Recorder }

/** Acknowledged batches are kept this long while the store is up, for a failover to forget. */
const KEEP_MS = 30_000
const REDECLARE_MS = 10_000

/** Holds counts and commands until the store has them, exactly once. */
export class Outbox implements LaneContext {
  readonly backlog: Backlog = { keys: 0, bytes: 0 }
  readonly lanes = new Map<number, Lane>()
  readonly writer: string
  recorder: Recorder | undefined
  /** Called when the backlog has shrunk. */
  onRelief: (() => void) | undefined
  dueBy = -1

  readonly depot: Depot
  readonly destination: Destination
  readonly batchSize: BatchSize
  readonly keep: Keep = new Keep((slot) => this.lane(slot))
  readonly #courier: Courier
  readonly #waiters = new Waiters()
  /** Lanes that may hold something for the store. */
  readonly #busy = new Set<Lane>()
  #repairs = 0
  /** The lanes whose records of shards have been relied on since they were last written, and for which counters. */
  readonly #reliedOn = new Map<Lane, Set<CounterKeys>>()
  #redeclaredAt = performance.now()
  #rotation = randomInt(2 ** 20)
  #lastFailure: { error: HotlaneError; at: number } | undefined

  constructor(depot: Depot, writer: string) {
    this.depot = depot
    this.writer = writer
    this.destination = new Destination(depot)
    this.batchSize = new BatchSize(this.backlog, depot.timeoutMs)
    this.#courier = new Courier(depot.store, this.batchSize, (lane) => this.changed(lane))
  }

  /** When the oldest thing that the store lacks arrived. */
  oldest(): number {
    let since = Infinity
    for (const lane of this.#busy) since = Math.min(since, lane.since)
    return since
  }

  lane(slot: number): Lane {
    let lane = this.lanes.get(slot)
    if (!lane) this.lanes.set(slot, (lane = new Lane(this.writer, slot, this)))
    return lane
  }

  /** Takes a count, for its total, its history and its ranks. */
  count(counter: CounterKeys, id: PlainId, minute: number, delta: Delta): void {
    const shard = counter.shards > 1 ? this.#shardFor(counter, id) : 0
    this.add(counter, counter.definition.retentionMs ? minute : 0, shard, id, delta)
    this.rank(counter, id, minute, delta)
  }

  rank(counter: CounterKeys, id: PlainId, minute: number, delta: Delta): void {
    const { windows } = counter.definition
    if (windows) this.add(counter, windows.length > 0 ? minute : 0, BOARD, id, delta)
  }

  add(counter: CounterKeys, minute: number, shard: number, id: PlainId, delta: Delta): void {
    const lane = this.lane(shard === BOARD ? counter.boardSlot : counter.slotOf(id, shard))
    lane.queue.add(counter, minute, shard, id, delta)
    this.#busy.add(lane)
    this.recorder?.counted(counter, minute, shard, id, delta)
  }

  submit(command: Command): void {
    const lane = this.lane(command.slot)
    lane.queue.enqueue(command)
    this.#wake(lane)
  }

  /** Takes over a batch that a dead process had numbered. */
  resume(numbers: Numbers, parts: Part[]): void {
    const lane = this.lane(numbers.slot)
    charge(this.backlog, lane.chain.resume(numbers, parts, performance.now()), 1)
    this.#busy.add(lane)
  }

  /** Starts sending all that it holds. */
  push(): void {
    if (performance.now() - this.#redeclaredAt > REDECLARE_MS) this.#redeclare()
    this.dueBy = performance.now()
    for (const lane of this.#busy) this.#courier.wake(lane)
    // While the store is away the shards stand still, so that counts go on merging.
    if (this.depot.store.outage()) return
    this.#rotation++
    this.keep.trim(this.depot.store.forgetful ? KEEP_MS : 0)
  }

  /** Resolves once the store has all that it holds now. */
  async flush(impatience: Impatience = this.whenStalled): Promise<void> {
    const repairs = this.#repairs
    this.#redeclare()
    this.push()
    await this.#waiters.wait(this.#busy, this.dueBy, impatience)
    if (this.#repairs !== repairs) await this.#waiters.wait(this.#busy, (this.dueBy = performance.now()), impatience)
  }

  /** Resolves once the store has taken or refused all that the lane holds now. */
  flushLane(lane: Lane): Promise<void> {
    const dueBy = lane.hurry()
    this.#courier.wake(lane)
    return this.#waiters.wait([lane], dueBy, this.whenStalled, () => lane.isSending(dueBy))
  }

  /** Compares a lane's marker, and resolves once what the store had forgotten is back. */
  recheck(lane: Lane): Promise<void> {
    lane.distrust()
    this.#wake(lane)
    return this.#waiters.wait([lane], -1, this.whenStalled)
  }

  /** Resolves once the lane has heard what became of this batch. */
  hear(lane: Lane, seq: number): Promise<void> {
    return this.#waiters.wait(
      [lane],
      Infinity,
      this.whenStalled,
      ({ chain }) => (chain.open.at(0)?.seq ?? Infinity) <= seq,
    )
  }

  /** To be called when nodes come or go. */
  reconnected(): void {
    for (const lane of this.lanes.values()) {
      lane.reconnected()
      if (lane.suspect || this.#busy.has(lane)) this.#wake(lane)
    }
  }

  /** Why a slot, or some slot, is not moving, as far as is known. */
  trouble(slot?: number): HotlaneError {
    const { store, timeoutMs } = this.depot
    const recent = this.#lastFailure && performance.now() - this.#lastFailure.at < 1000 + timeoutMs
    const cause = store.outage(slot) ?? (recent ? this.#lastFailure?.error : undefined) ?? this.#holdReason(slot)
    // A bug has a cause.
    if (cause?.code === 'STORE_REJECTED' || cause?.cause) return cause
    return new HotlaneError('STORE_UNAVAILABLE', cause?.message ?? `the store did not answer in ${timeoutMs} ms`)
  }

  /** A long flush that keeps moving is not cut short. */
  readonly whenStalled: Impatience = ([lane], stalledMs) =>
    stalledMs > this.depot.timeoutMs ? this.trouble(lane.slot) : undefined

  stop(): void {
    this.#courier.stop()
    for (const lane of this.lanes.values()) lane.close()
    this.#waiters.rejectAll(closedError())
  }

  changed(lane: Lane): void {
    if (lane.since === Infinity && !lane.suspect) this.#busy.delete(lane)
    this.onRelief?.()
    this.#waiters.progressed(lane)
    this.#courier.wake(lane)
  }

  /** Whatever made the store forget may have taken the records of shards too, in any slot. */
  repaired(): void {
    this.#repairs++
    for (const lane of this.lanes.values()) for (const counter of lane.declared) this.#relyOn(lane, counter)
    this.#redeclare()
  }

  failed(thrown: unknown): void {
    if (hasCode(thrown, 'CLOSED')) return
    const error = toHotlaneError(thrown)
    this.#lastFailure = { error, at: performance.now() }
    if (error !== thrown || this.depot.store.isLasting(error)) this.depot.report(error)
  }

  /** Whether the id's own slot has the number of shards. Until it does, readers would not look beyond the first. */
  mayShard(counter: CounterKeys, id: PlainId): boolean {
    const home = this.lane(counter.slotOf(id, 0))
    if (!home.declared.has(counter)) return false
    // In a Cluster the count goes elsewhere, so this lane would not notice that the record is gone.
    if (this.depot.space.cluster) this.#relyOn(home, counter)
    return true
  }

  #relyOn(lane: Lane, counter: CounterKeys): void {
    this.#reliedOn.set(lane, (this.#reliedOn.get(lane) ?? new Set()).add(counter))
  }

  #redeclare(): void {
    if (this.depot.store.outage()) return
    this.#redeclaredAt = performance.now()
    for (const [lane, counters] of this.#reliedOn) for (const counter of counters) this.#declare(counter, lane)
    this.#reliedOn.clear()
  }

  #declare(counter: CounterKeys, lane: Lane): void {
    const settle: Command['settle'] = (_, answer) => void (typeof answer === 'string' || this.#relyOn(lane, counter))
    const place = { counter, id: '*', minute: 0, shard: 0, slot: lane.slot, since: performance.now() }
    this.submit({ ...place, action: { kind: 'declare' }, batch: undefined, withdrawn: false, settle })
  }

  #holdReason(slot: number | undefined): HotlaneError | undefined {
    const time = performance.now() - this.depot.timeoutMs / 2
    for (const lane of slot === undefined ? this.#busy : [this.lane(slot)]) {
      const reason = lane.holdReason(time)
      if (reason) return reason
    }
    return undefined
  }

  #wake(lane: Lane): void {
    this.#busy.add(lane)
    this.#courier.wake(lane)
  }

  #shardFor(counter: CounterKeys, id: PlainId): number {
    if (!this.mayShard(counter, id)) return 0
    const spread =
      typeof id === 'number' ? Math.abs(id) : id.charCodeAt(id.length - 1) * 31 + id.charCodeAt(id.length >> 1)
    return (spread + this.#rotation) % counter.shards
  }
}
