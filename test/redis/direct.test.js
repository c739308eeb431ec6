import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { inspect } from 'node:util'
import { systemClock } from '../../dist/base/clock.js'
import { Merger } from '../../dist/redis/merger.js'
import { checkTarget } from '../../dist/redis/shared/target.js'
import { DirectRedis } from '../../dist/runtime/app/direct-redis.js'
import { runSource, startSource } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { started } from '../support/reach.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite("a thread's own connection")
/** Longer than a test may take, so a call that waits for it fails the test. */
const LONG = '10m'
/** Longer than a socket may lie idle and still be trusted. */
const IDLE_MS = 2100

test.before(async (context) => {
  context.redis = await startRedis({ password: 'hunter2' })
  defer(() => context.redis.kill())
})

/** Sends commands on this thread's client, and resolves to 'port' where there is none. */
function commandsOf(engine) {
  const route = engine.direct.toRedis(undefined, (_, redis) => redis)
  return (args, policy) => route(async (redis) => redis?.send(redis.slotOf(args[1]), { args }, policy) ?? 'port')
}

const sourceFor = (options, body) => `
  import { createEngine } from 'hotlane'
  const engine = createEngine(${JSON.stringify(options)})
  const send = (${commandsOf.toString()})(engine)
  ${body}`

test('calls keep their order while it opens, and the handle has no password', async ({ redis }) => {
  const engine = openEngine({ redis: redis.url })
  const send = commandsOf(engine)
  const order = Array.from({ length: 50 }, (_, index) => index + 1)
  assert.deepEqual(await Promise.all(order.map(() => send(['incr', 'ordered']))), order)
  assert.ok(!inspect(engine.handle, { depth: null }).includes('hunter2'))
})

test('it reaches every node of a Cluster, and each lock node', async ({ redis }) => {
  const cluster = await started(startCluster())
  const engine = openEngine({ redis: cluster.target, locks: { nodes: [redis.url] } })
  const send = commandsOf(engine)
  assert.deepEqual(await Promise.all(['a', 'b', 'c'].map((key) => send(['incr', key]))), [1, 1, 1])
  const toNodes = engine.direct.toLockNodes(undefined, (_, nodes) => nodes)
  await toNodes(([node]) => node.send(0, { args: ['set', 'on the node', 1] }))
  assert.equal(await redis.client.get('on the node'), '1')
})

test('calls take the port without Redis, and while process.nextTick is faked', async ({ redis }) => {
  assert.equal(await commandsOf(openEngine())(['incr', 'a']), 'port')
  const send = commandsOf(openEngine({ redis: redis.url }))
  process.nextTick.clock = {}
  const reply = send(['incr', 'a'])
  delete process.nextTick.clock
  assert.equal(await reply, 'port')
})

test('it keeps a process alive for a call, and no longer', async ({ redis }) => {
  const body = "console.log(await send(['blpop', 'nothing', 0.3]), await send(['echo', 'again']))"
  const { status, stdout } = await runSource(sourceFor({ redis: redis.url, timeout: LONG }, body))
  assert.deepEqual([status, stdout], [0, 'null again\n'])
})

test('close lets a call finish, and then ends the connection', async ({ redis }) => {
  const engine = openEngine({ redis: redis.url, timeout: LONG })
  const send = commandsOf(engine)
  const id = send(['client', 'id'])
  await engine.close()
  await eventually(async () => (await redis.client.client('LIST', 'ID', await id)) === '')
  await rejects(send(['echo', 'late']), 'CLOSED')
})

test('it closes after long idleness, and the next call opens another', async ({ redis }) => {
  let idleSpanPasses
  const every = (intervalMs, action) => {
    if (intervalMs === 30_000) idleSpanPasses = action
    return systemClock.every(intervalMs, action)
  }
  const context = { clock: Object.assign(Object.create(systemClock), { every }), control: { movesOf: () => 0 } }
  const targets = [{ target: checkTarget('redis', redis.url), known: [] }]
  const direct = new DirectRedis(context, { redis: true, lockNodes: 0 }, async () => ({
    timeoutMs: 20_000,
    targets,
    tls: {},
  }))
  defer(() => direct.close())
  const send = commandsOf({ direct })
  const ownId = () => send(['client', 'id'])
  const first = await ownId()
  idleSpanPasses()
  assert.equal(await ownId(), first)
  idleSpanPasses()
  idleSpanPasses()
  await eventually(async () => (await redis.client.client('LIST', 'ID', first)) === '')
  assert.ok((await ownId()) > first)
})

