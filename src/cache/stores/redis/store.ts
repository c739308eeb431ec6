import { lazyLru } from '../../../base/libraries.js'
import type { Clock } from '../../../base/clock.js'
import { deferred } from '../../../base/deferred.js'
import { closedError, HotlaneError } from '../../../base/errors.js'
import type { RedisClient } from '../../../redis/client.js'
import type { Connection } from '../../../redis/connection.js'
import { Merger } from '../../../redis/merger.js'
import { type Argument, MAX_ARGUMENTS, type Request, Script } from '../../../redis/script.js'
import { SLOT_COUNT } from '../../../redis/shared/target.js'
import { slotTag } from '../../../redis/slots.js'
import { MIN_BYTES_PER_MS } from '../../../redis/watchdog.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { LEASE_MS } from '../../shared/freshness.js'
import type { CacheStore, LeaseReply, LeaseRequest, Stored, StoreListener, Written } from '../store.js'
import { tokenSource, unlessOutage } from '../store.js'
import { RecentWrites, type Repair } from './recent-writes.js'
import { GENERATION, LARGE_BYTES, MAX_KEYS, parseEntries, READ, RedisEntrySource, TOO_LARGE } from './source.js'
import echoLua from './lua/echo.lua.js'
import enlistLua from './lua/enlist.lua.js'
import leaseLua from './lua/lease.lua.js'
import releaseLua from './lua/release.lua.js'
import renewLua from './lua/renew.lua.js'
import retireLua from './lua/retire.lua.js'
import writeLua from './lua/write.lua.js'

// Each takes many keys, and replies per key.
const ECHO = new Script(echoLua)
const ENLIST = new Script(enlistLua)
const LEASE = new Script(leaseLua)
const RELEASE = new Script(releaseLua)
const RENEW = new Script(renewLua)
const RETIRE = new Script(retireLua)
const WRITE = new Script(writeLua)

const COPY_MS = 2000
/** An entry remembers a copy until that is gone for certain: it is made within its lease, and then lives COPY_MS. */
const ENLIST_MS = LEASE_MS + COPY_MS + 1000
/** How far the clocks of a primary and its successor are taken to differ. */
const SKEW_MS = 1000
const MAX_REQUEST_BYTES = 2 ** 20
const MAX_STRAGGLERS = 10_000

/**
 * 'prompt' is `sendPromptly`. The others wait for a Redis that is away, and 'repeatable' also outlasts a lost reply.
 * 'bulk' is for large entries: it has connections of its own, so that nothing else waits behind one.
 */
type Route = 'prompt' | 'once' | 'repeatable' | 'bulk'
type KeyCall = [key: string, ...args: Argument[]]

/** The hash tags of an entry's hot copies, or 0 if the write was refused. */
type WriteReply = string | 0

/**
 * The store on Redis. An entry and its lease are one hash, so no script needs two keys in one slot.
 *
 * A hot copy is made in three steps: lease the copy's key, enlist it in the entry, store it under the lease.
 * A write before the second step changes the version, which ends the attempt. One after it finds the copy
 * listed and deletes it, lease and all. So once a write has resolved, no copy of the old value can appear.
 *
 * Large entries travel on connections of their own, and get no hot copies.
 */
export class RedisCacheStore implements CacheStore {
  readonly makesCopies: boolean
  /** Keys whose last bulk write failed, and may yet arrive. Their next write follows it, so as not to overtake it. */
  readonly #stragglers = lazyLru<string, true>({ maxSize: MAX_STRAGGLERS, sizeCalculation: () => 1 })
  readonly #copying = new Set<string>()
  /** Who waits for which of this engine's own messages. */
  readonly #echoes = new Map<string, () => void>()
  readonly #clock: Clock
  readonly #redis: RedisClient
  readonly #source: RedisEntrySource
  readonly #mergers = new Map<Script, Partial<Record<Route, Merger<KeyCall, unknown[], unknown>>>>()
  readonly #absorb: (error: unknown) => void
  readonly #newToken: () => string
  readonly #stem: string
  readonly #channel: string
  readonly #origin: string
  /** Each primary and the hash tag of its lowest slot, in the order of those slots. */
  #primaries: [node: Connection, tag: string][] | undefined
  /** Whether news arrives. */
  #flowing = false
  /** Both are set by `open`, which comes before any write. */
  #recent: RecentWrites | undefined
  #listener: StoreListener | undefined
  /** Holds requests back for as long as it is set. */
  #starting: Promise<unknown> | undefined
  #bulk: RedisClient | undefined
  #closed = false

