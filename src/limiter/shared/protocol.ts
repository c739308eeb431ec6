import { type Allocator, fixedBuffer } from '../../base/allocator.js'
import { DefinitionList } from '../../base/definition-list.js'
import type { PlainError } from '../../base/errors.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { PlainDecision } from './decision.js'
import { LeasedIds } from './leased-ids.js'
import type { Rule } from './rule.js'
import { Scores } from './scores.js'
import { Place, Slots } from './slots.js'
import type { Detail, Ticket } from './step.js'
import type { Decision } from './types.js'

export const MAX_LIMITERS = 1024
const RULES = DefinitionList.layoutFor(MAX_LIMITERS, 512)

export interface LimiterMemory {
  rules: SharedArrayBuffer
  slots: SharedArrayBuffer
  scores: SharedArrayBuffer
  leased: SharedArrayBuffer
}

export function allocateLimiterMemory(buffer: Allocator = fixedBuffer): LimiterMemory {
  return {
    rules: buffer(RULES.textEnd),
    slots: Slots.allocate(buffer),
    scores: Scores.allocate(buffer),
    leased: LeasedIds.allocate(buffer),
  }
}

export function rulesIn(memory: LimiterMemory): DefinitionList<Rule> {
  return new DefinitionList(memory.rules, RULES)
}

/** `kind, id, units, limit, detail` for each call. Flat, since cloning an object costs more than deciding a take. */
export type Questions = (string | number | Detail | undefined)[]
export const QUESTION_LENGTH = 5

export interface Answers {
  /** For each question, its decision, the place of its id's lease, and its ticket. */
  numbers: number[]
  /** Why some are degraded. */
  failure: PlainError | undefined
}
export const ANSWER_LENGTH = 10

export interface LimiterCalls {
  /** `rule` is a place in the list of rules. */
  ask(thread: Thread, rule: number, questions: Questions): Promise<Answers>
  /** Calls that a thread has put to the store by itself. They add to their ids' demand. */
  heard(thread: Thread, rule: number, questions: Questions): void
  /** The lease in this slot is half spent. */
  low(thread: Thread, slot: number): void
}

export function writeAnswer(
  numbers: number[],
  index: number,
  decision: Decision | undefined,
  place: Place | undefined,
  ticket: Ticket | undefined,
): void {
  if (!decision) return
  const start = index * ANSWER_LENGTH
  numbers[start] = Number(decision.allowed)
  numbers[start + 1] = Number(decision.degraded)
  numbers[start + 2] = decision.remaining
  numbers[start + 3] = decision.retryAfterMs
  numbers[start + 4] = decision.resetAt
  numbers[start + 5] = place?.slot ?? 0
  numbers[start + 6] = place?.generation ?? 0
  if (!ticket) return
  numbers[start + 7] = ticket.window
  numbers[start + 8] = ticket.mark
  numbers[start + 9] = ticket.chargedAt
}

export function readDecision(numbers: number[], index: number, limit: number): Decision {
  const start = index * ANSWER_LENGTH
  const [allowed, degraded] = [numbers[start] === 1, numbers[start + 1] === 1]
  return new PlainDecision(allowed, limit, numbers[start + 2], numbers[start + 3], numbers[start + 4], degraded)
}

export function readPlace(numbers: number[], index: number): Place | undefined {
  const start = index * ANSWER_LENGTH
  return numbers[start + 6] === 0 ? undefined : new Place(numbers[start + 5] | 0, numbers[start + 6])
}

export function readTicket(numbers: number[], index: number): Ticket {
  const start = index * ANSWER_LENGTH
  return { window: numbers[start + 7], mark: numbers[start + 8], chargedAt: numbers[start + 9] }
}
