import assert from 'node:assert/strict'
import fc from 'fast-check'
import { systemClock } from '../../dist/base/clock.js'
import { RedisClient } from '../../dist/redis/client.js'
import { Script } from '../../dist/redis/script.js'
import { checkTarget } from '../../dist/redis/shared/target.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'

const test = suite('scripts on the wire')
const ECHO = new Script('return { ARGV, { 7, false } }')

const word = fc.oneof(
  fc.string({ unit: 'binary' }),
  fc.string({ minLength: 250, maxLength: 260 }),
  fc.constantFrom('', '\r\n', '$3\r\n', '\ud800'),
  fc.maxSafeInteger(),
  fc.double({ min: -1e9, max: 1e9 }),
  fc.uint8Array().map((bytes) => Buffer.from(bytes)),
)

test('any words reach a script as they are, and come back as bytes or as text', async () => {
  const redis = await startRedis()
  defer(() => redis.kill())
  const context = { clock: systemClock, timeoutMs: 20_000, report: () => {} }
  const client = await RedisClient.open(checkTarget('redis', redis.url), context)
  defer(() => client.close())
  await eventually(() => client.ready())
  const property = fc.asyncProperty(fc.array(word), fc.boolean(), async (words, forgotten) => {
    if (forgotten) await redis.client.script('FLUSH')
    const bytes = words.map((each) => Buffer.from(typeof each === 'number' ? String(each) : each))
    const replies = await Promise.all([true, false].map((binary) => client.attempt(0, ECHO.request([], words, binary))))
    assert.deepEqual(replies, [
      [bytes, [7, null]],
      [bytes.map(String), [7, null]],
    ])
  })
  await fc.assert(property, { seed: 13, numRuns: 200 })
})

test.run()
