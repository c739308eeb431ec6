import assert from 'node:assert/strict'
import { HotlaneError } from '../../dist/index.js'
import { runSource } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { startWorker, workerFile } from './threads.js'

const test = suite('the error event')

test.before(async (context) => {
  const redis = (context.redis = await startRedis())
  defer(() => redis.stop())
  for (let id = 0; id < 100; id++) await redis.client.set(`likes:${id}`, 'text')
})

const troubled = (url, setUp) => `
  import { createEngine } from 'hotlane'
  const engine = createEngine({ redis: '${url}' })
  ${setUp}
  engine.counter('likes').incr(1)
  await engine.flush()
  console.log('flushed')`

test('it reaches listeners on every thread, as a HotlaneError', async ({ redis }) => {
  const engine = openEngine({ redis: redis.url })
  const worker = startWorker(
    workerFile(`
      import { HotlaneError } from 'hotlane'
      const engine = attachEngine().on('error', (error) => parentPort.postMessage([error instanceof HotlaneError, error.code]))
      engine.counter('likes').incr(1)
      await engine.flush()`),
  )
  assert.deepEqual(await worker.next(), [true, 'STORE_REJECTED'])
  await eventually(() => engine.errors.length === 1)
  assert.ok(engine.errors[0] instanceof HotlaneError)
})

test('with no listener left it is a warning, never a crash', async ({ redis }) => {
  const source = troubled(redis.url, "engine.on('error', console.log).off('error', console.log)")
  const { status, stdout, stderr } = await runSource(source)
  assert.deepEqual([status, stdout], [0, 'flushed\n'])
  assert.match(stderr, /\[STORE_REJECTED\] HotlaneError: .*likes:1/)
})

test("a listener that throws is the application's uncaught error, and holds up no reply", async ({ redis }) => {
  const setUp = `
    process.on('uncaughtException', (error) => console.error(error.message))
    engine.on('error', () => { throw new Error('from the listener') })`
  const { stdout, stderr } = await runSource(troubled(redis.url, setUp))
  assert.deepEqual([stdout, stderr], ['flushed\n', 'from the listener\n'])
})

test('a flood is thinned out, while lostCounts misses nothing', async ({ redis }) => {
  const engine = openEngine({ redis: redis.url })
  engine.counter('likes').incrMany(Array.from({ length: 100 }, (_, id) => id))
  await engine.flush()
  assert.deepEqual([(await engine.stats()).lostCounts, engine.errors.length], [100, 20])
})

test.run()
