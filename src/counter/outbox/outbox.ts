import { randomInt } from 'node:crypto'
import { closedError, hasCode, HotlaneError } from '../../errors.js'
import { show } from '../../input/check.js'
import type { Delta, PlainId } from '../count.js'
import type { CounterKeys, Keyspace } from '../keys.js'
import { type CounterStore, MARKER_LIFETIME_MS, type Marker, type Outcome } from '../store.js'
import type { Zones } from '../zones.js'
import { tookEffect } from './answers.js'
import { type Batch, BOARD, type Command, type Part } from './batch.js'
import type { Numbers } from './chain.js'
import { Courier, type Dispatch } from './courier.js'
import { Keep } from './keep.js'
import { Lane } from './lane.js'
import { planOf } from './plan.js'
import type { Backlog } from './tallies.js'
import { type Impatience, Waiters } from './waiters.js'

/** What the outboxes of one engine share. */
export interface Depot {
  store: CounterStore
  space: Keyspace
  zones: Zones
  timeoutMs: number
  report: (error: HotlaneError) => void
  /** Figures for `stats`. */
  totals: { batches: number; writes: number; retries: number; replays: number; lostCounts: number }
}

/** Hears of every change to what an outbox holds, in order. The journal is one. */
export interface Recorder {
  counted(counter: CounterKeys, minute: number, shard: number, id: PlainId, delta: Delta): void
  numbered(batch: Batch): void
  acknowledged(batch: Batch): void
  /** Resolves once sending what has been numbered cannot lead a recovery to count it again. */
  secured(): Promise<void>
}

/** Acknowledged batches are kept this long while the store is up, for a failover to forget. */
const KEEP_MS = 30_000

/** Holds counts and commands until the store has them, exactly once. */
export class Outbox implements Dispatch {
  readonly backlog: Backlog = { keys: 0, bytes: 0 }
  readonly lanes = new Map<number, Lane>()
  readonly writer: string
  recorder: Recorder | undefined
  /** Called when the backlog has shrunk. */
  onRelief: (() => void) | undefined
  dueBy = -1

  readonly #depot: Depot
  readonly #courier: Courier
  readonly #waiters = new Waiters()
  /** Lanes that may hold something for the store. */
  readonly #busy = new Set<Lane>()
  readonly #keep = new Keep((slot) => this.lane(slot))
  #rotation = randomInt(2 ** 20)
  #lastFailure: { error: HotlaneError; at: number } | undefined

  constructor(depot: Depot, writer: string) {
    this.#depot = depot
    this.writer = writer
    this.#courier = new Courier(depot.store, this)
  }

