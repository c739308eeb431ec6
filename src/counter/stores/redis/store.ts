import type { Calendar } from '../../../base/calendar.js'
import { invalid } from '../../../base/check.js'
import type { PlainId } from '../../../base/count.js'
import { MINUTE_MS } from '../../../base/duration.js'
import { hasCode, HotlaneError } from '../../../base/errors.js'
import { type Batch, BOARD, type Command, type Part } from '../../../delivery/batch.js'
import {
  type Attempt,
  type Marker,
  MARKER_LIFETIME_MS,
  type Node,
  type Outcome,
} from '../../../delivery/destination.js'
import type { JournalStore } from '../../../delivery/journal/context.js'
import { isPassing, type RedisClient } from '../../../redis/client.js'
import { Refusal } from '../../../redis/connection.js'
import { type Argument, type Request, Script } from '../../../redis/script.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { type CounterKeys, Keyspace } from '../keys.js'
import { HANDED_BACK, type Reply } from '../operations.js'
import { Plan } from '../plan.js'
import type { CounterStore, Query, Reading } from '../store.js'
import { Registry } from './registry.js'
import { Zones } from './zones.js'

const APPLY = new Script(new URL('lua/apply.lua', import.meta.url))
const MARKER = new Script(new URL('lua/marker.lua', import.meta.url))
const READ = new Script(new URL('lua/read.lua', import.meta.url))

const MAX_SKEW_MS = MINUTE_MS

type ApplyReply = [seconds: number | null, outcome: string] | null

/** Counters in Redis. A partition is a Cluster slot; outside a Cluster there is only 0. */
export class RedisCounterStore implements CounterStore, JournalStore {
  readonly forgetful = true
  readonly journalStore: JournalStore = this
  readonly space: Keyspace
  readonly registry: Registry
  readonly #context: ServiceContext
  readonly #redis: RedisClient
  readonly #zones: Zones
  #skewToldAt = -Infinity

  constructor(context: ServiceContext, redis: RedisClient) {
    this.#context = context
    this.#redis = redis
    this.space = new Keyspace(context.prefix, redis.cluster)
    this.registry = new Registry(redis, this.space, context)
    this.#zones = new Zones(context, (counter, offer) => this.#getOrInit(counter.boardSlot, counter.zone(), offer))
  }

  partitionOf(counter: CounterKeys, shard: number, id: PlainId): number {
    return shard === BOARD ? counter.boardSlot : counter.slotOf(id, shard)
  }

  nodeOf(slot: number): Node | undefined {
    return this.#redis.nodeOf(slot)
  }

  watch(watcher: () => void): void {
    this.#redis.watch(watcher)
  }

  outage(slot?: number): HotlaneError | undefined {
    return this.#redis.outage(slot)
  }

