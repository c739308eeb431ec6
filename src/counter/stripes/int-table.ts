import { NO_CELL } from './layout.js'

/** 2^32 over the golden ratio. Multiplying by it spreads consecutive ids evenly over the top bits. */
const GOLDEN = 0x9e3779b1 | 0
const FIRST_SLOTS = 64
/** A table this small fits a cache even when sparse, and a collision costs a mispredicted branch. */
const SPARSE_UP_TO = 32_768

/** Where the search for `id` begins. native/src/bulk.rs has the same rule. */
function homeOf(slots: Int32Array, id: number): number {
  return (Math.imul(id, GOLDEN) >>> (Math.clz32(slots.length) + 1)) & ~1
}

export function findCell(slots: Int32Array, id: number): number {
  let at = homeOf(slots, id)
  while (slots[at] !== id && slots[at + 1] !== NO_CELL) at = (at + 2) & (slots.length - 1)
  return slots[at + 1]
}

/** The cells of 32-bit ids, by open addressing. It is why an integer id beats a `Map` in the incr benchmark. */
export class IntTable {
  /** Pairs of id and cell; a power of two long, and never more than half full. */
  slots: Int32Array = new Int32Array(FIRST_SLOTS * 2)
  #size = 0

  set(id: number, cell: number): void {
    if (put(this.slots, id, cell)) this.#size++
    if (this.#size * (this.#size > SPARSE_UP_TO ? 4 : 8) <= this.slots.length) return
    const old = this.slots
    this.slots = new Int32Array(old.length * 2)
    for (let at = 0; at < old.length; at += 2) if (old[at + 1] !== NO_CELL) put(this.slots, old[at], old[at + 1])
  }

  clear(): void {
    this.slots = new Int32Array(FIRST_SLOTS * 2)
    this.#size = 0
  }
}

/** Returns whether the id is new. */
function put(slots: Int32Array, id: number, cell: number): boolean {
  let at = homeOf(slots, id)
  while (slots[at] !== id && slots[at + 1] !== NO_CELL) at = (at + 2) & (slots.length - 1)
  const isNew = slots[at + 1] === NO_CELL
  slots[at] = id
  slots[at + 1] = cell
  return isNew
}
