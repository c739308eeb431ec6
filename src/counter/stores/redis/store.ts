import type { Calendar } from '../../../base/calendar.js'
import { invalid } from '../../../base/check.js'
import type { PlainId } from '../../../base/count.js'
import { MINUTE_MS } from '../../../base/duration.js'
import { hasCode, HotlaneError } from '../../../base/errors.js'
import { type Batch, BOARD, type Group, type Part } from '../../../delivery/batch.js'
import {
  type Attempt,
  Fenced,
  type Marker,
  MARKER_LIFETIME_MS,
  type Node,
  type Outcome,
} from '../../../delivery/destination.js'
import type { Fate, JournalStore } from '../../../delivery/journal/context.js'
import { isPassing, type RedisClient } from '../../../redis/client.js'
import { Refusal } from '../../../redis/connection.js'
import { confirmReplicas } from '../../../redis/replicas.js'
import { type Argument, type Request, Script } from '../../../redis/script.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { type CounterKeys, Keyspace } from '../keys.js'
import { MOVED, type Reply } from '../operations.js'
import { BatchPlan } from '../batch-plan.js'
import type { CounterStore, Page, Query, Reading, WriteOutcome, WriteRequest } from '../store.js'
import { RedisBoardState } from './board-state.js'
import { COUNTING_LIBRARY, isRefusal, RedisCalls } from './calls.js'
import { RedisRegister } from './register.js'
import { Registry } from './registry.js'
import { SlotRoutes } from './routes.js'
import { Scanner, withScores } from './scan.js'
import { RedisSketches } from './sketches.js'
import { Zones } from './zones.js'
import applyLua from './lua/apply.lua.js'
import fenceLua from './lua/fence.lua.js'

const APPLY = new Script(applyLua, COUNTING_LIBRARY)
const FENCE = new Script(fenceLua)

const MAX_SKEW_MS = MINUTE_MS
const RESTAMP_MS = 1000

type ApplyReply = [seconds: number | null, outcome: string] | null

/** Counters in Redis. A partition is named by the slot of its markers; `SlotRoutes` says which keys it has. */
export class RedisCounterStore implements CounterStore, JournalStore {
  readonly forgetful = true
  readonly journalStore: JournalStore = this
  readonly space: Keyspace
  readonly registry: Registry
  readonly registers: readonly RedisRegister[]
  readonly boardState: RedisBoardState
  readonly routes: SlotRoutes
  readonly sketches: RedisSketches
  readonly #watchers = new Set<() => void>()
  readonly #context: ServiceContext
  readonly #redis: RedisClient
  readonly #calls: RedisCalls
  readonly #zones: Zones
  readonly #scanner: Scanner
  /** The markers whose time was renewed within the last second, and when that began. */
  readonly #stamped = new Set<string>()
  #stampedSince = -Infinity
  #skewToldAt = -Infinity

