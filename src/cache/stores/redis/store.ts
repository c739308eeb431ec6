import { setTimeout as sleep } from 'node:timers/promises'
import { LRUCache } from 'lru-cache'
import { HotlaneError } from '../../../base/errors.js'
import type { RedisClient } from '../../../redis/client.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { type Trouble, troubleFor } from '../../service/trouble.js'
import {
  type CacheStore,
  type Claim,
  type ClaimRequest,
  LEASE_MS,
  newToken,
  type Stored,
  type StoreListener,
  type Written,
} from '../store.js'
import { Batch, type BatchOptions, type Send } from './batch.js'
import { Breaker } from './breaker.js'
import { Placement } from './placement.js'

/** The longest that a reader waits for a silent Redis before it turns to its loader. */
const PATIENCE_MS = 1000
/** An entry larger than this takes over a second on a link of 1 Mbit/s. */
const LARGE_BYTES = 128 * 1024
const COPY_MS = 2000
/** An entry remembers a copy until that is gone for certain: it is made within its lease, and then lives COPY_MS. */
const ENLIST_MS = LEASE_MS + COPY_MS + 1000
const SPACE = 0x20
/** What read-small.lua says of an entry that it leaves out. */
const TOO_LARGE = 1
/** The slowest link that a large entry's ticket allows for: 16 kB/s. */
const MIN_BYTES_PER_MS = 16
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
export class RedisStore implements CacheStore {
  readonly #reads: Batch<Buffer | 0 | typeof TOO_LARGE>
  readonly #claims: Batch<[Claim['state'], string, number, number]>
  readonly #renewals: Batch<number>
  readonly #releases: Batch<number>
  readonly #fills: Batch<WriteReply>
  readonly #enlistments: Batch<string>
  readonly #generations: Batch<string>
  readonly #patientGenerations: Batch<string>
  readonly #sets: Batch<WriteReply>
  readonly #deletes: Batch<WriteReply>
  readonly #retirements: Batch<number>
  readonly #bulkReads: Batch<Buffer | 0>
  readonly #bulkWrites: Batch<WriteReply>
  /** Connections for large entries alone, so that nothing else waits behind one. The first such entry opens them. */
  #bulk: RedisClient | undefined
  /** Keys whose last bulk write failed, and may yet arrive. Their next write follows it, so as not to overtake it. */
  readonly #stragglers = new LRUCache<string, true>({ max: MAX_STRAGGLERS })
  readonly #prolong: (redisKey: string, ms: number) => Promise<unknown>
  readonly #trouble: Trouble
  readonly #placement: Placement | undefined
  readonly #copying = new Set<string>()
  readonly #stem: string
  readonly #channel: string
  readonly #origin = newToken()
  readonly #listener: StoreListener
  #live = false
  /** Holds the first requests back until invalidations flow, or it is plain that they will not. */
  #starting: Promise<void> | undefined