  constructor(context: ServiceContext, redis: RedisClient) {
    this.makesCopies = redis.cluster
    this.#clock = context.clock
    this.#redis = redis
    this.#source = new RedisEntrySource(context, redis, () => this.#starting)
    this.#absorb = unlessOutage(context.report)
    this.#newToken = tokenSource(context.clock)
    this.#stem = this.#source.stem
    this.#channel = `${this.#stem}news`
    this.#origin = this.#newToken()
    redis.watch(() => (this.#primaries = undefined))
  }

  /** The first requests wait until invalidations flow, or it is plain that they will not. */
  open(listener: StoreListener): void {
    const redis = this.#redis
    this.#listener = listener
    this.#recent = new RecentWrites(this.#clock, redis, this.#absorb)
    redis.subscribe(this.#channel, {
      message: (text) => this.#hear(text, listener),
      // Copies are dropped when the channel returns, not when it fails: they are what readers have while Redis is away.
      live: (live) => (this.#flowing = live) && !this.#starting && listener.doubt(),
    })
    const decided = (): boolean => (this.#flowing && redis.connected) || redis.nodes().some((node) => node.failure)
    this.#starting = this.#clock.until(decided, this.#source.patienceMs).finally(() => (this.#starting = undefined))
  }

  read(key: string, copies: number): Promise<Stored | undefined> {
    const entryKey = this.#entryKey(key)
    const tag = copies > 0 && this.makesCopies && this.#pickCopy(entryKey, copies)
    return tag ? this.#readCopy(key, tag) : this.#read(entryKey)
  }

  lease(key: string, request: LeaseRequest): Promise<LeaseReply> {
    return this.#lease(this.#entryKey(key), request)
  }

  renew(key: string, holder: string, leaseMs: number): Promise<void> {
    return this.#call(RENEW, 'prompt', this.#entryKey(key), holder, leaseMs)
  }

  release(key: string, holder: string, restMs: number): Promise<void> {
    return this.#call(RELEASE, 'prompt', this.#entryKey(key), holder, restMs, ...this.#news('settled', key))
  }

  async fill(key: string, { version, bytes, keepMs }: Written): Promise<boolean> {
    const entryKey = this.#entryKey(key)
    const route = bytes.length > LARGE_BYTES ? 'bulk' : 'prompt'
    if (route === 'bulk') {
      // The ticket must outlast the journey.
      const ticketMs = LEASE_MS + Math.ceil(bytes.length / MIN_BYTES_PER_MS)
      await this.#source.sendPromptly(
        this.#redis.slotOf(entryKey),
        { args: ['pexpire', entryKey, ticketMs, 'GT'] },
        true,
      )
    }
    const args = [version, version, bytes, 0, keepMs, ...this.#news('settled', key)]
    const copies = await this.#call<WriteReply>(WRITE, route, entryKey, ...args)
    // A copy that survives holds the value before this one, which nobody has invalidated.
    if (copies) await this.#deleteCopies('prompt', key, copies, ['', '']).catch(this.#absorb)
    return copies !== 0
  }

  async write(key: string, entry?: Written): Promise<void> {
    const entryKey = this.#entryKey(key)
    this.#recent?.forget(entryKey)
    await this.#write(key, entry)
    this.#recent?.note(entryKey, this.#repairOf(key, entry?.version ?? ''))
  }

  outage(keys: readonly string[], scopes: readonly string[]): HotlaneError | undefined {
    const redisKeys = [...keys.map((key) => this.#entryKey(key)), ...scopes.map((scope) => `${this.#stem}g:${scope}`)]
    return redisKeys.some((key) => this.#isAway(key)) ? this.#redis.unavailable() : undefined
  }

  generation(scope: string): Promise<string> {
    return this.#source.generation(scope)
  }

  keepGeneration(scope: string, candidate: string, keepMs: number, patient: boolean): Promise<string> {
    const route = patient ? 'repeatable' : 'prompt'
    return this.#call(GENERATION, route, `${this.#stem}g:${scope}`, candidate, keepMs)
  }

  async retire(scope: string): Promise<void> {
    const redisKey = `${this.#stem}g:${scope}`
    const send = (): Promise<unknown> => this.#call(RETIRE, 'repeatable', redisKey, ...this.#news('retired', scope))
    await send()
    this.#recent?.note(redisKey, { remove: () => send().finally(() => this.#listener?.retired(scope)) })
  }

  async catchUp(scopes: string[]): Promise<void> {
    const redis = this.#redis
    const keys = scopes.map((scope) => `${this.#stem}g:${scope}`)
    // News is in order only from one node. Behind an address that hides shards, each slot may have its own.
    const sourceOf = (slot: number): unknown => (redis.cluster ? redis.nodeOf(slot) : slot)
    const bySource = new Map(keys.map((key) => [sourceOf(redis.slotOf(key)), key]))
    await Promise.all(Array.from(bySource.values(), (key) => this.#echo(key)))
  }

  close(): void {
    this.#closed = true
    this.#bulk?.close()
  }

  /** One tick's calls of a script share a request, slot by slot. */
  #call<R>(script: Script, route: Route, ...call: KeyCall): Promise<R> {
    const mergers = this.#mergers.get(script) ?? {}
    this.#mergers.set(script, mergers)
    // A value counts for as many arguments as fill the same share of a request.
    const bytes = call.find((arg) => typeof arg === 'object')?.length ?? 0
    const weight = Math.max(call.length, (bytes * MAX_ARGUMENTS) / MAX_REQUEST_BYTES)
    return (mergers[route] ??= this.#mergerFor(script, route)).add(
      this.#redis.slotOf(call[0]),
      call,
      weight,
    ) as Promise<R>
  }

  #mergerFor(script: Script, route: Route): Merger<KeyCall, unknown[], unknown> {
    const send = (slot: number, calls: KeyCall[]): Promise<unknown[]> => {
      const [keys, args] = [calls.map(([key]) => key), calls.flatMap((call) => call.slice(1))]
      const request = script.request(keys, args)
      if (route === 'prompt') return this.#source.sendPromptly(slot, request, false)
      if (route === 'bulk') return this.#sendBulk(slot, request, false) as Promise<unknown[]>
      const policy = { repeatable: route === 'repeatable', before: () => this.#starting }
      return this.#redis.send(slot, request, policy) as Promise<unknown[]>
    }
    return new Merger({
      clock: this.#clock,
      maxCalls: route === 'bulk' ? 1 : MAX_KEYS,
      // A `set` must ask for its generation before a later `clear` ends it, so no script may overtake another.
      byTick: true,
      slotOf: ([key]) => this.#redis.slotOf(key),
      send,
      split: (replies) => replies,
    })
  }

  async #sendBulk(slot: number, request: Request, repeatable: boolean): Promise<unknown> {
    if (this.#closed) throw closedError()
    return (this.#bulk ??= this.#redis.duplicate()).send(slot, request, { repeatable })
  }

  /** Whether a key's node is down or silent. While the first connection is being made, it is neither. */
  #isAway(key: string): boolean {
    const slot = this.#redis.slotOf(key)
    const node = this.#redis.nodeOf(slot)
    if (!node) return this.#redis.outage(slot) !== undefined
    return node.failure !== undefined || node.silentMs >= this.#source.patienceMs
  }

  #entryKey(key: string): string {
    return `${this.#stem}e:${key}`
  }

  #copyKey(key: string, tag: string): string {
    return `${this.#stem}h:${tag}:${key}`
  }

  #news(event: 'written' | 'retired' | 'settled', subject: string): [channel: string, message: string] {
    return [this.#channel, `${event} ${this.#origin} ${subject}`]
  }

  async #write(key: string, entry?: Written): Promise<void> {
    const news = this.#news('written', key)
    const { version = '', bytes = '', keepMs = 0 } = entry ?? {}
    const route = bytes.length > LARGE_BYTES || this.#stragglers().has(key) ? 'bulk' : entry ? 'once' : 'repeatable'
    if (route === 'bulk') this.#stragglers().set(key, true)
    const args = ['', version, bytes, 0, keepMs, ...news]
    const copies = await this.#call<WriteReply>(WRITE, route, this.#entryKey(key), ...args)
    if (route === 'bulk') this.#stragglers().delete(key)
    if (!copies) return
    // Announced again, as another process may have filled its local layer from a copy in the meantime.
    await this.#deleteCopies('repeatable', key, copies, news).catch((error: unknown) => {
      if (!(error instanceof HotlaneError)) throw error
      throw new HotlaneError('OUTCOME_UNKNOWN', `the write was applied, but not to a hot copy: ${error.message}`)
    })
  }

  /** A `delete` has no version. */
  #repairOf(key: string, version: string): Repair {
    const remove = (): Promise<void> => this.#write(key).finally(() => this.#listener?.written(key))
    if (version === '') return { remove }
    const survived = async (ageMs: number): Promise<boolean> => {
      const stored = await this.read(key, 0)
      return stored !== undefined && (stored.version === version || stored.ageMs < ageMs - SKEW_MS)
    }
    return { survived, remove }
  }

  async #echo(key: string): Promise<void> {
    const deaf = (): HotlaneError => new HotlaneError('STORE_UNAVAILABLE', 'invalidations do not arrive')
    if (!this.#flowing) throw deaf()
    const [message, heard] = [`echo ${this.#newToken()}`, deferred<void>()]
    this.#echoes.set(message, heard.resolve)
    try {
      await this.#call(ECHO, 'prompt', key, this.#channel, message)
      await this.#clock.within(heard.promise, this.#source.patienceMs, deaf)
    } finally {
      this.#echoes.delete(message)
    }
  }

  #hear(message: string, listener: StoreListener): void {
    this.#echoes.get(message)?.()
    const [, event, origin, subject] = /^(\w+) (\S+) ((?:[^%:]|%25|%3A|%7B)+:.*)$/s.exec(message) ?? []
    if (event === 'settled') listener.settled(subject)
    else if ((event === 'written' || event === 'retired') && origin !== this.#origin) listener[event](subject)
  }

  async #lease(redisKey: string, { holder, seen, urgent, leaseMs, keepMs }: LeaseRequest): Promise<LeaseReply> {
    const reply = this.#call(LEASE, 'prompt', redisKey, holder, seen, +urgent, leaseMs, keepMs)
    const [state, ticket, waitMs, failures] = (await reply) as [LeaseReply['state'], string, number, number]
    return { state, ticket, waitMs, failures }
  }

