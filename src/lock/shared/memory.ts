import { type Allocator, fixedBuffer } from '../../base/allocator.js'
import type { LockCall } from './protocol.js'

/** How many locks the service thread holds and waits for at once. */
export const MAX_LOCKS = 100_000
export const ENTRIES = 1024
export const MAX_ENTRY_KEY = 200

/**
 * A caller takes an entry from FREE through WRITING, VOTING, HELD and RELEASING, or leaves it GIVEN_UP. The service
 * thread makes it ADOPTED when it is HELD or GIVEN_UP, or its thread has gone, and then is the one to free it.
 */
export const Phase = { FREE: 0, WRITING: 1, VOTING: 2, HELD: 3, RELEASING: 4, GIVEN_UP: 5, ADOPTED: 6 } as const
export type Phase = (typeof Phase)[keyof typeof Phase]

const TOTALS = ['acquired', 'writeBacks', 'lost'] as const
const FIELDS = 6
const CELLS = MAX_LOCKS + ENTRIES
const WATCHED = 2 * ENTRIES
const FIELDS_AT = 8 * (CELLS + TOTALS.length)
const KEYS_AT = FIELDS_AT + 8 * FIELDS * ENTRIES
const WORDS_AT = KEYS_AT + 2 * MAX_ENTRY_KEY * ENTRIES

/** Keys that share an entry cost each other only the short way. */
export function entryOf(key: string): number {
  let hash = 0
  for (let at = 0; at < key.length; at++) hash = Math.imul(hash ^ key.charCodeAt(at), 0x9e3779b1)
  return (hash >>> 16) % ENTRIES
}

/**
 * What threads know of each other's locks without a message.
 *
 * Each lock has a cell: the `clock.now()` at which its validity ends, or 0. A loss is written there before the keys
 * are freed, and a cell is reused only after its holder has let go. A lock that its caller votes for also has an
 * entry, written before the vote, so that the service thread can clean up wherever that thread is terminated.
 */
export class LockMemory {
  readonly #cells: BigInt64Array
  readonly #fields: Float64Array
  readonly #keys: Uint16Array
  /** Each entry's seat and phase; how many contenders have a key of each entry; and `watched`. */
  readonly #words: Int32Array

  static allocate(buffer: Allocator = fixedBuffer): SharedArrayBuffer {
    return buffer(WORDS_AT + 4 * (WATCHED + 1))
  }

  constructor(memory: SharedArrayBuffer) {
    this.#cells = new BigInt64Array(memory, 0, CELLS + TOTALS.length)
    this.#fields = new Float64Array(memory, FIELDS_AT, FIELDS * ENTRIES)
    this.#keys = new Uint16Array(memory, KEYS_AT, MAX_ENTRY_KEY * ENTRIES)
    this.#words = new Int32Array(memory, WORDS_AT, WATCHED + 1)
  }

  /** Whether the service thread will look at the entries soon. It clears this before it looks. */
  get watched(): boolean {
    return Atomics.load(this.#words, WATCHED) === 1
  }

  set watched(watched: boolean) {
    Atomics.store(this.#words, WATCHED, +watched)
  }

  setDeadline(cell: number, validUntil: number): void {
    Atomics.store(this.#cells, cell, BigInt(Math.floor(validUntil)))
  }

  deadline(cell: number): number {
    return Number(Atomics.load(this.#cells, cell))
  }

  count(total: (typeof TOTALS)[number]): void {
    Atomics.add(this.#cells, CELLS + TOTALS.indexOf(total), 1n)
  }

  totals(): Record<(typeof TOTALS)[number], number> {
    const [acquired, writeBacks, lost] = TOTALS.map((_, index) => this.deadline(CELLS + index))
    return { acquired, writeBacks, lost }
  }

  want(keys: readonly string[], change: 1 | -1): void {
    for (const key of keys) Atomics.add(this.#words, ENTRIES + entryOf(key), change)
  }

  wanted(entry: number): boolean {
    return Atomics.load(this.#words, ENTRIES + entry) > 0
  }

  state(entry: number): { seat: number; phase: Phase } {
    const word = Atomics.load(this.#words, entry)
    return { seat: word >> 3, phase: (word & 7) as Phase }
  }

  /** False if the entry was not that seat's in that phase. */
  move(entry: number, seat: number, from: Phase, to: Phase): boolean {
    const word = from && (seat << 3) | from
    return Atomics.compareExchange(this.#words, entry, word, to && (seat << 3) | to) === word
  }

  /** Leaves the entry VOTING, unless it is in use or somebody in the process waits. */
  enter(entry: number, seat: number, [id, [key], ttlMs, , renewForMs, scoped]: LockCall, now: number): boolean {
    if (this.wanted(entry) || !this.move(entry, seat, Phase.FREE, Phase.WRITING)) return false
    this.#fields.set([now, id, ttlMs, renewForMs, +scoped, key.length], entry * FIELDS)
    for (let at = 0; at < key.length; at++) this.#keys[entry * MAX_ENTRY_KEY + at] = key.charCodeAt(at)
    return this.move(entry, seat, Phase.WRITING, Phase.VOTING)
  }

  enteredAt(entry: number): number {
    return this.#fields[entry * FIELDS]
  }

  /** Only an ADOPTED entry holds still. */
  read(entry: number): LockCall {
    const [, id, ttlMs, renewForMs, scoped, length] = this.#fields.subarray(entry * FIELDS)
    const key = String.fromCharCode(...this.#keys.subarray(entry * MAX_ENTRY_KEY, entry * MAX_ENTRY_KEY + length))
    return [id, [key], ttlMs, 0, renewForMs, scoped === 1, 1]
  }
}
