import assert from 'node:assert/strict'
import { freePort } from '../support/ports.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'
import { PATIENT, startApplication } from './application.js'
import { startWorker, workerFile } from './threads.js'

const test = suite('exit', { timeoutMs: 180_000 })

test.before(async (context) => {
  const redis = (context.redis = await startRedis())
  defer(() => redis.stop())
})

const ENDINGS = {
  'a script with nothing left to do flushes and ends by itself': { status: 0 },
  'process.exit() before the engine has connected': { after: 'process.exit(3)', status: 3 },
  'process.exitCode is kept': { after: 'await engine.ready(); process.exitCode = 4', status: 4 },
  'an uncaught error': { after: "setImmediate(() => { throw new Error('boom') })", status: 1, stderr: /boom/ },
  'an unhandled rejection': { after: "Promise.reject(new Error('boom'))", status: 1, stderr: /boom/ },
  "counts in the application's exit handlers, registered before the engine and after it": {
    before: "process.on('exit', () => likes.incr(1, 10))",
    after: "process.on('exit', () => likes.incr(1, 100)); process.exit()",
    status: 0,
    stored: 117,
  },
  'process.exit() in the middle of close()': { after: 'engine.close(); setImmediate(process.exit)', status: 0 },
  'an incrNow that nobody waited for': { after: 'likes.incrNow(1); process.exit()', status: 0, stored: 8 },
  'a flush that is the only pending work finishes': {
    options: { shutdown: false },
    after: 'engine.flush().then(() => (process.exitCode = 5))',
    status: 5,
  },
  'with shutdown: false, nothing waits for a flush': { options: { shutdown: false }, status: 0, stored: 0 },
}

for (const [title, { status, stored = 7, stderr = /^$/, ...code }] of Object.entries(ENDINGS)) {
  test(title, async ({ redis }) => {
    const application = startApplication(redis, code)
    const ended = await application.exited
    assert.match(ended.stderr, stderr)
    assert.deepEqual([ended.status, await application.stored()], [status, stored])
  })
}

test('what a live worker has counted is flushed too', async ({ redis }) => {
  const file = workerFile(`
    attachEngine().counter(workerData).incr(1, 10)
    parentPort.postMessage('counted')
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)`)
  const after = `
    const { Worker } = await import('node:worker_threads')
    new Worker(${JSON.stringify(file)}, { workerData: 'of-worker' }).on('message', () => process.exit())`
  assert.equal((await startApplication(redis, { after }).exited).status, 0)
  assert.equal(await redis.client.get('of-worker:1'), '10')
})

test('an engine created in a worker flushes when that worker ends by itself', async ({ redis }) => {
  const file = workerFile(`
    import { createEngine } from 'hotlane'
    createEngine({ redis: workerData, ...${JSON.stringify(PATIENT)} }).counter('in-worker').incr(1, 7)`)
  assert.equal(await startWorker(file, redis.url).exited, 0)
  assert.equal(await redis.client.get('in-worker:1'), '7')
})

test('while Redis is away, it gives up at its timeout, says what is lost and keeps the status', async () => {
  const code = {
    options: { timeout: '1h', shutdown: { timeout: 500 } },
    after: 'await engine.stats(); process.exit(3)',
  }
  const { status, stderr } = await startApplication({ url: `127.0.0.1:${await freePort()}` }, code).exited
  assert.equal(status, 3)
  assert.match(stderr, /^hotlane: COUNTS_LOST: the counts of 1 key never reached the store/m)
})

test('while Redis is away, it does not wait if nothing is pending', async () => {
  const code = { options: { shutdown: { timeout: '1h' } }, after: 'likes.incr(1, -7)' }
  const { status, stderr } = await startApplication({ url: `127.0.0.1:${await freePort()}` }, code).exited
  assert.equal(status, 0)
  assert.doesNotMatch(stderr, /COUNTS_LOST/)
})

test('a Redis that returns before the timeout gets everything', async () => {
  const redis = await startRedis()
  await redis.stop()
  const application = startApplication(redis, {
    options: { shutdown: { timeout: '20s' } },
    after: "await engine.stats(); process.on('exit', () => console.log('exiting'))",
  })
  await application.output(/exiting/)
  await redis.start()
  defer(() => redis.stop())
  assert.deepEqual([(await application.exited).status, await application.stored()], [0, 7])
})

test.run()
