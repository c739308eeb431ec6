import { checkInteger } from '../../input/check.js'
import type { Id } from '../../input/id.js'
import { findCell, IntTable } from './int-table.js'
import { GATE, Gate, NO_CELL } from './layout.js'
import type { Stripe } from './stripe.js'

/** Checks an id, and returns it as text. */
export type IdCheck = (argument: string, id: unknown) => string

export function isInt32(value: unknown): value is number {
  return typeof value === 'number' && (value | 0) === value
}

/**
 * One counter's cells in one thread's stripe, and the hot path itself.
 *
 * A cell has one writer, and an aligned store cannot tear, so an add needs no atomic instruction. Whatever
 * is unusual, bad input included, misses the fast path and is sorted out by `addSlowly`.
 */
export class Cells {
  readonly stripe: Stripe
  readonly words: Int32Array
  readonly integers = new IntTable()
  readonly checkId: IdCheck
  readonly #others = new Map<unknown, number>()
  readonly #counter: number

  constructor(stripe: Stripe, counter: number, checkId: IdCheck) {
    this.stripe = stripe
    this.words = stripe.arena.words
    this.checkId = checkId
    this.#counter = counter
    stripe.onSeal(() => {
      this.integers.clear()
      this.#others.clear()
    })
  }

  find(id: unknown): number {
    return isInt32(id) ? findCell(this.integers.slots, id) : (this.#others.get(id) ?? NO_CELL)
  }

  /** False if the cell cannot take `by`, or `by` is no 32-bit integer. */
  tryAdd(cell: number, by: unknown): boolean {
    if (!isInt32(by)) return false
    const { words } = this
    const total = words[cell] + by
    if ((total | 0) !== total) return false
    words[cell] = total
    if (words[GATE] !== Gate.OPEN) this.stripe.settleLate(cell, by)
    return true
  }

  addSlowly(id: Id, by: number): void {
    const label = this.labelOf('id', id)
    if (!isInt32(by)) checkInteger('by', by)
    this.stripe.assertOpen()
    this.stripe.trim()
    if (!isInt32(by)) return void this.tryAdd(this.openWeighted(label, by), 1)
    const cell = this.find(id)
    // A sum that would not fit starts a new cell, so cells never wrap.
    if (cell === NO_CELL || !this.tryAdd(cell, by)) this.tryAdd(this.open(id, label), by)
  }

  /** Checks an id, and returns it as a cell holds it. */
  labelOf(argument: string, id: unknown): number | string {
    return isInt32(id) ? id : this.checkId(argument, id)
  }

  /** Opens the cell that `find` returns from now on. */
  open(id: Id, label: number | string): number {
    const cell = this.stripe.open(this.#counter, label)
    if (isInt32(id)) this.integers.set(id, cell)
    else this.#others.set(id, cell)
    return cell
  }

  /** Opens a cell to which adding 1 counts `weight`. */
  openWeighted(label: number | string, weight: number): number {
    return this.stripe.open(this.#counter, label, weight)
  }
}

/** An id that remembers its cell. */
export class BoundId {
  readonly #cells: Cells
  readonly #stripe: Stripe
  readonly #id: Id
  #cell = NO_CELL
  /** The stripe's epoch while `#cell` is good. */
  #epoch = -1

  constructor(cells: Cells, id: Id) {
    this.#cells = cells
    this.#stripe = cells.stripe
    this.#id = id
  }

  incr(by: number = 1): void {
    if (this.#epoch !== this.#stripe.epoch || !this.#cells.tryAdd(this.#cell, by)) this.#incrSlowly(by)
  }

  #incrSlowly(by: number): void {
    this.#cells.addSlowly(this.#id, by)
    this.#cell = this.#cells.find(this.#id)
    this.#epoch = this.#cell === NO_CELL ? -1 : this.#stripe.epoch
  }
}
