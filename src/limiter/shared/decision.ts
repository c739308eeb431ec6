import type { Decision } from './types.js'

export function newDecision(
  allowed: boolean,
  limit: number,
  remaining: number,
  retryAfterMs: number,
  resetAt: number,
  degraded: boolean,
): Decision {
  return { allowed, limit, remaining, retryAfterMs, resetAt, degraded }
}
