import { HotlaneError } from '../../../base/errors.js'
import type { RedisClient } from '../../../redis/client.js'
import type { Connection } from '../../../redis/connection.js'
import type { Request } from '../../../redis/script.js'

/** Silence is counted in checks, not read off a clock, so that a pause of this thread is not blamed on Redis. */
const CHECKS_PER_PATIENCE = 4
/** What each key ahead of a request adds to its time limit. */
const MS_PER_KEY = 1

/**
 * Sends what a reader waits for. A reader has the loader to fall back on, so there is one try and a short
 * wait; and a node that has outlasted that wait is asked nothing more until it answers or is dialled again.
 *
 * Each sign of life starts the wait again, up to `timeoutMs` and the time that the backlog deserves. Otherwise a
 * burst would pass for an outage, and send its misses to the origin without leases.
 */
export class Breaker {
  readonly #silent = new WeakSet<Connection>()
  readonly #redis: RedisClient
  readonly #patienceMs: number
  readonly #timeoutMs: number
  #keysInFlight = 0

  constructor(redis: RedisClient, patienceMs: number, timeoutMs: number) {
    this.#redis = redis
    this.#patienceMs = patienceMs
    this.#timeoutMs = timeoutMs
  }

  send(slot: number, request: Request, keys: number): Promise<unknown> {
    const node = this.#redis.nodeOf(slot)
    if (!node || this.#silent.has(node)) return Promise.reject(this.#redis.unavailable())
    const deadline = performance.now() + this.#timeoutMs + this.#keysInFlight * MS_PER_KEY
    const answer = this.#redis.attempt(slot, request)
    this.#keysInFlight += keys
    return new Promise((resolve, reject) => {
      let settled = false
      let { heardAt } = node
      let quietChecks = 0
      const check = (): void => {
        if (settled) return
        quietChecks = node.heardAt === heardAt ? quietChecks + 1 : 0
        heardAt = node.heardAt
        if (quietChecks < CHECKS_PER_PATIENCE && performance.now() < deadline) return void timer.refresh()
        this.#silent.add(node)
        reject(new HotlaneError('OUTCOME_UNKNOWN', `Redis at ${node.name} did not answer in time`))
      }
      // One more turn of the loop lets the reply in if it was this process that paused.
      const timer = setTimeout(() => setImmediate(check), Math.ceil(this.#patienceMs / CHECKS_PER_PATIENCE))
      void answer.then(resolve, reject).then(() => {
        settled = true
        clearTimeout(timer)
        this.#keysInFlight -= keys
        this.#silent.delete(node)
      })
    })
  }
}
