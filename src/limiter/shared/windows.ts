import { Calendar } from '../../base/calendar.js'
import { DAY_MS, HOUR_MS, MINUTE_MS } from '../../base/duration.js'
import type { Rule } from './rule.js'
import type { Step } from './step.js'

/** Epoch milliseconds. No edge lies after `from` and before `to`, which is one. With an anchor, so is `from`. */
export interface Span {
  from: number
  to: number
}

/** A month's is the mean, for a first guess. */
const LENGTH_MS = { minute: MINUTE_MS, hour: HOUR_MS, day: DAY_MS, week: 7 * DAY_MS, month: 30.436875 * DAY_MS }
const A_MONDAY = Date.UTC(1970, 0, 5)
/** Stored keys are named with a zone's offsets at these times, so they can never change. */
const SEASONS = [Date.UTC(2020, 0, 1), Date.UTC(2020, 6, 1)]

const calendars = new Map<string, Calendar>()
const latest = new WeakMap<Rule, Span>()
const shapes = new WeakMap<Rule, string>()

export function calendarOf({ timeZone }: Rule): Calendar {
  let calendar = calendars.get(timeZone)
  if (!calendar) calendars.set(timeZone, (calendar = new Calendar(timeZone)))
  return calendar
}

/**
 * Rules of one name share their counts if they have the same shape, whatever their limits. A time zone stands in it
 * by its offsets, since versions of Node disagree about a zone's name.
 */
export function shapeOf(rule: Rule): string {
  let shape = shapes.get(rule)
  if (shape === undefined) {
    const offsets = rule.resets ? SEASONS.map((date) => offsetMs(calendarOf(rule), date) / MINUTE_MS) : []
    shape = (rule.resets ? [rule.resets, ...offsets] : [rule.perMs, rule.burst]).join()
    shapes.set(rule, shape)
  }
  return shape
}

/** The rest of the calendar window that holds `date`, for a rule with `resets`. */
export function calendarWindow({ rule, anchor }: Pick<Step, 'rule' | 'anchor'>, date: number): Span {
  const period = rule.resets!
  const calendar = calendarOf(rule)
  if (anchor !== undefined) {
    if (period === 'minute' || period === 'hour') return spanAround(date, anchor, period, (edge) => edge)
    return spanAround(date, anchor + offsetMs(calendar, anchor), period, (edge) => instantOf(calendar, edge))
  }
  let span = latest.get(rule)
  if (span && date >= span.from && date < span.to) return span
  const minute = Math.floor(date / MINUTE_MS)
  span =
    period === 'week'
      ? spanAround(date, A_MONDAY, period, (edge) => instantOf(calendar, edge))
      : { from: minute * MINUTE_MS, to: calendar.next(period, minute) * MINUTE_MS }
  latest.set(rule, span)
  return span
}

/** When a window that this step opens at `date` ends. */
export function windowEnd(step: Step, date: number): number {
  return step.rule.resets ? calendarWindow(step, date).to : Math.floor(date) + (step.perMs ?? step.rule.perMs)
}

/** Edges lie whole periods from `origin`. That is a local time written as if it were UTC, and `toInstant` converts one. */
function spanAround(
  date: number,
  origin: number,
  period: keyof typeof LENGTH_MS,
  toInstant: (local: number) => number,
): Span {
  const edge = (count: number): number =>
    toInstant(period === 'month' ? addMonths(origin, count) : origin + count * LENGTH_MS[period])
  let count = Math.floor((date - origin) / LENGTH_MS[period])
  while (edge(count) > date) count--
  while (edge(count + 1) <= date) count++
  return { from: edge(count), to: edge(count + 1) }
}

function addMonths(local: number, count: number): number {
  const date = new Date(local)
  const [year, month] = [date.getUTCFullYear(), date.getUTCMonth()]
  const timeOfDay = local - Date.UTC(year, month, date.getUTCDate())
  const lastDay = Date.UTC(year, month + count + 1, 0)
  return Math.min(Date.UTC(year, month + count, date.getUTCDate()), lastDay) + timeOfDay
}

/** A local time that comes twice is its first. One that the clocks skip comes as much later as they jump. */
function instantOf(calendar: Calendar, local: number): number {
  const [before, after] = [offsetMs(calendar, local - DAY_MS), offsetMs(calendar, local + DAY_MS)]
  const isAfter = offsetMs(calendar, local - before) !== before && offsetMs(calendar, local - after) === after
  return local - (isAfter ? after : before)
}

function offsetMs(calendar: Calendar, date: number): number {
  return calendar.offset(Math.floor(date / MINUTE_MS)) * MINUTE_MS
}
