import type { Amount } from '../../base/amounts.js'
import type { PlainId } from '../../base/count.js'
import { deferred } from '../../base/deferred.js'
import { closedError, HotlaneError } from '../../base/errors.js'
import { BOARD, HISTORY, SLOT_PARTITIONS } from '../../delivery/batch.js'
import type { Node } from '../../delivery/destination.js'
import type { Event, Events } from '../../delivery/events.js'
import type { Outbox } from '../../delivery/outbox.js'
import { KEEP_MS } from '../../delivery/replay-buffer.js'
import { type Action, Answer, type Command, JOURNALED, senderOf, type Ticket, tookEffect } from '../shared/commands.js'
import { addRow, type Entry } from '../shared/write-log.js'
import type { CounterKeys } from '../stores/keys.js'
import type { WriteOutcome, WriteStore } from '../stores/store.js'
import { amountsOf, type Kept, keptAmounts, type Receipt, Receipts, sizeOf } from './receipts.js'
import { type Around, Restorer } from './restorer.js'
import { type Call, type LineOwner, type Request, WriteLine } from './write-line.js'

export interface WriteObserver {
  around: Around
  /** Hears of each write that the store has answered, whichever thread made it. */
  answered(command: Command<CounterKeys>, effective: boolean): void
  /** The store may lack something, or may yet apply a write that has failed. */
  troubled(): void
}

const CHECK_MS = 20
const EVENT_RETRY_MS = 1000
/** How often an idle table is asked, where a failover ends no connection. */
const PROBE_MS = 5000

/** The awaited writes that the service thread makes or finishes. It tells their callers what is known in time. */
export class Writes implements LineOwner {
  readonly store: WriteStore
  readonly outbox: Outbox
  readonly receipts = new Receipts()
  readonly restorer: Restorer
  readonly around: Around
  readonly sender: string
  stopped = false
  readonly #observer: WriteObserver
  /** Those that have work. */
  readonly #lines = new Map<number, WriteLine>()
  /** Oldest first. Those whose callers have been told stay until the next check. */
  #awaited: Call[] = []
  readonly #waiters = new Set<() => void>()
  readonly #answeredAt = new WeakMap<Node, number>()
  #seq = 0
  #probedAt = -Infinity

  constructor(store: WriteStore, outbox: Outbox, observer: WriteObserver) {
    this.store = store
    this.outbox = outbox
    this.around = observer.around
    this.restorer = new Restorer(store, outbox, this.receipts, observer.around)
    this.sender = senderOf(outbox.context.clock.uniqueId())
    this.#observer = observer
    // What has cost a lane its batches, such as a FLUSHALL, may have ended no connection.
    outbox.onRepaired = () =>
      this.receipts.all.forEach((receipt) => receipt.at + receipt.dropped.seq > 0 && this.distrust(receipt))
  }

  /** Whether a thread may read and write the store without coming before something that this one still owes. */
  get calm(): boolean {
    return !this.stopped && this.outbox.events.held.size === 0 && !this.#find(({ troubled }) => troubled)
  }

  /** Resolves to the store's answer. An event that `mayJournal` goes to the journal if the store is away. */
  run(
    counter: CounterKeys,
    id: PlainId,
    shard: number,
    minute: number,
    action: Action,
    mayJournal = false,
  ): Promise<string> {
    const call = this.#callOf({ counter, id, shard, minute, action }, mayJournal)
    const { promise } = call.caller!
    if (counter.awaitsDefinition && call.journal) {
      this.#giveUp(call)
      this.resume(call.journal.event, call.journal.events)
    } else this.#submit(call)
    return promise
  }

  /** Takes over a thread's writes. With a `ticket`, the thread has sent them, and the store may have them. */
  finish(commands: Command<CounterKeys>[], journalable: number[], ticket?: Ticket): Promise<string>[] {
    const events = new Set(journalable)
    const calls = commands.map((command, place) => this.#callOf(command, events.has(place)))
    const promises = calls.map(({ caller }) => caller!.promise)
    const request = ticket && { ticket, commands: calls, end: () => this.around(calls)?.end() }
    if (ticket) this.#receiptOf(ticket)
    for (const call of calls) this.#submit(Object.assign(call, { request }))
    return promises
  }

  /** Sends a journaled event, for which nobody waits, until the store has dealt with it. */
  resume(event: Event, events: Events): void {
    const [{ outbox }, counter] = [events, event.counter as CounterKeys]
    if (this.stopped || outbox.stopped) return
    const { id, minute, by, fingerprint, tally } = event
    const call = this.#callOf(
      { counter, id, shard: 0, minute, action: { kind: 'once', by, fingerprint, tally } },
      false,
    )
    Object.assign(call, { caller: undefined, journal: { event, events } })
    if (!outbox.parking.holds(counter)) return this.enqueue(call)
    const again = (): void => this.resume(event, events)
    outbox.parking.wait(counter).then(again, (error: HotlaneError) => {
      if (error.code === 'STORE_UNAVAILABLE') again()
      else this.settle(call, error.code === 'COUNTS_LOST' ? Answer.REFUSED + error.message : error)
    })
  }

