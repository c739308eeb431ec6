export interface Member {
  readonly keys: readonly string[]
  /** It has moved to the front. */
  promote(): void
}

interface Back {
  readonly key: string
  readonly members: Set<Member>
  /** Kept, since a new iterator would step over all that have left. It is never run to its end. */
  readonly order: Iterator<Member, never>
}

/** How many contenders for one key keep a place on the nodes and poll at the full rate. */
const FRONT = 16

/**
 * Thousands of sets of keys may share one key, as `['bank', account]` does. If each polled and queued, every
 * hand-over would cost as much as there are sets. So all but the first few stand back, in order of arrival, where
 * together they poll as often as the front does. They do still poll, since the front may be waiting for other keys.
 */
export class Crowds {
  readonly #inFront = new Map<string, number>()
  readonly #backs = new Map<string, Back>()
  readonly #backOf = new Map<Member, Back>()

  enter(member: Member): void {
    // A lone key has only one contender.
    if (member.keys.length === 1) return
    const key = member.keys.find((each) => this.#inFront.get(each) === FRONT)
    if (key === undefined) {
      for (const each of member.keys) this.#inFront.set(each, (this.#inFront.get(each) ?? 0) + 1)
      return
    }
    const members = new Set<Member>()
    const back = this.#backs.get(key) ?? { key, members, order: members.values() as Back['order'] }
    back.members.add(member)
    this.#backs.set(key, back)
    this.#backOf.set(member, back)
  }

  leave(member: Member): void {
    if (member.keys.length === 1 || this.#leaveBack(member)) return
    for (const key of member.keys) {
      const left = this.#inFront.get(key)! - 1
      if (left > 0) this.#inFront.set(key, left)
      else this.#inFront.delete(key)
    }
    if (this.#backs.size > 0) for (const key of member.keys) this.#moveUp(key)
  }

  /** How many times longer than usual it waits between polls. 1 in the front, and only there. */
  slowdown(member: Member): number {
    return 1 + (this.#backOf.get(member)?.members.size ?? 0) / FRONT
  }

  #moveUp(key: string): void {
    for (let back; this.#inFront.get(key) !== FRONT && (back = this.#backs.get(key));) {
      const next = back.order.next().value
      this.#leaveBack(next)
      this.enter(next)
      if (!this.#backOf.has(next)) next.promote()
    }
  }

  #leaveBack(member: Member): boolean {
    const back = this.#backOf.get(member)
    if (!back) return false
    this.#backOf.delete(member)
    back.members.delete(member)
    if (back.members.size === 0) this.#backs.delete(back.key)
    return true
  }
}
