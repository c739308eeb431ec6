export const ROOT = 1
const FIRST_SLOTS = 64
/** A slot is a parent, a code and a child. Its fourth word keeps it within one cache line. */
const SLOT_WORDS = 4

/**
 * A tree whose edges are the parts of keys, in one hash table. A node is a positive integer, and 0 is none. With nested Maps, the
 * add in the meters' benchmark spends most of its time on the way from one Map to the next.
 */
export class KeyTree {
  /** A number for each part that is no 32-bit integer. */
  readonly #codes = new Map<unknown, number>()
  readonly #seed: number
  #slots = new Int32Array(FIRST_SLOTS * SLOT_WORDS)
  #edges = 0

  /** `random` is from 0 to 1, and keeps callers from choosing keys that collide. */
  constructor(random: number) {
    this.#seed = (random * 2 ** 30) | 0
  }

  get(parent: number, part: unknown): number {
    const slots = this.#slots
    if (typeof part === 'number' && (part | 0) === part) return slots[this.#slotOf(parent, part | 0) + 2]
    const code = this.#codes.get(part)
    // The sign keeps a code apart from the integer that it equals.
    return code === undefined ? 0 : slots[this.#slotOf(-parent, code) + 2]
  }

  set(parent: number, part: unknown, child: number): void {
    const isInteger = typeof part === 'number' && (part | 0) === part
    if (!isInteger && !this.#codes.has(part)) this.#codes.set(part, this.#codes.size)
    if (++this.#edges * 2 * SLOT_WORDS > this.#slots.length) this.#grow()
    if (isInteger) this.#put(parent, part, child)
    else this.#put(-parent, this.#codes.get(part)!, child)
  }

  /** The child of that node for this part, which is made if there is none. */
  branch(parent: number, part: unknown): number {
    if (this.get(parent, part) === 0) this.set(parent, part, ROOT + 1 + this.#edges)
    return this.get(parent, part)
  }

  clear(): void {
    this.#codes.clear()
    this.#slots = new Int32Array(FIRST_SLOTS * SLOT_WORDS)
    this.#edges = 0
  }

  /** Where the edge is, or else an empty slot for it. */
  #slotOf(parent: number, code: number): number {
    const slots = this.#slots
    const mask = slots.length - SLOT_WORDS
    let hash = Math.imul(Math.imul(parent, 0x85ebca6b) ^ code ^ this.#seed, 0x9e3779b1)
    hash = Math.imul(hash ^ (hash >>> 15), 0x2c1b3c6d)
    let at = (hash ^ (hash >>> 13)) & mask
    while (slots[at] !== 0 && (slots[at] !== parent || slots[at + 1] !== code)) at = (at + SLOT_WORDS) & mask
    return at
  }

  #put(parent: number, code: number, child: number): void {
    const at = this.#slotOf(parent, code)
    this.#slots[at] = parent
    this.#slots[at + 1] = code
    this.#slots[at + 2] = child
  }

  #grow(): void {
    const old = this.#slots
    this.#slots = new Int32Array(2 * old.length)
    for (let at = 0; at < old.length; at += SLOT_WORDS) if (old[at] !== 0) this.#put(old[at], old[at + 1], old[at + 2])
  }
}
