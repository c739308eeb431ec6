import { type Calendar, type Step, STEP_MS, STEPS, type Unit } from '../../base/calendar.js'
import { invalid, show } from '../../base/check.js'
import { MINUTE_MS, MONTH_MS, YEAR_MS } from '../../base/duration.js'
import { MAX_AHEAD_MS } from '../shared/ahead.js'
import { BOARD_RETENTION_MS, type Window } from '../shared/definition.js'
import type { Span } from '../shared/protocol.js'

const MAX_BUCKETS = 50_000

export interface Bucket {
  step: Step
  start: number
}

/** What deciding a range needs to know. */
export interface History {
  calendar: Calendar
  retentionMs: Record<Step, number | null>
  nowMs: number
}

/** When a bucket may be dropped, or null for never. */
export function expiryOf(calendar: Calendar, { step, start }: Bucket, retentionMs: number | null): number | null {
  return retentionMs === null ? null : calendar.next(step, start) * MINUTE_MS + retentionMs
}

/** The points of a series, each with the buckets that make it up. */
export function pointsOf(
  history: History,
  fromMs: number,
  toMs: number,
  unit: Unit,
): { start: number; buckets: Bucket[] }[] {
  const { calendar } = history
  const [from, to] = edgesOf(calendar, fromMs, toMs, unit)
  const step = unit === 'month' ? 'day' : unit
  if (from < to && !isKept(history, { step, start: from })) throw tooOld(history, step)
  const points: { start: number; buckets: Bucket[] }[] = []
  for (let start = from, buckets = 1; start < to; start = calendar.next(step, start), buckets++) {
    if (buckets > MAX_BUCKETS) throw tooLong()
    if (unit !== 'month' || calendar.isEdge(unit, start)) points.push({ start, buckets: [] })
    points[points.length - 1].buckets.push({ step, start })
  }
  return points
}

/** The fewest buckets that cover a range exactly. Its edges must be those of the `finest` step. */
export function coverOf(history: History, fromMs: number, toMs: number, finest: Step = 'minute'): Bucket[] {
  const { calendar } = history
  const [from, to] = edgesOf(calendar, fromMs, toMs, finest)
  const buckets: Bucket[] = []
  for (let start = from; start < to;) {
    const fitting = (['day', 'hour', 'minute'] as const).filter(
      (step) => calendar.isEdge(step, start) && calendar.next(step, start) <= to,
    )
    const step = fitting.find((step) => isKept(history, { step, start }))
    if (!step) throw tooOld(history, fitting[0])
    if (buckets.push({ step, start }) > MAX_BUCKETS) throw tooLong()
    start = calendar.next(step, start)
  }
  return buckets
}

export function edgesOfSpan(history: History, span: Span, unit?: Unit): [fromMs: number, toMs: number] {
  if ('lastMs' in span) return edgesOfLast(history, span.lastMs, unit)
  return [history.calendar.parse('from', span.from), history.calendar.parse('to', span.to)]
}

/** The edges of the last whole units that make up `lastMs`: of `unit`, or else of the finest step that is kept so long. */
export function edgesOfLast(history: History, lastMs: number, unit?: Unit): [fromMs: number, toMs: number] {
  const { calendar, retentionMs, nowMs } = history
  unit ??= STEPS.find((step) => (retentionMs[step] ?? Infinity) >= lastMs)
  if (!unit) throw invalid('last', `${show(lastMs)} ms is longer than any history is kept; raise rollup.day`)
  const months = 12 * Math.floor(lastMs / YEAR_MS) + Math.ceil((lastMs % YEAR_MS) / MONTH_MS)
  const count = unit === 'month' ? months : Math.ceil(lastMs / STEP_MS[unit])
  const now = Math.floor(nowMs / MINUTE_MS)
  const from = unit === 'minute' ? Math.max(0, now + 1 - count) : lastStarts(calendar, unit, count, nowMs).at(-1)!
  return [from * MINUTE_MS, calendar.next(unit, now) * MINUTE_MS]
}

/** The starts of the current unit and of those before it, latest first. None is before 1970. */
export function lastStarts(calendar: Calendar, unit: Unit, count: number, nowMs: number): number[] {
  const starts: number[] = []
  const step = unit === 'month' ? 'day' : unit
  for (let start = Math.floor(nowMs / MINUTE_MS) + 1; starts.length < count;) {
    start = calendar.start(step, start - 1)
    if (start < 0) break
    if (calendar.isEdge(unit, start) && starts.push(start) > MAX_BUCKETS) throw tooLong()
  }
  return starts
}

/** The starts of all windows that may have a leaderboard now. */
export function liveWindows(calendar: Calendar, window: Window, nowMs: number): number[] {
  const starts: number[] = []
  let start = calendar.start(window, Math.floor((nowMs - BOARD_RETENTION_MS[window]) / MINUTE_MS))
  for (; start * MINUTE_MS <= nowMs + MAX_AHEAD_MS[window]; start = calendar.next(window, start)) starts.push(start)
  return starts
}

function edgesOf(calendar: Calendar, fromMs: number, toMs: number, unit: Unit): number[] {
  if (toMs < fromMs) throw invalid('to', 'is before from')
  return Object.entries({ from: fromMs, to: toMs }).map(([argument, ms]) => {
    if (ms % MINUTE_MS === 0 && calendar.isEdge(unit, ms / MINUTE_MS)) return ms / MINUTE_MS
    const next = calendar.label('minute', calendar.next(unit, Math.floor(ms / MINUTE_MS)))
    const where = `the start of any ${unit} in ${calendar.timeZone}`
    throw invalid(argument, `${new Date(ms).toISOString()} is not ${where}; the next is '${next}'`)
  })
}

function isKept({ calendar, retentionMs, nowMs }: History, bucket: Bucket): boolean {
  return (expiryOf(calendar, bucket, retentionMs[bucket.step]) ?? Infinity) > nowMs
}

function tooOld({ calendar, retentionMs, nowMs }: History, step: Step): Error {
  const oldest = calendar.label(
    'minute',
    calendar.start(step, Math.floor((nowMs - (retentionMs[step] ?? 0)) / MINUTE_MS)),
  )
  return invalid(
    'range',
    `needs ${step}s from before '${oldest}', past their retention; use coarser edges, or raise rollup.${step}`,
  )
}

function tooLong(): Error {
  return invalid('range', `has more than ${MAX_BUCKETS} buckets; use a coarser step, or ask in parts`)
}