  /** When the oldest thing that the store lacks arrived. */
  oldest(): number {
    let since = Infinity
    for (const lane of this.#busy) since = Math.min(since, lane.since)
    return since
  }

  lane(slot: number): Lane {
    let lane = this.lanes.get(slot)
    if (!lane) this.lanes.set(slot, (lane = new Lane(this.writer, slot, this.backlog)))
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
    lane.add(counter, minute, shard, id, delta)
    this.#busy.add(lane)
    this.recorder?.counted(counter, minute, shard, id, delta)
  }

  submit(command: Command): void {
    const lane = this.lane(command.slot)
    lane.enqueue(command)
    this.#wake(lane)
  }

  /** Takes over a batch that a dead process had numbered. */
  resume(numbers: Numbers, parts: Part[]): void {
    const lane = this.lane(numbers.slot)
    this.#charge(lane.chain.resume(numbers, parts), 1)
    this.#busy.add(lane)
  }

  /** Starts sending all that it holds. */
  push(): void {
    this.dueBy = performance.now()
    for (const lane of this.#busy) this.#courier.wake(lane)
    // While the store is away the shards stand still, so that counts go on merging.
    if (this.#depot.store.outage()) return
    this.#rotation++
    this.#keep.trim(this.#depot.store.forgetful ? KEEP_MS : 0)
  }

  /** Resolves once the store has all that it holds now. */
  flush(impatience?: Impatience): Promise<void> {
    this.push()
    return this.#waiters.wait(this.#busy, this.dueBy, impatience ?? this.whenStalled)
  }

  flushLane(lane: Lane): Promise<void> {
    lane.dueBy = performance.now()
    this.#courier.wake(lane)
    return this.#waiters.wait([lane], lane.dueBy, this.whenStalled)
  }

  /** Compares a lane's marker, and resolves once what the store had forgotten is back. */
  recheck(lane: Lane): Promise<void> {
    lane.suspect = true
    this.#wake(lane)
    return this.#waiters.wait([lane], -1, this.whenStalled)
  }

  /** To be called when nodes come or go. A new connection may lead to a server that has lost something. */
  reconnected(): void {
    for (const lane of this.lanes.values()) {
      const session = this.#depot.store.nodeOf(lane.slot)?.session
      if (session && lane.session && session !== lane.session) lane.suspect = true
      if (lane.suspect || this.#busy.has(lane)) this.#wake(lane)
    }
  }

  /** Why a slot is not moving, as far as is known. */
  trouble(slot?: number): HotlaneError {
    const { store, timeoutMs } = this.#depot
    const recent = this.#lastFailure && performance.now() - this.#lastFailure.at < 1000 + timeoutMs
    const cause = store.outage(slot) ?? (recent ? this.#lastFailure?.error : undefined)
    if (cause?.code === 'STORE_REJECTED') return cause
    return new HotlaneError('STORE_UNAVAILABLE', cause?.message ?? `the store did not answer in ${timeoutMs} ms`)
  }

  /** A long flush that keeps moving is not cut short. */
  readonly whenStalled: Impatience = ([lane], stalledMs) =>
    stalledMs > this.#depot.timeoutMs ? this.trouble(lane.slot) : undefined

  stop(): void {
    this.#courier.stop()
    this.#waiters.rejectAll(closedError())
  }

  prepare(batch: Batch, isNew: boolean): Promise<unknown> {
    const { zones } = this.#depot
    const waits: Promise<void>[] = []
    // Commands are not recovered, so a batch of nothing else need not wait for the disk.
    if (this.recorder && batch.parts.length > 0) {
      if (isNew) this.recorder.numbered(batch)
      waits.push(this.recorder.secured())
    }
    let last: CounterKeys | undefined
    for (const groups of [batch.parts, batch.commands]) {
      for (const { counter } of groups) if (counter.timed && counter !== last) waits.push(zones.claim((last = counter)))
    }
    return Promise.all(waits)
  }

  async deliver(batch: Batch): Promise<Outcome> {
    const { store, space, totals, report } = this.#depot
    const plan = planOf(batch, space, Date.now())
    const asked = batch.commands.filter((command) => !command.withdrawn)
    batch.doubts++
    const outcome = await store.apply(batch.slot, plan).catch((error: unknown) => {
      if (!hasCode(error, 'OUTCOME_UNKNOWN')) batch.doubts--
      throw error
    })
    const isNews = outcome.applied && batch.appliedAt === undefined
    if (outcome.applied) batch.appliedAt = performance.now()
    else batch.doubts--
    if (!isNews) return outcome

    totals.batches++
    totals.writes += batch.size
    for (const [key, delta, complaint] of outcome.refusals) {
      totals.lostCounts += Math.abs(Number(delta))
      report(new HotlaneError('STORE_REJECTED', `dropped the counts for key ${show(plan.keys[key - 1])}: ${complaint}`))
    }
    const answers = plan.answers.spread(outcome.answers)
    const { chain } = this.lane(batch.slot)
    asked.forEach((command, i) => {
      const { action } = command
      // A replay must repeat what happened, not decide it afresh.
      command.withdrawn = !tookEffect(action, answers[i])
      if (!command.withdrawn) chain.credit(action)
      if (!command.withdrawn && action.kind === 'incr') action.bounds = undefined
      command.settle(command, answers[i])
    })
    return outcome
  }

  async readMarker({ slot, chain }: Lane): Promise<Marker> {
    const { store, space } = this.#depot
    const query = {
      writer: chain.writer,
      markers: space.markers(slot),
      shardCounts: space.shardCounts(slot),
      name: '',
      keys: [],
    }
    return (await store.read(slot, query)).marker
  }

  reconcile(lane: Lane, marker: Marker, anotherServer: boolean): void {
    const { totals, report } = this.#depot
    const repair = lane.chain.reconcile(marker, anotherServer)
    if (!repair) return
    lane.declared.clear()
    for (const batch of repair.replayed) {
      this.#keep.recall(batch)
      this.#charge(batch, 1)
    }
    totals.replays += repair.replayed.length
    const pruned = marker.seq === 0 && lane.session && performance.now() - lane.confirmedAt > MARKER_LIFETIME_MS * 0.9
    if (repair.lost === 0 || pruned) return
    totals.lostCounts += repair.lost
    const cause = anotherServer ? 'a failover or a restart' : 'a flush of its data or an eviction'
    report(new HotlaneError('COUNTS_LOST', `after ${cause}, Redis lacks up to ${repair.lost} acknowledged counts`))
  }

  acknowledged(lane: Lane, batch: Batch): void {
    this.#charge(batch, -1)
    for (const { counter, shard } of batch.parts) if (shard === 0 && counter.shards > 1) lane.declared.add(counter)
    if (batch.parts.length > 0) this.recorder?.acknowledged(batch)
    this.#keep.add(batch)
  }

  progressed(lane: Lane): void {
    if (lane.since === Infinity && !lane.suspect) this.#busy.delete(lane)
    this.onRelief?.()
    this.#waiters.progressed(lane)
  }

  failed(error: unknown, batch?: Batch): void {
    if (!(error instanceof HotlaneError)) throw error
    this.#lastFailure = { error, at: performance.now() }
    if (batch) this.#depot.totals.retries++
    if (!this.#depot.store.isLasting(error)) return
    this.#depot.report(error)
    // Counts wait for the cause to be mended. Those who wait for a command are told now.
    for (const command of batch?.doubts === 0 ? batch.commands : []) {
      if (command.withdrawn) continue
      command.withdrawn = true
      command.settle(command, error)
    }
  }

  #wake(lane: Lane): void {
    this.#busy.add(lane)
    this.#courier.wake(lane)
  }

  /** Until the id's own slot has the number of shards, readers would not know to look beyond the first. */
  #shardFor(counter: CounterKeys, id: PlainId): number {
    if (!this.lane(counter.slotOf(id, 0)).declared.has(counter)) return 0
    const spread =
      typeof id === 'number' ? Math.abs(id) : id.charCodeAt(id.length - 1) * 31 + id.charCodeAt(id.length >> 1)
    return (spread + this.#rotation) % counter.shards
  }

  #charge({ size, commands, bytes }: Batch, sign: 1 | -1): void {
    this.backlog.keys += sign * (size - commands.length)
    this.backlog.bytes += sign * bytes
  }
}
