import { hasCode, HotlaneError } from '../../../base/errors.js'
import { RedisClient } from '../../../redis/client.js'
import type { Connection } from '../../../redis/connection.js'
import { checkClusterPrefix, type Target } from '../../../redis/shared/target.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import { type LockSettings, sameServer } from '../../shared/settings.js'
import { FENCE_TICK_US, type LockStore, type VoteRequest } from '../store.js'
import { VoteEncoder } from './vote-encoder.js'
import { RedisVoter } from './voter.js'

const dialled = (node: RedisVoter): unknown => node.barred ?? node.everyConnection((to) => to.session ?? to.failure)

/** Locks on Redis, for either kind of thread. It also looks out for set-ups that are unsafe. */
export class RedisLockStore implements LockStore {
  readonly nodes: readonly RedisVoter[]
  readonly remote = true
  /** Called with each node's client, before it connects. */
  onOpen: ((client: RedisClient) => void) | undefined
  readonly #context: ServiceContext
  readonly #targets: Target[]
  readonly #nodeTimeoutMs: number
  readonly #namespace: string
  readonly #listening = new Set<RedisClient>()
  readonly #closing = new AbortController()
  #misconfigured: Error | undefined
  #warned = false

  constructor(context: ServiceContext, targets: Target[], settings: LockSettings) {
    this.#context = context
    this.#targets = targets
    this.#nodeTimeoutMs = settings.nodeTimeoutMs
    this.#namespace = `${context.prefix}hl:l1:`
    // A single node has nobody to agree with, so it keeps the exact time.
    const encoder = new VoteEncoder(this.#namespace, targets.length > 1 ? FENCE_TICK_US : 1)
    this.nodes = targets.map(() => new RedisVoter(context, settings, encoder))
  }

  async open(): Promise<void> {
    const { clock, timeoutMs, report } = this.#context
    for (const [index, node] of this.nodes.entries()) {
      this.#connect(node, this.#targets[index]).catch((error) => hasCode(error, 'CLOSED') || report(error))
    }
    const up = ({ client }: RedisVoter): unknown => client?.nodes().some(({ session }) => session)
    const decided = (): boolean => this.#closing.signal.aborted || this.nodes.every(dialled)
    const deadline = clock.now() + timeoutMs
    await clock.until(() => decided() || this.nodes.filter(up).length * 2 > this.nodes.length, timeoutMs)
    // Once a majority is up, the rest get one vote's time, in which they may turn out to be twins.
    await clock.until(decided, Math.min(this.#nodeTimeoutMs, deadline - clock.now()))
  }

  /** In place of `open`, for an application thread. It may end at any time, so it keeps no release for later. */
  borrow(clients: RedisClient[], handOver: (release: VoteRequest) => void): void {
    for (const [index, node] of this.nodes.entries()) {
      node.handOver = handOver
      this.#use(node, clients[index])
    }
  }

  /** Whether a majority can vote now, and no node would be left out only because it is still being dialled. */
  canVote(keys: readonly string[]): boolean {
    const away = this.nodes.filter((node) => node.obstacle(keys))
    return !this.#misconfigured && away.length * 2 < this.nodes.length && away.every(dialled)
  }

  check(keys: readonly string[]): void {
    if (this.#misconfigured) throw this.#misconfigured
    for (const node of this.nodes) {
      if (node.client?.cluster) checkClusterPrefix(this.#context.prefix)
      const misfit = node.misfit(keys)
      if (misfit) throw misfit
    }
  }

  listen(processId: string, wake: (id: string) => void): void {
    for (const { client } of this.nodes) {
      if (!client || this.#listening.has(client) || this.#closing.signal.aborted) continue
      this.#listening.add(client)
      // A wake-up that is missed costs one poll, so there is nothing to do about a gap.
      client.subscribe(`${this.#namespace}wake:${processId}`, { message: wake, live: () => {} })
    }
  }

  close(): void {
    this.#closing.abort()
    for (const node of this.nodes) node.close()
  }

  async #connect(node: RedisVoter, target: Target): Promise<void> {
    const { timeoutMs } = this.#context
    const report = (error: unknown): void => {
      // Its module has failed. Nobody waits while that is tried again.
      if (!node.client) node.barred = error as Error
      this.#context.report(error)
    }
    const context = { ...this.#context, timeoutMs: Math.max(timeoutMs, this.#nodeTimeoutMs), report }
    const client = await RedisClient.open(target, context, this.#closing.signal)
    this.onOpen?.(client)
    this.#use(node, client)
  }

  #use(node: RedisVoter, client: RedisClient): void {
    node.client = client
    node.barred = undefined
    // Runs in the tick in which a connection comes up, so before it is asked for a vote.
    client.watch(() => {
      this.#refuseTwins(node)
      for (const connection of client.nodes()) this.#warnOfReplicas(connection)
    })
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
    // Locks that are held already go on being renewed, without the second vote.
    node.barred = this.#misconfigured = sameServer(Math.min(index, twin), Math.max(index, twin), node.client!.name)
    this.#context.report(node.barred)
  }

  #warnOfReplicas({ info, name }: Connection): void {
    if (this.#warned || !(Number(info.connected_slaves) > 0)) return
    this.#warned = true
    const message =
      `the lock store at ${name} has replicas, and a failover can grant a lock twice; ` +
      'list independent servers in locks.nodes, or have the resource check lock.fence'
    this.#context.report(new HotlaneError('INVALID_ARGUMENT', message))
  }
}