  #read(redisKey: string): Promise<Stored | undefined> {
    return this.#source.readAt(redisKey).catch(async (error: unknown) => {
      if (error !== TOO_LARGE) throw error
      const reply = await this.#sendBulk(this.#redis.slotOf(redisKey), READ.request([redisKey], [], true), true)
      return parseEntries(reply as Buffer)[0] as Stored | undefined
    })
  }

  /**
   * Picks evenly among a key's own primary (undefined) and the `copies` primaries after it (their hash tags).
   * Every process with the same slot map has the same choice.
   */
  #pickCopy(entryKey: string, copies: number): string | undefined {
    const primaries = (this.#primaries ??= primariesOf(this.#redis))
    const offset = Math.floor(this.#clock.random() * Math.min(copies + 1, primaries.length))
    if (offset === 0) return undefined
    const home = this.#redis.nodeOf(this.#redis.slotOf(entryKey))
    return primaries[(primaries.findIndex(([node]) => node === home) + offset) % primaries.length][1]
  }

  async #readCopy(key: string, tag: string): Promise<Stored | undefined> {
    const copyKey = this.#copyKey(key, tag)
    const copy = await this.#read(copyKey).catch(this.#absorb)
    if (copy) return copy
    const stored = await this.read(key, 0)
    if (stored && stored.end - stored.start <= LARGE_BYTES && !this.#copying.has(copyKey)) {
      this.#copying.add(copyKey)
      // Without the copy, reads go to the entry itself.
      void this.#makeCopy(key, tag, stored)
        .catch(this.#absorb)
        .then(() => this.#copying.delete(copyKey))
    }
    return stored
  }

  async #makeCopy(key: string, tag: string, stored: Stored): Promise<void> {
    const [{ version, ageMs }, bytes] = [stored, stored.bytes.subarray(stored.start, stored.end)]
    const storedAt = this.#clock.now() - ageMs
    const [copyKey, holder] = [this.#copyKey(key, tag), this.#newToken()]
    const request = { holder, seen: '', urgent: true, leaseMs: LEASE_MS, keepMs: LEASE_MS }
    const { state, ticket } = await this.#lease(copyKey, request)
    if (state !== 'granted') return
    const enlisted = ticket === holder && (await this.#call(ENLIST, 'prompt', this.#entryKey(key), tag, ENLIST_MS))
    if (enlisted !== version) return this.#call(RELEASE, 'prompt', copyKey, holder, 0, this.#channel, '')
    const copyAgeMs = Math.ceil(this.#clock.now() - storedAt)
    await this.#call(WRITE, 'prompt', copyKey, ticket, version, bytes, copyAgeMs, COPY_MS, '', '')
  }

  #deleteCopies(route: Route, key: string, tags: string, news: [string, string]): Promise<unknown> {
    const remove = (tag: string): Promise<unknown> =>
      this.#call(WRITE, route, this.#copyKey(key, tag), '', '', '', 0, 0, ...news)
    return Promise.all(tags.trimEnd().split(' ').map(remove))
  }
}

function primariesOf(redis: RedisClient): [Connection, string][] {
  const tags = new Map<Connection, string>()
  for (let slot = 0; slot < SLOT_COUNT; slot++) {
    const node = redis.nodeOf(slot)
    if (node && !tags.has(node)) tags.set(node, slotTag(slot))
  }
  return [...tags]
}
