import { type Id, idText } from '../../base/id.js'
import type { SqlMeter } from '../../base/meter-rows.js'
import { outOfLine } from '../../base/out-of-line.js'
import { GATE, Gate, LABEL, LABEL_LENGTH_BITS, PAGE_BYTES } from '../shared/layout.js'
import { CROWDED, HEAD_BYTES } from '../shared/row-cell.js'
import { KeyTree, ROOT } from './key-tree.js'
import type { Given, MeterInput, Period } from './meter-input.js'
import type { Stripe } from './stripe.js'

// As in cells.ts, the hot path names only this module's own constants.
const gate = GATE
const open = Gate.OPEN
const crowded = CROWDED
const label = LABEL
const labelBits = LABEL_LENGTH_BITS
const pageMask = -PAGE_BYTES
const headBytes = HEAD_BYTES
const MAX_ADDS = 2 ** 31 - 1
/** Below this, a product with a power of ten is within 0.01 of what the number's own digits give. */
const SURE_UNITS = 1e13
/** The most that a new row takes in the tree for each part of its key. */
const BRANCH_BYTES = 128

/**
 * One meter's cells in one thread's stripe, and its hot path. An add to a row that has a cell builds no key and makes
 * no object. Whatever is unusual, bad input included, misses that path and is sorted out by `#addSlowly`.
 */
export class RowCells {
  readonly #stripe: Stripe
  readonly #index: number
  readonly #input: MeterInput
  readonly #words: Int32Array
  readonly #floats: Float64Array
  readonly #key: string[]
  readonly #columns: string[]
  /** For each sum, the units in 1. */
  readonly #scales: Float64Array
  /** The values of the add under way, with NaN for a column that it leaves out. */
  readonly #given: Float64Array
  /** By the label of a period, then by each part of a key. Its leaves are cells. */
  readonly #tree: KeyTree
  /** The period of the latest add, and its branch of the tree. */
  #period: Period | undefined
  #rows = 0
  /** Shows whether a getter of the caller's has made an add of its own, which overwrites `#given`. */
  #turn = 0
  readonly #missed = outOfLine((period: Period, key: Given, values: Given) => this.#addSlowly(period, key, values))

  constructor(stripe: Stripe, index: number, meter: SqlMeter, input: MeterInput, random: number) {
    this.#tree = new KeyTree(random)
    this.#stripe = stripe
    this.#index = index
    this.#input = input
    this.#words = stripe.arena.words
    this.#floats = stripe.arena.floats
    this.#key = meter.key.map(interned)
    this.#columns = input.columns.map(interned)
    this.#scales = Float64Array.from(meter.decimals, (places) => Number(`1e${places}`))
    this.#given = new Float64Array(input.columns.length)
    stripe.onSeal(() => {
      this.#tree.clear()
      this.#rows = 0
    })
  }

  add(period: Period, key: Given, values: Given): void {
    const turn = (this.#turn = (this.#turn + 1) | 0)
    const cell = this.#read(values) ? this.#find(period, key) : 0
    if (cell === 0 || turn !== this.#turn || !this.#tryAdd(cell)) this.#missed(period, key, values)
  }

  /** 0 if the row has no cell. */
  #find(period: Period, key: Given): number {
    const names = this.#key
    const tree = this.#tree
    if (period !== this.#period || this.#rows === 0) {
      this.#period = period
      this.#rows = tree.get(ROOT, period.label)
    }
    let found = this.#rows
    let place = 0
    // The properties of an object that has them in the meter's order are read without a lookup by name.
    for (const name in key) {
      if (found === 0 || place === names.length) return 0
      if (name !== names[place] && !names.includes(name)) return 0
      found = tree.get(found, name === names[place] ? key[name] : key[names[place]])
      place++
    }
    return place === names.length && (place > 0 || key?.constructor === Object) ? found : 0
  }

  /** False unless they are a plain object of known columns with values that a float64 holds exactly. */
  #read(values: Given): boolean {
    const columns = this.#columns
    const scales = this.#scales
    const given = this.#given
    if (values?.constructor !== Object) return false
    for (let place = 0; place < given.length; place++) given[place] = NaN
    let next = 0
    for (const name in values) {
      const place = name === columns[next] ? next : columns.indexOf(name)
      const value = values[name]
      if (place < 0) return false
      if (value === undefined) continue
      next = place + 1
      if (typeof value === 'number' && place < scales.length) {
        const product = value * scales[place]
        const units = Math.round(product)
        // Near a half, only the number's own digits can say which way it rounds.
        const isSure = scales[place] === 1 ? units === product : Math.abs(units - product) < 0.49
        if (isSure && Math.abs(units) < SURE_UNITS) {
          given[place] = units
          continue
        }
      }
      const units = this.#input.valueOf(place, value)
      if (typeof units !== 'number') return false
      given[place] = units
    }
    return next > 0
  }

