import { type Delta, parseDelta, plus } from './count.js'

/** What travels to a store under one id: a counter's amount, or all columns of a meter's row. */
export type Count = Delta | Tally

/** Undefined for a column that no add has named. */
export type Values = readonly (Delta | undefined)[]

const TEXT = /^(-?\d{1,15})\/(\d\d?)\/([-\d,]{0,2500})$/

/**
 * What some adds to one row of a meter come to. It is one value from the drain to the statement, so nothing on the way can
 * part an add's columns: a batch, a journal and a hand-back have the whole of it or nothing.
 */
export class Tally {
  readonly adds: number
  /** So many of the values are sums, in units of their last decimal place. The others are maxima, as `toMaximum` has them. */
  readonly sums: number
  readonly values: Values

  constructor(adds: number, sums: number, values: Values) {
    this.adds = adds
    this.sums = sums
    this.values = values
  }

  /** Reads what `toString` wrote. Undefined for any other text. */
  static parse(text: string): Tally | undefined {
    const [, adds, sums, list] = TEXT.exec(text) ?? []
    const texts = list?.split(',') ?? []
    const values = texts.map(parseDelta)
    const isWhole = Number(sums) <= values.length && values.every((value, i) => value !== undefined || texts[i] === '')
    return isWhole ? new Tally(Number(adds), Number(sums), values) : undefined
  }

  plus(other: Tally): Tally {
    const values = this.values.map((value, i) => {
      const more = other.values[i]
      if (value === undefined || more === undefined) return value ?? more
      return i < this.sums ? plus(value, more) : more > value ? more : value
    })
    return new Tally(this.adds + other.adds, this.sums, values)
  }

  /** A maximum cannot be taken back, and need not be, since it does no harm to store one twice. */
  negated(): Tally {
    const values = this.values.map((value, i) => (value && i < this.sums ? -value : value))
    return new Tally(-this.adds, this.sums, values)
  }

  /** Its size, wherever counts are added up for a figure or a message. */
  valueOf(): number {
    return this.adds
  }

  /** As in '3/2/812,,40'. Journals and the table of refused amounts store this. */
  toString(): string {
    return `${this.adds}/${this.sums}/${this.values.join()}`
  }
}

/** For two counts of one counter or meter. A 0 stands for a count that has left its batch. */
export function merge(a: Count, b: Count): Count {
  if (typeof a !== 'object') return typeof b === 'object' ? b : plus(a, b)
  return typeof b === 'object' ? a.plus(b) : a
}

export function negate(count: Count): Count {
  return typeof count === 'object' ? count.negated() : -count
}

/** Twice the value, plus 1 for a Date. That keeps the order, and lets a report give the value back as it came. */
export function toMaximum(value: number, isDate: boolean): Delta {
  return plus(plus(value, value), isDate ? 1 : 0)
}

export function fromMaximum(maximum: Delta): [value: number, isDate: boolean] {
  if (typeof maximum === 'bigint') return [Number(maximum >> 1n), (maximum & 1n) === 1n]
  return [Math.floor(maximum / 2), maximum % 2 !== 0]
}
