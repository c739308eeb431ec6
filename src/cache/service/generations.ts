import { LRUCache } from 'lru-cache'
import type { Clock } from '../../base/clock.js'
import { heapBytes, MIB } from '../../base/heap.js'
import { keyOf, type Lineage } from '../shared/entry.js'
import { type CacheStore, tokenSource } from '../stores/store.js'

/** Some 50,000 readings. */
const MAX_BYTES = 16 * MIB
/** About what the objects of one reading cost. */
const READING_BYTES = 300
/** The longest that a generation is believed without asking, in case news of its end was lost. */
const TRUST_MS = 1000

interface Reading {
  askedAt: number
  answer: Promise<string>
  /** For how long it asks the store to keep the generation. Undefined once it has been answered, or has failed. */
  keepMs?: number | undefined
  /** Set once it has been answered. */
  generation?: string
}

/**
 * Which caches and tags are in which generation. An entry carries the generations that were current before
 * its value was loaded, and is void once any has ended. A generation is random and `retire` only deletes
 * it, so one that Redis evicts voids its entries rather than revives them.
 *
 * Readings are remembered, or every read in a Cluster would also go to the one node with its cache's generation.
 */
export class Generations {
  readonly #readings = new LRUCache<string, Reading>({
    maxSize: Math.min(MAX_BYTES, Math.floor(heapBytes() / 32)),
    sizeCalculation: (_, scope) => scope.length + READING_BYTES,
  })
  readonly #store: CacheStore
  readonly #clock: Clock
  readonly #newToken: () => string

  constructor(clock: Clock, store: CacheStore) {
    this.#clock = clock
    this.#newToken = tokenSource(clock)
    this.#store = store
  }

  /**
   * The generations for a new entry, fresh from the store, which keeps them for `keepMs`. A patient reading
   * is not remembered, or readers would share its wait for a store that is away. Loads share a reading
   * that is on its way: at worst it has ended since, which voids their entries.
   */
  begin(name: string, tags: readonly string[], keepMs: number, patient: boolean): Promise<Lineage> {
    const pairs = ['', ...tags].map(async (tag): Promise<[string, string]> => {
      const scope = keyOf(name, tag)
      const pending = patient ? undefined : this.#readings.get(scope)
      if (pending?.keepMs !== undefined && pending.keepMs >= keepMs) return [tag, await pending.answer]
      const answer = this.#store.keepGeneration(scope, this.#newToken(), keepMs, patient)
      if (!patient) this.#remember(scope, answer).keepMs = keepMs
      return [tag, await answer]
    })
    return Promise.all(pairs)
  }

  /**
   * When the lineage was last known to be current; undefined if it has ended. Synchronous if all is known.
   * A memory is good for a quarter of `localTtlMs`, since its age comes off the life of local copies.
   */
  confirm(name: string, lineage: Lineage, localTtlMs: number): number | Promise<number | undefined> {
    const at = this.#clock.now()
    const since = at - Math.min(TRUST_MS, localTtlMs / 4 || TRUST_MS)
    let oldest = at
    for (const [tag, generation] of lineage) {
      const reading = this.#readings.get(keyOf(name, tag))
      if (reading?.generation !== generation || reading.askedAt < since) return this.#ask(name, lineage, since)
      oldest = Math.min(oldest, reading.askedAt)
    }
    return oldest
  }

  forget(scope: string): void {
    this.#readings.delete(scope)
  }

  forgetAll(): void {
    this.#readings.clear()
  }

  async #ask(name: string, lineage: Lineage, since: number): Promise<number | undefined> {
    const times = lineage.map(async ([tag, generation]) => {
      const scope = keyOf(name, tag)
      let reading = this.#readings.get(scope)
      // A memory that disagrees may be the older of the two.
      if (!reading || reading.askedAt < since || (reading.generation ?? generation) !== generation) {
        reading = this.#remember(scope, this.#store.generation(scope))
      }
      return (await reading.answer) === generation ? reading.askedAt : -Infinity
    })
    const oldest = Math.min(...(await Promise.all(times)))
    return oldest === -Infinity ? undefined : oldest
  }

  /** Filed when asked rather than when answered, so that `forget` also discards an answer that is on its way. */
  #remember(scope: string, answer: Promise<string>): Reading {
    const reading: Reading = { askedAt: this.#clock.now(), answer }
    this.#readings.set(scope, reading)
    answer.then(
      (generation) => Object.assign(reading, { generation, keepMs: undefined }),
      () => Object.assign(reading, { askedAt: -Infinity, keepMs: undefined }),
    )
    return reading
  }
}
