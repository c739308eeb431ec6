import { Calendar, type Step, STEPS } from '../../base/calendar.js'
import { invalid, show } from '../../base/check.js'
import type { PlainId } from '../../base/count.js'
import type { HotlaneError } from '../../base/errors.js'
import type { CounterInfo } from '../../delivery/batch.js'
import { SLOT_COUNT } from '../../redis/shared/target.js'
import { hashSlot, slotTag } from '../../redis/slots.js'
import { type Definition, keyAround, type Retention, type Window } from '../shared/definition.js'
import { idOfPair, quarterOf } from '../shared/members.js'

/** On a single server a counter's events are split over this many sets, so that they do not all grow their tables at once. */
const EVENT_PARTS = 8

/**
 * Shard n lies this far round the ring of slots from its id's total: thirds first, then halves of what
 * is left. So any number of shards spreads evenly over equal ranges, most exactly over three nodes or six,
 * and a shard's key does not depend on a slot map that will change.
 */
function shardOffset(shard: number): number {
  let turn = (shard % 3) / 3
  for (let rest = Math.floor(shard / 3), share = 1 / 6; rest > 0; rest >>= 1, share /= 2) turn += (rest & 1) * share
  return Math.round(turn * SLOT_COUNT)
}

/** The names of hotlane's own counter keys, in format 1. docs/formats.md lists them. */
export class Keyspace {
  readonly prefix: string
  readonly cluster: boolean
  /** Whether keys go by slots: in a Cluster, and once an address has shown that it hides shards. */
  sharded: boolean
  /** False for the embedded store. */
  readonly shared: boolean
  readonly #root: string

  constructor(prefix: string, cluster: boolean, shared: boolean = true) {
    this.shared = shared
    this.prefix = prefix
    this.sharded = this.cluster = cluster
    this.#root = `${prefix}hl:n1:`
  }

  key(slot: number, rest: string): string {
    return `${this.#root}${slotTag(slot)}:${rest}`
  }

  /** What a key of any slot is made of, around its slot's tag and its end. */
  pattern(rest: string): string[] {
    return [`${this.#root}{`, `}:${rest}`, '']
  }

  markers(slot: number): string {
    return this.key(slot, 'markers')
  }

  shardCounts(slot: number): string {
    return this.key(slot, 'shards')
  }

  /** Distinct counts have a format of their own. */
  distinctKey(slot: number, rest: string): string {
    return `${this.prefix}hl:d1:${slotTag(slot)}:${rest}`
  }

  /** Lies in slot 0. */
  voided(writer: string, epoch: number): string {
    return this.key(0, `void:${writer}:${epoch}`)
  }
}

/**
 * One counter as its store knows it: where its data goes.
 *
 * A method named for a slot answers 0 unless the store is sharded. Shards,
 * history and boards are named after their true slots all the same, so that they can be imported into one.
 * `HISTORY` has the keys of the first shard, so a counter that moves to SQL keeps its history.
 */
export class CounterKeys implements CounterInfo {
  definition!: Definition
  readonly index: number
  awaitsDefinition = false
  shards = 1
  /** Whether some of its data depends on when a count was made. */
  timed = false
  historyApart = false
  keysPerCount = 1
  /** How long its history is kept: as the definition says, or longer if another process has stated that. */
  keptMs: Retention | undefined
  /** When that last rose, in the store's epoch seconds; and whether it is known recently enough to trim by. */
  keeping = { raisedAt: 0, trims: true }
  /** The definition's zone, until the store turns out to have another. */
  calendar!: Calendar
  readonly #space: Keyspace
  #head = ''
  #tail = ''
  /** Free of colons, so that what follows it cannot be mistaken for part of it. */
  readonly #name: string
  readonly #ownSlot: number

  constructor(definition: Definition, index: number, space: Keyspace) {
    this.index = index
    this.#space = space
    this.#name = encodeURIComponent(definition.name)
    this.#ownSlot = hashSlot(this.#name)
    this.define(definition)
  }

