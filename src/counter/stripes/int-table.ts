import { NO_CELL } from './layout.js'

/** A private copy, for the reason given in cells.ts. */
const noCell = NO_CELL
/** 2^32 over the golden ratio. Multiplying by it spreads consecutive ids evenly over the top bits. */
const GOLDEN = 0x9e3779b1 | 0
const FIRST_SLOTS = 64
/** A table this small fits a cache even when sparse, and a collision costs a mispredicted branch. */
const SPARSE_UP_TO = 32_768
const RECENT_SLOTS = 16_384

const recentSlotOf = (id: number): number => (id & (RECENT_SLOTS - 1)) << 1
const shiftOf = (slots: Int32Array): number => Math.clz32(slots.length) + 1

/** The slot that holds `id`, or the empty one where it belongs. native/src/bulk.rs searches in the same way. */
function slotOf(slots: Int32Array, shift: number, id: number): number {
  let at = (Math.imul(id, GOLDEN) >>> shift) & ~1
  while (slots[at] !== id && slots[at + 1] !== noCell) at = (at + 2) & (slots.length - 1)
  return at
}

export function findCell(slots: Int32Array, id: number): number {
  return slots[slotOf(slots, shiftOf(slots), id) + 1]
}

/**
 * The cells of 32-bit ids, by open addressing, behind a direct-mapped cache. The cache never moves or grows,
 * so a hit compiles to two loads, and ids that are neighbours share a cache line. It is why an integer id
 * costs little more than a bound handle in the incr benchmark.
 */
export class IntTable {
  /** Pairs of id and cell; a power of two long, and never more than half full. */
  slots: Int32Array = new Int32Array(FIRST_SLOTS * 2)
  /** Pairs of id and cell, at the id's low bits. Zeroes say, rightly, that id 0 has no cell. */
  readonly #recent = new Int32Array(RECENT_SLOTS * 2)
  #shift = shiftOf(this.slots)
  #size = 0

  get(id: number): number {
    const at = recentSlotOf(id)
    if (this.#recent[at] !== id) this.#remember(id, this.slots[slotOf(this.slots, this.#shift, id) + 1])
    return this.#recent[at + 1]
  }

  set(id: number, cell: number): void {
    this.#remember(id, cell)
    this.#put(id, cell)
    if (this.#size * (this.#size > SPARSE_UP_TO ? 4 : 8) <= this.slots.length) return
    const old = this.slots
    this.#restart(old.length)
    for (let at = 0; at < old.length; at += 2) if (old[at + 1] !== noCell) this.#put(old[at], old[at + 1])
  }

  clear(): void {
    // Memory that was never written to takes no room.
    if (this.#size > 0) this.#recent.fill(0)
    this.#restart(FIRST_SLOTS)
  }

  #remember(id: number, cell: number): void {
    const at = recentSlotOf(id)
    this.#recent[at] = id
    this.#recent[at + 1] = cell
  }

  #restart(slotCount: number): void {
    this.slots = new Int32Array(slotCount * 2)
    this.#shift = shiftOf(this.slots)
    this.#size = 0
  }

  #put(id: number, cell: number): void {
    const { slots } = this
    const at = slotOf(slots, this.#shift, id)
    if (slots[at + 1] === noCell) this.#size++
    slots[at] = id
    slots[at + 1] = cell
  }
}
