import assert from 'node:assert/strict'
import { runProgram, runSource, startSource, writeModule } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'

const test = suite('a small heap', { timeoutMs: 180_000 })

const HEAP_BOUND = /reached the \d+ bytes that a heap of \d+ MiB allows.*--max-old-space-size/

/**
 * Counts new ids while `servers` are frozen, until FULL has come with nothing left to drain. Then thaws them,
 * and checks that they hold one key for each accepted id.
 */
async function fillAndFlush(target, servers, { heapMib = 64, idOf, counters = 1, options = {} }) {
  const child = startSource(
    `import { once } from 'node:events'
    import { createEngine } from 'hotlane'
    const engine = createEngine({ redis: ${JSON.stringify(target)}, timeout: '150s', flushInterval: '1h' })
    const counters = Array.from({ length: ${counters} }, (_, i) => engine.counter('c' + i, ${JSON.stringify(options)}))
    const idOf = ${idOf}
    let [accepted, before, full] = [0]
    while (accepted !== before) {
      before = accepted
      try {
        for (;; accepted++) counters[accepted % counters.length].incr(idOf(accepted))
      } catch (error) {
        if (error.code !== 'FULL') throw error
        full = error.message
      }
      await engine.stats()
    }
    process.send({ accepted, full })
    await once(process, 'message')
    await engine.flush()
    counters[0].incr('after', 0)
    await engine.close()
    process.disconnect()`,
    { execArgv: [`--max-old-space-size=${heapMib}`] },
  )
  const { accepted, full } = await child.message()
  assert.match(full, HEAP_BOUND)
  for (const server of servers) server.thaw()
  child.send('thawed')
  const { status, stderr } = await child.exited
  assert.equal(status, 0, stderr)
  const ones = `local n = 0
    for _, key in ipairs(redis.call('KEYS', 'c*')) do n = n + (redis.call('GET', key) == '1' and 1 or 0) end
    return n`
  const found = await Promise.all(servers.map(({ client }) => client.eval(ones, 0)))
  assert.equal(
    found.reduce((a, b) => a + b),
    accepted,
  )
  return accepted
}

async function frozenRedis() {
  const redis = await startRedis()
  defer(() => redis.stop())
  redis.freeze()
  return redis
}

const SHAPES = {
  'ids of 35 characters': { heapMib: 128, idOf: (n) => String(n).padStart(35, 'x'), atLeast: 150_000 },
  'integer ids': { idOf: (n) => n, atLeast: 50_000 },
  'ids of 1,024 bytes': { idOf: (n) => String(n).padStart(1024, 'x'), atLeast: 3000 },
  'two-byte text': { heapMib: 128, idOf: (n) => `€${String(n).padStart(1021, 'x')}`, atLeast: 8000 },
  '1,000 counters with history and boards': {
    idOf: (n) => `post-${n}`,
    counters: 1000,
    options: { rollup: true, leaderboard: { windows: ['hour'] } },
    atLeast: 10_000,
  },
}

for (const [name, { atLeast, ...shape }] of Object.entries(SHAPES)) {
  test(`with ${name}, incr throws FULL before it runs out, and every count lands`, async () => {
    const redis = await frozenRedis()
    const accepted = await fillAndFlush(redis.url, [redis], shape)
    assert.ok(accepted > atLeast, `only ${accepted} ids`)
  })
}

test('so it does on a Cluster, where each id may be the first of its counter in a slot', async () => {
  const cluster = await startCluster({ nodeTimeoutMs: 300_000 })
  defer(() => cluster.stop())
  for (const node of cluster.nodes) node.freeze()
  const target = { cluster: cluster.nodes.map(({ address }) => address) }
  await fillAndFlush(target, cluster.nodes, { heapMib: 96, idOf: (n) => n, counters: 100 })
})

