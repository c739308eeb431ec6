import { type Delta, type PlainId, plus } from '../base/count.js'
import { IntTable } from '../base/int-table.js'

/** A Cluster has thousands of small sets of counts, which are cheaper to search than to index. */
const INDEX_FROM = 32

/**
 * Counts by id, which leave in the order in which they came. A plain `Map` would do, but adding to one and
 * deleting from it is half of the service thread's work in the flush benchmark. Here nothing is deleted.
 */
export class Counts {
  size = 0
  #ids: PlainId[] = []
  /** Undefined where a count has left. */
  #deltas: (Delta | undefined)[] = []
  /** All counts before this place have left. */
  #first = 0
  /** Each id's latest place, plus one. */
  #index: { integers: IntTable; texts: Map<string, number> } | undefined

  get(id: PlainId): Delta | undefined {
    return this.#at(this.#placeOf(id))
  }

  /** Returns false, having done nothing, if it has no count for the id. */
  merge(id: PlainId, delta: Delta): boolean {
    const place = this.#placeOf(id)
    const count = this.#at(place)
    if (count !== undefined) this.#deltas[place] = plus(count, delta)
    return count !== undefined
  }

  /** For an id that it has no count for. */
  append(id: PlainId, delta: Delta): void {
    this.#deltas.push(delta)
    this.#ids.push(id)
    this.size++
    if (this.#ids.length < INDEX_FROM) return
    const from = this.#index ? this.#ids.length - 1 : 0
    const { integers, texts } = (this.#index ??= { integers: new IntTable(), texts: new Map() })
    for (let place = from; place < this.#ids.length; place++) {
      const known = this.#ids[place]
      if (typeof known === 'number') integers.set(known, place + 1)
      else texts.set(known, place + 1)
    }
  }

  /** For an id that it has a count for. */
  remove(id: PlainId): Delta {
    const place = this.#placeOf(id)
    const count = this.#deltas[place]!
    this.#deltas[place] = undefined
    if (this.#ids.length - this.#first > 2 * --this.size + INDEX_FROM) this.#compact()
    return count
  }

  /** Hands over its oldest counts, `limit` at most, and returns how many. */
  shift(limit: number, take: (id: PlainId, delta: Delta) => void): number {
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

  *[Symbol.iterator](): Generator<[PlainId, Delta]> {
    for (let place = this.#first; place < this.#ids.length; place++) {
      const count = this.#deltas[place]
      if (count !== undefined) yield [this.#ids[place], count]
    }
  }

  *values(): Generator<Delta> {
    for (const [, count] of this) yield count
  }

  #at(place: number): Delta | undefined {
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

export type PendingCounts = Pick<Counts, 'get' | 'values' | typeof Symbol.iterator>
