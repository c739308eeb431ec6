import { MINUTE_MS } from '../../base/duration.js'
import type { Outbox } from '../../delivery/outbox.js'
import { pairOf } from '../shared/members.js'
import type { DistinctCalls, Span } from '../shared/protocol.js'
import type { CounterKeys } from '../stores/keys.js'
import { type Bucket, coverOf, edgesOfSpan, type History, pointsOf } from '../stores/ranges.js'
import type { CounterStore } from '../stores/store.js'
import { countMembers, countPoints } from './distinct-reader.js'
import type { Drain } from './drain.js'
import type { FilterSwitch } from './filter-switch.js'
import { needHistory } from './needs.js'
import { steadyReads } from './steady.js'
import type { Writes } from './writes.js'

/**
 * A distinct count's asynchronous methods. Each first sends this process's pending members, as `top` does its counts:
 * picking one id's members out of the outbox would take as long as sending them, on every call.
 */
export function distinctCalls(
  store: CounterStore,
  outbox: Outbox,
  writes: Writes,
  drain: Drain,
  filters: FilterSwitch,
): DistinctCalls {
  const { clock } = outbox.context
  const steadily = steadyReads(store, outbox.context)

  const sendPending = async (counter: CounterKeys, ids: string[]): Promise<void> => {
    await drain.run()
    const partitions = new Set(ids.map((id) => store.partitionOf(counter, 0, pairOf(id, ''))))
    await outbox.flushCounter(
      counter,
      [...partitions].map((each) => outbox.lane(each)),
    )
  }

  const read = <T>(counter: CounterKeys, ids: string[], ask: () => Promise<T>): Promise<T> =>
    steadily(() => sendPending(counter, ids).then(ask))

  const historyOf = async (counter: CounterKeys): Promise<History> => ({
    retentionMs: needHistory('range', counter.definition),
    calendar: await store.calendarOf(counter),
    nowMs: clock.date(),
  })

  const bucketsOf = async (counter: CounterKeys, span: Span): Promise<Bucket[]> => {
    const history = await historyOf(counter)
    return coverOf(history, ...edgesOfSpan(history, span), 'hour')
  }

  return {
    async countMembers(_, index, ids, span) {
      const counter = drain.counter(index)
      const buckets = span && (await bucketsOf(counter, span))
      return read(counter, ids, () => countMembers(store.sketches, counter, ids, buckets))
    },

    async memberSeries(_, index, id, span, unit) {
      const counter = drain.counter(index)
      const history = await historyOf(counter)
      const points = pointsOf(history, ...edgesOfSpan(history, span, unit), unit)
      const counts = await read(counter, [id], () => countPoints(store.sketches, counter, id, points))
      return points.map(({ start }, i) => ({
        startMs: start * MINUTE_MS,
        label: history.calendar.label(unit, start),
        count: counts[i],
      }))
    },

    async deleteMembers(_, index, id) {
      const counter = drain.counter(index)
      await sendPending(counter, [id])
      await writes.run(counter, pairOf(id, ''), 0, 0, { kind: 'remove' }).finally(() => filters.renew())
    },
  }
}
