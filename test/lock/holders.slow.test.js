// Threads and processes that hold, wait, end and die.
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Worker } from 'node:worker_threads'
import { Piscina } from 'piscina'
import * as assert from 'uvu/assert'
import { startSource, writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { defer, suite } from '../support/suite.js'
import { despitePauses } from '../support/timing.js'
import { copiesOf, lockStats, newKey, open, openLoose, over, startNodes, withPatch } from './setups.js'

const test = suite('lock holders')
let nodes

test.before(async () => {
  nodes = await startNodes(3)
})

const freed = (key) => eventually(async () => (await copiesOf(key, nodes)) === 0)
const queued = (key, count) =>
  eventually(async () => {
    const lengths = await Promise.all(nodes.map(({ client }) => client.hlen(`hl:l1:queue:${key}`)))
    return lengths.every((length) => length === count)
  })

/** A module with `engine` attached, that holds `key` for a minute and says so before it goes on to `then`. */
const holderThread = (key, then = '') =>
  writeModule(`
    import { parentPort, workerData } from 'node:worker_threads'
    import { attachEngine } from 'hotlane'
    const engine = attachEngine(workerData)
    const lock = await engine.locks.acquire('${key}', { ttl: '1m' })
    parentPort.postMessage('held')
    ${then}`)

async function startThread(file, engine) {
  const worker = new Worker(file, { workerData: engine.handle })
  defer(() => worker.terminate())
  await once(worker, 'message')
  return worker
}

function startProcess(body) {
  const child = startSource(`
    import { once } from 'node:events'
    import { Worker } from 'node:worker_threads'
    import { createEngine } from 'hotlane'
    const engine = createEngine(${JSON.stringify(over(nodes, { nodeTimeout: '5s' }))})
    ${body}`)
  defer(() => child.kill())
  return child
}

test('a piscina task that computes for longer than the ttl keeps its lock, up to maxHold', async () => {
  const engine = await open(over(nodes))
  const filename = writeModule(`
    import { attachEngine } from 'hotlane'
    export default async ({ key, options, forMs }) => {
      const start = performance.now()
      const lock = await attachEngine().locks.acquire(key, options)
      const [until, never] = [performance.now() + forMs, new Int32Array(new SharedArrayBuffer(4))]
      while (lock.remaining() > 0 && performance.now() < until) Atomics.wait(never, 0, 0, 5)
      return { held: lock.remaining() > 0, afterMs: performance.now() - start }
    }`)
  const pool = new Piscina({ filename, minThreads: 1, maxThreads: 1 })
  defer(() => pool.destroy())
  const key = newKey()
  assert.ok((await pool.run({ key, options: { ttl: 2000 }, forMs: 2500 })).held)
  assert.is(await engine.locks.tryAcquire(key), null)
  const { held, afterMs } = await pool.run({ key: newKey(), options: { ttl: 2000, maxHold: 2100 }, forMs: 10_000 })
  assert.ok(!held && afterMs > 2100, `held for ${afterMs} ms`)
})

test("a terminated worker's locks and waits end at once", async () => {
  const engine = await open(over(nodes))
  const [key, awaited] = [newKey(), newKey()]
  const lock = await engine.locks.acquire(awaited)
  const then = `void engine.locks.acquire('${awaited}', { wait: '1m' }); await new Promise(setImmediate); for (;;);`
  const worker = await startThread(holderThread(key, then), engine)
  await eventually(async () => (await lockStats(engine)).waiting === 1)
  await worker.terminate()
  await freed(key)
  await lock.release()
  const { held, waiting, acquired } = await lockStats(engine)
  assert.equal({ held, waiting, acquired }, { held: 0, waiting: 0, acquired: 2 })
})

test('a thread that detaches gives up its locks, and no others', async () => {
  const engine = await open(over(nodes))
  const key = newKey()
  const own = await engine.locks.acquire(newKey())
  await startThread(holderThread(key, 'await engine.close(); setInterval(() => {}, 1000)'), engine)
  await freed(key)
  own.assertHeld()
})

test("close releases this thread's locks and fails its waits, but leaves a running worker its keys", async () => {
  const engine = await open(over(nodes))
  const [own, theirs] = [newKey(), newKey()]
  const then = `lock.signal.onabort = () => parentPort.postMessage(lock.signal.reason.code); setInterval(() => {}, 1000)`
  const worker = await startThread(holderThread(theirs, then), engine)
  const lock = await engine.locks.acquire(own, { ttl: '1m' })
  const waits = [own, theirs].map((key) => rejects(engine.locks.acquire(key), 'CLOSED'))
  const told = once(worker, 'message')
  await engine.close()
  await Promise.all(waits)
  assert.equal([lock.remaining(), lock.signal.reason.code, await told], [0, 'LOCK_LOST', ['LOCK_LOST']])
  await freed(own)
  assert.is(await copiesOf(theirs, nodes), 3)
  await lock.release()
  await rejects(engine.locks.acquire(own), 'CLOSED')
})

for (const [ending, code] of Object.entries({
  'runs out of work': '',
  'calls process.exit': 'process.exit()',
  throws: "throw new Error('a bug')",
  'gets SIGTERM': "process.kill(process.pid, 'SIGTERM'); setInterval(() => {}, 1000)",
})) {
  test(`a process that ${ending} releases its locks, but not those of a running worker`, async () => {
    const [own, theirs] = [newKey(), newKey()]
    const child = startProcess(`
      const worker = new Worker(${JSON.stringify(holderThread(theirs, 'setInterval(() => {}, 1000)'))})
      await once(worker, 'message')
      worker.unref()
      await engine.locks.acquire('${own}', { ttl: '1m' })
      console.log('held')
      ${code}`)
    assert.is((await child.exited).stdout, 'held\n')
    await freed(own)
    assert.is(await copiesOf(theirs, nodes), 3)
  })
}

test('when the holder and the first waiter are killed, the next waiter gets its turn', async () => {
  const { locks } = await open(over(nodes))
  const key = newKey()
  const holder = startProcess(`
    process.send((await engine.locks.acquire('${key}', { ttl: 2000 })).fence)
    setInterval(() => {}, 1000)`)
  const fence = await holder.message()
  const waiter = startProcess(`await engine.locks.acquire('${key}', { ttl: '1m', wait: '1m' })`)
  await queued(key, 1)
  const next = locks.acquire(key, { wait: '1m' })
  await queued(key, 2)
  await waiter.kill()
  await holder.kill()
  assert.ok((await next).fence > fence)
})

test('a holder that is paused past its ttl learns of the loss, and has the lower token', async () => {
  const { locks } = await open(over(nodes))
  const key = newKey()
  const holder = startProcess(`
    const lock = await engine.locks.acquire('${key}', { ttl: 2000 })
    process.send(lock.fence)
    await once(process, 'message')
    process.send(lock.remaining())
    await lock.release()`)
  const fence = await holder.message()
  holder.signal('SIGSTOP')
  const lock = await locks.acquire(key)
  holder.send('go on')
  holder.signal('SIGCONT')
  assert.is(await holder.message(), 0)
  await holder.exited
  assert.ok(lock.fence > fence)
  await lock.extend('10s')
})

test('engines take turns, however many waiters each has', async () => {
  const engines = await Promise.all([1, 2, 3].map(() => open(over(nodes))))
  // A place in the queue lapses after half a second without a poll.
  await despitePauses(async () => {
    const key = newKey()
    const gate = await engines[0].locks.acquire(key)
    const order = []
    const runs = []
    const wait = (index, times) => {
      const work = () => sleep(25).then(() => order.push(index))
      runs.push(...Array.from({ length: times }, () => engines[index].locks.run(key, work)))
    }
    wait(1, 6)
    await queued(key, 1)
    await sleep(2)
    wait(2, 3)
    await queued(key, 2)
    wait(0, 3)
    await gate.release()
    await Promise.all(runs)
    assert.equal(order, [1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 1, 1])
  })
})

test('a release wakes the next engine, which does not wait for its poll', async () => {
  const [{ client, url }] = await startNodes(1)
  const withoutPolls = `
    const { after } = part.systemClock
    part.systemClock.after = (ms, action) => (ms >= 50 && ms <= 100 ? after(60_000, action) : after(ms, action))`
  const lock = await (await open({ redis: url })).locks.acquire('key', { ttl: '1m' })
  const waiter = await openLoose({ redis: withPatch(client.options, 'base/clock.js', withoutPolls) })
  const next = waiter.locks.acquire('key', { wait: '20s' })
  const channel = await eventually(async () => (await client.pubsub('CHANNELS', 'hl:l1:wake:*'))[0] ?? false)
  // It is polls that keep a place in the queue.
  const place = [`${channel.split(':').at(-1)}:1`, `1 ${Date.now() + 60_000}`]
  await client.multi().hset('hl:l1:queue:key', place).persist('hl:l1:queue:key').exec()
  await lock.release()
  assert.ok((await next).fence > lock.fence)
})

test.run()
