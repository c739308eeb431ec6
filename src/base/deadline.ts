import { MAX_TIMER_MS } from './clock.js'

/** Monotonic milliseconds, the same on every thread, so one thread can check a deadline that another has set. */
export function now(): number {
  const [seconds, nanoseconds] = process.hrtime()
  return seconds * 1e3 + nanoseconds / 1e6
}

/** Settles as `work` does, or rejects with `late()` after `timeoutMs`. The work itself is not cancelled. */
export function within<T>(work: Promise<T>, timeoutMs: number, late: () => Error): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(late()), Math.min(Math.ceil(timeoutMs), MAX_TIMER_MS))
    work.then(
      (value) => {
        clearTimeout(timer)
        resolve(value)
      },
      (error: Error) => {
        clearTimeout(timer)
        reject(error)
      },
    )
  })
}

/** How long to wait before retry number `attempt`: from 10 ms, doubling up to `maxMs`, with jitter. */
export function backoffMs(attempt: number, maxMs: number): number {
  return Math.min(10 * 2 ** attempt, maxMs) * (0.75 + Math.random() / 4)
}
