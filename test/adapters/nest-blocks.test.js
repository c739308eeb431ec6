import assert from 'node:assert/strict'
import { nestThrottlerStorage } from 'hotlane/adapters'
import { deferred } from '../../dist/base/deferred.js'
import { eventually } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'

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
    return name.includes('hits') ? { take, reset: (...args) => limiter.reset(...args) } : limiter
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

test.run()
