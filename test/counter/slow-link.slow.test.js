import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('counting over a slow link', { timeoutMs: 120_000 })

async function start(timeout) {
  const server = await startRedis()
  const proxy = await startProxy(server)
  defer(() => Promise.all([proxy.stop(), server.kill()]))
  const engine = openEngine({ redis: proxy.url, timeout })
  await eventually(() => engine.counter('likes').incrNow('warm', 0))
  const flush = async (ids) => {
    await eventually(() => engine.flush(), { timeoutMs: 90_000 })
    assert.deepEqual(new Set(await server.client.mget(ids.map((id) => `likes:${id}`))), new Set(['3']))
    return (await engine.stats()).flush
  }
  return { proxy, engine, flush }
}

const idsOf = (length, bytes) => Array.from({ length }, (_, i) => String(i).padStart(bytes, 'x'))

test('at 125 kB/s, long ids go in batches that the link carries in time', async () => {
  const [{ proxy, engine, flush }, ids] = [await start('5s'), idsOf(800, 1000)]
  proxy.throttle(125_000)
  engine.counter('likes').incrMany(ids, 3)
  assert.ok((await flush(ids)).batches > 5)
})

test('a batch that did not get through in time is cancelled, and cut again smaller', async () => {
  const [{ proxy, engine, flush }, ids] = [await start(1000), idsOf(1000, 4)]
  proxy.stall('requests')
  engine.counter('likes').incrMany(ids, 3)
  engine.flush().catch(() => {})
  await eventually(async () => (await engine.stats()).flush.retries > 0, { timeoutMs: 60_000 })
  proxy.dropAll()
  proxy.resume()
  assert.ok((await flush(ids)).batches > 3)
})

test.run()
