// Locks that their callers vote for, on their own connections, while those callers are busy, parked and terminated.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Worker } from 'node:worker_threads'
import { entryOf, LockMemory, Phase } from '../../dist/lock/shared/memory.js'
import { startSource, writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { random } from '../support/random.js'
import { started } from '../support/reach.js'
import { startShardingProxy } from '../support/sharding-proxy.js'
import { defer, suite } from '../support/suite.js'
import { block, copiesOf, lockStats, newKey, open, over, startNodes } from './setups.js'

const test = suite('locks voted for by their callers')
const LONG = { ttl: '1h' }
let nodes, rival

test.before(async () => {
  nodes = await startNodes(3)
  rival = await open(over(nodes))
})

const phaseOf = (engine, key) => new LockMemory(engine.handle.memory.locks).state(entryOf(key)).phase
const freed = (key, among = nodes) => eventually(async () => (await copiesOf(key, among)) === 0)

/** Takes locks until this thread votes for them itself. Other threads run its source. */
async function warm(engine) {
  const memory = new LockMemory(engine.handle.memory.locks)
  for (let own = false; !own;) {
    const key = `warm:${Math.random()}`
    const run = engine.locks.run(key, () => {})
    own = memory.state(entryOf(key)).phase === Phase.VOTING
    await run
  }
  return engine
}

const WARM = `
  import { entryOf, LockMemory, Phase } from '${new URL('../../dist/lock/shared/memory.js', import.meta.url).href}'
  ${warm.toString()}\n`

async function startThread(engine, body, data) {
  const source = `${WARM}
    import { once } from 'node:events'
    import { parentPort, workerData } from 'node:worker_threads'
    import { attachEngine } from 'hotlane'
    const engine = await warm(attachEngine(workerData.handle))
    const [{ locks }, { data }] = [engine, workerData]
    const park = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)
    setInterval(() => {}, 1000)
    ${body}`
  const worker = new Worker(writeModule(source), { workerData: { handle: engine.handle, data } })
  defer(() => worker.terminate())
  await once(worker, 'message')
  return worker
}

test('short holds are counted, have rising tokens, and leave nothing behind', async () => {
  const [engine, key] = [await warm(await open(over(nodes))), newKey()]
  const { acquired } = await lockStats(engine)
  let last = 0
  for (let round = 0; round < 100; round++) {
    const fence = await (round % 10 ? engine : rival).locks.run(key, (lock) => lock.fence)
    assert.ok(fence > last)
    last = fence
  }
  const after = await lockStats(engine)
  assert.deepEqual([after.acquired - acquired, after.held, after.lost, engine.errors], [90, 0, 0, []])
  await freed(key)
})

test('the lock of a holder that is busy from its grant on is renewed', async () => {
  const [engine, key] = [await warm(await open(over(nodes))), newKey()]
  const lock = await engine.locks.acquire(key, { ttl: 2000 })
  block(2100)
  lock.assertHeld()
  assert.equal(await rival.locks.tryAcquire(key), null)
  await lock.release()
  await freed(key)
})

test('a caller that is busy past the ttl of its vote gets a new grant, behind whoever came between', async () => {
  const [engine, key] = [await warm(await open(over(nodes))), newKey()]
  const gate = new Int32Array(new SharedArrayBuffer(4))
  const worker = await startThread(
    engine,
    `const asked = locks.acquire('${key}', { ttl: 2000, wait: '1m' })
    await new Promise(process.nextTick)
    parentPort.postMessage('asked')
    Atomics.wait(data, 0, 0)
    parentPort.postMessage((await asked).fence)`,
    gate,
  )
  await eventually(async () => (await copiesOf(key, nodes)) > 1)
  const between = await engine.locks.run(key, ({ fence }) => fence, { wait: '1m' })
  Atomics.store(gate, 0, 1)
  Atomics.notify(gate, 0)
  assert.ok((await once(worker, 'message'))[0] > between)
})

test('a worker that is terminated between its vote and its entry leaves no key', async () => {
  const [engine, key] = [await open(over(nodes)), newKey()]
  const body = `void locks.acquire('${key}', { ttl: '1h' }); await new Promise(process.nextTick); parentPort.postMessage(0); park()`
  const worker = await startThread(engine, body)
  await eventually(async () => (await copiesOf(key, nodes)) === 3)
  assert.equal(phaseOf(engine, key), Phase.VOTING)
  await worker.terminate()
  await freed(key)
  await eventually(() => phaseOf(engine, key) === Phase.FREE)
})

test('workers that are terminated at random points never overlap, and leave no lock taken', async () => {
  const [engine, chance] = [await open(over(nodes)), random(23)]
  const keys = [newKey(), newKey(), newKey()]
  // For each key the last token; then how often one failed to rise, or changed under its holder.
  const seen = new BigInt64Array(new SharedArrayBuffer(8 * 4))
  const body = `
    parentPort.postMessage(0)
    for (;;) {
      const index = Math.floor(Math.random() * 3)
      await locks.run(data.keys[index], async ({ fence }) => {
        if (Atomics.exchange(data.seen, index, BigInt(fence)) >= fence) Atomics.add(data.seen, 3, 1n)
        if (fence % 3 === 0) await new Promise(setImmediate)
        if (Atomics.load(data.seen, index) !== BigInt(fence)) Atomics.add(data.seen, 3, 1n)
      }, { ttl: '1h', wait: Infinity })
    }`
  async function lives() {
    for (let round = 0; round < Number(process.env.ROUNDS ?? 6); round++) {
      const worker = await startThread(engine, body, { keys, seen })
      await sleep(chance.int(40))
      await worker.terminate()
    }
  }
  await Promise.all([lives(), lives()])
  for (const key of keys) await rival.locks.run(key, () => {}, { wait: Infinity })
  await eventually(async () => {
    const { held, waiting } = await lockStats(engine)
    return held + waiting === 0 && keys.every((key) => phaseOf(engine, key) === Phase.FREE)
  })
  assert.deepEqual([seen[3], seen.some((fence) => fence > 0n), engine.errors], [0n, true, []])
})

test('a lone caller goes behind a waiter of another process, and behind one of its own', async () => {
  const [engine, key] = [await warm(await open(over(nodes))), newKey()]
  const place = ['elsewhere:1', `1 ${Date.now() + 3_600_000}`]
  await Promise.all(nodes.map(({ client }) => client.hset(`hl:l1:queue:${key}`, place)))
  assert.equal(await engine.locks.tryAcquire(key), null)
  await Promise.all(nodes.map(({ client }) => client.del(`hl:l1:queue:${key}`)))

  const lock = await engine.locks.acquire(key)
  await startThread(engine, `void locks.acquire('${key}', { wait: Infinity }); parentPort.postMessage(0)`)
  await eventually(async () => (await lockStats(engine)).waiting === 1)
  await lock.release()
  assert.equal(await engine.locks.tryAcquire(key), null)
})

test('calls keep their order around a release and a vote that nobody awaits', async () => {
  const { locks } = await warm(await open(over(nodes)))
  for (let round = 0; round < 20; round++) {
    const key = newKey()
    void (await locks.acquire(key)).release()
    const [first, second] = await Promise.all([locks.tryAcquire(key), locks.tryAcquire(key)])
    assert.deepEqual([first !== null, second], [true, null])
    await first.release()
  }
})

test('a vote that is cancelled, or that close overtakes, is given back', async () => {
  const engine = await warm(await open(over(nodes)))
  const [cancelled, overtaken, held] = [newKey(), newKey(), newKey()]
  const controller = new AbortController()
  const call = engine.locks.acquire(cancelled, { ...LONG, signal: controller.signal })
  controller.abort('no longer wanted')
  assert.equal(await call.catch((reason) => reason), 'no longer wanted')
  await rival.locks.run(cancelled, () => {}, { wait: Infinity })
  await engine.locks.acquire(held, LONG)
  await Promise.all([rejects(engine.locks.acquire(overtaken, LONG), 'CLOSED'), engine.close()])
  for (const key of [overtaken, held]) await rival.locks.run(key, () => {}, { wait: Infinity })
})

test('a thread that detaches frees its lock, and keeps that of its work', async () => {
  const [engine, plain, working] = [await open(over(nodes)), newKey(), newKey()]
  await startThread(
    engine,
    `await locks.acquire('${plain}', { ttl: '1h' })
    await locks.run('${working}', async () => {
      await engine.close()
      parentPort.postMessage(0)
      await once(parentPort, 'message')
    }, { ttl: '1h' })`,
  )
  await freed(plain)
  assert.equal(await rival.locks.tryAcquire(working), null)
})

for (const ending of ['', 'process.exit()', 'void lock.release(); process.exit()']) {
  test(`a process frees its lock when it ends by '${ending}'`, async () => {
    const key = newKey()
    const child = startSource(`${WARM}
      import { createEngine } from 'hotlane'
      const engine = await warm(createEngine(${JSON.stringify(over([nodes[0]], { nodeTimeout: '5s' }))}))
      const lock = await engine.locks.acquire('${key}', { ttl: '1h' })
      console.log('held')
      ${ending}`)
    defer(() => child.kill())
    const { stdout, stderr } = await child.exited
    assert.deepEqual([stdout, stderr], ['held\n', ''])
    await freed(key)
  })
}

test('a grant whose reply is cut, and a release that is, leave no key behind', async () => {
  const [proxy, key] = [await started(startProxy(nodes[0])), newKey()]
  const engine = await warm(await open({ redis: proxy.url }))
  const [, lock] = await Promise.all([proxy.cutReply(/grant/), engine.locks.acquire(key, LONG)])
  await lock.release()
  await warm(engine)
  const again = await engine.locks.acquire(key, LONG)
  await Promise.all([proxy.stop(), again.release()])
  await proxy.start()
  await freed(key)
})

test('keys that vanish under a short hold are a loss', async () => {
  const [engine, key] = [await warm(await open(over([nodes[0]]))), newKey()]
  await rejects(
    engine.locks.run(key, () => nodes[0].client.del(key)),
    'LOCK_LOST',
    'gone',
  )
  assert.equal((await lockStats(engine)).lost, 1)
})

test('a node that has restarted has no vote on the connection of a caller either', async () => {
  const [[redis], key] = [await startNodes(1), newKey()]
  const guarded = await open({ ...over([redis], { restartGuard: 3000 }), timeout: '1m' })
  const cycle = () => guarded.locks.run(key, () => {}, { ttl: 3000, wait: Infinity })
  for (let own = false; !own;) {
    const run = cycle()
    own = phaseOf(guarded, key) === Phase.VOTING
    await run
  }
  await redis.kill()
  const killedAt = performance.now()
  await redis.start()
  await cycle()
  assert.ok(performance.now() - killedAt >= 3000)
})

test('behind a sharding proxy, a caller and a service thread exclude each other', async () => {
  const { url } = await started(startShardingProxy(nodes[0]))
  const [engine, other, key] = [await warm(await open({ redis: url })), await open({ redis: url }), newKey()]
  const lock = await engine.locks.acquire(key, LONG)
  assert.equal(await other.locks.tryAcquire(key), null)
  await lock.release()
  assert.ok((await other.locks.acquire(key)).fence > lock.fence)
  assert.deepEqual(engine.errors, [])
})

test.run()
