import { type Request, Script } from '../../../redis/script.js'
import { hashSlot, slotTag } from '../../../redis/slots.js'
import { PRESENCE_MS, type VoteRequest } from '../store.js'
import voteLua from './lua/vote.lua.js'

const VOTE = new Script(voteLua)

/**
 * Turns lists of requests into calls of lua/vote.lua. Healthy nodes get the same list one after the other, so the
 * last is remembered: encoding it for each would take a fifth of the time in the benchmark with 64 keys.
 */
export class VoteEncoder {
  readonly #namespace: string
  readonly #tickUs: number
  #last: { requests: VoteRequest[]; slot: number | undefined; command: Request } | undefined

  constructor(namespace: string, tickUs: number) {
    this.#namespace = namespace
    this.#tickUs = tickUs
  }

  /** Whether the names that go with `key` lie in its slot without a hash tag, as under a prefix that has the key's. */
  needsNoTag(key: string): boolean {
    const slot = hashSlot(key)
    return hashSlot(`${this.#namespace}fence`) === slot && hashSlot(`${this.#namespace}queue:${key}`) === slot
  }

  /** With a `slot`, the names of hotlane's own keys get that slot's hash tag. */
  encode(requests: VoteRequest[], slot: number | undefined): Request {
    const known = this.#last
    const same = known?.requests.length === requests.length && known.requests.every((each, i) => each === requests[i])
    if (same && known.slot === slot) return known.command
    const home = slot === undefined ? this.#namespace : `${this.#namespace}${slotTag(slot)}:`
    const locks = [`${home}fence`]
    const queues = []
    const args = [`${this.#tickUs} ${PRESENCE_MS} ${this.#namespace}wake:`]
    for (const request of requests) {
      if (request.part) {
        const part = `${home}part:${request.keys[0]}:${request.part}`
        locks.push(part)
        queues.push(`${part}:queue`)
      }
      // What concerns all permits reads the key too, which is permit 0.
      for (const key of !request.part || request.part === 'permits' ? request.keys : []) {
        locks.push(key)
        queues.push(`${home}queue:${key}`)
      }
      args.push(request.value, wordsOf(request))
    }
    const command = VOTE.request(locks.concat(queues), args)
    this.#last = { requests, slot, command }
    return command
  }
}

function wordsOf(request: VoteRequest): string {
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
    case 'survey':
    case 'pass':
      return `${request.op} 2 ${request.permits} 0 ${request.place.ticket} ${request.place.id} ${request.from} ${request.to}`
    case 'remember':
      return `${head} ${request.ttlMs}`
    case 'recall':
      return `${head} 0`
  }
}
