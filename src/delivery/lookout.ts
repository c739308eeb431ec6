import type { Clock, Timer } from '../base/clock.js'
import { coalesce } from '../base/coalesce.js'
import { HotlaneError } from '../base/errors.js'
import type { Batch } from './batch.js'

/** A `Node` of a Cluster. */
interface Node {
  readonly session: { readonly serverId: string } | undefined
}

/** A Cluster as one of its nodes sees it. */
export interface Layout {
  /** A primary's `epoch` rises when it is promoted, and when a slot comes back to it. `slots` is empty if it has none. */
  primaries: { id: string; epoch: number; slots: string }[]
  /** Whether that node has a slot that is half moved. */
  moving: boolean
}

/** What a lookout asks of a Cluster. */
export interface Cluster {
  /** Each primary that has slots, with one of its partitions. */
  homes(): ReadonlyMap<Node, number>
  /** Undefined if this user may not ask. */
  layoutOf(node: Node): Promise<Layout | undefined>
  /** Its `serverId` as of now. Empty if it is no primary, or this user may not ask. */
  identify(node: Node): Promise<string>
  /** Whether it cannot be reached, as opposed to being dialled. */
  isDown(node: Node): boolean
}

/** Where and when something was sent. */
export type Sent = Pick<Batch, 'serverId' | 'era' | 'acknowledgedAt'>

const TICK_MS = 250
/** In ticks: the time between two looks, the same after a look that has had no answer, and what counts as a gap. */
const [LOOK, RETRY, GAP] = [8, 2, 20]

/**
 * Watches a Cluster for the one thing that a marker cannot show: that keys have moved.
 *
 * A node's marker covers keys in many slots. A failover rolls the marker and the keys back together, but not a key that
 * had moved away, which may even come back with its count. So a marker that lacks a batch is proof in two cases only:
 *
 * - The server that the batch was numbered for is still a primary, so nothing was rolled back.
 * - No key has moved since the batch was numbered, which is to say that the `era` is the same.
 *
 * A move away and back changes a primary's epoch, so it shows even to a process that was not looking, unless that primary
 * has failed over in between. A failover therefore ends the era too, unless it came between two looks that were close together.
 */
export class Lookout {
  era = 0
  /** How often a primary may have been replaced, and how many of those failures are known to have met no move. */
  failures = 0
  harmless = 0
  readonly cluster: Cluster
  /** Looks that are further apart do not vouch for the time between them. */
  readonly gapMs: number
  readonly #tickMs: number
  readonly #clock: Clock
  readonly #changed: () => void
  /** Each primary's latest connection, and whether that was up. */
  #primaries = new Map<Node, { last: Node['session']; up: boolean }>()
  #layout: Layout | undefined
  #timer: Timer | undefined
  /** When the latest look that has been answered began, and when the latest of all did. */
  #lookedAt = -Infinity
  #triedAt = -Infinity
  #lookedDate = -Infinity
  #turn = 0

  /** `changed` is called when an era ends. */
  constructor(clock: Clock, cluster: Cluster, changed: () => void, tickMs: number = TICK_MS) {
    this.#clock = clock
    this.cluster = cluster
    this.#changed = changed
    this.#tickMs = tickMs
    this.gapMs = GAP * tickMs
  }

