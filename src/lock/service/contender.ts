import type { Timer } from '../../base/clock.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import { type AttemptFailure, LockAttempt } from '../shared/attempt.js'
import type { LockMemory } from '../shared/memory.js'
import type { LockStats } from '../shared/protocol.js'
import type { Quorum } from '../shared/quorum.js'
import { NO_PLACE, type QueuePlace, type VoteRequest } from '../stores/store.js'
import type { PollThrottle } from './poll-throttle.js'
import type { Semaphore } from './semaphore.js'
import type { SetupChecks } from './setup-checks.js'
import { survey } from './survey.js'
import { type LockWaiter, Waiters } from './waiters.js'

export interface LockContext extends ServiceContext {
  readonly memory: LockMemory
  readonly counts: Pick<LockStats, 'held' | 'waiting' | 'busy' | 'noQuorum' | 'extended'>
  readonly quorum: Quorum
  readonly inFlight: Semaphore
  readonly throttle: PollThrottle
  readonly checks: SetupChecks
  /** Called when a contender will need waking. */
  listen(): void
  /** Called, perhaps twice, when it has neither waiters nor a holder, and will not be used again. */
  retire(contender: Contender): void
}

/** A permit goes round the waiters of one process for this long at most, since that saves a round trip each time. */
const TURN_MS = 20
/** For holders that wake nobody: other libraries, and the dead. Well below `PRESENCE_MS`, since it keeps the place. */
const POLL_MS = 100
/** Each node sends its own wake-up. Asking before a majority has would race the release, so the first waits this long. */
const STRAGGLER_MS = 2
/** A survey costs a node one read for each permit, so it first looks at no more than this many. */
const FIRST_LOOK = 128
const TAKEN: AttemptFailure = { kind: 'taken' }

/**
 * This process's waiters for one set of keys, in order of arrival. A plain lock is the case of one permit.
 *
 * Each permit is won by an ordinary `LockAttempt`, and that alone bounds the holders. A count on each node would not:
 * with 8 permits, five nodes have room for 40 votes, which make 13 majorities. All else is advice on when to ask.
 *
 * Processes queue on the nodes by ticket, and take a new one after each turn. Tickets are the same on every node and
 * key, so neither split votes nor overlapping sets of keys can deadlock. A plain lock queues by its vote. Of several
 * permits, the first in the queue learns what is free from a wake-up or a survey, and claims one for each waiter.
 */
export class Contender {
  readonly id: string
  readonly keys: readonly string[]
  readonly permits: number
  readonly #plain: boolean
  readonly #context: LockContext
  readonly #waiters: Waiters
  /** What it holds or is asking for, with the time at which each one's turn began. */
  readonly #turns = new Map<LockAttempt, number>()
  /** How many claims are under way for each ttl. Each is meant for the first waiter with that ttl. */
  readonly #claims = new Map<number, number>()
  /** Whether a vote or a survey is under way, or the claims that followed from it. */
  #asking = false
  #asked = false
  /** The pause between votes, which wake-ups cut short. */
  #pause: Timer | undefined
  /** Heard since it last asked, asleep or not. */
  #wakeUps = 0
  /** Until a wake-up has come, the user may lack the right to publish. */
  #hearsWakeUps = false
  /** The permit that the last wake-up named, which saves a survey. */
  #offered: number | undefined
  /** By the one clock that processes share, whose skew costs fairness and never safety. 0 while it has none. */
  #ticket = 0
  /** Whether the nodes may have it in their queues. */
  #queued = false
  #insistsUntil = 0
  /** Surveys in a row whose free permits went to somebody quicker. */
  #races = 0

  constructor(id: string, keys: readonly string[], permits: number, context: LockContext) {
    this.id = id
    this.keys = keys
    this.permits = permits
    this.#plain = permits === 1
    this.#context = context
    this.#waiters = new Waiters(context, (waiter) => this.withdraw(waiter))
  }

  join(waiter: LockWaiter): void {
    this.#waiters.join(waiter)
    this.#proceed()
  }

  withdraw(waiter: LockWaiter): void {
    this.#waiters.delete(waiter)
    this.#proceed()
  }

