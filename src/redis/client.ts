import { invalid } from '../base/check.js'
import type { Clock, Timer } from '../base/clock.js'
import { type Deferred, deferred } from '../base/deferred.js'
import { closedError, hasCode, HotlaneError } from '../base/errors.js'
import { type Connection, Overdue, Refusal, type Terms } from './connection.js'
import { type Endpoint, endpointOf, type Place } from './endpoint.js'
import type { Request } from './script.js'
import { nameOf, type Target } from './shared/target.js'
import { hashSlot } from './slots.js'
import { type Listener, Subscription } from './subscription.js'
import { type Topology, topologyOf } from './topology.js'
import { LONGEST_STEP_MS } from './watchdog.js'

export interface RedisContext {
  clock: Clock
  /** The default wait of `send`, and how long a node may owe a reply before it is dialled again. */
  timeoutMs: number
  /** Told of an outage, a refused subscription, a `module` that fails, and each setting that has no effect. */
  report: (error: unknown) => void
  /** As a connection's. */
  direct?: boolean
  /** Watches every client that is made with this context. */
  onRedisChange?: (client: RedisClient) => void
}

/** How a request is sent. Its waits are counted in time that this thread ran, so a pause of its own costs it nothing. */
export interface Policy extends Terms {
  /** No try is later than this after the call, pauses included: what makes a repeat harmless may have expired. */
  repeatWithinMs?: number
  /**
   * For a caller that has a fallback, in place of `timeoutMs`. A node that is silent or failing is waited for once, for
   * this long. After that, and in an outage, such requests fail at once until the node answers again.
   */
  patienceMs?: number
  /**
   * Called just before each try, so its last call names the node and the `session` that answered. It may throw, or
   * return a promise: then nothing is sent, and it is asked again once that has resolved.
   */
  before?: (node: Connection) => Promise<unknown> | undefined
}

