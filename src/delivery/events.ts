import type { Clock } from '../base/clock.js'
import type { Delta, PlainId } from '../base/count.js'
import type { Backlog, CounterInfo } from './batch.js'

/** An event that has been accepted without the destination, and must outlive this process. */
export interface Event {
  counter: CounterInfo
  id: PlainId
  minute: number
  by: number
  fingerprint: string
  /** A meter's, as text. */
  tally?: string | undefined
}

/** Where such events are kept. */
export interface EventLog {
  /** Resolves once it is on disk. */
  keep(event: Event): Promise<void>
  /** The destination has dealt with it. */
  release(event: Event): void
}

/** The outbox whose journal has the events. What follows from an event is counted there. */
export interface EventOwner {
  readonly context: { clock: Clock; record?: (event: Event, events: Events) => void }
  readonly backlog: Backlog
  readonly stopped: boolean
  readonly onRelief: (() => void) | undefined
  readonly parking: { holds(counter: CounterInfo): boolean; wait(counter: CounterInfo): Promise<void> }
  add(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Delta): void
  noteFailure(partition: number, error: unknown): void
}

/** About what a journaled event takes in memory. */
const EVENT_BYTES = 512

/** The journaled events that the destination has yet to see. They count as backlog, but no lane sends them. */
export class Events {
  readonly outbox: EventOwner
  /** Each with the time of its arrival, oldest first. */
  readonly held = new Map<Event, number>()
  log: EventLog | undefined

  constructor(outbox: EventOwner) {
    this.outbox = outbox
  }

  /** When the oldest arrived; Infinity if there is none. */
  get since(): number {
    return this.held.values().next().value ?? Infinity
  }

  /** Resolves once the event is on disk. */
  keep(event: Event): Promise<void> {
    this.#hold(event)
    return this.log!.keep(event)
  }

  /** Takes over a dead process's event. */
  resume(event: Event): void {
    this.#hold(event)
    this.outbox.context.record!(event, this)
  }

  release(event: Event): void {
    if (this.outbox.stopped || !this.held.delete(event)) return
    this.#charge(-1)
    this.log?.release(event)
    this.outbox.onRelief?.()
  }

  #hold(event: Event): void {
    this.held.set(event, this.outbox.context.clock.now())
    this.#charge(1)
  }

  #charge(sign: 1 | -1): void {
    this.outbox.backlog.keys += sign
    this.outbox.backlog.bytes += sign * EVENT_BYTES
  }
}
