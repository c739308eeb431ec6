import { backoffMs } from '../../deadline.js'
import { hasCode, HotlaneError } from '../../errors.js'
import type { CounterStore, Marker, Outcome, StoreNode } from '../store.js'
import type { Batch } from './batch.js'
import type { Lane } from './lane.js'

/** What the courier needs of the outbox. */
export interface Dispatch {
  /** Counts that arrived by this time are wanted in the store. */
  readonly dueBy: number
  /** Resolves once a batch that has just been numbered, or is to be sent again, may leave. */
  prepare(batch: Batch, isNew: boolean): Promise<unknown>
  /** Sends it once, and settles its commands if it can. */
  deliver(batch: Batch): Promise<Outcome>
  readMarker(lane: Lane): Promise<Marker>
  reconcile(lane: Lane, marker: Marker, anotherServer: boolean): void
  acknowledged(lane: Lane, batch: Batch): void
  /** The lane may owe less than it did. */
  progressed(lane: Lane): void
  failed(error: unknown, batch?: Batch): void
}

interface Queue {
  lanes: Set<Lane>
  /** Just before the first of them. A new iterator would have to step over all that have left. */
  cursor: Iterator<Lane, undefined>
  /** Keys in flight, with `SCRIPT_WEIGHT` for each batch. */
  load: number
}

/** Enough to keep a node busy, and little enough that a read behind it waits only milliseconds. */
const MAX_LOAD = 2000
const SCRIPT_WEIGHT = 20
const MAX_BACKOFF_MS = 500

/**
 * Takes the lanes' batches to the store. Each node has its own queue and its own bound, and each lane backs
 * off by itself, so that a dead node or a migrating slot delays only its own keys.
 *
 * Nothing is numbered for a node that is down: its counts go on merging in their lanes.
 */
export class Courier {
  readonly #store: CounterStore
  readonly #outbox: Dispatch
  readonly #queues = new Map<StoreNode, Queue>()
  /** Lanes with commands. They pass the bound, as each has at most one such batch in flight. */
  readonly #urgent = new Set<Lane>()
  #scheduled = false
  #stopped = false

  constructor(store: CounterStore, outbox: Dispatch) {
    this.#store = store
    this.#outbox = outbox
  }

  /** Gives the lane a turn, if it has work and its node is up. */
  wake(lane: Lane): void {
    const node = this.#store.nodeOf(lane.slot)
    if (!node?.session || !this.#hasWork(lane)) return
    if (lane.hasCommands && lane.sent === lane.chain.open.length) this.#urgent.add(lane)
    else this.#queueOf(node).lanes.add(lane)
    this.#schedule()
  }

  stop(): void {
    this.#stopped = true
  }

  #hasWork(lane: Lane): boolean {
    if (lane.state !== 'running') return false
    if (lane.suspect) return lane.inFlight === 0
    return lane.sent < lane.chain.open.length || lane.canCut(this.#outbox.dueBy)
  }

  #queueOf(node: StoreNode): Queue {
    let queue = this.#queues.get(node)
    if (!queue) {
      const lanes = new Set<Lane>()
      this.#queues.set(node, (queue = { lanes, cursor: lanes.values(), load: 0 }))
    }
    return queue
  }

  #schedule(): void {
    if (this.#scheduled) return
    this.#scheduled = true
    process.nextTick(() => this.#run())
  }

  #run(): void {
    this.#scheduled = false
    if (this.#stopped) return
    for (const lane of this.#urgent) {
      this.#urgent.delete(lane)
      this.#step(lane)
    }
    for (const [node, queue] of this.#queues) {
      while (queue.load < MAX_LOAD && queue.lanes.size > 0) {
        const lane = queue.cursor.next().value!
        queue.lanes.delete(lane)
        this.#step(lane)
      }
      if (queue.load === 0 && queue.lanes.size === 0) this.#queues.delete(node)
    }
  }

  #step(lane: Lane): void {
    const node = this.#store.nodeOf(lane.slot)
    if (!node?.session || !this.#hasWork(lane)) return
    if (lane.suspect) return void this.#verify(lane, node)
    const isNew = lane.sent === lane.chain.open.length
    const batch = isNew ? lane.cut(this.#outbox.dueBy) : lane.chain.open[lane.sent]
    if (batch) void this.#send(lane, node, batch, isNew)
    else this.#outbox.progressed(lane)
    this.wake(lane)
  }

  async #send(lane: Lane, node: StoreNode, batch: Batch, isNew: boolean): Promise<void> {
    const queue = this.#queueOf(node)
    queue.load += batch.size + SCRIPT_WEIGHT
    lane.sent++
    lane.inFlight++
    try {
      const prepared = this.#outbox.prepare(batch, isNew)
      await (lane.turn = lane.turn ? Promise.all([lane.turn, prepared]).then(() => {}) : prepared)
      const session = this.#store.nodeOf(lane.slot)?.session
      batch.applied = (await this.#outbox.deliver(batch)).applied
      if (batch.applied) this.#confirm(lane, session)
      else [lane.state, lane.suspect] = ['failed', true]
    } catch (error) {
      lane.state = 'failed'
      this.#outbox.failed(error, batch)
    }
    for (let done; (done = lane.chain.advance()); lane.sent--) this.#outbox.acknowledged(lane, done)
    queue.load -= batch.size + SCRIPT_WEIGHT
    if (--lane.inFlight === 0) lane.turn = undefined
    this.#afterwards(lane)
  }

  async #verify(lane: Lane, node: StoreNode): Promise<void> {
    const queue = this.#queueOf(node)
    const { session } = node
    queue.load += SCRIPT_WEIGHT
    lane.state = 'resting'
    try {
      const marker = await this.#outbox.readMarker(lane)
      // If the connection changed meanwhile, there is no telling which server answered.
      if (session !== this.#store.nodeOf(lane.slot)?.session) throw new HotlaneError('STORE_UNAVAILABLE', 'reconnected')
      this.#outbox.reconcile(lane, marker, session?.serverId !== lane.session?.serverId)
      // A replica reads the marker and refuses the batch. Taking the read for progress would put off every deadline.
      if (lane.chain.open.length > 0) lane.session = session
      else this.#confirm(lane, session)
      ;[lane.state, lane.suspect, lane.sent] = ['running', false, 0]
    } catch (error) {
      lane.state = 'failed'
      if (!hasCode(error, 'CLOSED')) this.#outbox.failed(error)
    }
    queue.load -= SCRIPT_WEIGHT
    this.#afterwards(lane)
  }

  #confirm(lane: Lane, session: Lane['session']): void {
    lane.session = session
    lane.confirmedAt = performance.now()
    lane.failures = 0
    // A deposed primary may answer after its successor is known, and what it took is about to be forgotten.
    if (session !== this.#store.nodeOf(lane.slot)?.session) lane.suspect = true
  }

  /** After a failure the lane lets its sends end, rests, and starts again from its first open batch. */
  #afterwards(lane: Lane): void {
    if (lane.state === 'failed' && lane.inFlight === 0) {
      lane.state = 'resting'
      setTimeout(
        () => {
          for (const batch of lane.chain.open) batch.applied = false
          ;[lane.state, lane.sent] = ['running', 0]
          this.wake(lane)
        },
        backoffMs(lane.failures++, MAX_BACKOFF_MS),
      )
    }
    this.#outbox.progressed(lane)
    this.wake(lane)
    this.#schedule()
  }
}
