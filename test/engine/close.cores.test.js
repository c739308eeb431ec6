import assert from 'node:assert/strict'
import { join } from 'node:path'
import { root } from '../../scripts/toolchain.js'
import { runProgram, runScript, writeModule } from '../support/child.js'
import { rejects, throws } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { sharedWords, startWorker, workerFile } from './threads.js'

const test = suite('close')

test.before(async (context) => {
  const redis = (context.redis = await startRedis())
  defer(() => redis.stop())
})

test('it flushes, answers the calls made before it, and leaves no connection or listener', async ({ redis }) => {
  const listeners = process.listenerCount('SIGTERM')
  const engine = openEngine({ redis: redis.url })
  const likes = engine.counter('likes')
  likes.incr(1, 5)
  const calls = [likes.incrNow(1), likes.record({ id: 2, eventId: 'e' })]
  await Promise.all([engine.close(), engine.close()])
  assert.deepEqual(await Promise.all(calls), [6, 'counted'])
  assert.deepEqual(await redis.client.mget('likes:1', 'likes:2'), ['6', '1'])
  assert.match(await redis.client.info('clients'), /^connected_clients:1\r$/m)
  assert.equal(process.listenerCount('SIGTERM'), listeners)
})

test('every later call fails with CLOSED', async () => {
  const engine = openEngine()
  const likes = engine.counter('likes', { leaderboard: true })
  const bound = likes.bind(1)
  bound.incr()
  const closing = engine.close()
  for (const wait of [undefined, closing]) {
    if (wait) await wait
    for (const add of [
      () => likes.incr(1),
      () => bound.incr(),
      () => likes.incrMany([1]),
      () => engine.counter('likes'),
    ]) {
      throws(add, 'CLOSED')
    }
    const calls = [likes.get(1), likes.incrNow(1), likes.top(1), engine.flush(), engine.ready(), engine.stats()]
    await Promise.all(calls.map((call) => rejects(call, 'CLOSED')))
  }
})

test('`await using` closes it, also when the block throws', async ({ redis }) => {
  const source = writeModule(
    `import { createEngine } from 'hotlane'
    try {
      await using engine = createEngine({ redis: '${redis.url}', shutdown: false })
      engine.counter('using').incr(1, 3)
      throw new Error('from the block')
    } catch (error) {
      console.log(String(error))
    }`,
    'mts',
  )
  // Node 20 cannot parse `await using`, so it is compiled as an application's would be.
  const flags = ['--ignoreConfig', '--noCheck', '--target', 'es2022', '--module', 'nodenext']
  const compiled = await runProgram(join(root, 'node_modules/.bin/tsc'), [...flags, source])
  assert.equal(compiled.status, 0, compiled.stdout)
  const { stdout } = await runScript(source.replace(/mts$/, 'mjs'))
  assert.deepEqual([stdout, await redis.client.get('using:1')], ['Error: from the block\n', '3'])
})

test('with the store away it rejects with COUNTS_LOST, unless nothing is pending', async () => {
  const options = { redis: `127.0.0.1:${await freePort()}`, timeout: 200 }
  await openEngine(options).close()
  const engine = openEngine(options)
  engine.counter('likes').incrMany([1, 2, 2])
  await rejects(engine.close(), 'COUNTS_LOST', '2 keys')
})

test('a worker that was blocked all through it gets CLOSED from its next add', async () => {
  const engine = openEngine()
  const gate = sharedWords(1)
  const file = workerFile(`
    const likes = attachEngine().counter('likes')
    likes.incr(1)
    parentPort.postMessage('counted')
    Atomics.wait(workerData, 0, 0)
    try { likes.incr(1); parentPort.postMessage('dropped') } catch (error) { parentPort.postMessage(error.code) }`)
  const worker = startWorker(file, gate)
  await worker.next()
  await engine.close()
  Atomics.store(gate, 0, 1)
  Atomics.notify(gate, 0)
  assert.equal(await worker.next(), 'CLOSED')
})

test('racing workers, it takes every add that returned and none that threw', async ({ redis }) => {
  const file = workerFile(`
    parentPort.on('message', (handle) => {
      const likes = attachEngine(handle).counter('racing')
      const [bound, many] = [likes.bind('bound'), new Int32Array(300).map((_, i) => i % 2)]
      const add = [() => (bound.incr(), 1), (i) => (likes.incr(i % 2), 1), () => (likes.incrMany(many), 300)][workerData]
      let counted = add(0)
      parentPort.postMessage('counting')
      try {
        for (let i = 0; ; i++) counted += add(i)
      } catch (error) {
        parentPort.postMessage([error.code, counted])
      }
    })`)
  const workers = [0, 1, 2].map((way) => startWorker(file, way))
  let total = 0
  for (let round = 0; round < 4; round++) {
    const engine = openEngine({ redis: redis.url, flushInterval: 5 })
    await engine.ready()
    for (const worker of workers) worker.postMessage(engine.handle)
    for (const worker of workers) await worker.next()
    await engine.close()
    for (const worker of workers) {
      const [code, counted] = await worker.next()
      assert.equal(code, 'CLOSED')
      total += counted
    }
    const stored = await redis.client.mget('racing:bound', 'racing:0', 'racing:1')
    assert.equal(
      stored.reduce((sum, text) => sum + Number(text), 0),
      total,
    )
  }
})

test.run()
