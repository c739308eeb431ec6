import { mappedBuffer } from '../base/allocator.js'
import { checkBoolean, checkOptions } from '../base/check.js'
import { systemClock } from '../base/clock.js'
import { checkDuration, type Duration } from '../base/duration.js'
import { toHotlaneError } from '../base/errors.js'
import type { Cache } from '../cache/app/cache.js'
import type { CacheOptions } from '../cache/app/options.js'
import type { Meter, MeterOptions } from '../counter/shared/meter-types.js'
import type { Counter, CounterOptions, Distinct, DistinctOptions } from '../counter/shared/types.js'
import { allocateMemory } from '../engine/app/clients.js'
import { type Engine, ThreadEngine } from '../engine/app/engine.js'
import { HANDLE_VERSION } from '../engine/app/handle.js'
import { checkSettings, type EngineOptions } from '../engine/app/options.js'
import { startFeatures, type TestRig } from '../engine/service/features.js'
import type { HandleData } from '../engine/shared/handle.js'
import type { Settings } from '../engine/shared/settings.js'
import type { Limiter, LimiterOptions } from '../limiter/shared/types.js'
import { Control, OWNER_SEAT } from '../runtime/shared/control.js'
import { CallWatcher } from './call-watcher.js'
import { InlinePort } from './inline-port.js'
import { dateAdds } from './late-adds.js'
import { cacheStoreBehind, counterStoreBehind, limiterStoreBehind, Link, lockStoreBehind } from './outage.js'
import { MAX_STEPS, Timeline } from './timeline.js'
import { Trail } from './trail.js'

export interface TestEngine extends Engine {
  /** Moves the clock, and resolves once all that fell due has happened: flushes, expiry, renewals, timeouts. */
  advance(by: Duration): Promise<void>
  /** The engine's clock, in epoch milliseconds. */
  now(): number
  /** While false, every feature behaves as in an outage of its store. */
  setReachable(reachable: boolean): void
}

type Features = Awaited<ReturnType<typeof startFeatures>>

/** How far the clock moves at a time while the engine closes, which has waits of its own. */
const CLOSING_STEP_MS = 100

/**
 * The same engine on the embedded store, run in the calling thread. Its clock is `Date.now()`, faked or not, plus
 * what `advance` has added; deadlines never run backwards. Each `incr` is dated when it is made, and each call first
 * runs what fell due, so none needs a timer to fire. An idle one keeps no process alive.
 */
export function createTestEngine(options?: Pick<EngineOptions, 'flushInterval' | 'prefix' | 'timeout'>): TestEngine {
  const settings = checkSettings({
    ...checkOptions('createTestEngine', options, ['flushInterval', 'prefix', 'timeout']),
    core: 'ts',
  })
  const timeline = new Timeline()
  const id = systemClock.uniqueId()
  const { memory } = allocateMemory(settings, id, timeline.clock, mappedBuffer)
  // The embedded store stands in for both.
  memory.counter.stores = { redis: true, sql: true }
  const control = Control.allocate()
  return new InlineEngine(settings, timeline, {
    __brand: 'EngineHandle',
    version: HANDLE_VERSION,
    id,
    core: 'ts',
    control,
    memory,
    inline: true,
  })
}

class InlineEngine extends ThreadEngine implements TestEngine {
  readonly #timeline: Timeline
  readonly #trail: Trail
  readonly #calls: CallWatcher
  readonly #link: Link
  /** The same outage, on the counters' clock. */
  readonly #counterLink: Link
  #features: Features | undefined
  #advancing: Promise<unknown> = Promise.resolve()

