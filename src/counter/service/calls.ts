import { isLocalTime, STEPS } from '../../base/calendar.js'
import { invalid } from '../../base/check.js'
import { type Delta, type PlainId, plainId, plus } from '../../base/count.js'
import { MINUTE_MS } from '../../base/duration.js'
import { BOARD, HISTORY, SLOT_PARTITIONS } from '../../delivery/batch.js'
import type { Outbox } from '../../delivery/outbox.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { checkNotAhead } from '../shared/ahead.js'
import {
  type Action,
  Answer,
  exact,
  fateOfEvent,
  fingerprintOf,
  halfDone,
  isYes,
  noTotal,
  totalIn,
  tooOld,
} from '../shared/commands.js'
import { DEFAULT_DEDUPE_MS, type Definition } from '../shared/definition.js'
import type { CounterCalls } from '../shared/protocol.js'
import type { CounterKeys } from '../stores/keys.js'
import { coverOf, edgesOfSpan, type History, liveWindows, pointsOf } from '../stores/ranges.js'
import { joinFingerprints } from '../stores/sql/spellings.js'
import type { CounterStore } from '../stores/store.js'
import type { AllTimeBoards } from './all-time-boards.js'
import { Boards } from './boards.js'
import type { Drain } from './drain.js'
import type { EntryLister } from './entries.js'
import { needBoard, needHistory, needOneKey, windowsOfLast } from './needs.js'
import type { CounterReader } from './reader.js'
import { steadyReads } from './steady.js'
import type { Writes } from './writes.js'

const IDS_PER_ROUND = 2000
const KEYS_PER_REMOVAL = 2000

/**
 * A counter's asynchronous methods, as the service thread does them. Each begins with a drain, which is what orders it
 * after the counts that any thread has made.
 */
