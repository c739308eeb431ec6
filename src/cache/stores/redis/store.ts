import { LRUCache } from 'lru-cache'
import type { Clock } from '../../../base/clock.js'
import { deferred } from '../../../base/deferred.js'
import { HotlaneError } from '../../../base/errors.js'
import type { RedisClient } from '../../../redis/client.js'
import type { Connection } from '../../../redis/connection.js'
import { SLOT_COUNT } from '../../../redis/shared/target.js'
import { slotTag } from '../../../redis/slots.js'
import { MIN_BYTES_PER_MS } from '../../../redis/watchdog.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { LEASE_MS } from '../../shared/freshness.js'
import type { CacheStore, LeaseReply, LeaseRequest, Stored, StoreListener, Written } from '../store.js'
import { tokenSource, unlessOutage } from '../store.js'
import { RecentWrites, type Repair } from './recent-writes.js'
import { LARGE_BYTES, type Route, Sender } from './sender.js'

const COPY_MS = 2000
/** An entry remembers a copy until that is gone for certain: it is made within its lease, and then lives COPY_MS. */
const ENLIST_MS = LEASE_MS + COPY_MS + 1000
const SPACE = 0x20
/** What read.lua says of an entry that it leaves out. */
const TOO_LARGE = 1
/** How far the clocks of a primary and its successor are taken to differ. */
const SKEW_MS = 1000
const MAX_STRAGGLERS = 10_000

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
  readonly #stragglers = new LRUCache<string, true>({ maxSize: MAX_STRAGGLERS, sizeCalculation: () => 1 })
  readonly #copying = new Set<string>()
  /** Who waits for which of this engine's own messages. */
  readonly #echoes = new Map<string, () => void>()
  readonly #clock: Clock
  readonly #redis: RedisClient
  readonly #sender: Sender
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

  constructor(context: ServiceContext, redis: RedisClient) {
    this.makesCopies = redis.cluster
    this.#clock = context.clock
    this.#redis = redis
    this.#sender = new Sender(context, redis)
    this.#absorb = unlessOutage(context.report)
    this.#newToken = tokenSource(context.clock)
    this.#stem = `${context.prefix}hl:c1:`
    this.#channel = `${this.#stem}news`
    this.#origin = this.#newToken()
    redis.watch(() => (this.#primaries = undefined))
  }

  /** The first requests wait until invalidations flow, or it is plain that they will not. */
  open(listener: StoreListener): void {
    const [redis, sender] = [this.#redis, this.#sender]
    this.#listener = listener
    this.#recent = new RecentWrites(this.#clock, redis, this.#absorb)
    redis.subscribe(this.#channel, {
      message: (text) => this.#hear(text, listener),
      // Copies are dropped when the channel returns, not when it fails: they are what readers have while Redis is away.
      live: (live) => (this.#flowing = live) && !sender.starting && listener.doubt(),
    })
    const decided = (): boolean => (this.#flowing && redis.connected) || redis.nodes().some((node) => node.failure)
    sender.starting = this.#clock.until(decided, sender.patienceMs).finally(() => (sender.starting = undefined))
  }

  read(key: string, copies: number): Promise<Stored | undefined> {
    const entryKey = this.#entryKey(key)
    const tag = copies > 0 && this.makesCopies && this.#pickCopy(entryKey, copies)
    return tag ? this.#readCopy(key, tag) : this.#read(entryKey, 'prompt')
  }

  lease(key: string, request: LeaseRequest): Promise<LeaseReply> {
    return this.#lease(this.#entryKey(key), request)
  }

  renew(key: string, holder: string, leaseMs: number): Promise<void> {
    return this.#sender.call('renew', 'prompt', this.#entryKey(key), holder, leaseMs)
  }

  release(key: string, holder: string, restMs: number): Promise<void> {
    return this.#sender.call('release', 'prompt', this.#entryKey(key), holder, restMs, ...this.#news('settled', key))
  }

  async fill(key: string, { version, bytes, keepMs }: Written): Promise<boolean> {
    const entryKey = this.#entryKey(key)
    const route = bytes.length > LARGE_BYTES ? 'bulk' : 'prompt'
    if (route === 'bulk') {
      // The ticket must outlast the journey.
      const ticketMs = LEASE_MS + Math.ceil(bytes.length / MIN_BYTES_PER_MS)
      await this.#sender.sendPromptly(
        this.#redis.slotOf(entryKey),
        { args: ['pexpire', entryKey, ticketMs, 'GT'] },
        true,
      )
    }
    const args = [version, version, bytes, 0, keepMs, ...this.#news('settled', key)]
    const copies = await this.#sender.call<WriteReply>('write', route, entryKey, ...args)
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
    return redisKeys.some((key) => this.#sender.isAway(key)) ? this.#redis.unavailable() : undefined
  }

  generation(scope: string): Promise<string> {
    return this.keepGeneration(scope, '', 0, false)
  }

  keepGeneration(scope: string, candidate: string, keepMs: number, patient: boolean): Promise<string> {
    const route = patient ? 'repeatable' : 'prompt'
    return this.#sender.call('generation', route, `${this.#stem}g:${scope}`, candidate, keepMs)
  }

  async retire(scope: string): Promise<void> {
    const redisKey = `${this.#stem}g:${scope}`
    const send = (): Promise<unknown> =>
      this.#sender.call('retire', 'repeatable', redisKey, ...this.#news('retired', scope))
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
    this.#sender.close()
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
    const route = bytes.length > LARGE_BYTES || this.#stragglers.has(key) ? 'bulk' : entry ? 'once' : 'repeatable'
    if (route === 'bulk') this.#stragglers.set(key, true)
    const args = ['', version, bytes, 0, keepMs, ...news]
    const copies = await this.#sender.call<WriteReply>('write', route, this.#entryKey(key), ...args)
    if (route === 'bulk') this.#stragglers.delete(key)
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
      await this.#sender.call('echo', 'prompt', key, this.#channel, message)
      await this.#clock.within(heard.promise, this.#sender.patienceMs, deaf)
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
    const reply = this.#sender.call('lease', 'prompt', redisKey, holder, seen, +urgent, leaseMs, keepMs)
    const [state, ticket, waitMs, failures] = (await reply) as [LeaseReply['state'], string, number, number]
    return { state, ticket, waitMs, failures }
  }

  #read(redisKey: string, route: Route): Promise<Stored | undefined> {
    return this.#sender
      .call<Buffer | 0 | typeof TOO_LARGE>('read', route, redisKey)
      .then((reply) => (reply === TOO_LARGE ? this.#read(redisKey, 'bulk') : parseStored(reply)))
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
    const copy = await this.#read(copyKey, 'prompt').catch(this.#absorb)
    if (copy) return copy
    const stored = await this.read(key, 0)
    if (stored && stored.bytes.length <= LARGE_BYTES && !this.#copying.has(copyKey)) {
      this.#copying.add(copyKey)
      // Without the copy, reads go to the entry itself.
      void this.#makeCopy(key, tag, stored)
        .catch(this.#absorb)
        .then(() => this.#copying.delete(copyKey))
    }
    return stored
  }

  async #makeCopy(key: string, tag: string, { version, ageMs, bytes }: Stored): Promise<void> {
    const storedAt = this.#clock.now() - ageMs
    const [sender, copyKey, holder] = [this.#sender, this.#copyKey(key, tag), this.#newToken()]
    const request = { holder, seen: '', urgent: true, leaseMs: LEASE_MS, keepMs: LEASE_MS }
    const { state, ticket } = await this.#lease(copyKey, request)
    if (state !== 'granted') return
    const enlisted = ticket === holder && (await sender.call('enlist', 'prompt', this.#entryKey(key), tag, ENLIST_MS))
    if (enlisted !== version) return sender.call('release', 'prompt', copyKey, holder, 0, this.#channel, '')
    const copyAgeMs = Math.ceil(this.#clock.now() - storedAt)
    await sender.call('write', 'prompt', copyKey, ticket, version, bytes, copyAgeMs, COPY_MS, '', '')
  }

  #deleteCopies(route: Route, key: string, tags: string, news: [string, string]): Promise<unknown> {
    const remove = (tag: string): Promise<unknown> =>
      this.#sender.call('write', route, this.#copyKey(key, tag), '', '', '', 0, 0, ...news)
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

function parseStored(reply: Buffer | 0): Stored | undefined {
  if (reply === 0) return undefined
  const versionEnd = reply.indexOf(SPACE)
  const ageEnd = reply.indexOf(SPACE, versionEnd + 1)
  return {
    version: reply.toString('utf8', 0, versionEnd),
    ageMs: Math.max(0, Number(reply.toString('latin1', versionEnd + 1, ageEnd))),
    bytes: reply.subarray(ageEnd + 1),
  }
}
