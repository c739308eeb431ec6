import { type Allocator, fixedBuffer } from '../../base/allocator.js'
import { hash16 } from '../../base/hash.js'
import type { Rule } from './rule.js'

/**
 * Tells any thread whether this process may hold units of an id, which the store would count as spent. It is a count of
 * leases for each hash, and only the service thread writes it. Ids that share a hash cost each other a crossing.
 */
export class LeasedIds {
  readonly #counts: Uint16Array

  static allocate(buffer: Allocator = fixedBuffer): SharedArrayBuffer {
    return buffer(2 ** 16 * Uint16Array.BYTES_PER_ELEMENT)
  }

  constructor(memory: SharedArrayBuffer) {
    this.#counts = new Uint16Array(memory)
  }

  mayHave(rule: Rule, id: string): boolean {
    return rule.lease && Atomics.load(this.#counts, indexOf(rule, id)) > 0
  }

  add(rule: Rule, id: string): void {
    Atomics.add(this.#counts, indexOf(rule, id), 1)
  }

  delete(rule: Rule, id: string): void {
    Atomics.sub(this.#counts, indexOf(rule, id), 1)
  }
}

function indexOf({ name }: Rule, id: string): number {
  return hash16(id, 0) ^ hash16(name, 1)
}
