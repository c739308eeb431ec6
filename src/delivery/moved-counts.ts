import { HotlaneError } from '../base/errors.js'
import { LAST_PARTITION } from './batch.js'
import type { DeliveryContext } from './destination.js'
import type { Lane } from './lane.js'
import type { Lookout } from './lookout.js'

const VERIFY_MS = 30_000

/**
 * Reports the losses that no lane can see. A key that has moved leaves its marker behind, so a node can lose it without
 * a trace. The rule is blunt: once keys may have moved, the next failure of any node puts all counts so far in doubt.
 */
export class MovedCounts {
  readonly #context: DeliveryContext
  readonly #lookout: Lookout
  readonly #lanes: ReadonlyMap<number, Lane>
  /** By partition, as last read. A node that is flushed does not fail, but its markers get a new incarnation. */
  readonly #incarnations = new Map<number, string>()
  #verified = { era: 0, at: -Infinity }
  /** The era of the oldest count that has not been reported, and the lookout's `failures` that have been dealt with. */
  #era: number
  #failures: number
  #reported = 0

  constructor(context: DeliveryContext, lookout: Lookout, lanes: ReadonlyMap<number, Lane>) {
    this.#context = context
    this.#lookout = lookout
    this.#lanes = lanes
    this.#era = lookout.era
    this.#failures = lookout.failures
  }

  /** To be called when nodes come or go, or keys move. */
  update(): void {
    const { era, failures, harmless } = this.#lookout
    if (this.#size() === 0) [this.#era, this.#failures] = [era, failures]
    if (era !== this.#era && failures > Math.max(this.#failures, harmless)) this.#report()
    this.verify()
  }

  /** Looks for flushed nodes now and then, once keys have moved. */
  verify(): void {
    const [{ clock, destination }, { era, cluster }] = [this.#context, this.#lookout]
    if (era === this.#era || (era === this.#verified.era && clock.now() - this.#verified.at < VERIFY_MS)) return
    this.#verified = { era, at: clock.now() }
    for (const partition of new Set([...cluster.homes().values(), ...this.#incarnations.keys()])) {
      const compare = ({ incarnation }: { incarnation: string }): void => {
        const known = this.#incarnations.get(partition) ?? incarnation
        this.#incarnations.set(partition, incarnation)
        if (known !== incarnation) this.#report()
      }
      destination.readMarker(partition, '').then(compare, () => (this.#verified.at = -Infinity))
    }
  }

  #size(): number {
    let size = 0
    for (const { partition, chain } of this.#lanes.values()) if (partition < LAST_PARTITION) size += chain.counted
    return size
  }

  /** Each count is added to `lostCounts` once. */
  #report(): void {
    const [{ totals, report }, size] = [this.#context, this.#size()]
    ;({ era: this.#era, failures: this.#failures } = this.#lookout)
    this.#incarnations.clear()
    totals.lostCounts += Math.max(size - this.#reported, 0)
    this.#reported = Math.max(size, this.#reported)
    const cause =
      'a node has failed or was flushed after slots moved, or while this process could not watch the Cluster'
    report(new HotlaneError('COUNTS_LOST', `${cause}, so the store lacks up to ${size} counts that were sent`))
  }
}
