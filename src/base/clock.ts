import { randomBytes } from 'node:crypto'
import { nextTick, nextTurn, RealDate, realHrtime, RealTimer, type Timer } from './unfaked.js'

export type { Timer }

/** Node's timers overflow past this, and then fire at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1
/** How long a job may keep its thread. Cache reads and lock renewals share the service thread with flushes. */
const SLICE_MS = 0.25

/**
 * Time, timers and randomness. All code takes them from the clock that it was given, so that a simulation can
 * supply its own, and replay a run from its seed. A subclass provides the abstract members; the rest follows.
 */
export abstract class Clock {
  /** Monotonic milliseconds, the same on every thread, so one thread can check a deadline that another has set. */
  abstract now(): number
  /** Epoch milliseconds. They may jump, and differ between machines. */
  abstract date(): number
  /** From 0 to just under 1. */
  abstract random(): number
  /** 18 hexadecimal digits that nobody has used before. */
  abstract uniqueId(): string
  abstract after(delayMs: number, action: () => void): Timer
  /** Runs `action` before this thread next looks for I/O. */
  abstract endOfTick(action: () => void): void
  /** Resolves after it has. */
  abstract nextTurn(): Promise<void>

  /** `nextTurn` without a promise, so that a test's clock can run `action` inside a synchronous call. */
  inNextTurn(action: () => void): void {
    void this.nextTurn().then(action)
  }

  every(intervalMs: number, action: () => void): Timer {
    let unreferenced = false
    const run = (): void => {
      next = this.after(intervalMs, run)
      if (unreferenced) next.unref()
      action()
    }
    let next = this.after(intervalMs, run)
    const timer: Timer = {
      cancel: () => next.cancel(),
      unref() {
        unreferenced = true
        next.unref()
        return timer
      },
    }
    return timer
  }

  sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.after(delayMs, resolve))
  }

  /** Asks `holds` at intervals, and resolves to whether it did within `timeoutMs`. */
  async until(holds: () => boolean, timeoutMs: number = Infinity, intervalMs: number = 1): Promise<boolean> {
    for (const deadline = this.now() + timeoutMs; !holds(); await this.sleep(intervalMs)) {
      if (this.now() >= deadline) return false
    }
    return true
  }

  /** Settles as `work` does, or rejects with `late()` after `timeoutMs`. The work itself is not cancelled. */
  within<T>(work: Promise<T>, timeoutMs: number, late: () => Error, keepsAlive: boolean = true): Promise<T> {
    return new Promise((resolve, reject) => {
      const timer = this.after(timeoutMs, () => reject(late()))
      if (!keepsAlive) timer.unref()
      const end = (): void => timer.cancel()
      work.then(resolve, reject)
      work.then(end, end)
    })
  }

  /** How long to wait before retry number `attempt`: from 10 ms, doubling up to `maxMs`, with jitter. */
  backoffMs(attempt: number, maxMs: number): number {
    return Math.min(10 * 2 ** attempt, maxMs) * (0.75 + this.random() / 4)
  }

  /** Runs a long job to its end, letting other work in between its steps every so often. */
  async inSlices(steps: Iterator<unknown>): Promise<void> {
    for (let sliceEnd = this.now() + SLICE_MS; !steps.next().done;) {
      if (this.now() < sliceEnd) continue
      await this.nextTurn()
      sliceEnd = this.now() + SLICE_MS
    }
  }
}

/** A constant of this module, since looking it up costs a take as much as its compare-and-swap (bench/suites/limits.js). */
const hrtime = realHrtime

class SystemClock extends Clock {
  now(): number {
    // Destructuring is so much bytecode that V8 would stop inlining halfway through a take (bench/suites/limits.js).
    const time = hrtime()
    return time[0] * 1e3 + time[1] * 1e-6
  }

  date(): number {
    return RealDate.now()
  }

  random(): number {
    return Math.random()
  }

  uniqueId(): string {
    return randomBytes(9).toString('hex')
  }

  after(delayMs: number, action: () => void): Timer {
    // Whole milliseconds, since Node keeps one list of timers for each distinct delay.
    return new RealTimer(Math.min(Math.max(Math.ceil(delayMs), 1), MAX_TIMER_MS), action)
  }

  endOfTick(action: () => void): void {
    nextTick(action)
  }

  nextTurn(): Promise<void> {
    return nextTurn()
  }
}

export const systemClock: Clock = new SystemClock()
