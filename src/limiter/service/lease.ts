import type { Clock } from '../../base/clock.js'
import { capacityOf, type Rule, wholeUnits } from '../shared/rule.js'
import { MAX_LEASE, type Place, type Slots, type Terms } from '../shared/slots.js'
import { Kind, LEASED_SHARE, LEAST_LEASE, type Outcome, type Renewal } from '../shared/step.js'
import type { Job } from '../stores/store.js'
import type { Question } from './question.js'
import { Returns } from './returns.js'

/** How long the store's word holds, from when it was asked. This is what lets a reset reach every process in a second. */
const TERMS_MS = 750
/** A lease is for this much of a second's demand. */
const LEASE_SECONDS = 0.5
/** How much faster than this process's clock the store's may run. */
const DRIFT = 0.001

/** How many units each id has been asked for lately. */
export interface Demand {
  add(name: string, id: string, units: number): void
  /** Over about a second. */
  recentCount(name: string, id: string): number
}

export interface LeaseContext {
  clock: Clock
  slots: Slots
  demand: Demand
  send: (job: Job) => void
}

/**
 * One hot id in this process: its slot, and the lease that fills it.
 *
 * One renewal is on its way at a time, and questions that the slot cannot answer wait for it. Those that it still
 * cannot answer go to the store together, between a step that gives back what is left and one that leases anew. So
 * the process's own lease never causes a denial, and the slot's terms are always the store's latest word.
 *
 * Units that a settlement returns wait for the next renewal, so settling a hot id costs the store next to nothing.
 */
export class Lease {
  readonly place: Place
  readonly rule: Rule
  readonly id: string
  readonly #context: LeaseContext
  readonly #returns = new Returns()
  #limit: number
  #anchor: number | undefined
  /** Undefined while the slot answers nothing. */
  #terms: Terms | undefined
  /** The lease that the store has on record, and its size there. */
  #name = 0
  #size = 0
  /** What the slot had when it was last reopened. */
  #offered = 0
  #low = 0
  #used = false
  /** Defined while a renewal is on its way, or is to leave at the end of this tick. */
  #waiting: Question[] | undefined

  constructor(context: LeaseContext, place: Place, { rule, id, limit, anchor }: Question) {
    this.place = place
    this.rule = rule
    this.id = id
    this.#context = context
    this.#limit = limit
    this.#anchor = anchor
  }

  get busy(): boolean {
    return this.#waiting !== undefined
  }