test('it leaves a server that the service thread has left', async ({ redis }) => {
  const [next, address] = [await startRedis({ password: 'hunter2' }), { ...redis }]
  defer(() => next.kill())
  const proxy = await started(startProxy(address))
  const engine = openEngine({ redis: proxy.url })
  const send = commandsOf(engine)
  await Promise.all([next.client.set('who', 'next'), redis.client.set('who', 'first'), engine.ready()])
  assert.equal(await send(['get', 'who']), 'first')
  const own = await send(['client', 'id'])
  address.port = next.port
  for (const [, id] of (await redis.client.client('LIST', 'TYPE', 'normal')).matchAll(/^id=(\d+)/gm)) {
    if (Number(id) !== own) await redis.client.client('KILL', 'ID', id)
  }
  await eventually(async () => (await send(['get', 'who'], { repeatable: true })) === 'next')
})

test('`before` names the session that answers, and can hold a request back', async ({ redis }) => {
  const send = commandsOf(openEngine({ redis: redis.url }))
  const seen = []
  const before = ({ session }) => (seen.push(session.serverId) === 1 ? redis.client.set('gate', 'open') : undefined)
  assert.equal(await send(['get', 'gate'], { before }), 'open')
  const [, runId] = /run_id:(\w+)/.exec(await redis.client.info('server'))
  assert.deepEqual(seen, [runId, runId])
})

test('a pause of its own thread is not taken for silence', async ({ redis }) => {
  const send = commandsOf(openEngine({ redis: redis.url, timeout: LONG }))
  await send(['echo', 'opened'])
  const reply = send(['echo', 'heard'], { patienceMs: 400 })
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500)
  assert.equal(await reply, 'heard')
})

test('a request that was given up ends no thread when its connection is cut', async ({ redis }) => {
  const proxy = await started(startProxy(redis))
  const send = commandsOf(openEngine({ redis: proxy.url, timeout: LONG }))
  await send(['echo', 'opened'])
  proxy.stall('replies')
  await rejects(send(['echo', 'late'], { patienceMs: 50 }), 'OUTCOME_UNKNOWN')
  proxy.dropAll()
  proxy.resume()
  await eventually(async () => (await send(['echo', 'again'])) === 'again')
})

test('a frozen process whose sockets were dropped without a reset goes on at once', async ({ redis }) => {
  const proxy = await started(startProxy(redis))
  const body = `
    const likes = engine.counter('thawed')
    const work = () => Promise.all([likes.incr(1), engine.flush(), send(['incr', 'thawed'])])
    await work()
    const unread = send(['blpop', 'while frozen', 0]).catch(() => {})
    process.once('message', () => unread.then(work).then(() => process.disconnect()))
    process.send('idle')`
  const child = startSource(sourceFor({ redis: proxy.url, timeout: LONG }, body))
  await child.message()
  child.signal('SIGSTOP')
  // The reply waits in the kernel, and is no proof that its socket still leads anywhere.
  await redis.client.lpush('while frozen', 'reply')
  await sleep(IDLE_MS)
  proxy.dropInSilence()
  child.signal('SIGCONT')
  child.send('thaw')
  assert.equal((await child.exited).status, 0, child.stderr)
  assert.deepEqual(await redis.client.mget('thawed:1', 'thawed'), ['2', '2'])
})

test('a lone call leaves at once, and calls that overlap share a request of at most 3,999 arguments', async () => {
  const sent = []
  const send = async (_, calls) => (sent.push(calls.length), calls)
  const split = (calls) => calls.map((call) => (call === 'bad' ? new Error('refused') : call))
  const merger = new Merger({ clock: systemClock, maxCalls: 64, send, split })
  const burst = (size, args) => Promise.all(Array.from({ length: size }, (_, call) => merger.add(0, call, args)))
  const lone = burst(1)
  assert.deepEqual(sent, [1])
  await lone
  assert.deepEqual(await burst(100), [...Array(100).keys()])
  await burst(6, 1000)
  assert.deepEqual(sent, [1, 1, 64, 35, 1, 3, 2])
  const results = await Promise.allSettled(['first', 'bad', 'good'].map((call) => merger.add(0, call)))
  assert.deepEqual(
    results.map(({ value }) => value),
    ['first', undefined, 'good'],
  )
})

test.run()
