import { randomInt } from 'node:crypto'
import { removeQuietly } from '../shared/folder.js'
import { appendTo, reading } from './files.js'
import { frame, unframe } from './frames.js'

/** Small enough that the map grows, and one part of it is written, within a few milliseconds. */
const MAX_BYTES = 4 * 2 ** 20
const ROW_BYTES = 80
const PARTS = 64

/**
 * Merges values by key in bounded memory, as a database does for GROUP BY. When its map is full, it is emptied
 * into files by a hash of the key. Each file is merged the same way at the end, so every 64-fold growth of the
 * input costs one more pass. A key's values are merged in the order in which they came.
 */
export class Merger<Value extends number | string> {
  readonly #path: string
  readonly #merge: (earlier: Value, later: Value) => Value
  readonly #maxBytes: number
  readonly #seed = randomInt(2 ** 31)
  #values = new Map<string, Value>()
  #bytes = 0
  #spilled = false

  /** Its files' names begin with `path`, and none may exist. */
  constructor(path: string, merge: (earlier: Value, later: Value) => Value, maxBytes: number = MAX_BYTES) {
    this.#maxBytes = maxBytes
    this.#path = path
    this.#merge = merge
  }

  /** Whether `spill` is due. */
  get full(): boolean {
    return this.#bytes > this.#maxBytes
  }

  add(key: string, value: Value): void {
    const earlier = this.#values.get(key)
    if (earlier === undefined) this.#bytes += ROW_BYTES + key.length + (typeof value === 'string' ? value.length : 0)
    else if (typeof value === 'string' && typeof earlier === 'string')
      this.#bytes += Math.max(0, value.length - earlier.length)
    this.#values.set(key, earlier === undefined ? value : this.#merge(earlier, value))
  }

  *spill(): Generator<void> {
    const parts = Array.from({ length: PARTS }, (): [string, Value][] => [])
    let rows = 0
    for (const row of this.#values) {
      parts[this.#partOf(row[0])].push(row)
      if (++rows % 1000 === 0) yield
    }
    ;[this.#values, this.#bytes, this.#spilled] = [new Map(), 0, true]
    for (let part = 0; part < PARTS; part++) yield appendTo(`${this.#path}.${part}`, frame(JSON.stringify(parts[part])))
  }

  /** Hands over each key once, and takes a step whenever `take` returns true. */
  *finish(take: (key: string, value: Value) => boolean): Generator<void> {
    if (!this.#spilled) {
      let rows = 0
      for (const [key, value] of this.#values) if (take(key, value) || ++rows % 4000 === 0) yield
      return
    }
    yield* this.spill()
    for (let part = 0; part < PARTS; part++) {
      const path = `${this.#path}.${part}`
      const merger = new Merger(path, this.#merge, this.#maxBytes)
      yield* reading(path, (file) => unframe(file, (rows) => merger.#addAll(JSON.parse(rows) as [string, Value][])))
      removeQuietly(path)
      yield* merger.finish(take)
    }
  }

  *#addAll(rows: [string, Value][]): Generator<void> {
    for (const [key, value] of rows) this.add(key, value)
    if (this.full) yield* this.spill()
  }

  /** The seed differs at each level, or a file's keys would all fall into one part again. */
  #partOf(key: string): number {
    let hash = this.#seed
    for (let i = 0; i < key.length; i++) {
      hash = Math.imul(hash ^ key.charCodeAt(i), 0x9e3779b1)
      hash ^= hash >>> 15
    }
    return (hash >>> 0) % PARTS
  }
}