  ask(question: Question): void {
    this.#used = true
    if (!this.#waiting?.length && this.#answer(question)) return
    if (this.#waiting) return void this.#waiting.push(question)
    // Those that came with it share its round trip.
    this.#waiting = [question]
    this.#context.clock.endOfTick(() => this.#goOn())
  }

  /** Passes on to `demand` what threads have done with the slot. */
  report(): void {
    this.#reopen(this.#shut())
  }

  /** Whether anyone has asked for the id since the last call of this. */
  wasUsed(): boolean {
    this.report()
    const used = this.#used
    this.#used = false
    return used
  }

  /** Tops the lease up, or trims it if demand has fallen or the id is running out. */
  renew(): void {
    if (this.#waiting) return
    const { clock, demand } = this.#context
    const left = this.#shut()
    const wanted = Math.min(Math.ceil(demand.recentCount(this.rule.name, this.id) * LEASE_SECONDS), MAX_LEASE)
    const share = Math.floor(((this.#terms?.free ?? 0) + left) / (2 * LEASED_SHARE))
    const keep = share < LEAST_LEASE ? 0 : Math.min(left, wanted, share)
    const renewal = { oldName: this.#name, newName: 1 + clock.random(), keep, giveBack: left - keep }
    // What is on its way back is not gone: a cost that needs it must wait for the store, and not be denied.
    if (this.#terms)
      this.#write({ ...this.#terms, free: this.#terms.free + left - keep, room: this.#terms.room + left - keep })
    this.#size = keep
    this.#low = 0
    this.#reopen(keep)
    this.#waiting = []
    const askedAt = clock.now()
    this.#send(wanted, renewal, (result) => this.#renewed(result, renewal, askedAt))
  }

  /** Empties the slot, and returns its units to the store. Not while `busy`. `done` is called once they are there, or given up. */
  giveBack(done: () => void = () => {}): void {
    const giveBack = this.#shut()
    this.#write(undefined)
    this.#reopen(0)
    if (this.#name !== 0) this.#send(0, { oldName: this.#name, newName: 0, keep: 0, giveBack }, done)
    else if (this.#returns.any) this.#send(0, { oldName: 0, newName: 0, keep: 0, giveBack: 0 }, done)
    else done()
    this.#name = this.#size = 0
  }

  #answer(question: Question): boolean {
    const { kind, limit, units, anchor } = question
    if (kind === Kind.RESET) return false
    if (kind === Kind.REFUND || kind === Kind.RETURN) {
      const done = kind === Kind.REFUND ? this.#refund(units) : this.#holdReturn(question)
      if (done) question.answer()
      return done
    }
    const { slots, clock } = this.#context
    const decision = slots.decide(this.place, this.rule, limit, units, kind !== Kind.GET, clock.now(), anchor)
    if (!decision || (kind === Kind.CHARGE && !decision.allowed)) return false
    if (kind === Kind.GET || !decision.allowed) slots.countLook(this.place)
    question.answer(decision, this.place.terms)
    return true
  }

  /** An id with nothing on lease is exact to the unit, and stays so: other processes see its returns at once. */
  #holdReturn({ ticket, units, kept }: Question): boolean {
    const terms = this.#terms
    if (!terms || this.#size === 0 || !this.#returns.add(ticket!, units, kept!)) return false
    if (ticket!.window !== terms.window) return true
    const left = this.#shut()
    this.#write({ ...terms, free: Math.min(terms.free + units, terms.room) })
    this.#reopen(left)
    return true
  }

  /** Units that were spent from this very lease can go straight back into it. */
  #refund(units: number): boolean {
    const left = this.#shut()
    const fits = left + units <= this.#size && this.#context.clock.now() < (this.#terms?.until ?? 0)
    this.#reopen(fits ? left + units : left)
    return fits
  }

  #askStore(questions: Question[]): void {
    this.giveBack()
    for (const question of questions) {
      if (question.kind === Kind.TAKE || question.kind === Kind.GET) {
        this.#limit = question.limit
        this.#anchor = question.anchor
      }
      this.#context.send(question)
    }
    this.renew()
  }

  #renewed(result: Outcome | Error, { newName, keep }: Renewal, askedAt: number): void {
    const left = this.#shut()
    if (result instanceof Error) {
      // Nobody knows what the store has on record now, so the units are given up.
      this.#name = this.#size = 0
      this.#write(undefined)
      this.#reopen(0)
    } else {
      const { ok, granted } = result
      const units = (ok ? left : 0) + granted
      this.#size = (ok ? keep : 0) + granted
      this.#name = this.#size > 0 ? newName : 0
      this.#low = granted > 0 ? Math.ceil(this.#size / 2) : 0
      const terms = this.#termsOf(result, askedAt)
      // The units were kept before an overrun was known. The next take finds the terms over, and gives the units back.
      if (units > 0 && wholeUnits(result.free) < 0) terms.until = askedAt
      this.#write(terms)
      this.#reopen(units)
    }
    this.#goOn()
  }

  #goOn(): void {
    const waiting = this.#waiting!
    this.#waiting = undefined
    const first = waiting.findIndex((question) => !this.#answer(question))
    if (first >= 0) this.#askStore(waiting.slice(first))
  }

  /** Times count from before the store was asked, so the lease ends before its window does. */
  #termsOf({ free, leased, date, endsInMs, window, mark, chargedAt }: Outcome, askedAt: number): Terms {
    const room = capacityOf(this.rule, this.#limit) - leased
    return {
      limit: this.#limit,
      anchor: this.#anchor,
      until: askedAt + (this.rule.burst > 0 ? TERMS_MS : Math.min(TERMS_MS, endsInMs * (1 - DRIFT))),
      free: Math.min(free + this.#returns.heldFor(window), room),
      room,
      heardAt: this.#context.clock.now(),
      date,
      endsInMs,
      window,
      mark,
      chargedAt,
    }
  }

  /** Returns go behind the renewal, since the store takes no units back that it still believes to be on lease. */
  #send(units: number, renewal: Renewal, done: Job['done']): void {
    const { rule, id } = this
    let renewed: Outcome | Error | undefined
    let returned: Outcome | undefined
    let open = 1
    const finish = (): void => {
      if (--open > 0) return
      const result = renewed!
      done(result instanceof Error || returned?.window !== result.window ? result : { ...result, free: returned.free })
    }
    const onRenewed: Job['done'] = (result) => {
      renewed = result
      finish()
    }
    this.#context.send({
      kind: Kind.LEASE,
      rule,
      id,
      limit: this.#limit,
      anchor: this.#anchor,
      units,
      renewal,
      done: onRenewed,
    })
    const onReturned: Job['done'] = (result) => {
      // One that was sent again may have overtaken the renewal.
      if (renewed && !(result instanceof Error)) returned = result
      finish()
    }
    for (const each of this.#returns.take()) {
      open++
      this.#context.send({ kind: Kind.RETURN, rule, id, limit: this.#limit, ...each, done: onReturned })
    }
  }

  #shut(): number {
    const { slots, demand } = this.#context
    const left = slots.shut(this.place.slot)
    const asked = this.#offered - left + slots.collectLooks(this.place.slot)
    if (asked > 0) {
      this.#used = true
      demand.add(this.rule.name, this.id, asked)
    }
    return left
  }

  #write(terms: Terms | undefined): void {
    this.#terms = terms
    this.#context.slots.write(this.place, terms)
  }

  #reopen(left: number): void {
    this.#offered = left
    this.#context.slots.reopen(this.place.slot, left, this.#low)
  }
}
