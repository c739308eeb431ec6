import { hash } from 'node:crypto'
import { HotlaneError } from '../base/errors.js'
import { show } from '../base/check.js'
import type { PlainId } from '../base/count.js'
import type { CounterKeys } from '../counter/stores/keys.js'
import { tookEffect } from '../counter/stores/answers.js'
import { type Action, BOARD, type Command } from './batch.js'
import type { Depot, Outbox } from './outbox.js'
import { Answer } from '../counter/stores/store.js'

/** An event that has been accepted without the store, and must outlive this process. */
export interface Event {
  counter: CounterKeys
  id: PlainId
  minute: number
  by: number
  fingerprint: string
}

/** Where such events are kept. */
export interface EventLog {
  /** Resolves once it is on disk. */
  keep(event: Event): Promise<void>
  /** The store has dealt with it. */
  release(event: Event): void
}

/** What `Commands.run` resolves to when the event went to the journal instead. */
export const JOURNALED = 'j'

interface Caller {
  resolve: (answer: string) => void
  reject: (error: Error) => void
}

interface Order extends Command {
  /** Undefined once it has been told, and if nobody waits. */
  caller: Caller | undefined
  /** Set if it may go to the journal, or has. */
  readonly event: Event | undefined
}

const CHECK_MS = 20
/** About what a journaled event takes in memory. */
const EVENT_BYTES = 512

/**
 * 84 bits of SHA-256, as 14 characters: the most that fits Redis's 16-byte allocation for a short string.
 * Among a billion remembered events, the chance that any two collide is about 3 in 100 million.
 */
export function fingerprintOf(id: PlainId, eventId: string): string {
  const text = String(id)
  return hash('sha256', `${text.length}:${text}${eventId}`, 'base64url').slice(0, 14)
}

/** The writes that somebody waits for: it hands them to the outbox, and tells their callers what is known in time. */
export class Commands {
  /** Journaled events that the store has yet to see. */
  readonly events = new Set<Event>()
  /** How many counts have been added to leaderboards because a command took effect. */
  followUps = 0
  log: EventLog | undefined
  readonly #depot: Depot
  readonly #outbox: Outbox
  /** Oldest first. Those whose callers have been told stay until the next check. */
  #awaited: Order[] = []
  #timer: NodeJS.Timeout | undefined

  constructor(depot: Depot, outbox: Outbox) {
    this.#depot = depot
    this.#outbox = outbox
  }

  /** Resolves to the store's answer. An event that `mayJournal` goes to the log if the store is away. */
  run(
    counter: CounterKeys,
    id: PlainId,
    shard: number,
    minute: number,
    action: Action,
    mayJournal: boolean = false,
  ): Promise<string> {
    const event =
      mayJournal && action.kind === 'once'
        ? { counter, id, minute, by: action.by, fingerprint: action.fingerprint }
        : undefined
    const order = this.#submit(counter, id, shard, minute, action, event)
    const answer = new Promise<string>((resolve, reject) => (order.caller = { resolve, reject }))
    this.#awaited.push(order)
    this.#timer ??= setInterval(() => this.#check(), CHECK_MS)
    const outage = event && this.#depot.store.outage(order.slot)
    if (outage) this.#giveUp(order, outage)
    return answer
  }

  /** Takes over a dead process's event, or tries one again. Nobody waits for it. */
  resume(event: Event): void {
    const { counter, id, minute, by, fingerprint } = event
    this.#hold(event)
    this.#submit(counter, id, 0, minute, { kind: 'once', by, fingerprint }, event)
  }

  /** Answers all who still wait. */
  abandon(): void {
    for (const order of this.#awaited) if (order.caller) this.#giveUp(order, this.#outbox.trouble(order.slot))
  }

  #submit(
    counter: CounterKeys,
    id: PlainId,
    shard: number,
    minute: number,
    action: Action,
    event: Event | undefined,
  ): Order {
    const order: Order = {
      counter,
      id,
      shard,
      minute: counter.timed ? minute : 0,
      action,
      slot: shard === BOARD ? counter.boardSlot : counter.slotOf(id, shard),
      since: performance.now(),
      batch: undefined,
      withdrawn: false,
      settle: this.#settle,
      caller: undefined,
      event,
    }
    this.#outbox.submit(order)
    return order
  }

  /** Runs even if the caller has given up, so that boards follow every count that was made. */
  readonly #settle = (command: Command, answer: string | HotlaneError): void => {
    const order = command as Order
    const { counter, id, minute, action, caller, event } = order
    order.caller = undefined
    const journaled = event !== undefined && this.events.has(event)
    if (typeof answer !== 'string') {
      if (journaled) setTimeout(() => this.resume(event), 1000)
      return caller?.reject(answer)
    }
    if (counter.definition.windows && 'by' in action && tookEffect(action, answer)) {
      this.#outbox.rank(counter, id, minute, action.by)
      this.followUps++
    }
    if (journaled) this.#release(event)
    if (answer[0] !== Answer.REFUSED) return caller?.resolve(answer)
    const refusal = new HotlaneError(
      'STORE_REJECTED',
      `key ${show(counter.total(id, Math.max(order.shard, 0)))}: ${answer.slice(1)}`,
    )
    if (caller) return caller.reject(refusal)
    if (journaled) this.#depot.totals.lostCounts += Math.abs(event.by)
    this.#depot.report(refusal)
  }

  #check(): void {
    const { store, timeoutMs } = this.#depot
    const overdue = performance.now() - timeoutMs
    const outage = store.outage() !== undefined
    this.#awaited = this.#awaited.filter((order) => order.caller)
    for (const order of this.#awaited) {
      // Only an outage sends an event to the journal early.
      if (order.since > overdue && !outage) break
      // A long queue in front of a store that answers is no reason to give up.
      const late = Math.max(order.since, this.#outbox.lane(order.slot).confirmedAt) <= overdue
      if (late || (order.event && store.outage(order.slot))) this.#giveUp(order, this.#outbox.trouble(order.slot))
    }
    if (this.#awaited.length > 0) return
    clearInterval(this.#timer)
    this.#timer = undefined
  }

  #giveUp(order: Order, trouble: HotlaneError): void {
    const { resolve, reject } = order.caller!
    order.caller = undefined
    if (order.event && this.log) {
      // The command stays in its lane, and is sent when the store is back.
      this.#hold(order.event)
      return void this.log.keep(order.event).then(() => resolve(JOURNALED), reject)
    }
    if (order.batch?.doubts) {
      return reject(
        new HotlaneError(
          'OUTCOME_UNKNOWN',
          `sent but not answered, so it may yet be applied, once: ${trouble.message}`,
        ),
      )
    }
    order.withdrawn = true
    this.#outbox.changed(this.#outbox.lane(order.slot))
    reject(trouble)
  }

  #hold(event: Event): void {
    if (this.events.has(event)) return
    this.events.add(event)
    this.#outbox.backlog.keys++
    this.#outbox.backlog.bytes += EVENT_BYTES
  }

  #release(event: Event): void {
    this.events.delete(event)
    this.#outbox.backlog.keys--
    this.#outbox.backlog.bytes -= EVENT_BYTES
    this.log?.release(event)
  }
}