  constructor(redis: RedisClient, { prefix, timeoutMs, report }: ServiceContext, listener: StoreListener) {
    this.#trouble = troubleFor(report)
    this.#stem = `${prefix}hl:c1:`
    this.#channel = `${this.#stem}news`
    this.#listener = listener
    this.#placement = redis.cluster ? new Placement(redis) : undefined

    const patienceMs = Math.min(timeoutMs, PATIENCE_MS)
    const breaker = new Breaker(redis, patienceMs, timeoutMs)
    const prompt: Send = (slot, request, keys) => breaker.send(slot, request, keys)
    const once: Send = (slot, request) => redis.send(slot, request)
    const repeatable: Send = (slot, request) => redis.send(slot, request, { repeatable: true })
    const batch = <R>(script: string, send: Send, options?: BatchOptions): Batch<R> => {
      const gated: Send = (slot, request, keys) =>
        this.#starting?.then(() => send(slot, request, keys)) ?? send(slot, request, keys)
      return new Batch(script, (key) => redis.slotOf(key), gated, options)
    }
    this.#reads = batch('read-small', prompt, { binary: true, head: [LARGE_BYTES] })
    this.#claims = batch('claim', prompt)
    this.#renewals = batch('renew', prompt)
    this.#releases = batch('release', prompt)
    this.#fills = batch('write', prompt)
    this.#enlistments = batch('enlist', prompt)
    this.#generations = batch('generation', prompt)
    this.#patientGenerations = batch('generation', repeatable)
    this.#sets = batch('write', once)
    this.#deletes = batch('write', repeatable)
    this.#retirements = batch('retire', repeatable)
    this.#bulkReads = batch(
      'read',
      (slot, request) => (this.#bulk ??= redis.duplicate()).send(slot, request, { repeatable: true }),
      {
        binary: true,
        maxKeys: 1,
      },
    )
    this.#bulkWrites = batch('write', (slot, request) => (this.#bulk ??= redis.duplicate()).send(slot, request))
    this.#prolong = (redisKey, ms) => prompt(redis.slotOf(redisKey), { args: ['pexpire', redisKey, ms, 'GT'] }, 1)

    redis.subscribe(this.#channel, { message: (text) => this.#hear(text), live: (live) => this.#setLive(live) })
    this.#starting = this.#start(redis, patienceMs).finally(() => (this.#starting = undefined))
  }

  read(key: string, copies: number): Promise<Stored | undefined> {
    const tag = copies > 0 ? this.#placement?.pick(this.#entryKey(key), copies) : undefined
    return tag === undefined ? this.#read(this.#entryKey(key)) : this.#readCopy(key, tag)
  }

  claim(key: string, request: ClaimRequest): Promise<Claim> {
    return this.#claim(this.#entryKey(key), request)
  }

  async renew(key: string, holder: string, leaseMs: number): Promise<void> {
    await this.#renewals.call(this.#entryKey(key), holder, leaseMs)
  }

  async release(key: string, holder: string, restMs: number): Promise<void> {
    await this.#releases.call(this.#entryKey(key), holder, restMs, ...this.#news('settled', key))
  }

  async fill(key: string, { version, bytes, keepMs }: Written): Promise<boolean> {
    const news = this.#news('settled', key)
    const large = bytes.length > LARGE_BYTES
    // The ticket must outlast the journey.
    if (large) await this.#prolong(this.#entryKey(key), LEASE_MS + Math.ceil(bytes.length / MIN_BYTES_PER_MS))
    const batch = large ? this.#bulkWrites : this.#fills
    const copies = await batch.call(this.#entryKey(key), version, version, bytes, 0, keepMs, ...news)
    // A copy that survives holds the value before this one, which nobody has invalidated.
    if (copies) await this.#deleteCopies(this.#fills, key, copies, ['', '']).catch(this.#trouble)
    return copies !== 0
  }

  async write(key: string, entry?: Written): Promise<void> {
    const news = this.#news('written', key)
    const { version = '', bytes = '', keepMs = 0 } = entry ?? {}
    const bulk = bytes.length > LARGE_BYTES || this.#stragglers.has(key)
    const batch = bulk ? this.#bulkWrites : entry ? this.#sets : this.#deletes
    if (bulk) this.#stragglers.set(key, true)
    const copies = await batch.call(this.#entryKey(key), '', version, bytes, 0, keepMs, ...news)
    if (bulk) this.#stragglers.delete(key)
    if (!copies) return
    // Announced again, as another process may have filled its local layer from a copy in the meantime.
    await this.#deleteCopies(this.#deletes, key, copies, news).catch((error: unknown) => {
      if (!(error instanceof HotlaneError)) throw error
      throw new HotlaneError('OUTCOME_UNKNOWN', `the write was applied, but not to a hot copy: ${error.message}`)
    })
  }

  generation(scope: string): Promise<string> {
    return this.#generations.call(this.#generationKey(scope), '', 0)
  }

  keepGeneration(scope: string, candidate: string, keepMs: number, patient: boolean): Promise<string> {
    return (patient ? this.#patientGenerations : this.#generations).call(this.#generationKey(scope), candidate, keepMs)
  }

  async retire(scope: string): Promise<void> {
    await this.#retirements.call(this.#generationKey(scope), ...this.#news('retired', scope))
  }

  close(): void {
    this.#bulk?.close()
  }

  #entryKey(key: string): string {
    return `${this.#stem}e:${key}`
  }

  #copyKey(key: string, tag: string): string {
    return `${this.#stem}h:${tag}:${key}`
  }

