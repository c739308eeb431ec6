import { now } from '../../base/deadline.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { packEntry, type Payload } from '../shared/entry.js'
import { backoffMs, leaseMsFor, type Lifetime, retentionMs } from '../shared/freshness.js'
import { type CacheStats, HEARTBEAT_MS } from '../shared/protocol.js'
import { scopeSlot, type Stamps } from '../shared/stamps.js'
import { type CacheStore, type Claim, keyOf, LEASE_MS } from '../stores/store.js'
import { type Bid, Flight } from './flight.js'
import type { Generations } from './generations.js'
import type { Found } from './reader.js'
import type { Trouble } from './trouble.js'

const RENEWALS_PER_LEASE = 5
/** Even a value that is not to be cached stays this long, for the processes that waited for it. */
const HANDOVER_MS = 1000
/** A silent thread may be computing the value, so it gets as long as the last load took, within these bounds. */
const LEAST_SILENCE_MS = 2 * HEARTBEAT_MS
const MOST_SILENCE_MS = 5000
const OFFLINE: Claim = { state: 'granted', ticket: '', waitMs: 0, failures: 0 }

/**
 * The loads that this process runs or waits for.
 *
 * A flight is *open* while newcomers may wait on it. An invalidation closes it and sends its waiters back
 * to the store, but the load goes on, and the store decides whether it may be kept. The news may be older
 * than the lease, and dropping that lease would cost a second load.
 */
export class Flights {
  readonly #open = new Map<string, Flight>()
  readonly #all = new Map<number, Flight>()
  /** The flights that the end of each scope concerns. */
  readonly #byScope = new Map<string, Set<Flight>>()
  readonly #heartbeats = new WeakMap<Thread, { at: number; deserted: boolean }>()
  readonly #store: CacheStore
  readonly #generations: Generations
  readonly #stamps: Stamps
  readonly #stats: CacheStats
  readonly #trouble: Trouble
  #lastNumber = 0

  constructor(store: CacheStore, generations: Generations, stamps: Stamps, stats: CacheStats, trouble: Trouble) {
    this.#store = store
    this.#generations = generations
    this.#stamps = stamps
    this.#stats = stats
    this.#trouble = trouble
  }

  /** The key's open flight, which is a new one for this very `bid` if there was none. */
  board(bid: Bid): Flight {
    const open = this.#open.get(bid.key)
    if (open) return open
    const flight = new Flight(bid, ++this.#lastNumber, this.#stamps.latest)
    this.#open.set(bid.key, flight)
    this.#all.set(flight.number, flight)
    for (const scope of scopesOf(flight)) this.#enlist(scope, flight)
    flight.claim = this.#claim(flight)
    return flight
  }

  /** Stores a load's value. Undefined if it must not be kept. */
  async finish(number: number, payload: Payload, lifetime: Lifetime): Promise<{ bid: Bid; found: Found } | undefined> {
    const flight = this.#all.get(number)
    if (flight?.state !== 'loading') return undefined
    flight.state = 'storing'
    const { bid, lease, asOf } = flight
    const lineage = lease?.lineage ?? ['', ...bid.terms.tags].map((tag): [string, string] => [tag, ''])
    const version = lease?.ticket ?? flight.holder
    const found: Found = { lifetime, lineage, payload, version, storedAt: now(), confirmedAt: now(), asOf }
    const kept = !lease || (await this.#fill(flight, found))
    this.#end(flight, kept ? found : undefined)
    return kept ? { bid, found } : undefined
  }

  fail(number: number): void {
    const flight = this.#all.get(number)
    if (flight?.state !== 'loading') return
    this.#stats.loadFailures++
    void this.#abandon(flight, backoffMs((flight.lease?.failures ?? 0) + 1, Math.random()))
  }

  heard(thread: Thread, deserted: boolean): void {
    this.#heartbeats.set(thread, { at: now(), deserted })
  }

  written(key: string): void {
    const flight = this.#open.get(key)
    if (flight) this.#close(flight)
  }

  settled(key: string): void {
    const flight = this.#open.get(key)
    if (flight?.state === 'watching') this.#end(flight)
    else if (flight) flight.woken = true
  }

  /** A load under an ended generation would store a void entry, so its lease must not keep others waiting. */
  retired(scope: string): void {
    const flights = this.#byScope.get(scope) ?? []
    this.#byScope.delete(scope)
    for (const flight of flights) {
      this.#close(flight)
      this.#dropIfVoid(flight, scope).catch((error: unknown) => {
        this.#trouble(error)
        this.#enlist(scope, flight)
      })
    }
  }

