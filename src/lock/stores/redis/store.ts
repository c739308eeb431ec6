import { setTimeout as sleep } from 'node:timers/promises'
import { invalid, show } from '../../../base/check.js'
import { systemClock } from '../../../base/clock.js'
import { endpointOf } from '../../../redis/endpoint.js'
import { backoffMs } from '../../../base/deadline.js'
import { deferred } from '../../../base/deferred.js'
import { HotlaneError } from '../../../base/errors.js'
import { RedisClient } from '../../../redis/client.js'
import type { Connection, Session } from '../../../redis/connection.js'
import { checkClusterPrefix, type Target } from '../../../redis/shared/target.js'
import { type LockSettings, sameServer } from '../../app/options.js'
import { FENCE_TICK_US, type LockStore, type Occupant } from '../store.js'
import { Courier } from './vote-encoder.js'
import { RedisVoter } from './voter.js'

export interface RedisStoreOptions extends LockSettings {
  nodes: Target[]
  prefix: string
  timeoutMs: number
  /** Names this process's wake-up channel. */
  processId: string
  wake: (id: string) => void
  report: (error: unknown) => void
}

/** Locks on Redis, over connections of their own. It also looks out for set-ups that are unsafe. */
export class RedisStore implements LockStore {
  readonly nodes: readonly RedisVoter[]
  readonly #options: RedisStoreOptions
  readonly #namespace: string
  readonly #opened = deferred()
  readonly #inspected = new WeakSet<Session>()
  readonly #listening = new Set<RedisClient>()
  /** Nodes whose first dial has not ended. */
  readonly #undecided: Set<RedisVoter>
  #openTimer: NodeJS.Timeout | undefined
  #graceTimer: NodeJS.Timeout | undefined
  #misconfigured: Error | undefined
  #warned = false
  #closed = false

  constructor(options: RedisStoreOptions) {
    this.#options = options
    this.#namespace = `${options.prefix}hl:l1:`
    // A single node has nobody to agree with, so it keeps the exact time.
    const courier = new Courier(this.#namespace, options.nodes.length > 1 ? FENCE_TICK_US : 1)
    this.nodes = options.nodes.map(() => new RedisVoter(options, courier, options.report))
    this.#undecided = new Set(this.nodes)
  }

  get voters(): number {
    return this.nodes.filter((node) => node.votes).length
  }

  get busy(): boolean {
    return this.nodes.some((node) => node.busy)
  }

  open(): Promise<void> {
    if (!this.#openTimer) {
      this.#openTimer = setTimeout(this.#opened.resolve, this.#options.timeoutMs)
      for (const [index, target] of this.#options.nodes.entries()) {
        this.#connect(this.nodes[index], target).catch(this.#options.report)
      }
    }
    return this.#opened.promise
  }

  check(keys: readonly string[]): void {
    if (this.#misconfigured) throw this.#misconfigured
    const cluster = this.nodes.find(({ client }) => client?.cluster)?.client
    if (!cluster) return
    checkClusterPrefix(this.#options.prefix)
    const stray = keys.find((key) => cluster.slotOf(key) !== cluster.slotOf(keys[0]))
    if (!stray) return
    throw invalid(
      'keys',
      `${show(keys[0])} and ${show(stray)} are in different Cluster slots; ` +
        "give them one hash tag, as in '{order:7}:stock' and '{order:7}:payment'",
    )
  }

  async occupants(keys: readonly string[]): Promise<Occupant[]> {
    const found = keys.map(async (key): Promise<Occupant[]> => {
      const answers = await Promise.all(this.nodes.map((node) => node.occupantOf(key)))
      const kinds = answers.filter((kind) => kind !== undefined)
      return kinds.length * 2 >= this.nodes.length ? [{ key, kind: kinds[0] }] : []
    })
    return (await Promise.all(found)).flat()
  }

  listen(): void {
    const { processId, wake } = this.#options
    for (const { client } of this.nodes) {
      if (!client || this.#listening.has(client) || this.#closed) continue
      this.#listening.add(client)
      // A wake-up that is missed costs one poll, so there is nothing to do about a gap.
      client.subscribe(`${this.#namespace}wake:${processId}`, { message: wake, live: () => {} })
    }
  }

  close(): void {
    this.#closed = true
    clearTimeout(this.#openTimer)
    clearTimeout(this.#graceTimer)
    for (const node of this.nodes) node.close()
  }

  async #connect(node: RedisVoter, target: Target): Promise<void> {
    const { timeoutMs, nodeTimeoutMs, report } = this.#options
    const options = { clock: systemClock, timeoutMs: Math.max(timeoutMs, nodeTimeoutMs), report }
    for (let tries = 0; !node.client && !this.#closed; tries++) {
      try {
        await endpointOf(target)
        node.client = await RedisClient.open(target, options)
        node.barred = undefined
        if (this.#closed) return node.close()
        node.client.watch(() => this.#changed(node))
      } catch (error) {
        report((node.barred = error as HotlaneError))
        this.#decide(node)
        await sleep(backoffMs(tries, 1000))
      }
    }
  }

  /** Runs in the tick in which a connection comes up, so before it is asked for a vote. */
  #changed(node: RedisVoter): void {
    const connections = node.client!.nodes()
    this.#refuseTwins(node)
    for (const connection of connections) this.#warnOfReplicas(connection).catch(this.#options.report)
    if (connections.length > 0 && connections.every(({ session, failure }) => session ?? failure)) this.#decide(node)
    // Once a majority is up, the rest get one vote's time, in which they may turn out to be twins.
    const up = this.nodes.filter(({ client }) => client?.nodes().some(({ session }) => session))
    if (up.length * 2 > this.nodes.length) {
      this.#graceTimer ??= setTimeout(this.#opened.resolve, this.#options.nodeTimeoutMs)
    }
  }

  #decide(node: RedisVoter): void {
    this.#undecided.delete(node)
    if (this.#undecided.size === 0) this.#opened.resolve()
  }

  #refuseTwins(node: RedisVoter): void {
    if (node.barred) return
    const serverIds = ({ client }: RedisVoter): string[] =>
      client?.nodes().flatMap(({ session }) => session?.serverId || []) ?? []
    const own = serverIds(node)
    const twin = this.nodes.findIndex(
      (other) => other !== node && !other.barred && serverIds(other).some((id) => own.includes(id)),
    )
    if (twin < 0) return
    const index = this.nodes.indexOf(node)
    const error = sameServer(Math.min(index, twin), Math.max(index, twin), node.client!.name)
    this.#misconfigured = error
    // Locks that are held already go on being renewed, without the second vote.
    node.barred = error
    this.#options.report(error)
  }

  async #warnOfReplicas(connection: Connection): Promise<void> {
    const { session, name } = connection
    if (this.#warned || !session || this.#inspected.has(session)) return
    this.#inspected.add(session)
    const info = await connection.send({ args: ['info', 'replication'] }).catch((error: unknown) => {
      if (error instanceof HotlaneError) return ''
      throw error
    })
    if (this.#warned || !/^connected_slaves:[1-9]/m.test(info as string)) return
    this.#warned = true
    const message =
      `the lock store at ${name} has replicas, and a failover can grant a lock twice; ` +
      'list independent servers in locks.nodes, or have the resource check lock.fence'
    this.#options.report(new HotlaneError('INVALID_ARGUMENT', message))
  }
}
