import type { Timer } from '../base/clock.js'
import { HotlaneError, messageOf } from '../base/errors.js'
import { Connection, type ConnectionOptions } from './connection.js'
import type { Endpoint, Place } from './endpoint.js'
import { SLOT_COUNT } from './shared/target.js'

/** Which connection serves which slot. */
export interface Topology {
  nodeOf(slot: number): Connection | undefined
  /** The primaries. Empty until a Cluster's slot map is known. */
  nodes(): Connection[]
  /** Why not every slot can be reached, once that is known. */
  failure(): HotlaneError | undefined
  /** The node that a MOVED or ASK reply names. */
  redirect(reply: string, from: Connection): Connection | undefined
  /** A live node to subscribe on; undefined where there is no choice. */
  anyPlace(): Place | undefined
  /** Where a Cluster's primaries are. */
  places(): Place[]
  /** Each slot's owner by the last whole map. Unlike `nodeOf`, it never shows half of a failover. */
  map(): readonly (Connection | undefined)[]
  /** Whether a MOVED has led to a node that the map lacks, as it does just after a failover. */
  readonly strayed?: boolean
  refresh(): void
  close(): void
}

type Timing = Pick<ConnectionOptions, 'clock' | 'timeoutMs' | 'direct'>

/** `known` are more places to ask for a Cluster's map, since its seeds may have left it long ago. */
export function topologyOf(endpoint: Endpoint, context: Timing, known: Place[], onChange: () => void): Topology {
  const { clock, timeoutMs, direct } = context
  const timing = { clock, timeoutMs, direct, heartbeat: !direct }
  if (endpoint.seeds) return new ClusterTopology(endpoint, [...endpoint.seeds, ...known], timing, onChange)
  const only = new Connection({ ...timing, options: () => endpoint.options(), cluster: false, onChange })
  return {
    nodeOf: () => only,
    nodes: () => [only],
    failure: () => only.failure,
    redirect: () => undefined,
    anyPlace: () => undefined,
    places: () => [],
    map: () => [],
    refresh() {},
    close: () => only.close(),
  }
}

type SlotRange = [first: number, last: number, primary: [host: string | null, port: number], ...replicas: unknown[]]

/** The map is read this often while a node is down or silent, and every `CALM_TICKS` such ticks otherwise. */
const TICK_MS = 200
const CALM_TICKS = 10
const MAP_TIMEOUT_MS = 1000

/**
 * ioredis's own Cluster class is not used: it sends a command again after a lost reply, queues while a
 * node is away, and hides which node a request is waiting for.
 */
class ClusterTopology implements Topology {
  strayed = false
  readonly #endpoint: Endpoint
  readonly #seeds: Place[]
  readonly #timing: Timing
  readonly #onChange: () => void
  readonly #places = new Map<Connection, Place>()
  readonly #timer: Timer
  #owners = Array.from<Connection | undefined>({ length: SLOT_COUNT })
  #map: (Connection | undefined)[] = []
  #primaries: Connection[] = []
  #mapFailure: HotlaneError | undefined
  #ticks = 0
  #turn = 0
  #reading = false
  #stale = true
  #closed = false

  constructor(endpoint: Endpoint, seeds: Place[], timing: Timing, onChange: () => void) {
    this.#endpoint = endpoint
    this.#seeds = seeds
    this.#timing = timing
    this.#timer = timing.clock.every(TICK_MS, () => this.#tick())
    if (timing.direct) this.#timer.unref()
    this.#onChange = onChange
    for (const seed of seeds) this.#connect(seed)
  }

  nodeOf(slot: number): Connection | undefined {
    return this.#owners[slot]
  }

  nodes(): Connection[] {
    return this.#primaries
  }

