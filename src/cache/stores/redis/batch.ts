import { type Deferred, deferred } from '../../../base/deferred.js'
import { type Argument, type Request, Script } from '../../../redis/script.js'

/** Small enough that neither Redis nor the service thread is held up, and that two batches overlap in a round trip. */
const MAX_KEYS = 64
const MAX_BYTES = 2 ** 20

export type Send = (slot: number, request: Request, keys: number) => Promise<unknown>

export interface BatchOptions {
  /** Strings in the replies come as Buffers. */
  binary?: boolean
  maxKeys?: number
  /** Arguments that come once, before those of the keys. */
  head?: Argument[]
}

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
  readonly #maxKeys: number
  readonly #head: Argument[]

  constructor(script: string, slotOf: (key: string) => number, send: Send, options: BatchOptions = {}) {
    this.#script = new Script(new URL(`lua/${script}.lua`, import.meta.url))
    this.#slotOf = slotOf
    this.#send = send
    this.#binary = options.binary ?? false
    this.#maxKeys = options.maxKeys ?? MAX_KEYS
    this.#head = options.head ?? []
  }

  call(key: string, ...args: Argument[]): Promise<R> {
    const slot = this.#slotOf(key)
    let load = this.#gathering.get(slot)
    if (!load) {
      if (this.#gathering.size === 0) process.nextTick(this.#dispatchAll)
      this.#gathering.set(slot, (load = { keys: [], args: this.#head.slice(), replies: [], bytes: 0 }))
    }
    const reply = deferred<R>()
    load.keys.push(key)
    load.replies.push(reply)
    for (const arg of args) {
      load.args.push(arg)
      if (typeof arg === 'object') load.bytes += arg.length
    }
    if (load.keys.length === this.#maxKeys || load.bytes >= MAX_BYTES) this.#dispatch(slot, load)
    return reply.promise
  }

  readonly #dispatchAll = (): void => {
    for (const [slot, load] of this.#gathering) this.#dispatch(slot, load)
  }

  #dispatch(slot: number, { keys, args, replies }: Load<R>): void {
    this.#gathering.delete(slot)
    // `splice` empties a list that may be in old space, where it would keep the results alive as garbage.
    this.#send(slot, this.#script.request(keys, args, this.#binary), keys.length).then(
      (results) => replies.splice(0).forEach((reply, index) => reply.resolve((results as R[])[index])),
      (error: Error) => replies.forEach((reply) => reply.reject(error)),
    )
  }
}
