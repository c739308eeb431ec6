import assert from 'node:assert/strict'
import { nestThrottlerStorage } from 'hotlane/adapters'
import { deferred } from '../../dist/base/deferred.js'
import { eventually } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'
import { stillEngine } from './still-engine.js'

const test = suite("blocks in Nest's storage")
const HOUR_MS = 3_600_000

test('a hit that was denied just before a served block was lifted does not lift it again', async () => {
  const engine = openEngine()
  const { promise: lifted, resolve: lift } = deferred()
  const { promise: denied, resolve: deny } = deferred()
  /** Its denial arrives late. */
  function slowLimiter(name, options) {
    const limiter = engine.limiter(name, options)
    const take = (...args) => limiter.take(...args).then((decision) => (deny(), lifted.then(() => decision)))
    return name.endsWith('hits/any') ? { take, reset: (...args) => limiter.reset(...args) } : limiter
  }
  const [quick, slow] = [engine, { limiter: slowLimiter }].map((each) => {
    const storage = nestThrottlerStorage(each, 'a')
    return async () => (await storage.increment('key', HOUR_MS, 1, 50, 'default')).isBlocked
  })
  assert.deepEqual([await quick(), await quick()], [false, true])
  await eventually(async () => (await engine.limiter('a/blocks/any').get('default key')).allowed)
  const late = slow()
  await denied
  assert.equal(await quick(), false)
  lift()
  assert.equal(await late, true)
})

test('the windows and blocks that release 1.1 has opened stand until they end', async () => {
  const engine = stillEngine()
  const stored = (role, per) => engine.limiter(`a/${role}/${per}`, { limit: 1, per })
  await stored('hits', HOUR_MS).take('default counted', { cost: 3, limit: 5 })
  await stored('blocks', 2 * HOUR_MS).take('default blocked')
  await engine.advance('10m')
  const storage = nestThrottlerStorage(engine, 'a')
  const hit = (key) => storage.increment(key, HOUR_MS, 5, 2 * HOUR_MS, 'default')
  assert.deepEqual(await hit('counted'), { totalHits: 4, timeToExpire: 3000, isBlocked: false, timeToBlockExpire: 0 })
  assert.equal((await hit('blocked')).timeToBlockExpire, 6600)
  await engine.advance('110m')
  for (const key of ['counted', 'blocked']) assert.equal((await hit(key)).totalHits, 1)
})

test.run()
