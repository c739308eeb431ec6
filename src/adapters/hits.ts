import { lazyLru } from '../base/libraries.js'
import type { Decision, Limiter } from '../limiter/shared/types.js'
import { despiteOutage, type Limiters } from './limiters.js'

const MAX_DENIED_IDS = 100_000
/** A limit that only counts. Under Infinity, `remaining` would not tell the count. */
const UNREACHABLE = Number.MAX_SAFE_INTEGER

export interface Count {
  hits: number
  resetAt: number
}

/** A host's settings for one request. */
export interface Policy {
  /** With 0, a hit opens no window, but counts in one that is running. */
  windowMs: number
  /** Whether other requests for the same id may give another `windowMs`. */
  varies: boolean
  /** UNREACHABLE unless given. */
  limit?: number
  /** The store decides and counts every hit, since the host hides the limit or acts on the exact count beyond it. */
  countsAll: boolean
}

/**
 * Counts hits for a host that compares them with the limit itself, and may take back any hit, even one that it denied.
 *
 * Unless `countsAll`, a limiter enforces the limit, with leases. Its denials use nothing up, so a second limiter counts
 * them. Taking back a denied hit must come off that second count, or it would let another request through.
 */
export class Hits {
  readonly #limiters: Limiters
  /** The denials that this thread may yet take back. Hits that are taken back together cannot all claim the same one. */
  readonly #ownDenials = lazyLru<string, Count>({ max: MAX_DENIED_IDS })

  constructor(limiters: Limiters) {
    this.#limiters = limiters
  }

  async add(id: string, policy: Policy): Promise<Count> {
    const { windowMs, limit = UNREACHABLE } = policy
    if (windowMs === 0 && (await this.read(id, policy)).hits === 0) return { hits: 1, resetAt: this.#limiters.now() }
    const options = { limit: enforcedBy(policy), ...(policy.varies && { per: Math.max(1, windowMs) }) }
    const decision = await this.#counts(policy).take(id, options)
    const resetAt = this.#limiters.endOf(decision)
    if (decision.allowed) return { hits: Math.max(1, usedOf(decision)), resetAt }

    const key = denialKey(id, policy)
    this.#ownDenials().set(key, { hits: this.#ownDenialsOf(key) + 1, resetAt })
    if (decision.degraded) return { hits: limit + 1, resetAt }
    const per = Math.max(1, Math.ceil(this.#limiters.msUntil(resetAt)))
    const denials = await this.#denials().take(key, { limit: UNREACHABLE, per })
    return { hits: limit + (denials.degraded ? 1 : usedOf(denials)), resetAt }
  }

  async read(id: string, policy: Policy): Promise<Count> {
    const decision = await this.#counts(policy).get(id, { limit: enforcedBy(policy) })
    const resetAt = this.#limiters.endOf(decision)
    if (decision.allowed) return { hits: usedOf(decision), resetAt }
    return { hits: (policy.limit ?? UNREACHABLE) + ((await this.#denialsOf(denialKey(id, policy))) ?? 0), resetAt }
  }

  async takeBack(id: string, policy: Policy): Promise<void> {
    const key = denialKey(id, policy)
    const mayBeDenied = this.#ownDenialsOf(key) > 0
    if (mayBeDenied) this.#ownDenials().get(key)!.hits--
    // Another process may have reset the id since, and the denials with it.
    const wasDenied = mayBeDenied && (await this.#denialsOf(key)) !== 0
    await despiteOutage(wasDenied ? this.#denials().refund(key) : this.#counts(policy).refund(id))
  }

  /** With `after`, the window keeps its count, and ends that many milliseconds from now. */
  async reset(id: string, policy: Policy, options?: { after: number }): Promise<void> {
    const key = denialKey(id, policy)
    if (!options) this.#ownDenials().delete(key)
    await Promise.all([
      this.#counts(policy).reset(id, options),
      policy.countsAll || this.#denials().reset(key, options),
    ])
  }

  #counts({ windowMs, varies, countsAll }: Policy): Limiter {
    return this.#limiters.get(countsAll ? 'all' : 'hits', varies ? 'any' : windowMs, !countsAll)
  }

  /** Without leases, whose unspent units would pass for denials. */
  #denials(): Limiter {
    return this.#limiters.get('denials', 'any', false)
  }

  /** Those of all processes. Undefined while the store is away. */
  async #denialsOf(key: string): Promise<number | undefined> {
    const decision = await this.#denials().get(key, { limit: UNREACHABLE })
    return decision.degraded ? undefined : usedOf(decision)
  }

  #ownDenialsOf(key: string): number {
    const denied = this.#ownDenials().get(key)
    return denied && denied.resetAt > this.#limiters.now() ? denied.hits : 0
  }
}

function enforcedBy({ countsAll, limit = UNREACHABLE }: Policy): number {
  return countsAll ? UNREACHABLE : limit
}

function usedOf({ limit, remaining }: Decision): number {
  return limit - remaining
}

function denialKey(id: string, { windowMs, varies }: Policy): string {
  return `${varies ? 'any' : windowMs} ${id}`
}