  /** Takes on a plain lock that its caller has voted for. Its turn is one hold. */
  adopt(value: string, validUntil: number): LockAttempt {
    const attempt = this.#attempt(value).resume(validUntil)
    this.#turns.set(attempt, -Infinity)
    this.#endPause()
    this.#waiters.tell(TAKEN)
    return attempt
  }

  /** A node says that it is first in the queue, and may name the permit that is free. */
  wake(permit?: number): void {
    this.#hearsWakeUps = true
    // One that comes during a vote may be out of date by its end. A caller with more permits may name any.
    this.#offered = this.#pause && permit !== undefined && permit < this.permits ? permit : undefined
    this.#rouse(1)
  }

  /** It has come to the front of the throttle. */
  promote(): void {
    if (this.#pause) this.#ask()
  }

  /** Ends a hold. The next waiter's vote travels with the release, so nobody sees the permit free during a turn. */
  release(attempt: LockAttempt, done: (wasGone: boolean) => void): void {
    const { clock, inFlight } = this.#context
    const beganAt = this.#turns.get(attempt)!
    const now = (this.#waiters.heardAt = clock.now())
    const [next] = this.#unserved(1)
    const sameTurn = next !== undefined && next.arrivedAt <= beganAt && now - beganAt < TURN_MS
    this.#turns.delete(attempt)
    attempt.release(this.#plain && !sameTurn, done)
    if (!sameTurn) {
      if (this.#plain) this.#dropTicket()
      return this.#passOn(attempt.permit)
    }
    const claim = this.#claim(attempt.permit, next, beganAt)
    inFlight.enter(() =>
      claim((failure) => {
        if (failure) this.#passOn(attempt.permit)
        else this.#proceed()
        inFlight.exit()
      }),
    )
  }

  #passOn(permit: number): void {
    if (!this.#plain) this.#pass(NO_PLACE, permit, permit + 1)
    if (this.#plain ? this.#asking : !this.#hearsWakeUps) this.#rouse(this.#context.quorum.size)
    this.#proceed()
  }

  /** Starts asking if a waiter needs it, and stops if none does. Nobody asks for a plain lock that is held here. */
  #proceed(): void {
    if (this.#asking || (this.#plain && this.#turns.size > 0)) return
    if (this.#unserved(1).length > 0) return void (this.#pause ?? this.#ask())
    this.#endPause()
    this.#requeue(0)
    this.#dropTicket()
    this.#waiters.answer = this.#offered = undefined
    this.#races = this.#waiters.misses = 0
    if (this.#turns.size === 0) this.#context.retire(this)
  }

  /** Up to `most` waiters, in order, for which no claim is under way. */
  #unserved(most: number): LockWaiter[] {
    const claims = this.#claims.size > 0 ? new Map(this.#claims) : this.#claims
    const found: LockWaiter[] = []
    for (const waiter of this.#waiters) {
      const left = claims.get(waiter.ttlMs) ?? 0
      if (left > 0) claims.set(waiter.ttlMs, left - 1)
      else if (found.push(waiter) === most) break
    }
    return found
  }

  #ask(): void {
    this.#endPause()
    this.#asking = true
    this.#waiters.answer = undefined
    this.#context.inFlight.enter(() => {
      const [[next], offered] = [this.#unserved(1), this.#offered]
      this.#offered = undefined
      if (!next) return this.#endAsking()
      if (this.#plain) return this.#claim(0, next)((lost) => (lost ? this.#lose(next, lost) : this.#endAsking()))
      if (offered !== undefined && this.#notOwn([offered]).length > 0) return this.#claimSome([offered], true)
      const few = this.permits > FIRST_LOOK && !this.#queued && this.#unserved(FIRST_LOOK).length < FIRST_LOOK
      this.#survey(few ? FIRST_LOOK : this.permits)
    })
  }

  #notOwn(permits: number[]): number[] {
    const own = new Set(Array.from(this.#turns.keys(), ({ permit }) => permit))
    return permits.filter((permit) => !own.has(permit))
  }

  /** Looks at `span` permits. Only a survey of them all may join the queue. */
  #survey(span: number): void {
    const { quorum, clock, checks, report } = this.#context
    const { id, keys, permits } = this
    const waiting = this.#unserved(permits)
    if (waiting.length === 0) return this.#endAsking()
    if (waiting.some(({ waitMs }) => waitMs > 0)) this.#ticket ||= clock.date()
    const place = { id, ticket: span === permits ? this.#ticket : 0, insists: false }
    this.#queued ||= place.ticket > 0
    this.#wakeUps = 0
    const from = Math.floor(clock.random() * (permits - span + 1))
    const request = { op: 'survey', keys, part: 'permits', value: '', permits, from, to: from + span, place } as const
    survey(quorum, request, (found) => {
      for (const holder of found.holders) checks.checkHolder(holder, keys, permits)
      const act = (): void => {
        const free = this.#notOwn(found.free)
        if (free.length > 0) this.#claimSome(free, span === permits)
        else if (span < permits) this.#survey(permits)
        else this.#lose(waiting[0], found.failure)
      }
      // Data in the plain key would cost a permit for good, with no sign of it while others are free.
      if (found.free.length === 0 || !checks.suspectsData(found.failure)) act()
      else this.#waiters.failIfData(keys).then(act).catch(report)
    })
  }

  /** `onlyThese` says that no other permit is to be had. */
  #claimSome(free: number[], onlyThese: boolean): void {
    const { clock } = this.#context
    const waiting = this.#unserved(free.length + 1)
    const tooFew = waiting.splice(free.length).length > 0 && onlyThese
    const nextTicket = tooFew ? clock.date() : 0
    if (waiting.length === 0) return this.#endAsking()
    // Processes that come together would all go for the lowest again.
    const first = this.#races > 0 ? Math.floor(clock.random() * free.length) : 0
    const failures: [LockWaiter, AttemptFailure][] = []
    let pending = waiting.length
    for (const [index, waiter] of waiting.entries()) {
      const claim = this.#claim(free[(first + index) % free.length], waiter)
      claim((failure) => {
        if (failure) failures.push([waiter, failure])
        if (--pending > 0) return
        if (failures.length === waiting.length) return this.#allFailed(...failures[0])
        this.#ticket = nextTicket
        this.#races = 0
        // The rest are told now, since no survey would ever end their wait while permits keep coming free.
        if (tooFew && failures.every(([, { kind }]) => kind === 'taken')) this.#lose(waiter, TAKEN)
        else this.#endAsking()
      })
    }
    // The next process need not wait for the outcome. If no claim wins, the old ticket brings this one back.
    this.#wakeUps = 0
    this.#requeue(nextTicket)
  }

  /** Sets a permit aside for a waiter, and returns the function that asks for it. */
  #claim(permit: number, waiter: LockWaiter, turnBeganAt?: number): (done: (failure?: AttemptFailure) => void) => void {
    const { quorum, clock, checks } = this.#context
    const { ttlMs } = waiter
    const place = this.#plain ? this.#place(waiter) : NO_PLACE
    const attempt = new LockAttempt(quorum, this.keys, checks.newValue(this.permits), place, permit)
    this.#turns.set(attempt, 0)
    this.#claims.set(ttlMs, (this.#claims.get(ttlMs) ?? 0) + 1)
    return (done) =>
      attempt.acquire(ttlMs, (failure) => {
        const others = this.#claims.get(ttlMs)! - 1
        if (others > 0) this.#claims.set(ttlMs, others)
        else this.#claims.delete(ttlMs)
        if (this.#plain && failure?.kind === 'taken' && failure.by) checks.checkHolder(failure.by, this.keys, 1)
        if (failure) this.#turns.delete(attempt)
        else this.#hand(attempt, ttlMs, turnBeganAt ?? clock.now())
        done(failure)
      })
  }

  /**
   * With several keys it queues only for those that are taken, so that a long wait for one does not block the others.
   * Once woken, it insists on them all for as long as it has waited so far, so that single keys cannot starve it.
   */
  #place({ waitMs }: LockWaiter): QueuePlace {
    const { clock, throttle } = this.#context
    const [now, date] = [clock.now(), clock.date()]
    this.#ticket ||= date
    if (this.#wakeUps > 0) this.#insistsUntil = now + Math.max(date - this.#ticket, 2 * POLL_MS)
    this.#wakeUps = 0
    // Throttled contenders arrive all at once, and would fill the nodes' queues. Their later polls are spread out.
    this.#queued ||= waitMs > 0 && (this.#asked || throttle.slowdown(this) === 1)
    this.#asked = true
    return { id: this.id, ticket: this.#queued ? this.#ticket : 0, insists: now < this.#insistsUntil }
  }

  #hand(attempt: LockAttempt, ttlMs: number, turnBeganAt: number): void {
    this.#turns.set(attempt, turnBeganAt)
    this.#waiters.heardAt = this.#context.clock.now()
    this.#waiters.misses = 0
    for (const waiter of this.#waiters) {
      if (waiter.ttlMs === ttlMs) {
        this.#waiters.delete(waiter)
        if (this.#plain) this.#waiters.tell(TAKEN)
        return waiter.granted(attempt)
      }
      if (this.#plain) break
    }
    this.release(attempt, () => {})
  }

  /** To lose a race is not to find every permit taken, so it looks again. Each loss is a permit fewer to go for. */
  #allFailed(asker: LockWaiter, failure: AttemptFailure): void {
    if (failure.kind !== 'unreachable' && ++this.#races <= this.permits) return this.#endAsking()
    this.#lose(asker, failure.kind === 'taken' ? { kind: 'contested' } : failure)
  }

  #lose(asker: LockWaiter, failure: AttemptFailure): void {
    if (failure.kind === 'taken') this.#races = 0
    this.#waiters.lose(asker, failure, this.keys, () => {
      if (this.#plain && this.#turns.size > 0) this.#waiters.tell(TAKEN)
      else if (this.#unserved(1).length > 0) this.#sleep(this.#waiters.misses)
      if (this.#pause && this.#queued) this.#context.listen()
      this.#endAsking()
    })
  }

  #endAsking(): void {
    this.#asking = false
    this.#proceed()
    this.#context.inFlight.exit()
  }

  /** Pauses, unless a majority has woken it. After `misses` the pause is shorter than between polls. */
  #sleep(misses: number): void {
    const { clock, quorum, throttle } = this.#context
    this.#endPause()
    if (this.#wakeUps >= quorum.size) return
    const backoffMs = misses > 0 ? Math.min(4 * 2 ** misses, POLL_MS) : POLL_MS * throttle.slowdown(this)
    const delayMs = this.#wakeUps > 0 ? STRAGGLER_MS : backoffMs * (1 - clock.random() / 2)
    this.#pause = clock.after(delayMs, () => this.#ask())
  }

  /** So many nodes say that it is its turn. */
  #rouse(nodes: number): void {
    this.#wakeUps += nodes
    if (this.#pause && this.#wakeUps >= this.#context.quorum.size) this.#ask()
    else if (this.#pause && this.#wakeUps === 1) this.#sleep(0)
  }

  #endPause(): void {
    this.#pause?.cancel()
    this.#pause = undefined
  }

  #dropTicket(): void {
    this.#ticket = this.#insistsUntil = this.#wakeUps = 0
    this.#queued = false
  }

  /** Goes to the back, or with the ticket 0 leaves. Wake-ups that were meant for it go to whoever is first now. */
  #requeue(ticket: number): void {
    if (!this.#queued && ticket === 0) return
    this.#queued = ticket > 0
    // An attempt that was never made has nothing to release but the place.
    if (this.#plain) this.#attempt(this.#context.checks.newValue()).release(true, () => {})
    else this.#pass({ id: this.id, ticket, insists: false }, 0, this.permits)
  }

  #attempt(value: string): LockAttempt {
    return new LockAttempt(this.#context.quorum, this.keys, value, { ...NO_PLACE, id: this.id })
  }

  #pass(place: QueuePlace, from: number, to: number): void {
    const { keys, permits } = this
    const request: VoteRequest = { op: 'pass', keys, part: 'permits', value: '', permits, from, to, place }
    for (const node of this.#context.quorum.nodes) if (!node.obstacle(keys)) node.send(request, () => {})
  }
}
