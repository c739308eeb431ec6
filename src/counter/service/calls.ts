import type { Thread } from '../../runtime/shared/contract.js'
import { HotlaneError, messageOf } from '../../base/errors.js'
import { invalid, show } from '../../base/check.js'
import { MINUTE_MS } from '../../base/duration.js'
import type { Unit } from '../stores/calendar.js'
import { type Commands, fingerprintOf, JOURNALED } from '../../delivery/commands.js'
import { type Delta, parseDelta, type PlainId, plainId, plus } from '../../base/count.js'
import { DEFAULT_DEDUPE_MS, type Window } from '../shared/definition.js'
import type { CounterKeys } from '../stores/keys.js'
import { type Action, BOARD } from '../../delivery/batch.js'
import type { Depot, Outbox } from '../../delivery/outbox.js'
import { BOARD_RETENTION_MS, coverOf, expiryOf, type History, MAX_AHEAD_MS, pointsOf } from '../stores/ranges.js'
import { exact, Reader } from './reader.js'
import { Answer } from '../stores/store.js'

/** Epoch milliseconds, or ISO 8601 text that has yet to be read. */
export type When = number | string

/** Hears of every count, for the ranking of hot keys. */
export type Observer = (name: string, id: PlainId, amount: number) => void

/** What the calls need of the service. */
export interface Desk {
  depot: Depot
  outbox: Outbox
  commands: Commands
  observe: Observer
  counter(index: number): CounterKeys
  /** Resolves once all that any thread has counted is in the outbox. */
  drain(): Promise<void>
  flush(): Promise<void>
  /** Throws FULL if no more may be held. */
  assertRoom(): void
}

const IDS_PER_ROUND = 2000

/**
 * A counter's asynchronous methods, as the service thread does them. Each begins with a drain, which is
 * what orders it after the counts that any thread has made.
 */
export class CounterCalls {
  readonly #desk: Desk
  readonly #reader: Reader
  readonly #declaring = new Map<string, Promise<unknown>>()
  readonly #nextShard = new Map<CounterKeys, number>()

  constructor(desk: Desk) {
    this.#desk = desk
    this.#reader = new Reader(desk.depot, desk.outbox)
  }

  flush(): Promise<void> {
    return this.#desk.flush()
  }

  async get(_: Thread, index: number, id: string): Promise<number> {
    await this.#desk.drain()
    return this.#reader.total(this.#desk.counter(index), plainId(id))
  }

