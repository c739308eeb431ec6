import { Calendar } from '../../base/calendar.js'
import { MINUTE_MS } from '../../base/duration.js'
import type { Rule } from './rule.js'

/** Epoch milliseconds. No edge lies after `from` and before `to`, which is one. */
export interface Span {
  from: number
  to: number
}

const latest = new WeakMap<Rule, Span & { calendar: Calendar }>()

/** The rest of the calendar window that holds `date`, for a rule with `resets`. */
export function calendarWindow(rule: Rule, date: number): Span {
  const known = latest.get(rule)
  if (known && date >= known.from && date < known.to) return known
  const calendar = known?.calendar ?? new Calendar(rule.timeZone)
  const minute = Math.floor(date / MINUTE_MS)
  const span = { calendar, from: minute * MINUTE_MS, to: calendar.next(rule.resets!, minute) * MINUTE_MS }
  latest.set(rule, span)
  return span
}

/** When a window that opens at `date` ends. */
export function windowEnd(rule: Rule, date: number): number {
  return rule.resets ? calendarWindow(rule, date).to : Math.floor(date) + rule.perMs
}
