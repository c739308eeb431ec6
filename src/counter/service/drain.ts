import { setTimeout as sleep } from 'node:timers/promises'
import { MINUTE_MS } from '../../base/duration.js'
import { coalesce } from '../../base/coalesce.js'
import type { PlainId } from '../../base/count.js'
import { inSlices } from '../../base/slices.js'
import type { Arena } from '../shared/arena.js'
import { cellAt, CELLS_PER_PAGE, GATE, Gate, MINUTE } from '../shared/layout.js'

export interface Sink {
  count(counter: number, id: PlainId, minute: number, delta: number): void
  /** The counts of the cells with these ordinals have been passed on. Their pages may be reused once this returns. */
  taken(ordinals: Int32Array): void
}

const PAGES_PER_STEP = 4
const BULK_WAIT_MS = 5000

/** Moves counts out of the arena, by subtracting from each total what it last saw there. It never writes a live cell. */
export class Drain {
  readonly #arena: Arena
  readonly #sink: Sink
  readonly #changed = new Int32Array(PAGES_PER_STEP * CELLS_PER_PAGE)
  #ended = false

  constructor(arena: Arena, sink: Sink) {
    this.#arena = arena
    this.#sink = sink
  }

  /** Resolves once all that was counted before the call has reached the sink. */
  readonly run = coalesce(() => inSlices(this.#pass()))

  /** Shuts the gate and takes the last counts. See `Stripe.settleLate` for the other side. */
  async end(): Promise<void> {
    const { words } = this.#arena
    this.#arena.shutGate()
    // An add stores and then looks at the gate, with no fence between. If it found the gate open, its store
    // may sit in a processor's buffer for some nanoseconds more, which this pause outlasts.
    let waitedMs = 0
    do await sleep(1)
    while (this.#arena.anyInBulk() && waitedMs++ < BULK_WAIT_MS)
    await this.run()
    this.#ended = true
    // One more pass may have begun meanwhile, and `seen` is final only after it.
    await this.run()
    Atomics.store(words, GATE, Gate.CLOSED)
  }

  *#pass(): Generator<void> {
    if (this.#ended) return
    const arena = this.#arena
    // What is found was counted since the last pass began, and one begins on every minute's edge.
    const minute = arena.words[MINUTE]
    arena.words[MINUTE] = Math.floor(Date.now() / MINUTE_MS)
    const pages = arena.listPages()
    for (let first = 0; first < pages.length; first += PAGES_PER_STEP) {
      yield this.#step(pages.subarray(first, first + PAGES_PER_STEP), minute)
    }
  }

  #step(pages: Int32Array, minute: number): void {
    const arena = this.#arena
    const { words, seen } = arena
    // Seals are read before totals: a page sealed during the scan may hold adds that the scan missed.
    // Once the gate is shut nothing is freed, since a late add is decided by what `seen` says.
    const sealed = arena.open ? pages.filter((page) => arena.isSealed(page)) : []
    const found = arena.core.findChanged(words, seen, pages, this.#changed)
    for (let i = 0; i < found; i++) {
      const ordinal = this.#changed[i]
      const cell = cellAt(ordinal)
      const total = words[cell]
      this.#sink.count(arena.counterOf(cell), arena.idOf(cell), minute, arena.deltaOf(cell, total - seen[ordinal]))
      seen[ordinal] = total
    }
    if (found > 0) this.#sink.taken(this.#changed.subarray(0, found))
    for (const page of sealed) arena.free(page)
  }
}
