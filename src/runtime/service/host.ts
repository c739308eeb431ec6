import type { MessagePort } from 'node:worker_threads'
import type { Clock } from '../../base/clock.js'
import { fromPlain, HotlaneError, messageOf, type PlainError } from '../../base/errors.js'
import { Control, Exit } from '../shared/control.js'
import type { Directions, EngineCalls } from '../shared/protocol.js'
import { ErrorReporter } from './error-reporter.js'
import type { Service } from './service.js'
import type { Method, ThreadPort } from './thread-port.js'
import { ThreadRegistry } from './thread-registry.js'

/** What the host runs, once their stores are open. */
export interface Features<Stats> {
  /** By the name that their clients open. */
  services: Record<string, Service>
  /** Resolves once the engine's store answers. */
  ready(): Promise<void>
  stats(): Promise<Stats>
  /** Called once every service has closed. */
  close(): void
}

interface HostOptions {
  clock: Clock
  engineId: string
  control: SharedArrayBuffer
  /** To the creating thread. */
  port: MessagePort
  timeoutMs: number
  shutdownMs: number | undefined
  directions: () => Directions
}

/** The service thread's life: it starts the features, tells them of threads that come and go, and ends them. */
export class Host<Stats> implements EngineCalls<Stats> {
  readonly #options: HostOptions
  readonly #control: Control
  readonly #threads: ThreadRegistry
  readonly #errors: ErrorReporter
  readonly #methods = new Map<string, Method>()
  readonly #starting: Promise<Features<Stats>>
  #services: Service[] | undefined
  #startFailure = 'its services did not start in time'
  #closing: Promise<void> | undefined
  #exiting = false

  constructor(options: HostOptions, start: (report: (error: unknown) => void) => Promise<Features<Stats>>) {
    const { clock, engineId, control, port } = (this.#options = options)
    this.#control = new Control(control)
    this.#errors = new ErrorReporter(clock, () => this.#threads.all)
    const handler = { clock, methods: this.#methods, started: () => this.#started(), report: this.#errors.report }
    this.#threads = new ThreadRegistry(engineId, this.#control, port, handler, (thread) => this.#threadGone(thread))
    this.#register('engine', this)
    this.#starting = this.#start(start)
    void this.#control.listen(clock, () => this.#wake())
  }

  async ready(): Promise<void> {
    const features = await this.#started()
    await Promise.all([features.ready(), ...Object.values(features.services).map(async (service) => service.ready?.())])
  }

  async stats(): Promise<Stats & { threads: number }> {
    return { ...(await (await this.#started()).stats()), threads: this.#threads.all.length }
  }

  listen(thread: ThreadPort, listening: boolean): void {
    if (listening) this.#errors.listening.add(thread)
    else this.#errors.listening.delete(thread)
  }

  report(_: ThreadPort, error: PlainError): void {
    this.#errors.report(fromPlain(error))
  }

  directions(): Directions {
    return this.#options.directions()
  }

  async leave(thread: ThreadPort): Promise<void> {
    await this.#started()
    this.#threads.dismiss(thread)
    await thread.settled(1, this.#options.timeoutMs)
  }

  close(owner: ThreadPort): Promise<void> {
    this.#closing ??= this.#close(owner)
    return this.#closing
  }

  async #start(start: (report: (error: unknown) => void) => Promise<Features<Stats>>): Promise<Features<Stats>> {
    const features = await start((error) => {
      if (!this.#services) this.#startFailure = messageOf(error)
      this.#errors.report(error)
    })
    for (const [name, { calls }] of Object.entries(features.services)) this.#register(name, calls)
    this.#services = Object.values(features.services)
    this.#wake()
    return features
  }

  #started(timeoutMs: number = this.#options.timeoutMs): Promise<Features<Stats>> {
    if (this.#services) return this.#starting
    const late = (): Error => new HotlaneError('STORE_UNAVAILABLE', `no store: ${this.#startFailure}`)
    return this.#options.clock.within(this.#starting, timeoutMs, late)
  }

  #register(feature: string, calls: object): void {
    for (const name of methodsOf(calls)) {
      this.#methods.set(`${feature}.${name}`, (calls as Record<string, Method>)[name].bind(calls))
    }
  }

  #threadGone(thread: ThreadPort): void {
    this.#errors.listening.delete(thread)
    for (const service of this.#services ?? []) service.threadGone?.(thread)
  }

  #wake(): void {
    const { exit } = this.#control
    if (exit !== 0 && !this.#exiting) void this.#exit(exit)
    // Seats wait for the services: a freed seat is reused, and they must hear of its last occupant first.
    if (!this.#services) return
    this.#threads.check()
    for (const service of this.#services) service.wake?.()
  }

  async #exit(exit: Exit): Promise<void> {
    this.#exiting = true
    const deadline = this.#options.clock.now() + (this.#options.shutdownMs ?? 0)
    try {
      // The exit is told through shared memory, which overtakes the calls made before it.
      for (const thread of this.#threads.all) thread.receiveNow()
      const { services } = await this.#started(this.#options.shutdownMs).catch(neverStarted)
      const last = Object.values(services).map(async (service) =>
        service.exit?.(deadline - this.#options.clock.now(), exit === Exit.FINAL),
      )
      for (const result of await Promise.allSettled(last)) {
        if (result.status === 'rejected') this.#errors.report(result.reason)
      }
    } catch (error) {
      this.#errors.report(error)
    }
    this.#errors.release()
    for (const thread of this.#threads.all) thread.send()
    this.#exiting = false
    this.#control.finishExit()
  }

  async #close(owner: ThreadPort): Promise<void> {
    const features = await this.#started().catch(neverStarted)
    const results = await Promise.allSettled(Object.values(features.services).map((service) => service.close()))
    features.close()
    this.#errors.release()
    for (const thread of this.#threads.all) {
      await thread.settled(thread === owner ? 1 : 0, 100)
      thread.send()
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
