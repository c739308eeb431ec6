import { MIB } from '../../base/heap.js'
import { Ledger } from './ledger.js'
import { capacityOf, decisionOf } from './rule.js'
import { Kind, type Step, type Ticket } from './step.js'
import type { Decision } from './types.js'
import { windowEnd } from './windows.js'

const MAX_BYTES = 16 * MIB
/** What `fallback: 'deny'` tells callers, since nobody knows when the store will be back. */
const OUTAGE_RETRY_MS = 1000

export interface Verdict {
  decision: Decision
  ticket: Ticket | undefined
}

/** Decides what the store could not. It knows nothing of what the store has admitted, and never tells the store. */
export class Fallback {
  readonly #ledger = new Ledger(MAX_BYTES, 'forget')

  decide(step: Step, date: number): Verdict {
    const { kind, rule, limit, units } = step
    // The units of a take that the store admitted were never counted here.
    const counts = rule.fallback === 'local' && (kind !== Kind.RETURN || step.degraded)
    const outcome = counts ? this.#ledger.apply(step, date) : undefined
    const decision = outcome
      ? decisionOf(rule, limit, units, outcome.ok, outcome.free, date, outcome.endsInMs)
      : withoutCounting(step, date)
    decision.degraded = true
    return { decision, ticket: outcome }
  }
}

function withoutCounting(step: Step, date: number): Decision {
  const { kind, rule, limit, units } = step
  const capacity = capacityOf(rule, limit)
  const allowed = rule.fallback === 'allow' && units <= capacity
  const free = rule.fallback === 'deny' ? 0 : capacity - (allowed && kind === Kind.TAKE ? units : 0)
  const decision = decisionOf(rule, limit, units, allowed, free, date, windowEnd(step, date) - date)
  if (!allowed && units <= capacity) decision.retryAfterMs = OUTAGE_RETRY_MS
  return decision
}
