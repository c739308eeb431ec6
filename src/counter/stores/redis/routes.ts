import type { Timer } from '../../../base/clock.js'
import type { Routes } from '../../../delivery/destination.js'
import { Lookout } from '../../../delivery/lookout.js'
import { isPassing, type RedisClient } from '../../../redis/client.js'
import { type Connection, Refusal } from '../../../redis/connection.js'
import { identify, layoutOf } from '../../../redis/layout.js'
import { Script } from '../../../redis/script.js'
import { SLOT_COUNT } from '../../../redis/shared/target.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import type { Keyspace } from '../keys.js'
import probeLua from './lua/probe.lua.js'

const PROBE = new Script(probeLua)
const PROBE_RETRY_MS = 100
/** After a refusal the pause doubles, from the first of these to the second. */
const REPROBE_MS = [500, 30_000]

/**
 * Which partition each slot's keys belong to. A partition is named by the slot that holds its markers.
 *
 * A script may write any key of its Cluster node, provided that it does not declare it. So all of a node's slots share
 * one partition, its home, and a flush costs what it does on a single server. Redis discourages this and some services
 * do not honour it, so it is tried out first. Where it fails, and behind an address that hides shards, each slot is
 * its own partition. Outside a Cluster, and until all that is known, there is only partition 0.
 */
export class SlotRoutes implements Routes {
  readonly lookout: Lookout | undefined
  readonly #context: ServiceContext
  readonly #redis: RedisClient
  readonly #space: Keyspace
  readonly #changed: () => void
  readonly #current = new Uint16Array(SLOT_COUNT)
  /** By the partition that they are in, the slots that belong in another, and in which. */
  readonly #leaving = new Map<number, [slot: number, heir: number][]>()
  #homes = new Map<Connection, number>()
  /** Slots that were found in mid-move, which make poor homes. */
  readonly #moving = new Set<number>()
  /** Whether a script can span slots. */
  #spans: boolean | undefined
  #probing = false
  #reprobe: Timer | undefined

  /** `changed` is called whenever a node comes or goes, or a partition becomes outdated. */
  constructor(context: ServiceContext, redis: RedisClient, space: Keyspace, changed: () => void) {
    this.#context = context
    this.#redis = redis
    this.#space = space
    this.#changed = changed
    if (!redis.cluster) this.#spans = false
    const isDown = ({ setbacks }: Connection): boolean => setbacks > 1
    const cluster = { homes: () => this.#homes, layoutOf, identify, isDown }
    this.lookout = redis.cluster ? new Lookout(context.clock, cluster, changed) : undefined
    redis.watch(() => this.#update())
  }

  /** Asking begins the probe, so that an engine without counters never makes it. */
  get known(): boolean {
    if (this.#spans === undefined && !this.#probing) this.#probe(REPROBE_MS[0])
    return this.#spans !== undefined
  }

  get spansSlots(): boolean {
    return this.#spans === true
  }

  /** For one who must write nothing, not even the probe's key. Each slot is then its own partition. */
  forgoProbe(): void {
    this.#spans = false
    this.#update()
  }

  partitionOf(slot: number): number {
    return this.#current[slot]
  }

  /** Finds the node another home, since this slot is leaving it. */
  avoid(slot: number): void {
    if (!this.#moving.has(slot) && this.#moving.add(slot)) this.#update()
  }

  outdated(): Set<number> {
    return new Set(this.#leaving.keys())
  }

  renew(partition: number): void {
    for (const [slot, heir] of this.#leaving.get(partition) ?? []) this.#current[slot] = heir
    this.#leaving.delete(partition)
  }

  close(): void {
    this.#reprobe?.cancel()
    this.lookout?.close()
  }

  #update(): void {
    this.#space.sharded = this.#redis.sharded
    if (this.lookout) this.#chooseHomes()
    this.lookout?.update()
    if (this.#spans !== undefined && this.#redis.sharded) this.#findLeaving()
    this.#changed()
  }

  #findLeaving(): void {
    this.#leaving.clear()
    this.#current.forEach((partition, slot) => {
      const heir = (this.#spans ? this.#homes.get(this.#redis.map()[slot]!) : slot) ?? slot
      if (heir === partition) return
      if (!this.#leaving.get(partition)?.push([slot, heir])) this.#leaving.set(partition, [[slot, heir]])
    })
  }

  /**
   * A node keeps its home, and a promoted replica takes that of its primary. A new one is the node's highest slot,
   * since resharding takes the lowest first.
   */
  #chooseHomes(): void {
    const homes = new Map<Connection, number>()
    const offer = (slot: number, evenIfMoving: boolean): void => {
      const node = this.#redis.map()[slot]
      if (node && !homes.has(node) && (evenIfMoving || !this.#moving.has(slot))) homes.set(node, slot)
    }
    for (const [node, slot] of this.#homes) if (this.#redis.map()[slot] === node) offer(slot, false)
    for (const slot of this.#homes.values()) offer(slot, false)
    for (const evenIfMoving of [false, true])
      for (let slot = SLOT_COUNT - 1; slot >= 0; slot--) offer(slot, evenIfMoving)
    this.#homes = homes
  }

  /** A refusal may have a cause that passes, such as a lack of memory or rights. So only success ends the probing. */
  #probe(pauseMs: number): void {
    this.#probing = true
    const settle = (spans: boolean | undefined): void => {
      if (this.#redis.closed) return
      const known = (spans ?? this.#spans) !== undefined
      const waitMs = known ? pauseMs : this.#redis.nodes().length > 0 ? PROBE_RETRY_MS : 2
      const again = (): void => this.#probe(known ? Math.min(2 * pauseMs, REPROBE_MS[1]) : pauseMs)
      if (!spans) this.#reprobe = this.#context.clock.after(waitMs, again)
      if (spans === undefined || spans === this.#spans) return
      // A replay in a slot's own lane would now be out of order with later writes.
      if (this.#spans === false) this.lookout!.era++
      this.#spans = spans
      this.#update()
    }
    this.#trySpanning()
      .catch((error: unknown) => (error instanceof Refusal && !isPassing(error) ? false : undefined))
      .then(settle)
      .catch(this.#context.report)
  }

  /** Undefined if no node is up. The two slots lie far apart, in case a node hides several shards. */
  async #trySpanning(): Promise<boolean | undefined> {
    const live = this.#redis.nodes().filter((node) => node.session)
    const node = live[Math.floor(this.#context.clock.random() * live.length)]
    if (!node) return undefined
    await this.lookout!.start(node)
    const slots = Array.from(this.#current.keys()).filter((slot) => this.#redis.map()[slot] === node)
    // Resharding takes the lowest slots first, and a slot in mid-move would fail the probe.
    const [near, far] = [slots.at(-1)!, slots[slots.length >> 3]]
    const key = this.#space.key(far, `probe:${this.#context.clock.uniqueId()}`)
    await this.#redis.attempt(near, PROBE.request([this.#space.markers(near)], [key]))
    return (await this.#redis.attempt(far, { args: ['unlink', key] })) === 1
  }
}
