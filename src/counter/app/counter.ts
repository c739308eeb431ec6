import { checkSignal } from '../../base/abort.js'
import { STEPS } from '../../base/calendar.js'
import { checkBoolean, checkChoice, checkInteger, checkOptions, checkText, invalid } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { traceMethods, Tracer } from '../../base/diagnostics.js'
import { checkDuration, type Duration } from '../../base/duration.js'
import { type Id, MAX_ID_BYTES } from '../../base/id.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { type Definition, WINDOWS } from '../shared/definition.js'
import { uniqueEntries } from '../shared/entries.js'
import type { CounterCalls, EntriesPage, When } from '../shared/protocol.js'
import type { Board, Counter, Instant } from '../shared/types.js'
import { addMany } from './bulk.js'
import { Cells } from './cells.js'
import { DatedCells } from './dated-cells.js'
import { Dates } from './dates.js'
import { checkIds, idCheckFor } from './ids.js'
import { RecentTotals } from './recent-totals.js'
import { checkInstant, checkSpan } from './spans.js'
import type { Stripe } from './stripe.js'

type Parameter<M extends keyof Counter, N extends number> = Parameters<Counter[M]>[N]

const MAX_TOP = 10_000
const WRITES = ['incrNow', 'tryIncr', 'record', 'set', 'delete', 'deleteMany', 'shortenRetention'] as const
const READS = ['get', 'getMany', 'series', 'sum', 'top', 'rank'] as const

/** A counter on one thread. Adds go to the thread's stripe; all else is checked here and done by the service thread. */
export class ThreadCounter implements Counter {
  /** A closure, since V8 compiles a call to one with all that it captured as constants. See the incr benchmark. */
  declare readonly incr: Counter['incr']
  readonly definition: Definition
  readonly #cells: Cells
  readonly #index: number
  readonly #remote: Remote<CounterCalls>
  readonly #recent: RecentTotals
  readonly #dates: Dates
  readonly #dated: DatedCells
  readonly #tracer: Tracer

