import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'

const test = suite('questions on a small heap', { timeoutMs: 180_000 })
const ENTRY = new URL('../../dist/index.js', import.meta.url).href
const IDS = 24_000
/** Id i is its number, and then 800 more characters. */
const FILL = `for i = 1, ${IDS} do
  local id = i .. string.rep('x', 800)
  redis.call('SET', 'likes:' .. id, 1)
  redis.call('ZADD', ARGV[1 + i % 2], -1, id)
end`
const LIST = 'try { for await (const _ of likes.entries()); } catch ({ code }) { console.log(code) }'

async function run({ url }, heapMib, body) {
  const program = `const engine = (await import('${ENTRY}')).createEngine({ redis: '${url}', timeout: '30s' })
    const likes = engine.counter('likes', { leaderboard: { windows: ['minute'] } }); ${body}`
  const flags = [`--max-old-space-size=${heapMib}`, '--input-type=module', '-e', program]
  return (await promisify(execFile)(process.execPath, flags)).stdout.trim()
}

test('entries throws FULL and top sums in parts, where the ids would not fit', async () => {
  const redis = await startRedis({ args: ['--busy-reply-threshold', '0'] })
  defer(() => redis.kill())
  await run(redis, 64, "likes.incr('seed')")
  const [board] = await redis.client.keys('*:board:likes:minute:*')
  const before = board.replace(/\d+$/, (minute) => minute - 1)
  await redis.client.eval(FILL, 0, board, before)
  await redis.client.zincrby(before, -1, 'seed')
  assert.equal(await run(redis, 64, LIST), 'FULL')
  assert.equal(await run(redis, 64, "console.log((await likes.top(6000, { last: '1h' }))[0].id)"), 'seed')
})

test('entries throws FULL too where a few scans find more text than the heap holds', async () => {
  const redis = await startRedis({ args: ['--busy-reply-threshold', '0'] })
  defer(() => redis.kill())
  // One Cyrillic letter makes all of an id take two bytes a character.
  await redis.client.eval(`for i = 1, ${IDS} do redis.call('SET', 'likes:ж' .. i .. string.rep('x', 1000), 1) end`, 0)
  for (const heapMib of [32, 64]) assert.equal(await run(redis, heapMib, LIST), 'FULL')
})

test.run()
