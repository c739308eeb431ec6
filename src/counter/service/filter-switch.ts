import type { Clock } from '../../base/clock.js'
import { HotlaneError } from '../../base/errors.js'
import type { Arena } from '../shared/arena.js'
import { FILTERS } from '../shared/layout.js'
import type { SketchStore } from '../stores/store.js'

/** After a refusal, which may last, so that it does not fill the server's log. */
const RETRY_MS = 10_000

/**
 * Lets threads filter the members of hot ids, once the store has shown that it hashes them as the filters do.
 * Until then, and for good if it hashes otherwise, they pass on every member.
 */
export class FilterSwitch {
  readonly #arena: Arena
  readonly #store: SketchStore
  readonly #clock: Clock
  readonly #report: (error: unknown) => void
  #asking: Promise<void> | undefined
  #askAt = -Infinity

  constructor(arena: Arena, store: SketchStore, clock: Clock, report: (error: unknown) => void) {
    this.#arena = arena
    this.#store = store
    this.#clock = clock
    this.#report = report
  }

  /** Asks the store, if that is still to do and there is a distinct count. It never rejects. */
  check(): Promise<void> | undefined {
    if (this.#asking || this.#clock.now() < this.#askAt) return this.#asking
    if (!this.#arena.definitions.all().some(({ distinct }) => distinct)) return undefined
    return (this.#asking = this.#ask().finally(() => (this.#asking = undefined)))
  }

  /** Makes every thread drop its filters, which may hold members that the store no longer has. */
  renew(): void {
    const { words } = this.#arena
    if (words[FILTERS] !== 0) Atomics.store(words, FILTERS, (words[FILTERS] % 2 ** 30) + 1)
  }

  async #ask(): Promise<void> {
    try {
      if (await this.#store.hashesAlike()) Atomics.compareExchange(this.#arena.words, FILTERS, 0, 1)
      this.#askAt = Infinity
    } catch (error) {
      // Whatever stops the question stops the members too, and is reported for them.
      if (!(error instanceof HotlaneError)) this.#report(error)
      if (!(error instanceof HotlaneError) || error.code !== 'STORE_UNAVAILABLE')
        this.#askAt = this.#clock.now() + RETRY_MS
    }
  }
}