  static {
    traceMethods(this.prototype, [...WRITES, ...READS], (counter) => counter.#tracer)
  }

  constructor(
    definition: Definition,
    index: number,
    prefix: string,
    stripe: Stripe,
    remote: Remote<CounterCalls>,
    clock: Clock,
  ) {
    this.#recent = new RecentTotals(clock)
    this.definition = definition
    const cells = new Cells(stripe, index, idCheckFor(definition, prefix))
    this.incr = (id, by = 1, third?: unknown) => (third === undefined ? cells.add(id, by) : refuseThird())
    this.#dates = new Dates(() => stripe.arena.definitions.current(index), clock)
    this.#dated = new DatedCells(cells, index)
    this.#cells = cells
    this.#index = index
    this.#tracer = new Tracer('counter', definition.name)
    this.#remote = remote
  }

  incrAt(at: Instant, id: Id, by: number = 1): void {
    this.#dated.add(this.#dates.minuteOf(at), id, by)
  }

  bind(id: Id): { incr(by?: number): void } {
    this.#labelOf(id)
    return { incr: this.#cells.bind(id) }
  }

  incrMany(ids: Parameter<'incrMany', 0>, by: Parameter<'incrMany', 1> = 1): void {
    addMany(this.#cells, ids, by)
  }

  async incrNow(id: Id, by: number = 1): Promise<number> {
    return await this.#changing(
      id,
      this.#service.call('incrNow', this.#index, this.#labelOf(id), checkInteger('by', by)),
    )
  }

  async tryIncr(id: Id, by: number, bounds: Parameter<'tryIncr', 2>): ReturnType<Counter['tryIncr']> {
    const { min, max } = checkOptions('bounds', bounds, ['min', 'max'])
    if (min === undefined && max === undefined) throw invalid('bounds', 'expected min, max or both')
    const least = min === undefined || min === -Infinity ? Number.MIN_SAFE_INTEGER : checkInteger('bounds.min', min)
    const most =
      max === undefined || max === Infinity ? Number.MAX_SAFE_INTEGER : checkInteger('bounds.max', max, least)
    const call = this.#service.call('tryIncr', this.#index, this.#labelOf(id), checkInteger('by', by), [least, most])
    return await this.#changing(id, call)
  }

  async record(event: Parameter<'record', 0>, options?: Parameter<'record', 1>): ReturnType<Counter['record']> {
    const { eventId, id, by = 1, at } = checkOptions('event', event, ['eventId', 'id', 'by', 'at'])
    const { backfill = false, allowJournal = false } = checkOptions('record', options, ['backfill', 'allowJournal'])
    const call = this.#service.call(
      'record',
      this.#index,
      this.#labelOf(id),
      checkText('eventId', eventId, MAX_ID_BYTES),
      checkInteger('by', by),
      at === undefined ? undefined : checkInstant('at', at),
      checkBoolean('backfill', backfill),
      checkBoolean('allowJournal', allowJournal),
    )
    return await this.#changing(id!, call)
  }

  async get(id: Id, options?: { maxAge?: Duration }): Promise<number> {
    const service = this.#service
    const text = this.#checkId(id)
    const maxAgeMs = checkMaxAge('get', options)
    return await (this.#recent.find(text, maxAgeMs) ??
      this.#recent.keep(text, service.call('get', this.#index, text), maxAgeMs))
  }

  async getMany(ids: readonly Id[], options?: { maxAge?: Duration }): Promise<number[]> {
    const service = this.#service
    const texts = this.#checkIds(ids)
    const maxAgeMs = checkMaxAge('getMany', options)
    const remembered = texts.map((text) => this.#recent.find(text, maxAgeMs))
    const missing = texts.filter((_, i) => !remembered[i])
    const read = missing.length > 0 ? service.call('getMany', this.#index, missing) : Promise.resolve([])
    missing.forEach((text, i) => {
      if (this.#recent.wants(text, maxAgeMs))
        void this.#recent.keep(
          text,
          read.then((totals) => totals[i]),
          maxAgeMs,
        )
    })
    const totals = await read
    let next = 0
    return missing.length === texts.length
      ? totals
      : Promise.all(remembered.map(async (total) => total ?? totals[next++]))
  }

  async set(id: Id, value: number, options?: { ifAbsent?: boolean }): Promise<boolean> {
    const { ifAbsent = false } = checkOptions('set', options, ['ifAbsent'])
    const call = this.#service.call(
      'set',
      this.#index,
      this.#labelOf(id),
      checkInteger('value', value),
      checkBoolean('ifAbsent', ifAbsent),
    )
    return this.#changing(id, call)
  }

  async delete(id: Id): Promise<void> {
    return this.#changing(id, this.#service.call('delete', this.#index, this.#labelOf(id)))
  }

  async deleteMany(ids: readonly Id[]): Promise<void> {
    const texts = this.#checkIds(ids)
    const forget = (): void => texts.forEach((text) => this.#recent.forget(text))
    forget()
    await this.#service.call('deleteMany', this.#index, texts).finally(forget)
  }

  entries(options?: Parameter<'entries', 0>): ReturnType<Counter['entries']> {
    const { prefix = '', signal } = checkOptions('entries', options, ['prefix', 'signal'])
    if (prefix !== '') checkText('prefix', prefix, MAX_ID_BYTES)
    checkSignal(signal)
    const fetch = async (from: unknown): Promise<EntriesPage> =>
      this.#service.call('entries', this.#index, prefix, from)
    return { [Symbol.asyncIterator]: () => uniqueEntries(fetch, signal) }
  }

  async series(id: Id, range: Parameter<'series', 1>): ReturnType<Counter['series']> {
    const { step, ...span } = checkOptions('range', range as Record<string, unknown>, ['from', 'to', 'last', 'step'])
    const unit = checkChoice('step', step, [...STEPS, 'month'])
    const points = await this.#service.call('series', this.#index, this.#checkId(id), checkSpan(span), unit)
    return points.map(({ startMs, label, count }) => ({ start: new Date(startMs), label, count }))
  }

  async sum(id: Id, range: Parameter<'sum', 1>): Promise<number> {
    const span = checkOptions('range', range as Record<string, unknown>, ['from', 'to', 'last'])
    return this.#service.call('sum', this.#index, this.#checkId(id), checkSpan(span))
  }

  async shortenRetention(): Promise<void> {
    return this.#service.call('shortenRetention', this.#index)
  }

  async top(limit: number, options?: Board & { last?: Duration }): ReturnType<Counter['top']> {
    const service = this.#service
    checkInteger('limit', limit, 0, MAX_TOP)
    const { last, ...board } = checkOptions('top', options, ['window', 'at', 'last'])
    if (last === undefined) return service.call('top', this.#index, limit, ...this.#checkBoard('top', board))
    if (board.window !== undefined || board.at !== undefined) throw invalid('last', 'cannot combine with window or at')
    checkDuration('last', last)
    return service.call('topOfLast', this.#index, limit, last)
  }

  async rank(id: Id, options?: Board): Promise<number | null> {
    return this.#service.call('rank', this.#index, this.#checkId(id), ...this.#checkBoard('rank', options))
  }

  get #service(): Remote<CounterCalls> {
    this.#cells.stripe.assertOpen()
    return this.#remote
  }

  #checkId(id: unknown): string {
    return this.#cells.checkId('id', id)
  }

  #checkIds(ids: unknown): string[] {
    return checkIds(ids, this.#cells.checkId)
  }

  #labelOf(id: unknown): number | string {
    return this.#cells.labelOf(id)
  }

  /** No total that was asked for before a write ended may stand after it. */
  #changing<T>(id: Id, write: Promise<T>): Promise<T> {
    const forget = (): void => this.#recent.forget(id)
    forget()
    write.then(forget, forget)
    return write
  }

  #checkBoard(method: string, board: Board | undefined): [Board['window'], When | undefined] {
    const { window, at } = checkOptions(method, board, ['window', 'at'])
    if (window === undefined && at !== undefined) throw invalid('at', 'needs a window')
    if (window !== undefined) checkChoice('window', window, WINDOWS)
    return [window, at === undefined ? undefined : checkInstant('at', at)]
  }
}

function refuseThird(): never {
  const remedy = 'for another time use incrAt(at, id, by), and for a list incrMany(ids), not ids.forEach(counter.incr)'
  throw invalid('incr', `takes an id and an amount, and no third argument; ${remedy}`)
}

function checkMaxAge(method: string, options: { maxAge?: Duration } | undefined): number | undefined {
  const { maxAge } = checkOptions(method, options, ['maxAge'])
  return maxAge === undefined ? undefined : checkDuration('maxAge', maxAge, 0, Infinity)
}
