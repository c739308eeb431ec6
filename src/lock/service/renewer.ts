import type { Clock, Timer } from '../../base/clock.js'
import type { Extension, LockAttempt } from './attempt.js'
import type { Quorum } from './quorum.js'

export interface RenewalListener {
  readonly ttlMs: number
  readonly renewForMs: number
  extended(validUntil: number): void
  /** Called once at most, and never after `stop`. */
  lose(reason: string): void
}

/** Renewal starts when this share of the validity is left, which leaves time for several tries. */
const RENEW_AT = 2 / 3
const MAX_RETRY_MS = 100

/** Watches over a lock that was won: renews it, and says when it is lost. */
export class Renewer {
  readonly attempt: LockAttempt
  readonly #clock: Clock
  readonly #request: RenewalListener
  readonly #leadMs: number
  #renewUntil: number
  #notBefore = 0
  #renewing = false
  #trouble: string | undefined
  #stopped = false
  #timer: Timer | undefined

  constructor(attempt: LockAttempt, quorum: Quorum, request: RenewalListener) {
    this.attempt = attempt
    this.#clock = quorum.clock
    this.#request = request
    this.#leadMs = quorum.validityMs(request.ttlMs) * RENEW_AT
    this.#renewUntil = quorum.clock.now() + request.renewForMs
    this.#schedule()
  }

  extend(ttlMs: number, done: (extension: Extension) => void): void {
    if (this.#clock.now() >= this.attempt.validUntil) this.#lose(this.#whyExpired())
    if (this.#stopped) return done({ kind: 'lost' })
    this.attempt.extend(ttlMs, (extension) => {
      if (extension.kind === 'lost') {
        const expired = this.#clock.now() >= this.attempt.validUntil
        this.#lose(expired ? this.#whyExpired() : 'its keys are gone from too many nodes')
      }
      if (this.#stopped) return done({ kind: 'lost' })
      this.#trouble = extension.kind === 'unreachable' ? extension.reason : undefined
      if (extension.kind === 'extended') this.#request.extended(this.attempt.validUntil)
      done(extension)
      this.#schedule()
    })
  }

  /** Lets the lock run out. */
  stopRenewing(): void {
    this.#renewUntil = 0
    this.#schedule()
  }

  stop(): void {
    this.#stopped = true
    this.#timer?.cancel()
  }

  /** One timer: for the next renewal if one is due in time, else for the end of validity. */
  #schedule(): void {
    const { validUntil } = this.attempt
    const now = this.#clock.now()
    const renewAt = Math.max(validUntil - this.#leadMs, this.#notBefore, now)
    this.#timer?.cancel()
    this.#timer =
      !this.#renewing && renewAt < Math.min(validUntil, this.#renewUntil)
        ? this.#clock.after(renewAt - now, () => this.#renew())
        : this.#clock.after(Math.floor(validUntil - now), () => this.#lose(this.#whyExpired()))
  }

  #renew(): void {
    this.#renewing = true
    this.#schedule()
    this.extend(this.#request.ttlMs, () => {
      this.#renewing = false
      this.#notBefore = this.#clock.now() + Math.min(this.#request.ttlMs / 10, MAX_RETRY_MS)
    })
  }

  #whyExpired(): string {
    const { renewForMs } = this.#request
    if (renewForMs === 0) return 'its ttl ran out, and renew is off'
    if (this.#trouble) return `it could not be renewed, since ${this.#trouble}`
    if (this.#clock.now() >= this.#renewUntil) return `it was held for longer than maxHold, ${renewForMs} ms`
    return 'it was not renewed in time, because the nodes were slow or this process was paused'
  }

  #lose(reason: string): void {
    if (this.#stopped) return
    this.stop()
    this.#request.lose(reason)
  }
}