  async getMany(_: Thread, index: number, ids: string[]): Promise<number[]> {
    const counter = this.#desk.counter(index)
    const totals: number[] = []
    const perRound = Math.ceil(IDS_PER_ROUND / counter.shards)
    await this.#desk.drain()
    for (let first = 0; first < ids.length; first += perRound) {
      const round = ids.slice(first, first + perRound).map((id) => this.#reader.total(counter, plainId(id)))
      totals.push(...(await Promise.all(round)))
    }
    return totals
  }

  async incr(_: Thread, index: number, given: PlainId, by: number): Promise<number> {
    const [counter, id] = [this.#desk.counter(index), plainId(given)]
    await this.#desk.drain()
    const shard = counter.shards > 1 ? await this.#shardFor(counter, id) : 0
    const answer = await this.#add(counter, id, shard, { kind: 'incr', by })
    try {
      const whole = counter.shards === 1 && answer[0] === Answer.YES
      return whole ? totalIn(answer, counter, id) : await this.#reader.total(counter, id)
    } catch (error) {
      return halfDone('the increment was applied, but its total cannot be given')(error)
    }
  }

  async tryIncr(
    _: Thread,
    index: number,
    given: PlainId,
    by: number,
    bounds: [number, number],
  ): Promise<{ applied: boolean; value: number }> {
    const [counter, id] = [this.#desk.counter(index), plainId(given)]
    await this.#desk.drain()
    const answer = await this.#add(counter, id, 0, { kind: 'incr', by, bounds })
    return { applied: isYes('tryIncr', answer, counter), value: totalIn(answer, counter, id) }
  }

  async set(_: Thread, index: number, given: PlainId, value: number, ifAbsent: boolean): Promise<boolean> {
    const [counter, id] = [this.#desk.counter(index), plainId(given)]
    await this.#desk.drain()
    const written = isYes('set', await this.#run(counter, id, 0, { kind: 'put', value, ifAbsent }), counter)
    if (written && counter.definition.windows) {
      await this.#run(counter, id, BOARD, { kind: 'rerank', score: value }).catch(
        halfDone('the total was set, but perhaps not its rank'),
      )
    }
    return written
  }

  async delete(_: Thread, index: number, given: PlainId): Promise<void> {
    const [counter, id] = [this.#desk.counter(index), plainId(given)]
    await this.#desk.drain()
    const stored = Number((await this.#run(counter, id, 0, { kind: 'remove' })).slice(1))
    const others = Array.from({ length: Math.max(stored, counter.shards) - 1 }, (_, i) =>
      this.#run(counter, id, i + 1, { kind: 'remove' }),
    )
    if (counter.definition.windows) others.push(this.#run(counter, id, BOARD, { kind: 'rerank' }))
    await Promise.all(others).catch(halfDone('the id was deleted only in part; delete it again'))
  }

  async record(
    _: Thread,
    index: number,
    given: PlainId,
    eventId: string,
    by: number,
    at: When | undefined,
    backfill: boolean,
    allowJournal: boolean,
  ): Promise<'counted' | 'duplicate' | 'journaled'> {
    const { commands, depot } = this.#desk
    const [counter, id] = [this.#desk.counter(index), plainId(given)]
    if (allowJournal && !commands.log) throw invalid('allowJournal', 'needs an engine with a journalDir')
    if (allowJournal) this.#desk.assertRoom()
    const nowMs = Date.now()
    const atMs = at === undefined ? nowMs : depot.zones.agreed(counter).parse('at', at)
    if (atMs > nowMs + MAX_AHEAD_MS) throw invalid('at', `${new Date(atMs).toISOString()} is more than a day ahead`)
    if (!backfill && atMs < nowMs - (counter.definition.dedupeMs ?? DEFAULT_DEDUPE_MS)) {
      const problem = 'is older than dedupeWindow, so a duplicate would go unnoticed; to count it anyway, set backfill'
      throw new HotlaneError('EVENT_TOO_OLD', `at: ${new Date(atMs).toISOString()} ${problem}`)
    }
    await this.#desk.drain()
    // Events are remembered beside the first shard, wherever the others are, so they count there too.
    const action: Action = { kind: 'once', by, fingerprint: fingerprintOf(id, eventId) }
    this.#desk.observe(counter.definition.name, id, by)
    const answer = await commands.run(counter, id, 0, Math.floor(atMs / MINUTE_MS), action, allowJournal)
    return answer === Answer.YES ? 'counted' : answer === JOURNALED ? 'journaled' : 'duplicate'
  }

  async series(
    _: Thread,
    index: number,
    text: string,
    from: When,
    to: When,
    unit: Unit,
  ): Promise<{ startMs: number; label: string; count: number }[]> {
    const [counter, id] = [this.#desk.counter(index), plainId(text)]
    const history = await this.#historyOf(counter)
    const { calendar } = history
    const points = pointsOf(history, calendar.parse('from', from), calendar.parse('to', to), unit)
    const counts = await this.#reader.buckets(
      counter,
      id,
      points.flatMap(({ buckets }) => buckets),
    )
    let next = 0
    return points.map(({ start, buckets }) => ({
      startMs: start * MINUTE_MS,
      label: calendar.label(unit, start),
      count: exact(counts.slice(next, (next += buckets.length)).reduce(plus), counter, id),
    }))
  }

  async sum(_: Thread, index: number, text: string, from: When, to: When): Promise<number> {
    const [counter, id] = [this.#desk.counter(index), plainId(text)]
    const history = await this.#historyOf(counter)
    const buckets = coverOf(history, history.calendar.parse('from', from), history.calendar.parse('to', to))
    return exact((await this.#reader.buckets(counter, id, buckets)).reduce<Delta>(plus, 0), counter, id)
  }

  async top(
    _: Thread,
    index: number,
    limit: number,
    window: Window | undefined,
    at: When | undefined,
  ): Promise<{ id: string; count: number }[]> {
    const counter = this.#desk.counter(index)
    const lowest = await this.#desk.depot.store.lowest(counter.boardSlot, await this.#board(counter, window, at), limit)
    return lowest.map(([id, score]) => ({
      id,
      count: exact(Number.isSafeInteger(score) ? -score : BigInt(-score), counter, id),
    }))
  }

  async rank(
    _: Thread,
    index: number,
    id: string,
    window: Window | undefined,
    at: When | undefined,
  ): Promise<number | null> {
    const counter = this.#desk.counter(index)
    const position = await this.#desk.depot.store.position(
      counter.boardSlot,
      await this.#board(counter, window, at),
      id,
    )
    return position === null ? null : position + 1
  }

  #add(counter: CounterKeys, id: PlainId, shard: number, action: Action & { kind: 'incr' }): Promise<string> {
    this.#desk.observe(counter.definition.name, id, action.by)
    return this.#desk.commands.run(counter, id, shard, counter.timed ? Math.floor(Date.now() / MINUTE_MS) : 0, action)
  }

  #run(counter: CounterKeys, id: PlainId, shard: number, action: Action): Promise<string> {
    return this.#desk.commands.run(counter, id, shard, 0, action)
  }

  /** Takes the shards in turn, once the id's own slot knows how many there are. */
  async #shardFor(counter: CounterKeys, id: PlainId): Promise<number> {
    const lane = this.#desk.outbox.lane(counter.slotOf(id, 0))
    if (!this.#desk.outbox.mayShard(counter, id)) {
      const name = `${counter.index} ${lane.slot}`
      if (!this.#declaring.has(name)) {
        const declaring = this.#run(counter, id, 0, { kind: 'declare' }).finally(() => this.#declaring.delete(name))
        this.#declaring.set(name, declaring)
      }
      await this.#declaring.get(name)?.catch((error: HotlaneError) => {
        throw error.code === 'OUTCOME_UNKNOWN' ? this.#desk.outbox.trouble(lane.slot) : error
      })
      lane.declared.add(counter)
    }
    const shard = this.#nextShard.get(counter) ?? Math.floor(Math.random() * counter.shards)
    this.#nextShard.set(counter, (shard + 1) % counter.shards)
    return shard
  }

  async #historyOf(counter: CounterKeys): Promise<History> {
    const [calendar] = await Promise.all([this.#desk.depot.zones.calendarOf(counter), this.#desk.drain()])
    return { calendar, retentionMs: counter.definition.retentionMs!, nowMs: Date.now() }
  }

  /** The key of a board. Ranks cannot be patched with pending counts as a total can, so those are sent first. */
  async #board(counter: CounterKeys, window: Window | undefined, at: When | undefined): Promise<string> {
    const { outbox, depot } = this.#desk
    const nowMs = Date.now()
    await this.#desk.drain()
    await outbox.flushLane(outbox.lane(counter.boardSlot))
    if (!window) return counter.board()
    const calendar = await depot.zones.calendarOf(counter)
    const start = calendar.start(window, Math.floor(calendar.parse('at', at ?? nowMs) / MINUTE_MS))
    if (expiryOf(calendar, { step: window, start }, BOARD_RETENTION_MS[window])! > nowMs)
      return counter.board(window, start)
    throw invalid(
      'at',
      `the board of ${calendar.label(window, start)} has expired; hours are kept for 2 days, and days for 35`,
    )
  }
}

/** For a failure after a call's first write. STORE_UNAVAILABLE would tell the caller that nothing was applied. */
function halfDone(state: string): (error: unknown) => never {
  return (error) => {
    throw new HotlaneError('OUTCOME_UNKNOWN', `${state}: ${messageOf(error)}`)
  }
}

function totalIn(answer: string, counter: CounterKeys, id: PlainId): number {
  return exact(parseDelta(answer.slice(1)) ?? 0, counter, id)
}

function isYes(method: string, answer: string, { definition }: CounterKeys): boolean {
  if (answer[0] !== Answer.SHARDED) return answer[0] === Answer.YES
  throw invalid(method, `needs the total in one key, and ${show(definition.name)} has been used with shards`)
}
