interface Entry<T> {
  readonly waiter: T
  readonly cancelTimer: (() => void) | undefined
  before: Entry<T> | undefined
  after: Entry<T> | undefined
}

/**
 * Waiters in order of arrival, any of which may leave. It is linked, since finding the first entry of a Map
 * steps over all that were deleted before it, which makes a long queue quadratic.
 */
export class WaitList<T extends { readonly ttlMs: number }> {
  readonly #entries = new Map<T, Entry<T>>()
  /** How many waiters have each ttl. */
  readonly #ttls = new Map<number, number>()
  #head: Entry<T> | undefined
  #tail: Entry<T> | undefined

  get size(): number {
    return this.#entries.size
  }

  get first(): T | undefined {
    return this.#head?.waiter
  }

  /** `cancelTimer` is called when the waiter is deleted. */
  add(waiter: T, cancelTimer: (() => void) | undefined): void {
    const entry: Entry<T> = { waiter, cancelTimer, before: this.#tail, after: undefined }
    if (this.#tail) this.#tail.after = entry
    else this.#head = entry
    this.#tail = entry
    this.#entries.set(waiter, entry)
    this.#ttls.set(waiter.ttlMs, (this.#ttls.get(waiter.ttlMs) ?? 0) + 1)
  }

  delete(waiter: T): boolean {
    const entry = this.#entries.get(waiter)
    if (!entry) return false
    const { before, after, cancelTimer } = entry
    if (before) before.after = after
    else this.#head = after
    if (after) after.before = before
    else this.#tail = before
    this.#entries.delete(waiter)
    const alike = this.#ttls.get(waiter.ttlMs)! - 1
    if (alike > 0) this.#ttls.set(waiter.ttlMs, alike)
    else this.#ttls.delete(waiter.ttlMs)
    cancelTimer?.()
    return true
  }

  hasTtlAbove(ttlMs: number): boolean {
    for (const other of this.#ttls.keys()) if (other > ttlMs) return true
    return false
  }

  *[Symbol.iterator](): Generator<T> {
    for (let entry = this.#head; entry; entry = entry.after) yield entry.waiter
  }
}
