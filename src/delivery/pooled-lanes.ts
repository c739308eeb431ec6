import type { Clock } from '../base/clock.js'
import type { Lane } from './lane.js'
import { KEEP_MS } from './replay-buffer.js'

const PROBE_MS = 5000

/**
 * The lanes of `pooled` nodes, where a failover ends no connection. A batch compares its lane's marker, so a busy lane
 * notices the failover by itself. An idle lane has to ask, for as long as it keeps batches that it could replay.
 */
export class PooledLanes {
  readonly lanes = new Set<Lane>()
  readonly #clock: Clock
  readonly #distrust: (lane: Lane) => void

  constructor(clock: Clock, distrust: (lane: Lane) => void) {
    this.#clock = clock
    this.#distrust = distrust
  }

  /** Has idle lanes compare their markers every few seconds, and once more before their last batch is forgotten. */
  probe(): void {
    for (const lane of this.lanes) {
      const until = (lane.chain.kept.last?.acknowledgedAt ?? -Infinity) + KEEP_MS
      const isDue = lane.confirmedAt < Math.min(until, this.#clock.now() - PROBE_MS)
      if (isDue && lane.since === Infinity) this.#distrust(lane)
    }
  }

  /** Has those compare their markers that have not done so since `time`. False if there are none. */
  doubt(time: number, only?: (lane: Lane) => boolean): boolean {
    const lanes = [...this.lanes].filter((lane) => lane.chain.kept.length > 0 && lane.confirmedAt < time)
    const chosen = only ? lanes.filter(only) : lanes
    for (const lane of chosen) this.#distrust(lane)
    return chosen.length > 0
  }
}