  /** Takes note of a request that the store has answered. `text` is its entry. */
  note(entry: Entry, text: string, effective: Command<CounterKeys>[], counterAt: Kept['counterAt']): void {
    const [[ticket], { clock, totals }] = [entry, this.outbox.context]
    const [{ slot, seq, sentAtMs, serverId, era }, size] = [ticket, sizeOf(effective)]
    const [receipt, node] = [this.#receiptOf(ticket), this.store.nodeOf(slot)]
    totals.batches++
    if (slot < SLOT_PARTITIONS) this.outbox.countedApart += size
    if (node) this.#answeredAt.set(node, clock.now())
    ;[receipt.at, receipt.sentAtMs, receipt.confirmedAt] = [Math.max(receipt.at, seq), sentAtMs, clock.now()]
    receipt.usedAt = clock.now()
    if (!this.store.forgetful) return
    if (effective.length > 0)
      this.receipts.keep({ receipt, seq, sentAtMs, serverId, era, acknowledgedAt: clock.now(), size, text, counterAt })
    // A deposed primary may answer after its successor is known, and what it took is about to be forgotten.
    if (node?.session && node.session.serverId !== serverId) this.distrust(receipt)
  }

  distrust(receipt: Receipt): void {
    this.#observer.troubled()
    this.#lineOf(receipt.slot).distrust(receipt)
  }

  /** To be called when nodes come or go, or keys move. A new connection may lead to a server that has lost something. */
  reconnected(): void {
    for (const receipt of this.receipts.all.values()) {
      const session = this.store.nodeOf(receipt.slot)?.session
      if (session && session !== receipt.session) this.distrust(receipt)
    }
    for (const line of this.#lines.values()) line.wake()
  }

  /** To be called at each flush. */
  tidy(): void {
    const { clock } = this.outbox.context
    if (clock.now() - this.#probedAt < PROBE_MS) return
    this.#probedAt = clock.now()
    this.#doubtPooled(() => true, this.#probedAt - PROBE_MS)
    if (!this.store.outage()) this.receipts.trim(this.#probedAt - KEEP_MS)
    this.receipts.prune(clock.now(), ({ slot }) => this.#lines.has(slot))
  }

  /** Resolves once the store has every write made so far. Undefined if it has them already. */
  flush(hopeless: () => boolean = () => false): Promise<void> | undefined {
    const time = this.outbox.context.clock.now()
    this.#doubtPooled(() => true, time)
    const owing = (): WriteLine | boolean =>
      this.#find(({ since, unsound }) => since <= time || unsound.size > 0) ?? this.outbox.events.since <= time
    return this.#until(owing, hopeless)
  }

  /** Resolves once every receipt that is in doubt, and whose server is up, has been examined and restored. */
  examined(): Promise<void> | undefined {
    return this.#until(() => this.#find(({ slot, unsound }) => unsound.size > 0 && !this.store.outage(slot)) ?? false)
  }

  /** Runs a read of some slots, and again if the store may have lacked writes that it had acknowledged. */
  async vouchFor<T>(covers: (slot: number) => boolean, read: () => Promise<T>): Promise<T> {
    const isBehind = ({ slot, unsound }: WriteLine): boolean =>
      covers(slot) && this.store.nodeOf(slot)?.session !== undefined && [...unsound].some(({ kept }) => kept.length > 0)
    const caughtUp = (): Promise<void> | undefined => this.#until(() => this.#find(isBehind) ?? false)
    for (let waiting = caughtUp(); ; waiting = undefined) {
      if (waiting) await waiting
      const { revision } = this.restorer
      const result = await read()
      this.#doubtPooled(covers, Infinity)
      await caughtUp()
      if (this.restorer.revision === revision) return result
    }
  }

  /** For each slot that has been written: the amounts that are still kept. */
  readonly written = (): Map<number, Iterable<Amount>> => {
    const bySlot = new Map<number, Receipt[]>()
    for (const receipt of this.receipts.all.values())
      if (receipt.at > 0 && !bySlot.get(receipt.slot)?.push(receipt)) bySlot.set(receipt.slot, [receipt])
    return new Map(Array.from(bySlot, ([slot, receipts]) => [slot, keptAmounts(receipts)]))
  }

  /** Answers all who still wait. */
  stop(): void {
    this.stopped = true
    this.#observer.troubled()
    for (const call of this.#awaited) if (call.caller) this.#giveUp(call)
    for (const waiter of this.#waiters) waiter()
  }

  nextSeq(): number {
    return ++this.#seq
  }

  enqueue(call: Call): void {
    call.slot = call.request?.ticket.slot ?? this.store.slotOf(call.counter, call.shard, call.id)
    this.#lineOf(call.slot).add(call)
  }

  acknowledged({ ticket, commands }: Request, { answers, dropped }: WriteOutcome): void {
    const [entry, effective, counters]: [Entry, Call[], CounterKeys[]] = [[ticket, [], []], [], []]
    commands.forEach((call, i) => {
      const isEffective = tookEffect(call.action, answers[i])
      if (typeof answers[i] === 'string') this.#observer.answered(call, isEffective)
      if (isEffective) effective.push(call)
      if (isEffective && counters.at(-1) !== call.counter) counters.push(call.counter)
      if (isEffective && this.store.forgetful) addRow(entry[1], counters.length - 1, call)
    })
    this.note(
      entry,
      this.store.forgetful ? JSON.stringify(entry) : '',
      effective,
      counters.at.bind(counters) as Kept['counterAt'],
    )
    for (const { size, reason } of dropped) {
      this.outbox.context.totals.lostCounts += size
      this.outbox.context.report(reason)
    }
  }

  /** Runs even if the caller has given up, so that boards follow every count that was made. */
  settle(call: Call, answer: string | HotlaneError): void {
    const { clock, totals, report } = this.outbox.context
    // A refusal may be how an outage begins, as when a database has become read-only.
    if (typeof answer !== 'string' && call.caller && call.journal && this.store.outage(call.slot))
      this.#giveUp(call, answer)
    const { action, caller } = call
    const journal = call.journal?.events.held.has(call.journal.event) ? call.journal : undefined
    call.caller = undefined
    if (typeof answer !== 'string') {
      if (journal) journal.events.outbox.noteFailure(call.slot, answer)
      if (journal) clock.after(EVENT_RETRY_MS, () => this.resume(journal.event, journal.events))
      return caller?.reject(answer)
    }
    if ('by' in action && tookEffect(action, answer)) this.#follow(call, action.by)
    journal?.events.release(journal.event)
    if (answer[0] !== Answer.REFUSED) return caller?.resolve(answer)
    if (caller) return caller.reject(new HotlaneError('STORE_REJECTED', answer.slice(1)))
    if (journal) totals.lostCounts += sizeOf([call])
    report(new HotlaneError('STORE_REJECTED', answer.slice(1), { counts: amountsOf([call]) }))
  }

  failed({ slot }: WriteLine, error: unknown): void {
    this.outbox.context.totals.retries++
    this.#observer.troubled()
    this.outbox.noteFailure(slot, error)
  }

  changed(line: WriteLine): void {
    if (line.idle && this.#lines.get(line.slot) === line) this.#lines.delete(line.slot)
    for (const waiter of this.#waiters) waiter()
  }

  #callOf({ counter, id, shard, minute, action }: Command<CounterKeys>, mayJournal: boolean): Call {
    if (this.stopped) throw closedError()
    const event = mayJournal &&
      action.kind === 'once' && {
        counter,
        id,
        minute,
        by: action.by,
        fingerprint: action.fingerprint,
        tally: action.tally,
      }
    return {
      counter,
      id,
      shard,
      // Commands of one minute share an operation, as do all of a counter that keeps no time.
      minute: counter.timed ? minute : 0,
      action,
      since: this.outbox.context.clock.now(),
      slot: 0,
      caller: deferred(),
      journal: event ? { event, events: this.outbox.events } : undefined,
      request: undefined,
      withdrawn: false,
    }
  }

  #submit(call: Call): void {
    this.enqueue(call)
    if (this.#awaited.push(call) === 1) void this.outbox.context.clock.until(() => this.#check(), Infinity, CHECK_MS)
    const outage = call.caller && call.journal && this.store.outage(call.slot)
    if (outage) this.#giveUp(call, outage)
  }

  /** What lies out of the write's reach follows as batched counts. */
  #follow({ counter, minute, id, journal }: Call, by: number): void {
    const outbox = journal?.events.outbox ?? this.outbox
    const boardMinute = counter.boardApart ? counter.boardMinute(minute) : undefined
    if (boardMinute !== undefined) outbox.add(counter, boardMinute, BOARD, id, by)
    if (counter.historyApart) outbox.add(counter, minute, HISTORY, id, by)
  }

  /** True once nobody waits. */
  #check(): boolean {
    const { clock, timeoutMs } = this.outbox.context
    const [overdue, outage] = [clock.now() - timeoutMs, this.store.outage() !== undefined]
    this.#awaited = this.#awaited.filter((call) => call.caller)
    for (const call of this.#awaited) {
      // Only an outage sends an event to the journal early.
      if (call.since > overdue && !outage) break
      const late = Math.max(call.since, this.#movedAt(this.#lines.get(call.slot))) <= overdue
      if (late || (call.journal && this.store.outage(call.slot))) this.#giveUp(call)
    }
    return this.#awaited.length === 0
  }

  /** A long queue in front of a store that answers is no reason to give up. A line that waits for batches has its own limit. */
  #movedAt(line: WriteLine | undefined): number {
    if (!line) return -Infinity
    const node = line.state === 'sending' && this.store.nodeOf(line.slot)
    const ahead = line.state === 'preparing' ? line.lane?.confirmedAt : node && this.#answeredAt.get(node)
    return Math.max(line.movedAt, ahead || -Infinity)
  }

  #giveUp(call: Call, trouble: HotlaneError = this.outbox.trouble(call.slot)): void {
    const { resolve, reject } = call.caller!
    call.caller = undefined
    if (call.journal) {
      // The call stays in its line, and is sent when the store is back.
      this.#observer.troubled()
      return void call.journal.events.keep(call.journal.event).then(() => resolve(JOURNALED), reject)
    }
    if (call.request) {
      const message = `sent but not answered, so it may yet be applied, once: ${trouble.message}`
      return reject(new HotlaneError('OUTCOME_UNKNOWN', message, trouble.cause ? { cause: trouble.cause } : {}))
    }
    call.withdrawn = true
    reject(trouble)
  }

  #until(owing: () => WriteLine | boolean, hopeless?: () => boolean): Promise<void> | undefined {
    if (!owing()) return undefined
    const [{ clock, timeoutMs }, done] = [this.outbox.context, deferred()]
    const startedAt = clock.now()
    const isOver = (): boolean => {
      if (!this.#waiters.has(isOver)) return true
      const owed = owing()
      const line = typeof owed === 'object' ? owed : undefined
      const stalled = clock.now() - Math.max(startedAt, this.#movedAt(line)) > timeoutMs
      if (!owed) done.resolve()
      else if (this.stopped) done.reject(closedError())
      else if (stalled || hopeless?.()) done.reject(this.outbox.trouble(line?.slot))
      else return false
      return this.#waiters.delete(isOver)
    }
    this.#waiters.add(isOver)
    void clock.until(isOver, Infinity, CHECK_MS)
    return done.promise
  }

  /** Behind a connection pooler only a question shows a failover. */
  #doubtPooled(covers: (slot: number) => boolean, unlessConfirmedAt: number): void {
    for (const receipt of this.receipts.ofTables) {
      const { slot, kept, confirmedAt } = receipt
      const isDue = kept.length > 0 && confirmedAt < unlessConfirmedAt && covers(slot)
      if (isDue && this.store.nodeOf(slot)?.pooled) this.#lineOf(slot).distrust(receipt)
    }
  }

  #receiptOf({ sender, slot, after, incarnation, serverId, sentAtMs }: Ticket): Receipt {
    const receipt = this.receipts.of(sender, slot)
    if (receipt.incarnation !== undefined) return receipt
    const current = this.store.nodeOf(slot)?.session
    const session = current?.serverId === serverId ? current : { serverId }
    return Object.assign(receipt, {
      incarnation,
      at: after,
      session,
      sentAtMs,
      usedAt: this.outbox.context.clock.now(),
    })
  }

  #lineOf(slot: number): WriteLine {
    if (!this.#lines.has(slot)) this.#lines.set(slot, new WriteLine(slot, this))
    return this.#lines.get(slot)!
  }

  #find(test: (line: WriteLine) => boolean): WriteLine | undefined {
    for (const line of this.#lines.values()) if (test(line)) return line
    return undefined
  }
}
