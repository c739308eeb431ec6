import type { Timer } from '../../base/clock.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import type { Deadlines } from '../shared/deadlines.js'
import type { LockStats } from '../shared/protocol.js'
import { type AttemptFailure, LockAttempt } from './attempt.js'
import type { PollThrottle } from './poll-throttle.js'
import type { Quorum } from './quorum.js'
import type { Semaphore } from './semaphore.js'
import type { SetupChecks } from './setup-checks.js'
import { WaitList } from './wait-list.js'

/** One call that wants the lock. Exactly one of its functions is called, unless it withdraws first. */
export interface LockWaiter {
  readonly ttlMs: number
  readonly waitMs: number
  readonly arrivedAt: number
  granted(attempt: LockAttempt): void
  refused(failure: AttemptFailure): void
  /** No wait would help. It withdraws. */
  fail(error: Error): void
}

export interface LockContext extends ServiceContext {
  readonly deadlines: Deadlines
  readonly counts: Omit<LockStats, 'nodes' | 'votingNodes'>
  readonly quorum: Quorum
  readonly inFlight: Semaphore
  readonly throttle: PollThrottle
  readonly checks: SetupChecks
  /** Called when a contender will need waking. */
  listen(): void
  /** Called when it has neither waiters nor a holder, and will not be used again. */
  retire(contender: Contender): void
}

/** For holders that wake nobody: other libraries, and the dead. Well below `PRESENCE_MS`, since it keeps the place. */
const POLL_MS = 100
/** A lock goes round the waiters of one process for this long at most, since that saves a round trip each time. */
const TURN_MS = 20
/** Each node sends its own wake-up. Asking before a majority has would race the release, so the first waits this long. */
const STRAGGLER_MS = 2
/** A split or missed vote is tried this often before a waiter is told of it. */
const MIN_TRIES = 3
const TAKEN: AttemptFailure = { kind: 'taken' }

/**
 * This process's waiters for one set of keys, in order of arrival. Only the first asks the nodes, where
 * contenders queue by ticket; a contender takes a new ticket after each turn. Tickets are the same on every
 * node and every key, so neither split votes nor overlapping sets of keys can deadlock.
 *
 * With several keys it queues only for those that are taken, so that a long wait for one does not block the
 * others. Once it has been woken and still lost, it insists on them all for as long as it has waited so far,
 * which keeps single keys from starving it.
 */
export class Contender {
  readonly id: string
  readonly keys: readonly string[]
  readonly #context: LockContext
  readonly #waiters = new WaitList<LockWaiter>()
  /** Waiters whose time ran out while there was no `#answer`. */
  readonly #overdue = new Set<LockWaiter>()
  #state: 'new' | 'asking' | 'sleeping' | 'held' = 'new'
  /** What a waiter that gives up now is told. Undefined while that is being found out. */
  #answer: AttemptFailure | undefined
  #ticket = 0
  #ticketTakenAt = 0
  #turnBeganAt: number | undefined
  #insistsUntil = 0
  /** Whether the nodes may have it in their queues. */
  #queued = false
  #asked = false
  #wakeUps = 0
  #misses = 0
  /** When a majority last answered. */
  #heardAt = 0
  #sleepTimer: Timer | undefined

  constructor(id: string, keys: readonly string[], context: LockContext) {
    this.id = id
    this.keys = keys
    this.#context = context
  }

