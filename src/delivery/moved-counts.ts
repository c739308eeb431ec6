import type { Timer } from '../base/clock.js'
import { coalesce } from '../base/coalesce.js'
import { HotlaneError } from '../base/errors.js'
import { SLOT_PARTITIONS } from './batch.js'
import { Chain } from './chain.js'
import type { DeliveryContext } from './destination.js'
import type { Lane } from './lane.js'
import type { Lookout } from './lookout.js'

interface Counted {
  readonly lanes: ReadonlyMap<number, Lane>
  readonly countedApart: number
}

const VERIFY_MS = 30_000
const RETRY_MS = 500
const NOTHING = { parts: [], since: 0, heldSince: Infinity }
const ATTEMPT = { heard: true, awaited: false, cancel: false, orphaned: false }

/**
 * Reports the losses that no lane can see. A key that has moved leaves its marker behind, so a node can lose it without
 * a trace. So once keys may have moved, each node gets a witness: the marker of an empty batch. A node forgets its latest
 * writes first, so one that still has its witness has every key that came before it.
 *
 * A missing witness, or a failure before all are in place, puts all counts so far in doubt.
 */
export class MovedCounts {
  readonly #context: DeliveryContext
  readonly #lookout: Lookout
  readonly #outbox: Counted
  readonly #writer: string
  /** By partition, the first witness since keys last moved. */
  readonly #witnesses = new Map<number, { era: number; incarnation: string; seq: number }>()
  #timer: Timer | undefined
  #closed = false
  /** As of the latest round in which every node answered. */
  #verified = { era: 0, failures: 0 }
  /** The era of the oldest count that has not been reported, and the lookout's `failures` that have been dealt with. */
  #era: number
  #failures: number
  #reported = 0

  constructor(context: DeliveryContext, lookout: Lookout, outbox: Counted, writer: string) {
    this.#context = context
    this.#lookout = lookout
    this.#outbox = outbox
    this.#writer = `${writer}-witness`
    this.#era = lookout.era
    this.#failures = lookout.failures
  }

  /** To be called when nodes come or go, or keys move. */
  update(): void {
    const { era, failures, harmless } = this.#lookout
    if (this.#size() === 0) [this.#era, this.#failures] = [era, failures]
    if (era !== this.#era && failures > Math.max(this.#failures, harmless) && !this.#isWitnessed()) this.#report()
    if (era !== this.#era && (era !== this.#verified.era || failures !== this.#verified.failures)) void this.#verify()
  }

  /** A failure whose effect is still unknown is reported, since nobody will look again. */
  close(): void {
    const { era, failures } = this.#lookout
    const isUnexamined = this.#isWitnessed() && failures > this.#verified.failures
    if (!this.#closed && era !== this.#era && isUnexamined) this.#report()
    this.#closed = true
    this.#timer?.cancel()
  }

  /** It comes again now and then, since a node that is flushed does not fail. */
  readonly #verify = coalesce(async (): Promise<void> => {
    const { era, failures, cluster } = this.#lookout
    this.#timer?.cancel()
    if (era === this.#era || this.#closed) return
    const partitions = [...new Set([...cluster.homes().values(), ...this.#witnesses.keys()])]
    const results = await Promise.allSettled(partitions.map((partition) => this.#renew(partition)))
    const answered = results.every(({ status }) => status === 'fulfilled')
    if (answered) this.#verified = { era, failures }
    if (!this.#closed)
      this.#timer = this.#context.clock.after(answered ? VERIFY_MS : RETRY_MS, () => void this.#verify()).unref()
  })

  /** Checks a partition's witness, and moves it on so that it is never pruned. */
  async #renew(partition: number): Promise<void> {
    const [{ destination }, { era, failures }] = [this.#context, this.#lookout]
    const marker = await destination.readMarker(partition, this.#writer)
    const known = this.#witnesses.get(partition)
    if (this.#closed) return
    if (known && (marker.incarnation !== known.incarnation || marker.seq < known.seq)) return this.#report()
    const chain = new Chain(this.#writer, partition)
    chain.reconcile({ ...marker, seq: 0 }, 0)
    const batch = { ...chain.append(NOTHING), after: marker.seq, seq: marker.seq + 1 }
    if (!(await destination.apply(batch, ATTEMPT))) throw new Error('turned away')
    if (failures !== this.#lookout.failures) throw new Error('another server may have answered')
    if (known?.era !== era && era !== this.#era)
      this.#witnesses.set(partition, { era, incarnation: marker.incarnation, seq: batch.seq })
  }

  #isWitnessed(): boolean {
    const { era, cluster } = this.#lookout
    return [...cluster.homes().values()].every((home) => this.#witnesses.get(home)?.era === era)
  }

  #size(): number {
    let size = this.#outbox.countedApart
    for (const { partition, chain } of this.#outbox.lanes.values())
      if (partition < SLOT_PARTITIONS) size += chain.counted
    return size
  }

  /** Each count is added to `lostCounts` once. */
  #report(): void {
    const [{ totals, report, observer }, size] = [this.#context, this.#size()]
    ;({ era: this.#era, failures: this.#failures } = this.#lookout)
    this.#witnesses.clear()
    totals.lostCounts += Math.max(size - this.#reported, 0)
    this.#reported = Math.max(size, this.#reported)
    observer?.forgotten?.()
    const cause =
      'a node has failed or was flushed after slots moved, or while this process could not watch the Cluster'
    report(new HotlaneError('COUNTS_LOST', `${cause}, so the store lacks up to ${size} counts that were sent`))
  }
}
