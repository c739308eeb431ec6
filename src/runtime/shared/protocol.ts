import type { MessagePort } from 'node:worker_threads'
import type { PlainError } from '../../base/errors.js'
import type { TlsOptions } from '../../base/tls.js'
import type { Place } from '../../redis/endpoint.js'
import type { Target } from '../../redis/shared/target.js'
import type { Thread } from './contract.js'

/**
 * What crosses a port. A message is a flat array of all that one tick had to say, since a message costs
 * far more than an element.
 *
 * To the service: `id, 'feature.method', how many arguments, ...arguments`, with `NO_REPLY` for the id if none is
 * wanted, and `SAME_METHOD` for a name that the call before it in the message had.
 * From it: `id, value`, or `-id, PlainError`, or `NO_REPLY, [feature, notice]`.
 */
export const NO_REPLY = 0
export const SAME_METHOD = 0

export function forEachCall(message: unknown[], visit: (id: number, method: string, args: unknown[]) => void): void {
  for (let at = 0, method = ''; at < message.length;) {
    const id = message[at++] as number
    const name = message[at++] as string | typeof SAME_METHOD
    const length = message[at++] as number
    if (name !== SAME_METHOD) method = name
    visit(id, method, message.slice(at, (at += length)))
  }
}

/** How the service thread hands an attached thread its port. */
export interface Invitation {
  hotlane: string
  port: MessagePort
}

export function invitationKey(engineId: string, seat: number, turn: number): string {
  return `${engineId}:${seat}:${turn}`
}

/** `heard`: some attached thread has a listener, so the creating thread need not warn. */
export interface ErrorNotice {
  error: PlainError
  heard: boolean
}

/** What a thread needs for connections of its own. It holds passwords, which is why it is not in the handle. */
export interface Directions {
  prefix: string
  timeoutMs: number
  /** The engine's Redis comes first if there is one, then the lock nodes. `known` is where a Cluster's primaries are. */
  targets: { target: Target; known: Place[] }[]
  /** The creating thread's defaults. */
  tls: TlsOptions
}

/** The calls that belong to no feature. */
export interface EngineCalls<Stats> {
  ready(thread: Thread): Promise<void>
  stats(thread: Thread): Promise<Stats & { threads: number }>
  listen(thread: Thread, listening: boolean): void
  report(thread: Thread, error: PlainError): void
  directions(thread: Thread): Directions
  leave(thread: Thread): Promise<void>
  close(thread: Thread): Promise<void>
}
