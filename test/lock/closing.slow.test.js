// The work of `run` keeps its lock through whatever ends the engine around it.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import { startSource, writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { defer, suite } from '../support/suite.js'
import { lockStats, newKey, open, startNodes } from './setups.js'

const test = suite('closing under a lock')
let redis, options, rival

test.before(async () => {
  ;[redis] = await startNodes(1)
  options = { redis: redis.url }
  rival = (await open(options)).locks
})

/** Starts a `run` whose work lasts until `finish`, and resolves once it has begun. */
function startWork(engine, key, ttl = '1m') {
  return new Promise((begun) => {
    const outcome = engine.locks.run(key, (lock) => new Promise((finish) => begun({ lock, finish, outcome })), { ttl })
    outcome.catch(() => {})
  })
}

async function startThread(engine, source) {
  const head = `
    import { once } from 'node:events'
    import { parentPort, workerData } from 'node:worker_threads'
    import { attachEngine } from 'hotlane'
    const engine = attachEngine(workerData)
    setInterval(() => {}, 1000)\n`
  const worker = new Worker(writeModule(head + source), { workerData: engine.handle })
  defer(() => worker.terminate())
  return { worker, said: (await once(worker, 'message'))[0] }
}

test('close aborts the signal, and the lock stays taken while the work goes on', async () => {
  const [engine, key] = [await open(options), newKey()]
  const { lock, finish, outcome } = await startWork(engine, key)
  const closed = engine.close()
  assert.deepEqual([lock.signal.reason.code, lock.remaining()], ['LOCK_LOST', 0])
  await closed
  assert.equal(await rival.tryAcquire(key), null)
  finish()
  await rejects(outcome, 'LOCK_LOST', 'closed')
})

test('work that ends on the signal has its lock released by close', async () => {
  const [engine, key] = [await open(options), newKey()]
  const { lock, finish } = await startWork(engine, key)
  lock.signal.onabort = () => setImmediate(() => finish())
  await engine.close()
  await rival.run(key, () => {})
})

test('work that awaits close itself is no deadlock, and holds the lock to its end', async () => {
  const [engine, key] = [await open(options), newKey()]
  let taken
  const work = async () => {
    await engine.close()
    taken = await rival.tryAcquire(key)
  }
  await rejects(engine.locks.run(key, work, { ttl: '1h' }), 'LOCK_LOST', 'closed')
  assert.equal(taken, null)
})

test('a thread that detaches in the middle of its work keeps the lock', async () => {
  const [engine, key] = [await open(options), newKey()]
  const { said } = await startThread(
    engine,
    `await engine.locks.run('${key}', async ({ signal }) => {
      await engine.close()
      parentPort.postMessage(signal.reason.code)
      await once(parentPort, 'message')
    }, { ttl: '1m' })`,
  )
  assert.equal(said, 'LOCK_LOST')
  assert.deepEqual([await rival.tryAcquire(key), await engine.locks.tryAcquire(key)], [null, null])
})

test("a detached thread's lock passes on when its work ends, or else when it runs out", async () => {
  const engine = await open(options)
  const [ending, endless] = [newKey(), newKey()]
  await startThread(
    engine,
    `const start = (key, ttl, work) => new Promise((begun) => {
      engine.locks.run(key, (lock) => (begun(), work(lock)), { ttl }).catch(() => {})
    })
    await start('${ending}', '1h', ({ signal }) => once(signal, 'abort'))
    await start('${endless}', '2s', () => new Promise(() => {}))
    await engine.close()
    parentPort.postMessage('detached')`,
  )
  for (const key of [ending, endless]) await engine.locks.run(key, () => {})
  assert.equal((await lockStats(engine)).held, 0)
})

test("closing the engine aborts a worker's work, which keeps its lock", async () => {
  const [engine, key] = [await open(options), newKey()]
  const { worker } = await startThread(
    engine,
    `await engine.locks.run('${key}', async ({ signal }) => {
      signal.onabort = () => parentPort.postMessage(signal.reason.code)
      parentPort.postMessage('working')
      await once(parentPort, 'message')
    }, { ttl: '1m' })`,
  )
  const [told] = await Promise.all([once(worker, 'message'), engine.close()])
  assert.deepEqual([told, await rival.tryAcquire(key)], [['LOCK_LOST'], null])
})

test('when the service thread dies, the signal aborts and the lock stays taken', async () => {
  const born = once(process, 'worker')
  const [engine, key] = [await open(options), newKey()]
  const { lock } = await startWork(engine, key)
  await (await born)[0].terminate()
  await eventually(() => lock.signal.aborted)
  assert.equal(await rival.tryAcquire(key), null)
})

for (const [ending, code] of Object.entries({
  'calls process.exit': 'process.exit()',
  'gets SIGTERM': "process.kill(process.pid, 'SIGTERM')",
})) {
  for (const threaded of [true, false]) {
    const result = threaded
      ? 'keeps the lock, since a worker may be doing the work'
      : 'frees the lock if it has no threads'
    test(`a process that ${ending} during run ${result}`, async () => {
      const key = newKey()
      const child = startSource(`
        import { Worker } from 'node:worker_threads'
        import { createEngine } from 'hotlane'
        await createEngine(${JSON.stringify(options)}).locks.run('${key}', () => new Promise(() => {
          if (${threaded}) new Worker('setInterval(() => {}, 1000)', { eval: true })
          setInterval(() => {}, 1000)
          console.log('working')
          ${code}
        }), { ttl: '1m' })`)
      defer(() => child.kill())
      const { stdout, stderr } = await child.exited
      assert.deepEqual([stdout, stderr], ['working\n', ''])
      await eventually(async () => (await redis.client.exists(key)) === Number(threaded))
    })
  }
}

test.run()
