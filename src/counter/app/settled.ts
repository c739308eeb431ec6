import { Calendar, isLocalTime } from '../../base/calendar.js'
import { checkOptions, invalid, show } from '../../base/check.js'
import { checkDuration } from '../../base/duration.js'
import type { SettledQuestion } from '../shared/protocol.js'
import type { SettledOptions } from '../shared/types.js'
import { checkInstant } from './spans.js'

/** The options of `engine.settled`, as the service takes them. */
export function checkSettled(options: SettledOptions): SettledQuestion {
  const { before, wait, ignore = [] } = checkOptions('settled', options, ['before', 'wait', 'ignore'])
  const when = checkInstant('before', before)
  const beforeMs = new Calendar('UTC').parse('before', when)
  // Taking it for UTC would settle a month hours before it ends further west.
  if (isLocalTime(when))
    throw invalid('before', `${show(when)} has no time zone; give an offset, as in '2027-01-01T00:00Z'`)
  if (!Array.isArray(ignore) || ![...(ignore as unknown[])].every((writer) => typeof writer === 'string'))
    throw invalid('ignore', `expected an array with the \`writer\` of entries of waitingFor, got ${show(ignore)}`)
  return [beforeMs, wait === undefined ? undefined : checkDuration('wait', wait, 0, Infinity), ignore as string[]]
}
