import { CellIndex } from './cell-index.js'
import { type Deferred, deferred } from '../../base/deferred.js'
import { coalesce } from '../../base/coalesce.js'
import type { PlainId } from '../../base/count.js'
import { MINUTE_MS } from '../../base/duration.js'
import type { Count } from '../../base/tally.js'
import { BOARD, HISTORY } from '../../delivery/batch.js'
import type { Outbox } from '../../delivery/outbox.js'
import type { Arena } from '../shared/arena.js'
import { cellAt, CELLS_PER_PAGE, GATE, Gate, MINUTE } from '../shared/layout.js'
import { CounterKeys, type Keyspace } from '../stores/keys.js'
import { DrainedRows } from './drained-rows.js'
import type { Shards } from './shards.js'

/** Hears of every count, for the ranking of hot keys. */
export type Observer = (name: string, id: PlainId, amount: Count) => void

const PAGES_PER_STEP = 4
const BULK_WAIT_MS = 5000

/**
 * Moves counts from the arena to the outbox, by subtracting from each total what it last saw there. It never writes a
 * live total.
 */
export class Drain {
  readonly #observe: Observer
  readonly shards: Shards
  readonly rows: DrainedRows
  /** Hears of the cells whose counts have been moved, by their ordinals. Their pages may be reused once it returns. */
  onDrained: ((ordinals: Int32Array) => void) | undefined
  readonly #arena: Arena
  readonly #outbox: Outbox
  readonly #space: Keyspace
  readonly #counters: CounterKeys[] = []
  readonly #changed = new Int32Array(PAGES_PER_STEP * CELLS_PER_PAGE)
  /** Made by the first call of `runFor`. */
  #index: CellIndex | undefined
  /** Calls of `runFor` that wait for the index to catch up, in order. */
  readonly #waiting: { counter: number; id: PlainId; done: Deferred<void> }[] = []
  /** The minute that undrained counts belong to, while a pass is under way. */
  #passMinute: number | undefined
  #ended = false

  constructor(arena: Arena, outbox: Outbox, space: Keyspace, observe: Observer, shards: Shards) {
    this.#arena = arena
    this.#outbox = outbox
    this.#space = space
    this.#observe = observe
    this.shards = shards
    this.rows = new DrainedRows(arena)
    outbox.onRelief = () => (arena.backlogBytes = outbox.backlog.bytes)
  }

