import { Batcher } from '../../../base/batcher.js'
import { type Deferred, deferred } from '../../../base/deferred.js'
import { closedError } from '../../../base/errors.js'
import type { RedisClient, RedisContext } from '../../../redis/client.js'
import { Merger } from '../../../redis/merger.js'
import { type Argument, type Request, Script } from '../../../redis/script.js'
import echo from './lua/echo.lua.js'
import enlist from './lua/enlist.lua.js'
import generation from './lua/generation.lua.js'
import lease from './lua/lease.lua.js'
import read from './lua/read.lua.js'
import release from './lua/release.lua.js'
import renew from './lua/renew.lua.js'
import retire from './lua/retire.lua.js'
import write from './lua/write.lua.js'

/** An entry larger than this takes over a second on a link of 1 Mbit/s. */
export const LARGE_BYTES: number = 128 * 1024
/** Small enough that neither Redis nor the service thread is held up, and that two requests overlap in a round trip. */
const MAX_KEYS = 64
const MAX_BYTES = 2 ** 20
/** The longest that a reader waits for a silent Redis before it turns to its loader. */
const PATIENCE_MS = 1000

/** Each takes many keys, and replies per key. */
const SOURCES = { echo, enlist, generation, lease, read, release, renew, retire, write }
type ScriptName = keyof typeof SOURCES
/**
 * 'prompt' is `sendPromptly`. The others wait for a Redis that is away, and 'repeatable' also outlasts a lost reply.
 * 'bulk' is for large entries: it has connections of its own, so that nothing else waits behind one.
 */
export type Route = 'prompt' | 'once' | 'repeatable' | 'bulk'

/** A class, for the reason that `deferred` gives. */
class KeyCall {
  readonly key: string
  readonly args: Argument[]
  readonly reply: Deferred<unknown> = deferred()

  constructor(key: string, args: Argument[]) {
    this.key = key
    this.args = args
  }
}

/** Takes the cache's scripts to Redis. One tick's calls of a script share a request, slot by slot. */
export class Sender {
  readonly patienceMs: number
  /** Holds calls back for as long as it is set. */
  starting: Promise<unknown> | undefined
  readonly #batchers: Partial<Record<ScriptName, Partial<Record<Route, Batcher<number, KeyCall>>>>> = {}
  readonly #redis: RedisClient
  readonly #context: RedisContext
  readonly #reads: Merger<string, unknown[], unknown>
  #bulk: RedisClient | undefined
  #closed = false

  constructor(context: RedisContext, redis: RedisClient) {
    this.patienceMs = Math.min(context.timeoutMs, PATIENCE_MS)
    this.#redis = redis
    this.#context = context
    const script = new Script(read)
    this.#reads = new Merger({
      clock: context.clock,
      maxCalls: MAX_KEYS,
      send: async (slot, keys) => {
        if (this.starting) await this.starting
        return this.sendPromptly(slot, script.request(keys, [LARGE_BYTES], true), true) as Promise<unknown[]>
      },
      split: (replies) => replies,
    })
  }

  call<R>(name: ScriptName, route: Route, key: string, ...args: Argument[]): Promise<R> {
    if (name === 'read' && route === 'prompt') return this.#reads.add(this.#redis.slotOf(key), key) as Promise<R>
    const batcher = ((this.#batchers[name] ??= {})[route] ??= this.#batcherFor(name, route))
    const call = new KeyCall(key, args)
    let weight = 1
    for (const arg of args) if (typeof arg === 'object') weight = Math.max(1, (arg.length * MAX_KEYS) / MAX_BYTES)
    batcher.add(this.#redis.slotOf(key), call, weight)
    return call.reply.promise as Promise<R>
  }

  /** For what a reader waits for, since it has the loader to fall back on. */
  sendPromptly(slot: number, request: Request, repeatable: boolean): Promise<unknown> {
    return this.#redis.send(slot, request, { repeatable, patienceMs: this.patienceMs })
  }

  /** Whether a key's node is down or silent. While the first connection is being made, it is neither. */
  isAway(key: string): boolean {
    const slot = this.#redis.slotOf(key)
    const node = this.#redis.nodeOf(slot)
    return node
      ? node.failure !== undefined || node.silentMs >= this.patienceMs
      : this.#redis.outage(slot) !== undefined
  }

  close(): void {
    this.#closed = true
    this.#bulk?.close()
  }

  #batcherFor(name: ScriptName, route: Route): Batcher<number, KeyCall> {
    const script = new Script(SOURCES[name])
    const reads = name === 'read'
    if (route === 'bulk' && this.#closed) throw closedError()
    const client = route === 'bulk' ? (this.#bulk ??= this.#redis.duplicate()) : this.#redis
    const options = { repeatable: reads || route === 'repeatable' }
    return new Batcher(this.#context.clock, route === 'bulk' ? 1 : MAX_KEYS, (slot, calls) => {
      const keys = calls.map(({ key }) => key)
      const args: Argument[] = []
      for (const call of calls) for (const arg of call.args) args.push(arg)
      const request = script.request(keys, args, reads)
      const send = (): Promise<unknown> =>
        route === 'prompt' ? this.sendPromptly(slot, request, reads) : client.send(slot, request, options)
      // `splice` empties a list that may be in old space, where it would keep the results alive as garbage.
      void (this.starting?.then(send) ?? send()).then(
        (results) => calls.splice(0).forEach(({ reply }, index) => reply.resolve((results as unknown[])[index])),
        (error: Error) => calls.forEach(({ reply }) => reply.reject(error)),
      )
    })
  }
}
