import { onAbort } from '../../base/abort.js'
import type { Clock, Timer } from '../../base/clock.js'
import { capacityOf, decisionOf, rateOf } from '../shared/rule.js'
import type { Decision } from '../shared/types.js'
import type { Channel } from './channel.js'
import { Charged } from './charge.js'
import type { Request } from './request.js'

/** The longest time from one round's start to the next. A refund, a reset or a returned lease can make room before `retryAfterMs`. */
const POLL_MS = 250
const MAX_ROUND = 4096

interface Waiter {
  request: Request
  resolve: (decision: Decision) => void
  reject: (error: unknown) => void
  /** Ends its timer and its listening. */
  stop: () => void
  overdue: boolean
  /** A take is on its way for it. */
  trying: boolean
}

/**
 * One thread's callers who wait for one id. They are served in order, so a small cost cannot starve a large one.
 *
 * The queue works in rounds. A round serves from shared memory what it can, and then sends takes for the waiters at the
 * front who may fit, all in one round trip. The units that it gets go to whoever is at the front by then, or else back.
 */
export class Queue {
  /** In order of arrival. */
  readonly #waiters = new Set<Waiter>()
  /** It skips those who have left, and goes on to those who come. */
  readonly #arrivals = this.#waiters.values()
  readonly #clock: Clock
  readonly #channel: Channel
  readonly #onEmpty: () => void
  #front: Waiter | undefined
  #started = false
  /** Set between rounds. */
  #pause: Timer | undefined
  /** What remained by the latest answer, and when that was asked for. */
  #latest: { remaining: number; askedAt: number } | undefined
  /** The latest answer that left no room for another such take, in the store or in its round. */
  #shortage: { decision: Decision; retryAt: number } | undefined
  /** The units that the store gave in the last round. */
  #won = 0

  constructor(clock: Clock, channel: Channel, onEmpty: () => void) {
    this.#clock = clock
    this.#channel = channel
    this.#onEmpty = onEmpty
  }

