import { checkSignal } from '../../base/abort.js'
import { STEPS } from '../../base/calendar.js'
import { checkBoolean, checkChoice, checkInteger, checkOptions, checkText, invalid } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { type PlainId, plainId } from '../../base/count.js'
import { traceMethods, Tracer } from '../../base/diagnostics.js'
import { checkDuration, type Duration } from '../../base/duration.js'
import { HotlaneError } from '../../base/errors.js'
import { type Id, MAX_ID_BYTES } from '../../base/id.js'
import type { Latencies } from '../../base/latencies.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { MAX_AHEAD_MS } from '../shared/ahead.js'
import {
  type Action,
  Answer,
  fateOfEvent,
  fingerprintOf,
  halfDone,
  isYes,
  noTotal,
  totalIn,
} from '../shared/commands.js'
import { DEFAULT_DEDUPE_MS, type Definition, WINDOWS } from '../shared/definition.js'
import { uniqueEntries } from '../shared/entries.js'
import type { CounterCalls, EntriesPage, When } from '../shared/protocol.js'
import type { Board, Counter, Instant } from '../shared/types.js'
import { addMany } from './bulk.js'
import { Cells } from './cells.js'
import { DatedCells } from './dated-cells.js'
import { Dates } from './dates.js'
import type { Direct } from './direct.js'
import { checkIds, idCheckFor } from './ids.js'
import { RecentTotals } from './recent-totals.js'
import { checkInstant, checkSpan } from './spans.js'
import type { Stripe } from './stripe.js'

type Parameter<M extends keyof Counter, N extends number> = Parameters<Counter[M]>[N]

/** What the calls that may use the thread's own connection need. They time themselves, so this `remote` does not. */
export interface Awaiting {
  direct: Direct
  remote: Remote<CounterCalls>
  latencies: Latencies
  hasJournal: boolean
}

const MAX_TOP = 10_000
const WRITES = ['incrNow', 'tryIncr', 'record', 'set', 'delete', 'deleteMany', 'shortenRetention'] as const
const READS = ['get', 'getMany', 'series', 'sum', 'top', 'rank'] as const

