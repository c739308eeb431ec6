import { setTimeout as sleep } from 'node:timers/promises'
import { MessageChannel, type MessagePort, postMessageToThread } from 'node:worker_threads'
import { HotlaneError, toPlain } from '../../base/errors.js'
import { type Control, OWNER_SEAT } from '../shared/control.js'
import type { Thread } from '../shared/contract.js'
import { type Invitation, invitationKey, NO_REPLY } from '../shared/protocol.js'

export interface Handler {
  route(thread: Line, method: string, args: unknown[]): unknown
  /** Hears of each call that failed through a bug. */
  report(bug: unknown): void
}

/** The service thread's end of one port. */
export class Line implements Thread<unknown> {
  readonly seat: number
  gone = false
  readonly #port: MessagePort
  readonly #outgoing: unknown[] = []
  #openCalls = 0

  constructor(seat: number, port: MessagePort, handler: Handler) {
    this.seat = seat
    this.#port = port
    port.on('message', (message: unknown[]) => {
      for (let i = 0; i < message.length; i += 3) {
        this.#serve(handler, message[i] as number, message[i + 1] as string, message[i + 2] as unknown[])
      }
    })
  }

  notify(feature: string, notice: unknown): void {
    this.#queue(NO_REPLY, [feature, notice])
  }

  /** Waits, for `timeoutMs` at most, until no more than `others` calls are open. */
  async settled(others: number, timeoutMs: number): Promise<void> {
    const deadline = performance.now() + timeoutMs
    while (this.#openCalls > others && performance.now() < deadline) await sleep(1)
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

  #serve(handler: Handler, id: number, method: string, args: unknown[]): void {
    this.#openCalls++
    try {
      const result = handler.route(this, method, args)
      if (!(result instanceof Promise)) return this.#reply(id, result)
      result.then(
        (value) => this.#reply(id, value),
        (error: unknown) => this.#fail(handler, id, error),
      )
    } catch (error) {
      this.#fail(handler, id, error)
    }
  }

  /** A bug is raised as an event too: its caller may want no reply, or may carry on as it would in an outage. */
  #fail(handler: Handler, id: number, error: unknown): void {
    if (!(error instanceof HotlaneError)) handler.report(error)
    this.#reply(-id, toPlain(error))
  }

  #reply(id: number, value: unknown): void {
    this.#openCalls--
    if (id !== NO_REPLY) this.#queue(id, value)
  }

  #queue(id: number, value: unknown): void {
    if (this.#outgoing.length === 0) process.nextTick(this.send)
    this.#outgoing.push(id, value)
  }
}

/** Only bounds how long Node remembers an invitation; a late one is still delivered. */
const INVITATION_MS = 60_000
/**
 * The main thread routes invitations, and hears of a worker's own worker by a message that an invitation
 * can overtake. So a send also fails for a live thread, until the main thread's event loop has turned, and
 * freeing that thread's pages would lose its counts. Only several failures, a pause apart, mean death.
 */
const INVITATIONS = 4
const INVITATION_PAUSE_MS = 20

/**
 * Keeps a line to each attached thread, and learns of each one's end.
 *
 * A thread attaches by taking a seat in shared memory, and the service thread sends it a port. Sending in
 * this direction leaves no death unnoticed: a thread that is dead already makes the send fail, and one that
 * dies later closes the port, even if it was too busy ever to receive it. Either comes after its last write.
 */
export class Switchboard {
  readonly #lines = new Map<number, Line>()
  readonly #engineId: string
  readonly #control: Control
  readonly #handler: Handler
  readonly #onGone: (line: Line) => void

  constructor(
    engineId: string,
    control: Control,
    ownerPort: MessagePort,
    handler: Handler,
    onGone: (line: Line) => void,
  ) {
    this.#engineId = engineId
    this.#control = control
    this.#handler = handler
    this.#onGone = onGone
    this.#lines.set(OWNER_SEAT, new Line(OWNER_SEAT, ownerPort, handler))
  }

  get lines(): Line[] {
    return [...this.#lines.values()]
  }

  /** Catches up with the seats in shared memory. */
  check(): void {
    for (const { seat, threadId } of this.#control.seats()) {
      const line = this.#lines.get(seat) ?? this.#invite(seat, threadId)
      if (threadId === undefined) this.#hangUp(line)
    }
  }

  /** Tells the features that a thread has gone, and keeps its line open for their last replies. */
  dismiss(line: Line): void {
    if (line.gone) return
    line.gone = true
    this.#onGone(line)
  }

  #invite(seat: number, threadId: number | undefined, tries: number = 1): Line {
    const { port1, port2: port } = new MessageChannel()
    const line = new Line(seat, port1, this.#handler)
    this.#lines.set(seat, line)
    if (threadId === undefined) return line
    const hangUp = (): void => this.#hangUp(line)
    port1.on('close', hangUp)
    const invitation: Invitation = { hotlane: invitationKey(this.#engineId, seat, this.#control.turnOf(seat)), port }
    postMessageToThread(threadId, invitation, [port], INVITATION_MS).catch(async (error: NodeJS.ErrnoException) => {
      if (error.code !== 'ERR_WORKER_MESSAGING_FAILED') return
      if (tries === INVITATIONS) return hangUp()
      port1.off('close', hangUp).close()
      await sleep(INVITATION_PAUSE_MS)
      if (this.#lines.get(seat) === line) this.#invite(seat, threadId, tries + 1)
    })
    return line
  }

  #hangUp(line: Line): void {
    if (this.#lines.get(line.seat) !== line) return
    this.#lines.delete(line.seat)
    this.dismiss(line)
    line.close()
    this.#control.freeSeat(line.seat)
  }
}
