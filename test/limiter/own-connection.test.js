// Takes of cold ids, which go to Redis from the caller's thread.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import { writeModule } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { allowedOf, heat, PATIENT, takeMany } from './scene.js'

const test = suite("a limiter on its thread's own connection", { timeoutMs: 120_000 })
const RULE = { limit: 100_000, per: '1h' }

test.before(async (context) => {
  context.redis = await startRedis()
  defer(() => context.redis.kill())
})
test.before.each(({ redis }) => redis.client.flushall())

/** Makes `look` at new ids until a connection that is not there yet has run a script. */
async function untilConnected({ client }, look) {
  const idsOf = async (pattern) => (await client.client('LIST')).match(pattern) ?? []
  const before = await idsOf(/^id=\d+/gm)
  let looks = 0
  await eventually(async () => {
    await look(`cold ${looks++}`)
    return (await idsOf(/^id=\d+(?= .*cmd=eval)/gm)).some((id) => !before.includes(id))
  })
}

/** The first calls go by the service thread's connection, until the caller's is up. */
async function open(redis, url = redis.url) {
  const engine = openEngine({ redis: url, ...PATIENT })
  const limiter = engine.limiter('a', RULE)
  await engine.ready()
  await untilConnected(redis, (id) => limiter.get(id))
  return { engine, limiter }
}

test("an id's calls keep their order, whichever way each goes, and close waits for them", async ({ redis }) => {
  const proxy = await startProxy(redis)
  defer(() => proxy.stop())
  const { engine, limiter } = await open(redis, proxy.url)
  const take = (cost) => limiter.take(1, { cost })
  // The first take has to be sent again, which gives the others time to overtake it.
  const cut = proxy.cutRequest(/hl:r1/)
  const [first, , second, , look] = await Promise.all([
    take(7),
    limiter.reset(1),
    take(5),
    limiter.refund(1, 2),
    limiter.get(1),
    cut,
  ])
  assert.deepEqual(
    [first, second, look].map(({ remaining }) => RULE.limit - remaining),
    [7, 5, 3],
  )

  await Promise.all([limiter.take(2, { cost: 9 }), limiter.refund(2, 4), engine.close()])
  assert.equal(
    (
      await openEngine({ redis: redis.url, ...PATIENT })
        .limiter('a', RULE)
        .get(2)
    ).remaining,
    RULE.limit - 5,
  )
})

test('a lost reply charges nothing twice, and a refusal is an event and is left to the fallback', async ({ redis }) => {
  const proxy = await startProxy(redis)
  defer(() => proxy.stop())
  const { engine, limiter } = await open(redis, proxy.url)
  const [, decision] = await Promise.all([proxy.cutReply(/hl:r1/), limiter.take(1, { cost: 10 })])
  assert.deepEqual([decision.remaining, decision.degraded], [RULE.limit - 10, false])

  await redis.client.config('SET', 'maxmemory', 1)
  defer(() => redis.client.config('SET', 'maxmemory', 0))
  const decisions = await takeMany(limiter, 2, 3, { limit: 2 })
  assert.deepEqual([allowedOf(decisions), decisions.every(({ degraded }) => degraded)], [2, true])
  await eventually(() => engine.errors.some(({ message }) => message.includes('OOM')))
})

test('an id turns hot by such takes, and no thread is denied the units that its process has leased', async ({
  redis,
}) => {
  const { engine, limiter } = await open(redis)
  await eventually(async () => {
    await limiter.take('warm')
    return (await engine.hotKeys(1000)).some(({ id }) => id === 'warm')
  })

  const source = writeModule(`
    import { parentPort, workerData } from 'node:worker_threads'
    import { attachEngine } from 'hotlane'
    const limiter = attachEngine(workerData).limiter('a')
    parentPort.on('message', async (args) => parentPort.postMessage(await limiter.get(...args)))`)
  const worker = new Worker(source, { workerData: engine.handle })
  defer(() => worker.terminate())
  const get = async (...args) => (worker.postMessage(args), (await once(worker, 'message'))[0])
  await untilConnected(redis, get)

  const left = RULE.limit - (await heat(limiter, 'hot'))
  const { allowed, remaining } = await get('hot', { cost: left })
  assert.deepEqual([allowed, remaining], [true, left])
})

test.run()