test('known ids get FULL too, once their minutes of history have taken the room', async () => {
  const redis = await frozenRedis()
  const { hostname, port } = new URL(redis.url)
  // The module runs on the service thread, where it makes every drain fall in a new minute.
  const module = writeModule(`
    import { Arena } from '${new URL('../../dist/counter/shared/arena.js', import.meta.url).href}'
    const [{ now }, { listPages }] = [Date, Arena.prototype]
    let minutes = 0
    Arena.prototype.listPages = function () { return minutes++, listPages.call(this) }
    Date.now = () => now() + minutes * 60_000
    export default () => ({ options: { host: '${hostname}', port: ${port} } })`)
  const child = startSource(`
    import { once } from 'node:events'
    import { createEngine } from '${new URL('../../dist/engine/app/create.js', import.meta.url).href}'
    const engine = createEngine({ redis: { module: '${module}' }, maxPendingBytes: 2 ** 20, timeout: '150s' })
    const plays = engine.counter('plays', { rollup: true })
    let [accepted, code] = [0]
    try {
      for (; accepted < 100_000; accepted++) {
        plays.incr(accepted % 1000)
        if (accepted % 1000 === 0) await engine.stats()
      }
    } catch (error) {
      code = error.code
    }
    process.send({ accepted, code, bytes: (await engine.stats()).flush.pendingBytes })
    await once(process, 'message')
    await engine.close()
    process.disconnect()`)
  const { accepted, code, bytes } = await child.message()
  assert.equal(code, 'FULL')
  assert.ok(bytes < 1.25 * 2 ** 20, `${bytes} bytes are pending`)
  redis.thaw()
  child.send('thawed')
  await child.exited
  const totals = await redis.client.mget(Array.from({ length: 1000 }, (_, id) => `plays:${id}`))
  assert.equal(
    totals.reduce((sum, total) => sum + Number(total), 0),
    accepted,
  )
})

test('a worker with small resourceLimits forgets text ids in time, and refuses a bulk that it cannot hold', async () => {
  const worker = writeModule(`
    import { parentPort } from 'node:worker_threads'
    import { attachEngine } from 'hotlane'
    const likes = attachEngine().counter('likes')
    for (let n = 0; n < 15_000; n++) likes.incr(Buffer.from('€' + String(n).padStart(1000, 'x')).toString())
    try {
      likes.incrMany(Float64Array.from({ length: 400_000 }, (_, n) => 2 ** 40 + n))
    } catch (error) {
      parentPort.postMessage(error.code + ' ' + error.message)
    }`)
  const redis = await frozenRedis()
  const { stdout, stderr } = await runSource(`
    import { once } from 'node:events'
    import { Worker } from 'node:worker_threads'
    import { createEngine } from 'hotlane'
    const engine = createEngine({ redis: '${redis.url}', shutdown: false, timeout: '150s' })
    const [message] = await once(new Worker('${worker}', { resourceLimits: { maxOldGenerationSizeMb: 16 } }), 'message')
    console.log(message, (await engine.stats()).pendingKeys)`)
  assert.match(stdout, /^FULL .*this thread's heap of 16 MiB.* 15000\n$/, stderr)
})

test("an engine created in such a worker is not bound by that worker's heap", async () => {
  const redis = await frozenRedis()
  const worker = writeModule(`
    import { createEngine } from 'hotlane'
    const engine = createEngine({ redis: '${redis.url}', shutdown: false, timeout: '150s' })
    const likes = engine.counter('likes')
    for (let id = 0; id < 100_000; id++) likes.incr(id)
    console.log((await engine.stats()).pendingKeys)`)
  const { stdout, stderr } = await runSource(`
    import { Worker } from 'node:worker_threads'
    new Worker('${worker}', { resourceLimits: { maxOldGenerationSizeMb: 16 } })`)
  assert.match(stdout, /100000/, stderr)
})

test('under ulimit -v, createEngine names maxPendingBytes', async () => {
  const script = writeModule(`
    import { createEngine } from 'hotlane'
    try {
      createEngine({ maxPendingBytes: 2 ** 31 })
    } catch (error) {
      console.log(error.code, error.message)
    }`)
  const command = 'ulimit -v 1500000 && exec "$0" --max-old-space-size=8192 "$1"'
  const { stdout, stderr } = await runProgram('sh', ['-c', command, process.execPath, script])
  assert.match(stdout, /^INVALID_ARGUMENT maxPendingBytes: cannot reserve memory.*ulimit -v/, stderr)
})

test.run()
