import type { Tally } from '../../base/tally.js'
import type { Arena } from '../shared/arena.js'
import { cellAt, CELLS_PER_PAGE } from '../shared/layout.js'
import { CROWDED, drainedWordOf, gainOf } from '../shared/row-cell.js'

/** After so many reads that an add has overtaken, the writer is sent to a new cell. It can then make one more add at most. */
const PATIENCE = 8

/** The cells of meters' rows as the drain last saw them. For a row, this is what `Arena.seen` is for a total. */
export class DrainedRows {
  readonly #arena: Arena
  readonly #pages = new Map<number, Tally[]>()
  /** The cells with maxima that have been taken since the last `confirm`. */
  readonly #unconfirmed: number[] = []

  constructor(arena: Arena) {
    this.#arena = arena
  }

  at(ordinal: number): Tally | undefined {
    return this.#pages.get(Math.floor(ordinal / CELLS_PER_PAGE))?.[ordinal % CELLS_PER_PAGE]
  }

  /** What the row has gained, in whole adds. From now on that counts as seen. */
  take(ordinal: number): Tally {
    const [row, before] = [this.#read(cellAt(ordinal)), this.at(ordinal)]
    const page = Math.floor(ordinal / CELLS_PER_PAGE)
    if (!this.#pages.has(page)) this.#pages.set(page, [])
    this.#pages.get(page)![ordinal % CELLS_PER_PAGE] = row
    this.#arena.seen[ordinal] = row.adds
    if (row.sums < row.values.length) this.#unconfirmed.push(ordinal)
    return gainOf(row, before)
  }

  /** Lets the writers forget the maxima that were taken. The journal must have those by now. */
  confirm(): void {
    const arena = this.#arena
    for (const ordinal of this.#unconfirmed.splice(0)) {
      const word = drainedWordOf(arena.textStartOf(cellAt(ordinal)))
      if (arena.words[word] !== CROWDED) Atomics.store(arena.words, word, arena.seen[ordinal])
    }
  }

  forget(page: number): void {
    this.#pages.delete(page)
  }

  #read(cell: number): Tally {
    const arena = this.#arena
    const { words } = arena
    for (let reads = 1; ; reads++) {
      // Pairs with the store that publishes a copy.
      const adds = Atomics.load(words, cell)
      const row = arena.rowOf(cell, adds)
      // A plain load, or even an atomic one, could be done before those of the row.
      if (Atomics.compareExchange(words, cell, adds, adds) === adds) return row
      if (reads === PATIENCE) Atomics.store(words, drainedWordOf(arena.textStartOf(cell)), CROWDED)
    }
  }
}
