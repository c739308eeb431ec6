import type { Id } from '../../base/id.js'
import type { Ticket } from '../shared/step.js'
import type { Decision } from '../shared/types.js'

/** Where a take was charged. A thread's takes from one lease share one. */
export interface Charge {
  /** The limiter's channel. */
  owner: object
  given: Id
  id: string
  limit: number
  anchor: number | undefined
  perMs: number | undefined
  ticket: Ticket | undefined
  /** The fallback is the service thread's, unless even that was out of reach. */
  by: 'store' | 'fallback' | 'own fallback'
}

/** Returns its argument, so that a subclass adds its private fields to that object. With `extends`, V8 makes no other first. */
class Adopting extends null {
  constructor(decision: Decision) {
    return decision
  }
}

/**
 * What `settle` needs, in private fields of the decision itself. To its caller a decision stays a plain object, and no
 * copy has these fields. A WeakMap would do the same, at several times the cost of a take.
 */
export class Charged extends Adopting {
  /** Undefined once there is nothing to settle. */
  #charge: Charge | undefined
  readonly #cost: number

  static mark(decision: Decision, charge: Charge | undefined, cost: number): Decision {
    return new Charged(decision, charge, cost) as unknown as Decision
  }

  static is(value: unknown): value is Charged {
    return typeof value === 'object' && value !== null && #cost in value
  }

  static chargeOf(decision: Charged): Charge | undefined {
    return decision.#charge
  }

  /** Leaves nothing to settle, and returns the cost that was charged. */
  static close(decision: Charged): number {
    decision.#charge = undefined
    return decision.#cost
  }

  private constructor(decision: Decision, charge: Charge | undefined, cost: number) {
    super(decision)
    this.#charge = charge
    this.#cost = cost
  }
}
