import { Batcher } from '../../../base/batcher.js'
import { type Deferred, deferred } from '../../../base/deferred.js'
import { closedError } from '../../../base/errors.js'
import type { RedisClient, RedisContext } from '../../../redis/client.js'
import { type Argument, type Request, Script } from '../../../redis/script.js'
import { SilenceWatch } from '../../../redis/silence-watch.js'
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
/** What each key ahead of a prompt request adds to its time limit. */
const MS_PER_KEY = 1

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
  readonly #watch: SilenceWatch
  #bulk: RedisClient | undefined
  #keysInFlight = 0
  #closed = false

  constructor(context: RedisContext, redis: RedisClient) {
    this.patienceMs = Math.min(context.timeoutMs, PATIENCE_MS)
    this.#redis = redis
    this.#context = context
    this.#watch = new SilenceWatch(context.clock, this.patienceMs)
  }

  call<R>(name: ScriptName, route: Route, key: string, ...args: Argument[]): Promise<R> {
    const batcher = ((this.#batchers[name] ??= {})[route] ??= this.#batcherFor(name, route))
    const call = new KeyCall(key, args)
    let weight = 1
    for (const arg of args) if (typeof arg === 'object') weight = Math.max(1, (arg.length * MAX_KEYS) / MAX_BYTES)
    batcher.add(this.#redis.slotOf(key), call, weight)
    return call.reply.promise as Promise<R>
  }

  /**
   * For what a reader waits for. It has the loader to fall back on, so there is one try, and none on a node that has
   * been silent for `patienceMs`. A node that shows life gets `timeoutMs` and the time that the backlog deserves.
   * Otherwise a burst would pass for an outage, and send its misses to the origin without leases.
   */
  sendPromptly(slot: number, request: Request, keys: number): Promise<unknown> {
    const { clock, timeoutMs } = this.#context
    const node = this.#redis.nodeOf(slot)
    if (!node || this.#watch.isSilent(node)) return Promise.reject(this.#redis.unavailable())
    const deadline = clock.now() + timeoutMs + this.#keysInFlight * MS_PER_KEY
    const answer = this.#redis.attempt(slot, request)
    this.#keysInFlight += keys
    const landed = (): void => void (this.#keysInFlight -= keys)
    answer.then(landed, landed)
    return this.#watch.wait(node, answer, deadline)
  }

  /** Whether a key's node is down or silent. While the first connection is being made, it is neither. */
  isAway(key: string): boolean {
    const slot = this.#redis.slotOf(key)
    const node = this.#redis.nodeOf(slot)
    return node ? node.failure !== undefined || this.#watch.isSilent(node) : this.#redis.outage(slot) !== undefined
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
      const args: Argument[] = reads && route !== 'bulk' ? [LARGE_BYTES] : []
      for (const call of calls) for (const arg of call.args) args.push(arg)
      const request = script.request(keys, args, reads)
      const send = (): Promise<unknown> =>
        route === 'prompt' ? this.sendPromptly(slot, request, keys.length) : client.send(slot, request, options)
      // `splice` empties a list that may be in old space, where it would keep the results alive as garbage.
      void (this.starting?.then(send) ?? send()).then(
        (results) => calls.splice(0).forEach(({ reply }, index) => reply.resolve((results as unknown[])[index])),
        (error: Error) => calls.forEach(({ reply }) => reply.reject(error)),
      )
    })
  }
}
