/** Where a list lies in its buffer: `used` and `offsets` in 32-bit words, the text in bytes. */
export interface ListLayout {
  /** How many bytes of text are taken. */
  used: number
  /** For each of `capacity` definitions, the byte at which its text starts, or 0. */
  offsets: number
  capacity: number
  textStart: number
  textEnd: number
}

/**
 * Named definitions in shared memory, as JSON in a list that only grows. It lets any thread learn how another has
 * defined a name without waiting for the port. A thread that is terminated while it adds one wastes some bytes.
 */
export class DefinitionList<T extends { name: string }> {
  readonly #words: Int32Array
  readonly #bytes: Buffer
  readonly #layout: ListLayout
  readonly #known: T[] = []
  /** Where the text of each of those starts. */
  readonly #starts: number[] = []
  readonly #places = new Map<string, number>()

  /** For a list with a buffer of its own, which has `textEnd` bytes. */
  static layoutFor(capacity: number, bytesEach: number): ListLayout {
    const textStart = (1 + capacity) * Int32Array.BYTES_PER_ELEMENT
    return { used: 0, offsets: 1, capacity, textStart, textEnd: textStart + capacity * bytesEach }
  }

  constructor(buffer: ArrayBufferLike, layout: ListLayout) {
    this.#words = new Int32Array(buffer)
    this.#bytes = Buffer.from(buffer)
    this.#layout = layout
  }

  /** Every definition so far, in the same order on every thread. */
  all(): readonly T[] {
    while (this.#known.length < this.#layout.capacity) {
      // Pairs with the swap in `define`: the text is whole.
      const start = Atomics.load(this.#words, this.#layout.offsets + this.#known.length)
      if (start === 0) break
      const place = this.#known.length
      this.#places.set(this.#read(place, start).name, place)
    }
    return this.#known
  }

  /** Unlike `all`, it sees what another thread has amended. */
  current(place: number): T {
    this.all()
    const start = Atomics.load(this.#words, this.#layout.offsets + place)
    return start === this.#starts[place] ? this.#known[place] : this.#read(place, start)
  }

  /** Replaces a definition, under the same name. Other threads keep the old one if there is no room for the text. */
  amend(place: number, definition: T): void {
    const start = this.#write(definition)
    this.#known[place] = definition
    if (start !== undefined) Atomics.store(this.#words, this.#layout.offsets + place, (this.#starts[place] = start))
  }

  find(name: string): T | undefined {
    return this.all()[this.#places.get(name) ?? -1]
  }

  /**
   * The place in `all` of the name's first definition, which is this one if it had none. Undefined if there is no
   * room for it. `check` may refuse it, given those before it.
   */
  define(definition: T, check?: (others: readonly T[]) => void): number | undefined {
    const { offsets, capacity } = this.#layout
    for (let start; !this.find(definition.name);) {
      check?.(this.#known)
      if (this.#known.length === capacity) return undefined
      start ??= this.#write(definition)
      if (start === undefined) return undefined
      // It fails if another thread has added one meanwhile, and the list needs a new look.
      Atomics.compareExchange(this.#words, offsets + this.#known.length, 0, start)
    }
    return this.#places.get(definition.name)
  }

  #read(place: number, start: number): T {
    this.#starts[place] = start
    return (this.#known[place] = JSON.parse(this.#bytes.toString('utf8', start, this.#bytes.indexOf(0, start))) as T)
  }

  /** Returns where the text starts, or undefined if there is no room. */
  #write(definition: T): number | undefined {
    const { used, textStart, textEnd } = this.#layout
    const text = Buffer.from(`${JSON.stringify(definition)}\0`)
    if (textStart + this.#words[used] + text.length > textEnd) return undefined
    const start = textStart + Atomics.add(this.#words, used, text.length)
    if (start + text.length > textEnd) return undefined
    this.#bytes.set(text, start)
    return start
  }
}
