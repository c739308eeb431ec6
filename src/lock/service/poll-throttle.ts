interface Poller {
  readonly keys: readonly string[]
  /** It has moved to the front. */
  promote(): void
}

interface BackRow {
  readonly key: string
  readonly pollers: Set<Poller>
  /** Kept, since a new iterator would step over all that have left. It is never run to its end. */
  readonly order: Iterator<Poller, never>
}

/** How many contenders for one key keep a place on the nodes and poll at the full rate. */
const FRONT = 16

/**
 * Thousands of sets of keys may share one key, as `['bank', account]` does. If each polled and queued, every
 * hand-over would cost as much as there are sets. So all but the first few stand back, in order of arrival, where
 * together they poll as often as the front does. They do still poll, since the front may be waiting for other keys.
 */
export class PollThrottle {
  readonly #inFront = new Map<string, number>()
  readonly #backs = new Map<string, BackRow>()
  readonly #backOf = new Map<Poller, BackRow>()

  enter(poller: Poller): void {
    // A lone key has only one contender.
    if (poller.keys.length === 1) return
    const key = poller.keys.find((each) => this.#inFront.get(each) === FRONT)
    if (key === undefined) {
      for (const each of poller.keys) this.#inFront.set(each, (this.#inFront.get(each) ?? 0) + 1)
      return
    }
    const pollers = new Set<Poller>()
    const back = this.#backs.get(key) ?? { key, pollers, order: pollers.values() as BackRow['order'] }
    back.pollers.add(poller)
    this.#backs.set(key, back)
    this.#backOf.set(poller, back)
  }

  leave(poller: Poller): void {
    if (poller.keys.length === 1 || this.#leaveBack(poller)) return
    for (const key of poller.keys) {
      const left = this.#inFront.get(key)! - 1
      if (left > 0) this.#inFront.set(key, left)
      else this.#inFront.delete(key)
    }
    if (this.#backs.size > 0) for (const key of poller.keys) this.#moveUp(key)
  }

  /** How many times longer than usual it waits between polls. 1 in the front, and only there. */
  slowdown(poller: Poller): number {
    return 1 + (this.#backOf.get(poller)?.pollers.size ?? 0) / FRONT
  }

  #moveUp(key: string): void {
    for (let back; this.#inFront.get(key) !== FRONT && (back = this.#backs.get(key));) {
      const next = back.order.next().value
      this.#leaveBack(next)
      this.enter(next)
      if (!this.#backOf.has(next)) next.promote()
    }
  }

  #leaveBack(poller: Poller): boolean {
    const back = this.#backOf.get(poller)
    if (!back) return false
    this.#backOf.delete(poller)
    back.pollers.delete(poller)
    if (back.pollers.size === 0) this.#backs.delete(back.key)
    return true
  }
}
