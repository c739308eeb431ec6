import assert from 'node:assert/strict'
import { validateHeaderValue } from 'node:http'
import { expressRateLimitStore, fastifyRateLimitStore, rateLimitHeaders } from 'hotlane/adapters'
import { throws } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'

const test = suite('rate-limit headers and options')
const DECISION = { allowed: true, limit: 100, remaining: 50, retryAfterMs: 0, resetAt: 0, degraded: false }

test('they state the policy and what remains, and Retry-After only where waiting helps', async () => {
  const limiter = openEngine().limiter('default', { limit: 100, per: '1m' })
  const headers = rateLimitHeaders(limiter, await limiter.take(1, { cost: 50 }))
  assert.deepEqual(Object.keys(headers), ['RateLimit-Policy', 'RateLimit'])
  assert.equal(headers['RateLimit-Policy'], '"default";q=100;w=60')
  assert.match(headers.RateLimit, /^"default";r=50;t=(60|[3-5]\d)$/)
  const denial = rateLimitHeaders(limiter, { ...DECISION, allowed: false, remaining: 0, retryAfterMs: 1001 })
  assert.deepEqual([denial.RateLimit, denial['Retry-After']], ['"default";r=0;t=2', '2'])
  assert.equal('Retry-After' in rateLimitHeaders(limiter, await limiter.take(1, { cost: 101 })), false)
})

test("a name stays text, a quota has no window's length, and numbers fit a structured field", () => {
  const limiter = openEngine().limiter('a"b\\\r\nü%', { limit: 1, resets: 'month' })
  const headers = rateLimitHeaders(limiter, { ...DECISION, limit: Number.MAX_SAFE_INTEGER })
  assert.equal(headers['RateLimit-Policy'], '"a%22b%5C%0D%0A%C3%BC%25";q=999999999999999')
  for (const entry of Object.entries(headers)) validateHeaderValue(...entry)
})

test('a store refuses what it cannot honour', () => {
  const engine = openEngine()
  throws(() => expressRateLimitStore('api'), 'INVALID_ARGUMENT', /^engine:/)
  throws(() => expressRateLimitStore(engine), 'INVALID_ARGUMENT', /^name:/)
  throws(() => expressRateLimitStore(engine, 'a', { fallback: 'open' }), 'INVALID_ARGUMENT', /^fallback:/)
  const Store = fastifyRateLimitStore(engine, 'a')
  throws(() => new Store({}).child({ continueExceeding: true }), 'INVALID_ARGUMENT', /^continueExceeding:/)
})

test.run()
