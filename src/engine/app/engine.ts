import { writeSync } from 'node:fs'
import { checkBoolean, checkChoice, checkInteger, checkOptions, invalid, show } from '../../base/check.js'
import { type Clock, systemClock } from '../../base/clock.js'
import { traceMethods, Tracer } from '../../base/diagnostics.js'
import { closedError, fromPlain, type HotlaneError, toPlain } from '../../base/errors.js'
import { Latencies } from '../../base/latencies.js'
import type { Cache } from '../../cache/app/cache.js'
import type { CacheOptions } from '../../cache/app/options.js'
import type { Meter, MeterOptions } from '../../counter/shared/meter-types.js'
import type {
  Counter,
  CounterOptions,
  Distinct,
  DistinctOptions,
  Refused,
  Settled,
  SettledOptions,
} from '../../counter/shared/types.js'
import { type HotCalls, type HotKey, MAX_HOT_KEYS } from '../../hot/shared/protocol.js'
import type { Decisions, Limiter, LimiterOptions, Take } from '../../limiter/shared/types.js'
import type { Locks } from '../../lock/app/client.js'
import { DirectRedis } from '../../runtime/app/direct-redis.js'
import type { Remote, ServicePort } from '../../runtime/app/service-port.js'
import { Control, OWNER_SEAT } from '../../runtime/shared/control.js'
import type { EngineCalls, ErrorNotice } from '../../runtime/shared/protocol.js'
import type { EngineHandle, HandleData } from '../shared/handle.js'
import type { Stats } from '../shared/stats.js'
import { type Clients, openClients } from './clients.js'
import { toPrometheus } from './metrics.js'

export interface Engine extends AsyncDisposable {
  readonly core: 'native' | 'ts'
  /** Survives structured cloning, so it fits in workerData or a task. */
  readonly handle: EngineHandle
  readonly locks: Locks
  /** Amounts that SQL rows refused, which are kept in the database. Empty without `sql`. */
  readonly refused: Refused
  /**
   * Cheap to call again, from any thread.
   * Without options, it takes the definition that the name has in this process, or else in Redis, less `expireAfter`.
   * `{}` asks for a plain counter. Other options than those that the name has in this process are refused.
   */
  counter(name: string, options?: CounterOptions): Counter
  /** How many different members each id has had, within about 1%. Cheap to call again, from any thread. */
  distinct(name: string, options?: DistinctOptions): Distinct
  /** Rows of the application's own usage table. Cheap to call again, from any thread. Needs `sql`, or the test engine. */
  meter<K extends string, S extends string = never, M extends string = never>(
    name: string,
    options: MeterOptions<K, S, M>,
  ): Meter<K, S, M>
  /** The definition that the name has in this process. */
  meter(name: string): Meter<string, string, string>
  /** Cheap to call again, from any thread. Without options it takes the name's existing definition. */
  cache<T>(name: string, options?: CacheOptions<T>): Cache<T>
  /** Cheap to call again, from any thread. Without options it takes the name's existing definition; other options are refused. */
  limiter(name: string, options?: LimiterOptions): Limiter
  /**
   * All or none: after a denial nothing stays charged, unless a crash or an outage cut the undoing short. That can only
   * withhold units. Hot ids are decided in memory, as by `take`.
   */
  takeAll(takes: readonly Take[]): Promise<Decisions>
  /** Resolves once the store answers. */
  ready(): Promise<void>
  /** Resolves once everything that any thread counted before the call is in the store. On rejection the counts stay pending. */
  flush(): Promise<void>
  /**
   * Whether the stores have all that any engine counted before that time, by counter or meter, journals included. It knows
   * every engine with this `prefix` that has opened one and reached the store, and cannot foresee adds that are backdated
   * later. An engine that died without a journal stays in `waitingFor`, since nobody can know what it held, until the
   * caller names it in `ignore`. It never turns true merely because time has passed.
   */
  settled(options: SettledOptions): Promise<Settled>
  /**
   * This process's busiest keys over the last five seconds, all threads together. `limit` is 10 unless given, 1,000 at
   * most. With `fleet`: summed over the engines that have `shareHotKeys`.
   */
  hotKeys(limit?: number, options?: { fleet?: boolean }): Promise<HotKey[]>
  /** Answers while the store is away. */
  stats(): Promise<Stats>
  /** The figures of `stats`, and histograms of latency, in Prometheus text format. */
  metrics(): Promise<string>
  /** Background trouble. With no listener it becomes a process warning, never a crash. */
  on(event: 'error', listener: (error: HotlaneError) => void): this
  off(event: 'error', listener: (error: HotlaneError) => void): this
  /** Flushes, releases locks and stops. In an attached thread it only detaches that thread. */
  close(): Promise<void>
}

/** The engine as one thread sees it. How it starts and ends is up to `createEngine` and `attachEngine`. */
export abstract class ThreadEngine implements Engine {
  readonly core: 'native' | 'ts'
  readonly handle: HandleData
  /** Not public: the adapters read it. */
  readonly clock: Clock
  protected readonly control: Control
  protected readonly port: ServicePort
  protected readonly direct: DirectRedis
  protected readonly service: Remote<EngineCalls<Stats>>
  protected readonly seat: number
  /** Set while the event loop will not turn again, so that a warning would never be printed. */
  protected exiting = false
  readonly #clients: Clients
  readonly #listeners = new Set<(error: HotlaneError) => void>()
  #open = true
  #closing: Promise<void> | undefined

