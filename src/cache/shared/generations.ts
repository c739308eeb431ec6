import { lazyLru } from '../../base/libraries.js'
import type { Clock } from '../../base/clock.js'
import { heapBytes, MIB } from '../../base/heap.js'
import { type CacheStore, type EntrySource, tokenSource } from '../stores/store.js'
import { keyOf, type Lineage } from './entry.js'
import { scopeStamp, type Stamps } from './stamps.js'

/** Some 50,000 readings. */
const MAX_BYTES = 16 * MIB
/** About what the objects of one reading cost. */
const READING_BYTES = 300
/** The longest that a generation is believed without asking, in case news of its end was lost. */
const TRUST_MS = 1000

interface Reading {
  askedAt: number
  /** The scope's stamp, and the latest invalidation when it was asked. */
  stamps: [number]
  asOf: number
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
 * Each thread has its own, and a scope's stamp voids them all, even one whose answer is still on its way.
 */
export class Generations<Store extends EntrySource = EntrySource> {
  readonly #readings = lazyLru<string, Reading>({
    maxSize: Math.min(MAX_BYTES, Math.floor(heapBytes() / 32)),
    sizeCalculation: (_, scope) => scope.length + READING_BYTES,
  })
  readonly #store: Store
  readonly #stamps: Stamps
  readonly #clock: Clock
  readonly #newToken: () => string

  constructor(clock: Clock, store: Store, stamps: Stamps) {
    this.#stamps = stamps
    this.#clock = clock
    this.#newToken = tokenSource(clock)
    this.#store = store
  }

  /**
   * The generations for a new entry, fresh from the store, which keeps them for `keepMs`. A patient reading
   * is not remembered, or readers would share its wait for a store that is away. Loads share a reading
   * that is on its way: at worst it has ended since, which voids their entries.
   */
  begin(
    this: Generations<CacheStore>,
    name: string,
    tags: readonly string[],
    keepMs: number,
    patient: boolean,
  ): Promise<Lineage> {
    const pairs = ['', ...tags].map(async (tag): Promise<[string, string]> => {
      const scope = keyOf(name, tag)
      const pending = patient ? undefined : this.#recall(scope)
      if (pending?.keepMs !== undefined && pending.keepMs >= keepMs) return [tag, await pending.answer]
      const ask = (): Promise<string> => this.#store.keepGeneration(scope, this.#newToken(), keepMs, patient)
      return [tag, await (patient ? ask() : this.#remember(scope, ask, keepMs).answer)]
    })
    return Promise.all(pairs)
  }

  /**
   * For a read that began `at`: when the lineage was last known to be current; undefined if it has ended. Synchronous if all is known.
   * A memory is good for a quarter of `localTtlMs`, since its age comes off the life of local copies.
   */
  confirm(
    name: string,
    lineage: Lineage,
    localTtlMs: number,
    at: number = this.#clock.now(),
  ): number | Promise<number | undefined> {
    const since = at - Math.min(TRUST_MS, localTtlMs / 4 || TRUST_MS)
    let oldest = at
    for (const [tag, generation] of lineage) {
      const reading = this.#recall(keyOf(name, tag))
      if (reading?.generation !== generation || reading.askedAt < since) return this.#ask(name, lineage, since)
      oldest = Math.min(oldest, reading.askedAt)
    }
    return oldest
  }

  #recall(scope: string): Reading | undefined {
    const reading = this.#readings().get(scope)
    return reading && this.#stamps.unchanged(reading.stamps, reading.asOf) ? reading : undefined
  }

  async #ask(name: string, lineage: Lineage, since: number): Promise<number | undefined> {
    const times = lineage.map(async ([tag, generation]) => {
      const scope = keyOf(name, tag)
      let reading = this.#recall(scope)
      // A memory that disagrees may be the older of the two.
      if (!reading || reading.askedAt < since || (reading.generation ?? generation) !== generation) {
        reading = this.#remember(scope, () => this.#store.generation(scope))
      }
      return (await reading.answer) === generation ? reading.askedAt : -Infinity
    })
    const oldest = Math.min(...(await Promise.all(times)))
    return oldest === -Infinity ? undefined : oldest
  }

  #remember(scope: string, ask: () => Promise<string>, keepMs?: number): Reading {
    const [askedAt, asOf] = [this.#clock.now(), this.#stamps.latest]
    const answer = ask()
    const reading: Reading = { askedAt, stamps: [scopeStamp(scope)], asOf, answer, keepMs }
    this.#readings().set(scope, reading)
    answer.then(
      (generation) => Object.assign(reading, { generation, keepMs: undefined }),
      () => Object.assign(reading, { askedAt: -Infinity, keepMs: undefined }),
    )
    return reading
  }
}
