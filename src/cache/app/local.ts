import type { Clock, Timer } from '../../base/clock.js'
import type { Id } from '../../base/id.js'
import { earliestRefreshMs, isFresh, shouldRefresh } from '../shared/freshness.js'
import { RECHECK_MS, type Validity } from '../shared/protocol.js'
import { type Stamps, TICK_MS, tickAt } from '../shared/stamps.js'
import type { Decoded } from './codec.js'
import { MAX_REPORTED_IDS, REPORT_MS, type ReportReads } from './tally.js'

/** A copy skips the clock only with this much time in hand, so the service thread may miss two ticks. */
const MARGIN_MS = 3 * TICK_MS
const LEAST_ALLOWANCE = 16
/** A dropped copy lingers until its hits are reported, so this many bytes of them bring the report forward. */
const MAX_LINGERING_BYTES = 2 ** 20
/** The pause between searches for dead copies. A search goes in slices, so that it never holds the thread up. */
const SWEEP_MS = 1000
const SWEEP_SLICE = 2000

export class Copy<T> {
  /** It may skip `find` under this pulse, and before this tick. */
  pulse = 0
  untilTick = 0
  /** Not yet reported. */
  hits = 0
  readonly value: T | undefined
  /** Made once, as a promise per hit would cost more than the rest of the hit. */
  readonly promise: Promise<T | undefined>
  /** Whether it was read since the eviction hand last passed. */
  visited = false
  /** XFetch leaves it alone until then. */
  quietUntil = 0
  number: number | undefined
  readonly id: string
  readonly decoded: Decoded<T>
  readonly version: string
  readonly validity: Validity
  /** The size of its encoding. */
  readonly bytes: number
  /** Its index in the ring. */
  place = 0

  constructor(id: string, decoded: Decoded<T>, version: string, validity: Validity, bytes: number) {
    this.value = decoded.value
    this.promise = Promise.resolve(decoded.value)
    this.id = id
    this.decoded = decoded
    this.version = version
    this.validity = validity
    this.bytes = bytes
  }
}

/** The encoded bytes that some local layers may keep between them. The one that keeps most makes room. */
export interface Budget {
  readonly maxBytes: number
  readonly layers: Set<{ readonly bytes: number; evict(): void }>
  bytes: number
}

export const budgetOf = (maxBytes: number): Budget => ({ maxBytes, layers: new Set(), bytes: 0 })

/**
 * One thread's decoded values for one cache.
 *
 * `quick` is the hit: a Map lookup and plain reads of pulse and tick. Everything else (the clock, the stamps,
 * eviction marks, reporting) is in `find`, which a copy passes once per report or invalidation. That is why
 * this is not lru-cache: its `get` alone costs more than all of `peek` (bench/suites/cache.js). Eviction is CLOCK,
 * and a timer sweeps out the copies that have expired or been invalidated, whether or not anyone reads.
 *
 * Plain reads are enough, since a caller who must see an invalidation has synchronised with it through the
 * reply to its `delete`. The weakness accepted: while the service thread stands still, so does time for a
 * copy that has passed `find`.
 */
export class LocalLayer<T> {
  bytes = 0
  /** By id as text. */
  readonly #copies = new Map<string, Copy<T>>()
  /** The copies that were asked for by number, since turning one into text costs more than a hit. */
  readonly #numbered = new Map<number, Copy<T>>()
  readonly #signs: Int32Array
  /** Hits left before a report. It doubles, so that a burst is mostly reported even if the thread then sleeps. */
  #allowance = LEAST_ALLOWANCE
  readonly #clock: Clock
  readonly #stamps: Stamps
  readonly #maxEntries: number
  readonly #budget: Budget
  readonly #beta: number
  readonly #reportHits: ReportReads
  readonly #ring: Copy<T>[] = []
  #hand = 0
  #sweeper: Timer | undefined
  /** The copies that have hits to report. */
  #touched: Copy<T>[] = []
  #lingeringBytes = 0
  #touchedAt = 0
  #reportedAt = 0
  #timer: Timer | undefined

  constructor(clock: Clock, stamps: Stamps, maxEntries: number, budget: Budget, beta: number, report: ReportReads) {
    this.#clock = clock
    this.#signs = stamps.signs
    this.#stamps = stamps
    this.#maxEntries = maxEntries
    this.#budget = budget
    this.#beta = beta
    this.#reportHits = report
  }

