import assert from 'node:assert/strict'
import { validateHeaderValue } from 'node:http'
import { rateLimitHeaders } from 'hotlane/adapters'
import { throws } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'
import { stillEngine } from './still-engine.js'

const test = suite('rate-limit headers')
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

test("a bucket's t is the time until its next unit", async () => {
  const engine = stillEngine()
  const limiter = engine.limiter('b', { limit: 60, per: '1h', burst: 60 })
  const stateAfter = async (cost) => rateLimitHeaders(limiter, await limiter.take(1, { cost })).RateLimit
  assert.deepEqual([await stateAfter(30), await stateAfter(30)], ['"b";r=30;t=60', '"b";r=0;t=60'])
  await engine.advance('100s')
  assert.deepEqual([await stateAfter(1), await stateAfter(2)], ['"b";r=0;t=20', '"b";r=0;t=80'])
})

test('with arrays they list every policy, and Retry-After is the longest wait of those that denied', async () => {
  const engine = stillEngine()
  const rules = { minute: [1, '1m'], hour: [1, '1h'], day: [9, '1d'], open: [Infinity, '1m'] }
  const limiters = Object.entries(rules).map(([name, [limit, per]]) => engine.limiter(name, { limit, per }))
  async function headersAfter(cost) {
    const { decisions } = await engine.takeAll(limiters.map((limiter) => ({ limiter, id: 1, cost })))
    return rateLimitHeaders(limiters, decisions)
  }
  const state = {
    'RateLimit-Policy': '"minute";q=1;w=60, "hour";q=1;w=3600, "day";q=9;w=86400',
    RateLimit: '"minute";r=0;t=60, "hour";r=0;t=3600, "day";r=8;t=86400',
  }
  assert.deepEqual(await headersAfter(1), state)
  assert.deepEqual(await headersAfter(1), { ...state, 'Retry-After': '3600' })
  assert.deepEqual(await headersAfter(2), state)
  assert.deepEqual(rateLimitHeaders(limiters[3], await limiters[3].take(1)), {})
  assert.deepEqual(rateLimitHeaders([], []), {})
})

test('limiters and decisions that do not pair up are refused', () => {
  const limiter = openEngine().limiter('a', { limit: 1, per: '1m' })
  throws(() => rateLimitHeaders([limiter, limiter], [DECISION]), 'INVALID_ARGUMENT', /^decisions: .* 2 limiters, got 1/)
  throws(() => rateLimitHeaders([limiter], { allowed: true, decisions: [DECISION] }), 'INVALID_ARGUMENT', /^decisions:/)
  throws(() => rateLimitHeaders(DECISION, limiter), 'INVALID_ARGUMENT', /^limiters:/)
})

test.run()
