import { HotlaneError } from '../../../base/errors.js'
import type { Policy, RedisClient, RedisContext } from '../../../redis/client.js'
import { Merger } from '../../../redis/merger.js'
import { type Request, Script } from '../../../redis/script.js'
import type { EntrySource, Stored } from '../store.js'
import generationLua from './lua/generation.lua.js'
import readLua from './lua/read.lua.js'

export const READ: Script = new Script(readLua)
export const GENERATION: Script = new Script(generationLua)
/** An entry larger than this takes over a second on a link of 1 Mbit/s. */
export const LARGE_BYTES: number = 128 * 1024
/** What a read rejects with for such an entry, which would hold up every reply behind it. */
export const TOO_LARGE: HotlaneError = new HotlaneError('FULL', 'the entry needs a connection of its own')
/** Small enough that neither Redis nor this thread is held up, and that two requests overlap in a round trip. */
export const MAX_KEYS = 64
/** The longest that a reader waits for a silent Redis before it turns to its loader. */
const PATIENCE_MS = 1000
/** What read.lua puts before each entry. */
const HEADER_BYTES = 16
const NO_ENTRY = -1

/** The reads that a hit needs, on whichever thread has `redis`. */
export class RedisEntrySource implements EntrySource {
  readonly patienceMs: number
  readonly stem: string
  /** Holds requests back for as long as it gives a promise. */
  readonly #before: Policy['before']
  readonly #redis: RedisClient
  readonly #timeoutMs: number
  readonly #reads: Merger<string, Buffer, Stored | undefined>

  constructor(
    { clock, prefix, timeoutMs }: RedisContext & { prefix: string },
    redis: RedisClient,
    before?: Policy['before'],
  ) {
    this.patienceMs = Math.min(timeoutMs, PATIENCE_MS)
    this.stem = `${prefix}hl:c1:`
    this.#before = before
    this.#redis = redis
    this.#timeoutMs = timeoutMs
    this.#reads = new Merger<string, Buffer, Stored | undefined>({
      clock,
      maxCalls: MAX_KEYS,
      slotOf: (key) => redis.slotOf(key),
      send: (slot, keys) => this.sendPromptly(slot, READ.request(keys, [LARGE_BYTES], true), true),
      split: parseEntries,
    })
  }

  /** Whether this thread lacks a connection, which need not be so for the others. */
  get cutOff(): boolean {
    const nodes = this.#redis.nodes()
    return nodes.length === 0 || nodes.some(({ session }) => !session)
  }

  read(key: string): Promise<Stored | undefined> {
    return this.readAt(`${this.stem}e:${key}`)
  }

  readAt(redisKey: string): Promise<Stored | undefined> {
    return this.#reads.add(this.#redis.slotOf(redisKey), redisKey)
  }

  async generation(scope: string): Promise<string> {
    const key = `${this.stem}g:${scope}`
    return (await this.sendPromptly<string[]>(this.#redis.slotOf(key), GENERATION.request([key], ['', 0]), true))[0]
  }

  /**
   * For what a reader waits for, since it has the loader to fall back on. A node that shows life gets `timeoutMs`, and a
   * millisecond for each key that may be ahead. Otherwise a burst would pass for an outage, and send its misses to the
   * origin without leases.
   */
  sendPromptly<Reply>(slot: number, request: Request, repeatable: boolean): Promise<Reply> {
    const replyWithinMs = this.#timeoutMs + this.#redis.open * MAX_KEYS
    const policy = { repeatable, patienceMs: this.patienceMs, replyWithinMs, before: this.#before }
    return this.#redis.send(slot, request, policy) as Promise<Reply>
  }
}

export function parseEntries(reply: Buffer): (Stored | HotlaneError | undefined)[] {
  const entries = []
  for (let at = 0; at < reply.length;) {
    const ageMs = Math.max(0, reply.readDoubleLE(at))
    const versionEnd = at + HEADER_BYTES + reply.readInt32LE(at + 8)
    const length = reply.readInt32LE(at + 12)
    const version = reply.toString('utf8', at + HEADER_BYTES, versionEnd)
    at = versionEnd + Math.max(length, 0)
    if (length < 0) entries.push(length === NO_ENTRY ? undefined : TOO_LARGE)
    else entries.push({ version, ageMs, bytes: reply, start: versionEnd, end: at })
  }
  return entries
}
