import { invalid } from '../../base/check.js'
import { DAY_MS, MINUTE_MS } from '../../base/duration.js'
import type { Definition, Window } from './definition.js'

/** How far ahead of this machine's clock a count may be dated. A `delete` has to visit every board up to then. */
export const MAX_AHEAD_MS: Record<Window, number> = { minute: 10 * MINUTE_MS, hour: DAY_MS, day: DAY_MS }

export function checkNotAhead({ windows }: Definition, atMs: number, nowMs: number): void {
  const finest = windows?.[0] ?? 'day'
  if (atMs <= nowMs + MAX_AHEAD_MS[finest]) return
  const most = finest === 'minute' ? '10 minutes ahead, with a leaderboard by the minute' : 'a day ahead'
  throw invalid('at', `${new Date(atMs).toISOString()} is more than ${most}`)
}
