import { invalid, show } from '../../base/check.js'
import { hasCode, HotlaneError } from '../../base/errors.js'
import { type Id, idText } from '../../base/id.js'
import type { Latencies } from '../../base/latencies.js'
import { outOfLine } from '../../base/out-of-line.js'
import { Fallback } from '../shared/fallback.js'
import type { Rule } from '../shared/rule.js'
import type { Scores } from '../shared/scores.js'
import { Place, SLOT_COUNT, type Slots } from '../shared/slots.js'
import { type Detail, Kind, type Ticket } from '../shared/step.js'
import type { Decision } from '../shared/types.js'
import { type Charge, Charged } from './charge.js'
import type { Request } from './request.js'
import { type Call as RoutedCall, type Receiver, Router, type RouterContext } from './router.js'

const MAX_OPEN = 1_000_000

export interface ChannelContext extends RouterContext {
  latencies: Latencies
  slots: Slots
  assertOpen: () => void
}

/** The id that a call is about. */
type Subject = Pick<Request, 'given' | 'id' | 'limit'>

interface Call extends RoutedCall {
  subject: Subject
  /** Whether it is for a take, whose decision can be settled, and whether that counts in `stats`. */
  role: 'scored take' | 'take' | 'other'
  resolve: (decision: Decision) => void
  reject: (error: Error) => void
}

class HotId extends Place {
  /** That of the last take, which serves for as long as the terms stay. */
  charge: Charge | undefined = undefined
}

/** One limiter's ways to a decision from this thread: shared memory for a hot id, or else the router. */
export class Channel {
  readonly rule: Rule
  readonly scores: Scores
  closed = false
  /** By id as the caller writes it, since turning a number into text costs more than a take. Some are out of date. */
  readonly #hot = new Map<Id, HotId>()
  readonly #context: ChannelContext
  readonly #slots: Slots
  readonly #router: Router<Call>
  #open = 0
  #fallback: Fallback | undefined

  constructor(context: ChannelContext, rule: Rule, index: number, scores: Scores) {
    this.rule = rule
    this.scores = scores
    this.#context = context
    this.#slots = context.slots
    this.#router = new Router(context, rule, index, { answered: this.#answered, failed: this.#failed })
  }

  /** The hot path. Only a valid id is known here, and none once the engine is closed, so neither needs a check. */
  takeLocal(given: Id, cost: number, limit: number, anchor: number | undefined, now: number): Decision | undefined {
    const hot = this.#hot.get(given)
    if (hot === undefined) return undefined
    const decision = this.#slots.decide(hot, this.rule, limit, cost, true, now, anchor)
    if (decision === undefined) return undefined
    if (!decision.allowed || cost === 0) this.#slots.countLook(hot)
    if (hot.charge?.ticket !== hot.terms) this.#renewCharge(hot, given)
    return Charged.mark(decision, decision.allowed ? hot.charge : undefined, cost)
  }

