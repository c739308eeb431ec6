import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { show } from '../../base/check.js'
import { MAX_TIMER_MS } from '../../base/clock.js'
import { closedError } from '../../base/errors.js'
import type { Sketch } from '../../hot/service/sketch.js'
import type { RedisClient } from '../../redis/client.js'
import type { Service, ServiceContext } from '../../runtime/service/service.js'
import type { Thread } from '../../runtime/shared/contract.js'
import type { CacheCalls, CacheStats } from '../shared/protocol.js'
import { Stamps } from '../shared/stamps.js'
import { Warnings } from '../shared/warnings.js'
import { MemoryStore } from '../stores/memory.js'
import { RedisStore } from '../stores/redis/store.js'
import type { CacheStore, StoreListener } from '../stores/store.js'
import { Coordinator } from './coordinator.js'

/** Hits that a parked thread reports later than this say nothing about what is hot now. */
const OLDEST_HITS_MS = 2000

/** The cache's end of the port. It subscribes and starts its timer on first use, so an engine without a cache pays nothing. */
export class CacheService implements Service {
  readonly stats: CacheStats = {
    localHits: 0,
    storeHits: 0,
    misses: 0,
    coalesced: 0,
    staleHits: 0,
    loads: 0,
    backgroundLoads: 0,
    loadFailures: 0,
    loading: 0,
    offlineReads: 0,
  }

  readonly calls: CacheCalls = {
    fetch: (thread, terms, id, wish) => this.#started().fetch(thread, terms, id, wish),
    get: (_, terms, id) => this.#started().get(terms, id),
    fallback: (_, terms, id) => this.#started().fallback(terms, id),
    finish: (_, load, payload, lifetime) => this.#started().finish(load, payload, lifetime),
    fail: (_, load) => this.#coordinator?.flights.fail(load),
    heartbeat: (thread, deserted) => this.#coordinator?.flights.heard(thread, deserted),
    set: (_, terms, id, payload, lifetime) => this.#awaitedOnClose(this.#started().set(terms, id, payload, lifetime)),
    delete: (_, name, id) => this.#awaitedOnClose(this.#started().delete(name, id)),
    retire: (_, name, tag) => this.#awaitedOnClose(this.#started().retire(name, tag)),
    wantCopies: (_, name) => {
      if (this.#context.redis?.cluster) return
      this.#warnings.ignored(
        'hotCopies',
        `it has no effect on cache ${show(name)}, as the store is no Cluster; leave it out`,
      )
    },
    served: (_, how, name, ids, counts, ageMs) => {
      for (const [index, count] of counts.entries()) {
        this.stats[how] += count
        if (ageMs < OLDEST_HITS_MS) this.#sketch.add(name, ids[index], count)
      }
    },
  }

  readonly #context: ServiceContext & { redis: RedisClient | undefined }
  readonly #stamps: Stamps
  readonly #sketch: Sketch
  readonly #warnings: Warnings
  readonly #writes = new Set<Promise<unknown>>()
  #coordinator: Coordinator | undefined
  #store: CacheStore | undefined
  #closed = false

  constructor(context: ServiceContext & { redis: RedisClient | undefined }, memory: SharedArrayBuffer, sketch: Sketch) {
    this.#context = context
    this.#stamps = new Stamps(memory)
    this.#sketch = sketch
    this.#warnings = new Warnings(context.report)
  }

  threadGone(thread: Thread): void {
    void this.#coordinator?.flights.abandonAll(thread)
  }

  /** A lost invalidation would leave an old value for a whole ttl, and a lease left behind holds others up. */
  async exit(timeoutMs: number, final: boolean): Promise<void> {
    // The news of the exit comes through shared memory. A whole turn of the loop lets the port catch up.
    await nextTurn()
    await nextTurn()
    const last = Promise.allSettled([...this.#writes, final && this.#coordinator?.flights.abandonAll()])
    await Promise.race([last, sleep(Math.min(Math.max(timeoutMs, 0), MAX_TIMER_MS))])
  }

  async close(): Promise<void> {
    this.#closed = true
    await Promise.allSettled([...this.#writes, this.#coordinator?.close()])
    this.#store?.close()
  }

  #started(): Coordinator {
    if (this.#closed) throw closedError()
    if (this.#coordinator) return this.#coordinator
    const { redis, report } = this.#context
    const openStore = (listener: StoreListener): CacheStore =>
      (this.#store = redis ? new RedisStore(redis, this.#context, listener) : new MemoryStore(listener))
    const surroundings = { stamps: this.#stamps, stats: this.stats, sketch: this.#sketch, report }
    return (this.#coordinator = new Coordinator(openStore, surroundings))
  }

  #awaitedOnClose<T>(write: Promise<T>): Promise<T> {
    this.#writes.add(write)
    return write.finally(() => this.#writes.delete(write))
  }
}
