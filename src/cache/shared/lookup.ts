// Reading an entry and judging it, which the caller's thread and the service thread do alike.
import type { Clock } from '../../base/clock.js'
import type { EntrySource, Stored } from '../stores/store.js'
import { type Entry, keyOf, unpackEntry, unreadable } from './entry.js'
import type { Generations } from './generations.js'
import type { CacheParams, Hit, Validity } from './protocol.js'
import { keyStamp, scopeStamp, type Stamps } from './stamps.js'

export interface LookupContext {
  clock: Clock
  store: EntrySource
  generations: Generations
  stamps: Stamps
}

/** An entry, and what was known when it was read or written. */
export interface Found extends Entry {
  version: string
  storedAt: number
  /** The store held it, under current generations, at this time or later. */
  confirmedAt: number
  asOf: number
}

export interface Lookup {
  found?: Found
  /** The version in the store, even if that is void or unreadable; '' if none. Undefined while the store is away. */
  seen?: string
  /** Why the store or the entry could not be read. */
  failure?: unknown
}

/**
 * Reads an entry and checks its generations. The outcome goes to `next`, which spares each hit a promise
 * (bench/suites/cache.js).
 */
export function lookUp<R>(
  { clock, store, generations, stamps }: LookupContext,
  { name, localTtlMs }: CacheParams,
  key: string,
  copies: number,
  next: (lookup: Lookup) => R | Promise<R>,
): Promise<R> {
  const asOf = stamps.latest
  const askedAt = clock.now()
  const failed = (failure: unknown): R | Promise<R> => next({ failure })
  return store.read(key, copies).then((stored: Stored | undefined) => {
    if (!stored) return next({ seen: '' })
    const { version, ageMs, bytes, start, end } = stored
    let entry: Entry
    try {
      entry = unpackEntry(bytes, start, end)
    } catch (cause) {
      return next({ seen: version, failure: unreadable(key, cause) })
    }
    const { lifetime, lineage, payload } = entry
    const confirmed = (at: number | undefined): R | Promise<R> => {
      if (at === undefined) return next({ seen: version })
      // Counted from the request, since the reply may have lain unread while the thread was busy or parked.
      const storedAt = askedAt - ageMs
      const confirmedAt = Math.min(at, askedAt)
      return next({ found: { lifetime, lineage, payload, version, storedAt, confirmedAt, asOf }, seen: version })
    }
    const confirming = generations.confirm(name, lineage, localTtlMs, askedAt)
    return typeof confirming === 'number' ? confirmed(confirming) : confirming.then(confirmed, failed)
  }, failed)
}

export function hitOf(found: Found, params: CacheParams, key: string, now: number, untilAgeMs?: number): Hit {
  return { payload: found.payload, version: found.version, validity: validityOf(found, params, key, now, untilAgeMs) }
}

/** A thread may keep the value while it is fresh, or else until the age given. */
export function validityOf(
  { lifetime, lineage, storedAt, confirmedAt, asOf }: Found,
  { name, localTtlMs }: CacheParams,
  key: string,
  now: number,
  untilAgeMs: number = lifetime.freshMs,
): Validity | undefined {
  const usableUntil = Math.min(storedAt + untilAgeMs, confirmedAt + localTtlMs)
  if (localTtlMs === 0 || usableUntil <= now) return undefined
  const stamps = [keyStamp(key), ...lineage.map(([tag]) => scopeStamp(keyOf(name, tag)))]
  return { lifetime, storedAt, usableUntil, asOf, stamps }
}
