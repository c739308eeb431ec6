import type { MessagePort } from 'node:worker_threads'
import type { PlainError } from '../../base/errors.js'
import type { Thread } from './contract.js'

/**
 * What crosses a port. A message is a flat array of all that one tick had to say, since a message costs
 * far more than an element.
 *
 * To the service: `id, 'feature.method', args`, with `NO_REPLY` for the id if none is wanted.
 * From it: `id, value`, or `-id, PlainError`, or `NO_REPLY, [feature, notice]`.
 */
export const NO_REPLY = 0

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

/** The calls that belong to no feature. */
export interface EngineCalls<Stats> {
  ready(thread: Thread): Promise<void>
  stats(thread: Thread): Promise<Stats & { threads: number }>
  listen(thread: Thread, listening: boolean): void
  report(thread: Thread, error: PlainError): void
  leave(thread: Thread): Promise<void>
  close(thread: Thread): Promise<void>
}