  static {
    traceMethods(this.prototype, ['flush', 'ready'], () => new Tracer('engine'))
  }

  constructor(shared: HandleData, seat: number, port: ServicePort, clock: Clock = systemClock) {
    this.clock = clock
    this.core = shared.core
    this.handle = shared
    this.seat = seat
    this.control = new Control(shared.control)
    this.port = port
    this.service = port.open<EngineCalls<Stats>, ErrorNotice>('engine', ({ error, heard }) =>
      this.emit(fromPlain(error), heard),
    )
    const context = { clock, control: this.control, report: this.#report }
    const direct = (this.direct = new DirectRedis(context, shared.targets, () => this.service.call('directions')))
    this.#clients = openClients({ ...context, port, direct, seat, assertOpen: this.#assertOpen }, shared.memory)
  }

  get locks(): Locks {
    return this.#clients.locks.locks
  }

  get refused(): Refused {
    return this.#clients.counter.refused
  }

  cache<T>(name: string, options?: CacheOptions<T>): Cache<T> {
    return this.#clients.cache.cache(name, options)
  }

  counter(name: string, options?: CounterOptions): Counter {
    this.#assertOpen()
    return this.#clients.counter.counter(name, options)
  }

  distinct(name: string, options?: DistinctOptions): Distinct {
    this.#assertOpen()
    return this.#clients.counter.distinct(name, options)
  }

  meter<K extends string, S extends string, M extends string>(
    name: string,
    options?: MeterOptions<K, S, M>,
  ): Meter<K, S, M> {
    this.#assertOpen()
    return this.#clients.counter.meter(name, options) as Meter<K, S, M>
  }

  limiter(name: string, options?: LimiterOptions): Limiter {
    return this.#clients.limiter.limiter(name, options)
  }

  takeAll(takes: readonly Take[]): Promise<Decisions> {
    return this.#clients.limiter.takeAll(takes)
  }

  async flush(): Promise<void> {
    this.#assertOpen()
    return this.#clients.counter.flush()
  }

  async settled(options: SettledOptions): Promise<Settled> {
    this.#assertOpen()
    return this.#clients.counter.settled(options)
  }

  async ready(): Promise<void> {
    this.#assertOpen()
    return this.service.call('ready')
  }

  async hotKeys(limit: number = 10, options?: { fleet?: boolean }): Promise<HotKey[]> {
    this.#assertOpen()
    checkInteger('limit', limit, 1, MAX_HOT_KEYS)
    const { fleet = false } = checkOptions('hotKeys', options, ['fleet'])
    this.#clients.cache.reportHits()
    return this.port.open<HotCalls>('hot').call('top', limit, checkBoolean('fleet', fleet))
  }

  async stats(): Promise<Stats> {
    this.#assertOpen()
    this.#clients.cache.reportHits()
    return this.service.call('stats')
  }

  async metrics(): Promise<string> {
    return toPrometheus(await this.stats(), new Latencies(this.handle.memory.latencies, this.seat, this.clock))
  }

  on(event: 'error', listener: (error: HotlaneError) => void): this {
    checkChoice('event', event, ['error'])
    if (typeof listener !== 'function') throw invalid('listener', `expected a function, got ${show(listener)}`)
    this.#listeners.add(listener)
    return this.#listenersChanged()
  }

  off(event: 'error', listener: (error: HotlaneError) => void): this {
    checkChoice('event', event, ['error'])
    this.#listeners.delete(listener)
    return this.#listenersChanged()
  }

  close(): Promise<void> {
    this.#closing ??= this.#open ? this.end() : Promise.resolve()
    return this.#closing
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }

  /** Does the work of `close`, and calls `closeClients` before its first await. */
  protected abstract end(): Promise<void>

  /** For a thread whose event loop will not turn again. */
  protected handOver(): void {
    this.#clients.counter.handOver()
  }

  protected closeClients(): void {
    if (!this.#open) return
    this.#open = false
    for (const client of Object.values(this.#clients)) client.close()
  }

  protected emit(error: HotlaneError, heardElsewhere: boolean = false): void {
    if (this.exiting) printNow(error)
    else if (this.#listeners.size === 0 && !heardElsewhere)
      process.emitWarning(Object.assign(error, { detail: stackOfCause(error) }))
    for (const listener of this.#listeners) {
      try {
        listener(error)
      } catch (thrown) {
        // The application's own failure, as from any emitter; but the replies behind this notice must still arrive.
        systemClock.endOfTick(() => {
          throw thrown
        })
      }
    }
  }

  /** An attached thread with no listener of its own passes its errors on to one that may have. */
  readonly #report = (error: HotlaneError): void => {
    if (this.seat === OWNER_SEAT || this.#listeners.size > 0) this.emit(error)
    else this.service.tell('report', toPlain(error))
  }

  #listenersChanged(): this {
    if (this.seat !== OWNER_SEAT) this.service.tell('listen', this.#listeners.size > 0)
    return this
  }

  readonly #assertOpen = (): void => {
    if (!this.#open || this.control.closed) throw closedError()
  }
}

/** What is only printed has no `cause` to look into. */
function stackOfCause({ cause }: HotlaneError): string | undefined {
  return cause instanceof Error ? cause.stack : undefined
}

function printNow(error: HotlaneError): void {
  const stack = stackOfCause(error)
  try {
    writeSync(2, `hotlane: ${error.code}: ${error.message}\n${stack ? `${stack}\n` : ''}`)
  } catch {
    // stderr is closed or full, and throwing here would change the exit status.
  }
}
