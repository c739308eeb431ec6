import { type Delta, type PlainId, plus } from '../count.js'
import type { CounterKeys } from '../keys.js'
import { bytesOf, type Group, groupKey, type Part } from './batch.js'

/** What all lanes hold that the store does not have yet. */
export interface Backlog {
  keys: number
  bytes: number
}

interface Tally extends Group {
  readonly key: number
  readonly counts: Map<PlainId, Delta>
  /** Where `take` stopped. A new iterator would have to step over all that has been deleted. */
  rest: MapIterator<[PlainId, Delta]> | undefined
}

const TALLY_BYTES = 320
/** A Map stops the thread while it grows, and holds 2^24 entries at most. A group goes on in a second tally. */
const MAX_TALLY_SIZE = 2 ** 20
const NEXT_TALLY = 1 / 32

/** Counts not yet in a batch, merged by key: their memory follows distinct keys, however long the store is away. */
export class Tallies {
  /** When the oldest of them arrived; Infinity if there are none. */
  since = Infinity
  readonly #backlog: Backlog
  readonly #tallies = new Map<number, Tally>()

  constructor(backlog: Backlog) {
    this.#backlog = backlog
  }

  get empty(): boolean {
    return this.#tallies.size === 0
  }

  /** Returns false, having done nothing, if the key is new and `onlyKnown` is set. */
  add(counter: CounterKeys, minute: number, shard: number, id: PlainId, delta: Delta, onlyKnown: boolean): boolean {
    let roomy: Tally | undefined
    let key = groupKey(counter, minute, shard)
    for (let tally; (tally = this.#tallies.get(key)); key += NEXT_TALLY) {
      const count = tally.counts.get(id)
      if (count !== undefined) {
        tally.counts.set(id, plus(count, delta))
        return true
      }
      if (tally.counts.size >= MAX_TALLY_SIZE) continue
      roomy = tally
      break
    }
    if (onlyKnown) return false
    ;(roomy ?? this.#open({ counter, minute, shard }, key)).counts.set(id, delta)
    this.#backlog.keys++
    this.#backlog.bytes += bytesOf(id)
    return true
  }

  /** Removes up to `limit` keys, oldest group first. They stay charged, unless they have come to 0. */
  take(limit: number): Part[] {
    const parts: Part[] = []
    for (const tally of this.#tallies.values()) {
      const { counts } = tally
      const part = partOf(tally)
      const whole = counts.size <= limit
      tally.rest ??= counts.entries()
      for (let left = Math.min(counts.size, limit); left > 0; left--, limit--) {
        const [id, delta] = tally.rest.next().value!
        this.#move(id, delta, part)
        if (!whole) counts.delete(id)
      }
      if (part.ids.length > 0) parts.push(part)
      if (whole) this.#close(tally)
      if (limit === 0) break
    }
    return parts
  }

  /** Removes what is pending for one id, and adds it to `parts`. */
  takeId(counter: CounterKeys, shard: number, id: PlainId, parts: Part[]): void {
    for (const tally of this.#tallies.values()) {
      const delta = tally.counter === counter && tally.shard === shard ? tally.counts.get(id) : undefined
      if (delta === undefined) continue
      const last = parts.at(-1)
      const part =
        last?.counter === counter && last.shard === shard && last.minute === tally.minute ? last : partOf(tally)
      this.#move(id, delta, part)
      if (part !== last && part.ids.length > 0) parts.push(part)
      tally.counts.delete(id)
      if (tally.counts.size === 0) this.#close(tally)
    }
  }

  groups(): Iterable<Group & { counts: ReadonlyMap<PlainId, Delta> }> {
    return this.#tallies.values()
  }

  #move(id: PlainId, delta: Delta, part: Part): void {
    if (delta === 0) {
      this.#backlog.keys--
      this.#backlog.bytes -= bytesOf(id)
    } else {
      part.ids.push(id)
      part.deltas.push(delta)
    }
  }

  #open({ counter, minute, shard }: Group, key: number): Tally {
    const tally: Tally = { counter, minute, shard, key, counts: new Map(), rest: undefined }
    if (this.empty) this.since = performance.now()
    this.#tallies.set(key, tally)
    this.#backlog.bytes += TALLY_BYTES
    return tally
  }

  #close(tally: Tally): void {
    this.#tallies.delete(tally.key)
    this.#backlog.bytes -= TALLY_BYTES
    if (this.empty) this.since = Infinity
  }
}

function partOf({ counter, minute, shard }: Group): Part {
  return { counter, minute, shard, ids: [], deltas: [] }
}
