import type { DefinitionList } from '../../base/definition-list.js'
import { hasCode, toPlain } from '../../base/errors.js'
import { FiguresByName } from '../../base/figures-by-name.js'
import type { Service, ServiceContext } from '../../runtime/service/service.js'
import { Fallback } from '../shared/fallback.js'
import {
  ANSWER_LENGTH,
  type Answers,
  type LimiterCalls,
  type LimiterMemory,
  QUESTION_LENGTH,
  type Questions,
  rulesIn,
  writeAnswer,
} from '../shared/protocol.js'
import { capacityOf, decisionOf, type Rule } from '../shared/rule.js'
import { Scores } from '../shared/scores.js'
import { Kind, type Outcome } from '../shared/step.js'
import type { LimiterStats } from '../shared/types.js'
import type { Job, LimiterStore } from '../stores/store.js'
import type { Demand, Lease } from './lease.js'
import { Leases } from './leases.js'
import { type Asker, Question } from './question.js'

/** An id is hot from this many takes in a second. */
const HOT_TAKES = 32
const NOBODY: Asker = { decide: () => {}, answer: () => {} }

/** Sends the questions of cold ids to the store and those of hot ids to their leases, and falls back when neither answers. */
export class LimiterService implements Service {
  readonly calls: LimiterCalls = {
    ask: (_, rule, questions) => new Promise((resolve) => this.#ask(this.#rules.all()[rule], questions, resolve)),
    heard: (_, rule, questions) => this.#heard(this.#rules.all()[rule], questions),
    low: (_, slot) => this.#leases.renew(slot),
  }
  readonly #context: ServiceContext
  readonly #store: LimiterStore
  readonly #memory: LimiterMemory
  readonly #demand: Demand
  readonly #rules: DefinitionList<Rule>
  readonly #leases: Leases
  readonly #fallback = new Fallback()
  /** Calls, and steps of leases, that are not yet answered. */
  #open = 0
  #ending = false
  #lastFailure: Error | undefined

  constructor(context: ServiceContext, store: LimiterStore, memory: LimiterMemory, demand: Demand) {
    this.#context = context
    this.#store = store
    this.#memory = memory
    this.#demand = demand
    this.#rules = rulesIn(memory)
    this.#leases = new Leases(context.clock, memory, demand, (job) => this.#send(job))
  }

  stats(): { limiters: LimiterStats; byLimiter: Record<string, LimiterStats> } {
    const figures = new FiguresByName<LimiterStats>({ allowed: 0, denied: 0, degraded: 0, local: 0, leases: 0 })
    for (const rule of this.#rules.all()) figures.of(rule.name).leases += this.#leases.sizeOf(rule)
    Scores.sum(this.#memory.scores, (rule) =>
      rule === undefined ? figures.rest : figures.of(this.#rules.all()[rule].name),
    )
    return { limiters: figures.total(), byLimiter: figures.byName() }
  }

  /** Brings `demand` up to date with what threads have decided by themselves. */
  reportDemand(): void {
    this.#leases.report()
  }

  async exit(timeoutMs: number, final: boolean): Promise<void> {
    this.#ending = true
    await this.#context.clock.until(() => {
      this.#leases.endAll()
      return this.#leases.size === 0 && this.#open === 0
    }, timeoutMs)
    this.#ending = final
  }

  close(): Promise<void> {
    return this.exit(this.#context.timeoutMs, true)
  }

  #ask(rule: Rule, questions: Questions, resolve: (answers: Answers) => void): void {
    let unanswered = questions.length / QUESTION_LENGTH
    const answers: Answers = { numbers: Array<number>(unanswered * ANSWER_LENGTH).fill(0), failure: undefined }
    const asker: Asker = {
      decide: (question, result) => {
        if (result instanceof Error) answers.failure ??= toPlain(result)
        this.#decide(question, result)
      },
      answer: (index, decision, place, ticket) => {
        writeAnswer(answers.numbers, index, decision, place, ticket)
        if (--unanswered > 0) return
        this.#open--
        resolve(answers)
      },
    }
    this.#open++
    for (let index = 0; index * QUESTION_LENGTH < questions.length; index++) {
      this.#route(new Question(asker, rule, questions, index))
    }
  }

  /** A hot id's lease is only opened here. That leads its next take to this thread, which then fills the lease. */
  #heard(rule: Rule, questions: Questions): void {
    for (let index = 0; index * QUESTION_LENGTH < questions.length; index++) {
      const question = new Question(NOBODY, rule, questions, index)
      this.#demand.add(rule.name, question.id, weightOf(question))
      this.#leaseOf(question)
    }
  }

  #route(question: Question): void {
    if (question.degraded) return this.#fallBack(question)
    const lease = this.#leaseOf(question)
    question.place = lease?.place
    if (lease) lease.ask(question)
    else this.#send(question)
  }

  #leaseOf(question: Question): Lease | undefined {
    const lease = this.#leases.find(question.rule, question.id)
    return lease ?? (this.#isHot(question) ? this.#leases.open(question) : undefined)
  }

  #isHot(question: Question): boolean {
    const { rule, id } = question
    const weight = weightOf(question)
    return rule.lease && weight > 0 && !this.#ending && this.#demand.recentCount(rule.name, id) >= HOT_TAKES * weight
  }

  #send(job: Job): void {
    const weight = weightOf(job)
    if (weight > 0) this.#demand.add(job.rule.name, job.id, weight)
    if (job instanceof Question) return this.#store.apply(job)
    this.#open++
    const done: Job['done'] = (result) => {
      this.#open--
      if (result instanceof Error) this.#report(result)
      job.done(result)
    }
    this.#store.apply({ ...job, done })
  }

  #decide(question: Question, result: Outcome | Error): void {
    const { kind, rule, limit, units } = question
    if (result instanceof Error) {
      this.#report(result)
      return this.#fallBack(question)
    }
    // What an earlier outage counted must not come back in the next.
    if (kind === Kind.RESET) this.#fallback.decide(question, this.#context.clock.date())
    question.answer(decisionOf(rule, limit, units, result.ok, result.free, result.date, result.endsInMs), result)
  }

  #fallBack(question: Question): void {
    const { decision, ticket } = this.#fallback.decide(question, this.#context.clock.date())
    question.answer(decision, ticket)
  }

  /** An outage is reported by the connection. A refusal, such as a full server's, would go unseen. */
  #report(error: Error): void {
    if (error === this.#lastFailure || hasCode(error, 'STORE_UNAVAILABLE')) return
    this.#lastFailure = error
    this.#context.report(error)
  }
}

/** What a step adds to its id's demand. */
function weightOf({ kind, rule, limit, units }: Job): number {
  if (kind === Kind.TAKE) return units <= capacityOf(rule, limit) ? units : 1
  return kind === Kind.GET ? 1 : 0
}