  /** Those who wait for another process may have missed their call, and a load without a lease its invalidation. */
  doubt(): void {
    for (const [key, flight] of this.#open) {
      if (flight.state === 'loading' && !flight.lease) this.#close(flight)
      else this.settled(key)
    }
  }

  tick(): void {
    const at = now()
    for (const flight of this.#all.values()) {
      if (flight.state === 'watching' && at >= flight.deadline) this.#end(flight)
      if (flight.state === 'storing') this.#renewIfDue(flight, at)
      if (flight.state !== 'loading') continue
      if (at >= flight.deadline) this.fail(flight.number)
      else if (this.#isStranded(flight, at)) this.#close(flight)
      else this.#renewIfDue(flight, at)
    }
  }

  /** Hands over the loads of one thread, or of all. */
  async abandonAll(thread?: Thread): Promise<void> {
    const flights = [...this.#all.values()].filter(({ bid }) => !thread || bid.thread === thread)
    for (const flight of flights) if (!thread) this.#close(flight)
    await Promise.all(flights.filter(({ state }) => state === 'loading').map((flight) => this.#abandon(flight, 0)))
  }

  async #claim(flight: Flight): Promise<Claim> {
    const { thread, terms, backgroundMs } = flight.bid
    const claim = await this.#askStore(flight)
    if (claim.state === 'granted') {
      flight.state = 'loading'
      flight.grantedAt = now()
      flight.deadline = flight.grantedAt + terms.loadTimeoutMs
      this.#stats.loads++
      this.#stats.loading++
      if (backgroundMs !== undefined) this.#stats.backgroundLoads++
      if (thread.gone) void this.#abandon(flight, 0)
    } else if (claim.state === 'busy' && !flight.woken) {
      flight.state = 'watching'
      flight.deadline = now() + claim.waitMs
    } else {
      this.#end(flight)
    }
    return claim
  }

  async #askStore(flight: Flight): Promise<Claim> {
    const { holder, bid } = flight
    const { key, terms, seen, urgent } = bid
    if (seen === undefined) return OFFLINE
    const leaseMs = this.#leaseMs(flight)
    const keepMs = terms.loadTimeoutMs + leaseMs
    flight.renewAt = now() + leaseMs / RENEWALS_PER_LEASE
    try {
      const [claim, lineage] = await Promise.all([
        this.#store.claim(key, { holder, seen, urgent, leaseMs, keepMs }),
        this.#generations.begin(
          terms.name,
          terms.tags,
          terms.loadTimeoutMs + LEASE_MS + terms.retentionMs + HANDOVER_MS,
          false,
        ),
      ])
      if (claim.state === 'granted') flight.lease = { ...claim, lineage }
      return claim
    } catch (error) {
      // A lease that was granted all the same lapses by itself.
      this.#trouble(error)
      return OFFLINE
    }
  }

  #leaseMs({ bid }: Flight): number {
    return leaseMsFor(Math.max(bid.crowd, this.#all.size), bid.terms.loadTimeoutMs)
  }

  /** One at a time, so that renewals do not pile up in front of a slow store. */
  #renewIfDue(flight: Flight, at: number): void {
    if (!flight.lease || at < flight.renewAt) return
    const leaseMs = this.#leaseMs(flight)
    flight.renewAt = Infinity
    void this.#store
      .renew(flight.bid.key, flight.holder, leaseMs)
      .catch(this.#trouble)
      .then(() => (flight.renewAt = at + leaseMs / RENEWALS_PER_LEASE))
  }

  /**
   * The generations are checked too: they were read before the load, and news of their end may have been lost.
   * A store that cannot be reached is no reason to withhold the value from this process.
   */
  async #fill(flight: Flight, found: Found): Promise<boolean> {
    const { key, terms } = flight.bid
    const keepMs = Math.max(retentionMs(found.lifetime), HANDOVER_MS)
    try {
      if (keepMs > terms.retentionMs + HANDOVER_MS) {
        await this.#generations.begin(terms.name, terms.tags, keepMs + LEASE_MS, false)
      }
      const [filled, confirmedAt] = await Promise.all([
        this.#store.fill(key, { version: found.version, bytes: packEntry(found), keepMs }),
        this.#generations.confirm(terms.name, found.lineage, terms.localTtlMs),
      ])
      if (confirmedAt === undefined) return false
      found.confirmedAt = confirmedAt
      return filled
    } catch (error) {
      this.#trouble(error)
      this.#store.release(key, flight.holder, 0).catch(this.#trouble)
      return true
    }
  }

  /** The flight is off the scope's list meanwhile, so that a run of invalidations does not visit it once each. */
  async #dropIfVoid(flight: Flight, scope: string): Promise<void> {
    await flight.claim
    while (flight.lease && flight.state === 'loading') {
      const asOf = this.#stamps.latest
      const confirmedAt = await this.#generations.confirm(flight.bid.terms.name, flight.lease.lineage, 0)
      if (confirmedAt === undefined && flight.state === 'loading') return this.#abandon(flight, 0)
      if (this.#stamps.unchanged([scopeSlot(scope)], asOf)) return this.#enlist(scope, flight)
    }
  }

  #enlist(scope: string, flight: Flight): void {
    if (flight.state !== 'over') this.#byScope.set(scope, (this.#byScope.get(scope) ?? new Set<Flight>()).add(flight))
  }

