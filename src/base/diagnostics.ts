// What application threads publish on node:diagnostics_channel. docs/tracing.md is the contract.
import { type Channel, channel, tracingChannel } from 'node:diagnostics_channel'
import type { HotlaneError } from './errors.js'

/** On the tracing channel 'hotlane:call'. */
export interface CallMessage {
  readonly feature: 'engine' | 'counter' | 'distinct' | 'cache' | 'limiter' | 'lock'
  /** Of the counter, distinct count, cache or limiter. */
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

/** Publishes the calls of one counter, cache or limiter, or of the locks. While nobody listens it only runs them. */
export class Tracer {
  readonly #feature: CallMessage['feature']
  readonly #name: string | undefined

  constructor(feature: CallMessage['feature'], name?: string) {
    this.#feature = feature
    this.#name = name
  }

  call<T>(method: string, subject: unknown, work: () => Promise<T>): Promise<T> {
    if (!calls.hasSubscribers) return work()
    // Async, since Node publishes no `asyncEnd` after a synchronous throw, and a span would stay open.
    return calls.tracePromise(async () => work(), { feature: this.#feature, name: this.#name, method, subject })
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
      if (!calls.hasSubscribers) return method.apply(this, args)
      return tracerOf(this).call(name, args[0], () => method.apply(this, args))
    }
    Object.defineProperty(prototype, name, { value })
  }
}

export function traceLoad<T>(name: string, ids: string[], background: boolean, load: () => Promise<T[]>): Promise<T[]> {
  return loads.hasSubscribers ? loads.tracePromise(load, { name, ids: [...ids], background }) : load()
}
