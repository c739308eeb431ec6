import { show } from '../../base/check.js'
import type { Timer } from '../../base/clock.js'
import { type Deferred, deferred } from '../../base/deferred.js'
import { closedError } from '../../base/errors.js'
import { FiguresByName } from '../../base/figures-by-name.js'
import { Warnings } from '../../base/warnings.js'
import type { Service, ServiceContext } from '../../runtime/service/service.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { cacheOf, keyOf, packEntry, type Payload } from '../shared/entry.js'
import {
  isFresh,
  type Lifetime,
  retentionMs,
  servesOnError,
  servesWhileLoading,
  shouldRefresh,
} from '../shared/freshness.js'
import { Generations } from '../shared/generations.js'
import { type Found, hitOf, type Lookup, validityOf } from '../shared/lookup.js'
import { type CacheCalls, type CacheParams, type CacheStats, loadTimeout, RECHECK_MS } from '../shared/protocol.js'
import type { FetchAnswer, FetchHints, Hit, Receipt } from '../shared/protocol.js'
import { anyScopeStamp, keyStamp, scopeStamp, Stamps, TICK_MS } from '../shared/stamps.js'
import { type CacheStore, type StoreListener, tokenSource, unlessOutage } from '../stores/store.js'
import { Flights } from './flights.js'
import { PromptWrites } from './prompt-writes.js'
import { type CacheServiceContext, Reader } from './reader.js'

/** Reads a second in this process from which a key's hot copies are used. */
const HOT_PER_SECOND = 100
/** A generation outlives the entry that is about to be set by this much. */
const SET_SLACK_MS = 10_000
/** Hits that a parked thread reports later than this say nothing about what is hot now. */
const OLDEST_HITS_MS = 2000

type Write = () => Promise<Receipt | undefined>

/** Counts reads by key, to tell which are hot. */
interface ReadCounts {
  add(name: string, id: string, count: number): void
  recentCount(name: string, id: string): number
}

/** Decides every read and write that reaches the service thread, and spreads invalidations through the process. */
export class CacheService implements Service, StoreListener {
  readonly stats: FiguresByName<CacheStats> = new FiguresByName({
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
  })

