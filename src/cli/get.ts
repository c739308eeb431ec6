import { type Step, STEP_MS, STEPS } from '../base/calendar.js'
import { systemClock } from '../base/clock.js'
import { checkChoice, invalid, show } from '../base/check.js'
import { DAY_MS, MINUTE_MS } from '../base/duration.js'
import { checkId } from '../base/id.js'
import type { Span } from '../counter/shared/protocol.js'
import { chart } from './chart.js'
import { type Command, EXIT, type Given, valueOf } from './command.js'
import { readDuration } from './quantity.js'
import { COUNTER_FLAGS, type Series, type StoredCounter, withCounter } from './stored-counter.js'
import { columnsOf, paint } from './terminal.js'
import { counted, duration, figure, visible } from './text.js'

/** The finest step is taken that needs no more buckets than this. */
const MAX_BUCKETS = 180
const CHART_WIDTH = 72
/** Room for the scale beside the chart. */
const SCALE_WIDTH = 8
const SIGNED = new Intl.NumberFormat('en-US', { signDisplay: 'exceptZero' })

type History = NonNullable<StoredCounter['history']>

export const get: Command = {
  summary: "Print an id's total or distinct count, with a chart of its history",
  example: 'likes 42 --last 7d',
  operands: ['NAME', 'ID'],
  flags: {
    last: { value: 'TIME', help: 'how much history to chart (default 24h)' },
    from: {
      value: 'DATE',
      help: "chart from this time on, such as 2026-12-01 or 2026-12-01T09:00, in the counter's zone",
    },
    to: { value: 'DATE', help: 'up to this time, which is left out (default: now)' },
    step: { value: 'STEP', help: 'minute, hour or day (default: what suits the span)' },
    ...COUNTER_FLAGS,
  },
  async run(given) {
    const name = given.get('NAME')![0]
    const id = checkId('ID', given.get('ID')![0])
    const lastMs = given.has('last') ? valueOf(given, 'last', readDuration) : undefined
    const step = given.has('step') ? valueOf(given, 'step', (flag, text) => checkChoice(flag, text, STEPS)) : undefined
    if (given.has('to') && !given.has('from')) throw invalid('--to', 'goes with --from')
    if (given.has('from') && given.has('last')) throw invalid('--last', 'cannot be combined with --from')
    return withCounter(given, async ({ totals, distinct = false, history, unknown }) => {
      if (distinct && step === 'minute') throw invalid('--step', 'a distinct count keeps hours and days only')
      const count = await totals.total(id)
      const span = history && (given.has('from') ? await rangeOf(history, given, step) : lastOf(history, lastMs, step))
      const found = await history?.series(id, ...span!)
      const series = history?.assumed ? fromFirstCount(found!) : found
      if (unknown && count === 0 && !series) throw unknown(`no count for ${show(id)} under that name`)
      if (series && series.buckets.length < found!.buckets.length) {
        console.error('hotlane: no definition says how long history is kept, so it is shown from its first count')
      }
      const asked = ['last', 'from', 'step'].find((flag) => given.has(flag))
      if (asked && !history) throw invalid(`--${asked}`, `no history of ${show(name)} is known; that takes rollup`)
      const heading = `${visible(name)} ${visible(id)}: ${distinct ? 'about ' : ''}${paint('bold', figure(count))}`
      return {
        text: series ? `${heading}\n\n${describe(series, distinct, given.has('from'))}` : heading,
        json: { name, id, count, history: series ?? null },
        status: EXIT.ok,
      }
    })
  },
}

/** Without a retention to go by, an empty bucket may have expired, unless an older one is still there. */
function fromFirstCount(series: Series): Series | undefined {
  const first = series.buckets.findIndex((bucket) => bucket.count !== 0)
  return first < 0 ? undefined : { ...series, buckets: series.buckets.slice(first) }
}

/** What was asked for, with the rest chosen to fit what is kept. */
function lastOf({ retentionMs }: History, askedMs: number | undefined, askedStep: Step | undefined): [Span, Step] {
  const keptMs = (step: Step): number => retentionMs[step] ?? Infinity
  const steps = askedStep ? [askedStep] : STEPS
  const longestMs = Math.max(...steps.map(keptMs))
  const usualMs = { minute: 60 * STEP_MS.minute, hour: DAY_MS, day: 30 * DAY_MS }[askedStep ?? 'hour']
  const lastMs = askedMs ?? Math.min(usualMs, longestMs)
  const kept = steps.filter((step) => keptMs(step) >= lastMs)
  if (kept.length === 0) {
    throw invalid(
      '--last',
      `this counter keeps ${askedStep ? `${askedStep}s` : 'history'} for ${duration(longestMs)} only`,
    )
  }
  return [{ lastMs }, kept.find((step) => lastMs / STEP_MS[step] <= MAX_BUCKETS) ?? kept.at(-1)!]
}

/** The step must have buckets that begin at both edges, and are still kept. If none has, `series` says what is wrong. */
async function rangeOf(history: History, given: Given, askedStep: Step | undefined): Promise<[Span, Step]> {
  const calendar = await history.calendar()
  const nowMs = systemClock.date()
  const read = (flag: string): number => valueOf(given, flag, (name, text) => calendar.parse(name, text))
  const [from, to] = [read('from'), given.has('to') ? read('to') : undefined]
  if ((to ?? nowMs) <= from) throw invalid('--from', `must be before ${to === undefined ? 'now' : '--to'}`)
  const steps = askedStep ? [askedStep] : STEPS.filter((step) => history.retentionMs[step] !== 0)
  const aligned = steps.filter((step) =>
    [from, to ?? from].every((ms) => calendar.isEdge(step, Math.floor(ms / MINUTE_MS))),
  )
  const suits = (step: Step): boolean =>
    nowMs - from <= (history.retentionMs[step] ?? Infinity) && ((to ?? nowMs) - from) / STEP_MS[step] <= MAX_BUCKETS
  const step = aligned.find(suits) ?? aligned.at(-1) ?? steps[0]
  return [{ from, to: to ?? calendar.next(step, Math.floor(nowMs / MINUTE_MS)) * MINUTE_MS }, step]
}

function describe({ step, timeZone, count, buckets }: Series, distinct: boolean, dated: boolean): string {
  const edges = [buckets[0], buckets.at(-1)!].map(({ label }) => label.replace('T', ' '))
  const length = counted(buckets.length, step)
  const span = dated ? `${length} from ${edges[0]}` : buckets.length === 1 ? `this ${step}` : `the last ${length}`
  if (buckets.every((bucket) => bucket.count === 0)) return `${distinct ? 'Nobody' : 'No change'} in ${span}.`
  const width = Math.max(10, Math.min(columnsOf(process.stdout) - SCALE_WIDTH, CHART_WIDTH))
  const perBar = Math.ceil(buckets.length / width)
  const bars: number[] = []
  for (let end = buckets.length; end > 0; end -= perBar) {
    const counts = buckets.slice(Math.max(0, end - perBar), end).map((bucket) => bucket.count)
    // Distinct counts do not add up, since a member can be in several buckets.
    bars.unshift(distinct ? Math.max(...counts) : counts.reduce((sum, each) => sum + each))
  }
  const total = distinct ? `About ${figure(count)}` : SIGNED.format(count)
  const bar = `${distinct && perBar > 1 ? 'the highest of ' : ''}${counted(perBar, step)}`
  const legend = `${total} in ${span}. A bar is ${bar}, in ${visible(timeZone)}.`
  return [...chart(bars, width, edges, (text) => paint('cyan', text)), '', legend].join('\n')
}