  /** It is called again only while the counter `awaitsDefinition`, when nothing of it has been given a key yet. */
  define(definition: Definition): void {
    this.definition = definition
    this.awaitsDefinition = definition.borrow === 'wanted'
    this.shards = definition.shards ?? 1
    this.timed = this.awaitsDefinition || definition.retentionMs !== undefined || Boolean(definition.windows?.length)
    this.historyApart = definition.sql !== undefined && definition.retentionMs !== undefined
    this.keysPerCount = definition.retentionMs && this.#space.shared && !definition.sql ? 1 + STEPS.length : 1
    this.keptMs = definition.retentionMs
    this.calendar = new Calendar(definition.timeZone ?? 'UTC')
    ;[this.#head, this.#tail] = keyAround(definition, this.#space.prefix)
  }

  keepAtLeast(longest: Retention | undefined, keeping: CounterKeys['keeping']): void {
    const own = this.definition.retentionMs!
    const longer = (step: Step): number | null =>
      (longest?.[step] ?? Infinity) > (own[step] ?? Infinity) ? longest![step] : own[step]
    this.keptMs = longest ? (Object.fromEntries(STEPS.map((step) => [step, longer(step)])) as Retention) : own
    this.keeping = keeping
  }

  historyMinute(minute: number): number {
    const { retentionMs, distinct } = this.definition
    return !retentionMs && !this.awaitsDefinition ? 0 : distinct ? quarterOf(minute) : minute
  }

  boardMinute(minute: number): number | undefined {
    const { windows } = this.definition
    if (windows?.length) return minute
    // Counts for no window only name their ids, so that a journal has those while the board's server is away.
    return windows && this.boardApart ? 0 : undefined
  }

  /** Whether its all-time board is out of reach of the writes to its totals. */
  get boardApart(): boolean {
    return this.#space.shared && (this.#space.sharded || this.definition.sql !== undefined)
  }

  /** Set once the store is known to keep its history in another zone. */
  get zoneConflict(): HotlaneError | undefined {
    const { name, timeZone = 'UTC' } = this.definition
    if (this.calendar.timeZone === timeZone) return undefined
    const problem = `the history of ${show(name)} is in ${this.calendar.timeZone}, not ${timeZone}`
    return invalid('timeZone', `${problem}; use that zone, or another name`)
  }

  agreedCalendar(): Calendar {
    if (this.zoneConflict) throw this.zoneConflict
    return this.calendar
  }

  /** The slot of its boards and its zone. */
  get boardSlot(): number {
    return this.#space.sharded ? this.#ownSlot : 0
  }

  /** The id that a count is for. Those of a distinct count travel under pairs of an id and a member. */
  idOf(travelling: PlainId): PlainId {
    return this.definition.distinct ? idOfPair(travelling) : travelling
  }

  slotOf(travelling: PlainId, shard: number): number {
    return this.#space.sharded ? this.#trueSlot(this.idOf(travelling), shard) : 0
  }

  /** What the keys of the history of a distinct count's id begin with. No colon may follow, since ids can have them. */
  bucketStem(id: PlainId): string {
    return this.#space.distinctKey(this.#trueSlot(id, 0), `${this.#name}:${id}:`)
  }

  total(id: PlainId, shard: number): string {
    return shard <= 0 ? this.#head + id + this.#tail : this.#beside('shard', id, shard)
  }

  /** The keys of all shards but the first. */
  shardPattern(): string[] {
    return this.#space.pattern(`shard:${this.#name}:`)
  }

  /** Undefined for a key that only looks like one of those, as one may whose id holds such text. */
  idOfShard(key: string): string | undefined {
    const [, shard, id] = /^[^:]*:shard:[^:]*:(\d+):(.+)$/s.exec(key.slice(this.shardPattern()[0].length)) ?? []
    return id !== undefined && this.total(id, Number(shard)) === key ? id : undefined
  }

  history(id: PlainId, shard: number, step: Step): string {
    return this.#beside(`${step}s`, id, Math.max(shard, 0))
  }

  board(window?: Window, start?: number): string {
    return this.#space.key(this.#ownSlot, `board:${this.#name}:${window ? `${window}:${start}` : 'all'}`)
  }

  /** The all-time board, its state, and its stale ids. */
  allTimeKeys(): string[] {
    return ['', ':state', ':stale'].map((end) => this.board() + end)
  }

  zone(): string {
    return this.#space.key(this.#ownSlot, `zone:${this.#name}`)
  }

  eventPart(fingerprint: string): number {
    return this.#space.sharded ? 0 : fingerprint.charCodeAt(0) % EVENT_PARTS
  }

  /** Three sets that take turns. */
  eventSets(slot: number, part: number): string[] {
    return ['a', 'b', 'c'].map((turn) => this.#space.key(slot, `events:${this.#name}:${part}:${turn}`))
  }

  #trueSlot(id: PlainId, shard: number): number {
    const home = hashSlot(this.#head + id + this.#tail)
    return shard <= 0 ? home : (home + shardOffset(shard)) % SLOT_COUNT
  }

  #beside(kind: string, id: PlainId, shard: number): string {
    return this.#space.key(this.#trueSlot(id, shard), `${kind}:${this.#name}:${shard}:${id}`)
  }
}
