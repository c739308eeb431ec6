import type { Clock, Timer } from '../../../base/clock.js'
import { hasCode, HotlaneError } from '../../../base/errors.js'
import { isPassing, type RedisClient } from '../../../redis/client.js'
import type { Connection } from '../../../redis/connection.js'
import type { Request } from '../../../redis/script.js'

const CHECKS_PER_PATIENCE = 4
const MAX_BACKOFF_MS = 50
/** Half the life of a receipt in apply.lua. Only a pause of this process makes a retry so late. */
const LAST_RETRY_MS = 30_000

/**
 * Sends requests that are safe to repeat, for callers who have a fallback. A node that is silent or failing is waited
 * for once, briefly; after that its requests fail at once, until it answers again.
 */
export class Sender {
  readonly #clock: Clock
  readonly #redis: RedisClient
  readonly #patienceMs: number
  /** By node, or by the client while no node is known. */
  readonly #failingSince = new WeakMap<object, number>()
  /** The requests that wait for a reply. One timer watches them all. */
  readonly #flights = new Set<{ node: Connection; reject: (error: Error) => void }>()
  #timer: Timer | undefined

  constructor(clock: Clock, redis: RedisClient, patienceMs: number) {
    this.#clock = clock
    this.#redis = redis
    this.#patienceMs = patienceMs
  }

  async send(slot: number, request: Request): Promise<unknown> {
    const startedAt = this.#clock.now()
    for (let tries = 0, since = Infinity; ; tries++) {
      const node = this.#redis.nodeOf(slot) ?? this.#redis
      try {
        const reply = await this.#attempt(slot, request)
        this.#failingSince.delete(node)
        return reply
      } catch (error) {
        if (!isPassing(error) && !hasCode(error, 'OUTCOME_UNKNOWN')) throw error
        const now = this.#clock.now()
        const silentMs = this.#redis.nodeOf(slot)?.silentMs ?? 0
        since = Math.min(since, this.#failingSince.get(node) ?? Infinity, now - silentMs)
        this.#failingSince.set(node, since)
        if (now - since >= this.#patienceMs || this.#redis.outage(slot)) throw error
        await this.#clock.sleep(this.#clock.backoffMs(tries, MAX_BACKOFF_MS))
        if (this.#clock.now() - startedAt > LAST_RETRY_MS) throw error
      }
    }
  }

  #attempt(slot: number, request: Request): Promise<unknown> {
    const node = this.#redis.nodeOf(slot)
    if (!node || node.silentMs >= this.#patienceMs) return Promise.reject(this.#redis.unavailable())
    this.#timer ??= this.#clock.every(this.#patienceMs / CHECKS_PER_PATIENCE, () => this.#check()).unref()
    return new Promise((resolve, reject) => {
      const flight = { node, reject }
      this.#flights.add(flight)
      void this.#redis
        .attempt(slot, request)
        .then(resolve, reject)
        .then(() => this.#flights.delete(flight))
    })
  }

  #check(): void {
    for (const flight of this.#flights) {
      const { node, reject } = flight
      if (node.silentMs < this.#patienceMs) continue
      this.#flights.delete(flight)
      reject(new HotlaneError('OUTCOME_UNKNOWN', `Redis at ${node.name} was silent for ${this.#patienceMs} ms`))
    }
    if (this.#flights.size > 0) return
    this.#timer?.cancel()
    this.#timer = undefined
  }
}
