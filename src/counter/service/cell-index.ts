import type { PlainId } from '../../base/count.js'
import type { Arena } from '../shared/arena.js'
import { cellAt, CELLS_PER_PAGE, COUNT, pageStart } from '../shared/layout.js'

const MAX_BUCKETS = 2 ** 20
/** So many cells are indexed in a fraction of a millisecond. More are left to a drain, which works in slices. */
const MAX_CELLS_AT_ONCE = 2048

/**
 * Finds the cells of one id in all threads' stripes, so that an awaited call need not scan the arena, and `incr` need
 * not mark what it changes. It is a hash table of ordinals outside the heap, chained both ways so that a page's cells
 * leave in constant time each. Ordinals are stored plus one, so that 0 is none.
 */
export class CellIndex {
  readonly #arena: Arena
  readonly #seed: number
  readonly #heads: Int32Array
  readonly #next: Int32Array
  /** The cell before, or for the first of a chain its bucket, complemented. */
  readonly #previous: Int32Array
  /** Per page: how many of its cells are in the table. */
  readonly #indexed: Int32Array
  /** The arena's count of claims when it was last indexed whole, and the pages that were still being filled then. */
  #claims = -1
  #filling: number[] = []

  constructor(arena: Arena, seed: number) {
    const cells = arena.pages * CELLS_PER_PAGE
    this.#arena = arena
    this.#seed = seed
    this.#heads = new Int32Array(Math.min(2 ** (31 - Math.clz32(cells)), MAX_BUCKETS))
    this.#next = new Int32Array(cells)
    this.#previous = new Int32Array(cells)
    this.#indexed = new Int32Array(arena.pages)
  }

  /** Indexes every cell that was opened before the call. False, having done nothing, if there are too many. */
  catchUp(): boolean {
    const arena = this.#arena
    const { claims } = arena
    if (claims !== this.#claims) {
      // Read first: a page that is no longer being filled then has all its cells by the time that it is indexed.
      const filling = arena.fillingPages()
      const pages = arena.listPages()
      const behind = pages.reduce(
        (cells, page) => cells + arena.words[pageStart(page) + COUNT] - this.#indexed[page],
        0,
      )
      if (behind > MAX_CELLS_AT_ONCE) return false
      for (const page of pages) this.add(page)
      ;[this.#claims, this.#filling] = [claims, filling]
    }
    for (const page of this.#filling) this.add(page)
    return true
  }

  add(page: number): void {
    const arena = this.#arena
    const start = pageStart(page)
    // Pairs with the store that publishes a cell.
    const count = Atomics.load(arena.words, start + COUNT)
    for (let place = this.#indexed[page]; place < count; place++) {
      const ordinal = page * CELLS_PER_PAGE + place
      const bucket = this.#bucketOf(arena.counterOf(start + place), arena.idOf(start + place))
      const first = (this.#next[ordinal] = this.#heads[bucket])
      if (first !== 0) this.#previous[first - 1] = ordinal + 1
      this.#previous[ordinal] = ~bucket
      this.#heads[bucket] = ordinal + 1
    }
    this.#indexed[page] = count
  }

  /** Comes before the page is freed. */
  remove(page: number): void {
    for (let place = 0; place < this.#indexed[page]; place++) {
      const ordinal = page * CELLS_PER_PAGE + place
      const [previous, next] = [this.#previous[ordinal], this.#next[ordinal]]
      if (previous < 0) this.#heads[~previous] = next
      else this.#next[previous - 1] = next
      if (next !== 0) this.#previous[next - 1] = previous
    }
    this.#indexed[page] = 0
  }

  /** The ordinals of the id's cells that have changed since they were drained. A few of other ids may be among them. */
  changed(counter: number, id: PlainId): number[] {
    const { words, seen } = this.#arena
    const ordinals: number[] = []
    for (let at = this.#heads[this.#bucketOf(counter, id)]; at !== 0; at = this.#next[at - 1]) {
      if (words[cellAt(at - 1)] !== seen[at - 1]) ordinals.push(at - 1)
    }
    return ordinals
  }

  #bucketOf(counter: number, id: PlainId): number {
    let hash = mix(this.#seed, counter)
    if (typeof id === 'number') hash = mix(hash, id)
    else for (let i = 0; i < id.length; i++) hash = mix(hash, id.charCodeAt(i))
    return hash & (this.#heads.length - 1)
  }
}

function mix(hash: number, word: number): number {
  const product = Math.imul(hash ^ word, 0x9e3779b1)
  return product ^ (product >>> 15)
}
