import { heapBytes } from '../base/heap.js'
import type { Batch } from './batch.js'
import type { Chain } from './chain.js'

/** Acknowledged batches are kept this long while the destination is up, for a failover to forget. */
export const KEEP_MS = 30_000
const MAX_BYTES = Math.min(64 * 2 ** 20, heapBytes() / 8)
/** Trimming a little further than needed keeps it from running for every batch. */
const TRIM_TO_BYTES = MAX_BYTES * 0.9
const BATCH_BYTES = 600

/** The batches that the destination has acknowledged lately, oldest first, in case a failover forgets them. */
export class ReplayBuffer {
  readonly #batches = new Set<Batch>()
  readonly #laneOf: (partition: number) => { chain: Chain; suspect: boolean }
  #bytes = 0

  constructor(laneOf: (partition: number) => { chain: Chain; suspect: boolean }) {
    this.#laneOf = laneOf
  }

  add(batch: Batch): void {
    this.#batches.add(batch)
    this.#bytes += bytesOf(batch)
    if (this.#bytes > MAX_BYTES) this.trim(-Infinity)
  }

  /** Gives a batch up, as when it is to be sent once more. False if it was not kept. */
  recall(batch: Batch): boolean {
    if (!this.#batches.delete(batch)) return false
    this.#bytes -= bytesOf(batch)
    return true
  }

  /** Drops what was acknowledged by `oldest`, unless the destination may have forgotten it; and what does not fit. */
  trim(oldest: number): void {
    for (const batch of this.#batches) {
      const lane = this.#laneOf(batch.partition)
      if (this.#bytes <= TRIM_TO_BYTES && (batch.acknowledgedAt! > oldest || lane.suspect)) break
      lane.chain.drop(batch)
      this.recall(batch)
    }
  }
}

/** In arrays, an id takes 40 bytes less than it was charged while it could be looked up. */
function bytesOf({ bytes, size }: Batch): number {
  return BATCH_BYTES + bytes - 40 * size
}
