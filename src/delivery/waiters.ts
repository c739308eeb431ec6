import { type Deferred, deferred } from '../base/deadline.js'
import type { Lane } from './lane.js'

/** Says why to stop waiting, given the lanes still owing and how long none of them has moved. */
export type Impatience = (owing: ReadonlySet<Lane>, stalledMs: number) => Error | undefined

interface Waiter extends Deferred<void> {
  owing: Set<Lane>
  owes: (lane: Lane) => boolean
  dueBy: number
  movedAt: number
  impatience: Impatience
}

const CHECK_MS = 20

/** Calls that wait for lanes to deliver what they held at some moment. One that gives up leaves nothing behind. */
export class Waiters {
  readonly #waiters = new Set<Waiter>()
  #timer: NodeJS.Timeout | undefined

  wait(
    lanes: Iterable<Lane>,
    dueBy: number,
    impatience: Impatience,
    owes: Waiter['owes'] = (lane) => lane.owes(dueBy),
  ): Promise<void> {
    const owing = new Set<Lane>()
    for (const lane of lanes) if (owes(lane)) owing.add(lane)
    if (owing.size === 0) return Promise.resolve()
    const waiter = { ...deferred(), owing, owes, dueBy, movedAt: performance.now(), impatience }
    this.#waiters.add(waiter)
    this.#timer ??= setInterval(() => this.#check(), CHECK_MS)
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

  rejectAll(error: Error): void {
    for (const waiter of this.#waiters) waiter.reject(error)
    this.#waiters.clear()
  }

  #check(): void {
    for (const waiter of this.#waiters) {
      const error = waiter.impatience(waiter.owing, performance.now() - waiter.movedAt)
      if (error && this.#waiters.delete(waiter)) waiter.reject(error)
    }
    if (this.#waiters.size > 0) return
    clearInterval(this.#timer)
    this.#timer = undefined
  }
}