  /** Takes the first look, which must come before the first batch. */
  async start(node: Node): Promise<void> {
    if (this.#timer) return
    // Two first looks may overlap, and the later one must not take the time before both for a gap.
    if (!this.#layout) [this.#lookedAt, this.#lookedDate] = [this.#clock.now(), this.#clock.date()]
    await this.#look(node)
    this.#timer ??= this.#clock.every(this.#tickMs, () => this.#tick()).unref()
  }

  close(): void {
    this.#timer?.cancel()
  }

  /** To be called when nodes come or go, or keys move. */
  update(): void {
    const [before, nodes] = [this.#primaries, [...this.cluster.homes().keys()]]
    this.#primaries = new Map(
      nodes.map((node) => [node, { last: node.session ?? before.get(node)?.last, up: Boolean(node.session) }]),
    )
    // A failover brings a new primary. One that leaves in good health, and with none coming, has given its slots away.
    const joined = nodes.some((node) => !before.has(node))
    const left = [...before].some(([node, { up }]) => !this.#primaries.has(node) && (joined || !up))
    const isReplaced = (node: Node): boolean => {
      const [last, { session }] = [before.get(node)?.last, node]
      if (!last) return this.cluster.isDown(node)
      // Where servers cannot be told apart, every new connection may lead to another.
      return session !== undefined && session !== last && (!last.serverId || last.serverId !== session.serverId)
    }
    if (left || nodes.some(isReplaced)) this.failures++
    this.#triedAt = -Infinity
  }

  /**
   * Of batches that may have been applied, and that a marker just read on `node` lacks: those for which that is no proof.
   * It rejects while a server that could tell does not answer.
   */
  async unproven<T extends Sent>(node: Node, batches: T[]): Promise<T[]> {
    // Journals of format 1 name no server, and have a marker in each key's own slot.
    const named = batches.filter(({ serverId }) => serverId !== undefined)
    if (named.length === 0) return []
    const areAllFor = (id: string = ''): boolean => named.every((batch) => isFor(id, batch))
    if (areAllFor(node.session?.serverId) && areAllFor(await this.cluster.identify(node))) return []
    const { serverIds, silent } = await this.#survey()
    const left = named.filter((batch) => batch.era !== this.era && !serverIds.some((id) => isFor(id, batch)))
    const couldTell = (other: Node): boolean => {
      const id = this.#primaries.get(other)?.last?.serverId
      return id === undefined ? left.length > 0 && !this.cluster.isDown(other) : left.some((batch) => isFor(id, batch))
    }
    if (!silent.includes(node) && !silent.some(couldTell)) return left
    throw new HotlaneError('STORE_UNAVAILABLE', 'a server that may have applied a batch does not answer')
  }

  /** Asks every primary, since only the two ends of a move know of it before it is complete. It brings `era` up to date. */
  readonly #survey = coalesce(async () => {
    const [serverIds, silent, { failures }] = [[] as string[], [] as Node[], this]
    const ask = async (node: Node): Promise<unknown> =>
      serverIds.push((await Promise.all([this.cluster.identify(node), this.#look(node)]))[0])
    await Promise.all([...this.cluster.homes().keys()].map((node) => ask(node).catch(() => silent.push(node))))
    if (silent.length === 0) this.harmless = failures
    return { serverIds, silent }
  })

  #tick(): void {
    const wait = this.#lookedAt >= this.#triedAt ? LOOK : RETRY
    if (this.#clock.now() - this.#triedAt < wait * this.#tickMs) return
    const live = [...this.cluster.homes().keys()].filter((node) => node.session)
    // After a gap every node is asked, since one that is cut off from the others would make the gap seem uneventful.
    if (this.failures > this.harmless || this.#isGap(this.#lookedAt, this.#lookedDate)) void this.#survey()
    else if (live.length > 0) this.#look(live[this.#turn++ % live.length]).catch(() => {})
  }

  /** The monotonic clock stands still while a machine is suspended, so the date is consulted too. */
  #isGap(since: number, sinceDate: number): boolean {
    return Math.max(this.#clock.now() - since, this.#clock.date() - sinceDate) > this.gapMs
  }

  async #look(node: Node): Promise<void> {
    const [since, sinceDate] = [this.#lookedAt, this.#lookedDate]
    const [askedAt, askedDate] = [(this.#triedAt = this.#clock.now()), this.#clock.date()]
    const layout = await this.cluster.layoutOf(node)
    const [before, missed] = [this.#layout, this.#isGap(since, sinceDate)]
    if (askedAt >= this.#lookedAt) [this.#lookedAt, this.#lookedDate] = [askedAt, askedDate]
    this.#layout = layout ?? before
    const change = layout?.moving === false ? changeOf(before ?? layout, layout) : 'move'
    if (change === 'none' || (change === 'failover' && !missed)) return
    this.era++
    // In a gap anything may have happened, even to nodes that came and went.
    if (missed && before && layout && changeOf(before, layout) !== 'none') this.failures++
    this.#changed()
  }
}

/** Release 1.1 named a server by the first part of today's id. What was acknowledged and is missing has been rolled back. */
function isFor(id: string, { serverId, acknowledgedAt }: Sent): boolean {
  return acknowledgedAt === undefined && Boolean(serverId) && id.startsWith(serverId!)
}

function changeOf(before: Layout, after: Layout): 'none' | 'failover' | 'move' {
  const owners = after.primaries.filter(({ slots }) => slots)
  const former = new Map(before.primaries.flatMap((each) => (each.slots ? [[each.slots, each] as const] : [])))
  if (owners.length !== former.size || owners.some(({ slots }) => !former.has(slots))) return 'move'
  // A lone primary has nowhere to send a key. That is as well, since nobody can be asked while it is down.
  if (before.primaries.length === 1) return 'none'
  const changed = owners.filter(
    ({ id, epoch, slots }) => id !== former.get(slots)!.id || epoch !== former.get(slots)!.epoch,
  )
  // A lower epoch comes from a node that has yet to hear of a change.
  const tookSlots = ({ id, epoch, slots }: Layout['primaries'][number]): boolean =>
    epoch > former.get(slots)!.epoch && before.primaries.some((each) => each.id === id)
  if (changed.some(tookSlots)) return 'move'
  return changed.length > 0 ? 'failover' : 'none'
}
