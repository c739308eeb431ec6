import type { Deferred } from '../../base/deferred.js'
import { Deque } from '../../base/deque.js'
import { hasCode, HotlaneError, toHotlaneError } from '../../base/errors.js'
import { isLasting } from '../../delivery/destination.js'
import type { Event, Events } from '../../delivery/events.js'
import { pinHeld, sendAhead } from '../../delivery/express.js'
import type { Lane } from '../../delivery/lane.js'
import type { Outbox } from '../../delivery/outbox.js'
import { type Command, MAX_COMMANDS, type Ticket, tookEffect } from '../shared/commands.js'
import type { CounterKeys } from '../stores/keys.js'
import type { WriteOutcome, WriteRequest, WriteStore } from '../stores/store.js'
import type { Receipt, Receipts } from './receipts.js'
import type { Around, Restorer } from './restorer.js'

/** One awaited write on the service thread. */
export interface Call extends Command<CounterKeys> {
  readonly since: number
  slot: number
  /** Undefined once it has been told, and if nobody waits. */
  caller: Deferred<string> | undefined
  /** Set if it may go to this journal, or has. */
  readonly journal: { event: Event; events: Events } | undefined
  /** Set while the store may have it. */
  request: Request | undefined
  /** Its caller has been told that it was not applied. */
  withdrawn: boolean
}

export interface Request extends WriteRequest {
  readonly commands: Call[]
  /** Called with the answers once the request is over, or with none if it was not applied. */
  end?: (answers: WriteOutcome['answers']) => void
}

/** What a line needs of `Writes`. */
export interface LineOwner {
  readonly store: WriteStore
  readonly outbox: Outbox
  readonly receipts: Receipts
  readonly restorer: Restorer
  readonly around: Around
  readonly sender: string
  readonly stopped: boolean
  nextSeq(): number
  enqueue(call: Call): void
  acknowledged(request: Request, outcome: WriteOutcome): void
  settle(call: Call, answer: string | HotlaneError): void
  failed(line: WriteLine, error: unknown): void
  changed(line: WriteLine): void
}

const MAX_BACKOFF_MS = 500
/** For writes that were put off, as by a busy row. Those behind them wait as long. */
const MAX_PAUSE_MS = 50
/** An `unrank` names the board of every window that is kept. */
const UNRANK_WEIGHT = 24
const LEAST_SWEEP = 1000

/**
 * Takes the awaited writes of one slot to the store, in order and one request at a time, since a receipt has the answers
 * of one. A request that has had no answer stays until the store says what became of it, even once its callers have given up.
 */
export class WriteLine {
  readonly slot: number
  /** The receipts that have to be examined or restored before anything else is sent. */
  readonly unsound = new Set<Receipt>()
  /** When the store last answered a write or confirmed a receipt. */
  movedAt = -Infinity
  /** Whether it is waiting for batched counts to go first, or for the store's answer. */
  state: 'preparing' | 'sending' | undefined
  readonly #owner: LineOwner
  #queue = new Deque<Call>()
  #sweepAt = LEAST_SWEEP
  /** The calls that have left the queue. */
  #taken: Call[] = []
  #open: Request | undefined
  #running = false
  #setbacks = 0

  constructor(slot: number, owner: LineOwner) {
    this.slot = slot
    this.#owner = owner
  }

