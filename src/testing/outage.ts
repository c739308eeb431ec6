// The embedded stores, behind a link that a test can cut. Each then fails in the ways that its Redis twin does.
import { types } from 'node:util'
import type { Clock } from '../base/clock.js'
import { HotlaneError } from '../base/errors.js'
import type { CacheStore, StoreListener } from '../cache/stores/store.js'
import type { CounterStore } from '../counter/stores/store.js'
import type { Node } from '../delivery/destination.js'
import type { LimiterStore } from '../limiter/stores/store.js'
import type { LockNode, LockStore, VoteRequest } from '../lock/stores/store.js'

export class Link implements Node {
  session: Node['session'] = { serverId: 'memory' }
  /** Set while it is cut. */
  failure: HotlaneError | undefined
  readonly clock: Clock
  readonly #timeoutMs: number
  readonly #watchers = new Set<() => void>()

  constructor(clock: Clock, timeoutMs: number) {
    this.clock = clock
    this.#timeoutMs = timeoutMs
  }

  set(reachable: boolean): void {
    if (reachable === !this.failure) return
    const message = 'the store is unreachable, by setReachable(false)'
    this.failure = reachable ? undefined : new HotlaneError('STORE_UNAVAILABLE', message)
    this.session = reachable ? { serverId: 'memory' } : undefined
    for (const watcher of this.#watchers) watcher()
  }

  watch(watcher: () => void): void {
    this.#watchers.add(watcher)
  }

  /** Resolves once the link is back, or rejects after the engine's `timeout`. */
  async wait(): Promise<void> {
    const { failure } = this
    if (!failure) return
    let wake!: () => void
    const back = new Promise<void>((resolve) => this.watch((wake = resolve)))
    await this.clock.within(back, this.#timeoutMs, () => failure).finally(() => this.#watchers.delete(wake))
  }

  /** Puts each async method of a store behind the link. While that is cut, a call fails at once unless it `waits`. */
  guard(store: object, waits: (method: string, args: unknown[]) => boolean): void {
    const methods = store as Record<string, (...args: unknown[]) => Promise<unknown>>
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(Object.getPrototypeOf(store)))) {
      if (!types.isAsyncFunction(value)) continue
      const method = methods[name].bind(store)
      methods[name] = (...args) => {
        if (!this.failure) return method(...args)
        return waits(name, args) ? this.wait().then(() => method(...args)) : Promise.reject(this.failure)
      }
    }
  }
}

export function counterStoreBehind(link: Link, store: CounterStore): CounterStore {
  // Delivery does its own retrying, and every other call waits for the store.
  link.guard(store, (method) => !['apply', 'write', 'readMarker'].includes(method))
  link.guard(store.sketches, (method) => method === 'count')
  const reach: Partial<CounterStore> = {
    nodeOf: () => link,
    watch: (watcher) => link.watch(watcher),
    outage: () => link.failure,
    // A calendar needs no store once it is known.
    calendarOf: async ({ calendar }) => calendar,
  }
  return Object.assign(store, reach)
}

export function cacheStoreBehind(link: Link, store: CacheStore): CacheStore {
  const waits = (method: string, args: unknown[]): boolean =>
    method === 'write' || method === 'retire' || (method === 'keepGeneration' && args[3] === true)
  link.guard(store, waits)
  const open = store.open.bind(store)
  return Object.assign(store, {
    outage: () => link.failure,
    open(listener: StoreListener) {
      open(listener)
      link.watch(() => link.failure ?? listener.doubt())
    },
  })
}

export function limiterStoreBehind(link: Link, store: LimiterStore): LimiterStore {
  return {
    apply(job) {
      const { failure } = link
      if (failure) link.clock.endOfTick(() => job.done(failure))
      else store.apply(job)
    },
  }
}

export function lockStoreBehind(link: Link, store: LockStore): LockStore {
  const [behind] = store.nodes
  const owed: VoteRequest[] = []
  link.watch(() => link.failure ?? owed.splice(0).forEach((release) => behind.send(release, () => {})))
  const node: LockNode = {
    get votes() {
      return !link.failure
    },
    busy: false,
    obstacle: () => link.failure,
    dataIn: (key) => behind.dataIn(key),
    send(request, answer) {
      const { failure } = link
      if (!failure) return behind.send(request, answer)
      if (request.op === 'release') owed.push(request)
      link.clock.inNextTurn(() => answer(failure))
    },
  }
  return Object.assign(store, { nodes: [node] })
}
