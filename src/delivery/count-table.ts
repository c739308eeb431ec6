import type { Delta, PlainId } from '../base/count.js'
import type { CounterKeys } from '../counter/stores/keys.js'
import { bytesOf, type Group, groupKey, type Part } from './batch.js'
import { Counts, type PendingCounts } from './counts.js'

/** What all lanes hold that the store does not have yet. */
export interface Backlog {
  keys: number
  bytes: number
}

interface Tally extends Group {
  readonly key: number
  /** Oldest first. An id is in one of them at most, and none is empty. */
  readonly sets: Counts[]
  /** Text ids that have left the first set, which holds on to them until it is empty. They stay charged so long. */
  spentBytes: number
}

export const TALLY_BYTES = 480
/** Most lanes of a Cluster have fewer groups than this, which are cheaper to search than to index. */
const INDEX_FROM = 16
/** A set stops the thread while its index grows, and is freed only as a whole. So a large group takes several. */
const MAX_SET_SIZE = 2 ** 18

/** Counts not yet in a batch, merged by key: their memory follows distinct keys, however long the store is away. */
export class Tallies {
  /** When the oldest of them arrived; Infinity if there are none. */
  since = Infinity
  readonly #backlog: Backlog
  readonly #tallies = new Map<number, Tally>()
  /** The tallies of each counter and shard, oldest first. Made when `takeId` first needs it. */
  #index: Map<number, Set<Tally>> | undefined

  constructor(backlog: Backlog) {
    this.#backlog = backlog
  }

  get empty(): boolean {
    return this.#tallies.size === 0
  }

  /** Returns false, having done nothing, if the key is new and `onlyKnown` is set. */
  add(counter: CounterKeys, minute: number, shard: number, id: PlainId, delta: Delta, onlyKnown: boolean): boolean {
    const key = groupKey(counter, minute, shard)
    const tally = this.#tallies.get(key)
    if (tally) for (const counts of tally.sets) if (counts.merge(id, delta)) return true
    if (onlyKnown) return false
    const { sets } = tally ?? this.#open({ counter, minute, shard, key, sets: [new Counts()], spentBytes: 0 })
    if (sets[sets.length - 1].size >= MAX_SET_SIZE) sets.push(new Counts())
    sets[sets.length - 1].append(id, delta)
    this.#backlog.keys++
    this.#backlog.bytes += bytesOf(id)
    return true
  }

  /** Removes up to `limit` keys, oldest group first. They stay charged, unless they have come to 0. */
  take(limit: number): Part[] {
    const parts: Part[] = []
    for (const tally of this.#tallies.values()) {
      const part = partOf(tally)
      while (limit > 0 && tally.sets.length > 0) {
        let spentBytes = 0
        limit -= tally.sets[0].shift(limit, (id, delta) => {
          this.#move(id, delta, part)
          if (typeof id === 'string') spentBytes += bytesOf(id)
        })
        tally.spentBytes += spentBytes
        this.#backlog.bytes += spentBytes
        this.#tidy(tally, 0)
      }
      if (part.ids.length > 0) parts.push(part)
      if (limit === 0) break
    }
    return parts
  }

  /** Removes what is pending for one id, and adds it to `parts`. */
  takeId(counter: CounterKeys, shard: number, id: PlainId, parts: Part[]): void {
    for (const tally of this.#candidates(counter, shard)) {
      if (tally.counter !== counter || tally.shard !== shard) continue
      const set = tally.sets.findIndex((counts) => counts.get(id) !== undefined)
      if (set < 0) continue
      const last = parts.at(-1)
      const part =
        last?.counter === counter && last.shard === shard && last.minute === tally.minute ? last : partOf(tally)
      this.#move(id, tally.sets[set].remove(id), part)
      if (part !== last && part.ids.length > 0) parts.push(part)
      this.#tidy(tally, set)
    }
  }

  *groups(): Generator<Group & { counts: PendingCounts }> {
    for (const { counter, minute, shard, sets } of this.#tallies.values()) {
      for (const counts of sets) yield { counter, minute, shard, counts }
    }
  }

  #candidates(counter: CounterKeys, shard: number): Iterable<Tally> {
    if (!this.#index && this.#tallies.size >= INDEX_FROM) {
      this.#index = new Map()
      for (const tally of this.#tallies.values()) this.#siblingsOf(tally)?.add(tally)
    }
    return this.#index ? (this.#index.get(groupKey(counter, 0, shard)) ?? []) : this.#tallies.values()
  }

  #siblingsOf({ counter, shard }: Group): Set<Tally> | undefined {
    if (!this.#index) return undefined
    const key = groupKey(counter, 0, shard)
    if (!this.#index.has(key)) this.#index.set(key, new Set())
    return this.#index.get(key)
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

  #open(tally: Tally): Tally {
    if (this.empty) this.since = performance.now()
    this.#tallies.set(tally.key, tally)
    this.#siblingsOf(tally)?.add(tally)
    this.#backlog.bytes += TALLY_BYTES
    return tally
  }

  /** Drops a set if it is empty, and the tally with its last. */
  #tidy(tally: Tally, set: number): void {
    const { key, sets } = tally
    if (sets[set].size > 0) return
    sets.splice(set, 1)
    if (set === 0) {
      this.#backlog.bytes -= tally.spentBytes
      tally.spentBytes = 0
    }
    if (sets.length > 0) return
    this.#tallies.delete(key)
    this.#siblingsOf(tally)?.delete(tally)
    this.#backlog.bytes -= TALLY_BYTES
    if (this.empty) [this.since, this.#index] = [Infinity, undefined]
  }
}

function partOf({ counter, minute, shard }: Group): Part {
  return { counter, minute, shard, ids: [], deltas: [] }
}
