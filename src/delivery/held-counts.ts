import type { Clock, Timer } from '../base/clock.js'
import type { HotlaneError } from '../base/errors.js'
import type { Batch, CounterInfo } from './batch.js'
import { isLasting, type Outcome } from './destination.js'
import type { Pending } from './pending.js'
import type { Settlement } from './settle.js'

const MAX_BACKOFF_MS = 500
/** Held counts are tried again at this pace at most, so that a million refused keys do not keep the destination busy. */
const RETRIES_PER_MS = 50

/** Decides when a lane tries again the counts that were handed back to it, and knows how long they have waited and why. */
export class HeldCounts {
  reason: HotlaneError | undefined
  /** When some last got through. */
  relievedAt = -Infinity
  readonly #clock: Clock
  readonly #pending: Pending
  readonly #onDue: () => void
  /** The open batches that try some again. */
  readonly #retries = new Set<Batch>()
  /** The counters whose counts are held for a cause that passes, such as a move. */
  readonly #away = new Set<CounterInfo>()
  /** Pauses since some last got through, and the keys that have been held during this one. */
  #pauses = 0
  #keys = 0
  #timer: Timer | undefined

  constructor(clock: Clock, pending: Pending, onDue: () => void) {
    this.#clock = clock
    this.#pending = pending
    this.#onDue = onDue
  }

  /** When the oldest first arrived; Infinity if there is none. */
  get since(): number {
    let since = this.#pending.heldSince
    for (const batch of this.#retries) since = Math.min(since, batch.heldSince)
    return since
  }

  hasAway(counter: CounterInfo): boolean {
    return this.#away.has(counter)
  }

  numbered(batch: Batch): void {
    if (batch.heldSince < Infinity) this.#retries.add(batch)
  }

  abandoned(batch: Batch): void {
    this.#retries.delete(batch)
  }

  settled(batch: Batch, { handedBack }: Outcome, { heldKeys, reason }: Settlement): void {
    if (this.#retries.delete(batch)) {
      if (heldKeys === 0) [this.relievedAt, this.#pauses] = [this.#clock.now(), 0]
      for (const { counter } of batch.parts) this.#away.delete(counter)
    }
    for (const { part, reason: cause = reason } of handedBack) {
      if (cause && !isLasting(cause)) this.#away.add(batch.parts[part].counter)
    }
    if (heldKeys === 0) return
    this.reason = reason ?? this.reason
    this.#keys += heldKeys
    this.schedule()
  }

  schedule(): void {
    this.#timer ??= this.#clock.after(this.#clock.backoffMs(this.#pauses++, MAX_BACKOFF_MS), () => this.#pace())
  }

  close(): void {
    this.#timer?.cancel()
  }

  /** Waits a little longer for each count that was held meanwhile, and then lets them all go. */
  #pace(): void {
    const pauseMs = this.#keys / RETRIES_PER_MS
    this.#keys = 0
    const retry = (): void => {
      this.#timer = this.#pending.retry() ? undefined : this.#clock.after(MAX_BACKOFF_MS, retry)
      this.#onDue()
    }
    this.#timer = this.#clock.after(pauseMs, retry)
  }
}
