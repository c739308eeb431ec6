import assert from 'node:assert/strict'
import {
  restMsAfter,
  jittered,
  servesOnError,
  servesWhileLoading,
  shouldRefresh,
} from '../../dist/cache/shared/freshness.js'
import { checkDefinition, checkLoadedFreshness, drawLifetime } from '../../dist/cache/app/options.js'
import { random } from '../support/random.js'
import { suite } from '../support/suite.js'

const test = suite('freshness')
const lifetime = (fields) => ({
  freshMs: 60_000,
  staleWhileRevalidateMs: 0,
  staleIfErrorMs: 0,
  loadMs: 1000,
  ...fields,
})

/** The mean number of loads per expiry without a lease, for Poisson arrivals at 140 per load time. */
function meanStampede(beta, trials) {
  const next = random(7)
  const entry = lifetime()
  let loads = 0
  for (let trial = 0; trial < trials; trial++) {
    let replacedAtMs = Infinity
    for (let ageMs = 25_000; ageMs < replacedAtMs; ageMs -= (Math.log(1 - next()) * entry.loadMs) / 140) {
      if (!shouldRefresh(entry, ageMs, beta, next())) continue
      replacedAtMs = Math.min(replacedAtMs, ageMs + entry.loadMs)
      loads++
    }
  }
  return loads / trials
}

test('XFetch alone gives the stampedes that its paper predicts, about e^(1/β)', () => {
  for (const [beta, expected] of [
    [1, 2.67],
    [1.5, 1.91],
  ]) {
    const mean = meanStampede(beta, 2000)
    console.log(`β = ${beta}: ${mean} loads per expiry`)
    assert.ok(Math.abs(mean / expected - 1) < 0.1, `β = ${beta} gave ${mean}`)
  }
})

test('nothing is refreshed early with β = 0, or in the first half of a life that has room for two loads', () => {
  const luckiest = 1 - 2 ** -53
  assert.equal(shouldRefresh(lifetime(), 59_999, 0, luckiest), false)
  assert.equal(shouldRefresh(lifetime(), 60_000, 0, 0), true)
  assert.equal(shouldRefresh(lifetime({ freshMs: 10_000 }), 4999, 1, luckiest), false)
  assert.equal(shouldRefresh(lifetime({ freshMs: 10_000 }), 5000, 1, luckiest), true)
  assert.equal(shouldRefresh(lifetime({ freshMs: 3000 }), 1000, 1, luckiest), true)
})

test('both stale periods start when freshness ends', () => {
  const entry = lifetime({ freshMs: 100, staleWhileRevalidateMs: 20, staleIfErrorMs: 50 })
  assert.deepEqual(
    [119, 120].map((ageMs) => servesWhileLoading(entry, ageMs)),
    [true, false],
  )
  assert.deepEqual(
    [149, 150].map((ageMs) => servesOnError(entry, ageMs)),
    [true, false],
  )
})

test('jitter spreads a ttl only downwards, so that no value outlives it', () => {
  assert.deepEqual(
    [0, 0.5, 1].map((uniform) => jittered(1000, 0.1, uniform)),
    [900, 1000, 1100],
  )
  const { policy } = checkDefinition('c', { ttl: 1000 })
  const range = (policy) => {
    const drawn = Array.from({ length: 2000 }, () => drawLifetime(policy, 0, Math.random()).freshMs)
    return [Math.floor(Math.min(...drawn) / 10) * 10, Math.ceil(Math.max(...drawn) / 10) * 10]
  }
  assert.deepEqual(range(policy), [900, 1000])
  assert.deepEqual(range(checkLoadedFreshness(policy, { ttl: 500 })), [450, 500])
  assert.deepEqual(range(checkLoadedFreshness(policy, { ttl: 500, jitter: 0.2 })), [400, 500])
})

test("an origin's rest doubles up to ten seconds", () => {
  assert.deepEqual(
    [1, 2, 3, 7, 5000].map((failures) => restMsAfter(failures, 0.5)),
    [250, 500, 1000, 10_000, 10_000],
  )
})

test.run()
