import { invalid } from '../base/check.js'
import type { Clock, Timer } from '../base/clock.js'
import { closedError, hasCode, HotlaneError } from '../base/errors.js'
import { type Connection, Refusal } from './connection.js'
import { type Endpoint, endpointOf } from './endpoint.js'
import type { Request } from './script.js'
import { nameOf, type Target } from './shared/target.js'
import { hashSlot } from './slots.js'
import { type Listener, Subscription } from './subscription.js'
import { type Topology, topologyOf } from './topology.js'

export interface RedisContext {
  clock: Clock
  /** The default wait of `send`, and how long a node may owe a reply before it is dialled again. */
  timeoutMs: number
  /** Told of an outage, a refused subscription, a `module` that fails, and each setting that has no effect. */
  report: (error: unknown) => void
}

/** Refusals that pass by themselves. Redis gives them before it runs anything. */
const PASSING = new Set(['ASK', 'BUSY', 'CLUSTERDOWN', 'LOADING', 'MASTERDOWN', 'MOVED', 'READONLY', 'TRYAGAIN'])
const MAX_REDIRECTS = 5
const MAX_BACKOFF_MS = 50
const MAX_OPEN_BACKOFF_MS = 1000

/** True if a request that failed so was not applied, and is worth sending again. */
export function isPassing(error: unknown): boolean {
  return error instanceof Refusal ? PASSING.has(error.reason) : hasCode(error, 'STORE_UNAVAILABLE')
}

/** A server, a Sentinel set or a Cluster, addressed by slot. Outside a Cluster every key is in slot 0. */
export class RedisClient {
  readonly cluster: boolean
  /** Whether a request may name keys of one slot only: in a Cluster, or once an address has shown that it hides shards. */
  sharded: boolean
  closed = false
  /** The target, without credentials. */
  readonly name: string
  readonly target: Target
  readonly #endpoint: Endpoint
  readonly #context: RedisContext
  readonly #topology: Topology
  readonly #watchers = new Set<() => void>()
  readonly #subscriptions: Subscription[] = []
  #outageReported = false

  /**
   * Resolves without waiting for Redis. A `module` target that fails, as when its token service is down, is
   * reported and tried again, until `signal` aborts; that alone rejects, with CLOSED.
   */
  static async open(target: Target, context: RedisContext, signal?: AbortSignal): Promise<RedisClient> {
    const { clock, report } = context
    for (let tries = 0; !signal?.aborted; tries++) {
      const endpoint = await endpointOf(target).catch((error: unknown) => void report(error))
      if (endpoint && !signal?.aborted) {
        for (const { setting, effect, remedy } of endpoint.ignored) {
          report(invalid(nameOf(target), `${setting} is ignored: ${effect}; ${remedy}`))
        }
        return new RedisClient(target, endpoint, context)
      }
      await clock.sleep(clock.backoffMs(tries, MAX_OPEN_BACKOFF_MS))
    }
    throw closedError()
  }

  private constructor(target: Target, endpoint: Endpoint, context: RedisContext) {
    this.name = nameOf(target)
    this.target = target
    this.sharded = this.cluster = endpoint.seeds !== undefined
    this.#endpoint = endpoint
    this.#context = context
    this.#topology = topologyOf(endpoint, context, () => this.#changed())
  }

