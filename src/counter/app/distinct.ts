import { checkChoice, checkOptions } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { traceMethods, Tracer } from '../../base/diagnostics.js'
import { MINUTE_MS } from '../../base/duration.js'
import { checkId, type Id } from '../../base/id.js'
import type { Remote } from '../../runtime/app/service-port.js'
import type { Definition } from '../shared/definition.js'
import { GATE, Gate } from '../shared/layout.js'
import { pairOf, quarterOf } from '../shared/members.js'
import type { DistinctCalls } from '../shared/protocol.js'
import { markOf, RANK_BITS, RANK_MASK } from '../shared/sketch.js'
import type { Distinct } from '../shared/types.js'
import { Dates, timeIn } from './dates.js'
import { checkIds, type IdCheck, idCheckFor, isIdList } from './ids.js'
import { MemberFilters } from './member-filters.js'
import { checkSpan } from './spans.js'
import type { Stripe } from './stripe.js'

type Parameter<M extends keyof Distinct, N extends number> = Parameters<Distinct[M]>[N]

/** A distinct count on one thread. Members go to the thread's stripe, a hot id's only if they pass its filter. */
export class ThreadDistinct implements Distinct {
  readonly definition: Definition
  readonly #index: number
  readonly #stripe: Stripe
  readonly #remote: Remote<DistinctCalls>
  readonly #clock: Clock
  readonly #checkId: IdCheck
  readonly #dates: Dates
  readonly #filters: MemberFilters

  static {
    const traced = ['count', 'series', 'delete'] as const
    traceMethods(this.prototype, traced, ({ definition }) => new Tracer('distinct', definition.name))
  }

  constructor(
    definition: Definition,
    index: number,
    prefix: string,
    stripe: Stripe,
    remote: Remote<DistinctCalls>,
    clock: Clock,
  ) {
    this.definition = definition
    this.#index = index
    this.#stripe = stripe
    this.#remote = remote
    this.#clock = clock
    this.#checkId = idCheckFor(definition, prefix)
    this.#dates = new Dates(() => stripe.arena.definitions.current(index), clock)
    this.#filters = new MemberFilters(stripe.arena.words)
    // A thread that detaches seals its pages, and its next add must find no filter to return at.
    stripe.onSeal(() => this.#filters.clear())
  }

  add(given: Id, member: Id, options?: Parameter<'add', 2>): void {
    const stripe = this.#stripe
    // Equal ObjectIds are different objects, so their filter is filed under their text.
    const id = typeof given === 'object' ? this.#checkId('id', given) : given
    const text = checkId('member', member)
    const at = options === undefined ? undefined : timeIn('add', options)
    const nowMs = this.#clock.date()
    const quarter = quarterOf(at === undefined ? Math.floor(nowMs / MINUTE_MS) : this.#dates.minuteOf(at))
    const ranks = this.#filters.find(id, quarter, nowMs)
    if (!ranks) {
      stripe.addOnce(this.#index, pairOf(this.#checkId('id', id), text), quarter)
      return this.#filters.missed(id, quarter)
    }
    const mark = markOf(text)
    if (ranks[mark >> RANK_BITS] < (mark & RANK_MASK)) {
      stripe.addOnce(this.#index, pairOf(String(id), text), quarter)
      // Only now: after FULL, the same member must get through when it is added again.
      ranks[mark >> RANK_BITS] = mark & RANK_MASK
    } else if (stripe.arena.words[GATE] !== Gate.OPEN) stripe.assertOpen()
  }

  async count(ids: Id | readonly Id[], range?: Parameter<'count', 1>): Promise<number> {
    const service = this.#service
    const texts = isIdList(ids) ? checkIds(ids, this.#checkId) : [this.#checkId('id', ids)]
    const span = range as Record<string, unknown> | undefined
    const checked = span === undefined ? undefined : checkSpan(checkOptions('range', span, ['from', 'to', 'last']))
    return service.call('countMembers', this.#index, [...new Set(texts)], checked)
  }

  async series(id: Id, range: Parameter<'series', 1>): ReturnType<Distinct['series']> {
    const service = this.#service
    const { step, ...span } = checkOptions('range', range as Record<string, unknown>, ['from', 'to', 'last', 'step'])
    const unit = checkChoice('step', step, ['hour', 'day', 'month'])
    const text = this.#checkId('id', id)
    const points = await service.call('memberSeries', this.#index, text, checkSpan(span), unit)
    return points.map(({ startMs, label, count }) => ({ start: new Date(startMs), label, count }))
  }

  async delete(id: Id): Promise<void> {
    return this.#service.call('deleteMembers', this.#index, this.#checkId('id', id))
  }

  get #service(): Remote<DistinctCalls> {
    this.#stripe.assertOpen()
    return this.#remote
  }
}
