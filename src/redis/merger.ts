import { Batcher } from '../base/batcher.js'
import type { Clock } from '../base/clock.js'
import { type Deferred, deferred } from '../base/deferred.js'
import { Refusal } from './connection.js'
import { MAX_ARGUMENTS } from './script.js'

export interface MergerOptions<Call, Reply, Result> {
  clock: Clock
  /** The most calls in one request. With 64, Redis works on one request while this thread prepares the next. */
  maxCalls: number
  /** Every call leaves at the end of its tick, even a lone one, so that several mergers keep their order. */
  byTick?: boolean
  /** Lets calls be grouped again once an address has turned out to hide shards. */
  slotOf?: (call: Call) => number
  /** Sends one request for these calls, and does not throw. If it rejects, they all do. */
  send: (slot: number, calls: Call[]) => Promise<Reply>
  /** One result for each call. An Error among them rejects its call. */
  split: (reply: Reply, calls: Call[]) => ArrayLike<Result | Error>
}

/** What a request may have beside the arguments of its calls. */
const SPARE_ARGUMENTS = 31
const ROOM = MAX_ARGUMENTS - SPARE_ARGUMENTS

/** A class, for the reason that `deferred` gives. */
class Waiting<Call, Result> {
  readonly call: Call
  readonly weight: number
  readonly result: Deferred<Result> = deferred()

  constructor(call: Call, weight: number) {
    this.weight = weight
    this.call = call
  }
}

/**
 * Lets calls that overlap share a script. A lone call leaves at once. While a request is in flight, calls gather by
 * slot until the event loop's turn ends or a request is full. Each slot's calls leave in the order of their making.
 */
export class Merger<Call, Reply, Result> {
  readonly #options: MergerOptions<Call, Reply, Result>
  readonly #gathering: Batcher<number, Waiting<Call, Result>>
  readonly #leastWeight: number
  #inFlight = 0

  constructor(options: MergerOptions<Call, Reply, Result>) {
    const { clock, maxCalls, byTick } = (this.#options = options)
    this.#leastWeight = Math.floor(ROOM / maxCalls)
    const endOfTick = (action: () => void): void => (byTick ? clock.endOfTick(action) : clock.inNextTurn(action))
    this.#gathering = new Batcher({ endOfTick }, this.#leastWeight * maxCalls, (slot, list) => this.#send(slot, list))
  }

  /** `args` is how many keys and arguments the call adds to its request. */
  add(slot: number, call: Call, args: number = 1): Promise<Result> {
    const waiting = new Waiting<Call, Result>(call, Math.max(args, this.#leastWeight))
    if (this.#inFlight === 0 && this.#gathering.empty && !this.#options.byTick) this.#send(slot, [waiting])
    else this.#gathering.add(slot, waiting, waiting.weight)
    return waiting.result.promise
  }

  #send(slot: number, list: Waiting<Call, Result>[]): void {
    const calls = list.map(({ call }) => call)
    const fail = (error: Error): void => list.forEach(({ result }) => result.reject(error))
    const answer = (reply: Reply): void => {
      this.#inFlight--
      try {
        const results = this.#options.split(reply, calls)
        for (let index = 0; index < list.length; index++) {
          const result = results[index]
          if (result instanceof Error) list[index].result.reject(result)
          else list[index].result.resolve(result)
        }
      } catch (error) {
        fail(error as Error)
      }
      // The list may be in old space, where it would keep the results alive as garbage.
      list.length = 0
    }
    const refused = (error: Error): void => {
      this.#inFlight--
      const slots = error instanceof Refusal && error.reason === 'CROSSSLOT' && this.#options.slotOf
      if (!slots || calls.every((call) => slots(call) === slot)) return fail(error)
      for (const waiting of list) this.#gathering.add(slots(waiting.call), waiting, waiting.weight)
    }
    this.#options.send(slot, calls).then(answer, refused)
    this.#inFlight++
  }
}
