// What calls need of a counter's definition. Only the service thread knows a borrowed one in time to check.
import { STEP_MS } from '../../base/calendar.js'
import { invalid, show } from '../../base/check.js'
import { checkDuration, type Duration } from '../../base/duration.js'
import { BOARD_RETENTION_MS, type Definition, type Retention, type Window } from '../shared/definition.js'

export function needOneKey(method: string, { shards }: Definition): void {
  if (shards) throw invalid(method, 'needs the total in one key, and this counter has shards')
}

export function needHistory(argument: string, { retentionMs }: Definition): Retention {
  if (retentionMs) return retentionMs
  throw invalid(argument, 'this counter keeps no history; define it with rollup')
}

export function needBoard(method: string, { windows }: Definition, window?: Window): Window[] {
  if (!windows) throw invalid(method, 'this counter has no ranks; define it with leaderboard')
  if (window === undefined || windows.includes(window)) return windows
  throw invalid('window', `${show(window)} is not among this counter's leaderboard.windows`)
}

/** The finest of the leaderboard's windows that is kept so long, and how many of those `last` takes. */
export function windowsOfLast(windows: readonly Window[], last: Duration): [window: Window, count: number] {
  const lastMs = checkDuration('last', last)
  const window = windows.find((each) => BOARD_RETENTION_MS[each] >= lastMs)
  if (window && lastMs >= 2 * STEP_MS[window]) return [window, Math.ceil(lastMs / STEP_MS[window])]
  const problem = window ? `is less than two ${window}s` : 'is longer than any of its windows is kept'
  const spans = "'minute' serves 2 minutes to 2 hours, 'hour' 2 hours to 2 days, and 'day' 2 to 35 days"
  const has = `[${windows.map(show).join(', ')}]`
  throw invalid('last', `${show(last)} ${problem}. This counter's leaderboard.windows are ${has}; ${spans}`)
}
