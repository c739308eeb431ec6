import type { Clock } from '../../base/clock.js'
import type { Service } from '../../runtime/service/service.js'
import type { HotCalls, HotKey } from '../shared/protocol.js'
import { type HotId, Sketch } from './sketch.js'

/** Ranks the keys that counters, caches and limiters tell it of. Each kind has its own sketch, so none crowds out another. */
export class HotService implements Service {
  readonly caches: Sketch
  readonly limiters: Sketch
  readonly #counters: Sketch
  readonly calls: HotCalls

  /** `catchUp` resolves once all that has been counted so far has been observed. */
  constructor(clock: Clock, catchUp?: () => Promise<void>) {
    this.caches = new Sketch(clock)
    this.limiters = new Sketch(clock)
    this.#counters = new Sketch(clock)
    this.calls = {
      top: async (_, limit) => {
        await catchUp?.()
        return this.top(limit)
      },
    }
  }

  top(limit: number): HotKey[] {
    const heaviest = (kind: HotKey['kind'], sketch: Sketch): HotKey[] =>
      sketch
        .rates()
        .sort(byRate)
        .slice(0, limit)
        .map((rate) => ({ kind, ...rate }))
    return [
      ...heaviest('counter', this.#counters),
      ...heaviest('cache', this.caches),
      ...heaviest('limiter', this.limiters),
    ]
      .sort(byRate)
      .slice(0, limit)
  }

  /** For each changed cell of a counter: up to a million calls in a flush. */
  readonly observeCounter = (name: string, id: HotId, amount: number): void => {
    if (amount !== 0) this.#counters.add(name, id, Math.abs(amount))
  }

  async close(): Promise<void> {}
}

function byRate(a: { perSecond: number }, b: { perSecond: number }): number {
  return b.perSecond - a.perSecond
}