  /** False if the cell cannot take the values. See row-cell.ts for the protocol. */
  #tryAdd(cell: number): boolean {
    const words = this.#words
    const floats = this.#floats
    const given = this.#given
    const sums = this.#scales.length
    const width = given.length
    const head = ((cell * 4) & pageMask) + (words[cell + label] >>> labelBits) - headBytes
    const adds = words[cell]
    const drained = words[head >>> 2]
    if (adds === MAX_ADDS || drained === crowded) return false
    const from = (head >>> 3) - (adds & 1 ? width : 2 * width)
    const to = (head >>> 3) - (adds & 1 ? 2 * width : width)
    for (let i = 0; i < sums; i++) {
      const before = floats[from + i]
      const sum = Number.isNaN(before) ? given[i] : Number.isNaN(given[i]) ? before : before + given[i]
      if (Math.abs(sum) > Number.MAX_SAFE_INTEGER) return false
      floats[to + i] = sum
    }
    for (let i = sums; i < width; i++) {
      const before = drained === adds ? NaN : floats[from + i]
      floats[to + i] = before > given[i] || Number.isNaN(given[i]) ? before : given[i]
    }
    // Publishes the copy. After a mere store, the next add could overwrite the other copy before this was seen.
    Atomics.exchange(words, cell, adds + 1)
    if (words[gate] !== open) this.#stripe.decideLate(cell, 1)
    return true
  }

  #addSlowly(period: Period, key: Given, values: Given): void {
    const [stripe, input] = [this.#stripe, this.#input]
    const id = input.idOf(key, period)
    // Equal ObjectIds are different objects, so their cell is filed under their text.
    const path = [
      period.label,
      ...this.#key.map((name) => (typeof key[name] === 'object' ? idText(key[name] as Id) : key[name])),
    ]
    const tally = input.tallyOf(values)
    stripe.assertOpen()
    if (!tally) return
    if (tally.values.some((value) => typeof value === 'bigint')) return stripe.addTally(this.#index, id, tally)
    stripe.trim()
    tally.values.forEach((value, place) => (this.#given[place] = (value as number | undefined) ?? NaN))
    const last = path.pop()
    const known = this.#tree.get(
      path.reduce<number>((node, part) => node && this.#tree.get(node, part), ROOT),
      last,
    )
    if (known !== 0 && this.#tryAdd(known)) return
    const cell = stripe.openRow(this.#index, id, tally, path.length * BRANCH_BYTES)
    // Only now, so that adds which meet FULL leave nothing in the tree.
    this.#tree.set(
      path.reduce<number>((node, part) => this.#tree.branch(node, part), ROOT),
      last,
      cell,
    )
    this.#rows = 0
    this.#tryAdd(cell)
  }
}

/** The copy of a text that V8 uses for properties, which it can compare by address. */
function interned(name: string): string {
  return Object.keys({ [name]: 0 })[0]
}
