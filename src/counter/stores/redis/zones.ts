import { Calendar, canonicalZone } from '../../../base/calendar.js'
import { invalid, show } from '../../../base/check.js'
import { Refusal } from '../../../redis/connection.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import type { CounterKeys } from '../keys.js'

/** A counter's stored zone. If there is none and an `offer` is given, that is stored first. */
type GetOrInit = (counter: CounterKeys, offer?: string) => Promise<string | null>

/** A claim is repeated this often, in case the store has lost it. */
const RECLAIM_MS = 60_000

/**
 * Keeps processes agreed on each counter's time zone. The first to write history stores its zone. One that
 * disagrees goes on counting, into the stored zone's buckets, and its queries about time are refused.
 */
export class Zones {
  readonly #context: ServiceContext
  readonly #getOrInit: GetOrInit
  readonly #claims = new WeakMap<CounterKeys, { at: number; done: Promise<void> }>()
  readonly #known = new WeakSet<CounterKeys>()

  constructor(context: ServiceContext, getOrInit: GetOrInit) {
    this.#context = context
    this.#getOrInit = getOrInit
  }

  /** Resolves once `counter.calendar` is that of the store. Only the first call waits. */
  claim(counter: CounterKeys): Promise<void> {
    const { clock, report } = this.#context
    const last = this.#claims.get(counter)
    if (last && clock.now() - last.at < RECLAIM_MS) return last.done
    const asked = this.#ask(counter, counter.calendar.timeZone).then(
      () => void (counter.zoneConflict && report(counter.zoneConflict)),
      (error: unknown) => {
        this.#claims.delete(counter)
        // A full store takes no claim, and none of the counts either; but it must still be asked to delete.
        if (error instanceof Refusal && error.reason === 'OOM') return this.#ask(counter)
        throw error
      },
    )
    asked.catch(() => {})
    const done = this.#known.has(counter) ? Promise.resolve() : asked
    this.#claims.set(counter, { at: clock.now(), done })
    return done
  }

  /** The calendar for a query. Reading claims nothing: a zone may change until history exists. */
  async calendarOf(counter: CounterKeys): Promise<Calendar> {
    if (!this.#known.has(counter)) await this.#ask(counter)
    return counter.agreedCalendar()
  }

  async #ask(counter: CounterKeys, offer?: string): Promise<void> {
    const stored = await this.#getOrInit(counter, offer)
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
