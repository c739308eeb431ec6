import { checkInteger } from '../../base/check.js'
import { type Cells, isInt32 } from './cells.js'

/** The cells of `incrAt`: one for each minute and id. The drain takes their minute from them, not from its clock. */
export class DatedCells {
  readonly #cells: Cells
  readonly #counter: number
  readonly #byMinute = new Map<number, Map<number | string, number>>()

  constructor(cells: Cells, counter: number) {
    this.#cells = cells
    this.#counter = counter
    cells.stripe.onSeal(() => this.#byMinute.clear())
  }

  add(minute: number, id: unknown, by: number): void {
    const cells = this.#cells
    const { stripe } = cells
    const label = cells.labelOf(id)
    const known = this.#byMinute.get(minute)?.get(label)
    if (known !== undefined && cells.tryAdd(known, by)) return
    checkInteger('by', by)
    stripe.assertOpen()
    stripe.trim()
    if (!isInt32(by)) return void cells.tryAdd(stripe.open(this.#counter, label, by, minute), 1)
    const cell = stripe.open(this.#counter, label, undefined, minute)
    this.#byMinute.set(minute, (this.#byMinute.get(minute) ?? new Map<number | string, number>()).set(label, cell))
    cells.tryAdd(cell, by)
  }
}