  join(request: Request, waitMs: number, signal: AbortSignal | undefined): Promise<Decision> {
    return new Promise((resolve, reject) => {
      const timer = this.#clock.after(waitMs, () => this.#expire(waiter))
      const stopListening = signal && onAbort(signal, () => this.#leave(waiter).reject(signal.reason))
      const stop = (): void => {
        timer.cancel()
        stopListening?.()
      }
      const waiter: Waiter = { request, resolve, reject, stop, overdue: false, trying: false }
      this.#waiters.add(waiter)
      if (this.#started) return
      this.#started = true
      this.#round()
    })
  }

  /** Takes that are on their way are still answered. */
  close(error: Error): void {
    for (const waiter of this.#waiters) if (!waiter.trying) this.#leave(waiter).reject(error)
  }

  #first(): Waiter | undefined {
    if (this.#waiters.size === 0) return undefined
    return (this.#front ??= this.#arrivals.next().value)
  }

  #leave(waiter: Waiter): Waiter {
    this.#waiters.delete(waiter)
    waiter.stop()
    if (waiter !== this.#front) return waiter
    this.#front = undefined
    // The next may cost less. Not at once, since it may share the signal that has just fired.
    if (this.#pause) this.#clock.endOfTick(() => this.#round())
    this.#pause?.cancel()
    this.#pause = undefined
    return waiter
  }

  /** Until the id has run short, only the round trips are slow. That is no reason to deny, so the store decides. */
  #expire(waiter: Waiter): void {
    waiter.overdue = true
    if (this.#shortage) {
      const { remaining, resetAt, degraded } = this.#shortage.decision
      const { limit, cost } = waiter.request
      const date = this.#clock.date()
      const denial = decisionOf(this.#channel.rule, limit, cost, false, remaining, date, resetAt - date)
      denial.retryAfterMs = Math.max(denial.retryAfterMs, Math.ceil(this.#shortage.retryAt - this.#clock.now()))
      denial.degraded = degraded
      this.#leave(waiter).resolve(Charged.mark(denial, undefined, 0))
    } else if (!waiter.trying) {
      this.#take(this.#leave(waiter)).then(waiter.resolve, waiter.reject)
    }
  }

  #round(): void {
    this.#pause = undefined
    for (let waiter; (waiter = this.#first());) {
      const { given, cost, limit, anchor } = waiter.request
      const askedAt = this.#clock.now()
      const decision = this.#channel.takeLocal(given, cost, limit, anchor, askedAt)
      if (!decision) return void this.#askStore(this.#group(limit, askedAt), askedAt)
      this.#hear(decision, cost, askedAt)
      if (!decision.allowed) return this.#rest(decision.retryAfterMs, askedAt)
      this.#leave(waiter).resolve(decision)
    }
    this.#onEmpty()
  }

  /**
   * Those who are expected to fit, and then some more, since the store may have more than this thread knows. None of
   * the latter may cost less than one ahead of it, or it would hold the very units for which that one waits.
   */
  #group(limit: number, now: number): Waiter[] {
    const { rule } = this.#channel
    const latest = this.#latest
    const expected = latest ? latest.remaining + (now - latest.askedAt) * rateOf(rule, limit) : 0
    const budget = Math.min(2 * Math.max(expected, this.#won), capacityOf(rule, limit))
    const group: Waiter[] = []
    let [total, largest] = [0, 0]
    for (const waiter of this.#waiters) {
      const { cost } = waiter.request
      total += cost
      const mayFit = total <= budget && (total <= expected || cost >= largest)
      if (group.length > 0 && (!mayFit || group.length === MAX_ROUND)) break
      group.push(waiter)
      largest = Math.max(largest, cost)
    }
    return group
  }

  async #askStore(group: Waiter[], askedAt: number): Promise<void> {
    const answers = await Promise.allSettled(group.map((waiter) => this.#take(waiter)))
    let blocked: { waiter: Waiter; retryAfterMs: number } | undefined
    this.#won = 0
    for (const [index, answer] of answers.entries()) {
      const waiter = group[index]
      waiter.trying = false
      if (answer.status === 'rejected') {
        this.#leave(waiter).reject(answer.reason)
        continue
      }
      const decision = answer.value
      const first = this.#first()
      this.#hear(decision, waiter.request.cost, askedAt)
      if (!first || !isAlike(first.request, waiter.request)) {
        void this.#channel.undo(decision)
      } else if (decision.allowed) {
        this.#won += first.request.cost
        this.#leave(first).resolve(decision)
      } else {
        blocked = { waiter: first, retryAfterMs: decision.retryAfterMs }
      }
    }
    for (const waiter of group) if (waiter.overdue && this.#waiters.has(waiter)) this.#expire(waiter)
    if (blocked && blocked.waiter === this.#first() && !this.#channel.closed) this.#rest(blocked.retryAfterMs, askedAt)
    else this.#round()
  }

  async #take(waiter: Waiter): Promise<Decision> {
    waiter.trying = true
    return this.#channel.take(waiter.request, false)
  }

  #hear(decision: Decision, cost: number, askedAt: number): void {
    this.#latest = { remaining: decision.remaining, askedAt }
    // A bucket may refill as fast as the rounds empty it, and still hold the queue back by its size.
    const room = Math.min(decision.remaining, capacityOf(this.#channel.rule, decision.limit) - this.#won - cost)
    if (decision.allowed && room >= cost) return
    this.#shortage = { decision, retryAt: this.#clock.now() + decision.retryAfterMs }
  }

  #rest(retryAfterMs: number, askedAt: number): void {
    const restMs = Math.min(retryAfterMs, Math.max(askedAt + POLL_MS - this.#clock.now(), 0))
    this.#pause = this.#clock.after(restMs, () => this.#round())
  }
}

/** Whether a decision for the one will do for the other. */
function isAlike(a: Request, b: Request): boolean {
  return a.cost === b.cost && a.limit === b.limit && a.anchor === b.anchor && a.perMs === b.perMs
}
