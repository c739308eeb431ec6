import { deferred } from '../../base/deferred.js'
import { HotlaneError } from '../../base/errors.js'
import type { Terms } from '../app/options.js'
import type { Deadlines } from '../shared/deadlines.js'
import type { LockStats } from '../shared/stats.js'
import type { Claim, Failure } from './claim.js'
import type { Contender, Waiter } from './contender.js'
import { Hold } from './hold.js'
import type { Quorum } from './quorum.js'

/** The lock's cell in `Deadlines`, and its fencing token. */
export type Grant = [cell: number, fence: number]

export interface Ledger {
  readonly quorum: Quorum
  readonly deadlines: Deadlines
  readonly counts: Omit<LockStats, 'nodes' | 'votingNodes'>
}

export interface TenureTerms extends Omit<Terms, 'signal'> {
  /** Whether `run` asks, whose work is known to go on until the release. */
  scoped: boolean
}

/** One call for a lock, as the service thread sees it: waiting, then perhaps holding, then over. */
export class Tenure implements Waiter {
  readonly cell: number
  readonly ttlMs: number
  readonly waitMs: number
  readonly arrivedAt: number
  readonly scoped: boolean
  waiting = true
  readonly #ledger: Ledger
  readonly #renewForMs: number
  readonly #onLoss: (reason: string) => void
  readonly #outcome = deferred<Grant | null>()
  #contender: Contender | undefined
  #hold: Hold | undefined

  constructor(ledger: Ledger, cell: number, terms: TenureTerms, onLoss: (reason: string) => void) {
    this.cell = cell
    this.ttlMs = terms.ttlMs
    this.waitMs = terms.waitMs
    this.scoped = terms.scoped
    this.arrivedAt = ledger.quorum.clock.now()
    this.#ledger = ledger
    this.#renewForMs = terms.renewForMs
    this.#onLoss = onLoss
    ledger.counts.waiting++
  }

  get outcome(): Promise<Grant | null> {
    return this.#outcome.promise
  }

  /** Whether the work of a `run` is under way, and has the keys. */
  get working(): boolean {
    return this.scoped && this.#hold !== undefined
  }

  join(contender: Contender): void {
    this.#contender = contender
    contender.join(this)
  }

  granted(claim: Claim): void {
    const { quorum, counts, deadlines } = this.#ledger
    this.#endWait()
    counts.held++
    counts.acquired++
    if (claim.wroteBack) counts.writeBacks++
    deadlines.set(this.cell, claim.validUntil)
    this.#hold = new Hold(claim, quorum, this.ttlMs, this.#renewForMs, {
      extended: () => {
        counts.extended++
        deadlines.set(this.cell, claim.validUntil)
      },
      lost: (reason) => this.lose(reason),
    })
    this.#outcome.resolve([this.cell, claim.fence])
  }

  refused(failure: Failure): void {
    this.#endWait()
    if (failure.kind === 'unreachable') {
      if (failure.bug) return this.#outcome.reject(failure.bug)
      this.#ledger.counts.noQuorum++
      this.#outcome.reject(new HotlaneError('NO_QUORUM', failure.reason))
    } else {
      this.#ledger.counts.busy++
      this.#outcome.resolve(null)
    }
  }

  /** Ends the wait with an error. */
  fail(error: Error): void {
    this.#outcome.reject(error)
    void this.release()
  }

  extend(ttlMs: number): Promise<boolean> {
    return new Promise((resolve, reject) => {
      if (!this.#hold) return resolve(false)
      this.#hold.extend(ttlMs, (extension) => {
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
      this.#outcome.resolve(null)
    }
    const claim = this.#endHold()
    if (!claim) return Promise.resolve(false)
    const { quorum, counts, deadlines } = this.#ledger
    const lapsed = quorum.clock.now() >= claim.validUntil
    // Before the keys are freed, so that the next holder never overlaps one that still believes.
    deadlines.set(this.cell, 0)
    return new Promise((resolve) => {
      this.#contender!.release(claim, (wasGone) => {
        if (wasGone || lapsed) counts.lost++
        resolve(wasGone)
      })
    })
  }

  lose(reason: string): void {
    const claim = this.#endHold()
    if (!claim) return
    this.#ledger.counts.lost++
    this.#ledger.deadlines.set(this.cell, 0)
    this.#onLoss(reason)
    this.#contender!.release(claim, () => {})
  }

  /** Stops renewing, and tells the holder. The keys stay until it releases them, or they run out. */
  interrupt(reason: string): void {
    this.#hold?.stopRenewing()
    this.#onLoss(reason)
  }

  /** Stops renewing. The keys stay even if they are released, and so does the validity that the holder sees. */
  abandon(reason: string): void {
    if (this.#endHold()) this.#onLoss(reason)
  }

  #endWait(): void {
    this.waiting = false
    this.#ledger.counts.waiting--
  }

  #endHold(): Claim | undefined {
    const hold = this.#hold
    if (!hold) return undefined
    hold.stop()
    this.#hold = undefined
    this.#ledger.counts.held--
    return hold.claim
  }
}
