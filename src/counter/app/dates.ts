import { Calendar } from '../../base/calendar.js'
import type { Clock } from '../../base/clock.js'
import { MINUTE_MS } from '../../base/duration.js'
import { checkNotAhead } from '../shared/ahead.js'
import type { Definition } from '../shared/definition.js'
import { checkInstant } from './spans.js'

/** Reads the times that callers give their adds. */
export class Dates {
  readonly #definition: Definition
  readonly #clock: Clock
  readonly #calendar: Calendar
  /** A log gives the same time again and again, and reading text takes microseconds. */
  #last: { when: number | string; minute: number } | undefined
  /** A time that has passed is not ahead, so most adds need no look at the clock. */
  #passedMs = 0

  constructor(definition: Definition, clock: Clock) {
    this.#definition = definition
    this.#clock = clock
    this.#calendar = new Calendar(definition.timeZone ?? 'UTC')
  }

  /** Checks an instant, and returns its epoch minute. */
  minuteOf(at: unknown): number {
    const when = checkInstant('at', at)
    if (when === this.#last?.when) return this.#last.minute
    const atMs = this.#calendar.parse('at', when)
    if (atMs > this.#passedMs) checkNotAhead(this.#definition, atMs, (this.#passedMs = this.#clock.date()))
    this.#last = { when, minute: Math.floor(atMs / MINUTE_MS) }
    return this.#last.minute
  }
}