  constructor(context: ServiceContext, redis: RedisClient) {
    this.#context = context
    this.#redis = redis
    this.space = new Keyspace(context.prefix, redis.cluster)
    this.#calls = new RedisCalls(this.space, context.clock)
    this.routes = new SlotRoutes(context, redis, this.space, () => this.#watchers.forEach((watcher) => watcher()))
    this.registry = new Registry(redis, this.space, context)
    this.registers = [new RedisRegister(redis, this.space)]
    this.boardState = new RedisBoardState(redis, context.clock, this.registry)
    this.sketches = new RedisSketches(redis, this.space)
    this.#scanner = new Scanner(redis, context)
    this.#zones = new Zones(context, (counter, offer) => this.#getOrInit(counter.boardSlot, counter.zone(), offer))
  }

  partitionOf(counter: CounterKeys, shard: number, id: PlainId): number {
    return this.routes.partitionOf(this.slotOf(counter, shard, id))
  }

  slotOf(counter: CounterKeys, shard: number, id: PlainId): number {
    return shard === BOARD ? counter.boardSlot : counter.slotOf(id, shard)
  }

  /** After a MOVED it waits for the whole map, which alone tells a failover from a move. */
  nodeOf(slot: number): Node | undefined {
    const node = this.routes.known ? this.#redis.nodeOf(slot) : undefined
    return this.routes.spansSlots && node !== this.#redis.map()[slot] ? undefined : node
  }

  watch(watcher: () => void): void {
    this.#watchers.add(watcher)
  }

  outage(slot?: number): HotlaneError | undefined {
    return this.#redis.outage(slot)
  }

  prepare({ parts }: { partition: number; parts: readonly Group<CounterKeys>[] }): Promise<unknown> | undefined {
    const timed = new Set<CounterKeys>()
    for (const { counter } of parts) if (counter.timed) timed.add(counter)
    if (timed.size === 0) return undefined
    const retained = [...timed].flatMap((counter) => (counter.keptMs && this.registry.retain(counter)) ?? [])
    return Promise.all([...timed].map((counter) => this.#zones.claim(counter)).concat(retained))
  }

  async apply(batch: Batch<CounterKeys>, attempt: Attempt): Promise<Outcome | undefined> {
    const sentAtMs = this.#context.clock.date()
    const plan = new BatchPlan(this.space, batch.partition, batch.parts, sentAtMs)
    const reply = await this.#run(batch, plan, attempt, sentAtMs, !this.routes.spansSlots)
    if (!reply) return undefined
    const [seconds, text] = reply
    if (seconds) this.#stamped.add(batch.writer + batch.partition)
    if (seconds) this.#checkClock(sentAtMs, seconds * 1000)
    if (text.includes(MOVED)) this.#redis.refresh()
    const details = text ? (JSON.parse(text.slice(text.indexOf('{'))) as Reply) : {}
    return plan.outcomeOf(details, batch.counted - batch.countedBefore)
  }

  write(request: WriteRequest): Promise<WriteOutcome | undefined> {
    const sentAtMs = this.#context.clock.date()
    return this.#calls.write(request, this.#attempt, (storeMs) => this.#checkClock(sentAtMs, storeMs))
  }

  readMarker(slot: number, writer: string): Promise<Marker> {
    return this.#calls.readMarker(slot, writer, this.#attempt)
  }

  neverEvicts(slot: number): boolean {
    const { maxmemory, maxmemory_policy: policy } = this.#redis.nodeOf(slot)?.info ?? {}
    return policy !== undefined && (maxmemory === '0' || !policy.startsWith('allkeys'))
  }

  serverIds(): string[] {
    return this.routes.known ? this.#redis.nodes().flatMap(({ session }) => session?.serverId || []) : []
  }

  async fence(slot: number, writer: string, nowMs: number): Promise<void> {
    const request = FENCE.request([this.space.markers(slot)], [writer, Math.floor(nowMs / 1000)])
    await this.#redis.send(slot, request, { repeatable: true })
  }

  homes(): number[] {
    return [...(this.routes.lookout?.cluster.homes().values() ?? [0])]
  }

  async confirm(slot: number, timeoutMs: number): Promise<boolean | undefined> {
    const [node, write] = [this.#redis.nodeOf(slot), { args: ['set', `${this.space.markers(slot)}:wait`, '', 'px', 1] }]
    return node && confirmReplicas(node, write, this.#context.clock, timeoutMs)
  }

  async lacks(partition: number, parts: Part<CounterKeys>[]): Promise<boolean> {
    const keys = new BatchPlan(this.space, partition, parts, this.#context.clock.date()).evidence
    const counts = [...this.#bySlot(keys)].map(([slot, own]) =>
      this.#attempt(slot, { args: ['exists', ...own] }).catch((error: unknown) => {
        if (!isRefusal(error, 'NOPERM')) throw error
      }),
    )
    return (await Promise.all(counts)).every((count) => count === 0)
  }

  async read(partition: number, query: Query): Promise<Reading | undefined> {
    if (!this.routes.known) return undefined
    const { spansSlots } = this.routes
    const read = async (declared: boolean): Promise<Reading | undefined> => {
      const send = (slot: number, request: Request): Promise<unknown> =>
        declared ? this.#redis.send(slot, request, { repeatable: true }) : this.#redis.attempt(slot, request)
      try {
        return await this.#calls.read(partition, query, send, declared, spansSlots)
      } catch (error) {
        if (declared && isRefusal(error, 'NOPERM')) return read(false)
        if (isRefusal(error, 'ASK')) this.routes.avoid(partition)
        if (isRefusal(error, 'CROSSSLOT') || (!declared && (isPassing(error) || hasCode(error, 'OUTCOME_UNKNOWN'))))
          return undefined
        throw error
      }
    }
    const reading = await read(!spansSlots)
    if (reading?.values.includes(MOVED)) this.#redis.refresh()
    return reading
  }

  servers(): string | undefined {
    return this.#redis.servers()
  }

  calendarOf(counter: CounterKeys): Promise<Calendar> {
    return this.#zones.calendarOf(counter)
  }

  async lowest(slot: number, key: string, limit: number): Promise<[string, number][]> {
    return limit > 0 ? withScores(await this.#send<string[]>(slot, 'zrange', key, 0, limit - 1, 'withscores')) : []
  }

  position(slot: number, key: string, member: string): Promise<number | null> {
    return this.#send(slot, 'zrank', key, member)
  }

  async scores(slot: number, key: string, members: string[]): Promise<(number | null)[]> {
    const scores = await this.#send<(string | null)[]>(slot, 'zmscore', key, ...members)
    return scores.map((score) => (score === null ? null : Number(score)))
  }

  scanMembers(slot: number, key: string, cursor: unknown): Promise<Page<[string, number]>> {
    return this.#scanner.members(slot, key, cursor)
  }

  scanKeys(pieces: string[], cursor: unknown): Promise<Page<string>> {
    return this.#scanner.keys(pieces, cursor)
  }

  async values(keys: string[]): Promise<(string | null)[]> {
    const read = (slot: number, own: string[]): Promise<(string | null)[]> => this.#send(slot, 'mget', ...own)
    if (keys.length > 0 && !this.#redis.sharded) {
      return read(0, keys).catch((error: unknown) =>
        isRefusal(error, 'CROSSSLOT') ? this.values(keys) : Promise.reject(error),
      )
    }
    const values = new Map<string, string | null>()
    const reads = Array.from(this.#bySlot(keys), async ([slot, own]) =>
      (await read(slot, own)).forEach((value, i) => values.set(own[i], value)),
    )
    await Promise.all(reads)
    return keys.map((key) => values.get(key) ?? null)
  }

  /** Where each slot has a record of its own, looking for the shards is cheaper than asking. */
  async mayHaveShards({ definition }: CounterKeys): Promise<boolean> {
    // Keys of two slots make an address that hides shards say so.
    if (!this.#redis.sharded) await this.values([0, 1].map((slot) => this.space.shardCounts(slot)))
    return this.#redis.sharded || (await this.#send(0, 'hget', this.space.shardCounts(0), definition.name)) !== null
  }

  /** A batch numbered 0 is behind every marker, so the script writes nothing, and answers with its time as ever. */
  async time(): Promise<number> {
    const probe = APPLY.request([this.space.markers(0)], ['', '', 1, 0, 0, 0, 't', ''])
    const reply = (await this.#redis.send(0, probe, { repeatable: true })) as ApplyReply
    if (reply?.[0]) return reply[0] * 1000
    throw new HotlaneError('STORE_REJECTED', "cannot tell a journal's age, since this user may not run TIME")
  }

  async fateOf(writer: string, epoch: number, offer?: Fate): Promise<Fate | undefined> {
    const fate = await this.#getOrInit(0, this.space.voided(writer, epoch), offer, 'px', MARKER_LIFETIME_MS)
    return fate === null ? undefined : fate === 'adopted' ? fate : 'void'
  }

  /** The connections belong to the engine. */
  close(): void {
    this.registry.close()
    this.routes.close()
  }

  /**
   * Redis refuses a whole script for one `declared` key that an ACL excludes, or that lies in another slot. A key that
   * is not declared fails alone, and is handed back.
   */
  async #run(
    batch: Batch<CounterKeys>,
    plan: BatchPlan,
    attempt: Attempt,
    dateMs: number,
    declared: boolean,
  ): Promise<ApplyReply> {
    const { writer, partition, incarnation = '', after, seq } = batch
    const { adopted, heard, awaited, cancel, orphaned } = attempt
    const [markers] = plan.keys
    const numbers = [after, seq, cancel ? batch.countedBefore : batch.counted, Math.floor(dateMs / 1000)].map(String)
    const checksSlots = !declared && this.#redis.cluster
    const flags = `${adopted ? 'a' : ''}${heard ? 'h' : ''}${awaited ? 'w' : ''}${cancel ? 'c' : ''}${checksSlots ? 's' : ''}${this.#needsTime(batch) ? 't' : ''}`
    const args = [writer, incarnation, ...numbers, flags, JSON.stringify(cancel ? [] : plan.operations)]
    const request: Request =
      declared || cancel
        ? APPLY.request(cancel ? [markers] : plan.keys, args)
        : { ...APPLY.request([markers], plan.keys.concat(args)), undeclared: true }
    request.pinned = this.routes.spansSlots
    if (request.pinned && !this.nodeOf(partition)) throw new HotlaneError('STORE_UNAVAILABLE', 'slots have moved')
    try {
      return (await this.#redis.attempt(partition, request)) as ApplyReply
    } catch (error) {
      if (isRefusal(error, 'FENCED')) throw new Fenced()
      if (cancel || !(error instanceof Refusal)) throw asOutage(error)
      if (declared && error.reason === 'NOPERM') return this.#run(batch, plan, attempt, dateMs, false)
      if (error.reason === 'ASK') this.routes.avoid(partition)
      // Only its markers can follow it, so all that it holds has to go another way.
      if (error.reason === 'CROSSSLOT' || (error.reason === 'ASK' && !orphaned))
        return this.#run(batch, plan, { ...attempt, cancel: true }, dateMs, true)
      throw asOutage(error)
    }
  }

  #bySlot(keys: string[]): Map<number, string[]> {
    const bySlot = new Map<number, string[]>()
    for (const key of keys) {
      const slot = this.#redis.slotOf(key)
      if (!bySlot.get(slot)?.push(key)) bySlot.set(slot, [key])
    }
    return bySlot
  }

  /** The text in a key. If there is none and an `offer` is given, that is stored first. */
  async #getOrInit(slot: number, key: string, offer?: string, ...expiry: Argument[]): Promise<string | null> {
    if (offer === undefined) return this.#send(slot, 'get', key)
    return (await this.#send<string | null>(slot, 'set', key, offer, 'nx', 'get', ...expiry)) ?? offer
  }

  /** Asking for the time is a tenth of a small script's work. */
  #needsTime({ writer, partition, parts }: Batch<CounterKeys>): boolean {
    const now = this.#context.clock.now()
    if (now - this.#stampedSince > RESTAMP_MS) {
      this.#stamped.clear()
      this.#stampedSince = now
    }
    const hasHistory = ({ counter }: Group<CounterKeys>): boolean => counter.definition.retentionMs !== undefined
    return !this.#stamped.has(writer + partition) || parts.some(hasHistory)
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

  readonly #attempt = (slot: number, request: Request): Promise<unknown> =>
    this.#redis.attempt(slot, request).catch((error: Error) => Promise.reject(asOutage(error) as Error))

  #send<T>(slot: number, ...args: Argument[]): Promise<T> {
    return this.#redis.send(slot, { args }, { repeatable: true }) as Promise<T>
  }
}

/** A refusal that passes by itself is an outage. CROSSSLOT does, since it makes each slot a partition. */
function asOutage(error: unknown): unknown {
  const passes = error instanceof Refusal && (isPassing(error) || error.reason === 'CROSSSLOT')
  return passes ? new HotlaneError('STORE_UNAVAILABLE', error.message) : error
}
