import { within } from '../../base/deadline.js'
import type { Service, ServiceContext, Thread } from '../../runtime/shared/contract.js'
import { HotlaneError, messageOf } from '../../base/errors.js'
import { MINUTE_MS } from '../../base/duration.js'
import { CounterCalls, type Desk, type Observer } from './calls.js'
import { Commands } from '../../delivery/commands.js'
import type { Definition } from '../shared/definition.js'
import { Adopter } from '../../delivery/journal/adopter.js'
import { Journal } from '../../delivery/journal/journal.js'
import { CounterKeys, Keyspace } from '../stores/keys.js'
import { MemoryStore } from '../stores/memory/store.js'
import { type Depot, Outbox } from '../../delivery/outbox.js'
import type { Impatience } from '../../delivery/waiters.js'
import { RedisStore } from '../stores/redis/store.js'
import { Registry } from '../stores/redis/registry.js'
import type { CounterMemory } from '../app/setup.js'
import { Arena } from '../shared/arena.js'
import { Definitions } from '../shared/definitions.js'
import { Drain } from './drain.js'
import { PAGE_COST_BYTES } from '../shared/layout.js'
import { TotalKeys } from './total-keys.js'
import type { CounterStats } from '../shared/types.js'
import { Zones } from '../stores/redis/zones.js'

const DRAIN_MS = 500
/** What kill -9 loses when the stripes are not backed by a file. */
const DRAIN_MS_WITH_JOURNAL = 100
/** The share of `maxPendingBytes` at which counts are sent without waiting for the interval. */
const EARLY_FLUSH = 1 / 4

/** The counters on the service thread: drain the stripes into the outbox, journal it, and flush it on time. */
export class CounterService implements Service, Desk {
  readonly depot: Depot
  readonly outbox: Outbox
  readonly commands: Commands
  readonly calls: CounterCalls
  readonly observe: Observer
  readonly totalKeys: TotalKeys
  readonly #report: (error: unknown) => void
  readonly #registry: Registry | undefined
  readonly #arena: Arena
  readonly #definitions: Definitions
  readonly #counters: CounterKeys[] = []
  readonly #drain: Drain
  readonly #maxBytes: number
  readonly #journal: Journal | undefined
  readonly #adopter: Adopter | undefined
  readonly #timers: NodeJS.Timeout[]
  #closing: Promise<void> | undefined

  constructor({ settings, redis, report }: ServiceContext, memory: CounterMemory, observe: Observer) {
    const store = redis ? new RedisStore(redis) : new MemoryStore()
    const space = new Keyspace(settings.prefix, redis?.cluster ?? false)
    const totals = { batches: 0, writes: 0, retries: 0, replays: 0, lostCounts: 0 }
    this.depot = { store, space, zones: new Zones(store, report), timeoutMs: settings.timeoutMs, report, totals }
    this.outbox = new Outbox(this.depot, memory.writer)
    this.outbox.onRelief = () => this.#publishBacklog()
    this.commands = new Commands(this.depot, this.outbox)
    this.observe = observe
    this.calls = new CounterCalls(this)
    this.#maxBytes = settings.maxPendingBytes
    this.#arena = new Arena(memory.arena)
    this.#definitions = new Definitions(this.#arena)
    this.#report = report
    const defined = (): readonly Definition[] => this.#definitions.all()
    this.#registry = redis && new Registry(redis, space, defined, report)
    this.totalKeys = new TotalKeys(settings.prefix, defined, async () => (await this.#registry?.latest()) ?? [])
    if (memory.folder) this.#journal = new Journal(memory.folder, this, { arena: this.#arena })
    if (memory.folder) this.#adopter = new Adopter(memory.folder, this.depot)
    this.#drain = new Drain(this.#arena, {
      count: (index, id, minute, delta) => {
        const counter = this.counter(index)
        this.outbox.count(counter, id, minute, delta)
        observe(counter.definition.name, id, delta)
      },
      taken: (ordinals) => {
        this.#journal?.drained(ordinals)
        this.#publishBacklog()
      },
    })
    store.watch(() => this.outbox.reconnected())
    this.#timers = [
      this.#atNextMinute(),
      setInterval(
        () =>
          void this.drain()
            .then(() => this.outbox.push())
            .catch(report),
        settings.flushIntervalMs,
      ),
      setInterval(() => this.wake(), this.#journal ? DRAIN_MS_WITH_JOURNAL : DRAIN_MS),
    ]
  }