  join(waiter: LockWaiter): void {
    const { clock } = this.#context
    const timed = waiter.waitMs > 0 && waiter.waitMs < Infinity
    const leftMs = waiter.arrivedAt + waiter.waitMs - clock.now()
    this.#waiters.add(waiter, timed ? clock.after(leftMs, () => this.#giveUp(waiter)) : undefined)
    if (waiter.waitMs === 0) this.#giveUp(waiter)
    if (this.#state !== 'new') return
    this.#context.throttle.enter(this)
    this.#takeTicket()
    this.#ask()
  }

  withdraw(waiter: LockWaiter): void {
    this.#remove(waiter)
    if (this.#state === 'sleeping' && !this.#waiters.first) this.#retire()
  }

  /** A node says that it is this contender's turn. */
  wake(): void {
    this.#wakeUps++
    if (this.#state === 'sleeping' && (this.#wakeUps === 1 || this.#wakeUps >= this.#context.quorum.size)) this.#sleep()
  }

  /** It has come to the front of the throttle. */
  promote(): void {
    if (this.#state !== 'sleeping') return
    this.#sleepTimer?.cancel()
    this.#ask()
  }

  /** Ends the hold that `granted` began. The next waiter's request travels with the release. */
  release(attempt: LockAttempt, done: (wasGone: boolean) => void): void {
    const next = this.#waiters.first
    const now = (this.#heardAt = this.#context.clock.now())
    const beganAt = this.#turnBeganAt ?? 0
    const sameTurn = next && next.arrivedAt <= beganAt && now - beganAt < TURN_MS
    attempt.release(!sameTurn, done)
    if (!sameTurn) this.#takeTicket()
    if (next) this.#ask()
    else this.#retire()
  }

  #takeTicket(): void {
    // The one clock that processes share. Skew between them costs fairness, never safety.
    this.#ticket = this.#context.clock.date()
    this.#ticketTakenAt = this.#context.clock.now()
    this.#turnBeganAt = undefined
    this.#insistsUntil = this.#wakeUps = 0
    this.#queued = false
  }

  #ask(): void {
    this.#state = 'asking'
    this.#answer = undefined
    this.#context.inFlight.enter(() => this.#startAttempt())
  }

  #startAttempt(): void {
    const { quorum, inFlight, checks, throttle } = this.#context
    const waiter = this.#waiters.first
    if (!waiter) {
      this.#retire()
      return inFlight.exit()
    }
    const now = quorum.clock.now()
    if (this.#wakeUps > 0) this.#insistsUntil = now + Math.max(now - this.#ticketTakenAt, 2 * POLL_MS)
    this.#wakeUps = 0
    // Throttled contenders arrive all at once, and would fill the nodes' queues. Their later polls are spread out.
    this.#queued ||= waiter.waitMs > 0 && (this.#asked || throttle.slowdown(this) === 1)
    this.#asked = true
    const place = { id: this.id, ticket: this.#queued ? this.#ticket : 0, insists: now < this.#insistsUntil }
    const attempt = new LockAttempt(quorum, this.keys, checks.newValue(), place)
    attempt.acquire(waiter.ttlMs, (failure) => {
      if (!failure) this.#won(waiter, attempt)
      else if (!checks.suspectsData(failure)) this.#lost(waiter, failure)
      else this.#loseUnlessData(waiter, failure).catch(this.#context.report)
      inFlight.exit()
    })
  }

  #won(waiter: LockWaiter, attempt: LockAttempt): void {
    this.#state = 'held'
    this.#misses = 0
    this.#turnBeganAt ??= this.#context.clock.now()
    if (!this.#remove(waiter)) return this.release(attempt, () => {})
    this.#tell(TAKEN)
    waiter.granted(attempt)
  }

  #lost(asker: LockWaiter, failure: AttemptFailure): void {
    const { quorum, timeoutMs, checks } = this.#context
    if (failure.kind === 'taken' && failure.by) checks.checkHolder(failure.by)
    this.#misses = failure.kind === 'taken' ? 0 : this.#misses + 1
    const now = quorum.clock.now()
    if (failure.kind !== 'unreachable') this.#heardAt = now
    // Votes too slow for one waiter's ttl may do for those behind it.
    const late = failure.kind === 'unreachable' && failure.late
    if (this.#misses >= MIN_TRIES && late && this.#waiters.hasTtlAbove(asker.ttlMs)) {
      ;[this.#misses, this.#heardAt] = [0, now]
      if (this.#remove(asker)) asker.refused(failure)
    } else if (failure.kind === 'taken' || this.#misses >= MIN_TRIES) {
      for (const waiter of this.#waiters) {
        if (now - Math.max(waiter.arrivedAt, this.#heardAt) < timeoutMs) break
        this.#overdue.add(waiter)
      }
      this.#tell(failure)
    }
    if (!this.#waiters.first) return this.#retire()
    if (this.#queued) this.#context.listen()
    this.#sleep()
  }

  async #loseUnlessData(asker: LockWaiter, failure: AttemptFailure): Promise<void> {
    const error = await this.#context.checks.findData(this.keys).catch((bug: Error) => bug)
    if (!error) return this.#lost(asker, failure)
    while (this.#waiters.first) this.#waiters.first.fail(error)
    this.#retire()
  }

  #sleep(): void {
    const { quorum, throttle } = this.#context
    this.#sleepTimer?.cancel()
    if (this.#wakeUps >= quorum.size) return this.#ask()
    const backoffMs = this.#misses > 0 ? Math.min(4 * 2 ** this.#misses, POLL_MS) : POLL_MS * throttle.slowdown(this)
    const delayMs = this.#wakeUps > 0 ? STRAGGLER_MS : backoffMs * (1 - quorum.clock.random() / 2)
    this.#state = 'sleeping'
    this.#sleepTimer = quorum.clock.after(delayMs, () => this.#ask())
  }

  #giveUp(waiter: LockWaiter): void {
    const answer = this.#answer
    if (!answer) return void this.#overdue.add(waiter)
    this.withdraw(waiter)
    waiter.refused(answer)
  }

  #tell(answer: AttemptFailure): void {
    this.#answer = answer
    for (const waiter of this.#overdue) {
      this.#remove(waiter)
      waiter.refused(answer)
    }
  }

  #remove(waiter: LockWaiter): boolean {
    this.#overdue.delete(waiter)
    return this.#waiters.delete(waiter)
  }

  #retire(): void {
    this.#sleepTimer?.cancel()
    this.#context.retire(this)
    this.#context.throttle.leave(this)
    if (!this.#queued) return
    // An attempt that was never made has nothing to release but the place.
    const { quorum, checks } = this.#context
    const place = { id: this.id, ticket: 0, insists: false }
    new LockAttempt(quorum, this.keys, checks.newValue(), place).release(true, () => {})
  }
}