  #generationKey(scope: string): string {
    return `${this.#stem}g:${scope}`
  }

  #news(event: 'written' | 'retired' | 'settled', subject: string): [channel: string, message: string] {
    return [this.#channel, `${event} ${this.#origin} ${subject}`]
  }

  #hear(message: string): void {
    const [, event, origin, subject] = /^(\w+) (\S+) ((?:[^%:]|%25|%3A|%7B)+:.*)$/s.exec(message) ?? []
    if (event === 'settled') this.#listener.settled(subject)
    else if ((event === 'written' || event === 'retired') && origin !== this.#origin) this.#listener[event](subject)
  }

  /** Copies are dropped when the channel returns, not when it fails: they are what readers have while Redis is away. */
  #setLive(live: boolean): void {
    this.#live = live
    if (live && !this.#starting) this.#listener.doubt()
  }

  async #start(redis: RedisClient, patienceMs: number): Promise<void> {
    const deadline = performance.now() + patienceMs
    const decided = (): boolean => (this.#live && redis.connected) || redis.nodes().some((node) => node.failure)
    while (!decided() && performance.now() < deadline) await sleep(1)
  }

  async #claim(redisKey: string, { holder, seen, urgent, leaseMs, keepMs }: ClaimRequest): Promise<Claim> {
    const [state, ticket, waitMs, failures] = await this.#claims.call(redisKey, holder, seen, +urgent, leaseMs, keepMs)
    return { state, ticket, waitMs, failures }
  }

  #read(redisKey: string): Promise<Stored | undefined> {
    return this.#reads
      .call(redisKey)
      .then((reply) => (reply === TOO_LARGE ? this.#bulkReads.call(redisKey).then(parseStored) : parseStored(reply)))
  }

  async #readCopy(key: string, tag: string): Promise<Stored | undefined> {
    const copyKey = this.#copyKey(key, tag)
    const copy = await this.#read(copyKey).catch(this.#trouble)
    if (copy) return copy
    const stored = await this.read(key, 0)
    if (stored && stored.bytes.length <= LARGE_BYTES && !this.#copying.has(copyKey)) {
      this.#copying.add(copyKey)
      // Without the copy, reads go to the entry itself.
      void this.#makeCopy(key, tag, stored)
        .catch(this.#trouble)
        .then(() => this.#copying.delete(copyKey))
    }
    return stored
  }

  async #makeCopy(key: string, tag: string, { version, ageMs, bytes }: Stored): Promise<void> {
    const readAt = performance.now()
    const copyKey = this.#copyKey(key, tag)
    const holder = newToken()
    const { state, ticket } = await this.#claim(copyKey, {
      holder,
      seen: '',
      urgent: true,
      leaseMs: LEASE_MS,
      keepMs: LEASE_MS,
    })
    if (state !== 'granted') return
    if (ticket === holder && (await this.#enlistments.call(this.#entryKey(key), tag, ENLIST_MS)) === version) {
      await this.#fills.call(
        copyKey,
        ticket,
        version,
        bytes,
        Math.ceil(ageMs + performance.now() - readAt),
        COPY_MS,
        '',
        '',
      )
    } else {
      await this.#releases.call(copyKey, holder, 0, this.#channel, '')
    }
  }

  async #deleteCopies(batch: Batch<WriteReply>, key: string, tags: string, news: [string, string]): Promise<void> {
    const copyKeys = tags
      .trimEnd()
      .split(' ')
      .map((tag) => this.#copyKey(key, tag))
    await Promise.all(copyKeys.map((copyKey) => batch.call(copyKey, '', '', '', 0, 0, ...news)))
  }
}

function parseStored(reply: Buffer | 0): Stored | undefined {
  if (reply === 0) return undefined
  const ageEnd = reply.indexOf(SPACE)
  const versionEnd = reply.indexOf(SPACE, ageEnd + 1)
  return {
    ageMs: Number(reply.toString('latin1', 0, ageEnd)),
    version: reply.toString('utf8', ageEnd + 1, versionEnd),
    bytes: reply.subarray(versionEnd + 1),
  }
}
