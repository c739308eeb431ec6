import { Batcher } from '../../../base/batcher.js'
import { invalid, show } from '../../../base/check.js'
import type { Clock, Timer } from '../../../base/clock.js'
import { HotlaneError } from '../../../base/errors.js'
import type { Policy, RedisClient } from '../../../redis/client.js'
import { type Connection, Refusal } from '../../../redis/connection.js'
import type { ServiceContext } from '../../../runtime/service/service.js'
import type { LockSettings } from '../../shared/settings.js'
import { type DataKind, INTEGER, type LockNode, type Vote, type VoteRequest } from '../store.js'
import type { VoteEncoder } from './vote-encoder.js'

interface QueuedVote {
  readonly request: VoteRequest
  readonly answer: (vote: Vote) => void
  /** Set for its second try, after an address has shown that it hides shards. */
  readonly resent?: boolean
}

/** Keeps one script call near a millisecond, and lets Redis work on one call while the next is encoded. */
const KEYS_PER_CALL = 128
/** Past this many, releases for a node that is away are dropped; its keys then expire by themselves. */
const MAX_OWED = 10_000
const RESEND_MS = 100

/** A server, a Sentinel set or a Cluster as one voter. Requests that come together share a script call. */
export class RedisVoter implements LockNode {
  /** Undefined until a `module` target has loaded. */
  client: RedisClient | undefined
  /** Why it has no vote, whatever its connections do. */
  barred: Error | undefined
  /** Takes the releases that fail, which are otherwise kept until the node is back. */
  handOver: ((release: VoteRequest) => void) | undefined
  readonly #clock: Clock
  readonly #policy: Policy
  readonly #prefix: string
  readonly #report: (error: unknown) => void
  readonly #settings: LockSettings
  readonly #encoder: VoteEncoder
  readonly #bySlot: Batcher<number | undefined, QueuedVote>
  readonly #owed: VoteRequest[] = []
  #resend: Timer | undefined

  constructor({ clock, prefix, report }: ServiceContext, settings: LockSettings, encoder: VoteEncoder) {
    this.#clock = clock
    this.#prefix = prefix
    this.#report = report
    this.#settings = settings
    this.#encoder = encoder
    // One try: a grant that was repeated could land behind its own release.
    this.#policy = { patienceMs: settings.nodeTimeoutMs, repeatWithinMs: 0 }
    // Every renewal's timer and every node's reply is a tick of its own, so for a busy node it gathers for a whole turn.
    // An application's turn may never end, though.
    const endOfTick = (action: () => void): void => {
      if (this.handOver || this.everyConnection(({ unanswered }) => unanswered === 0)) clock.endOfTick(action)
      else clock.inNextTurn(action)
    }
    this.#bySlot = new Batcher({ endOfTick }, KEYS_PER_CALL, (slot, queued) => this.#post(slot, queued))
  }

