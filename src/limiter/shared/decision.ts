import type { Decision } from './types.js'

type Fields = [
  allowed: boolean,
  limit: number,
  remaining: number,
  retryAfterMs: number,
  resetAt: number,
  degraded: boolean,
]

/**
 * Makes what an object literal would. But V8 leaves room in a constructor's objects, so the private fields that
 * app/charge.ts adds need no second allocation (bench/suites/limits.js).
 */
export const PlainDecision = function (
  this: Decision,
  allowed: boolean,
  limit: number,
  remaining: number,
  retryAfterMs: number,
  resetAt: number,
  degraded: boolean,
) {
  this.allowed = allowed
  this.limit = limit
  this.remaining = remaining
  this.retryAfterMs = retryAfterMs
  this.resetAt = resetAt
  this.degraded = degraded
} as unknown as new (...fields: Fields) => Decision
PlainDecision.prototype = Object.prototype
