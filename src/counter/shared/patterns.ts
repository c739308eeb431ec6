import type { KeyOwner } from '../../base/count.js'
import { type Definition, keyAround } from './definition.js'

/** Definitions by what comes before and after the id, so that a match costs no more with thousands of them. */
export class Patterns {
  readonly #prefix: string
  readonly #byHead = new Map<string, { tailLengths: Set<number>; byTail: Map<string, Definition> }>()
  readonly #headLengths = new Set<number>()
  #size = 0

  constructor(prefix: string) {
    this.#prefix = prefix
  }

  /** Catches up with a list that only grows. */
  extend(definitions: readonly Definition[]): this {
    for (; this.#size < definitions.length; this.#size++) {
      if (definitions[this.#size].sql) continue
      const [head, tail] = keyAround(definitions[this.#size], this.#prefix)
      const tails = this.#byHead.get(head) ?? { tailLengths: new Set(), byTail: new Map() }
      tails.tailLengths.add(tail.length)
      tails.byTail.set(tail, definitions[this.#size])
      this.#byHead.set(head, tails)
      this.#headLengths.add(head.length)
    }
    return this
  }

  match(key: string): KeyOwner | undefined {
    for (const start of this.#headLengths) {
      const tails = this.#byHead.get(key.slice(0, start))
      if (!tails) continue
      for (const length of tails.tailLengths) {
        const end = key.length - length
        const found = end > start && tails.byTail.get(key.slice(end))
        if (found) return { counter: found.name, id: key.slice(start, end), expires: found.expireAfterMs !== undefined }
      }
    }
    return undefined
  }
}
