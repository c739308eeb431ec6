import type { Claim, Extension } from './claim.js'
import type { Clock } from './clock.js'
import type { Quorum } from './quorum.js'

export interface HoldEvents {
  /** The claim's validity has grown. */
  extended(): void
  /** Called once at most, and never after `stop`. */
  lost(reason: string): void
}

/** Renewal starts when this share of the validity is left, which leaves time for several tries. */
const RENEW_AT = 2 / 3
const MAX_RETRY_MS = 100

/** Watches over a lock that was won: renews it, and says when it is lost. */
export class Hold {
  readonly claim: Claim
  readonly #clock: Clock
  readonly #ttlMs: number
  readonly #leadMs: number
  readonly #renewForMs: number
  #renewUntil: number
  readonly #events: HoldEvents
  #notBefore = 0
  #renewing = false
  #trouble: string | undefined
  #stopped = false
  #cancelTimer: (() => void) | undefined

  constructor(claim: Claim, quorum: Quorum, ttlMs: number, renewForMs: number, events: HoldEvents) {
    this.claim = claim
    this.#clock = quorum.clock
    this.#ttlMs = ttlMs
    this.#leadMs = quorum.validityMs(ttlMs) * RENEW_AT
    this.#renewForMs = renewForMs
    this.#renewUntil = quorum.clock.now() + renewForMs
    this.#events = events
    this.#schedule()
  }

  extend(ttlMs: number, done: (extension: Extension) => void): void {
    if (this.#clock.now() >= this.claim.validUntil) this.#lose(this.#whyExpired())
    if (this.#stopped) return done({ kind: 'lost' })
    this.claim.extend(ttlMs, (extension) => {
      if (extension.kind === 'lost') {
        const expired = this.#clock.now() >= this.claim.validUntil
        this.#lose(expired ? this.#whyExpired() : 'its keys are gone from too many nodes')
      }
      if (this.#stopped) return done({ kind: 'lost' })
      this.#trouble = extension.kind === 'unreachable' ? extension.reason : undefined
      if (extension.kind === 'extended') this.#events.extended()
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
    this.#cancelTimer?.()
  }

  /** One timer: for the next renewal if one is due in time, else for the end of validity. */
  #schedule(): void {
    const { validUntil } = this.claim
    const now = this.#clock.now()
    const renewAt = Math.max(validUntil - this.#leadMs, this.#notBefore, now)
    this.#cancelTimer?.()
    this.#cancelTimer =
      !this.#renewing && renewAt < Math.min(validUntil, this.#renewUntil)
        ? this.#clock.after(renewAt - now, () => this.#renew())
        : this.#clock.after(Math.floor(validUntil - now), () => this.#lose(this.#whyExpired()))
  }

  #renew(): void {
    this.#renewing = true
    this.#schedule()
    this.extend(this.#ttlMs, () => {
      this.#renewing = false
      this.#notBefore = this.#clock.now() + Math.min(this.#ttlMs / 10, MAX_RETRY_MS)
    })
  }

  #whyExpired(): string {
    if (this.#renewForMs === 0) return 'its ttl ran out, and renew is off'
    if (this.#trouble) return `it could not be renewed, since ${this.#trouble}`
    if (this.#clock.now() >= this.#renewUntil) return `it was held for longer than maxHold, ${this.#renewForMs} ms`
    return 'it was not renewed in time, because the nodes were slow or this process was paused'
  }

  #lose(reason: string): void {
    if (this.#stopped) return
    this.stop()
    this.#events.lost(reason)
  }
}
