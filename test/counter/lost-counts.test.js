// Errors about counts say which, as data.
import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('the counts that an error lists', { timeoutMs: 120_000 })
const PATIENCE = { timeoutMs: 60_000 }

const amount = (id, by) => ({ kind: 'counter', name: 'likes', id: String(id), amount: by })
const listedBy = (errors, code) =>
  errors
    .filter((error) => error.code === code)
    .flatMap(({ counts }) => counts)
    .toSorted((a, b) => a.id - b.id)

async function start(options) {
  const redis = await startRedis()
  defer(() => redis.kill())
  const engine = openEngine({ redis: redis.url, flushInterval: '1h', timeout: '60s', ...options })
  return { redis, engine, likes: engine.counter('likes', { rollup: true, leaderboard: true }) }
}

test('every refused key is listed once, however many events are held back', async () => {
  const { redis, engine, likes } = await start()
  const ids = Array.from({ length: 100 }, (_, id) => id)
  await Promise.all(ids.map((id) => redis.client.set(`likes:${id}`, 'text')))
  for (const id of ids) likes.incr(id, -id - 1)
  likes.incr(100, 7)
  await engine.close()
  assert.ok(engine.errors.length < ids.length)
  assert.deepEqual(
    listedBy(engine.errors, 'STORE_REJECTED'),
    ids.map((id) => amount(id, -id - 1)),
  )
})

test('counts that the store has forgotten are listed', async () => {
  const { redis, engine, likes } = await start()
  likes.incr(1, 5)
  await engine.flush()
  await redis.client.flushall()
  likes.incr(2, 3)
  await engine.flush()
  await eventually(() => engine.errors.length > 0, PATIENCE)
  assert.deepEqual(listedBy(engine.errors, 'COUNTS_LOST'), [amount(1, 5)])
})

test('a close that cannot reach the store lists what it holds, up to a bound', async () => {
  const { redis, engine, likes } = await start({ timeout: '500ms' })
  await redis.kill()
  for (let id = 0; id < 10_003; id++) likes.incr(id, 2)
  const { code, counts, omitted } = await engine.close().catch((error) => error)
  assert.deepEqual([code, counts.length, omitted], ['COUNTS_LOST', 10_000, 3])
  assert.deepEqual(
    counts,
    counts.map(({ id }) => amount(id, 2)),
  )
})

test.run()
