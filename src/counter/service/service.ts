import { Amounts } from '../../base/amounts.js'
import type { Timer } from '../../base/clock.js'
import type { PlainId } from '../../base/count.js'
import { MINUTE_MS } from '../../base/duration.js'
import { HotlaneError, messageOf } from '../../base/errors.js'
import type { Batch, CounterInfo } from '../../delivery/batch.js'
import type { BatchObserver } from '../../delivery/destination.js'
import type { Latencies } from '../../base/latencies.js'
import { tallyIn } from '../shared/commands.js'
import type { Event, Events } from '../../delivery/events.js'
import { Adopter } from '../../delivery/journal/adopter.js'
import { DELIVERED, type JournalContext } from '../../delivery/journal/context.js'
import { Journal } from '../../delivery/journal/journal.js'
import { Outbox } from '../../delivery/outbox.js'
import { ReplicaWait } from '../../delivery/replica-wait.js'
import { systemDisk } from '../../delivery/shared/disk.js'
import { type Folder, type Manifest, pathOf, storesOf } from '../../delivery/shared/folder.js'
import { SocketPresence } from '../../delivery/shared/presence.js'
import type { GiveUp } from '../../delivery/waiters.js'
import type { Service, ServiceContext } from '../../runtime/service/service.js'
import type { Thread } from '../../runtime/shared/contract.js'
import { OWNER_SEAT } from '../../runtime/shared/control.js'
import { isSqlName } from '../../sql/shared/target.js'
import { Arena } from '../shared/arena.js'
import type { Definition } from '../shared/definition.js'
import { DISOWNED, INCOMPLETE, PAGE_COST_BYTES } from '../shared/layout.js'
import type { CounterCalls, CounterMemory, DirectCalls, DistinctCalls, MeterCalls } from '../shared/protocol.js'
import type { CounterStats } from '../shared/types.js'
import type { CounterKeys } from '../stores/keys.js'
import type { CounterStore } from '../stores/store.js'
import { Activity } from './activity.js'
import { AllTimeBoards } from './all-time-boards.js'
import { afterDefinition, borrow } from './borrowing.js'
import { counterCalls } from './calls.js'
import { DirectService } from './direct-calls.js'
import { distinctCalls } from './distinct-calls.js'
import { Drain, type Observer } from './drain.js'
import { EntryLister } from './entries.js'
import { FilterSwitch } from './filter-switch.js'
import { CounterSource } from './journal-source.js'
import { type Kept, keptBy } from './kept.js'
import { meterCalls } from './meter-calls.js'
import { CounterReader } from './reader.js'
import { rankRetries } from './retry-ranks.js'
import { retire, Settling } from './settling/settling.js'
import { Shards } from './shards.js'
import { TotalKeys } from './total-keys.js'
import { type WriteObserver, Writes } from './writes.js'

const DRAIN_MS = 500
/** What kill -9 loses when the stripes are not backed by a file. */
const DRAIN_MS_WITH_JOURNAL = 100
/** The share of `maxPendingBytes` at which counts are sent without waiting for the interval. */
const EARLY_FLUSH = 1 / 4
/** While somebody waits for a flush, a long drain's counts leave this often, so that the store need not wait for its end. */
const PUSH_MS_IN_DRAIN = 10

/** Decides when counts move: it drains the stripes and flushes the outbox on time, and one last time at the end. */
export class CounterService implements Service {
  readonly calls: CounterCalls & DistinctCalls & MeterCalls & DirectCalls
  readonly totalKeys: TotalKeys
  readonly #context: ServiceContext
  readonly #store: CounterStore
  readonly #arena: Arena
  readonly #outbox: Outbox
  readonly #writes: Writes
  readonly #direct: DirectService
  readonly #drain: Drain
  readonly #filters: FilterSwitch
  readonly #journal: Journal | undefined
  readonly #adopter: Adopter | undefined
  readonly #replicas: ReplicaWait
  readonly #settling: Settling
  readonly #timers: Timer[]
  readonly #activity: Activity
  readonly #allTime: AllTimeBoards
  /** The flushes that wait for a drain. They share one timer, since thousands would leave the drain no time. */
  #flushesInDrain = 0
  #pushing: Timer | undefined
  #closing: Promise<void> | undefined

