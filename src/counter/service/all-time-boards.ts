import type { Timer } from '../../base/clock.js'
import type { PlainId } from '../../base/count.js'
import { toHotlaneError } from '../../base/errors.js'
import { BOARD } from '../../delivery/batch.js'
import { isLasting } from '../../delivery/destination.js'
import type { Outbox } from '../../delivery/outbox.js'
import type { CounterKeys } from '../stores/keys.js'
import type { CounterStore } from '../stores/store.js'
import { BoardMarks } from './board-marks.js'
import { type BoardSources, BoardSteps } from './board-steps.js'
import type { EntryLister } from './entries.js'
import type { CounterReader } from './reader.js'
import type { Around } from './restorer.js'

const TICK_MS = 2000

interface Board {
  counter: CounterKeys
  marks: BoardMarks
  steps: BoardSteps
  /** The server that had the board at the last look. */
  serverId?: string | undefined
}

/** The totals that a batch or a request writes. */
interface Written {
  parts: { counter: CounterKeys; ids: PlainId[] }[]
}

/** Ends a write that `AllTimeBoards.begin` was told of, with the ids whose totals it may have changed. */
export type EndWrite = (ids: Iterable<PlainId>) => void

/**
 * Keeps all-time boards equal to the totals. On a single Redis a write does that in its own script. Elsewhere the writer
 * lists the ids that it has changed (`BoardMarks`), and any process copies their totals to the board (`BoardSteps`).
 * A sweep does the same for all ids: it fills a new board, and mends one whose list may be incomplete.
 *
 * The embedded store needs none of this, since it has a counter's board from its first count.
 */
export class AllTimeBoards {
  readonly #sources: BoardSources | undefined
  readonly #outbox: Outbox
  /** Those that this process has written or read, by name. */
  readonly #boards = new Map<string, Board>()
  readonly #sending = new WeakMap<Written, Map<CounterKeys, EndWrite>>()
  /** Those that wait for a step. They take turns, since each step of a sweep holds a page of totals. */
  readonly #queue = new Set<Board>()
  #working = false
  #timer: Timer | undefined
  #closed = false

  constructor(store: CounterStore, outbox: Outbox, reader: CounterReader, lister: EntryLister) {
    const { clock, timeoutMs } = outbox.context
    this.#sources = store.boardState && { clock, timeoutMs, store, state: store.boardState, reader, lister }
    this.#outbox = outbox
  }

  /** Comes before any write to a counter's totals, which has to wait for `ready`. Undefined if no board is to be kept. */
  begin(counter: CounterKeys): { ready: Promise<void> | undefined; end: EndWrite } | undefined {
    const board = this.#boardOf(counter)
    if (!board) return undefined
    // The script may have listed ids in place of ranking them.
    if (!counter.boardApart) return { ready: undefined, end: () => void (board.steps.unfinished = true) }
    const end: EndWrite = (ids) => {
      board.marks.end(ids)
      board.steps.unfinished = true
      void this.#tend(board)
    }
    return { ready: board.marks.begin(), end }
  }

  /** `begin` for a batch, which may be sent many times before `ended`. */
  sending(batch: Written): Promise<unknown> | undefined {
    if (this.#sending.has(batch)) return undefined
    const [ends, waits] = [new Map<CounterKeys, EndWrite>(), [] as Promise<void>[]]
    for (const { counter } of batch.parts) {
      const write = ends.has(counter) ? undefined : this.begin(counter)
      if (write) ends.set(counter, write.end)
      if (write?.ready) waits.push(write.ready)
    }
    if (ends.size > 0) this.#sending.set(batch, ends)
    return waits.length > 0 ? Promise.all(waits) : undefined
  }

  ended(batch: Written): void {
    for (const [counter, end] of this.#sending.get(batch) ?? []) end(idsOf(batch, counter))
    this.#sending.delete(batch)
  }

  /** A server has forgotten writes, so a board may have totals that are gone. */
  doubt(): void {
    for (const { marks } of this.#boards.values()) marks.doubt()
  }

  /** `begin` for awaited writes. */
  readonly around: Around = (commands) => {
    if (!commands.some(({ counter }) => counter.definition.windows)) return undefined
    const written = { parts: commands.map(({ counter, id }) => ({ counter, ids: [id] })) }
    return { ready: this.sending(written), end: () => this.ended(written) }
  }

  /** Resolves once any process that reads the counter's board will see the writes of this one that have ended. */
  async listed(counter: CounterKeys): Promise<void> {
    await this.#boardOf(counter)?.marks.send()
  }

  /** Resolves once the board is filled, and has the totals of all writes that are listed. */
  async catchUp(counter: CounterKeys): Promise<void> {
    await this.listed(counter)
    await this.#boardOf(counter)?.steps.catchUp()
  }

  /** A process may be frozen or end after a flush, so this also signs off. */
  async flush(): Promise<void> {
    await Promise.all(Array.from(this.#boards.values(), (board) => this.#lookBack(board).marks.settle(0)))
  }

  close(): void {
    this.#closed = true
    this.#timer?.cancel()
  }

  #boardOf(counter: CounterKeys): Board | undefined {
    const { name, windows } = counter.definition
    if (!windows || !this.#sources) return undefined
    if (!this.#boards.has(name)) {
      const marks = new BoardMarks(counter, this.#sources.state, this.#outbox)
      this.#boards.set(name, { counter, marks, steps: new BoardSteps(counter, this.#sources) })
      this.#timer ??= this.#sources.clock.every(TICK_MS, () => this.#tick())
    }
    return this.#boards.get(name)
  }

  #tick(): void {
    for (const board of this.#boards.values()) {
      if (!this.#lookBack(board).marks.owing && !board.steps.unfinished) continue
      void this.#tend(board)
    }
  }

  /** A failover may have cost ids that the board's server had taken. */
  #lookBack(board: Board): Board {
    const { destination } = this.#outbox.context
    const serverId = destination.nodeOf(destination.partitionOf(board.counter, BOARD, ''))?.session?.serverId
    if (serverId !== undefined && serverId !== (board.serverId ?? serverId)) board.marks.doubt()
    board.serverId = serverId ?? board.serverId
    return board
  }

  /** What fails is tried again at the next tick. */
  async #tend(board: Board): Promise<void> {
    if (this.#closed) return
    try {
      await this.#lookBack(board).marks.settle(TICK_MS)
      this.#queue.add(board)
      if (!this.#working) await this.#work()
    } catch (error) {
      this.#failed(error)
    }
  }

  async #work(): Promise<void> {
    this.#working = true
    for (const board of this.#queue) {
      this.#queue.delete(board)
      if (!this.#closed && (await board.steps.work().catch(this.#failed))) this.#queue.add(board)
    }
    this.#working = false
  }

  readonly #failed = (error: unknown): undefined => {
    if (!this.#closed && isLasting(toHotlaneError(error))) this.#outbox.context.report(error)
  }
}

function* idsOf({ parts }: Written, counter: CounterKeys): Generator<PlainId> {
  for (const part of parts) if (part.counter === counter) yield* part.ids
}
