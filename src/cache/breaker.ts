import { now } from '../deadline.js'
import { HotlaneError } from '../errors.js'
import type { RedisClient } from '../redis/client.js'
import type { Connection } from '../redis/connection.js'
import type { Request } from '../redis/script.js'

/**
 * Sends what a reader waits for. A reader has the loader to fall back on, so there is one try and a short
 * wait; and a node that has outlasted that wait is asked nothing more until it answers or is dialled again.
 *
 * Each of a node's replies starts the wait again, up to `timeoutMs`. Otherwise a burst would pass for an
 * outage, and send its misses to the origin without leases.
 */
export class Breaker {
  readonly #silent = new WeakSet<Connection>()
  readonly #heardAt = new WeakMap<Connection, number>()
  readonly #redis: RedisClient
  readonly #patienceMs: number
  readonly #timeoutMs: number

  constructor(redis: RedisClient, patienceMs: number, timeoutMs: number) {
    this.#redis = redis
    this.#patienceMs = patienceMs
    this.#timeoutMs = timeoutMs
  }

  send(slot: number, request: Request): Promise<unknown> {
    const node = this.#redis.nodeOf(slot)
    if (!node || this.#silent.has(node)) return Promise.reject(this.#redis.unavailable())
    const deadline = now() + this.#timeoutMs
    return new Promise((resolve, reject) => {
      let settled = false
      // One more turn of the loop lets the reply in if it was this process that paused.
      const wait = (ms: number): NodeJS.Timeout => setTimeout(() => setImmediate(check), Math.ceil(ms))
      const check = (): void => {
        if (settled) return
        const leftMs = Math.min((this.#heardAt.get(node) ?? 0) + this.#patienceMs, deadline) - now()
        if (leftMs > 0) return void (timer = wait(leftMs))
        this.#silent.add(node)
        reject(new HotlaneError('OUTCOME_UNKNOWN', `Redis at ${node.name} did not answer in time`))
      }
      let timer = wait(this.#patienceMs)
      void this.#redis
        .attempt(slot, request)
        .then(resolve, reject)
        .then(() => {
          settled = true
          clearTimeout(timer)
          this.#heardAt.set(node, now())
          this.#silent.delete(node)
        })
    })
  }
}
