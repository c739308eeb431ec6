// format-1.json is what release 2.0 puts in Redis for a distinct count. It must open for ever, so it is never rewritten.
import assert from 'node:assert/strict'
import { readJson } from '../../scripts/toolchain.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('the keys of distinct counts')
const FIXTURE = readJson('test/distinct/format-1.json')
const OPTIONS = { rollup: { hour: '36000d', day: Infinity }, timeZone: 'Asia/Tokyo' }

test.before(async (context) => {
  context.redis = await startRedis()
  defer(() => context.redis.kill())
})
test.before.each(({ redis }) => redis.client.flushall())

const open = ({ url }) => openEngine({ redis: url, prefix: 'app:' }).distinct('page visitors', OPTIONS)

test('format 1 is read, added to and deleted whole', async ({ redis }) => {
  for (const [key, value] of Object.entries(FIXTURE)) {
    await (Array.isArray(value)
      ? redis.client.zadd(key, ...value.toReversed())
      : redis.client.set(key, Buffer.from(value, 'base64')))
  }
  const visitors = open(redis)
  visitors.add('a:b', 'cy', { at: '2025-06-01T10:45' })
  const hours = await visitors.series('a:b', { from: '2025-06-01T10:00', to: '2025-06-01T12:00', step: 'hour' })
  assert.deepEqual(
    hours.map(({ count }) => count),
    [3, 1],
  )
  assert.equal(await visitors.count('a:b', { from: '2025-06-01', to: '2025-06-02' }), 3)
  assert.equal(await visitors.count('a:b'), 3)
  await visitors.delete('a:b')
  assert.deepEqual(await redis.client.keys('*a:b*'), [])
})

test('format 1 is what is written', async ({ redis }) => {
  const visitors = open(redis)
  for (const member of ['ada', 'bob']) visitors.add('a:b', member, { at: '2025-06-01T10:30' })
  visitors.add('a:b', 'ada', { at: '2025-06-01T11:00' })
  await visitors.count('a:b')
  assert.deepEqual((await redis.client.keys('*a:b*')).sort(), Object.keys(FIXTURE).sort())
  const [index, listed] = Object.entries(FIXTURE).find(([, value]) => Array.isArray(value))
  assert.deepEqual(await redis.client.zrange(index, 0, -1, 'WITHSCORES'), listed)
})

test.run()
