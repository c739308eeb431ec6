import { closedError, HotlaneError } from '../../base/errors.js'
import type { ClientContext } from '../../runtime/app/client.js'
import type { Route } from '../../runtime/app/direct-redis.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { LockAttempt } from '../shared/attempt.js'
import { entryOf, type LockMemory, MAX_ENTRY_KEY, MAX_LOCKS, Phase } from '../shared/memory.js'
import { type Acquired, type LockCall, type LockCalls, LOOK_MS } from '../shared/protocol.js'
import { Quorum } from '../shared/quorum.js'
import { RedisLockStore } from '../stores/redis/store.js'
import { lockValue, NO_PLACE } from '../stores/store.js'

type Nodes = { store: RedisLockStore; quorum: Quorum; valueStart: string }

/** The service thread has to find a lock before its first renewal is due. */
const MIN_TTL_MS = 10 * LOOK_MS

/**
 * Takes and releases, on this thread's own connections, a plain lock on one key that nobody in the process waits for.
 * The vote has no ticket, so it yields to every queue. Any other call, and a vote that fails, goes to the service thread.
 */
export class OwnVotes {
  closed = false
  readonly #context: ClientContext
  readonly #service: Remote<LockCalls>
  readonly #memory: LockMemory
  readonly #isData: (key: string) => boolean
  readonly #holds = new Map<number, { entry: number; keys: string[]; attempt: LockAttempt }>()
  /** For each key with a vote or a release under way here, the later calls, which must not overtake it. */
  readonly #behind = new Map<string, (() => void)[]>()
  /** How many of this thread's calls for each key are the service thread's to answer. */
  readonly #passedOn = new Map<string, number>()
  #route: Route<Nodes | undefined> | undefined
  #grants = 0

  constructor(
    context: ClientContext,
    service: Remote<LockCalls>,
    memory: LockMemory,
    isData: (key: string) => boolean,
  ) {
    this.#context = context
    this.#service = service
    this.#memory = memory
    this.#isData = isData
  }