  /** piscina parks an idle worker, and with it any load that nobody there awaits. Its lease is then left to lapse. */
  #isStranded({ bid: { thread, backgroundMs }, grantedAt }: Flight, at: number): boolean {
    const heartbeat = this.#heartbeats.get(thread)
    if (backgroundMs === undefined && !heartbeat?.deserted) return false
    const silenceMs = at - Math.max(grantedAt, heartbeat?.at ?? 0)
    return silenceMs > Math.min(Math.max(backgroundMs ?? 0, LEAST_SILENCE_MS), MOST_SILENCE_MS)
  }

  /** The release goes out before the waiters wake, so that their claims come after it. */
  async #abandon(flight: Flight, restMs: number): Promise<void> {
    const released = flight.lease && this.#store.release(flight.bid.key, flight.holder, restMs)
    this.#end(flight)
    await released?.catch(this.#trouble)
  }

  #close(flight: Flight, found?: Found): void {
    if (this.#open.get(flight.bid.key) === flight) this.#open.delete(flight.bid.key)
    flight.outcome.resolve(found)
  }

  #end(flight: Flight, found?: Found): void {
    if (flight.state === 'loading' || flight.state === 'storing') this.#stats.loading--
    flight.state = 'over'
    this.#all.delete(flight.number)
    for (const scope of scopesOf(flight)) {
      const flights = this.#byScope.get(scope)
      if (flights?.delete(flight) && flights.size === 0) this.#byScope.delete(scope)
    }
    this.#close(flight, found)
  }
}

function scopesOf({ bid: { terms } }: Flight): string[] {
  return ['', ...terms.tags].map((tag) => keyOf(terms.name, tag))
}
