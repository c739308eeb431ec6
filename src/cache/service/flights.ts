import { type Deferred, deferred } from '../../base/deferred.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { keyOf, type Lineage, packEntry, type Payload } from '../shared/entry.js'
import { LEASE_MS, leaseMsFor, type Lifetime, restMsAfter, retentionMs } from '../shared/freshness.js'
import type { Found } from '../shared/lookup.js'
import { type CacheParams, HEARTBEAT_MS } from '../shared/protocol.js'
import { scopeStamp } from '../shared/stamps.js'
import type { LeaseReply } from '../stores/store.js'
import { lateLineage } from './late-tags.js'
import type { CacheServiceContext } from './reader.js'

const RENEWALS_PER_LEASE = 5
/** Even a value that is not to be cached stays this long, for the processes that waited for it. */
const HANDOVER_MS = 1000
/** A silent thread may be computing the value, so it gets as long as the last load took, within these bounds. */
const LEAST_SILENCE_MS = 2 * HEARTBEAT_MS
const MOST_SILENCE_MS = 5000
const OFFLINE: LeaseReply = { state: 'granted', ticket: '', waitMs: 0, failures: 0 }

/** Who wants to load what. */
interface LoadRequest {
  thread: Thread
  params: CacheParams
  key: string
  /** As in `Lookup`. */
  seen: string | undefined
  urgent: boolean
  /** For a load that its caller will not wait for: how long the last one took. */
  backgroundMs: number | undefined
  /** How many keys are being asked for along with this one. */
  crowd: number
}

/** This process's one attempt to load a key, or its one wait for another process's. */
class Flight {
  readonly request: LoadRequest
  readonly number: number
  readonly holder: string
  readonly asOf: number
  reply!: Promise<LeaseReply>
  /** What was loaded here; or undefined, which means look again. */
  readonly outcome: Deferred<Found | undefined> = deferred()
  state: 'asking' | 'watching' | 'loading' | 'storing' | 'over' = 'asking'
  /** Undefined for a load without the store. */
  lease: (LeaseReply & { lineage: Lineage }) | undefined
  /** A load ended elsewhere while the request for the lease was on its way. */
  woken = false
  /** Those that the loader has added, once it has ended. */
  lateTags: string[] = []
  grantedAt = 0
  renewAt = 0
  /** When another's lease lapses, or this load times out. */
  deadline = Infinity

