import type { Clock } from '../../base/clock.js'
import type { Count } from '../../base/tally.js'
import type { Service, ServiceContext } from '../../runtime/service/service.js'
import { byRate, type HotCalls, type HotKey, inTurns, KINDS } from '../shared/protocol.js'
import type { HotStore } from '../stores/store.js'
import { Reporter } from './reporter.js'
import { type HotId, Sketch } from './sketch.js'

/** This engine's part in the fleet's ranking. */
interface Fleet {
  context: ServiceContext
  /** Undefined for the embedded store, whose fleet is this engine alone. */
  store: HotStore | undefined
  shares: boolean
}

/** Ranks the keys that counters, meters, caches and limiters tell it of. Each kind has its own sketch, so none crowds out another. */
export class HotService implements Service {
  readonly caches: Sketch
  readonly limiters: Sketch
  readonly #counters: Sketch
  readonly #meters: Sketch
  readonly #reporter: Reporter | undefined
  readonly calls: HotCalls

  /** `catchUp` resolves once all that has been counted so far has been observed. */
  constructor(clock: Clock, catchUp?: () => Promise<void>, fleet?: Fleet) {
    this.caches = new Sketch(clock)
    this.limiters = new Sketch(clock)
    this.#counters = new Sketch(clock)
    this.#meters = new Sketch(clock)
    const own = async (limit: number, order?: typeof inTurns): Promise<HotKey[]> => {
      await catchUp?.()
      return this.top(limit, order)
    }
    if (fleet?.store && fleet.shares)
      this.#reporter = new Reporter(fleet.context, fleet.store, (limit) => own(limit, inTurns))
    this.calls = {
      async top(_, limit, ofFleet) {
        if (ofFleet && fleet?.store) return fleet.store.top(limit)
        return ofFleet && !fleet?.shares ? [] : own(limit)
      },
    }
  }

  async top(limit: number, order: typeof inTurns = (keys) => keys.toSorted(byRate)): Promise<HotKey[]> {
    const sketches = { counter: this.#counters, meter: this.#meters, cache: this.caches, limiter: this.limiters }
    const keys: HotKey[] = []
    for (const kind of KINDS) for (const rate of await sketches[kind].heaviest(limit)) keys.push({ kind, ...rate })
    return order(keys).slice(0, limit)
  }

  /** For each changed cell of a counter or a meter: up to a million calls in a flush. */
  readonly observeCounter = (name: string, id: HotId, amount: Count): void => {
    if (typeof amount === 'object') this.#meters.add(name, id, amount.adds)
    else if (amount !== 0) this.#counters.add(name, id, Math.abs(Number(amount)))
  }

  async close(): Promise<void> {
    this.#reporter?.close()
  }
}
