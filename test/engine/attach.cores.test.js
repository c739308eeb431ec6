import assert from 'node:assert/strict'
import { Piscina } from 'piscina'
import { attachEngine } from '../../dist/index.js'
import { eventually, rejects, throws } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { sharedWords, startWorker, workerFile } from './threads.js'

const test = suite('attachEngine')

const threadsOf = async (engine) => (await engine.stats()).threads

test('a worker finds the one open engine, and shares its counts and definitions', async () => {
  const engine = openEngine()
  const likes = engine.counter('likes', { leaderboard: true })
  likes.incr('post', 10)
  const worker = startWorker(
    workerFile(`
      const engine = attachEngine()
      const likes = engine.counter('likes')
      likes.incr('post')
      let refusal
      try { engine.counter('likes', { shards: 2 }) } catch (error) { refusal = error.code }
      parentPort.postMessage([engine === attachEngine(), engine.core, refusal, await likes.top(1)])`),
  )
  assert.deepEqual(await worker.next(), [true, engine.core, 'INVALID_ARGUMENT', [{ id: 'post', count: 11 }]])
  assert.equal(await worker.exited, 0, 'an attached thread ends by itself')
  await eventually(async () => (await threadsOf(engine)) === 1)
  assert.equal(await likes.get('post'), 11)
})

test('with several engines open, a handle chooses', async () => {
  const engines = [openEngine(), openEngine()]
  const worker = startWorker(
    workerFile(`
      workerData.forEach((handle, i) => attachEngine(handle).counter('likes').incr('post', i + 1))
      try { attachEngine() } catch (error) { parentPort.postMessage(error.message) }`),
    engines.map(({ handle }) => handle),
  )
  assert.match(await worker.next(), /2 engines were open .* pass it engine.handle/)
  assert.deepEqual(await Promise.all(engines.map((engine) => engine.counter('likes').get('post'))), [1, 2])
})

test('no engine, a closed one and a handle that went through JSON are refused', async () => {
  throws(() => attachEngine(), 'INVALID_ARGUMENT', 'no engine was open')
  const engine = openEngine()
  throws(() => attachEngine(JSON.parse(JSON.stringify(engine.handle))), 'INVALID_ARGUMENT', 'JSON')
  for (const handle of [null, 'engine', engine]) throws(() => attachEngine(handle), 'INVALID_ARGUMENT', 'handle')
  throws(() => attachEngine({ ...engine.handle, version: 0 }), 'INVALID_ARGUMENT', 'another version')
  await engine.close()
  throws(() => attachEngine(engine.handle), 'CLOSED')
})

test('close in an attached thread detaches only that thread, which may attach again', async () => {
  const engine = openEngine()
  const worker = startWorker(
    workerFile(`
      const codes = []
      for (let round = 0; round < 20; round++) {
        const engine = attachEngine()
        const likes = engine.counter('likes')
        likes.incr('post')
        if (round % 2) await likes.incrNow('post')
        await engine.close()
        try { likes.incr('post') } catch (error) { codes.push(error.code) }
      }
      parentPort.postMessage(codes)`),
  )
  assert.deepEqual(await worker.next(), Array(20).fill('CLOSED'))
  assert.equal(await engine.counter('likes').incrNow('post'), 31)
})

test('piscina workers count and read, and their counts outlive the pool', async () => {
  const engine = openEngine()
  const filename = workerFile(`
    const likes = attachEngine().counter('likes')
    export default (task) => {
      for (let i = 0; i < 1000; i++) likes.incr(i % 10)
      return task % 10 === 0 ? likes.incrNow('tickets') : 0
    }`)
  const pool = new Piscina({ filename, minThreads: 2, maxThreads: 2 })
  defer(() => pool.destroy())
  const tickets = await Promise.all(Array.from({ length: 100 }, (_, task) => pool.run(task)))
  await pool.destroy()
  assert.equal(new Set(tickets.filter(Boolean)).size, 10)
  assert.deepEqual(await engine.counter('likes').getMany([0, 9, 'tickets']), [10_000, 10_000, 10])
  await eventually(async () => (await engine.stats()).flush.pages === 0)
})

test("a worker's own worker, attached while the main thread is busy, is not taken for dead", async () => {
  const engine = openEngine()
  await engine.ready()
  const attached = sharedWords(1)
  const inner = workerFile(`
    const likes = attachEngine().counter('likes')
    likes.incr('post')
    Atomics.store(workerData, 0, 1)
    Atomics.notify(workerData, 0)
    await likes.get('post')
    likes.incr('post')
    parentPort.postMessage(await likes.get('post'))`)
  const outer = startWorker(
    workerFile(`
      import { Worker } from 'node:worker_threads'
      new Worker(workerData.inner, { workerData: workerData.attached })
        .on('message', (total) => parentPort.postMessage(total))`),
    { inner, attached },
  )
  Atomics.wait(attached, 0, 0, 20_000)
  // Long enough for the invitation to queue up beside the news of the inner worker.
  Atomics.wait(attached, 0, 1, 200)
  assert.equal(await outer.next(), 2)
})

test('a call that still waits for its port fails once the engine has closed', async () => {
  // An engine whose module never answers invites nobody.
  const module = workerFile('export default () => new Promise(() => {})')
  const engine = openEngine({ redis: { module }, timeout: 100 })
  const worker = startWorker(
    workerFile(`
      const flushed = attachEngine().flush()
      parentPort.postMessage('waiting')
      parentPort.postMessage(await flushed.catch((error) => error.code))`),
  )
  await worker.next()
  await rejects(engine.close(), 'COUNTS_LOST')
  assert.equal(await worker.next(), 'CLOSED')
})

test.run()