  counter(index: number): CounterKeys {
    return (this.#counters[index] ??= new CounterKeys(this.#definitions.all()[index], index, this.depot.space))
  }

  drain(): Promise<void> {
    return this.#drain.run()
  }

  async flush(): Promise<void> {
    await this.#flushOwn(this.outbox.whenStalled)
    await this.#adopter?.flush(this.depot.timeoutMs)
  }

  assertRoom(): void {
    if (this.outbox.backlog.bytes < this.#maxBytes) return
    throw new HotlaneError('FULL', `pending counts and events have reached maxPendingBytes (${this.#maxBytes})`)
  }

  async stats(): Promise<CounterStats> {
    await this.drain()
    const { lostCounts, ...totals } = this.depot.totals
    const outboxes = [this.outbox, this.#adopter?.outbox].filter((outbox) => outbox !== undefined)
    const pages = this.#arena.pagesInUse
    return {
      pendingKeys: outboxes.reduce((keys, { backlog }) => keys + backlog.keys, 0),
      oldestPendingMs: Math.max(0, ...outboxes.map((outbox) => Math.ceil(performance.now() - outbox.oldest()))),
      lostCounts,
      flush: { ...totals, pendingBytes: this.outbox.backlog.bytes + pages * PAGE_COST_BYTES, pages },
      journal: {
        mode: this.#journal?.mode ?? 'off',
        bytes: this.#journal?.bytes ?? 0,
        adopted: this.#adopter?.adopted ?? 0,
      },
    }
  }

  threadGone({ seat }: Thread): void {
    this.#arena.sealPagesOf(seat)
    this.wake()
  }

  wake(): void {
    this.#registry?.announce()
    this.drain()
      .then(() => this.outbox.backlog.bytes > this.#maxBytes * EARLY_FLUSH && this.outbox.push())
      .catch(this.#report)
  }

  async exit(timeoutMs: number): Promise<void> {
    const late = (): Error => this.outbox.trouble()
    await this.#lastFlush(
      (flush) => within(flush, timeoutMs, late),
      () => undefined,
    )
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close())
  }

  async #close(): Promise<void> {
    await this.#drain.end()
    try {
      await this.#lastFlush((flush) => flush, this.outbox.whenStalled)
    } finally {
      for (const timer of this.#timers) clearTimeout(timer)
      this.#registry?.close()
      this.commands.abandon()
      this.outbox.stop()
      await this.#adopter?.close()
      await this.#journal?.close(this.outbox.backlog.keys === 0)
      this.depot.store.close()
    }
  }

  async #flushOwn(impatience: Impatience): Promise<void> {
    await this.drain()
    const { followUps } = this.commands
    await this.outbox.flush(impatience)
    // Commands that were under way have added to leaderboards.
    if (this.commands.followUps !== followUps) await this.outbox.flush(impatience)
  }

  /** Rejects with COUNTS_LOST if something is neither in the store nor in the journal. */
  async #lastFlush(bounded: (flush: Promise<void>) => Promise<void>, impatience: Impatience): Promise<void> {
    const { store } = this.depot
    await this.drain()
    const journaled =
      this.#journal?.sync().then(
        () => true,
        (error: unknown) => {
          this.#reportBug(error)
          return false
        },
      ) ?? Promise.resolve(false)
    // What the journal has is safe, so it is not worth waiting for a store that is known to be away.
    const safe = (): boolean => this.#journal !== undefined && this.#journal.mode !== 'failed'
    const away: Impatience = (owing, stalledMs) => {
      const hopeless = safe() && [...owing].every(({ slot }) => store.outage(slot))
      return hopeless ? this.outbox.trouble() : impatience(owing, stalledMs)
    }
    try {
      // Dead journals can wait for the next engine, so they get one try.
      await bounded(this.#flushOwn(away).then(() => this.#adopter?.flush(0).catch(this.#reportBug)))
    } catch (error) {
      this.#reportBug(error)
      const { keys } = this.outbox.backlog
      if (keys === 0 || (await journaled)) return
      throw new HotlaneError(
        'COUNTS_LOST',
        `the counts of ${keys} ${keys === 1 ? 'key' : 'keys'} never reached the store: ${messageOf(error)}`,
      )
    }
  }

  /** For a failure that is expected and dealt with, unless it is none of hotlane's errors. */
  readonly #reportBug = (error: unknown): void => {
    if (!(error instanceof HotlaneError)) this.#report(error)
  }

  #publishBacklog(): void {
    this.#arena.backlogBytes = this.outbox.backlog.bytes
  }

  /** Draining on the edge is what lets `incr` do without a clock. A timer that fires early is set again. */
  #atNextMinute(): NodeJS.Timeout {
    return setTimeout(
      () => {
        this.#timers[0] = this.#atNextMinute()
        this.wake()
      },
      MINUTE_MS - (Date.now() % MINUTE_MS),
    )
  }
}
