// The shared memory through which the service thread tells application threads, however busy or idle they
// are, that their local copies are out of date. Only the service thread writes it.
//
// Invalidations are numbered. Each key, tag and cache hashes to a slot, which holds the number of the last
// invalidation that touched it. An answer carries `asOf`, the number that was current before the store was
// asked, and a copy is good while none of its slots is above that. Two keys that share a slot cost each
// other a read, never a wrong result. The numbers are doubles, so they never wrap.
//
// The pulse changes after every invalidation: while it stands still, a copy that was checked against the slots
// needs no second check. The tick beside it is the time in units of TICK_MS, which spares a hit the clock.

export const TICK_MS = 100

/** Pulse and tick have the first 128 bytes: every hit reads them, and some processors fetch cache lines in pairs. */
const LATEST = 16
const FIRST_SLOT = LATEST + 1
/** For keys, and as many again for scopes: a much-written key in a cache's slot would keep all its copies void. */
const SLOTS = 65_536

export const keySlot = (key: string): number => FIRST_SLOT + hashOf(key, 1)
/** Raised by `deleteByTag`, or for the empty tag by `clear`. */
export const scopeSlot = (scope: string): number => FIRST_SLOT + SLOTS + hashOf(scope, 2)
/** Raised with every scope of a cache, for requests in flight, which do not yet know their entry's tags. */
export const anyScopeSlot = (name: string): number => FIRST_SLOT + SLOTS + hashOf(name, 3)

/** Ticks wrap, so compare them by the sign of their 32-bit difference. */
export const tickAt = (timeMs: number): number => (timeMs / TICK_MS) | 0

/** FNV-1a, folded to 16 bits. */
export function hashOf(text: string, seed: number): number {
  let hash = 0x811c9dc5 ^ (seed << 24)
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193)
  return (hash ^ (hash >>> 16)) & 0xffff
}

export class Stamps {
  /** The pulse, then the tick. */
  readonly signs: Int32Array
  readonly #numbers: Float64Array

  static allocate(): SharedArrayBuffer {
    return new SharedArrayBuffer((FIRST_SLOT + 2 * SLOTS) * Float64Array.BYTES_PER_ELEMENT)
  }

  constructor(memory: SharedArrayBuffer) {
    this.signs = new Int32Array(memory, 0, 2)
    this.#numbers = new Float64Array(memory)
  }

  get latest(): number {
    return this.#numbers[LATEST]
  }

  /** Pairs with `#beat`: the slots that were raised before this pulse are visible from here on. */
  readPulse(): number {
    return Atomics.load(this.signs, 0)
  }

  unchanged(slots: readonly number[], asOf: number): boolean {
    for (const slot of slots) if (this.#numbers[slot] > asOf) return false
    return true
  }

  raise(slot: number): void {
    this.#numbers[slot] = ++this.#numbers[LATEST]
    this.#beat()
  }

  raiseAll(): void {
    this.#numbers.fill(++this.#numbers[LATEST], FIRST_SLOT)
    this.#beat()
  }

  tick(timeMs: number): void {
    this.signs[1] = tickAt(timeMs)
  }

  /** Comes after the slot, or a thread could check the old slot under the new pulse and remember that. */
  #beat(): void {
    Atomics.add(this.signs, 0, 1)
  }
}
