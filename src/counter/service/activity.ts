import type { Clock } from '../../base/clock.js'
import { HotlaneError, toPlain } from '../../base/errors.js'
import { FiguresByName } from '../../base/figures-by-name.js'
import type { Latencies } from '../../base/latencies.js'
import type { Batch, CounterInfo } from '../../delivery/batch.js'
import type { BatchObserver, Outcome } from '../../delivery/destination.js'
import type { Outbox } from '../../delivery/outbox.js'
import type { Thread } from '../../runtime/shared/contract.js'
import type { Command } from '../shared/commands.js'
import { type Definition, kindOf } from '../shared/definition.js'
import type { FlushNotice } from '../shared/protocol.js'
import type { CounterStats, OneCounterStats } from '../shared/types.js'

/** What delivery does for each counter, as figures and as notices to a thread that traces. */
export class Activity implements BatchObserver {
  /** The names of the counters that have recorded an event. */
  readonly recording = new Set<string>()
  readonly #figures = { counter: newFigures(), distinct: newFigures(), meter: newFigures() }
  readonly #clock: Clock
  readonly #latencies: Latencies | undefined
  #watcher: Thread<FlushNotice> | undefined

  constructor(clock: Clock, latencies: Latencies | undefined) {
    this.#latencies = latencies
    this.#clock = clock
  }

  readonly watchFlushes = (thread: Thread<FlushNotice>, wanted: boolean): void => {
    this.#watcher = wanted ? thread : undefined
  }

  sent({ parts }: Batch, sentAt: number, result: Outcome | HotlaneError): void {
    if (!(result instanceof HotlaneError) && result.cancelled) return
    const durationMs = this.#clock.now() - sentAt
    this.#latencies?.record('flush', durationMs)
    if (!this.#watcher) return
    const keys = new Map<string, number>()
    for (const { counter, ids } of parts) keys.set(nameOf(counter), (keys.get(nameOf(counter)) ?? 0) + ids.length)
    const error =
      result instanceof HotlaneError
        ? result
        : [...result.dropped, ...(result.setAside ?? []), ...result.handedBack].find(({ reason }) => reason)?.reason
    this.#watcher.notify('counter', {
      startedAt: this.#clock.date() - durationMs,
      durationMs,
      keys: Object.fromEntries(keys),
      error: error && toPlain(error),
    })
  }

  applied({ parts }: Batch, { handedBack, setAside = [] }: Outcome): void {
    for (const { size, reason } of setAside) {
      const [{ kind, name }] = reason.counts!
      this.#figures[kind].of(name).refused += size
    }
    for (const { counter, ids } of parts) this.#of(counter).writes += ids.length
    for (const { part, from, to } of handedBack) this.#of(parts[part].counter).writes -= to - from
  }

  answered({ counter, action }: Command<CounterInfo>): void {
    if (!isDistinct(counter)) this.#of(counter).writes++
    if (action.kind === 'once') this.recording.add(counter.definition.name)
  }

  /** A counter that has done nothing yet is listed too, since a rate needs a series that starts at 0. */
  byName(
    defined: readonly Definition[],
    outboxes: Outbox[],
  ): Pick<CounterStats, 'byCounter' | 'byDistinct' | 'byMeter'> {
    for (const definition of defined) this.#of({ definition })
    const { counter: ofCounters, distinct, meter } = this.#figures
    const byKind = { counter: ofCounters.byName(), distinct: distinct.byName(), meter: meter.byName() }
    for (const outbox of outboxes) {
      for (const [counter, keys] of outbox.backlogByCounter()) {
        const figures = byKind[kindOf(counter.definition as Definition)]
        if (Object.hasOwn(figures, nameOf(counter))) figures[nameOf(counter)].pendingKeys += keys
      }
    }
    const distincts = Object.entries(byKind.distinct).map(
      ([name, { pendingKeys, writes }]) => [name, { pendingMembers: pendingKeys, sentMembers: writes }] as const,
    )
    const meters = Object.entries(byKind.meter).map(
      ([name, { pendingKeys, ...others }]) => [name, { pendingRows: pendingKeys, ...others }] as const,
    )
    return { byCounter: byKind.counter, byDistinct: Object.fromEntries(distincts), byMeter: Object.fromEntries(meters) }
  }

  #of(counter: Pick<CounterInfo, 'definition'>): OneCounterStats {
    return this.#figures[kindOf(counter.definition as Definition)].of(counter.definition.name)
  }
}

function newFigures(): FiguresByName<OneCounterStats> {
  return new FiguresByName<OneCounterStats>({ pendingKeys: 0, writes: 0, refused: 0 })
}

function isDistinct({ definition }: Pick<CounterInfo, 'definition'>): boolean {
  return (definition as Definition).distinct === true
}

function nameOf({ definition }: CounterInfo): string {
  return (definition as Definition).name
}
