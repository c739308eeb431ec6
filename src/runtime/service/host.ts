import { setTimeout as sleep } from 'node:timers/promises'
import { backoffMs, within } from '../../base/deadline.js'
import { fromPlain, HotlaneError, messageOf, type PlainError } from '../../base/errors.js'
import { RedisClient } from '../../redis/client.js'
import { Alarm } from './error-reporter.js'
import { Control, Exit } from '../shared/control.js'
import type { ServiceData } from '../../engine/app/create.js'
import type { Service, ServiceContext, Thread } from '../shared/contract.js'
import { checkClusterPrefix, type Settings } from '../../engine/app/options.js'
import type { Stats } from '../../engine/shared/stats.js'
import { type Line, Switchboard } from './thread-registry.js'

export interface EngineCalls {
  ready(thread: Thread): Promise<void>
  stats(thread: Thread): Promise<Stats>
  listen(thread: Thread, listening: boolean): void
  report(thread: Thread, error: PlainError): void
  leave(thread: Thread): Promise<void>
  close(thread: Thread): Promise<void>
}

/** The features' services, by the name their clients open, and their share of `Stats`. */
export interface Features {
  services: Record<string, Service>
  stats(): Promise<Omit<Stats, 'connected' | 'threads'>>
}

type Method = (thread: Line, ...args: unknown[]) => unknown

/** The service thread's centre: it starts the features, routes calls to them, and ends them. */
export class Host implements EngineCalls {
  readonly #settings: Settings
  readonly #control: Control
  readonly #switchboard: Switchboard
  readonly #alarm = new Alarm(() => this.#switchboard.lines)
  readonly #methods = new Map<string, Method>()
  readonly #starting: Promise<Features>
  #services: Service[] | undefined
  #startFailure = 'its services did not start in time'
  #redis: RedisClient | undefined
  #closing: Promise<void> | undefined
  #exiting = false

  constructor(
    { settings, shared, port }: ServiceData,
    start: (context: ServiceContext) => Features | Promise<Features>,
  ) {
    this.#settings = settings
    this.#control = new Control(shared.control)
    const route = (line: Line, method: string, args: unknown[]): unknown => this.#route(line, method, args)
    const handler = { route, report: this.#alarm.report }
    this.#switchboard = new Switchboard(shared.id, this.#control, port, handler, (line) => this.#threadGone(line))
    this.#register('engine', this, ['ready', 'stats', 'listen', 'report', 'leave', 'close'])
    this.#starting = this.#start(start)
    void this.#control.listen(() => this.#wake())
  }

  async ready(): Promise<void> {
    const { services } = await this.#started()
    await Promise.all([this.#redis?.ready(), ...Object.values(services).map(async (service) => service.ready?.())])
  }

  async stats(): Promise<Stats> {
    const stats = await (await this.#started()).stats()
    return { connected: this.#redis?.connected ?? true, threads: this.#switchboard.lines.length, ...stats }
  }

  listen(line: Line, listening: boolean): void {
    if (listening) this.#alarm.listening.add(line)
    else this.#alarm.listening.delete(line)
  }

  report(_: Line, error: PlainError): void {
    this.#alarm.report(fromPlain(error))
  }

  async leave(line: Line): Promise<void> {
    await this.#started()
    this.#switchboard.dismiss(line)
    await line.settled(1, this.#settings.timeoutMs)
  }

  close(owner: Line): Promise<void> {
    this.#closing ??= this.#close(owner)
    return this.#closing
  }

  async #start(start: (context: ServiceContext) => Features | Promise<Features>): Promise<Features> {
    this.#redis = await this.#openRedis()
    const features = await start({ settings: this.#settings, redis: this.#redis, report: this.#alarm.report })
    for (const [name, { calls }] of Object.entries(features.services)) this.#register(name, calls, methodsOf(calls))
    this.#services = Object.values(features.services)
    this.#wake()
    return features
  }

  /** A `module` target may fail for a while, as when its token service is down. Counts wait in their stripes. */
  async #openRedis(): Promise<RedisClient | undefined> {
    const { redis: target, timeoutMs, prefix } = this.#settings
    for (let tries = 0; target; tries++) {
      const opened = await RedisClient.open(target, { timeoutMs, onError: this.#alarm.report }).catch(
        (error: unknown) => {
          this.#startFailure = messageOf(error)
          this.#alarm.report(error)
        },
      )
      if (opened?.cluster) checkClusterPrefix(prefix)
      if (opened) return opened
      await sleep(backoffMs(tries, 1000))
    }
    return undefined
  }

  #started(timeoutMs: number = this.#settings.timeoutMs): Promise<Features> {
    if (this.#services) return this.#starting
    return within(
      this.#starting,
      timeoutMs,
      () => new HotlaneError('STORE_UNAVAILABLE', `no store: ${this.#startFailure}`),
    )
  }

  #register(feature: string, calls: object, names: string[]): void {
    for (const name of names)
      this.#methods.set(`${feature}.${name}`, (calls as Record<string, Method>)[name].bind(calls))
  }

  #route(line: Line, name: string, args: unknown[]): unknown {
    const method = this.#methods.get(name)
    if (method) return method(line, ...args)
    return this.#started().then(() => this.#methods.get(name)!(line, ...args))
  }

  #threadGone(line: Line): void {
    this.#alarm.listening.delete(line)
    for (const service of this.#services ?? []) service.threadGone?.(line)
  }

  #wake(): void {
    const { exit } = this.#control
    if (exit !== 0 && !this.#exiting) void this.#exit(exit)
    // Seats wait for the services: a freed seat is reused, and they must hear of its last occupant first.
    if (!this.#services) return
    this.#switchboard.check()
    for (const service of this.#services) service.wake?.()
  }

  async #exit(exit: Exit): Promise<void> {
    this.#exiting = true
    const deadline = performance.now() + (this.#settings.shutdownMs ?? 0)
    try {
      const { services } = await this.#started(this.#settings.shutdownMs).catch(neverStarted)
      const last = Object.values(services).map(async (service) =>
        service.exit?.(deadline - performance.now(), exit === Exit.FINAL),
      )
      for (const result of await Promise.allSettled(last)) {
        if (result.status === 'rejected') this.#alarm.report(result.reason)
      }
    } catch (error) {
      this.#alarm.report(error)
    }
    for (const line of this.#switchboard.lines) line.send()
    this.#exiting = false
    this.#control.finishExit()
  }

  async #close(owner: Line): Promise<void> {
    const { services } = await this.#started().catch(neverStarted)
    const results = await Promise.allSettled(Object.values(services).map((service) => service.close()))
    this.#redis?.close()
    for (const line of this.#switchboard.lines) {
      await line.settled(line === owner ? 1 : 0, 100)
      line.send()
    }
    for (const result of results) if (result.status === 'rejected') throw result.reason
  }
}

function neverStarted(error: unknown): never {
  throw new HotlaneError('COUNTS_LOST', `whatever was counted never reached the store: ${messageOf(error)}`)
}

/** Calls may be a plain object or an instance of a class. */
function methodsOf(calls: object): string[] {
  const prototype = Object.getPrototypeOf(calls) as object
  if (prototype === Object.prototype) return Object.keys(calls)
  return Object.getOwnPropertyNames(prototype).filter((name) => name !== 'constructor')
}
