// What application threads publish on node:diagnostics_channel. docs/tracing.md is the contract.
import { type Channel, channel, tracingChannel } from 'node:diagnostics_channel'
import type { HotlaneError } from './errors.js'
import type { Latencies, Series } from './latencies.js'

/** On the tracing channel 'hotlane:call'. */
export interface CallMessage {
  readonly feature: 'engine' | 'counter' | 'distinct' | 'meter' | 'cache' | 'limiter' | 'lock'
  /** Of the counter, distinct count, meter, cache or limiter. */
  readonly name: string | undefined
  readonly method: string
  /** The call's first argument, such as an id, or a lock's keys. */
  readonly subject: unknown
  result?: unknown
  error?: unknown
}

/** On the tracing channel 'hotlane:load'. */
export interface LoadMessage {
  /** Of the cache. */
  readonly name: string
  readonly ids: readonly string[]
  /** Nobody waits for it. */
  readonly background: boolean
  /** One value for each id. */
  result?: unknown[]
  error?: unknown
}

/** On the channel 'hotlane:flush', once the store has answered a batch of counts or failed to. */
export interface FlushMessage {
  /** Epoch milliseconds. */
  readonly startedAt: number
  readonly durationMs: number
  /** How many keys the batch had, by the name of their counter. */
  readonly keys: Record<string, number>
  /** Why it failed, or the first reason why some of it was not applied. */
  readonly error: HotlaneError | undefined
}

const calls = tracingChannel<unknown, CallMessage>('hotlane:call')
const loads = tracingChannel<unknown, LoadMessage>('hotlane:load')
export const flushes: Channel = channel('hotlane:flush')

/** Publishes the calls of one counter, cache or limiter, or of the locks, while somebody listens. Given `latencies`, it times them too. */
export class Tracer {
  readonly #feature: CallMessage['feature']
  readonly #name: string | undefined
  readonly #latencies: Latencies | undefined

  constructor(feature: CallMessage['feature'], name?: string)
  constructor(feature: CallMessage['feature'] & Series, name: string | undefined, latencies: Latencies)
  constructor(feature: CallMessage['feature'], name?: string, latencies?: Latencies) {
    this.#feature = feature
    this.#name = name
    this.#latencies = latencies
  }

  call<T>(method: string, subject: unknown, work: () => Promise<T>): Promise<T> {
    // Async, since Node publishes no `asyncEnd` after a synchronous throw, and a span would stay open.
    const call = calls.hasSubscribers
      ? calls.tracePromise(async () => work(), { feature: this.#feature, name: this.#name, method, subject })
      : work()
    return this.#latencies?.time(this.#feature as Series, call) ?? call
  }
}

/** Traces async methods as a whole. One that is often answered from memory calls its tracer itself, once it is not. */
export function traceMethods<T extends object>(
  prototype: T,
  names: readonly (keyof T & string)[],
  tracerOf: (self: T) => Tracer,
): void {
  type Method = (this: T, ...args: unknown[]) => Promise<unknown>
  for (const name of names) {
    const method = prototype[name] as Method
    const value: Method = function (...args) {
      return tracerOf(this).call(name, args[0], () => method.apply(this, args))
    }
    Object.defineProperty(prototype, name, { value })
  }
}

export function traceLoad<T>(name: string, ids: string[], background: boolean, load: () => Promise<T[]>): Promise<T[]> {
  return loads.hasSubscribers ? loads.tracePromise(load, { name, ids: [...ids], background }) : load()
}