  prepare({ parts, commands }: Batch<CounterKeys>): Promise<unknown> {
    const timed = new Set<CounterKeys>()
    for (const groups of [parts, commands]) for (const { counter } of groups) if (counter.timed) timed.add(counter)
    return Promise.all([...timed].map((counter) => this.#zones.claim(counter)))
  }

  async apply(batch: Batch<CounterKeys>, { heard, awaited, cancel }: Attempt): Promise<Outcome | undefined> {
    const { writer, partition, incarnation = '', after, seq } = batch
    const sentAtMs = this.#context.clock.date()
    const plan = new Plan(this.space, partition, batch.parts, batch.commands, sentAtMs)
    const keys = cancel ? plan.keys.slice(0, 1) : plan.keys
    const numbers = [after, seq, cancel ? batch.countedBefore : batch.counted, Math.floor(sentAtMs / 1000)].map(String)
    const flags = `${heard ? 'h' : ''}${awaited ? 'w' : ''}${cancel ? 'c' : ''}`
    const args = [writer, incarnation, ...numbers, flags, JSON.stringify(cancel ? [] : plan.operations)]
    const reply = await this.#attempt<ApplyReply>(partition, APPLY.prepare(keys, args)).catch((error: unknown) => {
      if (!isDenial(error)) throw error
      return this.#attempt<ApplyReply>(partition, {
        ...APPLY.prepare(keys.slice(0, 1), keys.concat(args)),
        undeclared: true,
      })
    })
    if (!reply) return undefined
    const [seconds, text] = reply
    if (seconds) this.#checkClock(sentAtMs, seconds * 1000)
    const details = text ? (JSON.parse(text.slice(text.indexOf('{'))) as Reply) : {}
    return plan.outcomeOf(details, batch.counted - batch.countedBefore)
  }

  async readMarker(slot: number, writer: string): Promise<Marker> {
    // It reads as a marker that never grows old, so no version prunes it.
    const offer = `0 0 9999999999 ${this.#context.clock.uniqueId()}`
    const request = MARKER.request([this.space.markers(slot)], [writer, offer])
    const [incarnation, marker] = await this.#attempt<[string, string?]>(slot, request)
    const [seq = 0, counted = 0] = marker?.split(' ').map(Number) ?? []
    return { incarnation, seq, counted }
  }

  async lacks(slot: number, parts: Part<CounterKeys>[], commands: Command<CounterKeys>[]): Promise<boolean> {
    const [, ...keys] = new Plan(this.space, slot, parts, commands, this.#context.clock.date()).keys
    try {
      return keys.length === 0 || (await this.#attempt(slot, { args: ['exists', ...keys] })) === 0
    } catch (error) {
      if (isDenial(error)) return false
      throw error
    }
  }

  async read(slot: number, { writer, name, keys, fields }: Query): Promise<Reading> {
    const own = [this.space.markers(slot), this.space.shardCounts(slot)]
    const args = [writer, name, fields ? JSON.stringify(fields) : '']
    const send = (request: Request): Promise<unknown> => this.#redis.send(slot, request, { repeatable: true })
    const reply = (await send(READ.request(own.concat(keys), args)).catch((error: unknown) => {
      if (!isDenial(error)) throw error
      return send({ ...READ.request(own, own.concat(keys, args)), undeclared: true })
    })) as Reading['values']
    const marker = (reply[0] as string | null) ?? '0'
    const handedBack = marker.endsWith(HANDED_BACK)
    return { seq: Number.parseInt(marker, 10), handedBack, shards: Number(reply[1] ?? 1), values: reply.slice(2) }
  }

  calendarOf(counter: CounterKeys): Promise<Calendar> {
    return this.#zones.calendarOf(counter)
  }

  async lowest(slot: number, key: string, limit: number): Promise<[string, number][]> {
    const flat = limit > 0 ? await this.#send<string[]>(slot, 'zrange', key, 0, limit - 1, 'withscores') : []
    return Array.from({ length: flat.length / 2 }, (_, i) => [flat[2 * i], Number(flat[2 * i + 1])])
  }

  position(slot: number, key: string, member: string): Promise<number | null> {
    return this.#send(slot, 'zrank', key, member)
  }

  /** A batch numbered 0 is behind every marker, so the script writes nothing, and answers with its time as ever. */
  async time(): Promise<number> {
    const probe = APPLY.request([this.space.markers(0)], ['', '', 0, 0, 0, 0, '', ''])
    const reply = (await this.#redis.send(0, probe, { repeatable: true })) as ApplyReply
    if (reply?.[0]) return reply[0] * 1000
    throw new HotlaneError('STORE_REJECTED', "cannot tell a journal's age, since this user may not run TIME")
  }

  async markVoid(writer: string, epoch: number): Promise<void> {
    await this.#getOrInit(0, this.space.voided(writer, epoch), '1', 'px', MARKER_LIFETIME_MS)
  }

  async isVoid(writer: string, epoch: number): Promise<boolean> {
    return (await this.#getOrInit(0, this.space.voided(writer, epoch))) !== null
  }

  /** The connections belong to the engine. */
  close(): void {
    this.registry.close()
  }

  /** The text in a key. If there is none and an `offer` is given, that is stored first. */
  async #getOrInit(slot: number, key: string, offer?: string, ...expiry: Argument[]): Promise<string | null> {
    if (offer === undefined) return this.#send(slot, 'get', key)
    return (await this.#send<string | null>(slot, 'set', key, offer, 'nx', 'get', ...expiry)) ?? offer
  }

  #checkClock(sentAtMs: number, storeMs: number): void {
    const { clock, report } = this.#context
    const skewMs = Math.max(sentAtMs - storeMs, Math.min(clock.date() - storeMs, 0))
    if (Math.abs(skewMs) <= MAX_SKEW_MS || clock.now() - this.#skewToldAt < MINUTE_MS) return
    this.#skewToldAt = clock.now()
    const gap = `${Math.round(Math.abs(skewMs) / MINUTE_MS)} minutes ${skewMs > 0 ? 'ahead of' : 'behind'}`
    const effect = 'totals are exact, but its counts go into the wrong buckets of history and leaderboards'
    report(invalid('clock', `this process's is ${gap} the store's; ${effect}`))
  }

  /** One try. A refusal that passes by itself is an outage. */
  #attempt<T>(slot: number, request: Request): Promise<T> {
    return this.#redis.attempt(slot, request).catch((error: unknown) => {
      const passing = hasCode(error, 'STORE_REJECTED') && isPassing(error)
      throw passing ? new HotlaneError('STORE_UNAVAILABLE', error.message) : error
    }) as Promise<T>
  }

  #send<T>(slot: number, ...args: Argument[]): Promise<T> {
    return this.#redis.send(slot, { args }, { repeatable: true }) as Promise<T>
  }
}

/** Redis refuses a whole script for one declared key that its ACL excludes. Undeclared, that key fails alone. */
function isDenial(error: unknown): boolean {
  return error instanceof Refusal && error.reason === 'NOPERM'
}
