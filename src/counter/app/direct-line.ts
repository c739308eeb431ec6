import type { Clock, Timer } from '../../base/clock.js'
import type { PlainId } from '../../base/count.js'
import { type Deferred, deferred } from '../../base/deferred.js'
import { Deque } from '../../base/deque.js'
import { fromPlain, HotlaneError, messageOf, type PlainError } from '../../base/errors.js'
import type { Route } from '../../runtime/app/direct-redis.js'
import type { Remote } from '../../runtime/app/service-port.js'
import {
  type Action,
  Answer,
  type Command,
  MAX_COMMANDS,
  senderOf,
  type Ticket,
  tookEffect,
} from '../shared/commands.js'
import type { DirectCalls, HandOver, Clearance } from '../shared/protocol.js'
import { addRow, type Entry, type WriteLog } from '../shared/write-log.js'
import type { CounterKeys } from '../stores/keys.js'
import type { DirectStore } from '../stores/redis/direct.js'
import type { WriteOutcome } from '../stores/store.js'

/** What a line needs of `Direct`. */
export interface LineOwner {
  readonly clock: Clock
  readonly remote: Remote<DirectCalls>
  readonly route: Route<DirectStore | undefined>
  readonly log: WriteLog
  readonly clearance: Clearance | undefined
  /** Whether writes that went through the port have to end first. */
  readonly held: boolean
  readonly report: (error: HotlaneError) => void
  readonly wakeService: () => void
  ended(line: DirectLine, calls: number): void
}

interface Call extends Command<CounterKeys> {
  readonly mayJournal: boolean
  readonly caller: Deferred<string>
}

/** The one request that is under way. It has a ticket from the moment that it may leave. */
interface Flight {
  readonly calls: Call[]
  ticket?: Ticket
}

/** How long writes wait for earlier ones that went through the port, before they follow them. */
const HOLD_MS = 250

/**
 * One thread's awaited writes to one slot, over its own connection: in order, and one request at a time.
 *
 * A request gets one try. Whatever is not a plain answer from a cleared server is handed over to the service thread
 * with its ticket, and the receipt tells that thread what became of it. The line then goes on under a new name.
 */
export class DirectLine {
  /** Resolves once all that has been handed over so far has ended. */
  handedOver: Promise<void> | undefined
  readonly #slot: number
  readonly #owner: LineOwner
  readonly #queue = new Deque<Call>()
  #flight: Flight | undefined
  #sender: string | undefined
  #seq = 0
  #incarnation: string | undefined
  #scheduled = false
  #holding: Timer | undefined

  constructor(slot: number, owner: LineOwner) {
    this.#slot = slot
    this.#owner = owner
  }

  get empty(): boolean {
    return this.#queue.length === 0 && !this.#flight
  }

  add(counter: CounterKeys, id: PlainId, action: Action, mayJournal: boolean): Promise<string> {
    const caller = deferred<string>()
    this.#queue.push({ counter, id, shard: 0, minute: 0, action, mayJournal, caller })
    this.wake()
    return caller.promise
  }

