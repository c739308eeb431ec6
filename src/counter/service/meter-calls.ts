import { invalid } from '../../base/check.js'
import { showMaximum, showSum, type SqlMeter } from '../../base/meter-rows.js'
import { type Count, merge, type Tally } from '../../base/tally.js'
import type { Lane } from '../../delivery/lane.js'
import type { Outbox } from '../../delivery/outbox.js'
import { fateOfEvent } from '../shared/commands.js'
import type { MeterCalls } from '../shared/protocol.js'
import type { CounterKeys } from '../stores/keys.js'
import type { TotalStore, RowReading } from '../stores/store.js'
import type { Drain } from './drain.js'
import type { Writes } from './writes.js'

const MAX_BACKOFF_MS = 50

/** A meter's asynchronous methods, as the service thread does them. */
export function meterCalls(store: TotalStore, outbox: Outbox, writes: Writes, drain: Drain): MeterCalls {
  const { clock, timeoutMs } = outbox.context

  async function read(counter: CounterKeys, id: string): ReturnType<MeterCalls['getRow']> {
    const [partition, deadline] = [store.partitionOf(counter, 0, id), clock.now() + timeoutMs]
    for (let tries = 0; clock.now() < deadline; await clock.sleep(clock.backoffMs(tries++, MAX_BACKOFF_MS))) {
      const lane = outbox.lane(partition)
      const { acknowledged, revision } = lane.chain
      const reading = await store.readRow!(counter, id, outbox.writer)
      // The row lacks what the marker's own batch handed back, and the lane has to learn which adds those are.
      if (reading.handedBack) await outbox.hear(lane, reading.seq)
      if (lane.chain.revision !== revision) continue
      if (reading.seq < acknowledged) await outbox.recheck(lane)
      const row = reading.seq < acknowledged ? undefined : withUnsent(counter, id, lane, reading)
      if (row) return show(counter.definition.sql as SqlMeter, row, reading)
    }
    throw outbox.trouble(partition)
  }

  return {
    async getRow(_, index, id) {
      const counter = drain.counter(index)
      await drain.runFor(counter, id)
      // It comes after the restoring of events that a failover forgot.
      return writes.vouchFor(
        (slot) => slot === store.partitionOf(counter, 0, id),
        () => read(counter, id),
      )
    },

    async recordRow(_, index, id, fingerprint, tally, allowJournal) {
      const counter = drain.counter(index)
      if (allowJournal && !outbox.events.log) throw invalid('allowJournal', 'needs an engine with a journalDir')
      if (allowJournal) drain.assertRoom()
      await drain.runFor(counter, id)
      return fateOfEvent(await writes.run(counter, id, 0, 0, { kind: 'once', by: 1, fingerprint, tally }, allowJournal))
    },
  }
}

/** The marker that was read with the row says which batches it lacks. Undefined if the lane no longer has them all. */
function withUnsent(
  counter: CounterKeys,
  id: string,
  { chain, pending }: Lane,
  { row, seq }: RowReading,
): Tally | undefined {
  const batches = chain.beyond(seq)
  if (!batches) return undefined
  let sum: Count = row
  for (const group of pending.groups()) if (group.counter === counter) sum = merge(sum, group.counts.get(id) ?? 0)
  for (const { ids, deltas } of batches.flatMap(({ parts }) => parts.filter((part) => part.counter === counter))) {
    for (let at = -1; (at = ids.indexOf(id, at + 1)) >= 0;) sum = merge(sum, deltas[at])
  }
  return sum as Tally
}

function show(
  { sum, decimals, max }: SqlMeter,
  { values }: Tally,
  { areDates }: RowReading,
): Awaited<ReturnType<MeterCalls['getRow']>> {
  const maxima = max.map((column, i) => {
    const maximum = values[sum.length + i]
    if (maximum === undefined) return [column, null] as const
    const value = showMaximum(maximum)
    return [column, !areDates ? value : areDates[i] ? new Date(value) : Number(value)] as const
  })
  const sums = sum.map((column, i) => [column, showSum(values[i] ?? 0, decimals[i])] as const)
  return Object.fromEntries<number | string | Date | null>([...sums, ...maxima])
}
