import { MessageChannel, type MessagePort, receiveMessageOnPort, threadId } from 'node:worker_threads'
import { systemClock } from '../../base/clock.js'
import { closedError } from '../../base/errors.js'
import { ServicePort } from '../../runtime/app/service-port.js'
import { Control } from '../../runtime/shared/control.js'
import { type Invitation, invitationKey } from '../../runtime/shared/protocol.js'
import type { EngineHandle, HandleData } from '../shared/handle.js'
import { type Engine, ThreadEngine } from './engine.js'
import { announce, checkHandle } from './handle.js'

const attached = new Map<string, AttachedEngine>()

/**
 * In a worker thread: joins the engine that `handle` names, or else the one engine that was open when
 * this thread was started. Throws if there is none, or several. Cheap to call again.
 */
export function attachEngine(handle?: EngineHandle): Engine {
  const shared = checkHandle(handle)
  if (new Control(shared.control).closed) throw closedError()
  return attached.get(shared.id) ?? new AttachedEngine(shared)
}

/** Deno delivers an invitation's port without Node's methods, and adds them to one that comes through a channel. */
function asNodePort(port: MessagePort): MessagePort {
  if (!process.versions.deno) return port
  const { port1, port2 } = new MessageChannel()
  port1.postMessage(port, [port])
  const { message } = receiveMessageOnPort(port2)!
  port1.close()
  return message as MessagePort
}

class AttachedEngine extends ThreadEngine {
  readonly #invitation: string

  constructor(shared: HandleData) {
    const control = new Control(shared.control)
    super(shared, control.takeSeat(threadId), new ServicePort(systemClock, control, () => this.#detach()))
    this.#invitation = invitationKey(shared.id, this.seat, this.control.turnOf(this.seat))
    // First in line, since an application's listener that throws would keep the port from those behind it.
    ;(process as NodeJS.EventEmitter).prependListener('workerMessage', this.#accept)
    attached.set(shared.id, this)
    announce(shared)
  }

  protected override async end(): Promise<void> {
    attached.delete(this.handle.id)
    this.closeClients()
    if (this.direct.used) await this.direct.settled()
    // A thread that only counted has nothing open on the service thread, so it need not wait for a port.
    if (this.port.used) await this.service.call('leave').catch(() => {})
    this.control.leaveSeat(this.seat)
    this.#detach()
  }

  readonly #accept = (message: Partial<Invitation> | null): void => {
    if (message?.hotlane !== this.#invitation || !message.port) return
    process.off('workerMessage', this.#accept)
    this.port.connect(asNodePort(message.port))
  }

  #detach(): void {
    if (attached.get(this.handle.id) === this) attached.delete(this.handle.id)
    process.off('workerMessage', this.#accept)
    this.closeClients()
    this.port.close()
    this.direct.close()
  }
}
