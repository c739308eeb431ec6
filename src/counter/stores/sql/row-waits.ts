import type { Clock } from '../../../base/clock.js'
import type { Key } from './ids.js'

const FIRST_WAIT_MS = 50
const MAX_WAIT_MS = 1000
/** After a long wait in vain, there is no other for this many times as long. */
const REST = 3
const MAX_ROWS = 1000

export interface Wait {
  readonly key: Key
  readonly ms: number
}

/**
 * Decides which row a transaction waits for. Rows that others hold are skipped, and one that is held back to back would
 * be skipped for ever. So each transaction may queue for one row, before it holds any other, which keeps it out of
 * deadlocks. The rows take turns, and a row's wait doubles each time that it was in vain.
 */
export class RowWaits {
  readonly #clock: Clock
  readonly #maxMs: number
  /** The rows that were found busy, by their turns. */
  readonly #rows = new Map<Key, Wait>()
  #restsUntil = -Infinity

  constructor(clock: Clock, timeoutMs: number) {
    this.#clock = clock
    this.#maxMs = Math.min(Math.max(timeoutMs / 4, FIRST_WAIT_MS), MAX_WAIT_MS)
  }

  /** Among the rows that are `wanted`. If none was busy before, it is the `urgent` one. */
  choose(wanted: (key: Key) => boolean, urgent: Key | undefined): Wait | undefined {
    const rested = this.#clock.now() >= this.#restsUntil
    for (const row of this.#rows.values()) {
      if ((rested || row.ms === FIRST_WAIT_MS) && wanted(row.key)) return row
    }
    return urgent !== undefined && !this.#rows.has(urgent) ? { key: urgent, ms: FIRST_WAIT_MS } : undefined
  }

  wasInVain({ key, ms }: Wait): void {
    if (ms > FIRST_WAIT_MS) this.#restsUntil = this.#clock.now() + REST * ms
    this.wasFree(key)
    this.wasBusy(key, Math.min(2 * ms, this.#maxMs))
  }

  wasBusy(key: Key, ms: number = FIRST_WAIT_MS): void {
    if (this.#rows.has(key)) return
    if (this.#rows.size === MAX_ROWS) this.#rows.delete(this.#rows.keys().next().value!)
    this.#rows.set(key, { key, ms })
  }

  wasFree(key: Key): void {
    this.#rows.delete(key)
  }
}
