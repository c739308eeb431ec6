import { MIB } from '../../base/heap.js'
import { Ledger } from './ledger.js'
import { capacityOf, decisionOf } from './rule.js'
import { Kind, type Step } from './step.js'
import type { Decision } from './types.js'
import { windowEnd } from './windows.js'

const MAX_BYTES = 16 * MIB
/** What `fallback: 'deny'` tells callers, since nobody knows when the store will be back. */
const OUTAGE_RETRY_MS = 1000

/** Decides what the store could not. It knows nothing of what the store has admitted, and never tells the store. */
export class Fallback {
  readonly #ledger = new Ledger(MAX_BYTES, 'forget')

  decide(step: Step, date: number): Decision {
    const decision = step.rule.fallback === 'local' ? this.#count(step, date) : withoutCounting(step, date)
    decision.degraded = true
    return decision
  }

  #count(step: Step, date: number): Decision {
    const { ok, free, endsInMs } = this.#ledger.apply(step, date)!
    return decisionOf(step.rule, step.limit, step.units, ok, free, date, endsInMs)
  }
}

function withoutCounting({ kind, rule, limit, units }: Step, date: number): Decision {
  const capacity = capacityOf(rule, limit)
  const allowed = rule.fallback === 'allow' && units <= capacity
  const free = rule.fallback === 'deny' ? 0 : capacity - (allowed && kind === Kind.TAKE ? units : 0)
  const decision = decisionOf(rule, limit, units, allowed, free, date, windowEnd(rule, date) - date)
  if (!allowed && units <= capacity) decision.retryAfterMs = OUTAGE_RETRY_MS
  return decision
}
