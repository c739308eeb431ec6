import type { Clock } from '../../base/clock.js'
import { ShortLivedMap } from '../../base/short-lived-map.js'
import { keyOf } from '../shared/entry.js'
import { HEARTBEAT_MS } from '../shared/protocol.js'
import { anyScopeStamp, keyStamp, type Stamps } from '../shared/stamps.js'
import type { Tally } from './tally.js'

interface Request<R> {
  result: Promise<R>
  asOf: number
  stamp: number | undefined
  joiners: number
}

/**
 * Lets one thread's callers of one id share a request, unless the id was invalidated after the request began: its
 * answer may then be older than a `delete` that the newcomer has awaited. Nor do they share one that the thread has
 * slept on, as a worker does that piscina parks: its answer may be of any age.
 */
export class SharedRequests<R> {
  readonly #requests = new ShortLivedMap<string, Request<R>>()
  readonly #clock: Clock
  readonly #stamps: Stamps
  readonly #name: string
  readonly #joiners: Tally
  /** When the event loop was last seen to turn. Undefined while nothing watches it. */
  #awakeAt: number | undefined

  constructor(clock: Clock, stamps: Stamps, name: string, joiners: Tally) {
    this.#clock = clock
    this.#stamps = stamps
    this.#name = name
    this.#joiners = joiners
  }

  get size(): number {
    return this.#requests.size
  }

  join(id: string): Promise<R> | undefined {
    const request = this.#requests.get(id)
    if (!request || this.#forgetIfSlept()) return undefined
    if (this.#stamps.latest !== request.asOf) {
      request.stamp ??= keyStamp(keyOf(this.#name, id))
      if (!this.#stamps.unchanged([request.stamp, anyScopeStamp(this.#name)], request.asOf)) return undefined
    }
    request.joiners++
    return request.result
  }

  /** `asOf` is from before the request was sent. */
  share(id: string, asOf: number, result: Promise<R>): Promise<R> {
    const request: Request<R> = { result, asOf, stamp: undefined, joiners: 0 }
    this.#requests.set(id, request)
    if (this.#awakeAt === undefined) this.#watchLoop()
    const end = (): void => {
      if (this.#requests.get(id) === request) this.#requests.delete(id)
      if (request.joiners > 0) this.#joiners.add(id, request.joiners, this.#clock.now())
    }
    result.then(end, end)
    return result
  }

  /** Later callers are to make a request of their own. */
  forget(id: string): void {
    this.#requests.delete(id)
  }

  #watchLoop(): void {
    this.#awakeAt = this.#clock.now()
    const look = (): void => {
      this.#forgetIfSlept()
      this.#awakeAt = undefined
      if (this.#requests.size > 0) this.#watchLoop()
    }
    this.#clock.after(HEARTBEAT_MS, look).unref()
  }

  #forgetIfSlept(): boolean {
    if (this.#clock.now() - this.#awakeAt! <= 2 * HEARTBEAT_MS) return false
    this.#requests.clear()
    this.#awakeAt = this.#clock.now()
    return true
  }
}
