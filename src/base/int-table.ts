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
  while (slots[at] !== id && slots[at + 1] !== 0) at = (at + 2) & (slots.length - 1)
  return at
}

/** `IntTable.get`, given only its slots. */
export function lookUp(slots: Int32Array, id: number): number {
  return slots[slotOf(slots, shiftOf(slots), id) + 1]
}

/** Maps 32-bit ids to numbers other than 0, by open addressing. It is several times as fast as a `Map`. */
export class IntTable {
  /** Pairs of id and value; a power of two long, and never more than half full. */
  slots: Int32Array = new Int32Array(FIRST_SLOTS * 2)
  size = 0
  #shift = shiftOf(this.slots)

  /** 0 if there is none. */
  get(id: number): number {
    return this.slots[slotOf(this.slots, this.#shift, id) + 1]
  }

  set(id: number, value: number): void {
    this.#put(id, value)
    if (this.size * (this.size > SPARSE_UP_TO ? 4 : 8) <= this.slots.length) return
    const old = this.slots
    this.#restart(old.length)
    for (let at = 0; at < old.length; at += 2) if (old[at + 1] !== 0) this.#put(old[at], old[at + 1])
  }

  clear(): void {
    this.#restart(FIRST_SLOTS)
  }

  #restart(slotCount: number): void {
    this.slots = new Int32Array(slotCount * 2)
    this.#shift = shiftOf(this.slots)
    this.size = 0
  }

  #put(id: number, value: number): void {
    const { slots } = this
    const at = slotOf(slots, this.#shift, id)
    if (slots[at + 1] === 0) this.size++
    slots[at] = id
    slots[at + 1] = value
  }
}

/**
 * The same behind a direct-mapped cache. That never moves or grows, so a hit compiles to two loads, and ids
 * that are neighbours share a cache line. It halves the cost of an integer id in the incr benchmark.
 */
export class CachedIntTable extends IntTable {
  /** Pairs of id and value, at the id's low bits. Zeroes say, rightly, that id 0 has none. */
  readonly #recent = new Int32Array(RECENT_SLOTS * 2)

  override get(id: number): number {
    const at = recentSlotOf(id)
    return this.#recent[at] === id ? this.#recent[at + 1] : this.#remember(id, super.get(id))
  }

  override set(id: number, value: number): void {
    super.set(id, this.#remember(id, value))
  }

  override clear(): void {
    // Memory that was never written to takes no room.
    if (this.size > 0) this.#recent.fill(0)
    super.clear()
  }

  #remember(id: number, value: number): number {
    const at = recentSlotOf(id)
    this.#recent[at] = id
    return (this.#recent[at + 1] = value)
  }
}