  /** When the oldest write arrived that has no answer; Infinity if there is none. */
  get since(): number {
    return (this.#taken.at(0) ?? this.#first())?.since ?? Infinity
  }

  /** Where the batched counts of its first call go. */
  get lane(): Lane | undefined {
    const [call, { lanes, context }] = [this.#taken.at(0), this.#owner.outbox]
    return call && lanes.get(context.destination.partitionOf(call.counter, call.shard, call.id))
  }

  get idle(): boolean {
    return this.since === Infinity && this.unsound.size === 0 && !this.#running
  }

  /** Whether the store may yet apply a write that has failed. */
  get troubled(): boolean {
    return this.unsound.size > 0 || (this.#open !== undefined && this.#setbacks > 0)
  }

  add(call: Call): void {
    this.#queue.push(call)
    if (this.#queue.length >= this.#sweepAt) this.#sweep()
    this.wake()
  }

  distrust(receipt: Receipt): void {
    receipt.suspect = true
    this.unsound.add(receipt)
    this.wake()
  }

  /** It starts at the end of the tick, so that calls which overlap share a request. */
  wake(): void {
    if (this.#running) return
    this.#running = true
    this.#owner.outbox.context.clock.endOfTick(() => void this.#run())
  }

  async #run(): Promise<void> {
    const [owner, { clock }] = [this.#owner, this.#owner.outbox.context]
    while (!owner.stopped && (this.unsound.size > 0 || this.since < Infinity) && this.#session()) {
      try {
        await this.#step()
      } catch (error) {
        this.state = undefined
        owner.failed(this, error)
        await clock.sleep(clock.backoffMs(this.#setbacks++, MAX_BACKOFF_MS))
      }
      owner.changed(this)
    }
    this.#running = false
    owner.changed(this)
  }

  #step(): Promise<void> | undefined {
    const { receipts, sender } = this.#owner
    for (const receipt of this.unsound) return this.#mend(receipt)
    if (this.#open) return this.#send(this.#open, true)
    const handedOver = this.#first()!.request
    if (handedOver) {
      this.#open = handedOver
      this.#taken = handedOver.commands.map(() => this.#queue.shift()!)
      return void this.distrust(receipts.of(handedOver.ticket.sender, this.slot))
    }
    const own = receipts.of(sender, this.slot)
    return own.incarnation === undefined ? void this.distrust(own) : this.#cut(own)
  }

  async #mend(receipt: Receipt): Promise<void> {
    const { restorer, outbox } = this.#owner
    const open = this.#open?.ticket.sender === receipt.sender ? this.#open : undefined
    if (receipt.suspect) {
      const mayResend = await restorer.examine(receipt, open).catch((error: unknown) => this.#refuseAll(error))
      const why = 'sent but not answered, and the store has since lost its record of it'
      if (!mayResend) this.#finish(open!, () => new HotlaneError('OUTCOME_UNKNOWN', why))
    } else {
      for (const kept of receipt.keptBeyond(receipt.at)) {
        if (receipt.suspect) break
        await restorer.replay(receipt, kept)
        this.movedAt = outbox.context.clock.now()
      }
    }
    if (receipt.sound) this.unsound.delete(receipt)
  }

  /** A receipt that cannot be read for a cause that lasts would keep the callers waiting in vain. */
  #refuseAll(error: unknown): never {
    if (!(error instanceof HotlaneError) || !isLasting(error)) throw error
    for (let call; (call = this.#first()) && !call.request; this.#queue.shift()) this.#owner.settle(call, error)
    for (const receipt of this.unsound) if (receipt.incarnation === undefined) this.unsound.delete(receipt)
    throw error
  }

  /** Makes a request of the first calls, once the process's batched counts for their ids are in the store. */
  async #cut({ sender, slot }: Receipt): Promise<void> {
    const [owner, { store, outbox }, session] = [this.#owner, this.#owner, this.#session()]
    const calls = (this.#taken = this.#take())
    const write = owner.around(calls)
    const own = calls.filter(({ journal }) => !journal || journal.events === outbox.events)
    const ahead = sendAhead(outbox, own)
    const waits = [ahead, store.prepare?.({ partition: slot, parts: calls }), write?.ready].filter(
      (wait) => wait !== undefined,
    )
    let obstacles: Map<Call, HotlaneError> | undefined
    try {
      this.state = 'preparing'
      if (waits.length > 0) obstacles = await Promise.all(waits).then(() => ahead)
    } catch (error) {
      write?.end()
      return this.#fail(error)
    }
    this.state = undefined
    // A failover meanwhile may have made earlier counts due again. A doubt of its own receipt, which every read of a table
    // raises, is no reason to start over: the store refuses a request that does not follow that.
    if (
      [...this.unsound].some((receipt) => receipt.sender !== sender) ||
      this.#session() !== session ||
      owner.stopped
    ) {
      write?.end()
      return this.#putBack(calls)
    }
    const pins = obstacles && this.#pinForDeletes(obstacles)
    const commands = calls.filter((call) => !call.withdrawn && !obstacles?.has(call))
    const end: Request['end'] = (answers) => {
      write?.end()
      for (const [call, unpin] of pins ?? []) unpin(tookEffect(call.action, answers[commands.indexOf(call)]))
    }
    const putOff = this.#answer(obstacles ? calls : [], (call) => obstacles!.get(call))
    this.#putBack(putOff)
    if (commands.length > 0) {
      const sentAtMs = outbox.context.clock.date()
      const ticket: Ticket = {
        sender,
        slot,
        seq: owner.nextSeq(),
        after: 0,
        incarnation: '',
        sentAtMs,
        serverId: '',
        era: 0,
      }
      this.#open = { ticket, commands, end }
      for (const call of (this.#taken = commands)) call.request = this.#open
      await this.#send(this.#open, false)
    } else end([])
    if (putOff.length > 0) await this.#pause()
  }

  /** A delete makes void the counts that the store refuses for its id, so those are no obstacle to it. */
  #pinForDeletes(obstacles: Map<Call, HotlaneError>): Map<Call, (deleted: boolean) => void> {
    const pins = new Map<Call, (deleted: boolean) => void>()
    for (const [call, error] of obstacles) {
      if ((call.action.kind !== 'remove' && call.action.kind !== 'unrank') || !isLasting(error)) continue
      const unpin = pinHeld(this.#owner.outbox, call)
      if (unpin) pins.set(call, unpin)
      // Counts that are still in a batch come back with its next try.
      if (unpin) obstacles.delete(call)
      else obstacles.set(call, new HotlaneError('STORE_UNAVAILABLE', error.message))
    }
    return pins
  }

  async #send(request: Request, inDoubt: boolean): Promise<void> {
    const [{ store, receipts }, { ticket }, session] = [this.#owner, request, this.#session()!]
    const receipt = receipts.of(ticket.sender, this.slot)
    // A request that the store has already must not follow itself. It only fetches its answers.
    ;[ticket.after, ticket.incarnation] = [Math.min(receipt.at, ticket.seq - 1), receipt.incarnation!]
    ;[ticket.serverId, ticket.era] = [session.serverId, store.routes?.lookout?.era]
    let outcome: WriteOutcome | undefined
    try {
      this.state = 'sending'
      outcome = await store.write(request)
    } catch (error) {
      if (!inDoubt && error instanceof HotlaneError && error.code !== 'OUTCOME_UNKNOWN') return this.#fail(error)
      this.distrust(receipt)
      throw error
    }
    this.state = undefined
    if (!outcome) {
      this.distrust(receipt)
      if (!inDoubt) this.#putBack(this.#taken)
      if (this.#setbacks++ > 0) await this.#pause()
      return
    }
    this.#owner.acknowledged(request, outcome)
    const { answers } = outcome
    if (this.#finish(request, (_, i) => answers[i])) await this.#pause()
  }

  /** Ends the open request. True if some of its calls are to be tried again. */
  #finish(request: Request, answerTo: (call: Call, place: number) => string | HotlaneError): boolean {
    const { commands, end } = request
    request.end = undefined
    end?.(commands.map(answerTo))
    const putOff = this.#answer(commands, answerTo)
    if (putOff.length < commands.length) this.movedAt = this.#owner.outbox.context.clock.now()
    if (putOff.length === 0) this.#setbacks = 0
    this.#putBack(putOff)
    return putOff.length > 0
  }

  /** Returns the calls that were put off for a cause that passes, and have time left. */
  #answer(calls: Call[], answerTo: (call: Call, place: number) => string | HotlaneError | undefined): Call[] {
    const { clock, timeoutMs } = this.#owner.outbox.context
    return calls.filter((call, place) => {
      const answer = answerTo(call, place)
      if (call.withdrawn || answer === undefined) return false
      if (hasCode(answer, 'STORE_UNAVAILABLE') && clock.now() - call.since < timeoutMs) return true
      this.#owner.settle(call, answer)
      return false
    })
  }

  /** The calls that were taken have not been applied. Their callers are told now, unless the cause will pass. */
  #fail(thrown: unknown): never {
    const [error, calls] = [toHotlaneError(thrown), this.#taken]
    this.#putBack(isLasting(error) ? this.#answer(calls, () => error) : calls)
    throw thrown
  }

  /** Puts calls in front of the queue, and leaves none taken. One whose caller was told of a doubt is given up. */
  #putBack(calls: Call[]): void {
    this.#open?.end?.([])
    ;[this.#open, this.#taken] = [undefined, []]
    for (const call of calls.toReversed()) {
      call.request = undefined
      if (call.caller || call.journal?.events.held.has(call.journal.event)) this.#queue.unshift(call)
    }
  }

  #take(): Call[] {
    const { store, outbox } = this.#owner
    const limit = Math.min(outbox.context.destination.batchLimitOf?.(this.slot)?.limit ?? Infinity, MAX_COMMANDS)
    const calls: Call[] = []
    for (let weight = 0, call; weight < limit && (call = this.#first()) && !call.request;) {
      this.#queue.shift()
      // An address may have turned out to hide shards.
      if (store.slotOf(call.counter, call.shard, call.id) === this.slot) calls.push(call)
      else this.#owner.enqueue(call)
      weight += call.action.kind === 'unrank' ? UNRANK_WEIGHT : 1
    }
    return calls
  }

  #first(): Call | undefined {
    while (this.#queue.at(0)?.withdrawn) this.#queue.shift()
    return this.#queue.at(0)
  }

  /** In an outage a journaled event stays at the head, and calls that were given up gather behind it. */
  #sweep(): void {
    const all = this.#queue
    this.#queue = new Deque()
    for (const call of all) if (!call.withdrawn) this.#queue.push(call)
    this.#sweepAt = LEAST_SWEEP + 2 * this.#queue.length
  }

  #pause(): Promise<void> {
    const { clock, totals } = this.#owner.outbox.context
    totals.retries++
    return clock.sleep(clock.backoffMs(this.#setbacks++, MAX_PAUSE_MS))
  }

  #session(): { serverId: string } | undefined {
    return this.#owner.store.nodeOf(this.slot)?.session
  }
}
