import type { Calendar } from '../../base/calendar.js'
import { invalid } from '../../base/check.js'
import { type Deferred, deferred } from '../../base/deferred.js'
import { MINUTE_MS } from '../../base/duration.js'
import { hasCode, HotlaneError } from '../../base/errors.js'
import { BOARD } from '../../delivery/batch.js'
import type { Outbox } from '../../delivery/outbox.js'
import { BOARD_RETENTION_MS, type Window } from '../shared/definition.js'
import type { When } from '../shared/protocol.js'
import type { CounterKeys } from '../stores/keys.js'
import { expiryOf, lastStarts } from '../stores/ranges.js'
import { countOf, type Ranked } from '../stores/ranking.js'
import type { BoardStore } from '../stores/store.js'
import type { AllTimeBoards } from './all-time-boards.js'
import type { Drain } from './drain.js'
import { exact } from '../shared/commands.js'
import { type BoardReader, topOfSpan } from './span-top.js'

type Top = { id: string; count: number }[]

/** Reads leaderboards. Ranks cannot be patched with pending counts as a total can, so those are sent first. */
export class Boards {
  readonly #store: BoardStore
  readonly #outbox: Outbox
  readonly #drain: Drain
  readonly #allTime: AllTimeBoards
  /** Spans are summed one at a time, which bounds their memory. Equal questions that wait share an answer. */
  readonly #waiting = new Map<string, { counter: CounterKeys; answer: Deferred<Top> }>()
  #turn: Promise<void> = Promise.resolve()

  constructor(store: BoardStore, outbox: Outbox, drain: Drain, allTime: AllTimeBoards) {
    this.#allTime = allTime
    this.#store = store
    this.#outbox = outbox
    this.#drain = drain
  }

  async top(counter: CounterKeys, limit: number, window: Window | undefined, at: When | undefined): Promise<Top> {
    const key = await this.#keyOf(counter, window, at)
    return checked(counter, await this.#reader(counter, key).head(limit))
  }

  async rank(
    counter: CounterKeys,
    id: string,
    window: Window | undefined,
    at: When | undefined,
  ): Promise<number | null> {
    const key = await this.#keyOf(counter, window, at)
    const position = await this.#store.position(counter.boardSlot, key, id)
    return position === null ? null : position + 1
  }

  /** Over the current window and those before it, `count` in all. */
  async topOfLast(counter: CounterKeys, limit: number, window: Window, count: number): Promise<Top> {
    await this.#sendPending(counter)
    const calendar = await this.#store.calendarOf(counter)
    const question = `${counter.index} ${limit} ${window} ${count}`
    const shared = this.#waiting.get(question)
    // Each caller gets objects of its own, since one message would keep them the same.
    if (shared) return structuredClone(await shared.answer.promise)
    const answer = deferred<Top>()
    this.#waiting.set(question, { counter, answer })
    const sum = async (): Promise<void> => {
      if (this.#waiting.get(question)?.answer !== answer) return
      this.#waiting.delete(question)
      answer.resolve(await this.#sum(counter, limit, calendar, window, count))
    }
    this.#turn = this.#turn.then(sum).catch((error: Error) => {
      answer.reject(error)
      if (hasCode(error, 'STORE_UNAVAILABLE')) this.#failWaiting(counter, error)
    })
    return answer.promise
  }

  async #sum(counter: CounterKeys, limit: number, calendar: Calendar, window: Window, count: number): Promise<Top> {
    const { clock } = this.#outbox.context
    const starts = lastStarts(calendar, window, count, clock.date())
    const boards = starts.map((start) => this.#reader(counter, counter.board(window, start)))
    const top = await topOfSpan(boards, limit)
    const oldest = starts.at(-1)!
    if (isKept(calendar, window, oldest, clock.date())) return checked(counter, top)
    const problem = `the board of ${calendar.label(window, oldest)} expired while so many ids were summed`
    throw new HotlaneError('FULL', `${problem}; ask for a shorter span`)
  }

  /** Fails the spans that wait for the same node as `failed`. In turn, each would take a timeout of its own. */
  #failWaiting(failed: CounterKeys, error: Error): void {
    const nodeOf = (counter: CounterKeys): unknown => this.#store.nodeOf(this.#store.partitionOf(counter, BOARD, ''))
    for (const [question, { counter, answer }] of this.#waiting) {
      if (nodeOf(counter) !== nodeOf(failed)) continue
      this.#waiting.delete(question)
      answer.reject(error)
    }
  }

  async #sendPending(counter: CounterKeys): Promise<void> {
    await this.#drain.run()
    await this.#outbox.flushBoards(counter, this.#store.partitionOf(counter, BOARD, ''))
  }

  async #keyOf(counter: CounterKeys, window: Window | undefined, at: When | undefined): Promise<string> {
    const nowMs = this.#outbox.context.clock.date()
    if (!window) {
      await this.#drain.run()
      await this.#outbox.flushBoards(counter)
      await this.#allTime.catchUp(counter)
      return counter.board()
    }
    await this.#sendPending(counter)
    const calendar = await this.#store.calendarOf(counter)
    const start = calendar.start(window, Math.floor(calendar.parse('at', at ?? nowMs) / MINUTE_MS))
    if (isKept(calendar, window, start, nowMs)) return counter.board(window, start)
    const kept = 'minutes are kept for 2 hours, hours are kept for 2 days, and days for 35'
    throw invalid('at', `the board of ${calendar.label(window, start)} has expired; ${kept}`)
  }

  #reader(counter: CounterKeys, key: string): BoardReader {
    const store = this.#store
    const ranked = (scored: [string, number][]): Ranked[] => scored.map(([id, score]) => [id, countOf(score)])
    return {
      head: async (limit) => ranked(await store.lowest(counter.boardSlot, key, limit)),
      countsOf: async (ids) => (await store.scores(counter.boardSlot, key, ids)).map((score) => countOf(score ?? 0)),
      async *pages() {
        let cursor: unknown
        do {
          const { items, next } = await store.scanMembers(counter.boardSlot, key, cursor)
          cursor = next
          yield ranked(items)
        } while (cursor !== undefined)
      },
    }
  }
}

function isKept(calendar: Calendar, window: Window, start: number, nowMs: number): boolean {
  return expiryOf(calendar, { step: window, start }, BOARD_RETENTION_MS[window])! > nowMs
}

function checked(counter: CounterKeys, ranked: Ranked[]): Top {
  return ranked.map(([id, count]) => ({ id, count: exact(count, counter, id) }))
}