export function counterCalls(
  store: CounterStore,
  outbox: Outbox,
  writes: Writes,
  drain: Drain,
  flush: () => Promise<void>,
  defined: () => readonly Definition[],
  { reader, lister, allTime }: { reader: CounterReader; lister: EntryLister; allTime: AllTimeBoards },
): Omit<CounterCalls, 'watchFlushes' | 'settled'> {
  const { clock } = outbox.context
  const boards = new Boards(store, outbox, drain, allTime)
  const steadily = steadyReads(store, outbox.context)

  const write = (counter: CounterKeys, id: PlainId, shard: number, action: Action): Promise<string> =>
    writes.run(counter, id, shard, 0, action)

  const add = (
    counter: CounterKeys,
    id: PlainId,
    shard: number,
    action: Action & { kind: 'incr' },
  ): Promise<string> => {
    return writes.run(counter, id, shard, counter.timed ? Math.floor(clock.date() / MINUTE_MS) : 0, action)
  }

  const historyOf = async (counter: CounterKeys, id: PlainId): Promise<History> => {
    const retentionMs = needHistory('range', counter.definition)
    const [calendar] = await Promise.all([store.calendarOf(counter), drain.runFor(counter, id)])
    return { calendar, retentionMs, nowMs: clock.date() }
  }

  const remove = async (counter: CounterKeys, id: PlainId): Promise<void> => {
    const stored = Number((await write(counter, id, 0, { kind: 'remove' })).slice(1))
    const others = Array.from({ length: Math.max(stored, counter.shards) - 1 }, (_, i) =>
      write(counter, id, i + 1, { kind: 'remove' }),
    )
    if (counter.historyApart) others.push(write(counter, id, HISTORY, { kind: 'remove' }))
    if (counter.definition.windows?.length) others.push(write(counter, id, BOARD, { kind: 'unrank' }))
    await Promise.all(others)
      .then(() => allTime.listed(counter))
      .catch(halfDone('the id was deleted only in part; delete it again'))
  }

  /** A read comes after the restoring of awaited writes that a failover forgot. */
  const vouched =
    <Args extends unknown[], T>(read: (thread: Thread, index: number, ...args: Args) => Promise<T>) =>
    (thread: Thread, index: number, ...args: Args): Promise<T> => {
      const counter = drain.counter(index)
      const table = counter.definition.sql && store.slotOf(counter, 0, '')
      const covers = (slot: number): boolean => (table === undefined ? slot < SLOT_PARTITIONS : slot === table)
      return writes.vouchFor(covers, () => read(thread, index, ...args))
    }

  const calls: Omit<CounterCalls, 'watchFlushes' | 'settled'> = {
    flush,
    listRefused: async (_, filter, after) => store.refused?.list(filter, after) ?? { amounts: [], next: undefined },
    retryRefused: async (_, filter) => store.refused?.retry(filter) ?? { applied: 0, left: 0 },
    discardRefused: async (_, filter) => store.refused?.discard(filter) ?? 0,

    async get(_, index, given) {
      const [counter, id] = [drain.counter(index), plainId(given)]
      await drain.runFor(counter, id)
      return reader.total(counter, id)
    },

    async getMany(_, index, ids) {
      const counter = drain.counter(index)
      const perRound = Math.ceil(IDS_PER_ROUND / counter.shards)
      await drain.run()
      return steadily(async () => {
        const totals: number[] = []
        for (let first = 0; first < ids.length; first += perRound) {
          const round = ids.slice(first, first + perRound).map((id) => reader.total(counter, plainId(id)))
          totals.push(...(await Promise.all(round)))
        }
        return totals
      })
    },

    async incrNow(_, index, given, by) {
      const [counter, id] = [drain.counter(index), plainId(given)]
      await drain.runFor(counter, id)
      const shard = counter.shards > 1 ? await drain.shards.forCommand(counter, id) : 0
      const answer = await add(counter, id, shard, { kind: 'incr', by })
      try {
        const whole = counter.shards === 1 && answer[0] === Answer.YES
        return whole ? totalIn(answer, counter, id) : await reader.total(counter, id)
      } catch (error) {
        return noTotal(error)
      }
    },

    async tryIncr(_, index, given, by, bounds) {
      const [counter, id] = [drain.counter(index), plainId(given)]
      needOneKey('tryIncr', counter.definition)
      await drain.runFor(counter, id)
      const answer = await add(counter, id, 0, { kind: 'incr', by, bounds })
      return { applied: isYes('tryIncr', answer, counter), value: totalIn(answer, counter, id) }
    },

    async set(_, index, given, value, ifAbsent) {
      const [counter, id] = [drain.counter(index), plainId(given)]
      needOneKey('set', counter.definition)
      await drain.runFor(counter, id)
      const written = isYes('set', await write(counter, id, 0, { kind: 'put', value, ifAbsent }), counter)
      if (written) await allTime.listed(counter).catch(halfDone('the total was set, but perhaps not its rank'))
      return written
    },

    async delete(_, index, given) {
      const [counter, id] = [drain.counter(index), plainId(given)]
      await drain.runFor(counter, id)
      await remove(counter, id)
    },

    async deleteMany(_, index, ids) {
      const counter = drain.counter(index)
      const windows = counter.definition.windows?.map((window) => liveWindows(counter.calendar, window, clock.date()))
      const perRound = Math.ceil(
        KEYS_PER_REMOVAL / (counter.shards * (1 + STEPS.length) + (windows?.flat().length ?? 0)),
      )
      await drain.run()
      for (let first = 0; first < ids.length; first += perRound) {
        const round = await Promise.allSettled(
          ids.slice(first, first + perRound).map((id) => remove(counter, plainId(id))),
        )
        const failure = round.find((each) => each.status === 'rejected')
        if (!failure) continue
        if (first === 0 && round.every((each) => each.status === 'rejected')) throw failure.reason
        halfDone('only some of the ids were deleted; delete them again')(failure.reason)
      }
    },

    async entries(_, index, prefix, from) {
      const counter = drain.counter(index)
      const sendPending = async (): Promise<void> => {
        await drain.run()
        await outbox.flush(outbox.whenStalled, ({ partition }) => store.mayHaveTotals?.(partition, counter) ?? true)
      }
      if (!counter.definition.sql) return lister.page(counter, prefix, from, sendPending)
      if (from === undefined) await sendPending()
      return outbox.vouchFor(outbox.lane(store.partitionOf(counter, 0, '')), () => lister.page(counter, prefix, from))
    },

    async record(_, index, given, eventId, by, at, backfill, allowJournal) {
      const [counter, id] = [drain.counter(index), plainId(given)]
      if (allowJournal && !outbox.events.log) throw invalid('allowJournal', 'needs an engine with a journalDir')
      if (allowJournal) drain.assertRoom()
      const nowMs = clock.date()
      const atMs = at === undefined ? nowMs : counter.agreedCalendar().parse('at', at)
      const isOld = !backfill && atMs < nowMs - (counter.definition.dedupeMs ?? DEFAULT_DEDUPE_MS)
      // Only the definition can tell what local time means, and whether an old event is too old.
      if (counter.awaitsDefinition && (isOld || isLocalTime(at))) throw outbox.trouble()
      checkNotAhead(counter.definition, atMs, nowMs)
      if (isOld) throw tooOld(atMs)
      await drain.runFor(counter, id)
      // Events are remembered beside the first shard, wherever the others are, so they count there too.
      const fingerprint = counter.definition.sql ? joinFingerprints(id, eventId) : fingerprintOf(id, eventId)
      const action: Action = { kind: 'once', by, fingerprint }
      const answer = await writes.run(counter, id, 0, Math.floor(atMs / MINUTE_MS), action, allowJournal)
      return fateOfEvent(answer)
    },

    async series(_, index, text, span, unit) {
      const [counter, id] = [drain.counter(index), plainId(text)]
      const history = await historyOf(counter, id)
      const { calendar } = history
      const points = pointsOf(history, ...edgesOfSpan(history, span, unit), unit)
      const wanted = points.flatMap(({ buckets }) => buckets)
      const counts = await reader.buckets(counter, id, wanted)
      let next = 0
      return points.map(({ start, buckets }) => ({
        startMs: start * MINUTE_MS,
        label: calendar.label(unit, start),
        count: exact(counts.slice(next, (next += buckets.length)).reduce(plus), counter, id),
      }))
    },

    async sum(_, index, text, span) {
      const [counter, id] = [drain.counter(index), plainId(text)]
      const history = await historyOf(counter, id)
      const buckets = coverOf(history, ...edgesOfSpan(history, span))
      return exact((await reader.buckets(counter, id, buckets)).reduce<Delta>(plus, 0), counter, id)
    },

    async shortenRetention(_, index) {
      const { definition } = drain.counter(index)
      if (definition.borrow) throw invalid('shortenRetention', 'needs a counter that is opened with its options')
      needHistory('shortenRetention', definition)
      store.registry?.announce(defined())
      await store.registry?.shorten(definition.name)
    },

    async top(_, index, limit, window, at) {
      const counter = drain.counter(index)
      needBoard('top', counter.definition, window)
      return steadily(() => boards.top(counter, limit, window, at))
    },

    async topOfLast(_, index, limit, last) {
      const counter = drain.counter(index)
      const windows = windowsOfLast(needBoard('top', counter.definition), last)
      return steadily(() => boards.topOfLast(counter, limit, ...windows))
    },

    async rank(_, index, id, window, at) {
      const counter = drain.counter(index)
      needBoard('rank', counter.definition, window)
      return steadily(() => boards.rank(counter, id, window, at))
    },
  }
  const { get, getMany, entries, series, sum, top, topOfLast, rank } = calls
  return {
    ...calls,
    get: vouched(get),
    getMany: vouched(getMany),
    entries: vouched(entries),
    series: vouched(series),
    sum: vouched(sum),
    top: vouched(top),
    topOfLast: vouched(topOfLast),
    rank: vouched(rank),
  }
}
