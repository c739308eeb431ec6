import assert from 'node:assert/strict'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

/** Just after the sets have doubled their tables, half way, and just before they do so again. */
const SIZES = [70_000, 100_000, 128_000]

const test = suite('remembered events', { timeoutMs: 120_000 })

test('each takes less than 75 bytes of Redis, and none is a false duplicate', async () => {
  const redis = await startRedis()
  defer(() => redis.stop())
  const likes = openEngine({ redis: redis.url }).counter('likes')
  const usedBytes = async () => Number(/^used_memory:(\d+)/m.exec(await redis.client.info('memory'))[1])
  let events = 0
  const recordSome = () =>
    Promise.all(Array.from({ length: 1000 }, () => likes.record({ id: 1, eventId: `e${events++}` })))
  await recordSome()
  const before = await usedBytes()
  const figures = []
  for (const size of SIZES) {
    while (events < size) await recordSome()
    figures.push(Math.round(((await usedBytes()) - before) / (events - 1000)))
  }
  console.log(`bytes per event: ${figures.join(', ')}`)
  assert.ok(Math.max(...figures) < 75)
  assert.equal(await likes.get(1), events)
})

test.run()