  counter(index: number): CounterKeys {
    return (this.#counters[index] ??= new CounterKeys(this.#arena.definitions.all()[index], index, this.#space))
  }

  /** Throws FULL if the outbox may hold no more. */
  assertRoom(): void {
    if (this.#outbox.backlog.bytes >= this.#arena.limits.maxBytes) throw this.#arena.fullError()
  }

  /** Resolves once all that any thread counted before the call is in the outbox. */
  readonly run = coalesce(() => this.#outbox.context.clock.inSlices(this.#pass()))

  /** The same for one id, at a cost that does not depend on how many others there are. Calls end in their order. */
  runFor({ index: counter }: CounterKeys, id: PlainId): Promise<void> | undefined {
    this.#index ??= new CellIndex(this.#arena, this.#outbox.context.clock.random() * 2 ** 31)
    if (this.#waiting.length === 0 && this.#index.catchUp()) return void this.#moveId(counter, id)
    const done = deferred()
    if (this.#waiting.push({ counter, id, done }) === 1) void this.#serveWaiting()
    return done.promise
  }

  /** Shuts the gate and takes the last counts. See `Stripe.decideLate` for the other side. */
  async end(): Promise<void> {
    const { clock } = this.#outbox.context
    this.#arena.shutGate()
    // An add stores and then looks at the gate, with no fence between. If it found the gate open, its store
    // may sit in a processor's buffer for some nanoseconds more, which this pause outlasts.
    await clock.sleep(1)
    await clock.until(() => !this.#arena.anyInBulk(), BULK_WAIT_MS)
    await this.run()
    this.#ended = true
    // One more pass may have begun meanwhile, and `seen` is final only after it.
    await this.run()
    Atomics.store(this.#arena.words, GATE, Gate.CLOSED)
  }

  async #serveWaiting(): Promise<void> {
    try {
      for (let served = 1; served > 0; served = this.#waiting.length) {
        await this.run()
        // Those who came during the pass may have counted behind it.
        const caughtUp = this.#index!.catchUp()
        for (const { counter, id, done } of this.#waiting.splice(0, caughtUp ? Infinity : served)) {
          if (caughtUp) this.#moveId(counter, id)
          done.resolve()
        }
      }
    } catch (error) {
      for (const { done } of this.#waiting.splice(0)) done.reject(error as Error)
    }
  }

  #moveId(counter: number, id: PlainId): void {
    const ordinals = this.#ended ? [] : this.#index!.changed(counter, id)
    if (ordinals.length > 0) this.#move(Int32Array.from(ordinals).sort(), this.#passMinute ?? this.#arena.words[MINUTE])
  }

  *#pass(): Generator<void> {
    if (this.#ended) return
    const arena = this.#arena
    // What is found was counted since the last pass began, and one begins on every minute's edge.
    const minute = (this.#passMinute = arena.words[MINUTE])
    arena.words[MINUTE] = Math.floor(this.#outbox.context.clock.date() / MINUTE_MS)
    const pages = arena.listPages()
    for (let first = 0; first < pages.length; first += PAGES_PER_STEP) {
      yield this.#step(pages.subarray(first, first + PAGES_PER_STEP), minute)
    }
    this.#passMinute = undefined
  }

  #step(pages: Int32Array, minute: number): void {
    const arena = this.#arena
    // Seals are read before totals: a page sealed during the scan may hold adds that the scan missed.
    // Once the gate is shut nothing is freed, since a late add is decided by what `seen` says.
    const sealed = arena.open ? pages.filter((page) => arena.isSealed(page)) : []
    const found = arena.core.findChanged(arena.words, arena.seen, pages, this.#changed)
    if (found > 0) this.#move(this.#changed.subarray(0, found), minute)
    for (const page of sealed) {
      this.#index?.remove(page)
      this.rows.forget(page)
      arena.free(page)
    }
    if (this.#index) for (const page of pages) this.#index.add(page)
  }

  /** What a cell has gained. From now on that counts as seen. */
  #take(ordinal: number, cell: number): Count {
    const arena = this.#arena
    if (arena.isRow(cell)) return this.rows.take(ordinal)
    const units = arena.words[cell] - arena.seen[ordinal]
    arena.seen[ordinal] += units
    return units === 0 ? 0 : arena.deltaOf(cell, units)
  }

  #move(ordinals: Int32Array, passMinute: number): void {
    const [arena, outbox] = [this.#arena, this.#outbox]
    for (const ordinal of ordinals) {
      const cell = cellAt(ordinal)
      const counter = this.counter(arena.counterOf(cell))
      const id = arena.idOf(cell)
      const delta = this.#take(ordinal, cell)
      if (delta === 0) continue
      const minute = arena.minuteOf(cell, passMinute)
      const boardMinute = counter.boardMinute(minute)
      const shard = counter.shards > 1 ? this.shards.forCount(counter, id) : 0
      if (counter.historyApart) outbox.add(counter, 0, 0, id, delta)
      outbox.add(counter, counter.historyMinute(minute), counter.historyApart ? HISTORY : shard, id, delta)
      if (boardMinute !== undefined) outbox.add(counter, boardMinute, BOARD, id, delta)
      // The members that reach a cell say nothing of how busy an id is.
      if (!counter.definition.distinct) this.#observe(counter.definition.name, id, delta)
    }
    this.onDrained?.(ordinals)
    this.rows.confirm()
    arena.backlogBytes = outbox.backlog.bytes
  }
}
