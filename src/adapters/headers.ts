import { invalid, show } from '../base/check.js'
import type { Decision, Limiter } from '../limiter/shared/types.js'
import { nowOf } from './limiters.js'

/** The largest integer of a structured field (RFC 9651). */
const MAX_INTEGER = 999_999_999_999_999

/**
 * `RateLimit`, `RateLimit-Policy` and, on a denial that waiting can cure, `Retry-After`, for any other server.
 * With arrays, as for `takeAll`, the headers list every policy. A limit of Infinity is no policy, and is left out.
 */
export function rateLimitHeaders(
  limiters: Limiter | readonly Limiter[],
  decisions: Decision | readonly Decision[],
): Record<string, string> {
  const pairs = pair([limiters].flat(), [decisions].flat())
  const limited = pairs.filter(([, { limit }]) => limit !== Infinity)
  const waits = pairs.filter(([, { allowed }]) => !allowed).map(([, { retryAfterMs }]) => retryAfterMs)
  const waitMs = Math.max(...waits)
  return {
    ...(limited.length > 0 && {
      'RateLimit-Policy': limited.map((each) => policyOf(...each)).join(', '),
      RateLimit: limited.map((each) => stateOf(...each)).join(', '),
    }),
    ...(Number.isFinite(waitMs) && { 'Retry-After': String(seconds(waitMs)) }),
  }
}

function pair(limiters: Limiter[], decisions: Decision[]): [Limiter, Decision][] {
  if (limiters.length !== decisions.length) {
    throw invalid('decisions', `expected one for each of the ${limiters.length} limiters, got ${decisions.length}`)
  }
  return limiters.map((limiter, index) => {
    const decision = decisions[index]
    if (typeof limiter?.name !== 'string') throw invalid('limiters', `expected a limiter, got ${show(limiter)}`)
    if (typeof decision?.limit !== 'number') throw invalid('decisions', `expected a decision, got ${show(decision)}`)
    return [limiter, decision]
  })
}

function policyOf({ name, perMs }: Limiter, { limit }: Decision): string {
  return `${quoted(name)};q=${Math.min(limit, MAX_INTEGER)}${perMs === undefined ? '' : `;w=${seconds(perMs)}`}`
}

function stateOf(limiter: Limiter, decision: Decision): string {
  const remaining = Math.min(decision.remaining, MAX_INTEGER)
  return `${quoted(limiter.name)};r=${remaining};t=${seconds(msUntilMore(limiter, decision))}`
}

/** Until a denied take would fit, or else until the id gains a unit. */
function msUntilMore(limiter: Limiter, { allowed, limit, remaining, retryAfterMs, resetAt }: Decision): number {
  if (!allowed && retryAfterMs !== Infinity) return retryAfterMs
  const { burst, perMs } = limiter
  // A bucket is full at `resetAt`, and gains its units one by one until then.
  const laterUnitsMs = burst && limit > 0 ? (Math.max(0, burst - remaining - 1) * perMs!) / limit : 0
  // `resetAt` is rounded up, which must not add a second.
  return Math.max(0, resetAt - laterUnitsMs - nowOf(limiter) - (burst ? 1 : 0))
}

/** A structured string is printable ASCII. */
function quoted(name: string): string {
  return `"${name.replace(/[^ -~]+|["\\%]/g, encodeURIComponent)}"`
}

function seconds(ms: number): number {
  return Math.min(Math.ceil(ms / 1000), MAX_INTEGER)
}
