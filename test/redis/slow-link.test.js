import assert from 'node:assert/strict'
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { systemClock } from '../../dist/base/clock.js'
import { checkTarget } from '../../dist/redis/shared/target.js'
import { RedisClient } from '../../dist/redis/client.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'
import { despitePauses } from '../support/timing.js'

const test = suite('a slow link')
const TIMEOUT_MS = 600
const RATE = 125_000
/** Three timeouts' worth. */
const LARGE = 'x'.repeat((3 * TIMEOUT_MS * RATE) / 1000)

test.before(async (context) => {
  context.redis = await startRedis()
  defer(() => context.redis.kill())
})

test.before.each(async (context) => {
  const proxy = (context.proxy = await startProxy(context.redis))
  defer(() => proxy.stop())
})

async function open(url, timeoutMs = TIMEOUT_MS) {
  const client = await RedisClient.open(checkTarget('redis', url), {
    clock: systemClock,
    timeoutMs,
    report: () => {},
  })
  defer(() => client.close())
  await eventually(() => client.ready())
  return client
}

test('silence is counted while a reply is owed, and a pause of this process is none', async ({ redis, proxy }) => {
  const node = (await open(proxy.url, 20_000)).nodeOf(0)
  const blocked = node.send({ args: ['blpop', 'awaited', 0] })
  await eventually(() => assert.ok(node.silentMs > 0))
  const before = node.silentMs
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200)
  await systemClock.until(() => node.silentMs !== before)
  assert.ok(node.silentMs < before + 150)
  await redis.client.lpush('awaited', 1)
  await blocked
  assert.equal(node.silentMs, 0)
})

test('a request and a reply that each take several timeouts arrive, on one connection', async ({ proxy }) => {
  // A pause stops the proxy too.
  await despitePauses(async () => {
    const client = await open(proxy.url)
    const { session } = client.nodeOf(0)
    proxy.throttle(RATE)
    const startedAt = systemClock.now()
    assert.equal(await client.send(0, { args: ['set', 'large', LARGE] }), 'OK')
    assert.equal(await client.send(0, { args: ['get', 'large'] }), LARGE)
    assert.ok(systemClock.now() - startedAt > 5 * TIMEOUT_MS)
    assert.ok(client.nodeOf(0).heardAt > startedAt + 5 * TIMEOUT_MS)
    assert.equal(client.nodeOf(0).session, session)
  })
})

test('connections share the link, so a small request passes a large one', async ({ proxy }) => {
  const [busy, other] = [await open(proxy.url), await open(proxy.url)]
  proxy.throttle(RATE)
  const large = busy.send(0, { args: ['set', 'large', LARGE.repeat(100)] })
  for (let i = 0; i < 5; i++) assert.equal(await other.send(0, { args: ['ping'] }), 'PONG')
  assert.equal(busy.nodeOf(0).unanswered, 1)
  proxy.throttle(0)
  assert.equal(await large, 'OK')
})

test('a backlog that moves is waited for, but not past `replyWithinMs`', async ({ proxy }) => {
  const client = await open(proxy.url, 20_000)
  await client.send(0, { args: ['set', 'backlog', LARGE] })
  proxy.throttle(RATE / 10)
  const get = (policy) => client.send(0, { args: ['get', 'backlog'] }, { repeatable: true, ...policy })
  const patient = get({ patienceMs: 10_000 })
  await rejects(get({ patienceMs: 10_000, replyWithinMs: 200 }), 'STORE_UNAVAILABLE', 'in time')
  proxy.throttle(0)
  assert.equal(await patient, LARGE)
})

test('a silent node is waited for once, and then asked nothing new until it answers', async ({ proxy }) => {
  const client = await open(proxy.url, 20_000)
  const ping = (repeatable) => client.send(0, { args: ['ping'] }, { repeatable, patienceMs: 100 })
  proxy.stall()
  await rejects(ping(false), 'OUTCOME_UNKNOWN')
  const { unanswered } = client.nodeOf(0)
  await rejects(ping(true), 'STORE_UNAVAILABLE')
  assert.equal(client.nodeOf(0).unanswered, unanswered)
  proxy.resume()
  await eventually(() => ping(true))
})

test('a frozen server is given up, however large the request', async ({ redis }) => {
  const client = await open(redis.url)
  redis.freeze()
  defer(() => redis.thaw())
  await rejects(client.attempt(0, { args: ['set', 'large', LARGE.repeat(100)] }), 'OUTCOME_UNKNOWN')
  assert.equal(client.connected, false)
})

test('a dead socket is given up, though its server answers others', async ({ redis }) => {
  const sockets = []
  const relay = createServer((socket) => {
    const upstream = connect(redis.port, redis.host)
    sockets.push(socket, upstream)
    for (const each of [socket, upstream]) each.on('error', () => {})
    socket.pipe(upstream).pipe(socket)
  })
  await once(relay.listen(0, redis.host), 'listening')
  defer(() => [relay.close(), sockets.map((socket) => socket.destroy())])
  const client = await open(`${redis.host}:${relay.address().port}`)
  sockets[0].unpipe()
  await rejects(client.attempt(0, { args: ['set', 'large', 'x'.repeat(16_000)] }), 'OUTCOME_UNKNOWN')
  assert.equal(await eventually(() => client.send(0, { args: ['ping'] })), 'PONG')
})

test.run()
