import type { HotlaneError } from '../../../base/errors.js'
import { invalid, show } from '../../../base/check.js'
import { Calendar } from '../calendar.js'
import { canonicalZone } from '../../shared/definition.js'
import type { CounterKeys } from '../keys.js'
import type { CounterStore } from '../store.js'

/** A claim is repeated this often, in case the store has lost it. */
const RECLAIM_MS = 60_000

/**
 * Keeps processes agreed on each counter's time zone. The first to write history stores its zone. One that
 * disagrees goes on counting, into the stored zone's buckets, and its queries about time are refused.
 */
export class Zones {
  readonly #store: CounterStore
  readonly #report: (error: HotlaneError) => void
  readonly #claims = new WeakMap<CounterKeys, { at: number; done: Promise<void> }>()
  readonly #known = new WeakSet<CounterKeys>()

  constructor(store: CounterStore, report: (error: HotlaneError) => void) {
    this.#store = store
    this.#report = report
  }

  /** Resolves once `counter.calendar` is that of the store. Only the first call waits. */
  claim(counter: CounterKeys): Promise<void> {
    const last = this.#claims.get(counter)
    if (last && performance.now() - last.at < RECLAIM_MS) return last.done
    const asked = this.#ask(counter, { value: counter.calendar.timeZone }).then(() => {
      const conflict = conflictOf(counter)
      if (conflict) this.#report(conflict)
    })
    asked.catch(() => this.#claims.delete(counter))
    const done = this.#known.has(counter) ? Promise.resolve() : asked
    this.#claims.set(counter, { at: performance.now(), done })
    return done
  }

  /** The calendar for a query. Reading claims nothing: a zone may change until history exists. */
  async calendarOf(counter: CounterKeys): Promise<Calendar> {
    if (!this.#known.has(counter)) await this.#ask(counter)
    return this.agreed(counter)
  }

  /** Throws if the store is already known to have another zone. */
  agreed(counter: CounterKeys): Calendar {
    const conflict = this.#known.has(counter) && conflictOf(counter)
    if (conflict) throw conflict
    return counter.calendar
  }

  async #ask(counter: CounterKeys, offer?: { value: string }): Promise<void> {
    const stored = await this.#store.settle(counter.boardSlot, counter.zone(), offer)
    if (stored === null) return
    if (stored !== counter.calendar.timeZone) {
      // Another version of Node may know the same zone by another name, or not at all.
      const zone = knownZone(stored)
      if (zone !== counter.calendar.timeZone) counter.calendar = new Calendar(zone)
    }
    this.#known.add(counter)
  }
}

function knownZone(stored: string): string {
  try {
    return canonicalZone(stored)
  } catch {
    throw invalid('timeZone', `the store has the zone ${show(stored)}, which this version of Node does not know`)
  }
}

function conflictOf({ definition, calendar }: CounterKeys): HotlaneError | undefined {
  const { name, timeZone = 'UTC' } = definition
  if (calendar.timeZone === timeZone) return undefined
  return invalid(
    'timeZone',
    `the history of ${show(name)} is in ${calendar.timeZone}, not ${timeZone}; use that zone, or another name`,
  )
}