  readonly calls: CacheCalls = {
    fetch: (thread, params, id, hints) => this.#opened().#fetch(thread, params, id, hints),
    fallback: async (_, params, id) => {
      const key = keyOf(params.name, id)
      const { found } = await this.#opened().#reader.lookUp(params, key, 0)
      return found && servesOnError(found.lifetime, this.#ageOf(found)) ? this.#standIn(found, params, key) : undefined
    },
    finish: async (_, load, payload, lifetime, lateTags) => {
      const [found, request] = (await this.#opened().#flights.finish(load, payload, lifetime, lateTags)) ?? []
      return (
        found && {
          version: found.version,
          validity: validityOf(found, request!.params, request!.key, this.#context.clock.now()),
        }
      )
    },
    fail: (_, load) => this.#flights.fail(load),
    heartbeat: (thread, deserted) => this.#flights.heard(thread, deserted),
    set: (_, params, id, payload, lifetime) => {
      const key = keyOf(params.name, id)
      return this.#opened().#writes.run(params, {
        keys: [key],
        scopes: ['', ...params.tags].map((tag) => keyOf(params.name, tag)),
        send: () => this.#awaitedOnClose(this.#set(params, id, payload, lifetime)),
        invalidate: () => this.#delete(key),
        forget: () => this.written(key),
      })
    },
    delete: (_, params, id) => {
      const key = keyOf(params.name, id)
      const [send, forget] = [() => this.#delete(key), () => this.written(key)]
      return this.#opened().#writes.run(params, { keys: [key], scopes: [], send, forget })
    },
    retire: (_, params, tag) => {
      const scope = keyOf(params.name, tag)
      const forget = (): void => this.retired(scope)
      const send = (): Promise<void> => this.#awaitedOnClose(this.#context.store.retire(scope).finally(forget))
      return this.#opened().#writes.run(params, { keys: [], scopes: [scope], send, forget })
    },
    wantCopies: (_, name) => {
      const why = `it has no effect on cache ${show(name)}, as the store is no Cluster; leave it out`
      if (!this.#context.store.makesCopies) this.#warnings.once('hotCopies', why)
    },
    served: (_, how, name, ids, counts, ageMs) => {
      const stats = this.stats.of(name)
      for (const [index, count] of counts.entries()) {
        stats[how] += count
        if (ageMs < OLDEST_HITS_MS) this.#readCounts.add(name, ids[index], count)
      }
    },
  }

  readonly #context: CacheServiceContext
  readonly #reader: Reader
  readonly #flights: Flights
  readonly #writes: PromptWrites
  readonly #readCounts: ReadCounts
  readonly #warnings: Warnings
  /** The keys that are being written, and the write that is to follow. */
  readonly #turns = new Map<string, { next?: { write: Write; done: Deferred<Receipt | undefined> } }>()
  readonly #unsettled = new Set<Promise<unknown>>()
  #ticker: Timer | undefined
  #closed = false

  constructor(context: ServiceContext, store: CacheStore, memory: SharedArrayBuffer, readCounts: ReadCounts) {
    const { clock, report } = context
    const stamps = new Stamps(memory)
    const parts = { store, stats: this.stats, stamps, generations: new Generations(clock, store, stamps) }
    this.#context = { ...context, ...parts, newToken: tokenSource(clock), absorb: unlessOutage(report) }
    this.#reader = new Reader(this.#context)
    this.#flights = new Flights(this.#context)
    this.#writes = new PromptWrites(store)
    this.#readCounts = readCounts
    this.#warnings = new Warnings(report)
  }

  written(key: string): void {
    this.#context.stamps.raise(keyStamp(key))
    this.#reader.forget(key)
    this.#flights.written(key)
  }

  retired(scope: string): void {
    this.#context.stamps.raise(scopeStamp(scope))
    this.#context.stamps.raise(anyScopeStamp(cacheOf(scope)))
    this.#reader.forgetAll()
    this.#flights.retired(scope)
  }

  settled(key: string): void {
    this.#flights.settled(key)
  }

  doubt(): void {
    this.#context.stamps.raiseAll()
    this.#reader.forgetAll()
    this.#flights.doubt()
  }

  threadGone(thread: Thread): void {
    void this.#flights.abandonAll(thread)
  }

  /** A lost invalidation would leave an old value for a whole ttl, and a lease left behind holds others up. */
  async exit(timeoutMs: number, final: boolean): Promise<void> {
    const { clock } = this.#context
    // The news of the exit comes through shared memory. A whole turn of the loop lets the port catch up.
    await clock.nextTurn()
    await clock.nextTurn()
    const last = Promise.allSettled([...this.#unsettled, final && this.#flights.abandonAll()])
    await Promise.race([last, clock.sleep(timeoutMs)])
  }

  async close(): Promise<void> {
    this.#closed = true
    this.#ticker?.cancel()
    // Without ticks, threads that have not yet heard of the end must not trust their copies.
    if (this.#ticker) this.#context.stamps.raiseAll()
    await Promise.allSettled([...this.#unsettled, this.#flights.abandonAll()])
    this.#context.store.close()
  }

  /** The first use opens the store and starts the timer. */
  #opened(): this {
    if (this.#closed) throw closedError()
    if (this.#ticker) return this
    const { clock, store, stamps } = this.#context
    store.open(this)
    stamps.tick(clock.now())
    this.#ticker = clock.every(TICK_MS, () => {
      stamps.tick(clock.now())
      this.#flights.tick(clock.now())
      this.#writes.tick()
    })
    return this
  }

  async #fetch(thread: Thread, params: CacheParams, id: string, hints: FetchHints = {}): Promise<FetchAnswer> {
    const { clock } = this.#context
    const key = keyOf(params.name, id)
    const startedAt = clock.now()
    const leftMs = (): number => startedAt + params.loadTimeoutMs - clock.now()
    let lookup = await (hints.again ? this.#reader.lookUp(params, key, 0) : this.#firstLookUp(params, id, key, hints))
    /** The ticket of the load that this call has waited for. Its value will do, however short its life. */
    let awaited: string | undefined
    const counted = (answer: FetchAnswer): FetchAnswer => {
      if (hints.again) return answer
      const stats = this.stats.of(params.name)
      if (lookup.seen === undefined) stats.offlineReads++
      if (awaited !== undefined && answer.load === undefined) stats.coalesced++
      else if (answer.offline) stats.localHits++
      else stats[answer.hit ? 'storeHits' : 'misses']++
      return answer
    }

    for (; ; lookup = await this.#reader.lookUp(params, key, 0)) {
      const found = lookup.found?.version === hints.unreadable ? undefined : lookup.found
      if (found && (found.version === awaited || !this.#needsLoad(found, params, hints))) {
        return counted({ hit: this.#hitOf(found, params, key) })
      }
      if (hints.only) return counted({})
      if (this.#closed || thread.gone) throw closedError()
      if (awaited !== undefined && leftMs() <= 0) throw loadTimeout(params, id)

      const offline = lookup.seen === undefined && hints.refresh !== undefined
      const serves = found !== undefined && servesWhileLoading(found.lifetime, this.#ageOf(found))
      const standsIn = found !== undefined && servesOnError(found.lifetime, this.#ageOf(found))
      const backgroundMs = serves ? found.lifetime.loadMs : offline ? 0 : undefined
      const crowd = Math.max(hints.crowd ?? 0, this.#reader.size)
      const request = { thread, params, key, seen: lookup.seen, urgent: !serves && !standsIn, backgroundMs, crowd }
      const flight = this.#flights.join(request)
      const reply = await flight.reply

      const load = reply.state === 'granted' && flight.request === request ? flight.number : undefined
      if (offline) return counted({ offline, load })
      if (reply.state !== 'changed' && (serves || (standsIn && load === undefined && reply.failures > 0))) {
        return counted({ hit: this.#standIn(found, params, key), load })
      }
      if (load !== undefined) {
        const waitedMs = awaited === undefined ? 0 : clock.now() - startedAt
        return counted({ load, waitedMs, retry: standsIn && reply.failures > 0 })
      }
      if (reply.state === 'granted' || reply.state === 'busy') {
        if (hints.impatient) return counted({ busy: true })
        awaited = reply.ticket
        const loaded = await clock.within(flight.outcome.promise, Math.max(leftMs(), 1), () => loadTimeout(params, id))
        if (loaded && loaded.version !== hints.unreadable) return counted({ hit: this.#hitOf(loaded, params, key) })
      } else if (leftMs() <= 0) {
        throw loadTimeout(params, id)
      }
    }
  }

  #set(params: CacheParams, id: string, payload: Payload, lifetime: Lifetime): Promise<Receipt | undefined> {
    const { clock, store, stamps, newToken } = this.#context
    const key = keyOf(params.name, id)
    const asOf = stamps.latest
    const keepMs = Math.max(retentionMs(lifetime), 1)
    // Asked before its turn, so that a later `clear` voids it. A write that is superseded never looks at the answer.
    const generations = this.#context.generations.begin(params.name, params.tags, keepMs + SET_SLACK_MS, true)
    generations.catch(() => {})
    return this.#inTurn(key, async () => {
      const lineage = await generations
      const [version, at] = [newToken(), clock.now()]
      const found: Found = { lifetime, lineage, payload, version, storedAt: at, confirmedAt: at, asOf }
      let validity = validityOf(found, params, key, at)
      try {
        await store.write(key, { version, bytes: packEntry(found), keepMs })
        // News of another's write may be of one that came after this.
        if (validity && !stamps.unchanged(validity.stamps, asOf)) validity = undefined
      } finally {
        this.written(key)
      }
      return { version, validity: validity && { ...validity, asOf: stamps.latest } }
    })
  }

  #delete(key: string): Promise<unknown> {
    const write: Write = async () => void (await this.#context.store.write(key).finally(() => this.written(key)))
    return this.#awaitedOnClose(this.#inTurn(key, write))
  }

  #firstLookUp(params: CacheParams, id: string, key: string, { known }: FetchHints): Lookup | Promise<Lookup> {
    this.#readCounts.add(params.name, id, 1)
    if (known) return known
    const hot = params.hotCopies > 0 && this.#readCounts.recentCount(params.name, id) >= HOT_PER_SECOND
    return this.#reader.lookUp(params, key, hot ? params.hotCopies : 0)
  }

  #standIn(found: Found, params: CacheParams, key: string): Hit {
    const { lifetime } = found
    const ageMs = this.#ageOf(found)
    if (isFresh(lifetime, ageMs)) return this.#hitOf(found, params, key)
    this.stats.of(params.name).staleHits++
    const staleMs = servesWhileLoading(lifetime, ageMs) ? lifetime.staleWhileRevalidateMs : lifetime.staleIfErrorMs
    return this.#hitOf(found, params, key, Math.min(ageMs + RECHECK_MS, lifetime.freshMs + staleMs))
  }

  #needsLoad({ lifetime, version, storedAt }: Found, { beta }: CacheParams, hints: FetchHints): boolean {
    const { clock } = this.#context
    const ageMs = clock.now() - storedAt
    if (!isFresh(lifetime, ageMs) || version === (hints.refresh ?? hints.picked)) return true
    return !hints.only && shouldRefresh(lifetime, ageMs, beta, clock.random())
  }

  #ageOf(found: Found): number {
    return this.#context.clock.now() - found.storedAt
  }

  #hitOf(found: Found, params: CacheParams, key: string, untilAgeMs?: number): Hit {
    return hitOf(found, params, key, this.#context.clock.now(), untilAgeMs)
  }

  #awaitedOnClose<T>(write: Promise<T>): Promise<T> {
    this.#unsettled.add(write)
    return write.finally(() => this.#unsettled.delete(write))
  }

  /**
   * Writes to one key go out one at a time, so that a retry cannot reorder them. Of those that wait only the
   * last is sent, as it would overwrite the others at once; they settle with it.
   */
  #inTurn(key: string, write: Write): Promise<Receipt | undefined> {
    const turn = this.#turns.get(key)
    if (turn) {
      const superseded = turn.next?.done
      const done = deferred<Receipt | undefined>()
      turn.next = { write, done }
      if (superseded) done.promise.then(() => superseded.resolve(undefined), superseded.reject)
      return done.promise
    }
    this.#turns.set(key, {})
    return write().finally(() => {
      const { next } = this.#turns.get(key)!
      this.#turns.delete(key)
      if (next) this.#inTurn(key, next.write).then(next.done.resolve, next.done.reject)
    })
  }
}
