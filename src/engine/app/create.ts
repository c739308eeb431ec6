import { isMainThread, MessageChannel, Worker } from 'node:worker_threads'
import { checkText } from '../../base/check.js'
import { systemClock } from '../../base/clock.js'
import { HotlaneError, messageOf } from '../../base/errors.js'
import { MIB } from '../../base/heap.js'
import { ServicePort } from '../../runtime/app/service-port.js'
import { onShutdown } from '../../runtime/app/shutdown.js'
import { Control, type Exit, OWNER_SEAT } from '../../runtime/shared/control.js'
import type { HandleData } from '../shared/handle.js'
import { networkDefaultsFor } from '../shared/network-defaults.js'
import type { ServiceData, Settings } from '../shared/settings.js'
import { allocateMemory } from './clients.js'
import { type Engine, ThreadEngine } from './engine.js'
import { announce, HANDLE_VERSION, withdraw } from './handle.js'
import { findEngine, listEngine } from './open-engines.js'
import { checkSettings, type EngineOptions } from './options.js'
import { type Launch, serviceLaunch } from './service-launch.js'

/** How much longer than `shutdown.timeout` the service thread has to say what it could not do. */
const EXIT_GRACE_MS = 500

/** Starts an engine. Returns at once: counting works before the store is connected. */
export function createEngine(options?: EngineOptions): Engine {
  const settings = checkSettings(options)
  const name = options?.name === undefined ? undefined : checkText('name', options.name, 256)
  const open = name === undefined ? undefined : findEngine(name, settings)
  if (open) return open
  const launch = serviceLaunch()
  const id = systemClock.uniqueId()
  const { memory, release } = allocateMemory(settings, id)
  const shared: HandleData = {
    __brand: 'EngineHandle',
    version: HANDLE_VERSION,
    id,
    core: memory.counter.arena.native ? 'native' : 'ts',
    control: Control.allocate(),
    memory,
    targets: { redis: settings.redis !== undefined, lockNodes: settings.locks.nodes?.length ?? 0 },
  }
  return new OwnedEngine(name, launch, settings, shared, release)
}

/** An error that ends a thread arrives without its class. A `module` target is the only code there that is not ours. */
function blameFor(error: unknown, { redis, sql, locks }: Settings): string {
  if (error instanceof Error && error.name === 'HotlaneError') return ''
  if ((error as NodeJS.ErrnoException | null)?.code === 'ERR_WORKER_OUT_OF_MEMORY') return ' (see --max-old-space-size)'
  const foreign = [redis, sql, ...(locks.nodes ?? [])].some((target) => target?.kind === 'module')
  return ` (a bug in hotlane${foreign ? ' or in a `module` target' : ''}; the stack is in this error's cause)`
}

/** The engine on the thread that created it, which also owns the service thread. */
class OwnedEngine extends ThreadEngine {
  readonly #worker: Worker
  readonly #unhook: (() => void) | undefined
  readonly #unlist: () => void
  #stopped = false

  constructor(name: string | undefined, launch: Launch, settings: Settings, shared: HandleData, release: () => void) {
    // The worker's `exit` event follows a lost port, and knows the reason.
    super(shared, OWNER_SEAT, new ServicePort(systemClock, new Control(shared.control), () => this.#worker.ref()))
    const { port1, port2: port } = new MessageChannel()
    const network = networkDefaultsFor([settings.redis, ...(settings.locks.nodes ?? [])], settings.sql)
    const workerData: ServiceData = { settings, shared, port, network }
    // The main thread's limits are the default already.
    const resourceLimits = isMainThread ? undefined : { maxOldGenerationSizeMb: settings.heapBytes / MIB }
    this.#worker = new Worker(launch.file, {
      name: 'hotlane',
      workerData,
      resourceLimits,
      transferList: [port],
      env: launch.env,
      execArgv: launch.execArgv,
    })
    this.#worker.on('error', (error) => this.#died(`${messageOf(error)}${blameFor(error, settings)}`, { cause: error }))
    this.#worker.on('exit', (status) => this.#died(`it exited with status ${status}`))
    this.#worker.on('exit', release)
    this.#worker.unref()
    this.port.connect(port1)
    const { shutdownMs } = settings
    if (shutdownMs !== undefined) this.#unhook = onShutdown((exit) => this.#exit(exit, shutdownMs))
    announce(shared)
    this.#unlist = listEngine(this, name, settings)
  }

  protected override async end(): Promise<void> {
    this.#refuseCalls()
    try {
      if (this.direct.used) await this.direct.settled()
      await this.service.call('close')
    } finally {
      this.#stop()
      await this.#worker.terminate()
    }
  }

  #exit(exit: Exit, timeoutMs: number): void {
    this.handOver()
    this.port.send()
    const done = this.control.awaitExit(exit, timeoutMs + EXIT_GRACE_MS)
    this.exiting = true
    this.port.receiveNow()
    if (!done)
      this.emit(new HotlaneError('COUNTS_LOST', `the last flush did not end in ${timeoutMs} ms; counts may be lost`))
    this.exiting = false
  }

  #died(reason: string, options?: ErrorOptions): void {
    if (this.#stopped) return
    const loss = 'pending counts are lost, unless a journal has them'
    const message = `the engine closed because its service thread died: ${reason}; ${loss}`
    const error = new HotlaneError('CLOSED', message, options)
    this.#refuseCalls()
    this.#stop(error)
    this.emit(error)
  }

  #refuseCalls(): void {
    this.control.markClosed()
    withdraw(this.handle)
    this.#unlist()
    this.closeClients()
  }

  #stop(reason?: HotlaneError): void {
    if (!this.#stopped) this.#unhook?.()
    this.#stopped = true
    this.port.close(reason)
    this.direct.close()
  }
}
