import { AsyncResource } from 'node:async_hooks'
import type { Clock, Timer } from '../../base/clock.js'
import { type HotlaneError, toHotlaneError } from '../../base/errors.js'
import { socketsWork } from '../../base/unfaked.js'
import { RedisClient } from '../../redis/client.js'
import { endpointOf, withTlsDefaults } from '../../redis/endpoint.js'
import type { Control } from '../shared/control.js'
import type { Directions } from '../shared/protocol.js'

/** What a store on an application thread is given. It is what the same store gets on the service thread. */
export interface StoreContext {
  clock: Clock
  prefix: string
  timeoutMs: number
  report: (error: unknown) => void
}

/** Runs `call` on this thread's own store, or else on the one behind the port. Calls start in the order of their making. */
export type Route<Store> = <T>(call: (store: Store) => Promise<T>) => Promise<T>

interface Context {
  clock: Clock
  control: Control
  report: (error: HotlaneError) => void
}

/** A client, and what was true of it when it was last looked at. */
interface Link {
  readonly client: RedisClient
  moves: number
  requests: number
}

/** A connection is closed after one to two such spans without a request. */
const IDLE_MS = 30_000

/**
 * An application thread's own clients, for the calls that it awaits. They connect on first use.
 *
 * A route leads through the port instead if there is no Redis, if a `module` target does not load on this thread, and
 * while a test fakes `process.nextTick`. So the service thread must be able to serve every call, on Redis too.
 */
export class DirectRedis {
  /** Whether any call has asked for a client. */
  used = false
  readonly #context: Context
  readonly #targets: { redis: boolean; lockNodes: number }
  readonly #ask: () => Promise<Directions>
  /** The calls that wait for the clients to be made. */
  #early: (() => void)[] | undefined = []
  /** In the order of the directions' targets. Empty if they could not be made. */
  #links: Link[] = []
  #storeContext: StoreContext | undefined
  #idleTimer: Timer | undefined
  #closed = false

  constructor(
    context: Context,
    targets: { redis: boolean; lockNodes: number } | undefined,
    ask: () => Promise<Directions>,
  ) {
    this.#context = context
    this.#targets = targets ?? { redis: false, lockNodes: 0 }
    this.#ask = ask
  }

  /** A route to the engine's Redis. `make` runs once, when the first call needs it. */
  toRedis<Store>(viaPort: Store, make: (context: StoreContext, redis: RedisClient) => Store): Route<Store> {
    return this.#route(0, Number(this.#targets.redis), viaPort, (context, [redis]) => make(context, redis))
  }

  /** A route to the lock nodes, which are the engine's Redis unless `locks.nodes` names others. */
  toLockNodes<Store>(viaPort: Store, make: (context: StoreContext, nodes: RedisClient[]) => Store): Route<Store> {
    const { redis, lockNodes } = this.#targets
    return this.#route(lockNodes > 0 ? Number(redis) : 0, lockNodes || Number(redis), viaPort, make)
  }

  /** Resolves once the calls that were made have ended, or have had their time. */
  async settled(): Promise<void> {
    const { clock } = this.#context
    await clock.until(() => !this.#early)
    const busy = (): boolean => this.#links.some(({ client }) => client.open > 0)
    const deadline = clock.now() + (this.#storeContext?.timeoutMs ?? 0)
    // Calls that share a script wait for the end of a turn, and one request may lead to another.
    for (let calm = 0; calm < 2 && clock.now() < deadline; calm = busy() ? 0 : calm + 1) {
      await (busy() ? clock.sleep(1) : clock.nextTurn())
    }
  }

  close(): void {
    this.#closed = true
    this.#idleTimer?.cancel()
    for (const { client } of this.#links) client.close()
  }

  #route<Store>(
    first: number,
    count: number,
    viaPort: Store,
    make: (context: StoreContext, clients: RedisClient[]) => Store,
  ): Route<Store> {
    let own: Store | undefined
    const pick = (): Store => {
      if (this.#links.length === 0) return viaPort
      for (let index = first; index < first + count; index++) this.#follow(index)
      return (own ??= make(
        this.#storeContext!,
        this.#links.slice(first, first + count).map(({ client }) => client),
      ))
    }
    return (call) => {
      if (count === 0 || !socketsWork()) return call(viaPort)
      if (!this.#early) return call(pick())
      if (!this.used) void this.#open()
      // Otherwise every loader would see the AsyncLocalStorage of the first caller, who may be another tenant.
      const start = AsyncResource.bind(async () => call(pick()))
      return new Promise((resolve) => this.#early!.push(() => resolve(start())))
    }
  }

  #follow(index: number): void {
    const link = this.#links[index]
    const moves = this.#context.control.movesOf(index)
    if (moves === link.moves) return
    link.moves = moves
    if (link.client.cluster) link.client.refresh()
    else if (!this.#closed) link.client.rest()
  }

  async #open(): Promise<void> {
    this.used = true
    const { clock, control } = this.#context
    try {
      const { prefix, timeoutMs, targets, tls } = await this.#ask()
      const loading = Promise.all(targets.map(({ target }) => endpointOf(target)))
      const endpoints = await clock.within(loading, timeoutMs, () => new Error('a module did not answer'))
      const report = (error: unknown): void => this.#context.report(toHotlaneError(error))
      this.#storeContext = { clock, prefix, timeoutMs, report }
      // The service thread reports outages.
      const context = { clock, timeoutMs, direct: true, report: () => {} }
      this.#links = targets.map(({ target, known }, index) => {
        const client = new RedisClient(target, withTlsDefaults(endpoints[index], tls), context, known)
        return { client, moves: control.movesOf(index), requests: 0 }
      })
      this.#idleTimer = clock.every(IDLE_MS, () => this.#restIdle()).unref()
      if (this.#closed) this.close()
    } catch {
      // The calls go through the port, and the service thread says what is wrong.
    }
    const early = this.#early!
    this.#early = undefined
    for (const start of early) start()
  }

  #restIdle(): void {
    for (const link of this.#links) {
      const { client } = link
      if (client.requests === link.requests && client.open === 0) client.rest()
      link.requests = client.requests
    }
  }
}