/** A counter on one thread. Adds go to the thread's stripe; all else is checked here, and done by `Direct` or the service thread. */
export class ThreadCounter implements Counter {
  /** A closure, since V8 compiles a call to one with all that it captured as constants. See the incr benchmark. */
  declare readonly incr: Counter['incr']
  readonly definition: Definition
  readonly #cells: Cells
  readonly #index: number
  readonly #remote: Remote<CounterCalls>
  readonly #awaiting: Awaiting
  readonly #clock: Clock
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
    awaiting: Awaiting,
  ) {
    this.#awaiting = awaiting
    this.#clock = clock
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

  async incrNow(given: Id, by: number = 1): Promise<number> {
    const id = this.#idOf(given)
    return await this.#write(
      id,
      { kind: 'incr', by: checkInteger('by', by) },
      (remote) => remote.call('incrNow', this.#index, id, by),
      (answer, remote) => {
        if (answer[0] !== Answer.YES) return remote.call('get', this.#index, String(id)).catch(noTotal)
        try {
          return totalIn(answer, this, id)
        } catch (error) {
          return noTotal(error)
        }
      },
    )
  }

  async tryIncr(given: Id, by: number, bounds: Parameter<'tryIncr', 2>): ReturnType<Counter['tryIncr']> {
    const { min, max } = checkOptions('bounds', bounds, ['min', 'max'])
    if (min === undefined && max === undefined) throw invalid('bounds', 'expected min, max or both')
    const least = min === undefined || min === -Infinity ? Number.MIN_SAFE_INTEGER : checkInteger('bounds.min', min)
    const most =
      max === undefined || max === Infinity ? Number.MAX_SAFE_INTEGER : checkInteger('bounds.max', max, least)
    const id = this.#idOf(given)
    return await this.#write(
      id,
      { kind: 'incr', by: checkInteger('by', by), bounds: [least, most] },
      (remote) => remote.call('tryIncr', this.#index, id, by, [least, most]),
      (answer) => ({ applied: isYes('tryIncr', answer, this), value: totalIn(answer, this, id) }),
    )
  }

  async record(event: Parameter<'record', 0>, options?: Parameter<'record', 1>): ReturnType<Counter['record']> {
    const { eventId, id: given, by = 1, at } = checkOptions('event', event, ['eventId', 'id', 'by', 'at'])
    const { backfill = false, allowJournal = false } = checkOptions('record', options, ['backfill', 'allowJournal'])
    const [id, name] = [this.#idOf(given), checkText('eventId', eventId, MAX_ID_BYTES)]
    checkInteger('by', by)
    const when = at === undefined ? undefined : checkInstant('at', at)
    checkBoolean('backfill', backfill)
    // The service thread knows why an event is refused, and whether the journal has room.
    const mayJournal = checkBoolean('allowJournal', allowJournal)
    const isPlain =
      this.#isRecent(when) && (!mayJournal || (this.#awaiting.hasJournal && this.#cells.stripe.arena.usage < 1 / 2))
    return await this.#write(
      id,
      isPlain ? () => ({ kind: 'once', by, fingerprint: fingerprintOf(id, name) }) : undefined,
      (remote) => remote.call('record', this.#index, id, name, by, when, backfill, allowJournal),
      fateOfEvent,
      mayJournal,
    )
  }

  async get(id: Id, options?: { maxAge?: Duration }): Promise<number> {
    this.#cells.stripe.assertOpen()
    const text = this.#checkId(id)
    const maxAgeMs = checkMaxAge('get', options)
    return await (this.#recent.find(text, maxAgeMs) ?? this.#recent.keep(text, this.#read(text), maxAgeMs))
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

  async set(given: Id, value: number, options?: { ifAbsent?: boolean }): Promise<boolean> {
    const { ifAbsent = false } = checkOptions('set', options, ['ifAbsent'])
    const id = this.#idOf(given)
    return await this.#write(
      id,
      { kind: 'put', value: checkInteger('value', value), ifAbsent: checkBoolean('ifAbsent', ifAbsent) },
      (remote) => remote.call('set', this.#index, id, value, ifAbsent),
      (answer) => isYes('set', answer, this),
    )
  }

  async delete(given: Id): Promise<void> {
    const id = this.#idOf(given)
    const viaPort = (remote: Remote<CounterCalls>): Promise<void> => remote.call('delete', this.#index, id)
    // The answer is the highest number of shards that any process has used.
    await this.#write(id, { kind: 'remove' }, viaPort, (answer, remote) =>
      answer === `${Answer.YES}1`
        ? undefined
        : viaPort(remote).catch(halfDone('the id was deleted only in part; delete it again')),
    )
  }

  async deleteMany(ids: readonly Id[]): Promise<void> {
    const texts = this.#checkIds(ids)
    const forget = (): void => texts.forEach((text) => this.#recent.forget(text))
    forget()
    this.#awaiting.direct.handOver()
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

  #idOf(given: unknown): PlainId {
    this.#cells.stripe.assertOpen()
    return plainId(this.#labelOf(given))
  }

  /** Whether an event of this time is neither too old nor too far ahead. */
  #isRecent(at: When | undefined): boolean {
    if (typeof at !== 'number') return at === undefined
    const [ageMs, { dedupeMs = DEFAULT_DEDUPE_MS }] = [
      this.#clock.date() - at,
      this.#cells.stripe.arena.definitions.current(this.#index),
    ]
    return ageMs <= dedupeMs && -ageMs <= MAX_AHEAD_MS.minute
  }

  #read(id: string): Promise<number> {
    const { direct, remote, latencies } = this.#awaiting
    return latencies.time(
      'counter',
      direct.read(this.#index, plainId(id), () => remote.call('get', this.#index, id)),
    )
  }

  /** Makes a write on this thread's connection if it can, and else `viaPort`. No total that was asked for before its end may stand. */
  async #write<T>(
    id: PlainId,
    action: Action | (() => Action) | undefined,
    viaPort: (remote: Remote<CounterCalls>) => Promise<T>,
    resultOf: (answer: string, remote: Remote<CounterCalls>) => T | Promise<T>,
    mayJournal: boolean = false,
  ): Promise<T> {
    const [{ direct, remote, latencies }, startedAt] = [this.#awaiting, this.#clock.now()]
    this.#recent.forget(id)
    try {
      const counter = action && direct.qualified(this.#index)
      if (!counter) return await direct.detour(this.#index, () => viaPort(remote))
      const answer = await direct.write(counter, id, typeof action === 'function' ? action() : action, mayJournal)
      const result = resultOf(answer, remote)
      return result instanceof Promise ? await result : result
    } catch (error) {
      // An error that is made here has the caller's frames in its stack.
      if (!(error instanceof HotlaneError)) throw error
      throw new HotlaneError(error.code, error.message, error.cause ? { cause: error.cause } : {})
    } finally {
      this.#recent.forget(id)
      latencies.record('counter', this.#clock.now() - startedAt)
    }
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
