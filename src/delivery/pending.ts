import type { Clock } from '../base/clock.js'
import type { PlainId } from '../base/count.js'
import type { Count } from '../base/tally.js'
import type { Backlog, Content, CounterInfo, Group, Key, Part } from './batch.js'
import { CountTable, type PendingCounts } from './count-table.js'

/**
 * What a lane has not numbered yet. Counts wait in `fresh`, and turn `due` when a flush asks for them, which lets a
 * flush end while counts go on arriving. Those that the destination hands back are `held` for a pause, and then `retried`.
 * Those that a caller waits for go `express`, ahead of all others.
 */
export class Pending {
  readonly #clock: Clock
  #fresh: CountTable
  #due: CountTable
  #held: CountTable
  #retried: CountTable
  readonly #express: CountTable
  /** When the express counts that had been handed back first arrived. */
  #expressHeldSince = Infinity
  /** How many callers keep the held counts from being tried again. */
  #pins = 0

  constructor(clock: Clock, backlog: Backlog) {
    this.#clock = clock
    this.#fresh = new CountTable(clock, backlog)
    this.#due = new CountTable(clock, backlog)
    this.#held = new CountTable(clock, backlog)
    this.#retried = new CountTable(clock, backlog)
    this.#express = new CountTable(clock, backlog)
  }

  /** When the oldest thing arrived that has not been handed back; Infinity if there is none. */
  get since(): number {
    return Math.min(this.#due.since, this.#fresh.since, this.#express.since)
  }

  /** The same for the counts that have. */
  get heldSince(): number {
    return Math.min(this.#held.since, this.#retried.since)
  }

  get hasExpress(): boolean {
    return !this.#express.empty
  }

  add(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Count): void {
    if (this.#due.empty || !this.#due.add(counter, minute, shard, id, delta, true)) {
      this.#fresh.add(counter, minute, shard, id, delta, false)
    }
  }

  /** Takes back a count that first arrived at `since`. Unless it is to be held, it is due at once. */
  takeBack({ counter, minute, shard }: Group, id: PlainId, delta: Count, since: number, hold: boolean): void {
    const table = hold ? this.#held : this.#due
    table.add(counter, minute, shard, id, delta, false)
    table.since = Math.min(table.since, since)
  }

  /** Makes the held counts due. False while those of the last retry have not all left. */
  retry(): boolean {
    if (this.#pins > 0 || !this.#retried.empty) return this.#held.empty
    ;[this.#retried, this.#held] = [this.#held, this.#retried]
    return true
  }

  /** Moves the key's counts ahead of all others. */
  expedite(key: Key): void {
    for (const table of [this.#retried, this.#held, this.#due, this.#fresh]) {
      const { since } = table
      for (const { minute, deltas } of table.removeId(key)) {
        this.#express.add(key.counter, minute, key.shard, key.id, deltas[0], false)
        this.#express.since = Math.min(this.#express.since, since)
        if (table === this.#held || table === this.#retried)
          this.#expressHeldSince = Math.min(this.#expressHeldSince, since)
      }
    }
  }

  isExpress(key: Key): boolean {
    return this.#express.hasId(key)
  }

  /** Whether the key has counts that were handed back. */
  isHeld(key: Key): boolean {
    return this.#held.hasId(key) || this.#retried.hasId(key)
  }

  /** Keeps the key's held counts from being tried again, until `unpin`. */
  pin(key: Key): void {
    const { since } = this.#retried
    for (const part of this.#retried.removeId(key)) this.takeBack(part, key.id, part.deltas[0], since, true)
    this.#pins++
  }

  /** Returns the counts that it drops. */
  unpin(key: Key, drop: boolean): Part[] {
    this.#pins--
    return drop ? this.#held.removeId(key) : []
  }

  /** Hands over the counts that `belongs` denies, oldest first. */
  expel(
    belongs: (group: Group, id: PlainId) => boolean,
    take: (group: Group, id: PlainId, delta: Count, since: number) => void,
  ): void {
    for (const table of this.#stages()) {
      const { since } = table
      table.expel(belongs, (group, id, delta) => take(group, id, delta, since))
    }
  }

  *groups(): Generator<Group & { counts: PendingCounts }> {
    for (const table of this.#stages()) yield* table.groups()
  }

  /** Whether it may have counts of this counter that had arrived by `time`. */
  has(counter: CounterInfo, time: number): boolean {
    return this.#stages().some((table) => table.since <= time && table.has(counter))
  }

  /** Whether `cut` has work, given that counts up to `dueBy` are wanted. */
  canCut(dueBy: number): boolean {
    return !this.#due.empty || !this.#retried.empty || this.#fresh.since <= dueBy || this.hasExpress
  }

  /** Takes up to `limit` counts. Undefined if all that it took had come to 0. */
  cut(dueBy: number, limit: number): Content | undefined {
    if (this.#due.empty && this.#fresh.since <= dueBy) [this.#due, this.#fresh] = [this.#fresh, this.#due]
    const since = Math.min(this.since, this.#clock.now())
    const table = [this.#express, this.#retried].find(({ empty }) => !empty) ?? this.#due
    const heldSince =
      table === this.#express ? this.#expressHeldSince : table === this.#retried ? this.heldSince : Infinity
    const parts = table.take(limit)
    if (this.#express.empty) this.#expressHeldSince = Infinity
    return parts.length > 0 ? { parts, since, heldSince } : undefined
  }

  #stages(): CountTable[] {
    return [this.#express, this.#retried, this.#held, this.#due, this.#fresh]
  }
}
