import { type PlainError, toPlain } from '../../base/errors.js'
import type { Thread } from '../../runtime/shared/contract.js'
import type { Arena } from '../shared/arena.js'
import type { DirectCalls, HandOver, Clearance } from '../shared/protocol.js'
import { commandsIn, type Entry, WriteLog } from '../shared/write-log.js'
import type { CounterKeys } from '../stores/keys.js'
import type { CounterStore } from '../stores/store.js'
import type { Drain } from './drain.js'
import type { WriteObserver, Writes } from './writes.js'

/** Serves the threads that call Redis themselves: it clears them to, reads their logs, and finishes what they cannot. */
export class DirectService {
  readonly calls: DirectCalls = {
    clearance: (thread, log) => this.#clearance(thread, log),
    finish: (_, handOver) => this.#finish(handOver),
  }
  readonly #store: CounterStore
  readonly #arena: Arena
  readonly #drain: Drain
  readonly #writes: Writes
  readonly #observer: WriteObserver
  readonly #logs = new Map<Thread, WriteLog>()
  #closed = false

  constructor(store: CounterStore, arena: Arena, drain: Drain, writes: Writes, observer: WriteObserver) {
    this.#store = store
    this.#arena = arena
    this.#drain = drain
    this.#writes = writes
    this.#observer = observer
  }

  /** Takes note of all that threads have been told by Redis so far. */
  readLogs(): void {
    for (const log of this.#logs.values()) {
      for (const text of log.take()) {
        const entry = JSON.parse(text) as Entry
        const effective = commandsIn(entry[1], this.#counterAt)
        for (const command of effective) this.#observer.answered(command, true)
        for (const command of commandsIn(entry[2], this.#counterAt)) this.#observer.answered(command, false)
        this.#observer.around(effective)?.end()
        this.#writes.note(entry, text, effective, this.#counterAt)
      }
    }
  }

  /** A thread looks at its clearance before it logs a reply, so the clearances go first. */
  reconnected(): void {
    this.#arena.revokeClearances()
    this.readLogs()
    this.#writes.reconnected()
  }

  threadGone(thread: Thread): void {
    this.readLogs()
    this.#logs.delete(thread)
  }

  close(): void {
    this.#closed = true
    this.#arena.revokeClearances()
  }

  readonly #counterAt = (index: number): CounterKeys => this.#drain.counter(index)

  #clearance(thread: Thread, memory: SharedArrayBuffer): Clearance {
    if (!thread.gone && !this.#logs.has(thread)) this.#logs.set(thread, new WriteLog(memory))
    this.readLogs()
    const { space, routes } = this.#store
    const serverIds = (!this.#closed && !thread.gone && this.#writes.calm && this.#store.serverIds?.()) || []
    return { epoch: this.#arena.clearanceEpoch, serverIds, era: routes?.lookout?.era, sharded: space.sharded }
  }

  async #finish({ rows, journalable, ticket, inDoubt }: HandOver): Promise<(string | PlainError)[]> {
    this.readLogs()
    const [writes, commands] = [this.#writes, commandsIn(rows, this.#counterAt)]
    // Other writes wait for this too, so all keep the order in which they came.
    await this.#drain.runFor(commands[0].counter, commands[0].id)
    if (ticket && !inDoubt) writes.distrust(writes.receipts.of(ticket.sender, ticket.slot))
    const answers = writes.finish(commands, journalable, inDoubt ? ticket : undefined)
    return Promise.all(answers.map((answer) => answer.catch(toPlain)))
  }
}
