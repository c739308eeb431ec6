import type { PlainId } from '../base/count.js'
import { closedError, hasCode, HotlaneError, toHotlaneError } from '../base/errors.js'
import { type Count, negate } from '../base/tally.js'
import { amountsOf, type Backlog, type Content, type CounterInfo, type Group, groupsOf, PARKED } from './batch.js'
import { type DeliveryContext, isLasting } from './destination.js'
import type { Lane } from './lane.js'
import type { Recorder } from './settle.js'
import { bytesOf } from './shared/charges.js'

/** What parking needs of its outbox. */
interface ParkingOwner {
  readonly context: DeliveryContext
  readonly backlog: Backlog
  readonly recorder: Recorder | undefined
  readonly dueBy: number
  lane(partition: number): Lane
  add(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Count): void
  forward(partition: number, group: Group, id: PlainId, delta: Count, since: number): void
  changed(lane: Lane): void
  failed(lane: Lane, error: unknown): void
  trouble(partition: number): HotlaneError
}

/** A call that waits for a definition. One that is `impatient` does not wait out an outage. */
interface Caller {
  impatient: boolean
  end: (error?: Error) => void
}

const KEYS_PER_STEP = 500
const MAX_BACKOFF_MS = 500

/**
 * Holds the counts of counters that await their definition, since it alone says where they go.
 *
 * Each such counter has a lane that never sends, under a partition below 0. Its counts wait there with their minute, so
 * they are bounded, journaled and waited for like any others. Once the definition is known they move to their lanes, and
 * the journal hears of both halves of each move in one frame.
 */
export class Parking {
  readonly #outbox: ParkingOwner
  /** The counters whose definition is being fetched, or whose counts are being moved. */
  readonly #callers = new Map<CounterInfo, Set<Caller>>()
  #stopped = false

  constructor(outbox: ParkingOwner) {
    this.#outbox = outbox
  }

  /** The partition for something that is about to be parked. */
  admit(counter: CounterInfo): number {
    if (!this.#callers.has(counter)) {
      this.#callers.set(counter, new Set())
      this.#outbox.context.clock.endOfTick(() => void this.#serve(counter).catch(this.#outbox.context.report))
    }
    return partitionOf(counter)
  }

  /** Whether a call on the counter has to `wait`. */
  holds(counter: CounterInfo): boolean {
    return counter.awaitsDefinition === true || (this.#callers.size > 0 && this.#callers.has(counter))
  }

  /** Resolves once the counter has its definition and nothing parked. Calls end in their order. */
  wait(counter: CounterInfo, impatient: boolean = false): Promise<void> {
    const { clock, destination, timeoutMs } = this.#outbox.context
    const partition = this.admit(counter)
    const callers = this.#callers.get(counter)!
    return new Promise((resolve, reject) => {
      const end = (error?: Error): void => {
        timer.cancel()
        callers.delete(caller)
        if (error) reject(error)
        else resolve()
      }
      const caller = { impatient, end }
      const timer = clock.after(timeoutMs, () => end(this.#outbox.trouble(partition)))
      callers.add(caller)
      const refusal = this.#stopped ? closedError() : impatient && destination.outage(partition)
      if (refusal) end(refusal)
    })
  }

  /** Resolves once the calls that wait now have gone ahead, or cannot soon. Undefined if there are none. */
  afterCallers(): Promise<unknown> | undefined {
    const waits = [...this.#callers].flatMap(([counter, { size }]) => (size > 0 ? this.wait(counter, true) : []))
    return waits.length > 0 ? Promise.allSettled(waits) : undefined
  }

  /** To be called when nodes come or go. */
  reconnected(): void {
    for (const [counter, callers] of this.#callers) {
      const outage = this.#outbox.context.destination.outage(partitionOf(counter))
      if (outage) for (const { impatient, end } of callers) if (impatient) end(outage)
    }
  }

  stop(): void {
    this.#stopped = true
    for (const [counter, callers] of this.#callers)
      for (const { end } of callers) end(this.#outbox.trouble(partitionOf(counter)))
  }

  async #serve(counter: CounterInfo): Promise<void> {
    const { clock, define } = this.#outbox.context
    const callers = this.#callers.get(counter)!
    let loss: HotlaneError | undefined
    for (let tries = 0; counter.awaitsDefinition && !loss; tries++) {
      if (this.#stopped || (callers.size === 0 && !this.#hasParked(counter))) return void this.#callers.delete(counter)
      try {
        await define!(counter)
      } catch (thrown) {
        const error = toHotlaneError(thrown)
        if (this.#stopped || hasCode(error, 'COUNTS_LOST')) loss = error
        else await this.#rest(counter, error, tries)
      }
    }
    await clock.inSlices(this.#release(counter, loss))
  }

  /** An outbox that restarts has new lanes, so none is kept. */
  #laneOf(counter: CounterInfo): Lane {
    return this.#outbox.lane(partitionOf(counter))
  }

  #hasParked(counter: CounterInfo): boolean {
    return this.#laneOf(counter).since < Infinity
  }

  /** A lasting refusal is an event only if counts wait for it. Callers hear of it themselves. */
  #rest(counter: CounterInfo, error: HotlaneError, tries: number): Promise<void> {
    const { clock } = this.#outbox.context
    if (this.#hasParked(counter) || !isLasting(error)) this.#outbox.failed(this.#laneOf(counter), error)
    if (isLasting(error)) for (const { end } of this.#callers.get(counter)!) end(error)
    return clock.sleep(clock.backoffMs(tries, MAX_BACKOFF_MS))
  }

  *#release(counter: CounterInfo, loss: HotlaneError | undefined): Generator<void> {
    while (this.#hasParked(counter) && !this.#stopped) {
      const lane = this.#laneOf(counter)
      const content = lane.pending.cut(Infinity, KEYS_PER_STEP)
      if (content) this.#uncount(content)
      if (content && loss) this.#drop(content, loss)
      else if (content) this.#move(lane.partition, content)
      this.#outbox.changed(lane)
      yield
    }
    for (const { end } of this.#callers.get(counter)!) end(loss)
    this.#callers.delete(counter)
  }

  #uncount({ parts }: Content): void {
    const { backlog, recorder } = this.#outbox
    for (const { counter, minute, ids, deltas } of parts) {
      backlog.keys -= ids.length
      for (const [i, id] of ids.entries()) {
        backlog.bytes -= bytesOf(id, counter)
        recorder?.counted(counter, minute, PARKED, id, negate(deltas[i]))
      }
    }
  }

  /** Counts that no flush has asked for yet go on waiting for one. */
  #move(partition: number, { parts, since }: Content): void {
    const outbox = this.#outbox
    for (const { counter, minute: madeIn, ids, deltas } of parts) {
      for (const group of groupsOf(counter, madeIn)) {
        for (const [i, id] of ids.entries()) {
          if (since > outbox.dueBy) outbox.add(counter, group.minute, group.shard, id, deltas[i])
          else {
            outbox.recorder?.counted(counter, group.minute, group.shard, id, deltas[i])
            outbox.forward(partition, group, id, deltas[i], since)
          }
        }
      }
    }
  }

  #drop({ parts }: Content, { message }: HotlaneError): void {
    const { totals, report } = this.#outbox.context
    for (const { deltas } of parts) for (const delta of deltas) totals.lostCounts += Math.abs(Number(delta))
    report(new HotlaneError('COUNTS_LOST', message, { counts: amountsOf([{ parts }]) }))
  }
}

function partitionOf(counter: CounterInfo): number {
  return -1 - counter.index
}
