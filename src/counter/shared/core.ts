import { lookUp } from '../../base/int-table.js'
import { outOfLine } from '../../base/out-of-line.js'
import { CELLS_PER_PAGE, COUNT, NO_CELL, pageStart } from './layout.js'

/**
 * The loops that the native core runs faster. A single add is not among them: a native call costs more
 * than all of it.
 */
export interface Core {
  /** Looks each id up in the slots of an `IntTable`, and writes its cell or `NO_CELL`. Returns how many have none. */
  findCells(slots: Int32Array, ids: Int32Array, cells: Int32Array): number
  /**
   * Adds `deltas[i]` to `cells[i]`, or the only delta to every cell, stopping before a total would leave
   * 32 bits. Returns how many it did.
   */
  addToCells(words: Int32Array, cells: Int32Array, deltas: Int32Array): number
  /** Lists, by ordinal, the published cells of `pages` whose totals are not as `seen`. Returns how many. */
  findChanged(words: Int32Array, seen: Int32Array, pages: Int32Array, changed: Int32Array): number
}

/**
 * Node 24's middle compiler inlines a loop into its caller, where it runs five times as slowly until the caller
 * has been called some thousands of times. So the loops of a bulk add stay out of line.
 */
export const typeScriptCore: Core = {
  findCells: outOfLine((slots, ids, cells) => {
    let missing = 0
    for (let i = 0; i < ids.length; i++) {
      const cell = lookUp(slots, ids[i])
      cells[i] = cell
      if (cell === NO_CELL) missing++
    }
    return missing
  }),

  addToCells: outOfLine((words, cells, deltas) => {
    const stride = deltas.length === 1 ? 0 : 1
    for (let i = 0; i < cells.length; i++) {
      const total = words[cells[i]] + deltas[i * stride]
      if ((total | 0) !== total) return i
      words[cells[i]] = total
    }
    return cells.length
  }),

  findChanged(words, seen, pages, changed) {
    let found = 0
    for (const page of pages) {
      const start = pageStart(page)
      const first = page * CELLS_PER_PAGE
      // Pairs with the store that publishes a cell: its tag and label are visible from here on.
      const count = Atomics.load(words, start + COUNT)
      for (let i = 0; i < count; i++) if (words[start + i] !== seen[first + i]) changed[found++] = first + i
    }
    return found
  },
}