  failure(): HotlaneError | undefined {
    if (this.#primaries.length > 0) return this.#primaries.find((node) => node.failure)?.failure
    const seeds = [...this.#places.keys()]
    return this.#mapFailure ?? (seeds.every((seed) => seed.failure) ? seeds[0].failure : undefined)
  }

  redirect(reply: string, from: Connection): Connection | undefined {
    const [, kind, slot, host, port] = /^(MOVED|ASK) (\d+) (.*):(\d+)$/.exec(reply) ?? []
    if (kind === undefined || this.#closed) return undefined
    const node = this.#connect(this.#placeFrom(from, host, Number(port)))
    if (kind === 'MOVED') {
      this.#owners[Number(slot)] = node
      this.strayed ||= !this.#primaries.includes(node)
      this.#stale = true
    }
    return node
  }

  anyPlace(): Place {
    const node = this.#nextLive()
    return (node && this.#places.get(node)) ?? this.#seeds[this.#turn++ % this.#seeds.length]
  }

  places(): Place[] {
    return this.#primaries.map((node) => this.#places.get(node)!)
  }

  map(): readonly (Connection | undefined)[] {
    return this.#map
  }

  refresh(): void {
    this.#stale = true
  }

  close(): void {
    this.#closed = true
    this.#timer.cancel()
    for (const node of this.#places.keys()) node.close()
  }

  #connect(place: Place): Connection {
    for (const [node, { host, port }] of this.#places) if (host === place.host && port === place.port) return node
    const node = new Connection({
      options: () => this.#endpoint.options(place),
      cluster: true,
      ...this.#timing,
      onChange: () => {
        if (this.#primaries.length === 0) void this.#readMap()
        this.#onChange()
      },
    })
    this.#places.set(node, place)
    return node
  }

  /** A node that announces no host means the one it was reached on. */
  #placeFrom(source: Connection, host: string | null, port: number): Place {
    return { host: host && host !== '?' ? host : (this.#places.get(source) ?? this.#seeds[0]).host, port }
  }

  #nextLive(): Connection | undefined {
    const live = [...this.#places.keys()].filter((node) => node.session)
    return live[this.#turn++ % live.length]
  }

  #tick(): void {
    const troubled = this.#stale || this.#primaries.some((node) => !node.session)
    // In calm times only the service thread reads the map, and it tells the other threads of a change.
    if (troubled || (!this.#timing.direct && ++this.#ticks % CALM_TICKS === 0)) void this.#readMap()
  }

  async #readMap(): Promise<void> {
    if (this.#reading) return
    const source = this.#nextLive()
    if (!source) return this.#seeds.forEach((seed) => this.#connect(seed))
    this.#reading = true
    try {
      const reply = source.send({ args: ['cluster', 'slots'] }) as Promise<SlotRange[]>
      const ranges = await this.#timing.clock.within(reply, MAP_TIMEOUT_MS, () => new Error('no answer'))
      if (ranges.length === 0) throw new Error('no slot is assigned')
      if (!this.#closed) this.#adopt(ranges, source)
    } catch (error) {
      const message = `cannot read the Cluster's slots from ${source.name}: ${messageOf(error)}`
      this.#mapFailure = new HotlaneError('STORE_UNAVAILABLE', message)
      this.#stale = true
      if (this.#primaries.length === 0) this.#onChange()
    } finally {
      this.#reading = false
    }
  }

  #adopt(ranges: SlotRange[], source: Connection): void {
    const before = this.#owners
    // A slot that the source has no owner for keeps the one it had: gossip has gaps while slots move.
    this.#owners = before.slice()
    for (const [first, last, [host, port]] of ranges) {
      this.#owners.fill(this.#connect(this.#placeFrom(source, host, port)), first, last + 1)
    }
    this.#map = this.#owners.slice()
    this.strayed = false
    this.#primaries = [...new Set(this.#owners)].filter((node) => node !== undefined)
    for (const node of this.#places.keys()) {
      if (this.#primaries.includes(node) || (node.session && node.unanswered > 0)) continue
      node.close()
      this.#places.delete(node)
    }
    const changed = this.#stale || this.#owners.some((node, slot) => node !== before[slot])
    this.#stale = this.#owners.includes(undefined)
    if (changed) this.#onChange()
  }
}
