import { MAX_TIMER_MS } from '../deadline.js'

/** Time, passed in so that a simulation can replace it. */
export interface Clock {
  /** Monotonic milliseconds. */
  now(): number
  /** Returns a function that cancels the call. */
  after(delayMs: number, action: () => void): () => void
}

/** The same on every thread of the process, so one thread can check a deadline that another has set. */
export function monotonicMs(): number {
  const [seconds, nanoseconds] = process.hrtime()
  return seconds * 1e3 + nanoseconds / 1e6
}

export const systemClock: Clock = {
  now: monotonicMs,
  after(delayMs, action) {
    // Whole milliseconds, since Node keeps one list of timers for each distinct delay.
    const timer = setTimeout(action, Math.min(Math.max(Math.ceil(delayMs), 1), MAX_TIMER_MS))
    return () => clearTimeout(timer)
  },
}
