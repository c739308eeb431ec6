import type { Clock } from '../base/clock.js'
import { type Deferred, deferred } from '../base/deferred.js'
import type { Lane } from './lane.js'

/** Says why to stop waiting, given the lanes still owing and how long none of them has moved. */
export type GiveUp = (owing: ReadonlySet<Lane>, stalledMs: number) => Error | undefined

interface Waiter extends Deferred<void> {
  owing: Set<Lane>
  owes: (lane: Lane) => boolean
  dueBy: number
  movedAt: number
}

const CHECK_MS = 20

/** Calls that wait for lanes to deliver what they held at some moment. One that gives up leaves nothing behind. */
export class Waiters {
  readonly #waiters = new Set<Waiter>()
  readonly #clock: Clock

  constructor(clock: Clock) {
    this.#clock = clock
  }

  wait(
    lanes: Iterable<Lane>,
    dueBy: number,
    giveUp: GiveUp,
    owes: Waiter['owes'] = (lane) => lane.owes(dueBy),
  ): Promise<void> {
    const owing = new Set([...lanes].filter(owes))
    if (owing.size === 0) return Promise.resolve()
    const waiter = { ...deferred(), owing, owes, dueBy, movedAt: this.#clock.now() }
    this.#waiters.add(waiter)
    const isOver = (): boolean => {
      const error = this.#waiters.has(waiter) && giveUp(owing, this.#clock.now() - waiter.movedAt)
      if (error && this.#waiters.delete(waiter)) waiter.reject(error)
      return !this.#waiters.has(waiter)
    }
    this.#clock.after(CHECK_MS, () => void this.#clock.until(isOver, Infinity, CHECK_MS))
    return waiter.promise
  }

  progressed(lane: Lane): void {
    for (const waiter of this.#waiters) {
      if (!waiter.owing.has(lane)) continue
      waiter.movedAt = Math.max(waiter.movedAt, lane.movedAt(waiter.dueBy))
      if (!waiter.owes(lane)) waiter.owing.delete(lane)
      if (waiter.owing.size === 0 && this.#waiters.delete(waiter)) waiter.resolve()
    }
  }

  /** Some of what one lane owed is now owed by another. */
  follow(from: Lane, to: Lane): void {
    for (const waiter of this.#waiters) if (waiter.owing.has(from) && waiter.owes(to)) waiter.owing.add(to)
  }

  rejectAll(error: Error): void {
    for (const waiter of this.#waiters) waiter.reject(error)
    this.#waiters.clear()
  }
}
