import { types } from 'node:util'
import { Calendar, isLocalTime } from '../../base/calendar.js'
import { checkOptions, invalid, show } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { MINUTE_MS } from '../../base/duration.js'
import { checkNotAhead } from '../shared/ahead.js'
import type { Definition } from '../shared/definition.js'
import { checkInstant } from './spans.js'

/** Reads the times that callers give their adds. */
export class Dates {
  readonly #current: () => Definition
  readonly #clock: Clock
  #definition: Definition
  #calendar: Calendar
  /** A log gives the same time again and again, and reading text takes microseconds. */
  #last: { when: number | string; minute: number } | undefined
  /** A time that has passed is not ahead, so most adds need no look at the clock. */
  #passedMs = 0

  /** `current` gives another definition once that has been borrowed. */
  constructor(current: () => Definition, clock: Clock) {
    this.#current = current
    this.#definition = current()
    this.#clock = clock
    this.#calendar = new Calendar(this.#definition.timeZone ?? 'UTC')
  }

  /** Checks an instant, and returns its epoch minute. */
  minuteOf(at: unknown): number {
    const when = checkInstant('at', at)
    if (when === this.#last?.when) return this.#last.minute
    if (this.#definition.borrow === 'wanted') this.#catchUp(when)
    const atMs = this.#calendar.parse('at', when)
    if (atMs > this.#passedMs) checkNotAhead(this.#definition, atMs, (this.#passedMs = this.#clock.date()))
    this.#last = { when, minute: Math.floor(atMs / MINUTE_MS) }
    return this.#last.minute
  }

  #catchUp(when: number | string): void {
    this.#definition = this.#current()
    const { name, timeZone = 'UTC', borrow } = this.#definition
    if (borrow !== 'wanted') this.#calendar = new Calendar(timeZone)
    else if (isLocalTime(when)) {
      const problem = `${show(when)} is a local time, and the time zone of ${show(name)} has yet to come from Redis`
      throw invalid('at', `${problem}; await engine.ready() first, or give an offset such as Z`)
    }
  }
}

/** The `at` of a method's options. */
export function timeIn(method: string, options: { at?: unknown }): unknown {
  // A Date would pass for options that are empty.
  if (typeof options !== 'object' || types.isDate(options)) throw invalid(method, 'expected options, as in { at }')
  return checkOptions(method, options, ['at']).at
}
