import { MAX_TIMER_MS } from '../../base/clock.js'
import { now } from '../../base/deadline.js'

/** Time, passed in so that a simulation can replace it. */
export interface Clock {
  /** Monotonic milliseconds. */
  now(): number
  /** Returns a function that cancels the call. */
  after(delayMs: number, action: () => void): () => void
}

export const systemClock: Clock = {
  now,
  after(delayMs, action) {
    // Whole milliseconds, since Node keeps one list of timers for each distinct delay.
    const timer = setTimeout(action, Math.min(Math.max(Math.ceil(delayMs), 1), MAX_TIMER_MS))
    return () => clearTimeout(timer)
  },
}
