import type { PlainId } from '../base/count.js'
import { HotlaneError } from '../base/errors.js'
import { type Action, amountOf, Answer, type Backlog, type Command, type CounterInfo, tookEffect } from './batch.js'
import type { DeliveryContext } from './destination.js'
import type { Lane } from './lane.js'

/** An event that has been accepted without the destination, and must outlive this process. */
export interface Event {
  counter: CounterInfo
  id: PlainId
  minute: number
  by: number
  fingerprint: string
}

/** Where such events are kept. */
export interface EventLog {
  /** Resolves once it is on disk. */
  keep(event: Event): Promise<void>
  /** The destination has dealt with it. */
  release(event: Event): void
}

/** What commands need of their outbox. */
interface CommandOwner {
  readonly context: DeliveryContext
  readonly backlog: Backlog
  lane(partition: number): Lane
  partitionOf(counter: CounterInfo, shard: number, id: PlainId): number
  submit(command: Command): void
  rank(command: Command, by: number): void
  changed(lane: Lane): void
  trouble(partition: number): HotlaneError
}

/** What `Commands.run` resolves to when the event went to the journal instead. */
export const JOURNALED = 'j'

interface AwaitedCommand extends Command {
  /** Undefined once it has been told, and if nobody waits. */
  caller: { resolve: (answer: string) => void; reject: (error: Error) => void } | undefined
  /** Set if it may go to the journal, or has. */
  readonly event: Event | undefined
}

const CHECK_MS = 20
const EVENT_RETRY_MS = 1000
/** About what a journaled event takes in memory. */
const EVENT_BYTES = 512

/** The writes that somebody waits for: it hands them to their lanes, and tells their callers what is known in time. */
export class Commands {
  /** Journaled events that the destination has yet to see. */
  readonly events = new Set<Event>()
  log: EventLog | undefined
  readonly #outbox: CommandOwner
  /** Oldest first. Those whose callers have been told stay until the next check. */
  #awaited: AwaitedCommand[] = []

  constructor(outbox: CommandOwner) {
    this.#outbox = outbox
  }

  /** Resolves to the destination's answer. An event that `mayJournal` goes to the log if the destination is away. */
  run(
    counter: CounterInfo,
    id: PlainId,
    shard: number,
    minute: number,
    action: Action,
    mayJournal: boolean = false,
  ): Promise<string> {
    const { clock, destination } = this.#outbox.context
    const event =
      mayJournal && action.kind === 'once'
        ? { counter, id, minute, by: action.by, fingerprint: action.fingerprint }
        : undefined
    const command = this.#submit(counter, id, shard, minute, action, event)
    const answer = new Promise<string>((resolve, reject) => (command.caller = { resolve, reject }))
    if (this.#awaited.push(command) === 1) void clock.until(() => this.#check(), Infinity, CHECK_MS)
    const outage = event && command.caller && destination.outage(command.partition)
    if (outage) this.#giveUp(command, outage)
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
    for (const command of this.#awaited) if (command.caller) this.#giveUp(command)
  }

  #submit(
    counter: CounterInfo,
    id: PlainId,
    shard: number,
    minute: number,
    action: Action,
    event: Event | undefined,
  ): AwaitedCommand {
    const { clock } = this.#outbox.context
    const command: AwaitedCommand = {
      counter,
      id,
      shard,
      // Commands of one minute share an operation, as do all of a counter that keeps no time.
      minute: counter.historyMinute(minute) || (counter.boardMinute(minute) ?? 0),
      action,
      partition: this.#outbox.partitionOf(counter, shard, id),
      since: clock.now(),
      batch: undefined,
      withdrawn: false,
      settle: this.#settle,
      caller: undefined,
      event,
    }
    this.#outbox.submit(command)
    return command
  }

  /** Runs even if the caller has given up, so that boards follow every count that was made. */
  readonly #settle = (settled: Command, answer: string | HotlaneError): void => {
    const { clock, destination, totals, report } = this.#outbox.context
    const command = settled as AwaitedCommand
    // A refusal may be how an outage begins, as when a database has become read-only.
    const isAway = typeof answer !== 'string' && destination.outage(command.partition)
    if (isAway && command.caller && command.event) this.#giveUp(command, answer)
    const { action, caller, event } = command
    command.caller = undefined
    const journaled = event !== undefined && this.events.has(event)
    if (typeof answer !== 'string') {
      if (journaled) clock.after(EVENT_RETRY_MS, () => this.resume(event))
      return caller?.reject(answer)
    }
    if ('by' in action && tookEffect(action, answer)) this.#outbox.rank(command, action.by)
    if (journaled) this.#release(event)
    if (answer[0] !== Answer.REFUSED) return caller?.resolve(answer)
    if (caller) return caller.reject(new HotlaneError('STORE_REJECTED', answer.slice(1)))
    if (journaled) totals.lostCounts += Math.abs(event.by)
    const counts = 'by' in action ? [amountOf(command.counter, command.id, action.by)] : []
    report(new HotlaneError('STORE_REJECTED', answer.slice(1), { counts }))
  }

  /** True once nobody waits. */
  #check(): boolean {
    const { clock, destination, timeoutMs } = this.#outbox.context
    const overdue = clock.now() - timeoutMs
    const outage = destination.outage() !== undefined
    this.#awaited = this.#awaited.filter((command) => command.caller)
    for (const command of this.#awaited) {
      // Only an outage sends an event to the journal early.
      if (command.since > overdue && !outage) break
      // A long queue in front of a destination that answers is no reason to give up.
      const late = Math.max(command.since, this.#outbox.lane(command.partition).confirmedAt) <= overdue
      if (late || (command.event && destination.outage(command.partition))) this.#giveUp(command)
    }
    return this.#awaited.length === 0
  }

  #giveUp(command: AwaitedCommand, trouble: HotlaneError = this.#outbox.trouble(command.partition)): void {
    const { resolve, reject } = command.caller!
    command.caller = undefined
    if (command.event && this.log) {
      // The command stays in its lane, and is sent when the destination is back.
      this.#hold(command.event)
      return void this.log.keep(command.event).then(() => resolve(JOURNALED), reject)
    }
    if (command.batch?.doubts) {
      const message = `sent but not answered, so it may yet be applied, once: ${trouble.message}`
      return reject(new HotlaneError('OUTCOME_UNKNOWN', message, trouble.cause ? { cause: trouble.cause } : {}))
    }
    command.withdrawn = true
    this.#outbox.changed(this.#outbox.lane(command.partition))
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
