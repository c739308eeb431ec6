import { deserialize, serialize } from 'node:v8'
import { hashOf } from '../shared/stamps.js'
import type { Definition } from './options.js'

const SHELVES = 2048
/** A definition with the longest name takes about 700 bytes. */
const SHELF_BYTES = 1024
const MAX_PROBES = 32
const FREE = 0
const CLAIMED = -1

/** A definition as other threads learn it. A codec cannot cross, so only the fact that there is one does. */
export type Listing = Omit<Definition<unknown>, 'codec'> & { codec: boolean }

/**
 * The first definition of each cache, in shared memory, so that `engine.cache(name)` in a worker need not
 * wait for the port. A hash table that only grows: each shelf has a word that is FREE, CLAIMED, or the
 * length of its listing. A thread that is terminated while it writes wastes one shelf.
 */
export class Catalogue {
  readonly #states: Int32Array
  readonly #shelves: Buffer

  static allocate(): SharedArrayBuffer {
    return new SharedArrayBuffer(SHELVES * (Int32Array.BYTES_PER_ELEMENT + SHELF_BYTES))
  }

  constructor(memory: SharedArrayBuffer) {
    this.#states = new Int32Array(memory, 0, SHELVES)
    this.#shelves = Buffer.from(memory, this.#states.byteLength)
  }

  find(name: string): Listing | undefined {
    for (const shelf of shelvesFor(name)) {
      // Pairs with the store in `add`: a length is seen only after its bytes.
      const length = Atomics.load(this.#states, shelf)
      if (length === FREE) break
      if (length === CLAIMED) continue
      const start = shelf * SHELF_BYTES
      const listing = deserialize(Buffer.from(this.#shelves.subarray(start, start + length))) as Listing
      if (listing.terms.name === name) return listing
    }
    return undefined
  }

  /** A full catalogue lists no more, and those caches need their options in every thread. */
  add<T>(definition: Definition<T>): void {
    if (this.find(definition.terms.name)) return
    const bytes = serialize({ ...definition, codec: definition.codec !== undefined } satisfies Listing)
    for (const shelf of shelvesFor(definition.terms.name)) {
      if (Atomics.compareExchange(this.#states, shelf, FREE, CLAIMED) !== FREE) continue
      this.#shelves.set(bytes, shelf * SHELF_BYTES)
      Atomics.store(this.#states, shelf, bytes.length)
      return
    }
  }
}

function shelvesFor(name: string): number[] {
  const first = hashOf(name, 0)
  return Array.from({ length: MAX_PROBES }, (_, probe) => (first + probe) % SHELVES)
}
