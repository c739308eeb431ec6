// A simulated process's awaited writes: the real lines of an application thread and of the service thread.
import { DirectLine } from '../../dist/counter/app/direct-line.js'
import { DirectService } from '../../dist/counter/service/direct-calls.js'
import { Writes } from '../../dist/counter/service/writes.js'
import { WriteLog } from '../../dist/counter/shared/write-log.js'
import { HotlaneError } from '../../dist/base/errors.js'

export class AwaitedWrites {
  #connection
  #counter
  #arena = { clearanceEpoch: 0, revokeClearances: () => this.#arena.clearanceEpoch++ }
  #thread

  constructor(connection, outbox, counter) {
    const observer = { around() {}, answered() {}, troubled: this.#arena.revokeClearances }
    this.#connection = connection
    this.#counter = counter
    this.writes = new Writes(connection, outbox, observer)
    this.service = new DirectService(
      connection,
      this.#arena,
      { counter: () => counter, runFor() {} },
      this.writes,
      observer,
    )
  }

  /** On the thread's own connection, as far as it may. */
  direct(id, action) {
    const { lines, owner } = (this.#thread ??= this.#startThread())
    const slot = this.#connection.slotOf(this.#counter, 0, id)
    if (!lines.has(slot)) lines.set(slot, new DirectLine(slot, owner))
    return lines.get(slot).add(this.#counter, id, action, action.kind === 'once')
  }

  /** Its callers never hear of the calls that are under way. */
  terminateThread() {
    const thread = this.#thread
    this.#thread = undefined
    if (thread) thread.terminated = true
    if (thread) this.service.threadGone(thread)
  }

  handOver() {
    for (const line of this.#thread?.lines.values() ?? []) line.handOver()
  }

  #startThread() {
    const [connection, arena, { calls }, log] = [this.#connection, this.#arena, this.service, new WriteLog()]
    const thread = { lines: new Map(), terminated: false }
    const whileAlive = (work) =>
      new Promise((resolve) => {
        const pending = thread.terminated ? undefined : work()
        void pending?.finally(() => thread.terminated || resolve(pending)).catch(() => {})
      })
    let clearance
    const store = {
      incarnationOf: (slot) => whileAlive(async () => (await connection.readMarker(slot, '')).incarnation),
      write: (request, mayLeave) =>
        whileAlive(async () => {
          const serverId = connection.nodeOf(request.ticket.slot)?.session?.serverId
          if (clearance.serverIds.includes(serverId) && mayLeave(serverId)) return connection.write(request)
          throw new HotlaneError('STORE_REJECTED', 'no clearance')
        }),
    }
    thread.owner = {
      clock: this.writes.outbox.context.clock,
      remote: { call: (_, handOver) => whileAlive(() => calls.finish(thread, structuredClone(handOver))) },
      route: (call) => call(store),
      log,
      get clearance() {
        if (clearance?.epoch !== arena.clearanceEpoch || clearance.serverIds.length === 0)
          clearance = calls.clearance(thread, log.memory)
        return clearance.serverIds.length > 0 ? clearance : undefined
      },
      held: false,
      report() {},
      wakeService() {},
      ended() {},
    }
    return thread
  }
}
