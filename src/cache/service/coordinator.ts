import { now, within } from '../../base/deadline.js'
import { type Deferred, deferred } from '../../base/deferred.js'
import { closedError } from '../../base/errors.js'
import type { Sketch } from '../../hot/service/sketch.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { packEntry, type Payload } from '../shared/entry.js'
import {
  isFresh,
  type Lifetime,
  retentionMs,
  servesOnError,
  servesWhileLoading,
  shouldRefresh,
} from '../shared/freshness.js'
import {
  abridge,
  type Answer,
  type CacheStats,
  type Hit,
  loadTimeout,
  type Receipt,
  RECHECK_MS,
  type Reply,
  type Terms,
  type Wish,
} from '../shared/protocol.js'
import { anyScopeSlot, keySlot, scopeSlot, type Stamps, TICK_MS } from '../shared/stamps.js'
import { type CacheStore, keyOf, nameOf, newToken, type StoreListener } from '../stores/store.js'
import type { Bid } from './flight.js'
import { Flights } from './flights.js'
import { Generations } from './generations.js'
import { ageOf, type Found, hitOf, labelOf, type Lookup, Reader } from './reader.js'
import { troubleFor } from './trouble.js'

/** Reads a second in this process from which a key's hot copies are used. */
const HOT_PER_SECOND = 100
/** A generation outlives the entry that is about to be set by this much. */
const SET_SLACK_MS = 10_000

type Write = () => Promise<Receipt | undefined>

export interface Surroundings {
  stamps: Stamps
  stats: CacheStats
  sketch: Sketch
  report: (error: unknown) => void
}

/** Decides every read and write that reaches the service thread, and spreads invalidations through the process. */
export class Coordinator implements StoreListener {
  readonly flights: Flights
  readonly #store: CacheStore
  readonly #generations: Generations
  readonly #reader: Reader
  readonly #stamps: Stamps
  readonly #stats: CacheStats
  readonly #sketch: Sketch
  /** The keys that are being written, and the write that is to follow. */
  readonly #writes = new Map<string, { next?: { write: Write; done: Deferred<Receipt | undefined> } }>()
  readonly #ticker: NodeJS.Timeout
  #closed = false

