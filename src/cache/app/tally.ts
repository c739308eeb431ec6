import type { Clock, Timer } from '../../base/clock.js'

export const REPORT_MS = 500
/** Keeps the service thread's work on one report to a few milliseconds. */
export const MAX_REPORTED_IDS = 10_000

/** `ageMs` is that of the latest read. */
export type ReportReads = (ids: string[], counts: number[], ageMs: number) => void

/** Counts reads by id for the service thread's figures. After a quiet spell it reports at once, and then twice a second. */
export class Tally {
  readonly #counts = new Map<string, number>()
  readonly #clock: Clock
  readonly #send: ReportReads
  #countedAt = 0
  #reportedAt = -Infinity
  #timer: Timer | undefined

  constructor(clock: Clock, send: ReportReads) {
    this.#clock = clock
    this.#send = send
  }

  add(id: string, count: number, now: number): void {
    this.#counts.set(id, (this.#counts.get(id) ?? 0) + count)
    this.#countedAt = now
    // Timers do not fire in a thread that computes, or that piscina has parked.
    if (now - this.#reportedAt >= REPORT_MS || this.#counts.size === MAX_REPORTED_IDS) this.report()
    else this.#timer ??= this.#clock.after(REPORT_MS, this.report).unref()
  }

  readonly report = (): void => {
    if (this.#counts.size === 0) return
    this.#timer?.cancel()
    this.#timer = undefined
    this.#reportedAt = this.#clock.now()
    this.#send([...this.#counts.keys()], [...this.#counts.values()], this.#reportedAt - this.#countedAt)
    this.#counts.clear()
  }
}