  readonly #renewCharge = outOfLine((hot: HotId, given: Id): void => {
    const terms = hot.terms!
    hot.charge = this.#charge({ given, id: idText(given), limit: terms.limit }, terms, terms, 'store')
  })

  /** Unless `counted`, it does not add to the id's demand, as when a take is about to. */
  getLocal({ given, limit, anchor }: Request, cost: number, now: number, counted: boolean): Decision | undefined {
    const hot = this.#hot.get(given)
    const decision = hot && this.#slots.decide(hot, this.rule, limit, cost, false, now, anchor)
    if (decision && counted) this.#slots.countLook(hot)
    return decision
  }

  /** Not from this thread's memory. */
  take(request: Request, scored: boolean): Promise<Decision> {
    // A cost of 0 opens no window.
    const kind = request.cost === 0 ? Kind.GET : Kind.TAKE
    return this.#ask(kind, request, request.cost, detailOf(request), scored ? 'scored take' : 'take')
  }

  get(request: Request, cost: number): Promise<Decision> {
    return this.#ask(Kind.GET, request, cost, detailOf(request), 'other')
  }

  /** A refund or a reset. The next take then goes by way of the service thread, behind this call. */
  change(kind: Kind, request: Request, units: number): Promise<unknown> {
    this.#hot.delete(request.given)
    this.#hot.delete(request.id)
    return this.#ask(kind, request, units, undefined, 'other')
  }

  /** Undefined if that is done without waiting. */
  settle(decision: Decision, cost: number): Promise<unknown> | undefined {
    const isCharged = Charged.is(decision)
    const charge = isCharged ? Charged.chargeOf(decision) : undefined
    if (!isCharged || (charge && charge.owner !== this)) {
      const expected = `the very object that a take of ${show(this.rule.name)} returned on this thread`
      throw invalid('decision', `expected ${expected}; a copy, or the answer of \`get\`, cannot be settled`)
    }
    if (!charge) return undefined
    this.#assertRoom()
    const extra = cost - Charged.close(decision)
    if (extra === 0) return undefined
    const { given, id, limit, anchor, perMs, ticket, by } = charge
    const { clock } = this.#context
    if (extra > 0 && by === 'store' && this.takeLocal(given, extra, limit, anchor, clock.now())?.allowed)
      return undefined

    const [kind, units, degraded] = [extra > 0 ? Kind.CHARGE : Kind.RETURN, Math.abs(extra), by !== 'store']
    if (extra < 0 && !ticket) return undefined
    const detail: Detail = extra > 0 ? { anchor, perMs, degraded } : { ticket: bare(ticket!), kept: cost, degraded }
    if (by !== 'own fallback') return this.#ask(kind, charge, units, detail, 'other')
    this.#fallback!.decide({ kind, rule: this.rule, id, limit, units, ...detail }, clock.date())
    return undefined
  }

  /** Undoes a take that its caller will never get. A failure can only withhold units, so it is passed over. */
  async undo(decision: Decision): Promise<void> {
    try {
      this.#context.assertOpen()
      await this.settle(decision, 0)
    } catch {
      // An outage is reported by the connection.
    }
  }

  close(): void {
    this.closed = true
    this.#hot.clear()
  }

  #ask(kind: Kind, subject: Subject, units: number, detail: Detail | undefined, role: Call['role']): Promise<Decision> {
    this.#context.assertOpen()
    this.#assertRoom()
    this.#open++
    return new Promise((resolve, reject) => {
      this.#router.send({ kind, subject, units, detail, role, resolve, reject })
    })
  }

  #assertRoom(): void {
    if (this.#open < MAX_OPEN) return
    throw new HotlaneError('FULL', `${MAX_OPEN} calls of a limiter are waiting; await some before making more`)
  }

  readonly #answered: Receiver<Call>['answered'] = (call, decision, ticket, place, failure) => {
    this.#open--
    if (place && !this.closed) this.#remember(call.subject.given, place)
    if (decision.degraded && needsStore(call)) call.reject(failure!())
    else this.#resolve(call, decision, ticket, decision.degraded ? 'fallback' : 'store')
  }

  #remember(given: Id, { slot, generation }: Place): void {
    if (this.#hot.get(given)?.generation === generation) return
    if (this.#hot.size >= 2 * SLOT_COUNT) this.#hot.clear()
    this.#hot.set(given, new HotId(slot, generation))
  }

  /** The service thread itself may be out of reach, as while a `module` target fails. This thread then falls back alone. */
  readonly #failed = (call: Call, error: Error): void => {
    this.#open--
    const fallback = hasCode(error, 'STORE_UNAVAILABLE') ? (this.#fallback ??= new Fallback()) : undefined
    const { kind, subject, units, detail } = call
    const step = { kind, rule: this.rule, id: subject.id, limit: subject.limit, units, ...detail }
    const verdict = fallback?.decide(step, this.#context.clock.date())
    if (!verdict || needsStore(call)) call.reject(error)
    else this.#resolve(call, verdict.decision, verdict.ticket, 'own fallback')
  }

  #resolve(call: Call, decision: Decision, ticket: Ticket | undefined, by: Charge['by']): void {
    const { subject, detail, units, role } = call
    if (role === 'other') return call.resolve(decision)
    Charged.mark(decision, decision.allowed ? this.#charge(subject, detail, ticket, by) : undefined, units)
    call.resolve(role === 'scored take' ? this.scores.count(decision, false) : decision)
  }

  #charge(
    { given, id, limit }: Subject,
    detail: Detail | undefined,
    ticket: Ticket | undefined,
    by: Charge['by'],
  ): Charge {
    return { owner: this, given, id, limit, anchor: detail?.anchor, perMs: detail?.perMs, ticket, by }
  }
}

function detailOf({ anchor, perMs }: Request): Detail | undefined {
  return anchor === undefined && perMs === undefined ? undefined : { anchor, perMs }
}

/** Without the other fields of the terms that it may be part of, which the port would clone. */
function bare({ window, mark, chargedAt }: Ticket): Ticket {
  return { window, mark, chargedAt }
}

function needsStore({ kind, detail }: Call): boolean {
  return kind !== Kind.TAKE && kind !== Kind.GET && !detail?.degraded
}