  acquire(call: LockCall, signal: AbortSignal | undefined): Promise<Acquired | null> {
    const { clock, seat } = this.#context
    const [id, keys, ttlMs, , , , permits] = call
    const [key] = keys
    const calledAt = clock.now()
    const plain = permits === 1 && keys.length === 1 && key.length <= MAX_ENTRY_KEY && ttlMs >= MIN_TTL_MS
    // It is the service thread that warns of a counter's key, and of a ttl past the restart guard.
    const nodes = plain && !this.#passedOn.has(key) && !this.#isData(key) && this.#nodesFor(keys, ttlMs)
    const entry = entryOf(key)
    if (!nodes || !this.#memory.enter(entry, seat, call, calledAt)) return this.#passOn(call, signal, calledAt, plain)
    if (!this.#memory.watched) this.#service.tell('watch')
    this.#behind.set(key, [])
    const attempt = new LockAttempt(nodes.quorum, keys, lockValue(nodes.valueStart, id), NO_PLACE)
    return new Promise((resolve) => {
      attempt.acquire(ttlMs, (failure) => {
        // A thread that was busy meanwhile would be left with too little validity to renew.
        const won = !failure && !this.closed && !signal?.aborted && clock.now() - calledAt < ttlMs / 3
        if (won) {
          this.#memory.setDeadline(MAX_LOCKS + entry, attempt.validUntil)
          this.#memory.count('acquired')
          if (attempt.wroteBack) this.#memory.count('writeBacks')
          this.#holds.set(id, { entry, keys, attempt })
        } else attempt.disown()
        this.#conclude(key, entry, Phase.VOTING, won ? Phase.HELD : Phase.GIVEN_UP, () =>
          resolve(won ? [MAX_LOCKS + entry, attempt.fence, 0] : this.#passOn(call, signal, calledAt, false)),
        )
      })
    })
  }

  /** Leaves a lock that was won here to the service thread, if it has not found it yet. */
  handOver(id: number): void {
    const hold = this.#holds.get(id)
    if (hold) this.#service.tell('adopt', hold.entry)
  }

  /** As the service thread's `release`. */
  release(id: number): Promise<boolean> {
    const { clock, seat } = this.#context
    const hold = this.#holds.get(id)
    // Where somebody waits by now, the service thread sends the next vote with the release.
    const alone = hold && !this.#memory.wanted(hold.entry) && !this.#passedOn.has(hold.keys[0])
    if (!alone || !this.#nodesFor(hold.keys, 0) || !this.#memory.move(hold.entry, seat, Phase.HELD, Phase.RELEASING)) {
      this.handOver(id)
      this.#holds.delete(id)
      hold?.attempt.disown()
      return this.#service.call('release', id)
    }
    const { entry, keys, attempt } = hold
    const lapsed = clock.now() >= attempt.validUntil
    this.#holds.delete(id)
    this.#behind.set(keys[0], [])
    return new Promise((resolve) => {
      attempt.release(false, (wasGone) => {
        if (wasGone || lapsed) this.#memory.count('lost')
        this.#conclude(keys[0], entry, Phase.RELEASING, Phase.FREE, () => resolve(wasGone))
      })
    })
  }

  #conclude(key: string, entry: number, from: Phase, to: Phase, first: () => void): void {
    // After closing, the entry is the service thread's to clear, and the seat may be another's.
    if (!this.closed) this.#memory.move(entry, this.#context.seat, from, to)
    const later = this.#behind.get(key)!
    this.#behind.delete(key)
    first()
    for (const send of later) send()
  }

  async #passOn(
    call: LockCall,
    signal: AbortSignal | undefined,
    calledAt: number,
    plain: boolean,
  ): Promise<Acquired | null> {
    const [id, keys, ttlMs, waitMs, ...rest] = call
    for (const key of keys) this.#passedOn.set(key, (this.#passedOn.get(key) ?? 0) + 1)
    try {
      const acquired = await new Promise<Acquired | null>((resolve, reject) => {
        const send = (): void => {
          const ahead = keys.find((key) => this.#behind.has(key))
          if (ahead !== undefined) return void this.#behind.get(ahead)!.push(send)
          if (this.closed || signal?.aborted) return reject(closedError())
          const leftMs = waitMs && Math.max(1, waitMs - Math.floor(this.#context.clock.now() - calledAt))
          this.#service.call('acquire', id, keys, ttlMs, leftMs, ...rest).then(resolve, reject)
        }
        send()
      })
      // A thread that takes one lock in its life needs no connections for it.
      if (acquired && plain && ++this.#grants === 2) this.#connect().catch(() => (this.#grants = 0))
      return acquired
    } finally {
      for (const key of keys) {
        const left = this.#passedOn.get(key)! - 1
        if (left > 0) this.#passedOn.set(key, left)
        else this.#passedOn.delete(key)
      }
    }
  }

  /** Nobody waits for a connection here, since the service thread has its own. */
  #nodesFor(keys: string[], ttlMs: number): Nodes | undefined {
    let nodes: Nodes | undefined
    if (!this.closed) void this.#route?.(async (own) => (nodes = own))
    const fit = nodes && ttlMs <= (nodes.quorum.settings.restartGuardMs || Infinity) && nodes.store.canVote(keys)
    return fit ? nodes : undefined
  }

  async #connect(): Promise<void> {
    const enrolment = await this.#service.call('enrol')
    if (!enrolment || this.closed) return
    const [settings, valueStart] = enrolment
    const route = this.#context.direct.toLockNodes<Nodes | undefined>(undefined, (context, clients) => {
      // The service thread meets the same servers, and says what is wrong with them.
      const report = (error: unknown): void => void (error instanceof HotlaneError || context.report(error))
      const targets = clients.map(({ target }) => target)
      const store = new RedisLockStore({ ...context, report }, targets, settings)
      store.borrow(clients, ({ keys, value }) => this.#service.tell('free', keys, value))
      return { store, quorum: new Quorum(store.nodes, settings, context.clock), valueStart }
    })
    await route(async () => {})
    this.#route = route
  }
}
