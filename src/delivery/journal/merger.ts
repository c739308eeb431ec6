import { dirname } from 'node:path'
import { appendTo, reading, removeQuietly } from '../shared/disk.js'
import type { Machine } from '../shared/folder.js'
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
  readonly #machine: Machine
  readonly #path: string
  readonly #merge: (earlier: Value, later: Value) => Value
  readonly #maxBytes: number
  readonly #seed: number
  #values = new Map<string, Value>()
  #bytes = 0
  #spilled = false

  /** Its files' names begin with `path`, and none may exist. */
  constructor(
    machine: Machine,
    path: string,
    merge: (earlier: Value, later: Value) => Value,
    maxBytes: number = MAX_BYTES,
  ) {
    this.#machine = machine
    this.#seed = Math.floor(machine.clock.random() * 2 ** 31)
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
    const { disk } = this.#machine
    disk.makeFolder(dirname(this.#path))
    for (let part = 0; part < PARTS; part++)
      yield appendTo(disk, `${this.#path}.${part}`, frame(JSON.stringify(parts[part])))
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
      const merger = new Merger(this.#machine, path, this.#merge, this.#maxBytes)
      for (const found of reading(this.#machine.disk, path, unframe)) {
        for (const [key, value] of JSON.parse(found?.payload ?? '[]') as [string, Value][]) merger.add(key, value)
        yield* merger.full ? merger.spill() : [undefined]
      }
      removeQuietly(this.#machine.disk, path)
      yield* merger.finish(take)
    }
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
