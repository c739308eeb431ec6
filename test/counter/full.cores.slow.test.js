import assert from 'node:assert/strict'
import { eventually, throws } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('maxPendingBytes')

test('past it, new ids get FULL; earlier counts are kept, and counting goes on once they have landed', async () => {
  const port = await freePort()
  const engine = openEngine({ redis: `127.0.0.1:${port}`, maxPendingBytes: 2 ** 20 })
  const likes = engine.counter('likes')
  let accepted = 0
  const fill = () => {
    for (; accepted < 100_000; accepted++) likes.incr(accepted)
  }
  // The second and third time, the service thread has taken over what the stripes held.
  for (let round = 0; round < 3; round++) {
    throws(fill, 'FULL', 'maxPendingBytes')
    assert.equal((await engine.stats()).pendingKeys, accepted)
  }
  assert.ok(accepted > 8000 && accepted < 20_000, `${accepted} ids in 1 MiB`)

  const redis = await startRedis({ port })
  defer(() => redis.stop())
  await engine.flush()
  likes.incr(accepted)
  await engine.flush()
  const stored = await redis.client.mget(Array.from({ length: accepted + 1 }, (_, id) => `likes:${id}`))
  assert.deepEqual(new Set(stored), new Set(['1']))
})

test('an incrMany that does not fit counts nothing', async () => {
  const engine = openEngine({ maxPendingBytes: 2 ** 16 })
  const likes = engine.counter('likes', { leaderboard: true })
  likes.incr(0, 5)
  const ids = Int32Array.from({ length: 5000 }, (_, id) => id)
  throws(() => likes.incrMany(ids), 'FULL')
  await engine.flush()
  // Each of these fills a cell, so room runs out after some have been added.
  throws(() => likes.incrMany(ids.fill(1), 2 ** 31 - 1), 'FULL')
  assert.deepEqual(await likes.top(10), [{ id: '0', count: 5 }])
  await eventually(() => likes.incr(2))
})

test(
  'the default holds two million pending ids',
  async () => {
    const engine = openEngine({ redis: `127.0.0.1:${await freePort()}`, timeout: 2000 })
    const likes = engine.counter('likes')
    for (let id = 0; id < 2_000_000; id++) likes.incr(id % 2 ? id : `post-${id}`)
    assert.equal((await engine.stats()).pendingKeys, 2_000_000)
  },
  { timeoutMs: 300_000 },
)

test.run()
