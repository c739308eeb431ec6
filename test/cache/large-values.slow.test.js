import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { defer, suite } from '../support/suite.js'
import { never, openEngine, stores } from './fleet.js'

const test = suite('large cached values', { timeoutMs: 90_000 })
const HUGE = randomBytes(15 * 2 ** 20)
const LARGE = HUGE.subarray(0, 400_000)

async function start() {
  const { redis, server } = await stores.Redis()
  const proxy = await startProxy(server)
  defer(() => proxy.stop())
  const engine = openEngine({ redis: proxy.url })
  await engine.ready()
  return { server, proxy, engine, direct: openEngine({ redis }).cache('c', { local: false }) }
}

/** Resolves once a client has sent Redis part of a large request, or Redis has run a read of one. */
const underWay = (server) =>
  eventually(async () => /qbuf=\d{5,}|omem=\d{6,}/.test(await server.client.client('LIST')), { timeoutMs: 30_000 })

const transfers = {
  set: (cache) => cache.set('huge', HUGE).then(() => HUGE),
  getOrSet: (cache) => cache.getOrSet('huge', () => HUGE),
  get: (cache) => cache.get('huge'),
}
for (const [method, transfer] of Object.entries(transfers)) {
  test(`other calls pass a ${method} of 15 MiB on a slow link, and it gets through`, async () => {
    const { server, proxy, engine, direct } = await start()
    const cache = engine.cache('c', { local: false })
    await cache.set('small', 1)
    if (method === 'get') await direct.set('huge', HUGE)
    // At this rate it would take two minutes.
    proxy.throttle(125_000)
    let ended = false
    const huge = transfer(cache).finally(() => (ended = true))
    await underWay(server)
    await cache.set('other', 2)
    assert.deepEqual([await cache.getOrSet('small', never), await cache.getOrSet('new', () => 3)], [1, 3])
    assert.equal(await engine.counter('n').incrNow('id'), 1)
    assert.equal(await engine.locks.run('l', () => 'ran'), 'ran')
    assert.equal(ended, false)
    proxy.throttle(0)
    assert.ok(HUGE.equals(await huge))
    assert.ok(HUGE.equals(await direct.get('huge')))
    assert.deepEqual([engine.errors, (await engine.stats()).cache.offlineReads], [[], 0])
  })
}

test('a loaded value that travels for longer than its lease and loadTimeout is stored, and loaded once', async () => {
  const { server, proxy, engine, direct } = await start()
  proxy.throttle(100_000)
  const load = engine.cache('c', { loadTimeout: '1s' }).getOrSet('k', () => LARGE)
  await underWay(server)
  assert.ok(LARGE.equals(await direct.getOrSet('k', never)))
  await load
})

test('a small write does not overtake a large one to the same key', async () => {
  const { proxy, engine, direct } = await start()
  const cache = engine.cache('c')
  proxy.throttle(1_000_000)
  await Promise.all([cache.set('a', LARGE), cache.set('a', 'small'), cache.set('b', LARGE), cache.delete('b')])
  assert.deepEqual([await direct.get('a'), await direct.get('b')], ['small', undefined])
})

test('a large value is read and written on a Cluster, and gets no hot copies', async () => {
  const { redis, server } = await stores.Cluster()
  const cache = openEngine({ redis }).cache('c', { local: false, hotCopies: 2 })
  for (const id of 'abc') await cache.set(id, LARGE)
  await Promise.all(Array.from({ length: 500 }, () => cache.get('a').then(() => {})))
  for (const id of 'aaaaaaaaaabc') assert.ok(LARGE.equals(await cache.getOrSet(id, never)))
  assert.deepEqual((await Promise.all(server.primaries.map(({ client }) => client.keys('hl:c1:h:*')))).flat(), [])
})

test.run()
