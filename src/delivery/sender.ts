import type { CounterStore, StoreNode } from '../counter/stores/store.js'
import type { BatchSize } from './batch-size.js'
import type { Lane } from './lane.js'

interface Queue {
  lanes: Set<Lane>
  /** Just before the first of them. A new iterator would have to step over all that have left. */
  cursor: Iterator<Lane, undefined>
  /** Keys in flight, with `SCRIPT_WEIGHT` for each request. */
  load: number
}

/** Enough to keep a node busy, and few enough that a read behind them waits only milliseconds. */
const BATCHES_IN_FLIGHT = 2
const SCRIPT_WEIGHT = 20

/**
 * Gives the lanes their turns. Each node has its own queue and its own bound, and each lane backs off by itself,
 * so that a dead node or a migrating slot delays only its own keys.
 *
 * Nothing is numbered for a node that is down: its counts go on merging in their lanes.
 */
export class Courier {
  readonly #store: CounterStore
  readonly #batchSize: BatchSize
  readonly #idle: (lane: Lane) => void
  readonly #queues = new Map<StoreNode, Queue>()
  /** Lanes with commands. They pass the bound, as each has at most one such batch in flight. */
  readonly #urgent = new Set<Lane>()
  #scheduled = false
  #stopped = false

  /** `idle` hears of a lane whose turn found nothing to send. */
  constructor(store: CounterStore, batchSize: BatchSize, idle: (lane: Lane) => void) {
    this.#store = store
    this.#batchSize = batchSize
    this.#idle = idle
  }

  /** Gives the lane a turn, if it has work and its node is up. */
  wake(lane: Lane): void {
    const node = this.#store.nodeOf(lane.slot)
    if (!node?.session || !lane.hasWork) return
    if (lane.urgent) this.#urgent.add(lane)
    else this.#queueOf(node).lanes.add(lane)
    this.#schedule()
  }

  stop(): void {
    this.#stopped = true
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
      this.#turn(lane)
    }
    for (const [node, queue] of this.#queues) {
      while (queue.load < BATCHES_IN_FLIGHT * this.#batchSize.limit && queue.lanes.size > 0) {
        const lane = queue.cursor.next().value!
        queue.lanes.delete(lane)
        this.#turn(lane)
      }
      if (queue.load === 0 && queue.lanes.size === 0) this.#queues.delete(node)
    }
  }

  #turn(lane: Lane): void {
    const node = this.#store.nodeOf(lane.slot)
    if (!node?.session || !lane.hasWork) return
    const step = lane.step()
    if (!step) return this.#idle(lane)
    const queue = this.#queueOf(node)
    queue.load += step.size + SCRIPT_WEIGHT
    void step.done.then(() => {
      queue.load -= step.size + SCRIPT_WEIGHT
      if (queue.lanes.size > 0) this.#schedule()
    })
    this.wake(lane)
  }
}
