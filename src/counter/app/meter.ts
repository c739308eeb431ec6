import { checkBoolean, checkOptions, checkText, invalid } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { traceMethods, Tracer } from '../../base/diagnostics.js'
import { MINUTE_MS } from '../../base/duration.js'
import { MAX_ID_BYTES } from '../../base/id.js'
import type { SqlMeter } from '../../base/meter-rows.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { fingerprintOf, tooOld } from '../shared/commands.js'
import { DEFAULT_DEDUPE_MS, type Definition } from '../shared/definition.js'
import type { Meter } from '../shared/meter-types.js'
import type { MeterCalls } from '../shared/protocol.js'
import { Dates, timeIn } from './dates.js'
import { type Given, MeterInput, type Period } from './meter-input.js'
import { RowCells } from './row-cells.js'
import type { Stripe } from './stripe.js'

export type AnyMeter = Meter<string, string, string>

/** A meter on one thread. Adds go to the thread's stripe, each under the period in which it read the clock. */
export class ThreadMeter implements AnyMeter {
  readonly definition: Definition
  readonly #index: number
  readonly #stripe: Stripe
  readonly #remote: Remote<MeterCalls>
  readonly #clock: Clock
  readonly #input: MeterInput
  readonly #cells: RowCells
  readonly #dates: Dates
  readonly #tracer: Tracer
  /** Those of the latest add without a time, and of the latest with one. */
  #current: Period
  #dated: Period

  static {
    traceMethods(this.prototype, ['get', 'record'], (meter) => meter.#tracer)
  }

  constructor(
    definition: Definition,
    index: number,
    _prefix: string,
    stripe: Stripe,
    remote: Remote<MeterCalls>,
    clock: Clock,
  ) {
    const meter = definition.sql as SqlMeter
    this.definition = definition
    this.#index = index
    this.#stripe = stripe
    this.#remote = remote
    this.#clock = clock
    this.#input = new MeterInput(meter, definition.timeZone)
    this.#cells = new RowCells(stripe, index, meter, this.#input, clock.random())
    this.#dates = new Dates(() => definition, clock)
    this.#tracer = new Tracer('meter', definition.name)
    this.#current = this.#dated = this.#input.periodAt(clock.date())
  }

  add(key: Given, values: Given, options?: { at?: unknown }): void {
    this.#cells.add(options === undefined ? this.#now() : this.#periodOf(timeIn('add', options)), key, values)
  }

  async record(
    event: Parameters<AnyMeter['record']>[0],
    options?: Parameters<AnyMeter['record']>[1],
  ): ReturnType<AnyMeter['record']> {
    const { eventId, key, values, at } = checkOptions('event', event, ['eventId', 'key', 'values', 'at'])
    const { backfill = false, allowJournal = false } = checkOptions('record', options, ['backfill', 'allowJournal'])
    const id = this.#input.idOf(key!, this.#periodOf(at))
    const tally = this.#input.tallyOf(values!)
    if (!tally) throw invalid('values', 'needs a value for some column')
    // Without the period, since an event that has no time of its own may come again in the next.
    const fingerprint = fingerprintOf(this.#input.idOf(key!), checkText('eventId', eventId, MAX_ID_BYTES))
    const atMs = at === undefined ? Infinity : this.#dates.minuteOf(at) * MINUTE_MS
    if (!checkBoolean('backfill', backfill) && atMs < this.#clock.date() - DEFAULT_DEDUPE_MS) throw tooOld(atMs)
    return this.#service.call(
      'recordRow',
      this.#index,
      id,
      fingerprint,
      tally.toString(),
      checkBoolean('allowJournal', allowJournal),
    )
  }

  async get(key: Given, options?: { at?: unknown }): ReturnType<AnyMeter['get']> {
    const period = this.#periodOf(options === undefined ? undefined : timeIn('get', options))
    return this.#service.call('getRow', this.#index, this.#input.idOf(key, period))
  }

  #now(): Period {
    const period = this.#current
    if (period.label === undefined) return period
    const nowMs = this.#clock.date()
    return nowMs >= period.fromMs && nowMs < period.toMs ? period : (this.#current = this.#input.periodAt(nowMs))
  }

  #periodOf(at: unknown): Period {
    if (at === undefined) return this.#now()
    const atMs = this.#dates.minuteOf(at) * MINUTE_MS
    if (atMs < this.#dated.fromMs || atMs >= this.#dated.toMs) this.#dated = this.#input.periodAt(atMs)
    return this.#dated
  }

  get #service(): Remote<MeterCalls> {
    this.#stripe.assertOpen()
    return this.#remote
  }
}
