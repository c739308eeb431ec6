import { systemClock } from '../../../base/clock.js'
import { within } from '../../../base/deadline.js'
import { HotlaneError, messageOf } from '../../../base/errors.js'
import { isPassing, type RedisClient } from '../../../redis/client.js'
import { type Connection, Refusal } from '../../../redis/connection.js'
import type { LockSettings } from '../../app/options.js'
import { Bug, INTEGER, type LockNode, type Occupant, type Request, type Vote } from '../store.js'
import type { Courier } from './vote-encoder.js'

interface Letter {
  readonly request: Request
  readonly answer: (vote: Vote) => void
}

/** Keeps one script call near a millisecond, and lets Redis work on one batch while the next is encoded. */
const BATCH_KEYS = 128
/** Past this many, releases for a node that is away are dropped; its keys then expire by themselves. */
const MAX_OWED = 10_000
const RESEND_MS = 100

/** A server, a Sentinel set or a Cluster as one voter. The requests of one tick share a script call. */
export class RedisVoter implements LockNode {
  /** Undefined until a `module` target has loaded. */
  client: RedisClient | undefined
  /** Why it has no vote, whatever its connections do. Always set while there is no client. */
  barred: Error | undefined = reason('a lock node has not answered yet')
  readonly #settings: LockSettings
  readonly #courier: Courier
  readonly #report: (error: unknown) => void
  /** For each connection, its unanswered batches, oldest first. */
  readonly #inFlight = new WeakMap<Connection, Set<{ sentAt: number }>>()
  #outbox: Letter[] = []
  #owed: Request[] = []
  #resend: NodeJS.Timeout | undefined

  constructor(settings: LockSettings, courier: Courier, report: (error: unknown) => void) {
    this.#report = report
    this.#courier = courier
    this.#settings = settings
  }

  get votes(): boolean {
    const connections = this.client?.nodes() ?? []
    return !this.barred && connections.length > 0 && connections.every((connection) => !this.#obstacleAt(connection))
  }

  get busy(): boolean {
    const waiting = (connection: Connection): boolean => connection.unanswered > 0 && !this.#stalled(connection)
    return this.#outbox.length > 0 || (this.client?.nodes().some(waiting) ?? false)
  }

  obstacle(keys: readonly string[]): Error | undefined {
    const { client } = this
    if (!client || this.barred) return this.barred
    const connection = client.nodeOf(client.slotOf(keys[0]))
    return connection ? this.#obstacleAt(connection) : client.unavailable()
  }

  send(request: Request, answer: (vote: Vote) => void): void {
    if (this.#outbox.push({ request, answer }) === 1) this.#courier.collect(() => this.#flush())
  }

  /** Undefined for a key that is free or holds text, and for a node that does not say. */
  async occupantOf(key: string): Promise<Occupant['kind'] | undefined> {
    if (this.obstacle([key])) return undefined
    const client = this.client!
    const ask = (command: string): Promise<unknown> => client.attempt(client.slotOf(key), { args: [command, key] })
    try {
      const both = Promise.all([ask('get'), ask('pttl')])
      const [value, ttlMs] = await within(both, this.#settings.nodeTimeoutMs, () => client.unavailable())
      if (typeof value !== 'string' || !INTEGER.test(value)) return undefined
      return ttlMs === -1 ? 'integer' : 'expiring integer'
    } catch (error) {
      if (!(error instanceof HotlaneError)) this.#report(error)
      return error instanceof Refusal && error.reason === 'WRONGTYPE' ? 'another type' : undefined
    }
  }

  close(): void {
    this.client?.close()
    clearTimeout(this.#resend)
  }

  #obstacleAt(connection: Connection): Error | undefined {
    const { session, name } = connection
    const { restartGuardMs, nodeTimeoutMs } = this.#settings
    if (!session) return connection.unavailable()
    if (restartGuardMs > 0 && systemClock.now() - session.startedAtMs < restartGuardMs) {
      return reason(`Redis at ${name} started less than locks.restartGuard, ${restartGuardMs} ms, ago`)
    }
    if (!this.#stalled(connection)) return undefined
    return reason(`Redis at ${name} did not answer within locks.nodeTimeout, ${nodeTimeoutMs} ms`)
  }

  /** A stalled node is asked nothing new until it catches up, so no queue grows behind it. */
  #stalled(connection: Connection): boolean {
    for (const { sentAt } of this.#inFlight.get(connection) ?? []) {
      return performance.now() - sentAt >= this.#settings.nodeTimeoutMs
    }
    return false
  }

  #flush(): void {
    // `obstacle` keeps requests away from a voter that has no client.
    const client = this.client!
    const batches = new Map<number, { letters: Letter[]; keys: number }>()
    for (const letter of this.#outbox.splice(0)) {
      const slot = client.slotOf(letter.request.keys[0])
      const batch = batches.get(slot) ?? { letters: [], keys: 0 }
      batches.set(slot, batch)
      batch.letters.push(letter)
      batch.keys += letter.request.keys.length
      if (batch.keys < BATCH_KEYS) continue
      this.#post(client, slot, batch.letters)
      batches.delete(slot)
    }
    for (const [slot, { letters }] of batches) this.#post(client, slot, letters)
  }

  #post(client: RedisClient, slot: number, letters: Letter[]): void {
    const requests = letters.map(({ request }) => request)
    const command = this.#courier.encode(requests, client.cluster ? slot : undefined)
    const landed = this.#track(client.nodeOf(slot))
    client
      .attempt(slot, command)
      .then(
        (reply) => {
          landed()
          for (const [index, vote] of (reply as (number | string | [string])[]).entries()) {
            letters[index].answer(Array.isArray(vote) ? new Refusal(client.name, vote[0]) : vote)
          }
        },
        (error: Error) => {
          landed()
          const vote = error instanceof HotlaneError ? error : new Bug(messageOf(error), { cause: error })
          if (vote instanceof Bug) this.#report(error)
          for (const { request, answer } of letters) {
            if (request.op === 'release' && (isPassing(error) || !(error instanceof Refusal))) this.#owe(request)
            answer(vote)
          }
        },
      )
      .catch(this.#report)
  }

  #track(connection: Connection | undefined): () => void {
    if (!connection) return () => {}
    const batch = { sentAt: performance.now() }
    const batches = this.#inFlight.get(connection) ?? new Set()
    this.#inFlight.set(connection, batches.add(batch))
    return () => batches.delete(batch)
  }

  /** A lost release would keep everyone waiting for a ttl, so it is sent again once the node is back. */
  #owe(request: Request): void {
    if (this.#owed.length < MAX_OWED) this.#owed.push(request)
    this.#resend ??= setTimeout(() => {
      this.#resend = undefined
      for (const owed of this.#owed.splice(0)) {
        if (this.obstacle(owed.keys)) this.#owe(owed)
        else this.send(owed, () => {})
      }
    }, RESEND_MS)
  }
}

/** An Error without the cost of a stack: a node that is away is passed over thousands of times a second. */
function reason(message: string): Error {
  return Object.assign(Object.create(Error.prototype) as Error, { message })
}
