// With FULL_SIZE=1 it goes through 1,000 workers, which takes minutes.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { sharedWords, startWorker, workerFile } from '../engine/threads.js'
import { eventually } from '../support/expect.js'
import { random } from '../support/random.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'

const WORKERS = process.env.FULL_SIZE ? 1000 : 24

const test = suite('terminated workers', { timeoutMs: 3_600_000 })

test(`${WORKERS} terminated in the middle of their adds: all that returned is counted, and no page leaks`, async () => {
  // Long ids take a page for every few, and a small arena makes a thread give its pages up often,
  // so that termination strikes while pages are claimed and sealed too.
  const file = workerFile(`
    const likes = attachEngine().counter('likes')
    const { name, returned } = workerData
    parentPort.postMessage('attached')
    for (let i = 0; ; i++) {
      try {
        likes.incr(name)
        Atomics.add(returned, 0, 1)
        likes.incr(String(i % 400).padEnd(1000, '.'))
      } catch (error) {
        if (error.code !== 'FULL') throw error
      }
    }`)
  const engine = openEngine({ maxPendingBytes: 2 ** 21, flushInterval: 20 })
  const likes = engine.counter('likes')
  const next = random(1)
  let started = 0
  const churn = async () => {
    while (started < WORKERS) {
      const [name, returned] = [`worker ${started++}`, sharedWords(1)]
      const worker = startWorker(file, { name, returned })
      await worker.next()
      await sleep(next.int(8))
      await worker.terminate()
      await engine.flush()
      // The last add may have been made, and not yet noted.
      const surplus = (await likes.get(name)) - returned[0]
      assert.ok(surplus === 0 || surplus === 1, `${name} is off by ${surplus}`)
    }
  }
  await Promise.all([churn(), churn()])
  await eventually(async () => {
    const { threads, flush, pendingKeys } = await engine.stats()
    assert.deepEqual([threads, flush.pages, flush.pendingBytes, pendingKeys], [1, 0, 0, 0])
  })
  assert.deepEqual(engine.errors, [])
})

test('one that dies before the service thread has started is counted and reclaimed too', async () => {
  const file = workerFile(`
    parentPort.on('message', (handle) => {
      attachEngine(handle).counter('likes').incr(1, 7)
      process.exit()
    })
    parentPort.postMessage('loaded')`)
  const worker = startWorker(file)
  await worker.next()
  const engine = openEngine()
  worker.postMessage(engine.handle)
  await worker.exited
  assert.equal(await engine.counter('likes').get(1), 7)
  await eventually(async () => (await engine.stats()).flush.pages === 0)
})

test.run()