  constructor(
    context: ServiceContext,
    store: CounterStore,
    memory: CounterMemory,
    flushMs: number,
    observe: Observer,
    latencies?: Latencies,
  ) {
    const { clock, report } = (this.#context = context)
    this.#activity = new Activity(clock, latencies)
    const totals = { batches: 0, writes: 0, retries: 0, replays: 0, lostCounts: 0 }
    const define = async (counter: CounterInfo): Promise<void> =>
      this.#arena.definitions.amend(counter.index, await borrow(counter, store, memory.stores.sql, 'STORE_REJECTED'))
    const record = (event: Event, events: Events): void => this.#writes.resume(event, events)
    const delivery = { ...context, destination: store, totals, observer: this.#observer(), define, record }
    this.#store = store
    this.#arena = new Arena(memory.arena)
    this.#outbox = new Outbox(delivery, memory.writer)
    const observer = this.#writeObserver(observe)
    const writes = (this.#writes = new Writes(store, this.#outbox, observer))
    this.#drain = new Drain(this.#arena, this.#outbox, store.space, observe, new Shards(this.#outbox, writes))
    this.#direct = new DirectService(store, this.#arena, this.#drain, writes, observer)
    const { watchFlushes } = this.#activity
    const defined = (): readonly Definition[] => this.#arena.definitions.all()
    this.#filters = new FilterSwitch(this.#arena, store.sketches, clock, report)
    const reader = new CounterReader(store, this.#outbox)
    const lister = new EntryLister(this.#outbox.context, store, reader, defined)
    const allTime = (this.#allTime = new AllTimeBoards(store, this.#outbox, reader, lister))
    const calls = {
      ...counterCalls(store, this.#outbox, writes, this.#drain, () => this.#flush(), defined, {
        reader,
        lister,
        allTime,
      }),
      ...distinctCalls(store, this.#outbox, writes, this.#drain, this.#filters),
      ...meterCalls(store, this.#outbox, this.#writes, this.#drain),
    }
    this.calls = {
      ...afterDefinition(calls, (index) => this.#drain.counter(index), this.#outbox.parking),
      ...this.#direct.calls,
      watchFlushes,
      settled: (_, question) => this.#settling.settled(...question),
    }
    this.totalKeys = new TotalKeys(
      context,
      defined,
      async () => (await store.registry?.latest().catch(this.#reportBug)) ?? [],
    )
    if (memory.folder && store.journalStore) {
      const presence = new SocketPresence(memory.folder.root)
      const contextFor = (manifest: Manifest): JournalContext & { source: CounterSource } => {
        const destination = store.narrow?.(storesOf(manifest)) ?? store
        const source = new CounterSource(this.#arena, destination.space, this.#drain)
        // A journal never gains a store, so counts that need another could only wait for ever.
        const hasSql = storesOf(manifest).some(isSqlName)
        const define = (counter: CounterInfo): Promise<unknown> => borrow(counter, store, hasSql, 'COUNTS_LOST')
        return {
          ...delivery,
          destination,
          store: destination.journalStore!,
          source,
          disk: systemDisk,
          presence,
          retire: (writer) => retire(destination.registers ?? [], writer),
          define,
        }
      }
      const journalContext = contextFor(memory.folder.manifest)
      this.#journal = new Journal(journalContext, memory.folder, this.#outbox)
      this.#journalDrains(this.#journal, journalContext.source, memory.folder)
      this.#adopter = new Adopter(journalContext, memory.folder, contextFor)
    }
    if (store.refused) store.refused.around = this.#ranked.bind(this)
    this.#replicas = new ReplicaWait(this.#outbox, this.#journal, writes.written)
    this.#settling = new Settling(store.registers ?? [], {
      outbox: this.#outbox,
      writes,
      journal: this.#journal,
      adopter: this.#adopter,
      drain: () => this.drain(),
      flush: () => this.#flush(),
      wasDelivered: async (writer) => (await store.journalStore?.fateOf(writer, DELIVERED)) !== undefined,
      defined,
    })
    this.#outbox.ownRoutes()
    store.watch(() => {
      this.#direct.reconnected()
      this.#outbox.reconnected()
      this.#settling.tend()
    })
    this.#timers = [
      this.#atNextMinute(),
      clock.every(flushMs, () => void this.drain().then(this.#push).catch(report)),
      clock.every(this.#journal ? DRAIN_MS_WITH_JOURNAL : DRAIN_MS, () => this.wake()),
    ]
  }

  /** Resolves once all that any thread has counted is in the outbox. */
  drain(): Promise<void> {
    this.#direct.readLogs()
    return this.#drain.run()
  }

  async ready(): Promise<void> {
    const wanting = this.#arena.definitions.all().flatMap(({ borrow }, index) => (borrow === 'wanted' ? index : []))
    await Promise.all(wanting.map((index) => this.#outbox.parking.wait(this.#drain.counter(index))))
    await this.#store.ready?.(this.#arena.definitions.all())
    await this.#filters.check()
    await this.#settling.ready()
  }

  kept(): Kept {
    return keptBy(this.#arena.definitions.all(), this.#activity.recording)
  }

  async stats(): Promise<CounterStats> {
    await this.drain()
    const { lostCounts, ...totals } = this.#outbox.context.totals
    const outboxes = [this.#outbox, this.#adopter?.outbox].filter((outbox) => outbox !== undefined)
    const oldest = Math.min(...outboxes.map((outbox) => outbox.oldest()))
    const pages = this.#arena.pagesInUse
    return {
      pendingKeys: outboxes.reduce((keys, { backlog }) => keys + backlog.keys, 0),
      oldestPendingMs: Math.max(0, Math.ceil(this.#context.clock.now() - oldest)),
      lostCounts: lostCounts + (this.#store.refused?.lostCounts ?? 0),
      flush: { ...totals, pendingBytes: this.#outbox.backlog.bytes + pages * PAGE_COST_BYTES, pages },
      journal: {
        mode: this.#journal?.mode ?? 'off',
        bytes: this.#journal?.file.bytes ?? 0,
        adopted: this.#adopter?.adopted ?? 0,
      },
      ...this.#activity.byName(this.#arena.definitions.all(), outboxes),
    }
  }

  threadGone(thread: Thread): void {
    this.#direct.threadGone(thread)
    this.#arena.sealPagesOf(thread.seat)
    this.wake()
  }

  wake(): void {
    void this.#filters.check()
    this.#store.registry?.announce(this.#arena.definitions.all())
    this.#settling.tend()
    this.drain()
      .then(() => this.#outbox.backlog.bytes > this.#arena.limits.maxBytes * EARLY_FLUSH && this.#push())
      .catch(this.#context.report)
  }

  exit(timeoutMs: number, final: boolean): Promise<void> {
    const { clock } = this.#context
    const deadline = clock.now() + timeoutMs
    const bounded = (flush: Promise<void>): Promise<void> =>
      clock.within(flush, timeoutMs, () => this.#outbox.trouble())
    return this.#lastFlush(bounded, () => undefined).finally(async () => {
      const confirmed = await this.#replicas.atExit(deadline - clock.now())
      // Workers go on counting into a journal until the process is gone, and only its adopter will know how much.
      const mayGrow = !final || (this.#journal !== undefined && this.#arena.hasPagesBesides(OWNER_SEAT))
      if (confirmed && !mayGrow && this.#delivered) await this.#settling.end(deadline - clock.now())
    })
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close())
  }

  async #close(): Promise<void> {
    this.#direct.close()
    await this.#drain.end()
    try {
      await this.#lastFlush((flush) => flush, this.#outbox.whenStalled)
    } finally {
      for (const timer of this.#timers) timer.cancel()
      this.#allTime.close()
      this.#writes.stop()
      this.#settling.stop()
      this.#outbox.stop()
      const confirmed = await this.#replicas.confirm()
      await this.#adopter?.close()
      // An entry that stays needs the journal too, since its adopter is who deletes it.
      const ended = confirmed && this.#delivered && (await this.#settling.end(this.#context.timeoutMs))
      await this.#journal?.close(ended)
      this.#store.close()
    }
  }

  get #delivered(): boolean {
    return this.#outbox.backlog.keys === 0 && !this.#writes.restorer.owes
  }

  #observer(): BatchObserver {
    return {
      sending: (batch) => this.#allTime.sending(batch as Batch<CounterKeys>),
      sent: (batch, sentAt, result) => {
        this.#activity.sent(batch, sentAt, result)
        if (!(result instanceof HotlaneError)) this.#allTime.ended(batch as Batch<CounterKeys>)
      },
      abandoned: (batch) => this.#allTime.ended(batch as Batch<CounterKeys>),
      forgotten: () => this.#allTime.doubt(),
      applied: (batch, outcome) => this.#activity.applied(batch, outcome),
    }
  }

  #writeObserver(observe: Observer): WriteObserver {
    return {
      around: (commands) => this.#allTime.around(commands),
      answered: (command, effective) => {
        const { counter, id, action } = command
        this.#outbox.context.totals.writes++
        this.#activity.answered(command)
        // A duplicate event says nothing of how busy its id is.
        if (action.kind === 'incr' || (action.kind === 'once' && effective))
          observe(counter.definition.name, id, tallyIn(action) ?? action.by)
      },
      troubled: () => this.#arena.revokeClearances(),
    }
  }

  #journalDrains(journal: Journal, source: CounterSource, folder: Folder): void {
    let reported = false
    this.#drain.onDrained = (ordinals) => {
      journal.drained(source.mapped ? source.entriesOf(ordinals) : [])
      if (reported || [0, DISOWNED].includes(this.#arena.words[INCOMPLETE])) return
      reported = true
      const risk = 'until this process restarts, kill -9 would lose about 100 ms of counts'
      const message = `cannot reserve disk space for ${pathOf(folder, 'arena')}; ${risk}`
      this.#context.report(new HotlaneError('JOURNAL_FAILED', message))
    }
  }

  readonly #push = (): void => {
    this.#drain.shards.rotate(false)
    this.#writes.tidy()
    this.#outbox.push()
  }

  async #flush(): Promise<void> {
    await this.#flushOwn(this.#outbox.whenStalled)
    await this.#adopter?.flush(this.#context.timeoutMs)
    await this.#allTime.flush()
  }

  async #flushOwn(giveUp: GiveUp, hopeless?: () => boolean): Promise<void> {
    const earlierCalls = this.#outbox.parking.afterCallers()
    if (earlierCalls) await earlierCalls
    if (this.#flushesInDrain++ === 0)
      this.#pushing = this.#context.clock.every(PUSH_MS_IN_DRAIN, () => this.#outbox.push())
    await this.drain().finally(() => --this.#flushesInDrain === 0 && this.#pushing!.cancel())
    this.#drain.shards.rotate(true)
    const writes = this.#writes.flush(hopeless)
    // Awaited writes may leave counts for boards and history behind.
    if (writes) await Promise.all([this.#outbox.flush(giveUp), writes])
    await this.#outbox.flush(giveUp)
    await this.#writes.examined()
  }

  /** Rejects with COUNTS_LOST if something is neither in the store nor in the journal. */
  async #lastFlush(bounded: (flush: Promise<void>) => Promise<void>, giveUp: GiveUp): Promise<void> {
    await this.drain()
    const journaled = this.#journal?.sync().then(() => true, this.#reportBug)
    // What the journal has is safe, so it is not worth waiting for a store that is known to be away.
    const safe = (): boolean => this.#journal !== undefined && this.#journal.mode !== 'failed'
    const away: GiveUp = (owing, stalledMs) => {
      const hopeless = safe() && [...owing].every(({ partition }) => this.#store.outage(partition))
      return hopeless ? this.#outbox.trouble() : giveUp(owing, stalledMs)
    }
    try {
      await bounded(
        this.#flushOwn(away, () => safe() && this.#store.outage() !== undefined).then(() => this.#tryTheRest()),
      )
    } catch (error) {
      this.#reportBug(error)
      const { keys } = this.#outbox.backlog
      const pending = keys > 0 && !(await journaled)
      // No journal has awaited writes.
      const unrestored = this.#writes.restorer.unrestored()
      if (!pending && unrestored.length === 0) return
      const what = pending
        ? `the counts of ${keys} ${keys === 1 ? 'key' : 'keys'} never reached the store`
        : 'the store forgot awaited counts, and they could not be restored'
      const { counts, omitted } = new Amounts().add(unrestored).add(pending ? this.#outbox.amounts() : [])
      throw new HotlaneError('COUNTS_LOST', `${what}: ${messageOf(error)}`, { counts, omitted })
    }
  }

  /** Dead journals and refused amounts can wait for the next engine, so they get one try. */
  async #tryTheRest(): Promise<void> {
    await this.#adopter?.flush(0).catch(this.#reportBug)
    await this.#store.refused?.tryOnceMore()
    await this.#allTime.flush()
  }

  /** A retry of refused amounts changes totals outside any batch, and their all-time board must follow. */
  async #ranked<T>(name: string, ids: PlainId[], write: () => Promise<T>): Promise<T> {
    const index = this.#arena.definitions.all().findIndex((definition) => definition.name === name)
    const counter = index < 0 ? undefined : this.#drain.counter(index)
    if (!counter || counter.awaitsDefinition) return rankRetries(this.#store, this.#context.clock)(name, ids, write)
    const ranking = this.#allTime.begin(counter)
    try {
      await ranking?.ready
      return await write()
    } finally {
      ranking?.end(ids)
    }
  }

  /** For a failure that is expected and dealt with, unless it is none of hotlane's errors. */
  readonly #reportBug = (error: unknown): void => {
    if (!(error instanceof HotlaneError)) this.#context.report(error)
  }

  /** Draining on the edge is what lets `incr` do without a clock. A timer that fires early is set again. */
  #atNextMinute(): Timer {
    const { clock } = this.#context
    return clock.after(MINUTE_MS - (clock.date() % MINUTE_MS), () => {
      this.#timers[0] = this.#atNextMinute()
      this.wake()
    })
  }
}