  constructor(settings: Settings, timeline: Timeline, shared: HandleData) {
    const { clock } = timeline
    const trail = new Trail(clock, () => this.#drain())
    const port = new InlinePort(timeline, trail, new Control(shared.control))
    super(shared, OWNER_SEAT, port, clock)
    this.#timeline = timeline
    this.#trail = trail
    this.#calls = new CallWatcher(timeline)
    const context = { clock, prefix: settings.prefix, timeoutMs: settings.timeoutMs, report: this.#reportFailure }
    const link = (this.#link = new Link(clock, settings.timeoutMs))
    link.watch(() => link.failure && this.emit(link.failure))
    this.#counterLink = new Link(trail.clock, settings.timeoutMs)
    const rig: TestRig = {
      counterClock: trail.clock,
      counter: (store) => counterStoreBehind(this.#counterLink, store),
      cache: (store) => cacheStoreBehind(link, store),
      limiter: (store) => limiterStoreBehind(link, store),
      locks: (store) => lockStoreBehind(link, store),
    }
    void startFeatures(context, settings, shared.memory, rig).then((features) => {
      this.#features = features
      const calls = Object.entries(features.services).map(([name, service]) => [name, service.calls] as const)
      port.serve({ ...Object.fromEntries(calls), engine: engineCalls(features, link) }, this.#reportFailure)
    })
    this.#calls.watch(this, ['flush', 'settled', 'ready', 'hotKeys', 'stats', 'metrics', 'takeAll'])
    this.#calls.watchLocks(this.locks)
  }

  override counter(name: string, options?: CounterOptions): Counter {
    const counter = super.counter(name, options)
    if (this.#calls.watches(counter)) return counter
    dateAdds(counter, { timeline: this.#timeline, trail: this.#trail, report: this.#reportFailure })
    return this.#calls.watch(counter)
  }

  override distinct(name: string, options?: DistinctOptions): Distinct {
    return this.#calls.watch(super.distinct(name, options))
  }

  override meter<K extends string, S extends string, M extends string>(
    name: string,
    options?: MeterOptions<K, S, M>,
  ): Meter<K, S, M> {
    return this.#calls.watch(super.meter(name, options))
  }

  override cache<T>(name: string, options?: CacheOptions<T>): Cache<T> {
    return this.#calls.watch(super.cache(name, options))
  }

  override limiter(name: string, options?: LimiterOptions): Limiter {
    return this.#calls.watch(super.limiter(name, options))
  }

  now(): number {
    this.#timeline.catchUp()
    return this.clock.date()
  }

  setReachable(reachable: boolean): void {
    checkBoolean('reachable', reachable)
    this.#timeline.catchUp()
    this.#timeline.stir()
    this.#link.set(reachable)
    this.#trail.run(() => this.#counterLink.set(reachable))
  }

  async advance(by: Duration): Promise<void> {
    const ms = checkDuration('by', by, 0)
    const advanced = this.#advancing.then(() => this.#advance(ms))
    this.#advancing = advanced.catch(() => {})
    return advanced
  }

  protected override async end(): Promise<void> {
    // Adds that wait for their moment go in before the gate shuts.
    if (!this.#trail.tryLevel()) await this.#settle()
    this.control.markClosed()
    this.closeClients()
    let closed = false
    const closing = this.service.call('close').finally(() => (closed = true))
    closing.catch(() => {})
    for (await this.#settle(); !closed; await this.#settle()) this.#timeline.add(CLOSING_STEP_MS)
    this.port.close()
    this.#timeline.stop()
    return closing
  }

  /** In steps, so that whatever a timer resolves goes on at that timer's time. */
  async #advance(ms: number): Promise<void> {
    const timeline = this.#timeline
    timeline.catchUp()
    // Counts are hot from when they are drained.
    this.#trail.run(() => this.#drain())
    await this.#settle()
    for (let leftMs = ms, steps = 0; leftMs > 0; steps++) {
      const stepMs = steps < MAX_STEPS ? Math.min(Math.max(timeline.untilNextStepMs, 1), leftMs) : leftMs
      leftMs -= stepMs
      timeline.add(stepMs)
      await systemClock.nextTurn()
    }
    await this.#settle()
  }

  /** Nothing here does I/O, so whatever is under way has ended by the event loop's next turn, or waits for time. */
  async #settle(): Promise<void> {
    await new Promise<void>((resolve) => this.#trail.run(resolve))
    await systemClock.nextTurn()
  }

  #drain(): void {
    this.#features?.services.counter.wake?.()
  }

  readonly #reportFailure = (error: unknown): void => this.emit(toHotlaneError(error))
}

function engineCalls(features: Features, link: Link): object {
  return {
    ready: () => link.wait().then(() => features.ready()),
    stats: async () => ({ ...(await features.stats()), connected: !link.failure, threads: 1 }),
    async close() {
      const results = await Promise.allSettled(Object.values(features.services).map((service) => service.close()))
      features.close()
      for (const result of results) if (result.status === 'rejected') throw result.reason
    },
  }
}
