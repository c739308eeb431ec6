import { type Allocator, fixedBuffer } from '../../base/allocator.js'
import { MAX_NAMES } from '../../base/figures-by-name.js'
import { SEAT_COUNT } from '../../runtime/shared/control.js'
import type { Decision, LimiterStats } from './types.js'

/** A row is a cache line. Only one seat's thread writes it, and a later occupant goes on from there. */
const DOUBLES = 8
const ALLOWED = 0
const DENIED = 1
const DEGRADED = 2
const LOCAL = 3
/** Each of these is claimed for one seat and limiter. After them each seat has a row for takes that have no other. */
const NAMED_ROWS = 8192
/** After the rows, a word for each named one: 0 while it is free, and then `1 + rule * SEAT_COUNT + seat` for good. */
const OWNERS_START = (NAMED_ROWS + SEAT_COUNT) * DOUBLES * Float64Array.BYTES_PER_ELEMENT

/** One thread's count of one limiter's takes, where the service thread can read it however busy that thread is. */
export class Scores {
  declare private readonly counts: Float64Array

  static allocate(buffer: Allocator = fixedBuffer): SharedArrayBuffer {
    return buffer(OWNERS_START + NAMED_ROWS * Int32Array.BYTES_PER_ELEMENT)
  }

  /** Adds every thread's takes to the figures of their rule, or of none if they found no row. */
  static sum(memory: SharedArrayBuffer, figuresOf: (rule: number | undefined) => LimiterStats): void {
    const counts = new Float64Array(memory, 0, (NAMED_ROWS + SEAT_COUNT) * DOUBLES)
    const owners = new Int32Array(memory, OWNERS_START)
    const add = (row: number, figures: LimiterStats): void => {
      figures.allowed += counts[row * DOUBLES + ALLOWED]
      figures.denied += counts[row * DOUBLES + DENIED]
      figures.degraded += counts[row * DOUBLES + DEGRADED]
      figures.local += counts[row * DOUBLES + LOCAL]
    }
    for (let row = 0; row < NAMED_ROWS && Atomics.load(owners, row) !== 0; row++) {
      add(row, figuresOf(Math.floor((owners[row] - 1) / SEAT_COUNT)))
    }
    const unnamed = figuresOf(undefined)
    for (let seat = 0; seat < SEAT_COUNT; seat++) add(NAMED_ROWS + seat, unnamed)
  }

  /** `rule` is a place in the list of rules. */
  constructor(memory: SharedArrayBuffer, seat: number, rule: number) {
    const named =
      rule < MAX_NAMES ? claim(new Int32Array(memory, OWNERS_START), 1 + rule * SEAT_COUNT + seat) : undefined
    this.counts = new Float64Array(
      memory,
      (named ?? NAMED_ROWS + seat) * DOUBLES * Float64Array.BYTES_PER_ELEMENT,
      DOUBLES,
    )
  }

  /** Without a branch, so that V8 still knows the decision's shape when it resolves a promise with it, and looks for no `then`. */
  countLocal(decision: Decision): Decision {
    this.counts[LOCAL]++
    this.counts[DENIED - Number(decision.allowed)]++
    return decision
  }

  count(decision: Decision, local: boolean): Decision {
    this.counts[decision.allowed ? ALLOWED : DENIED]++
    if (local) this.counts[LOCAL]++
    else if (decision.degraded) this.counts[DEGRADED]++
    return decision
  }
}

/** The row that has this owner, or else the first free one. So those in use come first. */
function claim(owners: Int32Array, owner: number): number | undefined {
  for (let row = 0; row < NAMED_ROWS; row++) {
    const found = Atomics.compareExchange(owners, row, 0, owner)
    if (found === 0 || found === owner) return row
  }
  return undefined
}