/** Refusals that pass by themselves. Redis gives them before it runs anything. */
const PASSING = new Set(['ASK', 'BUSY', 'CLUSTERDOWN', 'LOADING', 'MASTERDOWN', 'MOVED', 'READONLY', 'TRYAGAIN'])
const MAX_REDIRECTS = 5
const RETRY_MS = 25
/** The least that a request waits for an application thread's connection to open. */
const OPENING_MS = 1000
const ONCE: Policy = {}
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
  /** Requests that have not settled, and all that there ever were. */
  open = 0
  requests = 0
  /** The target, without credentials. */
  readonly name: string
  readonly target: Target
  readonly #endpoint: Endpoint
  readonly #context: RedisContext
  /** Undefined while the client rests. */
  #awake: Topology | undefined
  #known: Place[]
  /** What all requests that are to be retried wait for, so that they keep their order. */
  #pause: { over: Deferred<void>; timer: Timer } | undefined
  /** As a connection's `failingMs`, for slots that have no node. */
  readonly #nowhere = { failingMs: 0 }
  readonly #watchers = new Set<() => void>()
  readonly #subscriptions: Subscription[] = []
  /** The server that each primary last was. Without the right to INFO, each new connection passes for another. */
  readonly #servers = new WeakMap<Connection, string>()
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

  constructor(target: Target, endpoint: Endpoint, context: RedisContext, known: Place[] = []) {
    this.name = nameOf(target)
    this.target = target
    this.sharded = this.cluster = endpoint.seeds !== undefined
    this.#endpoint = endpoint
    this.#context = context
    this.#known = known
    if (!context.direct) this.#wake()
  }

  get #topology(): Topology {
    return this.#awake ?? this.#wake()
  }

  /** The same target over connections of its own, so that neither client waits behind the other. */
  duplicate(): RedisClient {
    return new RedisClient(this.target, this.#endpoint, this.#context, this.places())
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

  /** Names the primaries, so that it changes with every failover or restart. Undefined while one is being learnt of. */
  servers(): string | undefined {
    const names = this.nodes().map((node) => this.#servers.get(node))
    return this.#topology.strayed ? undefined : names.join()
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
    this.requests++
    if (!node) return Promise.reject(this.unavailable())
    return this.#try(node, request, ONCE, Infinity).catch((error: Error) => Promise.reject(this.#noteShards(error)))
  }

  /** Where a Cluster's primaries were last seen. */
  places(): Place[] {
    const places = this.#awake?.places()
    return places?.length ? places : this.#known
  }

  /** Each slot's owner by a Cluster's last whole map. */
  map(): readonly (Connection | undefined)[] {
    return this.#topology.map()
  }

  /** Reads a Cluster's slot map soon, for a caller that has found it outdated. */
  refresh(): void {
    this.#awake?.refresh()
  }

  /**
   * Tries until the policy's time is up, for as long as it is certain that a try does no harm. A request that is on its
   * way over a slow link is waited for until its node has been silent for that long.
   */
  async send(slot: number, request: Request, policy: Policy = ONCE): Promise<unknown> {
    const { clock, timeoutMs, direct } = this.#context
    const { repeatable, repeatWithinMs, patienceMs } = policy
    const hasty = patienceMs !== undefined
    const lastTryAt = repeatWithinMs === undefined ? Infinity : clock.now() + repeatWithinMs
    this.open++
    this.requests++
    try {
      for (let waitedMs = 0, failure: Error | undefined; ;) {
        const node = this.nodeOf(slot)
        const health = node ?? this.#nowhere
        const silentMs = node?.silentMs ?? 0
        if (hasty) waitedMs = Math.max(waitedMs, health.failingMs, silentMs)
        let limitMs = patienceMs ?? timeoutMs
        const session = node?.session
        if (session && !(hasty && silentMs >= limitMs)) {
          try {
            const reply = await this.#try(node, request, policy, hasty ? limitMs : silentMs + limitMs - waitedMs)
            node.failingMs = this.#nowhere.failingMs = 0
            return reply
          } catch (error) {
            const lost = hasCode(error, 'OUTCOME_UNKNOWN')
            if (!isPassing(error) && !(repeatable && lost)) throw this.#noteShards(error as Error)
            if (error instanceof Overdue) throw asUnavailable(error)
            if (lost && node.session !== session) waitedMs += Math.max(0, node.lastSilentMs - silentMs)
            failure = error as Error
          }
        } else {
          failure = node?.failure ?? failure
          if (direct && !node?.session && !this.outage(slot)) limitMs = Math.max(limitMs, OPENING_MS)
        }
        if (this.closed) throw closedError()
        health.failingMs = Math.max(health.failingMs, waitedMs)
        let over = waitedMs >= limitMs || (hasty && this.outage(slot) !== undefined)
        if (!over) {
          const pausedAt = clock.now()
          await this.#nextChance()
          waitedMs += Math.min(clock.now() - pausedAt, RETRY_MS + LONGEST_STEP_MS)
          over = clock.now() > lastTryAt
        }
        if (over) throw asUnavailable(failure ?? this.unavailable())
      }
    } finally {
      this.open--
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

  /** Closes the connections. The next request opens new ones. */
  rest(): void {
    this.#known = this.places()
    this.#awake?.close()
    this.#awake = undefined
  }

  close(): void {
    this.closed = true
    this.#awake?.close()
    for (const subscription of this.#subscriptions) subscription.close()
    this.#endPause()
  }

  #wake(): Topology {
    this.#awake = topologyOf(this.#endpoint, this.#context, this.#known, () => this.#changed())
    if (this.closed) this.#awake.close()
    return this.#awake
  }

  #try(
    node: Connection,
    request: Request,
    policy: Policy,
    untilMs: number,
    asking: boolean = false,
    redirects: number = MAX_REDIRECTS,
  ): Promise<unknown> {
    if (policy.before && !node.session) return Promise.reject(node.unavailable())
    const gate = policy.before?.(node)
    if (gate) return gate.then(() => this.#try(node, request, policy, untilMs, asking, redirects))
    const reply = node.send(request, asking, policy, untilMs)
    if (!this.cluster) return reply
    return reply.catch((error: unknown) => {
      const follows = error instanceof Refusal && redirects > 0 && !(request.undeclared && error.reason === 'ASK')
      const next = follows ? this.#topology.redirect(error.reply, node) : undefined
      const asks = (error as Refusal).reason === 'ASK'
      if (!next || (request.pinned && !asks)) throw error
      return this.#try(next, request, policy, untilMs, asks, redirects - 1)
    })
  }

  #nextChance(): Promise<void> {
    this.#pause ??= { over: deferred(), timer: this.#context.clock.after(RETRY_MS, () => this.#endPause()) }
    return this.#pause.over.promise
  }

  #endPause(): void {
    this.#pause?.timer.cancel()
    this.#pause?.over.resolve()
    this.#pause = undefined
  }

  #noteShards(error: Error): Error {
    if (error instanceof Refusal && error.reason === 'CROSSSLOT' && !this.sharded) {
      this.sharded = true
      this.#changed()
    }
    return error
  }

  #changed(): void {
    for (const node of this.nodes())
      if (node.session) this.#servers.set(node, node.session.serverId || String(node.session.startedAtMs))
    const failure = this.outage()
    if (failure && !this.#outageReported) this.#context.report(failure)
    this.#outageReported = !this.connected && (this.#outageReported || failure !== undefined)
    for (const watcher of this.#watchers) watcher()
    this.#context.onRedisChange?.(this)
    this.#endPause()
  }
}

/** An outage's own error is passed on, since a new one for each of thousands of calls would cost more than they do. */
function asUnavailable(error: Error): HotlaneError {
  return hasCode(error, 'STORE_UNAVAILABLE') ? error : new HotlaneError('STORE_UNAVAILABLE', error.message)
}
