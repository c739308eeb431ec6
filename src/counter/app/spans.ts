// Checks the stretches of time that callers ask about.
import { types } from 'node:util'
import { refuseSeconds } from '../../base/calendar.js'
import { checkText, invalid, show } from '../../base/check.js'
import { checkDuration } from '../../base/duration.js'
import type { Span, When } from '../shared/protocol.js'

/** Text is left to the service thread, which has the calendar. */
export function checkInstant(argument: string, instant: unknown): When {
  if (typeof instant === 'string') return checkText(argument, instant, 64)
  refuseSeconds(argument, instant)
  const ms = types.isDate(instant) ? instant.getTime() : instant
  if (typeof ms === 'number' && Number.isFinite(ms)) return ms
  throw invalid(argument, `expected a valid Date, epoch milliseconds or ISO 8601 text, got ${show(instant)}`)
}

export function checkSpan({ from, to, last }: Record<string, unknown>): Span {
  if (last === undefined) return { from: checkInstant('from', from), to: checkInstant('to', to) }
  if (from !== undefined || to !== undefined) throw invalid('last', 'cannot combine with from or to')
  return { lastMs: checkDuration('last', last) }
}
