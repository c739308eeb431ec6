import type { Clock } from '../base/clock.js'
import type { PlainId } from '../base/count.js'
import { IntTable } from '../base/int-table.js'
import { type Count, merge } from '../base/tally.js'
import { type Backlog, type CounterInfo, type Group, groupKey, type Key, type Part } from './batch.js'
import { bytesOf, GROUP_BYTES } from './shared/charges.js'

interface CountGroup extends Group {
  readonly key: number
  /** Oldest first. An id is in one of them at most, and none is empty. */
  readonly sets: Counts[]
  /** Text ids that have left the first set, which holds on to them until it is empty. They stay charged so long. */
  spentBytes: number
}

/** Most lanes of a Cluster have fewer groups than this, which are cheaper to search than to index. */
const INDEX_GROUPS_FROM = 16
/** A set stops the thread while its index grows, and is freed only as a whole. So a large group takes several. */
const MAX_SET_SIZE = 2 ** 18
/** ElastiCache Serverless refuses a request of more than 3,999 arguments. This leaves 1,000 for counts of one key. */
const [MAX_DESTINATION_KEYS, KEYS_PER_GROUP] = [2900, 8]

/** Counts not yet in a batch, merged by key: their memory follows distinct keys, however long the destination is away. */
export class CountTable {
  /** When the oldest of them arrived; Infinity if there are none. */
  since = Infinity
  readonly #clock: Clock
  readonly #backlog: Backlog
  readonly #groups = new Map<number, CountGroup>()
  /** The groups of each counter and shard, oldest first. Made when `takeId` first needs it. */
  #index: Map<number, Set<CountGroup>> | undefined

  constructor(clock: Clock, backlog: Backlog) {
    this.#clock = clock
    this.#backlog = backlog
  }

  get empty(): boolean {
    return this.#groups.size === 0
  }

  has(counter: CounterInfo): boolean {
    for (const group of this.#groups.values()) if (group.counter === counter) return true
    return false
  }

  /** Returns false, having done nothing, if the key is new and `onlyKnown` is set. */
  add(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Count, onlyKnown: boolean): boolean {
    const key = groupKey(counter, minute, shard)
    const group = this.#groups.get(key)
    if (group) for (const counts of group.sets) if (counts.merge(id, delta)) return true
    if (onlyKnown) return false
    const { sets } = group ?? this.#open({ counter, minute, shard, key, sets: [new Counts()], spentBytes: 0 })
    if (sets[sets.length - 1].size >= MAX_SET_SIZE) sets.push(new Counts())
    sets[sets.length - 1].append(id, delta)
    this.#backlog.keys++
    this.#backlog.bytes += bytesOf(id, counter)
    return true
  }

  /** Removes up to `limit` keys, oldest group first. They stay charged, unless they have come to 0. */
  take(limit: number): Part[] {
    const parts: Part[] = []
    let room = MAX_DESTINATION_KEYS
    for (const group of this.#groups.values()) {
      const [part, { keysPerCount = 1 }] = [partOf(group), group.counter]
      limit = keysPerCount > 1 || room < MAX_DESTINATION_KEYS ? fitting(limit, room, keysPerCount) : limit
      while (limit > 0 && group.sets.length > 0) {
        let spentBytes = 0
        limit -= group.sets[0].shift(limit, (id, delta) => {
          this.#move(id, delta, part)
          if (typeof id === 'string') spentBytes += bytesOf(id, group.counter)
        })
        group.spentBytes += spentBytes
        this.#backlog.bytes += spentBytes
        this.#tidy(group, 0)
      }
      if (part.ids.length > 0) parts.push(part)
      room -= keysPerCount > 1 ? KEYS_PER_GROUP + keysPerCount * part.ids.length : 0
      if (limit === 0) break
    }
    return parts
  }

  /** Removes what is pending for one id, and adds it to `parts`. */
  takeId(counter: CounterInfo, shard: number, id: PlainId, parts: Part[]): void {
    for (const group of this.#candidates(counter, shard)) {
      if (group.counter !== counter || group.shard !== shard) continue
      const set = group.sets.findIndex((counts) => counts.get(id) !== undefined)
      if (set < 0) continue
      const last = parts.at(-1)
      const part =
        last?.counter === counter && last.shard === shard && last.minute === group.minute ? last : partOf(group)
      this.#move(id, group.sets[set].remove(id), part)
      if (part !== last && part.ids.length > 0) parts.push(part)
      this.#tidy(group, set)
    }
  }

  /** The same, for counts that are no longer to be charged. */
  removeId({ counter, shard, id }: Key): Part[] {
    const parts: Part[] = []
    if (!this.empty) this.takeId(counter, shard, id, parts)
    for (const _ of parts) this.#uncharge(id, counter)
    return parts
  }

  hasId({ counter, shard, id }: Key): boolean {
    for (const group of this.#candidates(counter, shard)) {
      const isOwn = group.counter === counter && group.shard === shard
      if (isOwn && group.sets.some((counts) => counts.get(id) !== undefined)) return true
    }
    return false
  }

  /** Removes the counts that `belongs` denies. They are no longer charged. */
  expel(
    belongs: (group: Group, id: PlainId) => boolean,
    take: (group: Group, id: PlainId, delta: Count) => void,
  ): void {
    for (const group of this.#groups.values()) {
      for (let set = group.sets.length - 1; set >= 0; set--) {
        const counts = group.sets[set]
        for (const [id] of Array.from(counts)) {
          if (belongs(group, id)) continue
          this.#uncharge(id, group.counter)
          take(group, id, counts.remove(id))
        }
        this.#tidy(group, set)
      }
    }
  }

  *groups(): Generator<Group & { counts: PendingCounts }> {
    for (const { counter, minute, shard, sets } of this.#groups.values()) {
      for (const counts of sets) yield { counter, minute, shard, counts }
    }
  }

  #candidates(counter: CounterInfo, shard: number): Iterable<CountGroup> {
    if (!this.#index && this.#groups.size >= INDEX_GROUPS_FROM) {
      this.#index = new Map()
      for (const group of this.#groups.values()) this.#siblingsOf(group)?.add(group)
    }
    return this.#index ? (this.#index.get(groupKey(counter, 0, shard)) ?? []) : this.#groups.values()
  }

  #siblingsOf({ counter, shard }: Group): Set<CountGroup> | undefined {
    if (!this.#index) return undefined
    const key = groupKey(counter, 0, shard)
    if (!this.#index.has(key)) this.#index.set(key, new Set())
    return this.#index.get(key)
  }

  #move(id: PlainId, delta: Count, part: Part): void {
    if (delta === 0) {
      this.#uncharge(id, part.counter)
    } else {
      part.ids.push(id)
      part.deltas.push(delta)
    }
  }

  #uncharge(id: PlainId, counter: CounterInfo): void {
    this.#backlog.keys--
    this.#backlog.bytes -= bytesOf(id, counter)
  }

