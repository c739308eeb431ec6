import { HEAP_BYTES } from '../shared/heap.js'

/** Decoded objects take several times their encoded size, and the heap is the application's first. */
const DEFAULT_BYTES = Math.floor(HEAP_BYTES / 32)

export interface Spender {
  readonly bytes: number
  /** Gives up one value. */
  evict(): void
}

/** The encoded bytes that some local layers may keep between them. The one that keeps most makes room. */
export class Budget {
  readonly maxBytes: number
  readonly spenders = new Set<Spender>()
  bytes = 0

  constructor(maxBytes: number = DEFAULT_BYTES) {
    this.maxBytes = maxBytes
  }

  /** `bytes` is no more than `maxBytes`. */
  makeRoom(bytes: number): void {
    while (this.bytes + bytes > this.maxBytes) {
      let largest: Spender | undefined
      for (const spender of this.spenders) if (spender.bytes > (largest?.bytes ?? 0)) largest = spender
      largest!.evict()
    }
  }
}
