import type { Timer } from '../../base/clock.js'

interface Link<T> {
  readonly waiter: T
  readonly timer: Timer | undefined
  before: Link<T> | undefined
  after: Link<T> | undefined
}

/**
 * Waiters in order of arrival, any of which may leave. It is linked, since finding the first entry of a Map
 * steps over all that were deleted before it, which makes a long queue quadratic.
 */
export class WaitList<T extends { readonly ttlMs: number }> {
  readonly #links = new Map<T, Link<T>>()
  /** How many waiters have each ttl. */
  readonly #ttls = new Map<number, number>()
  #head: Link<T> | undefined
  #tail: Link<T> | undefined

  get first(): T | undefined {
    return this.#head?.waiter
  }

  /** `timer` is cancelled when the waiter is deleted. */
  add(waiter: T, timer: Timer | undefined): void {
    const link: Link<T> = { waiter, timer, before: this.#tail, after: undefined }
    if (this.#tail) this.#tail.after = link
    else this.#head = link
    this.#tail = link
    this.#links.set(waiter, link)
    this.#ttls.set(waiter.ttlMs, (this.#ttls.get(waiter.ttlMs) ?? 0) + 1)
  }

  delete(waiter: T): boolean {
    const link = this.#links.get(waiter)
    if (!link) return false
    const { before, after, timer } = link
    if (before) before.after = after
    else this.#head = after
    if (after) after.before = before
    else this.#tail = before
    this.#links.delete(waiter)
    const alike = this.#ttls.get(waiter.ttlMs)! - 1
    if (alike > 0) this.#ttls.set(waiter.ttlMs, alike)
    else this.#ttls.delete(waiter.ttlMs)
    timer?.cancel()
    return true
  }

  hasTtlAbove(ttlMs: number): boolean {
    for (const other of this.#ttls.keys()) if (other > ttlMs) return true
    return false
  }

  *[Symbol.iterator](): Generator<T> {
    for (let link = this.#head; link; link = link.after) yield link.waiter
  }
}