  get votes(): boolean {
    return !this.barred && this.everyConnection((connection) => !this.#obstacleAt(connection))
  }

  get busy(): boolean {
    const answering = ({ unanswered, silentMs }: Connection): boolean =>
      unanswered > 0 && silentMs < this.#settings.nodeTimeoutMs
    return !this.#bySlot.empty || (this.client?.nodes().some(answering) ?? false)
  }

  /** False while it has none. */
  everyConnection(holds: (connection: Connection) => unknown): boolean {
    const connections = this.client?.nodes() ?? []
    return connections.length > 0 && connections.every(holds)
  }

  obstacle(keys: readonly string[]): Error | undefined {
    const { client } = this
    if (!client || this.barred) return this.barred ?? reason('a lock node has not answered yet')
    const connection = client.nodeOf(client.slotOf(keys[0]))
    return this.misfit(keys) ?? (connection ? this.#obstacleAt(connection) : client.unavailable())
  }

  /** Why a sharded store can never grant these keys together. */
  misfit(keys: readonly string[]): Error | undefined {
    const { client } = this
    if (!client?.sharded || keys.length === 0) return undefined
    const stray = keys.find((key, at) => at > 0 && client.slotOf(key) !== client.slotOf(keys[0]))
    if (stray !== undefined) {
      const remedy = "give them one hash tag, as in '{order:7}:stock' and '{order:7}:payment'"
      return invalid('keys', `${show(keys[0])} and ${show(stray)} are in different Cluster slots; ${remedy}`)
    }
    if (!this.#prefix.includes('{') || this.#encoder.needsNoTag(keys[0])) return undefined
    const remedy = "start the key with the prefix, or take the '{' out of the prefix"
    return invalid('keys', `the store is sharded, and ${show(keys[0])} is outside the slot of the prefix; ${remedy}`)
  }

  send(request: VoteRequest, answer: (vote: Vote) => void): void {
    this.#enqueue({ request, answer })
  }

  async dataIn(key: string): Promise<DataKind | undefined> {
    if (this.obstacle([key])) return undefined
    const client = this.client!
    const ask = (command: string): Promise<unknown> =>
      client.send(client.slotOf(key), { args: [command, key] }, this.#policy)
    try {
      const [value, ttlMs] = await Promise.all([ask('get'), ask('pttl')])
      if (typeof value !== 'string' || !INTEGER.test(value)) return undefined
      return ttlMs === -1 ? 'integer' : 'expiring integer'
    } catch (error) {
      if (!(error instanceof HotlaneError)) this.#report(error)
      return error instanceof Refusal && error.reason === 'WRONGTYPE' ? 'another type' : undefined
    }
  }

  close(): void {
    this.client?.close()
    this.#resend?.cancel()
  }

  #obstacleAt(connection: Connection): Error | undefined {
    const { session, name } = connection
    const { restartGuardMs, nodeTimeoutMs } = this.#settings
    if (!session) return connection.unavailable()
    if (restartGuardMs > 0 && this.#clock.now() - session.startedAtMs < restartGuardMs) {
      return reason(`Redis at ${name} started less than locks.restartGuard, ${restartGuardMs} ms, ago`)
    }
    // A silent node is asked nothing new until it answers, so no queue grows behind it.
    if (connection.silentMs < nodeTimeoutMs) return undefined
    return reason(`Redis at ${name} did not answer within locks.nodeTimeout, ${nodeTimeoutMs} ms`)
  }

  #enqueue(queued: QueuedVote): void {
    // `obstacle` keeps requests away from a voter that has no client.
    const client = this.client!
    const { keys } = queued.request
    // Names that draw no CROSSSLOT must stay as they are, since a process that has met none goes on using them.
    const tagged = client.cluster || (client.sharded && !this.#encoder.needsNoTag(keys[0]))
    this.#bySlot.add(tagged ? client.slotOf(keys[0]) : undefined, queued, keys.length)
  }

  #post(slot: number | undefined, queued: QueuedVote[]): void {
    const client = this.client!
    const requests = queued.map(({ request }) => request)
    const answered = (reply: unknown): void => {
      for (const [index, vote] of (reply as (number | string | [string])[]).entries()) {
        if (Array.isArray(vote)) this.#fail(queued[index], new Refusal(client.name, vote[0]))
        else queued[index].answer(vote)
      }
    }
    const failed = (error: Error): void => {
      if (!(error instanceof HotlaneError)) this.#report(error)
      const split = error instanceof Refusal && error.reason === 'CROSSSLOT'
      for (const each of queued) {
        if (split && !each.resent && !this.obstacle(each.request.keys)) this.#enqueue({ ...each, resent: true })
        else this.#fail(each, error)
      }
    }
    client
      .send(slot ?? 0, this.#encoder.encode(requests, slot), this.#policy)
      .then(answered, failed)
      .catch(this.#report)
  }

  #fail({ request, answer }: QueuedVote, error: Error): void {
    if (request.op !== 'release') return answer(error)
    if (this.handOver) this.handOver(request)
    else if (error instanceof Refusal) {
      const message = `a lock could not be released, and may stay taken until its ttl is over: ${error.message}`
      this.#report(new HotlaneError('STORE_REJECTED', message))
    } else this.#owe(request)
    answer(error)
  }

  /** A lost release would keep everyone waiting for a ttl, so it is sent again once the node is back. */
  #owe(request: VoteRequest): void {
    if (this.client!.closed) return
    if (this.#owed.length < MAX_OWED) this.#owed.push(request)
    this.#resend ??= this.#clock.after(RESEND_MS, () => {
      this.#resend = undefined
      for (const owed of this.#owed.splice(0)) {
        if (this.obstacle(owed.keys)) this.#owe(owed)
        else this.send(owed, () => {})
      }
    })
  }
}

/** An Error without the cost of a stack: a node that is away is passed over thousands of times a second. */
function reason(message: string): Error {
  return Object.assign(Object.create(HotlaneError.prototype) as Error, { code: 'STORE_UNAVAILABLE', message })
}
