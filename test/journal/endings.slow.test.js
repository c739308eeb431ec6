import * as assert from 'uvu/assert'
import { writeModule } from '../support/child.js'
import { CORES } from '../support/cores.js'
import { startProxy } from '../support/proxy.js'
import { defer } from '../support/suite.js'
import { codesOf, sceneSuite } from './scene.js'

const test = sceneSuite('endings with a journal')

const signalled = (signal) => [`process.kill(process.pid, '${signal}'); await sleep(60_000)`, signal]
/** Code that ends a process, and the status or signal that it ends with. */
const ENDINGS = {
  close: ['await engine.close()', 0],
  idle: ['', 0],
  exit: ['process.exit(3)', 3],
  error: [`throw new Error('unhandled')`, 1],
  SIGTERM: signalled('SIGTERM'),
  SIGINT: signalled('SIGINT'),
  SIGHUP: signalled('SIGHUP'),
}

async function countAndEnd(scene, name, options) {
  const [code, expected] = ENDINGS[name]
  const { status, signal, stderr } = await scene.start(
    `engine.on('error', ({ code }) => console.error(code)); likes.incr('${name}', 7); ${code}`,
    options,
  ).exited
  assert.is(status ?? signal, expected, `${name}: ${stderr}`)
  assert.not.match(stderr, /COUNTS_LOST|JOURNAL_FAILED/)
}

for (const core of CORES) {
  test(`${core}: every orderly ending flushes, and its journal adds nothing later`, async ({ scene }) => {
    const names = Object.keys(ENDINGS)
    for (const name of names) {
      await countAndEnd(scene, name, { core })
      assert.equal(await scene.totals(name), [7], name)
    }
    assert.equal((await scene.recover()).errors, [])
    assert.equal(new Set(await scene.totals(...names)), new Set([7]))
    assert.equal(scene.journals(), [])
  })

  test(`${core}: an ending while Redis is away loses nothing, and does not wait for it`, async ({ scene }) => {
    const names = ['close', 'idle', 'exit', 'SIGTERM']
    await scene.server.kill()
    for (const name of names) await countAndEnd(scene, name, { core, timeout: '1h', shutdown: { timeout: '1h' } })
    await scene.server.start()
    assert.equal(await scene.recover(), { adopted: 4, lostCounts: 0, errors: [] })
    assert.equal(await scene.totals(...names), [7, 7, 7, 7])
  })

  test(`${core}: a last flush that a frozen Redis applies late is not applied again`, async ({ scene }) => {
    const writer = scene.start(`await engine.ready(); await meet('ready'); likes.incr('a', 7); process.exit()`, {
      core,
      shutdown: { timeout: 300 },
    })
    await writer.message()
    scene.server.freeze()
    writer.send('go')
    await writer.exited
    scene.server.thaw()
    await scene.recover()
    assert.equal(await scene.totals('a'), [7])
  })

  test(`${core}: a terminated worker's counts are kept, even if its process is killed next`, async ({ scene }) => {
    const worker = writeModule(`
      import { workerData as done } from 'node:worker_threads'
      import { attachEngine } from 'hotlane'
      for (const likes = attachEngine().counter('likes'); ; Atomics.add(done, 0, 1)) likes.incr('a')`)
    const writer = scene.start(
      `const done = new Int32Array(new SharedArrayBuffer(4))
       const worker = new Worker(${JSON.stringify(worker)}, { workerData: done })
       while (Atomics.load(done, 0) === 0) await sleep(1)
       await engine.flush()
       await worker.terminate()
       await engine.stats()
       await tell(done[0])
       die()`,
      { core },
    )
    const returned = await writer.message()
    await writer.exited
    await scene.recover()
    const [total] = await scene.totals('a')
    assert.ok(total === returned || total === returned + 1, `${total} counted, ${returned} returned`)
  })

  test(`${core}: lost replies and reconnects lose nothing and double nothing`, async ({ scene }) => {
    const proxy = await startProxy(scene.server)
    defer(() => proxy.stop())
    const engine = scene.open({ core, redis: proxy.url })
    await engine.ready()
    for (let round = 0; round < 5; round++) {
      engine.counter('likes').incr('a', 5)
      await Promise.all([proxy.cutReply(/"add"/), engine.flush()])
      proxy.dropAll()
    }
    await engine.close()
    assert.equal(await scene.totals('a'), [25])
    assert.not.ok(codesOf(engine.errors).includes('COUNTS_LOST'))
    assert.equal(scene.journals(), [])
  })

  test(`${core}: running out of heap is a kill -9`, async ({ scene }) => {
    scene.env = { NODE_OPTIONS: '--max-old-space-size=32' }
    const { status, stderr } = await scene.start(
      `likes.incr('a', 7); await engine.stats(); for (const hog = []; ; ) hog.push(new Array(100_000).fill(0.5))`,
      { core },
    ).exited
    assert.is.not(status, 0)
    assert.match(stderr, /heap out of memory/)
    assert.is((await scene.recover()).adopted, 1)
    assert.equal(await scene.totals('a'), [7])
  })
}

test.run()
