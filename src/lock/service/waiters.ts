import type { ServiceContext } from '../../runtime/service/service.js'
import type { AttemptFailure, LockAttempt } from '../shared/attempt.js'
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

type WaitersContext = ServiceContext & { readonly checks: SetupChecks }

/** A split or missed vote is tried this often before a waiter is told of it. */
const MIN_TRIES = 3

/** A contender's waiters in order of arrival, and what each is told when its time is up. */
export class Waiters extends WaitList<LockWaiter> {
  /** Votes in a row that were split or missed. */
  misses = 0
  /** When a majority last answered. */
  heardAt = 0
  /** What a waiter that gives up now is told. Undefined while that is being found out. */
  answer: AttemptFailure | undefined
  readonly #context: WaitersContext
  readonly #withdraw: (waiter: LockWaiter) => void
  /** Those whose time ran out while there was no `answer`. */
  readonly #overdue = new Set<LockWaiter>()

  /** `withdraw` has to delete the waiter. */
  constructor(context: WaitersContext, withdraw: (waiter: LockWaiter) => void) {
    super()
    this.#context = context
    this.#withdraw = withdraw
  }

  join(waiter: LockWaiter): void {
    const { clock } = this.#context
    const timed = waiter.waitMs > 0 && waiter.waitMs < Infinity
    const leftMs = waiter.arrivedAt + waiter.waitMs - clock.now()
    this.add(waiter, timed ? clock.after(leftMs, () => this.#giveUp(waiter)) : undefined)
    if (waiter.waitMs === 0) this.#giveUp(waiter)
  }

  override delete(waiter: LockWaiter): boolean {
    this.#overdue.delete(waiter)
    return super.delete(waiter)
  }

  tell(answer: AttemptFailure): void {
    this.answer = answer
    for (const waiter of this.#overdue) {
      this.delete(waiter)
      waiter.refused(answer)
    }
  }

  /** Takes note of a vote that `asker` lost, and calls `done`. If a key holds data, every waiter has failed by then. */
  lose(asker: LockWaiter, failure: AttemptFailure, keys: readonly string[], done: () => void): void {
    const { checks, report } = this.#context
    const conclude = (failed: boolean): void => {
      if (!failed) this.#lost(asker, failure)
      done()
    }
    if (checks.suspectsData(failure)) this.failIfData(keys).then(conclude).catch(report)
    else conclude(false)
  }

  /** Resolves to whether a key holds data, in which case every waiter has failed. */
  async failIfData(keys: readonly string[]): Promise<boolean> {
    const error = await this.#context.checks.findData(keys).catch((bug: Error) => bug)
    if (!error) return false
    while (this.first) this.first.fail(error)
    return true
  }

  #lost(asker: LockWaiter, failure: AttemptFailure): void {
    const { clock, timeoutMs } = this.#context
    this.misses = failure.kind === 'taken' ? 0 : this.misses + 1
    const now = clock.now()
    if (failure.kind !== 'unreachable') this.heardAt = now
    // Votes too slow for one waiter's ttl may do for those behind it.
    const late = failure.kind === 'unreachable' && failure.late
    if (this.misses >= MIN_TRIES && late && this.hasTtlAbove(asker.ttlMs)) {
      ;[this.misses, this.heardAt] = [0, now]
      if (this.delete(asker)) asker.refused(failure)
    } else if (failure.kind === 'taken' || this.misses >= MIN_TRIES) {
      for (const waiter of this) {
        if (now - Math.max(waiter.arrivedAt, this.heardAt) < timeoutMs) break
        this.#overdue.add(waiter)
      }
      this.tell(failure)
    }
  }

  #giveUp(waiter: LockWaiter): void {
    const { answer } = this
    if (!answer) return void this.#overdue.add(waiter)
    this.#withdraw(waiter)
    waiter.refused(answer)
  }
}
