// With FULL_SIZE=1 it counts ten million ids, which takes about a minute.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { writeModule } from '../support/child.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const ROUNDS = 10
const PER_ROUND = process.env.FULL_SIZE ? 1_000_000 : 100_000

const test = suite('ids that are each used once', { timeoutMs: 500_000 })

test('memory stays level, the service thread answers meanwhile, and every id lands', async () => {
  const redis = await startRedis()
  defer(() => redis.stop())
  // A module target runs on the service thread, and so can say how much that holds.
  const module = writeModule(`
    import { setFlagsFromString } from 'node:v8'
    import { runInNewContext } from 'node:vm'
    const channel = new BroadcastChannel('heap')
    channel.onmessage = () => {
      setFlagsFromString('--expose-gc')
      runInNewContext('gc')()
      channel.postMessage(process.memoryUsage().heapUsed)
    }
    export default () => ({ options: { host: '${redis.host}', port: ${redis.port} } })`)
  const channel = new BroadcastChannel('heap')
  defer(() => channel.close())
  const serviceHeap = () =>
    new Promise((resolve) => ((channel.onmessage = ({ data }) => resolve(data)), channel.postMessage('')))

  const engine = openEngine({ redis: { module }, flushInterval: 100, maxPendingBytes: 2 ** 24, timeout: 60_000 })
  const visits = engine.counter('visits')
  await engine.ready()
  const idleBytes = await serviceHeap()
  for (let round = 0, id = 0; round < ROUNDS; round++) {
    for (const end = id + PER_ROUND; id < end;) {
      for (const last = id + 20_000; id < last; id++) visits.incr(id % 2 ? id : `v${id}`)
      while ((await engine.stats()).flush.pendingBytes > 2 ** 23) await sleep(5)
    }
    await engine.flush()
    const { pendingKeys, flush } = await engine.stats()
    assert.ok(pendingKeys === 0 && flush.pendingBytes <= 2 ** 22 + 2 ** 15, `${flush.pendingBytes} bytes pending`)
    // All that may grow is the batches kept for a failover, and those stop at 64 MiB.
    const grown = (await serviceHeap()) - idleBytes
    assert.ok(grown < 8 * 2 ** 20 + Math.min(40 * id, 64 * 2 ** 20), `${grown} bytes more after ${id} ids`)

    const [markers] = await redis.client.keys('hl:*:markers')
    // In one step, since the engine may put its definitions back at any time.
    const [[, size], [, own]] = await redis.client.multi().dbsize().keys('hl:*').exec()
    const totals = size - own.length
    assert.deepEqual([totals, await visits.get(id - 1)], [PER_ROUND, 1])
    await redis.client.multi().move(markers, 1).swapdb(0, 1).select(1).flushdb('ASYNC').select(0).exec()
  }
  assert.deepEqual(engine.errors, [])
})

test.run()
