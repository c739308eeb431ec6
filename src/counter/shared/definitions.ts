import { HotlaneError } from '../../base/errors.js'
import type { Definition } from './definition.js'
import type { Labels } from './cell-reader.js'
import {
  DEFINITION_BYTES_USED,
  DEFINITION_OFFSETS,
  DEFINITIONS_START_BYTES,
  HEADER_BYTES,
  MAX_COUNTERS,
} from './layout.js'

/**
 * The counters' definitions, as a list in the arena's header that only grows. Being there, they let a
 * thread count without waiting for the port, and let recovery make sense of a dead process's cells.
 */
export class Definitions {
  readonly #arena: Labels
  readonly #known: Definition[] = []

  constructor(arena: Labels) {
    this.#arena = arena
  }

  /** Every definition so far. A counter's index is its place here. */
  all(): readonly Definition[] {
    const { words, bytes } = this.#arena
    while (this.#known.length < MAX_COUNTERS) {
      // Pairs with the swap in `append`: the text is whole.
      const start = Atomics.load(words, DEFINITION_OFFSETS + this.#known.length)
      if (start === 0) break
      this.#known.push(JSON.parse(bytes.toString('utf8', start, bytes.indexOf(0, start))) as Definition)
    }
    return this.#known
  }

  /** Adds to the list as `all` last returned it. False if another thread added first, and the list needs a new look. */
  append(definition: Definition): boolean {
    const { words, bytes } = this.#arena
    const index = this.#known.length
    const text = Buffer.from(`${JSON.stringify(definition)}\0`)
    const fits = (used: number): boolean => DEFINITIONS_START_BYTES + used + text.length <= HEADER_BYTES
    const room = index < MAX_COUNTERS && fits(words[DEFINITION_BYTES_USED])
    const used = room ? Atomics.add(words, DEFINITION_BYTES_USED, text.length) : Infinity
    if (!fits(used))
      throw new HotlaneError('FULL', `counter: no room for more than ${index} counters; put what varies in the id`)
    bytes.set(text, DEFINITIONS_START_BYTES + used)
    return Atomics.compareExchange(words, DEFINITION_OFFSETS + index, 0, DEFINITIONS_START_BYTES + used) === 0
  }
}