  constructor(request: LoadRequest, number: number, { stamps, newToken }: CacheServiceContext) {
    this.holder = newToken()
    this.request = request
    this.number = number
    this.asOf = stamps.latest
  }
}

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
  readonly #context: CacheServiceContext
  #lastNumber = 0

  constructor(context: CacheServiceContext) {
    this.#context = context
  }

  /** The key's open flight, which is a new one for this very `request` if there was none. */
  join(request: LoadRequest): Flight {
    const open = this.#open.get(request.key)
    if (open) return open
    const flight = new Flight(request, ++this.#lastNumber, this.#context)
    this.#open.set(request.key, flight)
    this.#all.set(flight.number, flight)
    for (const scope of scopesOf(flight)) this.#enlist(scope, flight)
    flight.reply = this.#begin(flight)
    return flight
  }

  /** Stores a load's value. Undefined if it must not be kept. */
  async finish(
    number: number,
    payload: Payload,
    lifetime: Lifetime,
    lateTags: string[] = [],
  ): Promise<[Found, LoadRequest] | undefined> {
    const flight = this.#all.get(number)
    if (flight?.state !== 'loading') return undefined
    flight.state = 'storing'
    const { request, lease, asOf } = flight
    const lineage = lease?.lineage ?? ['', ...request.params.tags].map((tag): [string, string] => [tag, ''])
    if (lateTags.length > 0) {
      flight.lateTags = lateTags
      for (const scope of scopesOf(flight)) this.#enlist(scope, flight)
      const keepMs = lease && Math.max(retentionMs(lifetime), HANDOVER_MS) + LEASE_MS
      const late = await lateLineage(this.#context, request.params.name, lateTags, asOf, keepMs)
      if (!late) return void (await this.#abandon(flight, 0))
      lineage.push(...late)
    }
    const version = lease?.ticket ?? flight.holder
    const at = this.#context.clock.now()
    const found: Found = { lifetime, lineage, payload, version, storedAt: at, confirmedAt: at, asOf }
    const kept = !lease || (await this.#fill(flight, found))
    this.#end(flight, kept ? found : undefined)
    return kept ? [found, request] : undefined
  }

  fail(number: number): void {
    const flight = this.#all.get(number)
    if (flight?.state !== 'loading') return
    this.#context.stats.of(flight.request.params.name).loadFailures++
    void this.#abandon(flight, restMsAfter((flight.lease?.failures ?? 0) + 1, this.#context.clock.random()))
  }

  heard(thread: Thread, deserted: boolean): void {
    this.#heartbeats.set(thread, { at: this.#context.clock.now(), deserted })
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
        this.#context.absorb(error)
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

  tick(at: number): void {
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
    const flights = [...this.#all.values()].filter(({ request }) => !thread || request.thread === thread)
    for (const flight of flights) if (!thread) this.#close(flight)
    await Promise.all(flights.filter(({ state }) => state === 'loading').map((flight) => this.#abandon(flight, 0)))
  }

  async #begin(flight: Flight): Promise<LeaseReply> {
    const { clock } = this.#context
    const { thread, params, backgroundMs } = flight.request
    const reply = await this.#askStore(flight)
    if (reply.state === 'granted') {
      flight.state = 'loading'
      flight.grantedAt = clock.now()
      flight.deadline = flight.grantedAt + params.loadTimeoutMs
      const stats = this.#context.stats.of(params.name)
      stats.loads++
      stats.loading++
      if (backgroundMs !== undefined) stats.backgroundLoads++
      if (thread.gone) void this.#abandon(flight, 0)
    } else if (reply.state === 'busy' && !flight.woken) {
      flight.state = 'watching'
      flight.deadline = clock.now() + reply.waitMs
    } else {
      this.#end(flight)
    }
    return reply
  }

  async #askStore(flight: Flight): Promise<LeaseReply> {
    const { clock, store, generations, absorb } = this.#context
    const { holder, request } = flight
    const { key, params, seen, urgent } = request
    if (seen === undefined) return OFFLINE
    const leaseMs = this.#leaseMs(flight)
    const keepMs = params.loadTimeoutMs + leaseMs
    const generationMs = params.loadTimeoutMs + LEASE_MS + params.retentionMs + HANDOVER_MS
    flight.renewAt = clock.now() + leaseMs / RENEWALS_PER_LEASE
    try {
      const [reply, lineage] = await Promise.all([
        store.lease(key, { holder, seen, urgent, leaseMs, keepMs }),
        generations.begin(params.name, params.tags, generationMs, false),
      ])
      if (reply.state === 'granted') flight.lease = { ...reply, lineage }
      return reply
    } catch (error) {
      // A lease that was granted all the same lapses by itself.
      absorb(error)
      return OFFLINE
    }
  }

  #leaseMs({ request }: Flight): number {
    return leaseMsFor(Math.max(request.crowd, this.#all.size), request.params.loadTimeoutMs)
  }

  /** One at a time, so that renewals do not pile up in front of a slow store. */
  #renewIfDue(flight: Flight, at: number): void {
    if (!flight.lease || at < flight.renewAt) return
    const leaseMs = this.#leaseMs(flight)
    flight.renewAt = Infinity
    void this.#context.store
      .renew(flight.request.key, flight.holder, leaseMs)
      .catch(this.#context.absorb)
      .then(() => (flight.renewAt = at + leaseMs / RENEWALS_PER_LEASE))
  }

  /**
   * The generations are checked too: they were read before the load, and news of their end may have been lost.
   * A store that cannot be reached is no reason to withhold the value from this process.
   */
  async #fill(flight: Flight, found: Found): Promise<boolean> {
    const { generations, store, absorb } = this.#context
    const { key, params } = flight.request
    const keepMs = Math.max(retentionMs(found.lifetime), HANDOVER_MS)
    try {
      if (keepMs > params.retentionMs + HANDOVER_MS) {
        await generations.begin(params.name, params.tags, keepMs + LEASE_MS, false)
      }
      const [filled, confirmedAt] = await Promise.all([
        store.fill(key, { version: found.version, bytes: packEntry(found), keepMs }),
        generations.confirm(params.name, found.lineage, params.localTtlMs),
      ])
      if (confirmedAt === undefined) return false
      found.confirmedAt = confirmedAt
      return filled
    } catch (error) {
      absorb(error)
      store.release(key, flight.holder, 0).catch(absorb)
      return true
    }
  }

  /** The flight is off the scope's list meanwhile, so that a run of invalidations does not visit it once each. */
  async #dropIfVoid(flight: Flight, scope: string): Promise<void> {
    const { stamps, generations } = this.#context
    await flight.reply
    while (flight.lease && flight.state === 'loading') {
      const asOf = stamps.latest
      const confirmedAt = await generations.confirm(flight.request.params.name, flight.lease.lineage, 0)
      if (confirmedAt === undefined && flight.state === 'loading') return this.#abandon(flight, 0)
      if (stamps.unchanged([scopeStamp(scope)], asOf)) return this.#enlist(scope, flight)
    }
  }

  #enlist(scope: string, flight: Flight): void {
    if (flight.state !== 'over') this.#byScope.set(scope, (this.#byScope.get(scope) ?? new Set<Flight>()).add(flight))
  }

  /** piscina parks an idle worker, and with it any load that nobody there awaits. Its lease is then left to lapse. */
  #isStranded({ request: { thread, backgroundMs }, grantedAt }: Flight, at: number): boolean {
    const heartbeat = this.#heartbeats.get(thread)
    if (backgroundMs === undefined && !heartbeat?.deserted) return false
    const silenceMs = at - Math.max(grantedAt, heartbeat?.at ?? 0)
    return silenceMs > Math.min(Math.max(backgroundMs ?? 0, LEAST_SILENCE_MS), MOST_SILENCE_MS)
  }

  /** The release goes out before the waiters wake, so that their requests come after it. */
  async #abandon(flight: Flight, restMs: number): Promise<void> {
    const released = flight.lease && this.#context.store.release(flight.request.key, flight.holder, restMs)
    this.#end(flight)
    await released?.catch(this.#context.absorb)
  }

  #close(flight: Flight, found?: Found): void {
    if (this.#open.get(flight.request.key) === flight) this.#open.delete(flight.request.key)
    flight.outcome.resolve(found)
  }

  #end(flight: Flight, found?: Found): void {
    if (flight.state === 'loading' || flight.state === 'storing')
      this.#context.stats.of(flight.request.params.name).loading--
    flight.state = 'over'
    this.#all.delete(flight.number)
    for (const scope of scopesOf(flight)) {
      const flights = this.#byScope.get(scope)
      if (flights?.delete(flight) && flights.size === 0) this.#byScope.delete(scope)
    }
    this.#close(flight, found)
  }
}

function scopesOf({ request: { params }, lateTags }: Flight): string[] {
  return ['', ...params.tags, ...lateTags].map((tag) => keyOf(params.name, tag))
}
