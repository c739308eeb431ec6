import { type Deferred, deferred } from '../deadline.js'
import { type Argument, type Request, Script } from '../redis/script.js'

/** Small enough that neither Redis nor the service thread is held up, and that two batches overlap in a round trip. */
const MAX_KEYS = 64
const MAX_BYTES = 2 ** 20

export type Send = (slot: number, request: Request) => Promise<unknown>

interface Load<R> {
  keys: string[]
  args: Argument[]
  replies: Deferred<R>[]
  bytes: number
}

/** Gathers one tick's calls of a script, slot by slot. Every script in lua/ takes many keys and replies per key. */
export class Batch<R> {
  readonly #gathering = new Map<number, Load<R>>()
  readonly #script: Script
  readonly #slotOf: (key: string) => number
  readonly #send: Send
  readonly #binary: boolean

  constructor(script: string, slotOf: (key: string) => number, send: Send, binary: boolean = false) {
    this.#script = new Script(new URL(`lua/${script}.lua`, import.meta.url))
    this.#slotOf = slotOf
    this.#send = send
    this.#binary = binary
  }

  call(key: string, ...args: Argument[]): Promise<R> {
    const slot = this.#slotOf(key)
    let load = this.#gathering.get(slot)
    if (!load) {
      if (this.#gathering.size === 0) process.nextTick(this.#dispatchAll)
      this.#gathering.set(slot, (load = { keys: [], args: [], replies: [], bytes: 0 }))
    }
    const reply = deferred<R>()
    load.keys.push(key)
    load.replies.push(reply)
    for (const arg of args) {
      load.args.push(arg)
      if (typeof arg === 'object') load.bytes += arg.length
    }
    if (load.keys.length === MAX_KEYS || load.bytes >= MAX_BYTES) this.#dispatch(slot, load)
    return reply.promise
  }

  readonly #dispatchAll = (): void => {
    for (const [slot, load] of this.#gathering) this.#dispatch(slot, load)
  }

  #dispatch(slot: number, { keys, args, replies }: Load<R>): void {
    this.#gathering.delete(slot)
    // `splice` empties a list that may be in old space, where it would keep the results alive as garbage.
    this.#send(slot, this.#script.request(keys, args, this.#binary)).then(
      (results) => replies.splice(0).forEach((reply, index) => reply.resolve((results as R[])[index])),
      (error: Error) => replies.forEach((reply) => reply.reject(error)),
    )
  }
}
