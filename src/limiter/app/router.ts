// A call that shared memory cannot answer has two ways to the store. A take or a look at a cold id goes over this
// thread's own connection. All else goes by way of the service thread, which has the leases and the fallback.
//
// Each way keeps its calls in order, but one way can overtake the other. So an id's calls use one way at a time.
import { Batcher } from '../../base/batcher.js'
import type { Clock, Timer } from '../../base/clock.js'
import { fromPlain, hasCode, type HotlaneError, toHotlaneError } from '../../base/errors.js'
import { ShortLivedMap } from '../../base/short-lived-map.js'
import type { Remote } from '../../runtime/app/service-port.js'
import type { LeasedIds } from '../shared/leased-ids.js'
import {
  type Answers,
  type LimiterCalls,
  QUESTION_LENGTH,
  type Questions,
  readDecision,
  readPlace,
  readTicket,
} from '../shared/protocol.js'
import { decisionOf, type Rule } from '../shared/rule.js'
import type { Place } from '../shared/slots.js'
import { type Detail, Kind, type Outcome, type Ticket } from '../shared/step.js'
import type { Decision } from '../shared/types.js'
import type { LimiterStore } from '../stores/store.js'

/** A burst leaves in parts, so that this thread, the service thread and Redis work on it at the same time. */
const MAX_QUESTIONS = 64
/** The service thread hears of this thread's own calls after this many, or this long, and so finds the hot ids. */
const REPORT_CALLS = 128
const REPORT_MS = 50

export interface RouterContext {
  clock: Clock
  remote: Remote<LimiterCalls>
  /** Sends what the port has queued, without waiting for the end of the tick. */
  flush: () => void
  /** The store on this thread's own connection, while that is up. */
  ownStore: () => LimiterStore | undefined
  leased: LeasedIds
  report: (error: HotlaneError) => void
}

export interface Call {
  kind: Kind
  subject: { id: string; limit: number }
  units: number
  detail: Detail | undefined
}

export interface Receiver<C> {
  /** `place` is that of the id's lease. `failure` gives the reason for a degraded decision. */
  answered(call: C, decision: Decision, ticket: Ticket, place?: Place, failure?: () => Error): void
  /** The service thread was out of reach. */
  failed(call: C, error: Error): void
}

/** One id's open calls. */
interface Traffic<C> {
  own: number
  /** Those for the service thread, `held` included. */
  crossing: number
  /** They leave once `own` is 0. */
  held: C[] | undefined
}

export class Router<C extends Call> {
  readonly #context: RouterContext
  readonly #rule: Rule
  readonly #index: number
  readonly #receiver: Receiver<C>
  readonly #batcher: Batcher<void, C>
  readonly #traffic = new ShortLivedMap<string, Traffic<C>>()
  #unreported: Questions = []
  #reportTimer: Timer | undefined
  #lastFailure: Error | undefined

  /** `index` is the rule's place in the list of rules. */
  constructor(context: RouterContext, rule: Rule, index: number, receiver: Receiver<C>) {
    this.#context = context
    this.#rule = rule
    this.#index = index
    this.#receiver = receiver
    this.#batcher = new Batcher(context.clock, MAX_QUESTIONS, (_, calls) => this.#askService(calls))
  }

  send(call: C): void {
    const { kind, subject, units, detail } = call
    const { id, limit } = subject
    const rule = this.#rule
    let traffic = this.#traffic.get(id)
    if (!traffic) this.#traffic.set(id, (traffic = { own: 0, crossing: 0, held: undefined }))
    const isCold =
      (kind === Kind.TAKE || kind === Kind.GET) && traffic.crossing === 0 && !this.#context.leased.mayHave(rule, id)
    const store = isCold ? this.#context.ownStore() : undefined
    if (!store) return this.#cross(call, traffic)
    traffic.own++
    const done = (result: Outcome | Error): void => this.#heardFromStore(call, traffic, result)
    store.apply({ kind, rule, id, limit, units, anchor: detail?.anchor, perMs: detail?.perMs, done })
    this.#note(call)
  }

  #cross(call: C, traffic: Traffic<C>): void {
    traffic.crossing++
    if (traffic.own > 0) (traffic.held ??= []).push(call)
    else this.#batcher.add(undefined, call)
  }

  #heardFromStore(call: C, traffic: Traffic<C>, result: Outcome | Error): void {
    const { id, limit } = call.subject
    const failed = result instanceof Error
    if (failed) {
      // The step may have been applied, so only the fallback may decide it now.
      call.detail = { ...call.detail, degraded: true }
      this.#reportFailure(result)
    }
    // A lease that has begun meanwhile may hold the very units that were lacking.
    if (failed || (!result.ok && result.leased > 0 && this.#context.leased.mayHave(this.#rule, id))) {
      traffic.crossing++
      this.#batcher.add(undefined, call)
    } else {
      const { ok, free, date, endsInMs } = result
      this.#receiver.answered(call, decisionOf(this.#rule, limit, call.units, ok, free, date, endsInMs), result)
    }
    if (--traffic.own > 0) return
    for (const held of traffic.held ?? []) this.#batcher.add(undefined, held)
    traffic.held = undefined
    if (traffic.crossing === 0) this.#traffic.delete(id)
  }

  /** An outage is reported by the service thread's connection. A refusal, such as a full server's, would go unseen. */
  #reportFailure(error: Error): void {
    if (error === this.#lastFailure || hasCode(error, 'STORE_UNAVAILABLE') || hasCode(error, 'CLOSED')) return
    this.#lastFailure = error
    this.#context.report(toHotlaneError(error))
  }

  #note(call: C): void {
    write(this.#unreported, call)
    if (this.#unreported.length === REPORT_CALLS * QUESTION_LENGTH) this.#report()
    else this.#reportTimer ??= this.#context.clock.after(REPORT_MS, () => this.#report()).unref()
  }

  #report(): void {
    this.#reportTimer?.cancel()
    this.#reportTimer = undefined
    this.#context.remote.tell('heard', this.#index, this.#unreported)
    this.#context.flush()
    this.#unreported = []
  }

  #askService(calls: C[]): void {
    const questions: Questions = []
    for (const call of calls) write(questions, call)
    this.#context.remote.call('ask', this.#index, questions).then(
      (answers) => this.#heardFromService(calls, answers),
      (error: Error) => calls.forEach((call) => this.#receiver.failed(this.#crossed(call), error)),
    )
    this.#context.flush()
  }

  #heardFromService(calls: C[], { numbers, failure }: Answers): void {
    const reason = (): Error => fromPlain(failure!)
    calls.forEach((call, index) => {
      const decision = readDecision(numbers, index, call.subject.limit)
      this.#receiver.answered(
        this.#crossed(call),
        decision,
        readTicket(numbers, index),
        readPlace(numbers, index),
        reason,
      )
    })
  }

  #crossed(call: C): C {
    const { id } = call.subject
    const traffic = this.#traffic.get(id)!
    if (--traffic.crossing === 0 && traffic.own === 0) this.#traffic.delete(id)
    return call
  }
}

function write(questions: Questions, { kind, subject, units, detail }: Call): void {
  questions.push(kind, subject.id, units, subject.limit, detail)
}
