import { type Request as Command, Script } from '../../../redis/script.js'
import { slotTag } from '../../../redis/slots.js'
import { PRESENCE_MS, type Request } from '../store.js'

const VOTE = new Script(new URL('lua/vote.lua', import.meta.url))

/**
 * Turns batches of requests into calls of lua/vote.lua, for all nodes in one tick. Healthy nodes get the same
 * batches, so each is encoded once: encoding was a fifth of the time in the benchmark with 64 keys.
 */
export class Courier {
  readonly #namespace: string
  readonly #tickUs: number
  /** This tick's batches, by their first request. */
  readonly #encoded = new Map<Request, { requests: Request[]; slot: number | undefined; command: Command }>()
  #flushes: (() => void)[] = []

  constructor(namespace: string, tickUs: number) {
    this.#namespace = namespace
    this.#tickUs = tickUs
  }

  /** Calls `flush` once the event loop has read all that there is to read. */
  collect(flush: () => void): void {
    if (this.#flushes.push(flush) > 1) return
    setImmediate(() => {
      for (const each of this.#flushes.splice(0)) each()
      this.#encoded.clear()
    })
  }

  /** `slot` is undefined outside a Cluster. */
  encode(requests: Request[], slot: number | undefined): Command {
    const known = this.#encoded.get(requests[0])
    const same = known?.requests.length === requests.length && known.requests.every((each, i) => each === requests[i])
    if (same && known.slot === slot) return known.command
    const home = slot === undefined ? this.#namespace : `${this.#namespace}${slotTag(slot)}:`
    const locks = [`${home}fence`]
    const queues = []
    const args = [`${this.#tickUs} ${PRESENCE_MS} ${this.#namespace}wake:`]
    for (const request of requests) {
      for (const key of request.keys) {
        locks.push(key)
        queues.push(`${home}queue:${key}`)
      }
      args.push(request.value, wordsOf(request))
    }
    const command = VOTE.prepare(locks.concat(queues), args)
    this.#encoded.set(requests[0], { requests, slot, command })
    return command
  }
}

function wordsOf(request: Request): string {
  const head = `${request.op} ${request.keys.length}`
  switch (request.op) {
    case 'grant':
      return `${head} ${request.ttlMs} ${+request.place.insists} ${request.place.ticket} ${request.place.id}`
    case 'confirm':
      return `${head} ${request.fence}`
    case 'extend':
      return `${head} ${request.ttlMs} ${+request.retake}`
    case 'release':
      return `${head} 0 ${+request.leave} 0 ${request.id}`
  }
}
