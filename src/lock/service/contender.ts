import type { Advice } from './advice.js'
import { Claim, type Failure } from './claim.js'
import type { Collisions } from './collisions.js'
import type { Crowds } from './crowds.js'
import type { Gate } from './gate.js'
import type { Quorum } from './quorum.js'
import { WaitList } from './wait-list.js'

/** One call that wants the lock. Exactly one of its functions is called, unless it withdraws first. */
export interface Waiter {
  readonly ttlMs: number
  readonly waitMs: number
  readonly arrivedAt: number
  granted(claim: Claim): void
  refused(failure: Failure): void
  /** No wait would help. It withdraws. */
  fail(error: Error): void
}

export interface Surroundings {
  readonly quorum: Quorum
  readonly gate: Gate
  readonly advice: Advice
  readonly crowds: Crowds
  readonly collisions: Collisions
  /** How long a waiter puts up with nodes that do not answer. */
  readonly timeoutMs: number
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
const TAKEN: Failure = { kind: 'taken' }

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
  readonly #around: Surroundings
  readonly #waiters = new WaitList<Waiter>()
  /** Waiters whose time ran out while there was no `#answer`. */
  readonly #overdue = new Set<Waiter>()
  #state: 'new' | 'asking' | 'sleeping' | 'held' = 'new'
  /** What a waiter that gives up now is told. Undefined while that is being found out. */
  #answer: Failure | undefined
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
  #cancelSleep: (() => void) | undefined

  constructor(id: string, keys: readonly string[], around: Surroundings) {
    this.id = id
    this.keys = keys
    this.#around = around
  }

