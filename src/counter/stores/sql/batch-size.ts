import type { BatchLimit } from '../../../delivery/batch-size.js'

const FIRST = 1000
/** Larger transactions are hardly quicker for each row, and hold the application's rows for longer. */
const MOST = 5000
/** For one statement. The least time limit that a statement has is above both. */
const QUICK_MS = 200
const SLOW_MS = 400
const SILENT_MS = 1000

/** How many ids go in a table's transaction: few enough that it is short, whatever its triggers and indexes cost. */
export class TransactionSize implements BatchLimit {
  limit = FIRST
  /** Falls when the server refuses a size, and rises only slowly. */
  #ceiling = MOST

  rulesOut(size: number): boolean {
    return size > 2 * this.limit
  }

  /** A lane's time includes round trips and the wait for a turn, which smaller batches would not shorten. */
  answered(): void {}

  /** The server worked this long on the slowest statement of a batch. */
  measured(size: number, workMs: number): void {
    if (workMs > SLOW_MS) this.#shrink(size / 2)
    if (workMs > QUICK_MS || size < this.limit) return
    this.#ceiling = Math.min(Math.ceil(this.#ceiling * 1.02), MOST)
    this.limit = Math.min(2 * this.limit, this.#ceiling)
  }

  /** A connection that is cut at once says nothing of the size. */
  unanswered(size: number, waitedMs: number): void {
    if (waitedMs > SILENT_MS) this.#shrink(size / 4)
  }

  /** The server would not take a statement this long. */
  refused(size: number): void {
    this.#ceiling = Math.ceil(size / 2)
    this.#shrink(size / 4)
  }

  #shrink(size: number): void {
    this.limit = Math.min(this.limit, Math.max(Math.ceil(size), 1))
  }
}
