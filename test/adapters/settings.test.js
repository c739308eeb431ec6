// Settings that the hosts' usual stores cannot be compared on: wrong ones, changing ones, and those for an outage.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import plugin from '@fastify/rate-limit'
import { rateLimit } from 'express-rate-limit'
import Fastify from 'fastify'
import { expressRateLimitStore, fastifyRateLimitStore, nestThrottlerStorage } from 'hotlane/adapters'
import { rejects, throws } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { stillEngine } from './still-engine.js'

const test = suite("the settings of a rate limit's host", { timeoutMs: 60_000 })
const HOUR_MS = 3_600_000

/** Resolves to a function that makes a request. `routes` has each route's own settings, by its path. */
async function startFastify(store, options, routes = { '/': undefined }) {
  const app = Fastify()
  defer(() => app.close())
  await app.register(plugin, { max: 5, timeWindow: HOUR_MS, store, ...options })
  for (const [path, own] of Object.entries(routes)) app.get(path, { config: { rateLimit: own } }, () => 'ok')
  return (url = '/') => app.inject(url)
}

async function statusesOf(send, paths) {
  const statuses = []
  for (const path of paths) statuses.push((await send(path)).statusCode)
  return statuses
}

function expressStore(engine, settings, options) {
  const store = expressRateLimitStore(engine, 'express', options)
  store.init({ windowMs: HOUR_MS, ...settings })
  return store
}

test("a store's own arguments are checked", () => {
  throws(() => expressRateLimitStore('api'), 'INVALID_ARGUMENT', /^engine:/)
  throws(() => expressRateLimitStore(stillEngine()), 'INVALID_ARGUMENT', /^name:/)
  throws(() => expressRateLimitStore(stillEngine(), 'a', { fallback: 'open' }), 'INVALID_ARGUMENT', /^fallback:/)
})

test('Express does not start with a setting that cannot work, though it would pass on errors', () => {
  const wrong = { windowMs: [0, -1, NaN, '', '1m', null, () => 1000], limit: [NaN, '', 'ten', null] }
  const quiet = { passOnStoreError: true, logger: { warn() {}, error() {} } }
  for (const [option, values] of Object.entries(wrong)) {
    for (const value of values) {
      const store = expressRateLimitStore(stillEngine(), 'a')
      throws(() => rateLimit({ ...quiet, store, [option]: value }), 'INVALID_ARGUMENT', new RegExp(`^${option}:`))
    }
  }
})

test('Fastify does not start with a window that it cannot read, be it of the plugin or of a route', async () => {
  const store = fastifyRateLimitStore(stillEngine(), 'a')
  await rejects(startFastify(store, { timeWindow: 'a minute' }), 'INVALID_ARGUMENT', /^timeWindow:/)
  await rejects(startFastify(store, {}, { '/': { timeWindow: 'a minute' } }), 'INVALID_ARGUMENT', /^timeWindow:/)
})

test('what would turn a limit off unseen is warned of', async () => {
  const engine = stillEngine()
  const inFastify = (options) => async () => (await startFastify(fastifyRateLimitStore(engine, 'a'), options))()
  for (const [act, says] of [
    [inFastify({ max: () => undefined, skipOnError: true }), /max: expected a number, got undefined/],
    [inFastify({ timeWindow: () => '1m', skipOnError: true }), /timeWindow: expected a number, got '1m'/],
    [inFastify({ timeWindow: 0 }), /^timeWindow: .*the limit is off/],
    [() => nestThrottlerStorage(engine, 'a').increment('key', 0, 1, 0, 'default'), /^ttl: .*the limit is off/],
  ]) {
    const [[warning]] = await Promise.all([once(process, 'warning'), act()])
    assert.match(warning.message, says)
  }
})