  join(waiter: Waiter): void {
    const { clock } = this.#around.quorum
    const timed = waiter.waitMs > 0 && waiter.waitMs < Infinity
    const leftMs = waiter.arrivedAt + waiter.waitMs - clock.now()
    this.#waiters.add(waiter, timed ? clock.after(leftMs, () => this.#giveUp(waiter)) : undefined)
    if (waiter.waitMs === 0) this.#giveUp(waiter)
    if (this.#state !== 'new') return
    this.#around.crowds.enter(this)
    this.#takeTicket()
    this.#ask()
  }

  withdraw(waiter: Waiter): void {
    this.#remove(waiter)
    if (this.#state === 'sleeping' && this.#waiters.size === 0) this.#retire()
  }

  /** A node says that it is this contender's turn. */
  wake(): void {
    this.#wakeUps++
    if (this.#state === 'sleeping' && (this.#wakeUps === 1 || this.#wakeUps >= this.#around.quorum.size)) this.#sleep()
  }

  /** It has come to the front of a crowd. */
  promote(): void {
    if (this.#state !== 'sleeping') return
    this.#cancelSleep?.()
    this.#ask()
  }

  /** Ends the hold that `granted` began. The next waiter's request travels with the release. */
  release(claim: Claim, done: (wasGone: boolean) => void): void {
    const next = this.#waiters.first
    const now = (this.#heardAt = this.#around.quorum.clock.now())
    const beganAt = this.#turnBeganAt ?? 0
    const sameTurn = next && next.arrivedAt <= beganAt && now - beganAt < TURN_MS
    claim.release(!sameTurn, done)
    if (!sameTurn) this.#takeTicket()
    if (next) this.#ask()
    else this.#retire()
  }

  #takeTicket(): void {
    // The one clock that processes share. Skew between them costs fairness, never safety.
    this.#ticket = Date.now()
    this.#ticketTakenAt = this.#around.quorum.clock.now()
    this.#turnBeganAt = undefined
    this.#insistsUntil = this.#wakeUps = 0
    this.#queued = false
  }

  #ask(): void {
    this.#state = 'asking'
    this.#answer = undefined
    this.#around.gate.enter(() => this.#attempt())
  }

  #attempt(): void {
    const { quorum, gate, advice, collisions, crowds } = this.#around
    const waiter = this.#waiters.first
    if (!waiter) {
      this.#retire()
      return gate.exit()
    }
    const now = quorum.clock.now()
    if (this.#wakeUps > 0) this.#insistsUntil = now + Math.max(now - this.#ticketTakenAt, 2 * POLL_MS)
    this.#wakeUps = 0
    // A crowd arrives all at once, and would fill the nodes' queues. Its later polls are spread out.
    this.#queued ||= waiter.waitMs > 0 && (this.#asked || crowds.slowdown(this) === 1)
    this.#asked = true
    const place = { id: this.id, ticket: this.#queued ? this.#ticket : 0, insists: now < this.#insistsUntil }
    const claim = new Claim(quorum, this.keys, advice.newValue(), place)
    claim.acquire(waiter.ttlMs, (failure) => {
      if (!failure) this.#won(waiter, claim)
      else if (!collisions.suspects(failure)) this.#lost(waiter, failure)
      else collisions.examine(this.keys, (error) => (error ? this.#failAll(error) : this.#lost(waiter, failure)))
      gate.exit()
    })
  }

  #won(waiter: Waiter, claim: Claim): void {
    this.#state = 'held'
    this.#misses = 0
    this.#turnBeganAt ??= this.#around.quorum.clock.now()
    if (!this.#remove(waiter)) return this.release(claim, () => {})
    this.#tell(TAKEN)
    waiter.granted(claim)
  }

  #lost(asker: Waiter, failure: Failure): void {
    const { quorum, timeoutMs, advice } = this.#around
    if (failure.kind === 'taken' && failure.by) advice.checkHolder(failure.by)
    this.#misses = failure.kind === 'taken' ? 0 : this.#misses + 1
    const now = quorum.clock.now()
    if (failure.kind !== 'unreachable') this.#heardAt = now
    if (this.#misses >= MIN_TRIES && this.#failsAlone(asker, failure)) {
      ;[this.#misses, this.#heardAt] = [0, now]
      if (this.#remove(asker)) asker.refused(failure)
    } else if (failure.kind === 'taken' || this.#misses >= MIN_TRIES) {
      for (const waiter of this.#waiters) {
        if (now - Math.max(waiter.arrivedAt, this.#heardAt) < timeoutMs) break
        this.#overdue.add(waiter)
      }
      this.#tell(failure)
    }
    if (this.#waiters.size === 0) return this.#retire()
    if (this.#queued) this.#around.listen()
    this.#sleep()
  }

  #failAll(error: Error): void {
    while (this.#waiters.first) this.#waiters.first.fail(error)
    this.#retire()
  }

  /** Votes too slow for one waiter's ttl may do for those behind it. */
  #failsAlone({ ttlMs }: Waiter, failure: Failure): boolean {
    if (failure.kind !== 'unreachable' || !failure.late) return false
    return this.#waiters.hasTtlAbove(ttlMs)
  }

  #sleep(): void {
    const { quorum, crowds } = this.#around
    this.#cancelSleep?.()
    if (this.#wakeUps >= quorum.size) return this.#ask()
    const backoffMs = this.#misses > 0 ? Math.min(4 * 2 ** this.#misses, POLL_MS) : POLL_MS * crowds.slowdown(this)
    const delayMs = this.#wakeUps > 0 ? STRAGGLER_MS : backoffMs * (1 - Math.random() / 2)
    this.#state = 'sleeping'
    this.#cancelSleep = quorum.clock.after(delayMs, () => this.#ask())
  }

  #giveUp(waiter: Waiter): void {
    const answer = this.#answer
    if (!answer) return void this.#overdue.add(waiter)
    this.withdraw(waiter)
    waiter.refused(answer)
  }

  #tell(answer: Failure): void {
    this.#answer = answer
    for (const waiter of this.#overdue) {
      this.#remove(waiter)
      waiter.refused(answer)
    }
  }

  #remove(waiter: Waiter): boolean {
    this.#overdue.delete(waiter)
    return this.#waiters.delete(waiter)
  }

  #retire(): void {
    this.#cancelSleep?.()
    this.#around.retire(this)
    this.#around.crowds.leave(this)
    if (!this.#queued) return
    // A claim that was never made has nothing to release but the place.
    const { quorum, advice } = this.#around
    new Claim(quorum, this.keys, advice.newValue(), { id: this.id, ticket: 0, insists: false }).release(true, () => {})
  }
}
