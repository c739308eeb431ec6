import { randomBytes } from 'node:crypto'
import type { HotlaneError } from '../../../base/errors.js'
import { isPassing, type RedisClient } from '../../../redis/client.js'
import { Refusal } from '../../../redis/connection.js'
import { type Argument, type Request, Script } from '../../../redis/script.js'
import {
  Answer,
  type CounterStore,
  type Marker,
  type Plan,
  type Query,
  type Reading,
  type Reply,
  type StoreNode,
} from '../store.js'

const APPLY = new Script(new URL('lua/apply.lua', import.meta.url))
const MARKER = new Script(new URL('lua/marker.lua', import.meta.url))
const READ = new Script(new URL('lua/read.lua', import.meta.url))

/** Redis refuses a whole script for one declared key that its ACL excludes. Undeclared, that key fails alone. */
function isDenial(error: unknown): boolean {
  return error instanceof Refusal && error.reason === 'NOPERM'
}

export class RedisStore implements CounterStore {
  readonly forgetful = true
  readonly #redis: RedisClient

  constructor(redis: RedisClient) {
    this.#redis = redis
  }

  nodeOf(slot: number): StoreNode | undefined {
    return this.#redis.nodeOf(slot)
  }

  watch(watcher: () => void): void {
    this.#redis.watch(watcher)
  }

  outage(slot?: number): HotlaneError | undefined {
    return this.#redis.outage(slot)
  }

  isLasting(error: HotlaneError): boolean {
    return !isPassing(error) && error.code !== 'OUTCOME_UNKNOWN' && error.code !== 'CLOSED'
  }

  async apply(slot: number, plan: Plan): Promise<Reply | undefined> {
    const { writer, incarnation, after, seq, counted, keys, operations } = plan
    const sentAtMs = Date.now()
    const flags = `${plan.heard ? 'h' : ''}${plan.awaited ? 'w' : ''}${plan.cancel ? 'c' : ''}`
    const numbers = [after, seq, counted, Math.floor(sentAtMs / 1000)].map(String)
    const args = [writer, incarnation, ...numbers, flags, JSON.stringify(operations)]
    const reply = (await this.#redis.attempt(slot, APPLY.prepare(keys, args)).catch((error: unknown) => {
      if (!isDenial(error)) throw error
      return this.#redis.attempt(slot, APPLY.prepare(keys.slice(0, 1), keys.concat(args)))
    })) as [seconds: number | null, outcome: string] | null
    if (!reply) return undefined
    const [seconds, text] = reply
    const outcome = text ? (JSON.parse(text.slice(text.indexOf('{'))) as Reply) : {}
    if (seconds) outcome.skewMs = Math.max(sentAtMs - seconds * 1000, Math.min(Date.now() - seconds * 1000, 0))
    return outcome
  }

  async readMarker(slot: number, markers: string, writer: string): Promise<Marker> {
    // It reads as a marker that never grows old, so no version prunes it.
    const request = MARKER.request([markers], [writer, `0 0 9999999999 ${randomBytes(9).toString('hex')}`])
    const [incarnation, marker] = (await this.#redis.attempt(slot, request)) as [string, string?]
    const [seq = 0, counted = 0] = marker?.split(' ').map(Number) ?? []
    return { incarnation, seq, counted }
  }

  async lacks(slot: number, keys: string[]): Promise<boolean> {
    try {
      return keys.length === 0 || (await this.#redis.attempt(slot, { args: ['exists', ...keys] })) === 0
    } catch (error) {
      if (isDenial(error)) return false
      throw error
    }
  }

  async read(slot: number, { writer, markers, shardCounts, name, keys, fields }: Query): Promise<Reading> {
    const own = [markers, shardCounts]
    const args = [writer, name, fields ? JSON.stringify(fields) : '']
    const send = (request: Request): Promise<unknown> => this.#redis.send(slot, request, { repeatable: true })
    const reply = (await send(READ.request(own.concat(keys), args)).catch((error: unknown) => {
      if (!isDenial(error)) throw error
      return send(READ.request(own, own.concat(keys, args)))
    })) as Reading['values']
    const marker = (reply[0] as string | null) ?? '0'
    const handedBack = marker.endsWith(Answer.HANDED_BACK)
    return { seq: Number.parseInt(marker, 10), handedBack, shards: Number(reply[1] ?? 1), values: reply.slice(2) }
  }

  async settle(slot: number, key: string, offer?: { value: string; ttlMs?: number }): Promise<string | null> {
    if (!offer) return this.#send(slot, 'get', key)
    const expiry = offer.ttlMs ? ['px', offer.ttlMs] : []
    return (await this.#send<string | null>(slot, 'set', key, offer.value, 'nx', 'get', ...expiry)) ?? offer.value
  }

  async lowest(slot: number, key: string, limit: number): Promise<[string, number][]> {
    const flat = limit > 0 ? await this.#send<string[]>(slot, 'zrange', key, 0, limit - 1, 'withscores') : []
    return Array.from({ length: flat.length / 2 }, (_, i) => [flat[2 * i], Number(flat[2 * i + 1])])
  }

  position(slot: number, key: string, member: string): Promise<number | null> {
    return this.#send(slot, 'zrank', key, member)
  }

  /** The connections belong to the engine. */
  close(): void {}

  #send<T>(slot: number, ...args: Argument[]): Promise<T> {
    return this.#redis.send(slot, { args }, { repeatable: true }) as Promise<T>
  }
}
