import { MessageChannel, type MessagePort, postMessageToThread } from 'node:worker_threads'
import { type Control, OWNER_SEAT } from '../shared/control.js'
import { type Invitation, invitationKey } from '../shared/protocol.js'
import { type Handler, ThreadPort } from './thread-port.js'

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
 * Keeps a port to each attached thread, and learns of each one's end.
 *
 * A thread attaches by taking a seat in shared memory, and the service thread sends it a port. Sending in
 * this direction leaves no death unnoticed: a thread that is dead already makes the send fail, and one that
 * dies later closes the port, even if it was too busy ever to receive it. Either comes after its last write.
 */
export class ThreadRegistry {
  readonly #ports = new Map<number, ThreadPort>()
  readonly #engineId: string
  readonly #control: Control
  readonly #handler: Handler
  readonly #onGone: (thread: ThreadPort) => void

  constructor(
    engineId: string,
    control: Control,
    ownerPort: MessagePort,
    handler: Handler,
    onGone: (thread: ThreadPort) => void,
  ) {
    this.#engineId = engineId
    this.#control = control
    this.#handler = handler
    this.#onGone = onGone
    this.#ports.set(OWNER_SEAT, new ThreadPort(OWNER_SEAT, ownerPort, handler))
  }

  get all(): ThreadPort[] {
    return [...this.#ports.values()]
  }

  /** Catches up with the seats in shared memory. */
  check(): void {
    for (const { seat, threadId } of this.#control.seats()) {
      const thread = this.#ports.get(seat) ?? this.#invite(seat, threadId)
      if (threadId === undefined) this.#remove(thread)
    }
  }

  /** Tells the features that a thread has gone, and keeps its port open for their last replies. */
  dismiss(thread: ThreadPort): void {
    if (thread.gone) return
    thread.gone = true
    this.#onGone(thread)
  }

  #invite(seat: number, threadId: number | undefined, tries: number = 1): ThreadPort {
    const { port1, port2: port } = new MessageChannel()
    const thread = new ThreadPort(seat, port1, this.#handler)
    this.#ports.set(seat, thread)
    if (threadId === undefined) return thread
    const remove = (): void => this.#remove(thread)
    port1.on('close', remove)
    const invitation: Invitation = { hotlane: invitationKey(this.#engineId, seat, this.#control.turnOf(seat)), port }
    postMessageToThread(threadId, invitation, [port], INVITATION_MS).catch(async (error: NodeJS.ErrnoException) => {
      if (error.code !== 'ERR_WORKER_MESSAGING_FAILED') return
      if (tries === INVITATIONS) return remove()
      port1.off('close', remove).close()
      await this.#handler.clock.sleep(INVITATION_PAUSE_MS)
      if (this.#ports.get(seat) === thread) this.#invite(seat, threadId, tries + 1)
    })
    return thread
  }

  #remove(thread: ThreadPort): void {
    if (this.#ports.get(thread.seat) !== thread) return
    this.#ports.delete(thread.seat)
    this.dismiss(thread)
    thread.close()
    this.#control.freeSeat(thread.seat)
  }
}
