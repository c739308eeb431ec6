import { type MessagePort, receiveMessageOnPort } from 'node:worker_threads'
import type { Clock } from '../../base/clock.js'
import { HotlaneError, toPlain } from '../../base/errors.js'
import type { Thread } from '../shared/contract.js'
import { forEachCall, NO_REPLY } from '../shared/protocol.js'

export type Method = (thread: ThreadPort, ...args: unknown[]) => unknown

export interface Handler {
  readonly clock: Clock
  /** By 'feature.method'. */
  readonly methods: ReadonlyMap<string, Method>
  /** Resolves once all of them are there. */
  started(): Promise<unknown>
  /** Hears of each call that failed through a bug. */
  report(bug: unknown): void
}

/** The service thread's end of one port. */
export class ThreadPort implements Thread<unknown> {
  readonly seat: number
  gone = false
  readonly #port: MessagePort
  readonly #outgoing: unknown[] = []
  readonly #handler: Handler
  #openCalls = 0

  constructor(seat: number, port: MessagePort, handler: Handler) {
    this.seat = seat
    this.#port = port
    this.#handler = handler
    port.on('message', (message: unknown[]) => forEachCall(message, this.#serve))
  }

  /** Serves the calls that have arrived, ahead of their turn in the event loop. */
  receiveNow(): void {
    for (let next; (next = receiveMessageOnPort(this.#port));) forEachCall(next.message as unknown[], this.#serve)
  }

  notify(feature: string, notice: unknown): void {
    this.#queue(NO_REPLY, [feature, notice])
  }

  /** Waits, for `timeoutMs` at most, until no more than `others` calls are open. */
  settled(others: number, timeoutMs: number): Promise<boolean> {
    return this.#handler.clock.until(() => this.#openCalls <= others, timeoutMs)
  }

  readonly send = (): void => {
    if (this.#outgoing.length === 0) return
    // Emptied, not replaced: a discarded list in old space would keep its contents alive.
    this.#port.postMessage(this.#outgoing.splice(0))
  }

  close(): void {
    this.send()
    this.#port.close()
  }

  readonly #serve = (id: number, name: string, args: unknown[]): void => {
    this.#openCalls++
    try {
      const { methods } = this.#handler
      const method = methods.get(name)
      const result = method
        ? method(this, ...args)
        : this.#handler.started().then(() => methods.get(name)!(this, ...args))
      if (!(result instanceof Promise)) return this.#reply(id, result)
      result.then(
        (value) => this.#reply(id, value),
        (error: unknown) => this.#fail(id, error),
      )
    } catch (error) {
      this.#fail(id, error)
    }
  }

  /** A bug is raised as an event too: its caller may want no reply, or may carry on as it would in an outage. */
  #fail(id: number, error: unknown): void {
    if (!(error instanceof HotlaneError)) this.#handler.report(error)
    this.#reply(-id, toPlain(error))
  }

  #reply(id: number, value: unknown): void {
    this.#openCalls--
    if (id !== NO_REPLY) this.#queue(id, value)
  }

  #queue(id: number, value: unknown): void {
    if (this.#outgoing.length === 0) this.#handler.clock.endOfTick(this.send)
    this.#outgoing.push(id, value)
  }
}