  #open(group: CountGroup): CountGroup {
    if (this.empty) this.since = this.#clock.now()
    this.#groups.set(group.key, group)
    this.#siblingsOf(group)?.add(group)
    this.#backlog.bytes += GROUP_BYTES
    return group
  }

  /** Drops a set if it is empty, and the group with its last. */
  #tidy(group: CountGroup, set: number): void {
    const { key, sets } = group
    if (sets[set].size > 0) return
    sets.splice(set, 1)
    if (set === 0) {
      this.#backlog.bytes -= group.spentBytes
      group.spentBytes = 0
    }
    if (sets.length > 0) return
    this.#groups.delete(key)
    this.#siblingsOf(group)?.delete(group)
    this.#backlog.bytes -= GROUP_BYTES
    if (this.empty) [this.since, this.#index] = [Infinity, undefined]
  }
}

function fitting(limit: number, room: number, keysPerCount: number): number {
  return Math.max(Math.min(limit, Math.floor((room - KEYS_PER_GROUP) / keysPerCount)), 0)
}

function partOf({ counter, minute, shard }: Group): Part {
  return { counter, minute, shard, ids: [], deltas: [] }
}

/** A Cluster has thousands of small sets of counts, which are cheaper to search than to index. */
const INDEX_IDS_FROM = 32

/**
 * Counts by id, which leave in the order in which they came. A plain `Map` would do, but adding to one and
 * deleting from it is half of the service thread's work in the flush benchmark. Here nothing is deleted.
 */
export class Counts {
  size = 0
  #ids: PlainId[] = []
  /** Undefined where a count has left. */
  #deltas: (Count | undefined)[] = []
  /** All counts before this place have left. */
  #first = 0
  /** Each id's latest place, plus one. */
  #index: { integers: IntTable; texts: Map<string, number> } | undefined

  get(id: PlainId): Count | undefined {
    return this.#at(this.#placeOf(id))
  }

  /** Returns false, having done nothing, if it has no count for the id. */
  merge(id: PlainId, delta: Count): boolean {
    const place = this.#placeOf(id)
    const count = this.#at(place)
    if (count !== undefined) this.#deltas[place] = merge(count, delta)
    return count !== undefined
  }

  /** For an id that it has no count for. */
  append(id: PlainId, delta: Count): void {
    this.#deltas.push(delta)
    this.#ids.push(id)
    this.size++
    if (this.#ids.length < INDEX_IDS_FROM) return
    const from = this.#index ? this.#ids.length - 1 : 0
    const { integers, texts } = (this.#index ??= { integers: new IntTable(), texts: new Map() })
    for (let place = from; place < this.#ids.length; place++) {
      const known = this.#ids[place]
      if (typeof known === 'number') integers.set(known, place + 1)
      else texts.set(known, place + 1)
    }
  }

  /** For an id that it has a count for. */
  remove(id: PlainId): Count {
    const place = this.#placeOf(id)
    const count = this.#deltas[place]!
    this.#deltas[place] = undefined
    if (this.#ids.length - this.#first > 2 * --this.size + INDEX_IDS_FROM) this.#compact()
    return count
  }

  /** Hands over its oldest counts, `limit` at most, and returns how many. */
  shift(limit: number, take: (id: PlainId, delta: Count) => void): number {
    const taken = Math.min(limit, this.size)
    for (let left = taken; left > 0; this.#first++) {
      const count = this.#deltas[this.#first]
      if (count === undefined) continue
      take(this.#ids[this.#first], count)
      left--
    }
    this.size -= taken
    return taken
  }

  *[Symbol.iterator](): Generator<[PlainId, Count]> {
    for (let place = this.#first; place < this.#ids.length; place++) {
      const count = this.#deltas[place]
      if (count !== undefined) yield [this.#ids[place], count]
    }
  }

  *values(): Generator<Count> {
    for (const [, count] of this) yield count
  }

  #at(place: number): Count | undefined {
    return place < this.#first ? undefined : this.#deltas[place]
  }

  #placeOf(id: PlainId): number {
    if (!this.#index) return this.#ids.lastIndexOf(id)
    return (typeof id === 'number' ? this.#index.integers.get(id) : (this.#index.texts.get(id) ?? 0)) - 1
  }

  #compact(): void {
    const left = [...this]
    ;[this.#ids, this.#deltas, this.#index] = [[], [], undefined]
    this.size = this.#first = 0
    for (const [id, count] of left) this.append(id, count)
  }
}

export type PendingCounts = Pick<Counts, 'size' | 'get' | 'values' | typeof Symbol.iterator>
