import type { Timer } from '../../base/clock.js'
import { deferred } from '../../base/deferred.js'
import { HotlaneError } from '../../base/errors.js'
import type { Acquired, LockCall } from '../shared/protocol.js'
import type { AttemptFailure, Extension, LockAttempt } from '../shared/attempt.js'
import type { Contender, LockContext } from './contender.js'
import type { LockWaiter } from './waiters.js'

/** Renewal starts when this share of the validity is left, which leaves time for several tries. */
const RENEW_AT = 2 / 3
const MAX_RETRY_MS = 100

/** One call for a lock, as the service thread sees it: waiting, then perhaps holding and renewing, then over. */
export class LockRequest implements LockWaiter {
  readonly seat: number
  readonly cell: number
  readonly ttlMs: number
  readonly waitMs: number
  readonly arrivedAt: number
  readonly outcome = deferred<Acquired | null>()
  waiting = true
  /** Whether its work may go on after its thread has detached. */
  outlastsThread = false
  readonly #context: LockContext
  readonly #renewForMs: number
  readonly #scoped: boolean
  readonly #onLoss: (reason: string) => void
  #contender: Contender | undefined
  /** The attempt that won, for as long as the lock is held. */
  #held: LockAttempt | undefined
  #renewUntil = 0
  /** No renewal starts before this time. Infinity while one is under way. */
  #notBefore = 0
  /** Why the last extension failed. */
  #trouble: string | undefined
  #timer: Timer | undefined

  constructor(context: LockContext, seat: number, cell: number, call: LockCall, onLoss: (reason: string) => void) {
    ;[, , this.ttlMs, this.waitMs, this.#renewForMs, this.#scoped] = call
    this.seat = seat
    this.cell = cell
    this.arrivedAt = context.clock.now()
    this.#context = context
    this.#onLoss = onLoss
    context.counts.waiting++
  }

  /** Whether the work of a `run` is under way, and has the keys. */
  get working(): boolean {
    return this.#scoped && this.#held !== undefined
  }

  join(contender: Contender): void {
    this.#contender = contender
    contender.join(this)
  }

  granted(attempt: LockAttempt): void {
    const { clock, memory } = this.#context
    memory.count('acquired')
    if (attempt.wroteBack) memory.count('writeBacks')
    memory.setDeadline(this.cell, attempt.validUntil)
    this.hold(this.#contender!, attempt, clock.now())
    this.outcome.resolve([this.cell, attempt.fence, attempt.permit])
  }

  hold(contender: Contender, attempt: LockAttempt, since: number): void {
    this.#endWait()
    this.#context.counts.held++
    this.#contender = contender
    this.#held = attempt
    this.#renewUntil = since + this.#renewForMs
    this.#schedule()
  }

  refused(failure: AttemptFailure): void {
    this.#endWait()
    if (failure.kind !== 'unreachable') {
      this.#context.counts.busy++
      return this.outcome.resolve(null)
    }
    if (!failure.bug) this.#context.counts.noQuorum++
    this.outcome.reject(failure.bug ?? new HotlaneError('NO_QUORUM', failure.reason))
  }

  /** Ends the wait with an error. */
  fail(error: Error): void {
    this.outcome.reject(error)
    void this.release()
  }

  extend(ttlMs: number): Promise<boolean> {
    return new Promise((resolve, reject) => {
      this.#extend(ttlMs, (extension) => {
        if (extension.kind === 'unreachable') reject(extension.bug ?? new HotlaneError('NO_QUORUM', extension.reason))
        else resolve(extension.kind === 'extended')
      })
    })
  }

  /** Resolves to true if the nodes showed that the lock had been lost. */
  release(): Promise<boolean> {
    if (this.waiting) {
      this.#endWait()
      this.#contender?.withdraw(this)
      this.outcome.resolve(null)
    }
    const attempt = this.#endHold()
    if (!attempt) return Promise.resolve(false)
    const { clock, memory } = this.#context
    const lapsed = clock.now() >= attempt.validUntil
    // Before the keys are freed, so that the next holder never overlaps one that still believes.
    memory.setDeadline(this.cell, 0)
    return new Promise((resolve) => {
      this.#contender!.release(attempt, (wasGone) => {
        if (wasGone || lapsed) memory.count('lost')
        resolve(wasGone)
      })
    })
  }

  lose(reason: string): void {
    const attempt = this.#endHold()
    if (!attempt) return
    this.#context.memory.count('lost')
    this.#context.memory.setDeadline(this.cell, 0)
    this.#onLoss(reason)
    this.#contender!.release(attempt, () => {})
  }

  /** Stops renewing, and tells the holder. The keys stay until it releases them, or they run out. */
  interrupt(reason: string): void {
    this.#renewUntil = 0
    this.#schedule()
    this.#onLoss(reason)
  }

  /** Stops renewing. The keys stay even if they are released, and so does the validity that the holder sees. */
  abandon(reason: string): void {
    if (this.#endHold()) this.#onLoss(reason)
  }

  #endWait(): void {
    this.waiting = false
    this.#context.counts.waiting--
  }

  #endHold(): LockAttempt | undefined {
    const attempt = this.#held
    if (!attempt) return undefined
    this.#timer?.cancel()
    this.#held = undefined
    this.#context.counts.held--
    return attempt
  }

  #extend(ttlMs: number, done: (extension: Extension) => void): void {
    const { clock, counts, memory } = this.#context
    if (this.#held && clock.now() >= this.#held.validUntil) this.lose(this.#whyExpired())
    const attempt = this.#held
    if (!attempt) return done({ kind: 'lost' })
    attempt.extend(ttlMs, (extension) => {
      if (extension.kind === 'lost') {
        this.lose(clock.now() >= attempt.validUntil ? this.#whyExpired() : 'its keys are gone from too many nodes')
      }
      if (!this.#held) return done({ kind: 'lost' })
      this.#trouble = extension.kind === 'unreachable' ? extension.reason : undefined
      if (extension.kind === 'extended') {
        counts.extended++
        memory.setDeadline(this.cell, attempt.validUntil)
      }
      done(extension)
      this.#schedule()
    })
  }

  /** One timer: for the next renewal if one is due in time, else for the end of validity. */
  #schedule(): void {
    if (!this.#held) return
    const { clock, quorum } = this.#context
    const { validUntil } = this.#held
    const now = clock.now()
    const renewAt = Math.max(validUntil - quorum.validityMs(this.ttlMs) * RENEW_AT, this.#notBefore, now)
    this.#timer?.cancel()
    this.#timer =
      renewAt < Math.min(validUntil, this.#renewUntil)
        ? clock.after(renewAt - now, () => this.#renew())
        : clock.after(Math.floor(validUntil - now), () => this.lose(this.#whyExpired()))
  }

  #renew(): void {
    this.#notBefore = Infinity
    this.#schedule()
    this.#extend(this.ttlMs, () => {
      this.#notBefore = this.#context.clock.now() + Math.min(this.ttlMs / 10, MAX_RETRY_MS)
    })
  }

  #whyExpired(): string {
    const renewForMs = this.#renewForMs
    if (renewForMs === 0) return 'its ttl ran out, and renew is off'
    if (this.#trouble) return `it could not be renewed, since ${this.#trouble}`
    if (this.#context.clock.now() >= this.#renewUntil) return `it was held for longer than maxHold, ${renewForMs} ms`
    return 'it was not renewed in time, because the nodes were slow or this process was paused'
  }
}