  /** What a read of the id has to wait for. In a long queue that is the last write, whatever its id. */
  lastWrite(counter: CounterKeys, id: PlainId): Promise<unknown> | undefined {
    if (this.empty) return this.handedOver
    if (this.#queue.length > MAX_COMMANDS) return this.#queue.last!.caller.promise
    const calls = [...(this.#flight?.calls ?? []), ...this.#queue]
    return calls.findLast((call) => call.id === id && call.counter === counter)?.caller.promise ?? this.handedOver
  }

  /** It starts at the end of the tick, so that calls which overlap share a request. */
  wake(): void {
    if (this.#scheduled || this.#flight) return
    this.#scheduled = true
    this.#owner.clock.endOfTick(this.#start)
  }

  /** Leaves all its calls to the service thread. `inDoubt` is false if Redis has turned their request away. */
  handOver(inDoubt: boolean = true): void {
    const flight = this.#flight
    this.#flight = undefined
    if (flight?.ticket) [this.#sender, this.#seq, this.#incarnation] = [undefined, 0, undefined]
    if (flight) this.#leave(flight.calls, flight.ticket, inDoubt)
    while (this.#queue.length > 0) this.#leave(this.#take())
    this.#holding?.cancel()
    this.#holding = undefined
  }

  readonly #start = (): void => {
    const owner = this.#owner
    this.#scheduled = false
    if (this.#flight || this.#queue.length === 0) return
    const { clearance } = owner
    if (!clearance) return this.handOver()
    if (this.handedOver || owner.held) return void (this.#holding ??= owner.clock.after(HOLD_MS, () => this.handOver()))
    this.#holding?.cancel()
    this.#holding = undefined
    const flight: Flight = (this.#flight = { calls: this.#take() })
    owner
      .route((store) => this.#send(flight, clearance, store))
      .catch((error: unknown) => {
        if (this.#flight !== flight) return
        this.handOver(!(error instanceof HotlaneError) || error.code === 'OUTCOME_UNKNOWN')
      })
  }

  async #send(flight: Flight, clearance: Clearance, store: DirectStore | undefined): Promise<void> {
    const [owner, slot] = [this.#owner, this.#slot]
    if (store) this.#incarnation ??= await store.incarnationOf(slot)
    if (this.#flight !== flight) return
    if (!store) return this.handOver()
    const sender = (this.#sender ??= senderOf(owner.clock.uniqueId()))
    const [after, incarnation, sentAtMs] = [this.#seq, this.#incarnation!, owner.clock.date()]
    const ticket: Ticket = {
      sender,
      slot,
      seq: after + 1,
      after,
      incarnation,
      sentAtMs,
      serverId: '',
      era: clearance.era,
    }
    const outcome = await store.write({ ticket, commands: flight.calls }, (serverId) => {
      if (this.#flight !== flight || owner.clearance !== clearance) return false
      ;[flight.ticket, ticket.serverId] = [ticket, serverId]
      return true
    })
    if (this.#flight !== flight) return
    // The service thread may have examined a new primary without this request, so it must hear of it before the callers do.
    if (!outcome || owner.clearance !== clearance || !this.#log(ticket, flight.calls, outcome))
      return this.handOver(Boolean(outcome))
    ;[this.#seq, this.#flight] = [ticket.seq, undefined]
    flight.calls.forEach((call, i) => tell(call, outcome.answers[i]))
    for (const { reason } of outcome.dropped) owner.report(reason)
    owner.ended(this, flight.calls.length)
    if (this.#queue.length > 0) this.wake()
  }

  #log(ticket: Ticket, calls: Call[], { answers }: WriteOutcome): boolean {
    const entry: Entry = [ticket, [], []]
    calls.forEach((call, i) => addRow(entry[tookEffect(call.action, answers[i]) ? 1 : 2], call.counter.index, call))
    return this.#owner.log.add(entry, this.#owner.wakeService)
  }

  #leave(calls: Call[], ticket?: Ticket, inDoubt: boolean = false): void {
    const handOver: HandOver = { rows: [], journalable: [], ticket, inDoubt }
    calls.forEach((call, place) => {
      addRow(handOver.rows, call.counter.index, call)
      if (call.mayJournal) handOver.journalable.push(place)
    })
    const fail = (error: HotlaneError): HotlaneError[] => {
      const unknown =
        ticket && inDoubt && new HotlaneError('OUTCOME_UNKNOWN', `sent but not answered: ${messageOf(error)}`)
      return calls.map(() => unknown || error)
    }
    const answered = this.#owner.remote.call('finish', handOver).then((answers) => answers.map(fromPort), fail)
    const ended: Promise<void> = Promise.all([answered, this.handedOver]).then(() => {
      if (this.handedOver === ended) this.handedOver = undefined
      this.wake()
    })
    this.handedOver = ended
    this.#owner.ended(this, 0)
    void answered.then((answers) => {
      calls.forEach((call, i) => tell(call, answers[i]))
      this.#owner.ended(this, calls.length)
    })
  }

  #take(): Call[] {
    const calls: Call[] = []
    while (calls.length < MAX_COMMANDS && this.#queue.length > 0) calls.push(this.#queue.shift()!)
    return calls
  }
}

function fromPort(answer: string | PlainError): string | HotlaneError {
  return typeof answer === 'string' ? answer : fromPlain(answer)
}

function tell({ caller }: Call, answer: string | HotlaneError): void {
  if (typeof answer !== 'string') caller.reject(answer)
  else if (answer[0] === Answer.REFUSED) caller.reject(new HotlaneError('STORE_REJECTED', answer.slice(1)))
  else caller.resolve(answer)
}
