import type { HotlaneError } from '../errors.js'
import { isPassing, type RedisClient } from '../redis/client.js'
import { type Argument, Script } from '../redis/script.js'
import {
  type CounterStore,
  MARKER_LIFETIME_MS,
  type Outcome,
  type Plan,
  type Query,
  type Reading,
  type StoreNode,
} from './store.js'

const APPLY = new Script(new URL('lua/apply.lua', import.meta.url))
const READ = new Script(new URL('lua/read.lua', import.meta.url))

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

  async apply(slot: number, { writer, after, seq, counted, keys, operations }: Plan): Promise<Outcome> {
    const marker = `${seq} ${counted} ${Math.floor(Date.now() / 1000)} `
    const args = [writer, `${after}`, `${seq}`, marker, JSON.stringify(operations), `${MARKER_LIFETIME_MS / 1000}`]
    const reply = (await this.#redis.attempt(slot, APPLY.prepare(keys, args))) as string | null
    const { answers = [], refusals = [] } = reply ? (JSON.parse(reply) as Partial<Outcome>) : {}
    return { applied: reply !== null, answers, refusals }
  }

  async read(slot: number, { writer, markers, shardCounts, name, keys, fields }: Query): Promise<Reading> {
    const request = READ.request([markers, shardCounts].concat(keys), [
      writer,
      name,
      fields ? JSON.stringify(fields) : '',
    ])
    const reply = (await this.#redis.send(slot, request, { repeatable: true })) as Reading['values']
    const [seq = 0, counted = 0] = (reply[0] as string | null)?.split(' ').map(Number) ?? []
    return { marker: { seq, counted }, shards: Number(reply[1] ?? 1), values: reply.slice(2) }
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
