// The shared memory through which the service thread tells application threads, however busy or idle they
// are, that their local copies are out of date. Only the service thread writes it.
//
// Invalidations are numbered. Each key, tag and cache hashes to a stamp, which holds the number of the last
// invalidation that touched it. An answer carries `asOf`, the number that was current before the store was
// asked, and a copy is good while none of its stamps is above that. Two keys that share a stamp cost each
// other a read, never a wrong result. The numbers are doubles, so they never wrap.
//
// The pulse changes after every invalidation: while it stands still, a copy that was checked against the stamps
// needs no second check. The tick beside it is the time in units of TICK_MS, which spares a hit the clock.
import { type Allocator, fixedBuffer } from '../../base/allocator.js'
import { hash16 } from '../../base/hash.js'

export const TICK_MS = 100

/** Pulse and tick have the first 128 bytes: every hit reads them, and some processors fetch cache lines in pairs. */
const LATEST = 16
const FIRST_STAMP = LATEST + 1
/** For keys, and as many again for scopes: a much-written key in a cache's stamp would keep all its copies void. */
const STAMPS = 65_536

export const keyStamp = (key: string): number => FIRST_STAMP + hash16(key, 1)
/** Raised by `deleteByTag`, or for the empty tag by `clear`. */
export const scopeStamp = (scope: string): number => FIRST_STAMP + STAMPS + hash16(scope, 2)
/** Raised with every scope of a cache, for requests in flight, which do not yet know their entry's tags. */
export const anyScopeStamp = (name: string): number => FIRST_STAMP + STAMPS + hash16(name, 3)

/** Ticks wrap, so compare them by the sign of their 32-bit difference. */
export const tickAt = (timeMs: number): number => (timeMs / TICK_MS) | 0

export class Stamps {
  /** The pulse, then the tick. */
  readonly signs: Int32Array
  readonly #numbers: Float64Array

  static allocate(buffer: Allocator = fixedBuffer): SharedArrayBuffer {
    return buffer((FIRST_STAMP + 2 * STAMPS) * Float64Array.BYTES_PER_ELEMENT)
  }

  constructor(memory: SharedArrayBuffer) {
    this.signs = new Int32Array(memory, 0, 2)
    this.#numbers = new Float64Array(memory)
  }

  get latest(): number {
    return this.#numbers[LATEST]
  }

  /** Pairs with `#beat`: the stamps that were raised before this pulse are visible from here on. */
  readPulse(): number {
    return Atomics.load(this.signs, 0)
  }

  unchanged(stamps: readonly number[], asOf: number): boolean {
    for (const stamp of stamps) if (this.#numbers[stamp] > asOf) return false
    return true
  }

  raise(stamp: number): void {
    this.#numbers[stamp] = ++this.#numbers[LATEST]
    this.#beat()
  }

  raiseAll(): void {
    this.#numbers.fill(++this.#numbers[LATEST], FIRST_STAMP)
    this.#beat()
  }

  tick(timeMs: number): void {
    this.signs[1] = tickAt(timeMs)
  }

  /** Comes after the stamp, or a thread could check the old stamp under the new pulse and remember that. */
  #beat(): void {
    Atomics.add(this.signs, 0, 1)
  }
}