  /** A fresh, shareable copy, counted as a hit. Only a valid id can be here, so `id` needs no check. */
  quick(id: Id): Copy<T> | undefined {
    const copy = typeof id === 'number' ? this.#numbered.get(id) : this.#copies.get(id as string)
    const signs = this.#signs
    if (copy === undefined || copy.pulse !== signs[0] || ((signs[1] - copy.untilTick) | 0) >= 0) return undefined
    copy.hits++
    if (--this.#allowance === 0) this.report()
    return copy
  }

  /**
   * A copy that may be returned; stale only if `loading` allows it. With `loading`, XFetch may pick this
   * call to refresh the copy: it is then `due`, and not counted as a hit.
   */
  find(given: Id, id: string, loading: boolean): { copy: Copy<T>; due: boolean } | undefined {
    const copy = this.#copies.get(id)
    if (copy === undefined) return undefined
    const { lifetime, storedAt, usableUntil } = copy.validity
    const pulse = this.#stamps.readPulse()
    const at = this.#clock.now()
    if (this.#isDead(copy, at)) return undefined
    const fresh = isFresh(lifetime, at - storedAt)
    if (!fresh && !loading) return undefined
    const mayRefresh = fresh && loading && at >= copy.quietUntil
    if (mayRefresh && shouldRefresh(lifetime, at - storedAt, this.#beta, this.#clock.random())) {
      copy.quietUntil = at + RECHECK_MS
      return { copy, due: true }
    }
    const calmUntil = Math.min(usableUntil, storedAt + earliestRefreshMs(lifetime, this.#beta))
    copy.pulse = at + MARGIN_MS < calmUntil && !copy.decoded.anew ? pulse : this.#pastPulse()
    copy.untilTick = tickAt(Math.min(calmUntil - MARGIN_MS, at + REPORT_MS))
    copy.visited = true
    if (typeof given === 'number' && copy.number === undefined) this.#numbered.set((copy.number = given), copy)
    this.#count(copy, at)
    return { copy, due: false }
  }

  keep(id: string, decoded: Decoded<T>, version: string, validity: Validity, bytes: number): void {
    // A late answer must not displace a newer one.
    if (!this.#stamps.unchanged(validity.stamps, validity.asOf)) return
    const previous = this.#copies.get(id)
    if (previous) this.#drop(previous)
    if (bytes > this.#budget.maxBytes) return
    if (this.#ring.length === this.#maxEntries) this.evict()
    while (this.#budget.bytes + bytes > this.#budget.maxBytes) {
      let largest
      for (const layer of this.#budget.layers) if (layer.bytes > (largest?.bytes ?? 0)) largest = layer
      largest!.evict()
    }

    const copy = new Copy(id, decoded, version, validity, bytes)
    copy.pulse = this.#pastPulse()
    copy.visited = previous !== undefined
    if (previous?.version === version) copy.quietUntil = this.#clock.now() + RECHECK_MS
    if (previous?.number !== undefined) this.#numbered.set((copy.number = previous.number), copy)
    this.#copies.set(id, copy)
    copy.place = this.#ring.push(copy) - 1
    this.bytes += bytes
    this.#budget.bytes += bytes
    this.#budget.layers.add(this)
    this.#sweeper ??= this.#clock.after(SWEEP_MS, this.#sweep).unref()
  }

  evict(): void {
    const at = this.#clock.now()
    for (;;) {
      if (this.#hand >= this.#ring.length) this.#hand = 0
      const copy = this.#ring[this.#hand++]
      if (!copy.visited || this.#isDead(copy, at)) return this.#drop(copy)
      copy.visited = false
      copy.pulse = this.#pastPulse()
    }
  }

  readonly report = (): void => {
    const touched = this.#touched
    if (touched.length === 0) return
    this.#timer?.cancel()
    this.#touched = []
    this.#lingeringBytes = 0
    this.#reportedAt = this.#clock.now()
    const ids = touched.map((copy) => copy.id)
    const counts = touched.map((copy) => copy.hits)
    const pastPulse = this.#pastPulse()
    let total = 0
    for (const copy of touched) {
      total += copy.hits
      copy.hits = 0
      // Its next hit must pass `find`, to be listed again.
      copy.pulse = pastPulse
    }
    const ageMs = this.#reportedAt - this.#touchedAt
    this.#allowance = LEAST_ALLOWANCE + (ageMs < REPORT_MS ? 2 * total : 0)
    this.#reportHits(ids, counts, ageMs)
  }

  close(): void {
    this.report()
    this.#sweeper?.cancel()
    while (this.#ring.length > 0) this.#drop(this.#ring.at(-1)!)
  }

  #pastPulse(): number {
    return (this.#signs[0] - 1) | 0
  }

  #count(copy: Copy<T>, at: number): void {
    // Timers do not fire in a thread that computes, or that piscina has parked.
    if (at - this.#reportedAt >= REPORT_MS || this.#touched.length === MAX_REPORTED_IDS) this.report()
    if (this.#touched.length === 0) this.#timer = this.#clock.after(REPORT_MS, this.report).unref()
    if (copy.hits++ === 0) this.#touched.push(copy)
    this.#touchedAt = at
    if (--this.#allowance === 0) this.report()
  }

  #isDead({ validity }: Copy<T>, at: number): boolean {
    return at >= validity.usableUntil || !this.#stamps.unchanged(validity.stamps, validity.asOf)
  }

  /** Goes downwards, since `#drop` fills a gap from the top. */
  readonly #sweep = (below: number = Infinity): void => {
    const at = this.#clock.now()
    const top = Math.min(below, this.#ring.length)
    const bottom = Math.max(top - SWEEP_SLICE, 0)
    for (let place = top - 1; place >= bottom; place--) {
      if (this.#isDead(this.#ring[place], at)) this.#drop(this.#ring[place])
    }
    if (this.#ring.length === 0) this.#sweeper = undefined
    else if (bottom > 0) this.#sweeper = this.#clock.after(1, () => this.#sweep(bottom)).unref()
    else this.#sweeper = this.#clock.after(SWEEP_MS, this.#sweep).unref()
  }

  #drop(copy: Copy<T>): void {
    this.#copies.delete(copy.id)
    if (copy.number !== undefined) this.#numbered.delete(copy.number)
    const last = this.#ring.pop()!
    if (last !== copy) this.#ring[(last.place = copy.place)] = last
    this.bytes -= copy.bytes
    this.#budget.bytes -= copy.bytes
    if (this.#ring.length === 0) this.#budget.layers.delete(this)
    if (copy.hits > 0 && (this.#lingeringBytes += copy.bytes) > MAX_LINGERING_BYTES) this.report()
  }
}
