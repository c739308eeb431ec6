import { QUESTION_LENGTH, type Questions } from '../shared/protocol.js'
import type { Rule } from '../shared/rule.js'
import type { Place } from '../shared/slots.js'
import type { Detail, Kind, Outcome, Ticket } from '../shared/step.js'
import type { Decision } from '../shared/types.js'
import type { Job } from '../stores/store.js'

/** The call that a question came in. */
export interface Asker {
  decide(question: Question, result: Outcome | Error): void
  answer(index: number, decision: Decision | undefined, place: Place | undefined, ticket: Ticket | undefined): void
}

/** A caller's step, which a lease may answer in place of the store. */
export class Question implements Job {
  readonly kind: Kind
  readonly rule: Rule
  readonly id: string
  readonly units: number
  readonly limit: number
  readonly anchor: number | undefined
  readonly perMs: number | undefined
  readonly ticket: Ticket | undefined
  readonly kept: number | undefined
  readonly degraded: boolean | undefined
  /** Where its thread can look next time. */
  place: Place | undefined
  readonly #asker: Asker
  readonly #index: number

  constructor(asker: Asker, rule: Rule, questions: Questions, index: number) {
    const start = index * QUESTION_LENGTH
    this.kind = questions[start] as Kind
    this.rule = rule
    this.id = questions[start + 1] as string
    this.units = questions[start + 2] as number
    this.limit = questions[start + 3] as number
    const detail = questions[start + 4] as Detail | undefined
    this.anchor = detail?.anchor
    this.perMs = detail?.perMs
    this.ticket = detail?.ticket
    this.kept = detail?.kept
    this.degraded = detail?.degraded
    this.#asker = asker
    this.#index = index
  }

  done(result: Outcome | Error): void {
    this.#asker.decide(this, result)
  }

  /** A refund needs no decision. */
  answer(decision?: Decision, ticket?: Ticket): void {
    this.#asker.answer(this.#index, decision, this.place, ticket)
  }
}
