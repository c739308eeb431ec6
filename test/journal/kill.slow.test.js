import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import * as assert from 'uvu/assert'
import { writeModule } from '../support/child.js'
import { CORES, maps } from '../support/cores.js'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { defer } from '../support/suite.js'
import { isAdopted, logOf, range, sceneSuite } from './scene.js'

const test = sceneSuite('kill -9')

test('without a journal, what was flushed stays and what was pending is lost', async ({ scene }) => {
  await scene.crash(`likes.incr('a', 5); await engine.flush(); likes.incr('a', 2)`, { journalDir: undefined })
  await scene.recover()
  assert.equal(await scene.totals('a'), [5])
})

for (const core of CORES) {
  test(`${core}: stats tell what would be lost`, async ({ scene }) => {
    assert.is((await scene.open({ core }).stats()).journal.mode, maps(core) ? 'mapped' : 'log')
  })

  for (const adopter of CORES) {
    test(`${core}: ${adopter} recovers totals, history and ranks, each count once`, async ({ scene }) => {
      const options = { shards: 4, rollup: true, leaderboard: true }
      await scene.crash(
        `const views = engine.counter('views', ${JSON.stringify(options)})
         for (const flush of [true, true, false]) {
           for (let id = 0; id < 3000; id++) likes.incr(id, id)
           likes.incr('a "b"\\n😀', -3)
           likes.incr('big', Number.MAX_SAFE_INTEGER)
           likes.incr('bigger', flush ? 0 : Number.MAX_SAFE_INTEGER)
           likes.incr('bigger', flush ? 0 : Number.MAX_SAFE_INTEGER)
           views.incr('post', 7)
           if (flush) await engine.flush()
         }`,
        { core },
      )
      assert.equal(await scene.recover({ core: adopter }), { adopted: 1, lostCounts: 0, errors: [] })
      assert.equal(
        await scene.totals(...range(3000)),
        range(3000).map((id) => id * 3),
      )
      assert.equal(await scene.totals('a "b"\n😀'), [-9])
      const big = [3n, 2n].map((times) => String(times * BigInt(Number.MAX_SAFE_INTEGER)))
      assert.equal(await scene.server.client.mget('likes:big', 'likes:bigger'), big)
      assert.equal(scene.journals(), [])

      const views = scene.open().counter('views', options)
      const minute = Math.floor(Date.now() / 60_000)
      assert.is(await views.get('post'), 21)
      assert.is(await views.sum('post', { from: (minute - 5) * 60_000, to: (minute + 1) * 60_000 }), 21)
      assert.equal(await views.top(2), [{ id: 'post', count: 21 }])
    })
  }

  test(`${core}: counts reach the log unasked, while the main thread is busy`, async ({ scene }) => {
    const writer = scene.start(
      `await engine.ready()
       likes.incr('unasked', 4)
       await tell('counted')
       Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)`,
      { core },
    )
    await writer.message()
    await eventually(() => logOf(scene.journals()[0]).includes('unasked'))
    await writer.kill()
    await scene.recover()
    assert.equal(await scene.totals('unasked'), [4])
  })

  for (const direction of ['replies', 'requests']) {
    test(`${core}: a batch counts once when its ${direction} are held up until its recovery has begun`, async ({
      scene,
    }) => {
      const proxy = await startProxy(scene.server)
      defer(() => proxy.stop())
      scene.options.redis = proxy.url
      const writer = scene.start(
        `likes.incr('a'); await engine.flush(); await meet('flushed')
         likes.incr('a', 10); await engine.flush()`,
        { core },
      )
      await writer.message()
      proxy.stall(direction)
      writer.send('go')
      await eventually(() => /"seq":2/.test(logOf(scene.journals()[0])))
      if (direction === 'replies') await eventually(async () => (await scene.totals('a'))[0] === 11)
      await writer.kill()
      const engine = scene.open()
      await eventually(() => scene.journals().some(isAdopted))
      proxy.resume()
      await engine.flush()
      assert.equal(await scene.totals('a'), [11])
    })
  }

  test(`${core}: terminating the worker that made an engine is a kill -9`, async ({ scene }) => {
    const body = `likes.incr('a', 6); await engine.stats(); parentPort.postMessage(0)`
    const worker = new Worker(writeModule(scene.source(`${body}; await sleep(60_000)`, { core })))
    await once(worker, 'message')
    await worker.terminate()
    assert.is((await scene.recover()).adopted, 1)
    assert.equal(await scene.totals('a'), [6])
  })
}

for (const core of CORES.filter(maps)) {
  test('mapped stripes keep the first add, made before the service thread runs', async ({ scene }) => {
    await scene.crash(`likes.incr('first', 3); likes.incrMany([1, 2], 2 ** 40); die()`, { core })
    await scene.recover({ core: 'ts' })
    assert.equal(await scene.totals('first', 1, 2), [3, 2 ** 40, 2 ** 40])
  })

  test("mapped stripes keep a worker's last add, and a counter that only it knew", async ({ scene }) => {
    const worker = writeModule(`
      import { attachEngine } from 'hotlane'
      const engine = attachEngine()
      engine.counter('likes').incr('a', 10)
      await engine.flush()
      engine.counter('likes').incr('a', 100)
      engine.counter('late', { keyPattern: 'likes:late-*' }).incr(1, 5)
      process.kill(process.pid, 'SIGKILL')`)
    await scene.crash(`likes.incr('a'); new Worker(${JSON.stringify(worker)}); await hear()`, { core })
    await scene.recover()
    assert.equal(await scene.totals('a', 'late-1'), [111, 5])
  })

  test('mapped stripes stay exact while their pages are reused', async ({ scene }) => {
    await scene.crash(
      `for (let id = 0; id < 20_000; id++) {
         likes.incr(id)
         likes.incr('hot')
         if (id % 700 === 0) await engine.flush()
       }
       die()`,
      { core, maxPendingBytes: 256 * 1024 },
    )
    await scene.recover()
    assert.equal(new Set(await scene.totals(...range(20_000))), new Set([1]))
    assert.equal(await scene.totals('hot'), [20_000])
  })
}

test.run()
