import type { RedisClient } from '../redis/client.js'
import type { Connection } from '../redis/connection.js'
import type { Request } from '../redis/script.js'
import { HotlaneError } from '../errors.js'

/**
 * Sends what a reader waits for. A reader has the loader to fall back on, so there is one try and a short
 * wait; and a node that has outlasted that wait is asked nothing more until it answers or is dialled again.
 */
export class Breaker {
  readonly #silent = new Set<Connection | undefined>()
  readonly #redis: RedisClient
  readonly #patienceMs: number

  constructor(redis: RedisClient, patienceMs: number) {
    this.#redis = redis
    this.#patienceMs = patienceMs
  }

  send(slot: number, request: Request): Promise<unknown> {
    const node = this.#redis.nodeOf(slot)
    if (this.#silent.has(node)) return Promise.reject(this.#redis.unavailable())
    return new Promise((resolve, reject) => {
      let settled = false
      const giveUp = (): void => {
        if (settled) return
        this.#silent.add(node)
        reject(new HotlaneError('OUTCOME_UNKNOWN', `Redis at ${node?.name} did not answer in ${this.#patienceMs} ms`))
      }
      // One more turn of the loop lets the reply in if it was this process that paused.
      const timer = setTimeout(() => setImmediate(giveUp), this.#patienceMs)
      void this.#redis
        .attempt(slot, request)
        .then(resolve, reject)
        .then(() => {
          settled = true
          clearTimeout(timer)
          this.#silent.delete(node)
        })
    })
  }
}
