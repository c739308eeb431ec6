import { invalid, show } from './check.js'
import { DAY_MS, HOUR_MS, MINUTE_MS } from './duration.js'
import { luxon } from './libraries.js'

/** A Date, epoch milliseconds or ISO 8601 text. Text without an offset is read in the counter's or limiter's time zone. */
export type Instant = Date | number | string

export const STEPS = ['minute', 'hour', 'day'] as const
export type Step = (typeof STEPS)[number]
export type Unit = Step | 'month'
/** Unless the clocks change. */
export const STEP_MS: Record<Step, number> = { minute: MINUTE_MS, hour: HOUR_MS, day: DAY_MS }

const DAY = 1440
const LENGTH = { minute: 1, hour: 60, day: DAY }
const LABEL_LENGTH = { minute: 16, hour: 16, day: 10, month: 7 }
const MAX_CACHED_DAYS = 50_000
/** Intl knows more names of three letters, and takes BST for Bangladesh and IST for India. */
const SHORT_IANA_NAMES = /^(UTC|UCT|GMT|[CEMW]ET|[EHM]ST|PRC|RO[CK])$/i
const LAST_MS = Date.UTC(9999, 0, 1)

/** A zone's offset through one UTC day: `before` until the minute `change`, and `after` from then on. */
interface Offsets {
  before: number
  change: number
  after: number
}

/**
 * Bucket edges in one time zone. Times are epoch minutes, and a bucket is named by its first.
 *
 * An hour begins whenever the local clock shows :00, so a repeated hour is two buckets. A day begins
 * whenever the local date moves forward, so days have 23 or 25 hours, and need not begin at midnight.
 */
export class Calendar {
  readonly timeZone: string
  readonly #offsets = new Map<number, Offsets>()

  constructor(timeZone: string) {
    this.timeZone = timeZone
  }

  /** Reads an instant as epoch milliseconds. */
  parse(argument: string, when: number | string): number {
    const ms = typeof when === 'number' ? when : this.#parseText(argument, when.trim())
    if (ms >= 0 && ms <= LAST_MS) return ms
    throw invalid(argument, `cannot read ${show(when)} as a time from 1970 on; use ISO 8601, as in '2026-12-01T09:30'`)
  }

  isEdge(unit: Unit, minute: number): boolean {
    if (unit === 'minute') return true
    const local = this.#local(minute)
    const newDay = Math.floor(local / DAY) > Math.floor(this.#local(minute - 1) / DAY)
    if (unit === 'hour') return newDay || local % 60 === 0
    return newDay && (unit === 'day' || this.label('month', minute) !== this.label('month', minute - 1))
  }

  /** The start of the bucket that holds `minute`. */
  start(step: Step, minute: number): number {
    const guess = minute - modulo(this.#local(minute), LENGTH[step])
    if (this.offset(guess - 1) === this.offset(minute)) return guess
    while (!this.isEdge(step, minute)) minute--
    return minute
  }

  /** The start of the bucket after the one that holds `minute`. */
  next(unit: Unit, minute: number): number {
    const step = unit === 'month' ? 'day' : unit
    do {
      const guess = minute + LENGTH[step] - modulo(this.#local(minute), LENGTH[step])
      minute = this.offset(guess) === this.offset(minute) ? guess : minute + 1
    } while (!this.isEdge(unit, minute))
    return minute
  }

  label(unit: Unit, minute: number): string {
    return new Date(this.#local(minute) * MINUTE_MS).toISOString().slice(0, LABEL_LENGTH[unit])
  }

  /** In minutes. Asking the zone takes microseconds, and a series asks for thousands. */
  offset(minute: number): number {
    const day = Math.floor(minute / DAY)
    const offsets = this.#offsets.get(day) ?? this.#lookUp(day)
    return minute < offsets.change ? offsets.before : offsets.after
  }

  #parseText(argument: string, text: string): number {
    // luxon would also take a bare time for one of today, and digits alone for a compact date.
    if (!/^\d{4}-\d\d/.test(text)) return NaN
    const time = luxon().DateTime.fromISO(text.replace(' ', 'T'), { zone: this.timeZone })
    if (!time.isValid || !isLocalTime(text)) return time.toMillis()
    const readings = time.getPossibleOffsets().sort((a, b) => a.toMillis() - b.toMillis())
    // A date alone means the start of its day, even where midnight comes twice.
    if (readings.length === 1 || !/[T ]/i.test(text)) return readings[0].toMillis()
    const offsets = readings.map((reading) => reading.toFormat('ZZ')).join(' or ')
    throw invalid(argument, `${show(text)} is ambiguous, as clocks in ${this.timeZone} show it twice; add ${offsets}`)
  }

  #local(minute: number): number {
    return minute + this.offset(minute)
  }

  #lookUp(day: number): Offsets {
    const zone = this.timeZone === 'UTC' ? undefined : luxon().IANAZone.create(this.timeZone)
    const at = (minute: number): number => Math.round(zone?.offset(minute * MINUTE_MS) ?? 0)
    let [low, change] = [day * DAY, (day + 1) * DAY]
    const [before, after] = [at(low), at(change)]
    while (before !== after && change - low > 1) {
      const middle = Math.floor((low + change) / 2)
      if (at(middle) === before) low = middle
      else change = middle
    }
    if (this.#offsets.size >= MAX_CACHED_DAYS) this.#offsets.clear()
    const offsets = { before, change, after }
    this.#offsets.set(day, offsets)
    return offsets
  }
}

/** One name for a zone that has several, such as Asia/Kathmandu and Asia/Katmandu. */
export function canonicalZone(timeZone: string): string {
  return timeZone === 'UTC' ? timeZone : new Intl.DateTimeFormat('en', { timeZone }).resolvedOptions().timeZone
}

export function checkTimeZone(timeZone: string): string {
  try {
    const abbreviated = /^[a-z]{3}$/i.test(timeZone) && !SHORT_IANA_NAMES.test(timeZone)
    // Newer versions of Node take an offset such as +02:00 for a zone, and older ones could not read it back.
    if (typeof timeZone === 'string' && /^[a-z]/i.test(timeZone) && !abbreviated) return canonicalZone(timeZone)
  } catch {
    // Refused below.
  }
  throw invalid('timeZone', `${show(timeZone)} is no IANA zone; use a name such as 'Europe/Berlin'`)
}

/** Many systems give seconds since 1970. As milliseconds, those would be a day in early 1970. */
export function refuseSeconds(argument: string, instant: unknown): void {
  if (typeof instant !== 'number' || !(instant >= 1e9 && instant < 1e10)) return
  throw invalid(argument, `${instant} looks like seconds since 1970; multiply it by 1000`)
}

function modulo(value: number, by: number): number {
  return ((value % by) + by) % by
}

/** Whether it is text without an offset, which means another instant in each zone. */
export function isLocalTime(when: unknown): boolean {
  return typeof when === 'string' && !/[T ].*[Z+-]/i.test(when.trim())
}