  constructor(openStore: (listener: StoreListener) => CacheStore, { stamps, stats, sketch, report }: Surroundings) {
    const trouble = troubleFor(report)
    this.#store = openStore(this)
    this.#generations = new Generations(this.#store)
    this.#reader = new Reader(this.#store, this.#generations, stamps, report, trouble)
    this.flights = new Flights(this.#store, this.#generations, stamps, stats, trouble)
    this.#stamps = stamps
    this.#stats = stats
    this.#sketch = sketch
    stamps.tick(now())
    this.#ticker = setInterval(() => {
      stamps.tick(now())
      this.flights.tick()
    }, TICK_MS)
  }

  async fetch(thread: Thread, terms: Terms, id: string, wish: Wish = {}): Promise<Reply> {
    const key = keyOf(terms.name, id)
    const startedAt = now()
    const leftMs = (): number => startedAt + terms.loadTimeoutMs - now()
    let lookup = await (wish.again ? this.#reader.lookUp(terms, key, 0) : this.#firstLookUp(terms, id, key))
    /** The ticket of the load that this call has waited for. Its value will do, however short its life. */
    let awaited: string | undefined
    const counted = (answer: Answer): Answer => {
      if (wish.again) return answer
      if (lookup.seen === undefined) this.#stats.offlineReads++
      if (awaited !== undefined && answer.load === undefined) this.#stats.coalesced++
      else if (answer.offline) this.#stats.localHits++
      else this.#stats[answer.hit ? 'storeHits' : 'misses']++
      return answer
    }

    for (; ; lookup = await this.#reader.lookUp(terms, key, 0)) {
      const found = lookup.found?.version === wish.unreadable ? undefined : lookup.found
      if (found && (found.version === awaited || !needsLoad(found, terms, wish))) {
        return abridge(counted({ hit: hitOf(found, terms, key) }))
      }
      if (this.#closed || thread.gone) throw closedError()
      if (awaited !== undefined && leftMs() <= 0) throw loadTimeout(terms, id)

      const offline = lookup.seen === undefined && wish.refresh !== undefined
      const serves = found !== undefined && servesWhileLoading(found.lifetime, ageOf(found))
      const standsIn = found !== undefined && servesOnError(found.lifetime, ageOf(found))
      const backgroundMs = serves ? found.lifetime.loadMs : offline ? 0 : undefined
      const crowd = Math.max(wish.crowd ?? 0, this.#reader.size)
      const bid: Bid = { thread, terms, key, seen: lookup.seen, urgent: !serves && !standsIn, backgroundMs, crowd }
      const flight = this.flights.board(bid)
      const claim = await flight.claim

      const load = claim.state === 'granted' && flight.bid === bid ? flight.number : undefined
      if (offline) return counted({ offline, load })
      if (claim.state !== 'changed' && (serves || (standsIn && load === undefined && claim.failures > 0))) {
        return counted({ hit: this.#standIn(found, terms, key), load })
      }
      if (load !== undefined) {
        const waitedMs = awaited === undefined ? 0 : now() - startedAt
        return counted({ load, waitedMs, retry: standsIn && claim.failures > 0 })
      }
      if (claim.state === 'granted' || claim.state === 'busy') {
        if (wish.impatient) return counted({ busy: true })
        awaited = claim.ticket
        const loaded = await within(flight.outcome.promise, Math.max(leftMs(), 1), () => loadTimeout(terms, id))
        if (loaded && loaded.version !== wish.unreadable) return counted({ hit: hitOf(loaded, terms, key) })
      } else if (leftMs() <= 0) {
        throw loadTimeout(terms, id)
      }
    }
  }

  async get(terms: Terms, id: string): Promise<Hit | undefined> {
    const key = keyOf(terms.name, id)
    const { found, seen } = await this.#firstLookUp(terms, id, key)
    if (seen === undefined) this.#stats.offlineReads++
    const hit = found && isFresh(found.lifetime, ageOf(found)) ? hitOf(found, terms, key) : undefined
    this.#stats[hit ? 'storeHits' : 'misses']++
    return hit
  }

  async fallback(terms: Terms, id: string): Promise<Hit | undefined> {
    const key = keyOf(terms.name, id)
    const { found } = await this.#reader.lookUp(terms, key, 0)
    return found && servesOnError(found.lifetime, ageOf(found)) ? this.#standIn(found, terms, key) : undefined
  }

  async finish(load: number, payload: Payload, lifetime: Lifetime): Promise<Receipt | undefined> {
    const kept = await this.flights.finish(load, payload, lifetime)
    return kept && { version: kept.found.version, label: labelOf(kept.found, kept.bid.terms, kept.bid.key) }
  }

  set(terms: Terms, id: string, payload: Payload, lifetime: Lifetime): Promise<Receipt | undefined> {
    const key = keyOf(terms.name, id)
    const asOf = this.#stamps.latest
    const keepMs = Math.max(retentionMs(lifetime), 1)
    // Asked before its turn, so that a later `clear` voids it. A write that is superseded never looks at the answer.
    const generations = this.#generations.begin(terms.name, terms.tags, keepMs + SET_SLACK_MS, true)
    generations.catch(() => {})
    return this.#inTurn(key, async () => {
      const lineage = await generations
      const version = newToken()
      const found: Found = { lifetime, lineage, payload, version, storedAt: now(), confirmedAt: now(), asOf }
      let label = labelOf(found, terms, key)
      try {
        await this.#store.write(key, { version, bytes: packEntry(found), keepMs })
        // News of another's write may be of one that came after this.
        if (label && !this.#stamps.unchanged(label.slots, asOf)) label = undefined
      } finally {
        this.written(key)
      }
      return { version, label: label && { ...label, asOf: this.#stamps.latest } }
    })
  }

  delete(name: string, id: string): Promise<unknown> {
    const key = keyOf(name, id)
    return this.#inTurn(key, async () => {
      await this.#store.write(key).finally(() => this.written(key))
      return undefined
    })
  }

  retire(name: string, tag: string): Promise<void> {
    const scope = keyOf(name, tag)
    return this.#store.retire(scope).finally(() => this.retired(scope))
  }

  written(key: string): void {
    this.#stamps.raise(keySlot(key))
    this.#reader.forget(key)
    this.flights.written(key)
  }

  retired(scope: string): void {
    this.#stamps.raise(scopeSlot(scope))
    this.#stamps.raise(anyScopeSlot(nameOf(scope)))
    this.#generations.forget(scope)
    this.#reader.forgetAll()
    this.flights.retired(scope)
  }

  settled(key: string): void {
    this.flights.settled(key)
  }

  doubt(): void {
    this.#stamps.raiseAll()
    this.#generations.forgetAll()
    this.#reader.forgetAll()
    this.flights.doubt()
  }

  /** Without ticks, threads that have not yet heard of the end must not trust their copies. */
  async close(): Promise<void> {
    this.#closed = true
    clearInterval(this.#ticker)
    this.#stamps.raiseAll()
    await this.flights.abandonAll()
  }

  #firstLookUp(terms: Terms, id: string, key: string): Promise<Lookup> {
    this.#sketch.add(terms.name, id, 1)
    const hot = terms.hotCopies > 0 && this.#sketch.recentCount(terms.name, id) >= HOT_PER_SECOND
    return this.#reader.lookUp(terms, key, hot ? terms.hotCopies : 0)
  }

  #standIn(found: Found, terms: Terms, key: string): Hit {
    const { lifetime } = found
    const ageMs = ageOf(found)
    if (isFresh(lifetime, ageMs)) return hitOf(found, terms, key)
    this.#stats.staleHits++
    const staleMs = servesWhileLoading(lifetime, ageMs) ? lifetime.staleWhileRevalidateMs : lifetime.staleIfErrorMs
    return hitOf(found, terms, key, Math.min(ageMs + RECHECK_MS, lifetime.freshMs + staleMs))
  }

  /**
   * Writes to one key go out one at a time, so that a retry cannot reorder them. Of those that wait only the
   * last is sent, as it would overwrite the others at once; they settle with it.
   */
  #inTurn(key: string, write: Write): Promise<Receipt | undefined> {
    const turn = this.#writes.get(key)
    if (turn) {
      const superseded = turn.next?.done
      const done = deferred<Receipt | undefined>()
      turn.next = { write, done }
      if (superseded) done.promise.then(() => superseded.resolve(undefined), superseded.reject)
      return done.promise
    }
    this.#writes.set(key, {})
    return write().finally(() => {
      const { next } = this.#writes.get(key)!
      this.#writes.delete(key)
      if (next) this.#inTurn(key, next.write).then(next.done.resolve, next.done.reject)
    })
  }
}

function needsLoad(found: Found, { beta }: Terms, wish: Wish): boolean {
  const ageMs = ageOf(found)
  if (found.version === wish.refresh || !isFresh(found.lifetime, ageMs)) return true
  return shouldRefresh(found.lifetime, ageMs, beta, Math.random())
}
