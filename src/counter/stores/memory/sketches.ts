import type { Clock } from '../../../base/clock.js'
import { markOf, Sketch } from '../../shared/sketch.js'
import { BUCKET_INDEX } from '../members.js'
import type { AddMembers } from '../operations.js'
import type { SketchKey, SketchStore } from '../store.js'
import { MemoryKeys } from './keys.js'

/** The embedded store's distinct counts: the twin of redis/lua/members.lua. Their keys lie apart from the counters'. */
export class MemorySketches implements SketchStore {
  readonly #clock: Clock
  readonly #data: MemoryKeys

  constructor(clock: Clock) {
    this.#clock = clock
    this.#data = new MemoryKeys(clock)
  }

  add({ key, stride, members, buckets }: AddMembers, keys: string[]): void {
    members.forEach((list, i) => {
      if (list.length === 0) return
      const [total, index, ...others] = keys.slice(key - 1 + i * stride, key - 1 + (i + 1) * stride)
      const marks = list.map(markOf)
      this.#mark(total, marks)
      buckets.forEach(([name, expireAtMs], b) => {
        if (this.#mark(others[b], marks)) this.#list(index, name, others[b], expireAtMs)
      })
    })
  }

  remove(total: string, index: string): void {
    for (const name of this.#data.get<Map<string, true>>(index)?.keys() ?? []) this.#data.delete(beside(index, name))
    this.#data.delete(index)
    this.#data.delete(total)
  }

  async count(keys: Iterable<SketchKey>): Promise<number> {
    const union = new Sketch()
    await this.#clock.inSlices(this.#merge(keys, union))
    return union.count()
  }

  async hashesAlike(): Promise<boolean> {
    return true
  }

  close(): void {
    this.#data.close()
  }

  *#merge(keys: Iterable<SketchKey>, union: Sketch): Generator<void> {
    for (const { key } of keys) {
      const sketch = this.#data.get<Sketch>(key)
      if (sketch) union.merge(sketch)
      yield
    }
  }

  /** Returns whether the key is new. */
  #mark(key: string, marks: number[]): boolean {
    const known = this.#data.get<Sketch>(key)
    const sketch = known ?? this.#data.set(key, new Sketch())
    for (const mark of marks) sketch.add(mark)
    return !known
  }

  #list(index: string, name: string, bucket: string, expireAtMs: number): void {
    const data = this.#data
    const lastsUntil = data.get(index) ? (data.expiryOf(index) ?? Infinity) : 0
    const names = data.map<true>(index)
    for (const listed of names.keys()) if (!data.get(beside(index, listed))) names.delete(listed)
    names.set(name, true)
    if (expireAtMs) data.expireAt(bucket, expireAtMs)
    data.expireAt(index, Math.max(lastsUntil, expireAtMs || Infinity))
  }
}

function beside(index: string, name: string): string {
  return index.slice(0, -BUCKET_INDEX.length) + name
}
