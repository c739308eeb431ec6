/** Node's timers overflow past this, and then fire at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1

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

export interface Deferred<T> {
  promise: Promise<T>
  resolve: (value: T) => void
  reject: (error: Error) => void
}

/**
 * A class, since V8 learns from one burst to allocate a literal's objects in old space, where each then keeps
 * its promise and result alive through young collections (bench/suites/cache.js).
 */
class Resolvers<T> implements Deferred<T> {
  resolve!: (value: T) => void
  reject!: (error: Error) => void
  readonly promise = new Promise<T>((resolve, reject) => {
    this.resolve = resolve
    this.reject = reject
  })
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<T = void>(): Deferred<T> {
  return new Resolvers()
}
