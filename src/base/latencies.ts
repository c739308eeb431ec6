// Histograms of how long things take, in shared memory. Each thread has a row of its own, so recording takes no atomics.
import type { Allocator } from './allocator.js'
import type { Clock } from './clock.js'

/** Each bucket's upper bound. One more bucket takes the rest. */
export const BOUNDS_MS = [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000]
export const CALLERS = ['counter', 'cache', 'limiter', 'lock'] as const
/** Only the service thread records flushes. It has no seat, so it uses that part of the first row. */
const SERIES = [...CALLERS, 'flush'] as const
export type Series = (typeof SERIES)[number]

/** A series is the count of each bucket, and then the sum. They are doubles, which no number of calls overflows. */
const SUM = BOUNDS_MS.length + 1
const SERIES_LENGTH = SUM + 1
const ROW_LENGTH = SERIES.length * SERIES_LENGTH

export interface Histogram {
  counts: number[]
  sumMs: number
}

export class Latencies {
  readonly #figures: Float64Array
  readonly #row: number
  readonly #clock: Clock

  static allocate(buffer: Allocator, seats: number): SharedArrayBuffer {
    return buffer(seats * ROW_LENGTH * Float64Array.BYTES_PER_ELEMENT)
  }

  /** A seat's next thread carries its row on, so no figure ever falls. */
  constructor(memory: SharedArrayBuffer, seat: number, clock: Clock) {
    this.#figures = new Float64Array(memory)
    this.#row = seat * ROW_LENGTH
    this.#clock = clock
  }

  record(series: Series, ms: number): void {
    const start = this.#row + SERIES.indexOf(series) * SERIES_LENGTH
    let bucket = 0
    while (bucket < BOUNDS_MS.length && ms > BOUNDS_MS[bucket]) bucket++
    this.#figures[start + bucket]++
    this.#figures[start + SUM] += ms
  }

  /** Records how long a call takes from now, however it ends. It returns a new promise, so that an ignored rejection still shows. */
  time<T>(series: Series, call: Promise<T>): Promise<T> {
    const startedAt = this.#clock.now()
    return call.then(
      (value) => {
        this.record(series, this.#clock.now() - startedAt)
        return value
      },
      (error: unknown) => {
        this.record(series, this.#clock.now() - startedAt)
        throw error
      },
    )
  }

  /** Of all threads together. */
  read(series: Series): Histogram {
    const figures = this.#figures
    const sums = new Float64Array(SERIES_LENGTH)
    for (let start = SERIES.indexOf(series) * SERIES_LENGTH; start < figures.length; start += ROW_LENGTH) {
      for (let i = 0; i < SERIES_LENGTH; i++) sums[i] += figures[start + i]
    }
    return { counts: [...sums.subarray(0, SUM)], sumMs: sums[SUM] }
  }
}