  /** The same target over connections of its own, so that neither client waits behind the other. */
  duplicate(): RedisClient {
    return new RedisClient(this.target, this.#endpoint, this.#context)
  }

  /** Whether every primary is connected and answers. */
  get connected(): boolean {
    const nodes = this.nodes()
    return nodes.length > 0 && nodes.every((node) => node.responsive)
  }

  slotOf(key: string): number {
    return this.sharded ? hashSlot(key) : 0
  }

  nodeOf(slot: number): Connection | undefined {
    return this.#topology.nodeOf(slot)
  }

  /** The primaries. Empty until a Cluster's slot map is known. */
  nodes(): Connection[] {
    return this.#topology.nodes()
  }

  /** Calls `watcher` whenever a node comes or goes, or slots move. */
  watch(watcher: () => void): void {
    this.#watchers.add(watcher)
  }

  /** Why the store cannot be reached, as far as is known. */
  unavailable(): HotlaneError {
    return this.#topology.failure() ?? new HotlaneError('STORE_UNAVAILABLE', `Redis at ${this.name} does not answer`)
  }

  /** Why a slot, or some slot, cannot be reached. Undefined while it can, and until that is known. */
  outage(slot?: number): HotlaneError | undefined {
    const node = slot === undefined ? undefined : this.nodeOf(slot)
    const down = (node ? [node] : this.nodes()).filter((each) => each.failure)
    // A connection that is cut and comes straight back is no outage.
    return node || down.length > 0 ? down.find((each) => each.setbacks > 1)?.failure : this.#topology.failure()
  }

  /** Resolves once every primary has answered. */
  async ready(): Promise<void> {
    const { clock, timeoutMs } = this.#context
    const deadline = clock.now() + timeoutMs
    if (!this.connected) await clock.until(() => this.connected || this.closed, timeoutMs, 2)
    if (!this.connected) throw this.closed ? closedError() : this.unavailable()
    // Any reply will do, even a refusal.
    const pings = this.nodes().map((node) => node.send({ args: ['ping'] }))
    const replies = await clock.within(Promise.allSettled(pings), deadline - clock.now() + 100, () =>
      this.unavailable(),
    )
    if (replies.some((reply) => reply.status === 'rejected' && !(reply.reason instanceof Refusal)))
      throw this.unavailable()
  }

  /** One try, following redirections. It waits for no connection, and fails as `Connection.send` does. */
  attempt(slot: number, request: Request): Promise<unknown> {
    const node = this.nodeOf(slot)
    if (!node) return Promise.reject(this.unavailable())
    if (this.cluster) return this.#follow(node, request, false, MAX_REDIRECTS)
    return this.sharded ? node.send(request) : node.send(request).catch(this.#noteShards)
  }

  /** Each slot's owner by a Cluster's last whole map. */
  map(): readonly (Connection | undefined)[] {
    return this.#topology.map()
  }

  /** Reads a Cluster's slot map soon, for a caller that has found it outdated. */
  refresh(): void {
    this.#topology.refresh()
  }

  /**
   * Tries until `timeoutMs` is up, for as long as it is certain that nothing was applied. Only a request
   * that is `repeatable` is sent again after a lost reply, and only one that is not can end in OUTCOME_UNKNOWN.
   * A request that is on its way over a slow link is waited for until its node has been silent for `timeoutMs`.
   */
  async send(
    slot: number,
    request: Request,
    { repeatable = false, timeoutMs = this.#context.timeoutMs }: { repeatable?: boolean; timeoutMs?: number } = {},
  ): Promise<unknown> {
    const { clock } = this.#context
    const deadline = clock.now() + timeoutMs
    for (let tries = 0; ; tries++) {
      try {
        return await this.#attemptUntil(deadline, slot, request, timeoutMs)
      } catch (error) {
        if (!isPassing(error) && !(repeatable && hasCode(error, 'OUTCOME_UNKNOWN'))) throw error
        if (this.closed) throw closedError()
        const pauseMs = clock.backoffMs(tries, MAX_BACKOFF_MS)
        if (clock.now() + pauseMs >= deadline) throw new HotlaneError('STORE_UNAVAILABLE', (error as Error).message)
        await clock.sleep(pauseMs)
      }
    }
  }

  /** Listens until `close`. */
  subscribe(channel: string, listener: Listener): void {
    const server = {
      clock: this.#context.clock,
      cluster: this.cluster,
      options: () => this.#endpoint.options(this.#topology.anyPlace()),
    }
    this.#subscriptions.push(new Subscription(server, channel, listener, this.#context.report))
  }

  close(): void {
    this.closed = true
    this.#topology.close()
    for (const subscription of this.#subscriptions) subscription.close()
  }

  #attemptUntil(deadline: number, slot: number, request: Request, timeoutMs: number): Promise<unknown> {
    const node = this.nodeOf(slot)
    const { clock } = this.#context
    const sentAt = clock.now()
    return new Promise((resolve, reject) => {
      const check = (): void => {
        const leftMs = node && node.heardAt > sentAt ? node.heardAt + timeoutMs - clock.now() : 0
        if (leftMs > 0) timer = clock.after(leftMs, check)
        else reject(new HotlaneError('OUTCOME_UNKNOWN', `Redis at ${this.name} did not answer in ${timeoutMs} ms`))
      }
      let timer: Timer = clock.after(deadline - sentAt, check)
      void this.attempt(slot, request)
        .then(resolve, reject)
        .then(() => timer.cancel())
    })
  }

  #follow(node: Connection, request: Request, asking: boolean, redirects: number): Promise<unknown> {
    return node.send(request, asking).catch((error: unknown) => {
      const follows = error instanceof Refusal && redirects > 0 && !(request.undeclared && error.reason === 'ASK')
      const next = follows ? this.#topology.redirect(error.reply, node) : undefined
      const asks = (error as Refusal).reason === 'ASK'
      if (!next || (request.pinned && !asks)) throw error
      return this.#follow(next, request, asks, redirects - 1)
    })
  }

  readonly #noteShards = (error: unknown): never => {
    if (error instanceof Refusal && error.reason === 'CROSSSLOT' && !this.sharded) {
      this.sharded = true
      this.#changed()
    }
    throw error
  }

  #changed(): void {
    const failure = this.outage()
    if (failure && !this.#outageReported) this.#context.report(failure)
    this.#outageReported = !this.connected && (this.#outageReported || failure !== undefined)
    for (const watcher of this.#watchers) watcher()
  }
}
