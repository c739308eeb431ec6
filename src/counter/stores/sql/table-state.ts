import type { Clock } from '../../../base/clock.js'
import { TransactionSize } from './batch-size.js'
import type { Key } from './ids.js'
import { RowWaits } from './row-waits.js'
import type { Cause } from './write.js'

/**
 * How a table is written. When one way fails, all is undone and the next try takes more care:
 *
 *   blind       one UPDATE, which gives up at once on a row that is locked, or on a table that has triggers
 *   locking     locks the rows that are free, hands back the writes to the others, and reads back what it wrote
 *   isolating   also tries rows apart, until it has those that fail, are slow, or do not take what they are given
 */
export type Care = 'blind' | 'locking' | 'isolating'

/** A table that needed care gets it for this long, without a try that would probably fail. */
const CAREFUL_MS = 5000
/** A row whose write was given up is left alone for this many times as long as that took. */
const REST = 10
const MAX_RESTING = 1000

/** What one table has taught the writer. Nothing that it learns affects another table. */
export class TableState {
  readonly partition: number
  readonly size: TransactionSize = new TransactionSize()
  readonly waits: RowWaits
  readonly #clock: Clock
  readonly #neededAt = { locking: -Infinity, isolating: -Infinity }
  readonly #resting = new Map<Key, { until: number; verdict: Cause | 'busy' }>()

  constructor(partition: number, clock: Clock, timeoutMs: number) {
    this.partition = partition
    this.waits = new RowWaits(clock, timeoutMs)
    this.#clock = clock
  }

  get care(): Care {
    const since = this.#clock.now() - CAREFUL_MS
    return this.#neededAt.isolating > since ? 'isolating' : this.#neededAt.locking > since ? 'locking' : 'blind'
  }

  needed(care: 'locking' | 'isolating'): void {
    this.#neededAt[care] = this.#clock.now()
  }

  /** The write of this row alone was given up after `tookMs`. */
  rest(key: Key, tookMs: number, verdict: Cause | 'busy'): void {
    this.#resting.delete(key)
    if (this.#resting.size === MAX_RESTING) this.#resting.delete(this.#resting.keys().next().value!)
    this.#resting.set(key, { until: this.#clock.now() + REST * tookMs, verdict })
  }

  /** What its writes get without a try. */
  restingVerdict(key: Key): Cause | 'busy' | undefined {
    const row = this.#resting.get(key)
    return row && row.until > this.#clock.now() ? row.verdict : undefined
  }

  /** Whether the row is to be tried apart from others, since its last write was given up. */
  isSuspect(key: Key): boolean {
    return this.#resting.has(key)
  }

  acquit(key: Key): void {
    this.#resting.delete(key)
  }
}
