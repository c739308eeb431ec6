import type { FiguresByName } from '../../base/figures-by-name.js'
import { ShortLivedMap } from '../../base/short-lived-map.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import type { Generations } from '../shared/generations.js'
import { type Lookup, lookUp } from '../shared/lookup.js'
import type { CacheParams, CacheStats } from '../shared/protocol.js'
import type { Stamps } from '../shared/stamps.js'
import type { CacheStore } from '../stores/store.js'

/** What the parts of the cache's service share. */
export interface CacheServiceContext extends ServiceContext {
  store: CacheStore
  generations: Generations<CacheStore>
  stamps: Stamps
  stats: FiguresByName<CacheStats>
  newToken: () => string
  /** Takes a failure of the store that the cache goes on without. */
  absorb: (error: unknown) => void
}

/** The service thread's reads: one per key at a time, however many threads ask. */
export class Reader {
  readonly #reads = new ShortLivedMap<string, Promise<Lookup>>()
  readonly #context: CacheServiceContext

  constructor(context: CacheServiceContext) {
    this.#context = context
  }

  /** How many reads are under way. */
  get size(): number {
    return this.#reads.size
  }

  /** Never rejects. */
  lookUp(params: CacheParams, key: string, copies: number): Promise<Lookup> {
    const running = this.#reads.get(key)
    if (running) return running
    const read: Promise<Lookup> = lookUp(this.#context, params, key, copies, (lookup) => {
      if (this.#reads.get(key) === read) this.#reads.delete(key)
      if (lookup.failure !== undefined)
        (lookup.seen === undefined ? this.#context.absorb : this.#context.report)(lookup.failure)
      return lookup
    })
    this.#reads.set(key, read)
    return read
  }

  /** Later callers must not share a read that began before a write. */
  forget(key: string): void {
    this.#reads.delete(key)
  }

  forgetAll(): void {
    this.#reads.clear()
  }
}
