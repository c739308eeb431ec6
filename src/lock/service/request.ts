import { deferred } from '../../base/deferred.js'
import { HotlaneError } from '../../base/errors.js'
import type { Deadlines } from '../shared/deadlines.js'
import type { Acquired } from '../shared/protocol.js'
import type { LockStats } from '../shared/stats.js'
import type { AttemptFailure, LockAttempt } from './attempt.js'
import type { Contender, ContenderContext, LockWaiter } from './contender.js'
import { type RenewalListener, Renewer } from './renewer.js'

type CallOptions = { ttlMs: number; waitMs: number; renewForMs: number; scoped: boolean }

export interface LockContext extends ContenderContext {
  readonly deadlines: Deadlines
  readonly counts: Omit<LockStats, 'nodes' | 'votingNodes'>
}

/** One call for a lock, as the service thread sees it: waiting, then perhaps holding, then over. */
export class LockRequest implements LockWaiter, RenewalListener {
  readonly seat: number
  readonly cell: number
  readonly ttlMs: number
  readonly waitMs: number
  readonly renewForMs: number
  readonly arrivedAt: number
  readonly outcome = deferred<Acquired | null>()
  waiting = true
  /** Whether its work may go on after its thread has detached. */
  outlastsThread = false
  readonly #context: LockContext
  readonly #scoped: boolean
  readonly #onLoss: (reason: string) => void
  #contender: Contender | undefined
  #renewer: Renewer | undefined

  constructor(
    context: LockContext,
    seat: number,
    cell: number,
    options: CallOptions,
    onLoss: (reason: string) => void,
  ) {
    this.seat = seat
    this.cell = cell
    this.ttlMs = options.ttlMs
    this.waitMs = options.waitMs
    this.renewForMs = options.renewForMs
    this.arrivedAt = context.clock.now()
    this.#context = context
    this.#scoped = options.scoped
    this.#onLoss = onLoss
    context.counts.waiting++
  }

  /** Whether the work of a `run` is under way, and has the keys. */
  get working(): boolean {
    return this.#scoped && this.#renewer !== undefined
  }

  join(contender: Contender): void {
    this.#contender = contender
    contender.join(this)
  }

  granted(attempt: LockAttempt): void {
    const { quorum, counts, deadlines } = this.#context
    this.#endWait()
    counts.held++
    counts.acquired++
    if (attempt.wroteBack) counts.writeBacks++
    deadlines.set(this.cell, attempt.validUntil)
    this.#renewer = new Renewer(attempt, quorum, this)
    this.outcome.resolve([this.cell, attempt.fence])
  }

  extended(validUntil: number): void {
    this.#context.counts.extended++
    this.#context.deadlines.set(this.cell, validUntil)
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
      if (!this.#renewer) return resolve(false)
      this.#renewer.extend(ttlMs, (extension) => {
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
    const { clock, counts, deadlines } = this.#context
    const lapsed = clock.now() >= attempt.validUntil
    // Before the keys are freed, so that the next holder never overlaps one that still believes.
    deadlines.set(this.cell, 0)
    return new Promise((resolve) => {
      this.#contender!.release(attempt, (wasGone) => {
        if (wasGone || lapsed) counts.lost++
        resolve(wasGone)
      })
    })
  }

  lose(reason: string): void {
    const attempt = this.#endHold()
    if (!attempt) return
    this.#context.counts.lost++
    this.#context.deadlines.set(this.cell, 0)
    this.#onLoss(reason)
    this.#contender!.release(attempt, () => {})
  }

  /** Stops renewing, and tells the holder. The keys stay until it releases them, or they run out. */
  interrupt(reason: string): void {
    this.#renewer?.stopRenewing()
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
    const renewer = this.#renewer
    if (!renewer) return undefined
    renewer.stop()
    this.#renewer = undefined
    this.#context.counts.held--
    return renewer.attempt
  }
}
