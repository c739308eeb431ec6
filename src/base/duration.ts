import { invalid, show } from './check.js'

/**
 * Milliseconds, or text with units: '250ms', '5 min', '1.5H', '1h30m', '1 month', 'PT5M'. Text without one is refused.
 * So is '1M', which is a minute to some libraries and a month to others. A month is 30 days, and a year 365.
 */
export type Duration = number | string

export const MINUTE_MS = 60_000
export const HOUR_MS = 60 * MINUTE_MS
export const DAY_MS = 24 * HOUR_MS
export const MONTH_MS: number = 30 * DAY_MS
export const YEAR_MS: number = 365 * DAY_MS
/** Far enough for any lifetime, and near enough that adding it to a timestamp stays exact. */
export const CENTURY_MS: number = 36_525 * DAY_MS

const UNITS: readonly (readonly [RegExp, number])[] = [
  [/^(ms|msecs?|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, MINUTE_MS],
  [/^(h|hrs?|hours?)$/, HOUR_MS],
  [/^(d|days?)$/, DAY_MS],
  [/^(w|wks?|weeks?)$/, 7 * DAY_MS],
  [/^(mos?|mths?|months?)$/, MONTH_MS],
  [/^(y|yrs?|years?)$/, YEAR_MS],
]
/** An amount and its unit, and what may join it to the next. */
const TERM = /(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)(?:$|,?\s*(?:and\s+)?(?=\d))/giy
const ISO_8601 = /^P((?:[\d.,]+[YMWD])*)(?:T((?:[\d.,]+[HMS])+))?$/i

/** Reads a duration as whole milliseconds. `Infinity` passes only where it is the `maxMs`. */
export function checkDuration(argument: string, value: unknown, minMs: number = 1, maxMs: number = CENTURY_MS): number {
  const ms = Math.round(typeof value === 'string' ? parse(argument, value) : typeof value === 'number' ? value : NaN)
  if (Number.isNaN(ms)) {
    throw invalid(argument, `cannot read ${show(value)} as a duration; use milliseconds or text such as '30s'`)
  }
  if (ms < minMs) throw invalid(argument, `${show(value)} is too short; the least is ${minMs} ms`)
  const longestMs = Math.min(maxMs, CENTURY_MS)
  if (ms > longestMs && ms !== maxMs) throw invalid(argument, `${show(value)} is too long; the most is ${longestMs} ms`)
  return ms
}

/** NaN unless all of the text is terms, each with a smaller unit than the one before. */
function parse(argument: string, given: string): number {
  const text = fromIso(given.trim())
  let [totalMs, lastUnitMs, read] = [0, Infinity, 0]
  for (const [term, amount, unit] of text.matchAll(TERM)) {
    const unitMs = UNITS.find(([names]) => names.test(unit.toLowerCase()))?.[1]
    if (unitMs === undefined || unitMs >= lastUnitMs) return NaN
    if (unit === 'M' && lastUnitMs > MONTH_MS) {
      const [minutes, months] = ['min', 'mo'].map((spelling) => show(text.replace(/(?<=\d\s*)M(?![a-zA-Z])/, spelling)))
      throw invalid(argument, `${show(given)} is ambiguous; write ${minutes} for minutes or ${months} for months`)
    }
    totalMs += Number(amount) * unitMs
    lastUnitMs = unitMs
    read += term.length
  }
  return read === 0 || read < text.length ? NaN : totalMs
}

/** ISO 8601 tells months from minutes by the side of the T that they are on. Other text is returned as it is. */
function fromIso(text: string): string {
  const [, date, time = ''] = ISO_8601.exec(text) ?? []
  return date === undefined ? text : (date.replace(/m/i, 'mo') + time.toLowerCase()).replaceAll(',', '.')
}
