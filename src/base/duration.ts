import { invalid, show } from './check.js'

/** Milliseconds, or text with a unit: '250ms', '30s', '5 min', '1.5H', '7d'. Text without one is refused. */
export type Duration = number | string

export const MINUTE_MS = 60_000
export const HOUR_MS = 60 * MINUTE_MS
export const DAY_MS = 24 * HOUR_MS
/** Far enough for any lifetime, and near enough that adding it to a timestamp stays exact. */
const CENTURY_MS = 36_525 * DAY_MS

const UNITS: readonly (readonly [RegExp, number])[] = [
  [/^(ms|msecs?|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, MINUTE_MS],
  [/^(h|hrs?|hours?)$/, HOUR_MS],
  [/^(d|days?)$/, DAY_MS],
  [/^(w|weeks?)$/, 7 * DAY_MS],
]

/** Reads a duration as whole milliseconds. `Infinity` passes only where it is the `maxMs`. */
export function checkDuration(argument: string, value: unknown, minMs: number = 1, maxMs: number = CENTURY_MS): number {
  const ms = Math.round(typeof value === 'string' ? parse(value) : typeof value === 'number' ? value : NaN)
  if (Number.isNaN(ms)) {
    throw invalid(argument, `cannot read ${show(value)} as a duration; use milliseconds or text such as '30s'`)
  }
  if (ms < minMs) throw invalid(argument, `${show(value)} is too short; the least is ${minMs} ms`)
  const longestMs = Math.min(maxMs, CENTURY_MS)
  if (ms > longestMs && ms !== maxMs) throw invalid(argument, `${show(value)} is too long; the most is ${longestMs} ms`)
  return ms
}

function parse(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)$/.exec(text.trim().toLowerCase()) ?? []
  return Number(amount) * (UNITS.find(([names]) => names.test(unit))?.[1] ?? NaN)
}
