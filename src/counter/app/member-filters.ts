import { FILTERS } from '../shared/layout.js'
import { REGISTERS } from '../shared/sketch.js'

/** A filter goes stale when another process deletes its key, so none lasts longer than this. */
const LIFE_MS = 1000
/** An id gets a filter after this many adds within one life. */
const HOT_FROM = 64
/** These bound one distinct count on one thread to 4 MiB of filters, and the ids that are watched for turning hot. */
const MAX_FILTERS = 256
const MAX_WATCHED = 4096

interface Watch {
  quarter: number
  adds: number
  ranks: Uint8Array | undefined
}

/**
 * The filters of one distinct count's hot ids on one thread. A filter holds the registers of the members that the thread
 * has lately passed on for one id and quarter of an hour. A member that raises none of them cannot raise the store's.
 */
export class MemberFilters {
  readonly #words: Int32Array
  readonly #watched = new Map<unknown, Watch>()
  #filters = 0
  #bornAtMs = -Infinity
  /** The arena's `FILTERS` when this life began. */
  #generation = 0

  constructor(words: Int32Array) {
    this.#words = words
  }

  /** The filter of an id, if it has one. An id that has one is valid. */
  find(id: unknown, quarter: number, nowMs: number): Uint8Array | undefined {
    const ageMs = nowMs - this.#bornAtMs
    // A plain load will do: whoever has learnt of a `delete` has also seen the store that came before its reply.
    if (ageMs < 0 || ageMs >= LIFE_MS || this.#words[FILTERS] !== this.#generation) {
      this.clear()
      this.#bornAtMs = nowMs
      this.#generation = this.#words[FILTERS]
    }
    const watch = this.#watched.get(id)
    return watch?.quarter === quarter ? watch.ranks : undefined
  }

  /** Notes an add that found no filter. */
  missed(id: unknown, quarter: number): void {
    if (this.#generation === 0 || this.#filters === MAX_FILTERS) return
    const watch = this.#watched.get(id)
    if (!watch) {
      if (this.#watched.size >= MAX_WATCHED) this.#forgetCold()
      return void this.#watched.set(id, { quarter, adds: 1, ranks: undefined })
    }
    if (++watch.adds < HOT_FROM) return
    if (!watch.ranks) this.#filters++
    watch.ranks = watch.ranks?.fill(0) ?? new Uint8Array(REGISTERS)
    watch.quarter = quarter
    watch.adds = 0
  }

  clear(): void {
    this.#watched.clear()
    this.#filters = 0
  }

  #forgetCold(): void {
    const hot = [...this.#watched].filter(([, { ranks }]) => ranks)
    this.#watched.clear()
    for (const [id, watch] of hot) this.#watched.set(id, watch)
  }
}