test('a window that lasts until the end of the hour admits its limit once in each hour', async () => {
  const engine = stillEngine()
  let leftMs
  const send = await startFastify(fastifyRateLimitStore(engine, 'fastify'), { timeWindow: () => leftMs })
  const nest = nestThrottlerStorage(engine, 'nest')
  const admitted = { fastify: [0, 0], nest: [0, 0] }
  // More lengths of window than an engine has limiters.
  for (const hour of [0, 1]) {
    for (leftMs = HOUR_MS - hour; leftMs > 0; leftMs -= 6000) {
      if ((await send()).statusCode === 200) admitted.fastify[hour]++
      if (!(await nest.increment('key', leftMs, 5, leftMs, 'default')).isBlocked) admitted.nest[hour]++
      await engine.advance(6000)
    }
  }
  assert.deepEqual(admitted, { fastify: [5, 5], nest: [5, 5] })
})

test('in Fastify, continueExceeding and exponentialBackoff keep a key denied past its first window', async () => {
  for (const [option, waits] of [
    ['continueExceeding', [3600, 3600, 3600]],
    ['exponentialBackoff', [3600, 7200, 14_400]],
  ]) {
    const engine = stillEngine()
    const send = await startFastify(fastifyRateLimitStore(engine, 'a'), { max: 1, [option]: true })
    await send()
    for (const wait of waits) {
      await engine.advance('50m')
      assert.equal((await send()).headers['retry-after'], String(wait))
    }
    await engine.advance(waits.at(-1) * 1000 + 1)
    assert.equal((await send()).statusCode, 200)
  }
})

test('the routes of a group share their count, whatever else they set', async () => {
  const group = { max: 3, groupId: 'otp' }
  const routes = { '/a': group, '/b': { ...group, timeWindow: '2h' }, '/c': { ...group, ban: 9 }, '/d': { max: 3 } }
  const send = await startFastify(fastifyRateLimitStore(stillEngine(), 'a'), {}, routes)
  assert.deepEqual(await statusesOf(send, ['/a', '/b', '/c', '/a', '/d']), [200, 200, 200, 429, 200])
})

test('hits that are taken back together are all taken back, the denied and the allowed', async () => {
  const store = expressStore(stillEngine(), { limit: 3 })
  const all = (method) => Promise.all(Array.from({ length: 8 }, () => store[method]('key')))
  await all('increment')
  await all('decrement')
  assert.equal((await store.increment('key')).totalHits, 1)
})

test('a flood of denied hits that are taken back lets no further one through', async () => {
  const store = expressStore(openEngine(), { limit: 100 })
  let admitted = 0
  async function client() {
    for (let round = 0; round < 200; round++) {
      if ((await store.increment('key')).totalHits > 100) await store.decrement('key')
      else admitted++
    }
  }
  await Promise.all(Array.from({ length: 20 }, client))
  assert.equal(admitted, 100)
})

test('while Redis is away the fallback decides, and no request waits, fails or is banned', async () => {
  const redis = await startRedis()
  await redis.kill()
  const engine = openEngine({ redis: redis.url, timeout: 500 })

  const express = expressStore(engine, { limit: 1 })
  const hit = async () => (await express.increment('key')).totalHits
  assert.deepEqual([await hit(), await hit()], [1, 2])
  for (let round = 0; round < 2; round++) await express.decrement('key')
  assert.equal(await hit(), 1)

  const backoff = await startFastify(fastifyRateLimitStore(engine, 'local'), { max: 1, exponentialBackoff: true })
  assert.deepEqual(await statusesOf(backoff, ['/', '/', '/']), [200, 429, 429])
  const denying = await startFastify(fastifyRateLimitStore(engine, 'deny', { fallback: 'deny' }), { ban: 1 })
  const { statusCode, headers } = await denying()
  assert.ok(statusCode === 429 && headers['retry-after'] <= 1)

  const nest = nestThrottlerStorage(engine, 'nest')
  const block = async () => (await nest.increment('key', HOUR_MS, 1, 24 * HOUR_MS, 'default')).timeToBlockExpire
  assert.equal(await block(), 0)
  assert.ok((await block()) > 23 * 3600)
})

test.run()
