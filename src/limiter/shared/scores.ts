import { SEAT_COUNT } from '../../runtime/shared/control.js'
import type { Decision, LimiterStats } from './types.js'

/** A cache line for each seat. Only its thread writes it, and a later occupant goes on from there. */
const DOUBLES = 8
const ALLOWED = 0
const DENIED = 1
const DEGRADED = 2
const LOCAL = 3

/** One thread's count of its takes, where the service thread can read it however busy that thread is. */
export class Scores {
  declare private readonly counts: Float64Array

  static allocate(): SharedArrayBuffer {
    return new SharedArrayBuffer(SEAT_COUNT * DOUBLES * Float64Array.BYTES_PER_ELEMENT)
  }

  static sum(memory: SharedArrayBuffer): Omit<LimiterStats, 'leases'> {
    const counts = new Float64Array(memory)
    const sum = (field: number): number => {
      let total = 0
      for (let index = field; index < counts.length; index += DOUBLES) total += counts[index]
      return total
    }
    return { allowed: sum(ALLOWED), denied: sum(DENIED), degraded: sum(DEGRADED), local: sum(LOCAL) }
  }

  constructor(memory: SharedArrayBuffer, seat: number) {
    this.counts = new Float64Array(memory, seat * DOUBLES * Float64Array.BYTES_PER_ELEMENT, DOUBLES)
  }

  count(decision: Decision, local: boolean): Decision {
    this.counts[decision.allowed ? ALLOWED : DENIED]++
    if (local) this.counts[LOCAL]++
    else if (decision.degraded) this.counts[DEGRADED]++
    return decision
  }
}
