import { now } from '../../base/deadline.js'
import type { HotlaneError } from '../../base/errors.js'
import { ShortLivedMap } from '../../base/short-lived-map.js'
import { type Entry, unpackEntry, unreadable } from '../shared/entry.js'
import type { Hit, Label, Terms } from '../shared/protocol.js'
import { keySlot, scopeSlot, type Stamps } from '../shared/stamps.js'
import { type CacheStore, keyOf } from '../stores/store.js'
import type { Generations } from './generations.js'
import type { Trouble } from './trouble.js'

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
}

export function ageOf(found: Found): number {
  return now() - found.storedAt
}

export function hitOf(found: Found, terms: Terms, key: string, untilAgeMs?: number): Hit {
  return { payload: found.payload, version: found.version, label: labelOf(found, terms, key, untilAgeMs) }
}

/** A thread may keep the value while it is fresh, or else until the age given. */
export function labelOf(
  found: Found,
  { name, localTtlMs }: Terms,
  key: string,
  untilAgeMs?: number,
): Label | undefined {
  if (localTtlMs === 0) return undefined
  const { lifetime, lineage, storedAt, confirmedAt, asOf } = found
  const usableUntil = Math.min(storedAt + (untilAgeMs ?? lifetime.freshMs), confirmedAt + localTtlMs)
  if (usableUntil <= now()) return undefined
  const slots = [keySlot(key), ...lineage.map(([tag]) => scopeSlot(keyOf(name, tag)))]
  return { lifetime, storedAt, usableUntil, asOf, slots }
}

/** Reads entries and checks their generations: one read per key at a time, however many threads ask. */
export class Reader {
  readonly #reads = new ShortLivedMap<string, Promise<Lookup>>()
  readonly #store: CacheStore
  readonly #generations: Generations
  readonly #stamps: Stamps
  readonly #report: (error: HotlaneError) => void
  readonly #trouble: Trouble

  constructor(
    store: CacheStore,
    generations: Generations,
    stamps: Stamps,
    report: (error: HotlaneError) => void,
    trouble: Trouble,
  ) {
    this.#store = store
    this.#generations = generations
    this.#stamps = stamps
    this.#report = report
    this.#trouble = trouble
  }

  /** How many reads are under way. */
  get size(): number {
    return this.#reads.size
  }

  /** Never rejects. */
  lookUp(terms: Terms, key: string, copies: number): Promise<Lookup> {
    const running = this.#reads.get(key)
    if (running) return running
    const read = this.#read(terms, key, copies)
    this.#reads.set(key, read)
    void read.then(() => this.#reads.get(key) === read && this.#reads.delete(key))
    return read
  }

  /** Later callers must not share a read that began before a write. */
  forget(key: string): void {
    this.#reads.delete(key)
  }

  forgetAll(): void {
    this.#reads.clear()
  }

  async #read({ name, localTtlMs }: Terms, key: string, copies: number): Promise<Lookup> {
    const asOf = this.#stamps.latest
    const askedAt = now()
    try {
      const stored = await this.#store.read(key, copies)
      if (!stored) return { seen: '' }
      const { version, ageMs, bytes } = stored
      const storedAt = now() - ageMs
      const entry = this.#unpack(key, bytes)
      const confirmedAt = entry && (await this.#generations.confirm(name, entry.lineage, localTtlMs))
      if (!entry || confirmedAt === undefined) return { seen: version }
      const { lifetime, lineage, payload } = entry
      const found = { lifetime, lineage, payload, version, storedAt, confirmedAt: Math.min(confirmedAt, askedAt), asOf }
      return { found, seen: version }
    } catch (error) {
      this.#trouble(error)
      return {}
    }
  }

  #unpack(key: string, bytes: Buffer): Entry | undefined {
    try {
      return unpackEntry(bytes)
    } catch (cause) {
      this.#report(unreadable(key, cause))
      return undefined
    }
  }
}
