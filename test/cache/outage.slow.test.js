import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { defer, suite } from '../support/suite.js'
import { countingLoader, joinLoad, never, openEngine, openProcess, openThread, pausedLoader, stores } from './fleet.js'

const test = suite('the cache when Redis is in trouble')
const LONG = { local: { ttl: '1m' } }

/** Tasks for another process. */
const beginLoad = (engine) =>
  new Promise((started) => {
    const load = () => new Promise((resolve) => started(void (globalThis.finish = resolve)))
    globalThis.call = engine.cache('c').getOrSet('k', load)
  })
const endLoad = (_, value) => globalThis.finish(value) ?? globalThis.call

async function start(options) {
  const { redis, server } = await stores.Redis()
  const engine = openEngine({ redis, ...options })
  await eventually(() => engine.ready())
  return { redis, server, engine }
}

for (const [fault, cure] of [
  ['kill', 'start'],
  ['freeze', 'thaw'],
]) {
  test(`after a ${fault}, reads go on and collapse, writes reject, and all recovers`, async () => {
    const { server, engine } = await start({ timeout: 600 })
    const thread = await openThread(engine)
    const cache = engine.cache('c', LONG)
    await eventually(() => cache.set('kept', 1))
    await server[fault]()

    assert.equal(await cache.getOrSet('kept', never), 1)
    const load = pausedLoader()
    const first = cache.getOrSet('k', load)
    await load.started
    const second = await joinLoad(thread, 'c', 'k', 'loaded twice')
    load.resolve('once')
    assert.deepEqual([await first, await second.result, cache.peek('k')], ['once', 'once', 'once'])
    // With a wait each, these would outlast the test's limit.
    for (let id = 0; id < 100; id++)
      assert.deepEqual([await cache.get(id), await cache.getOrSet(id, () => id)], [undefined, id])
    assert.ok((await engine.stats()).cache.offlineReads >= 200)
    const writes = [cache.set('a', 1), cache.delete('b'), cache.deleteByTag('t'), cache.clear()]
    await Promise.all(writes.map((write) => rejects(write, 'STORE_UNAVAILABLE')))

    await server[cure]()
    let id = 1000
    await eventually(
      async () => (await cache.getOrSet(++id, () => 1)) && (await server.client.exists(`hl:c1:e:c:${id}`)) === 1,
    )
  })
}

test('an early refresh does not make a caller wait for the loader while Redis is away', async () => {
  const { server, engine } = await start()
  const cache = engine.cache('c', { ...LONG, ttl: '4s', jitter: 0, beta: 100 })
  await cache.getOrSet('k', () => sleep(100, 'first'))
  await server.kill()
  const load = pausedLoader()
  await eventually(async () => (await cache.getOrSet('k', load)) === 'first' && load.calls === 1)
  load.resolve('second')
  await eventually(() => cache.peek('k') === 'second')
})

test('a copy that expires while its early refresh waits for a frozen Redis is not served', async () => {
  const { server, engine } = await start()
  const cache = engine.cache('c', { ttl: 500, jitter: 0, beta: 100 })
  await cache.getOrSet('k', () => sleep(300, 'first'))
  await server.freeze()
  const load = countingLoader(() => 'second')
  const calls = Array.from({ length: 20 }, () => cache.getOrSet('k', load))
  await sleep(510)
  assert.equal(await cache.getOrSet('k', load), 'second')
  await Promise.all(calls)
  assert.equal(load.calls, 1)
})

test("reads do not share a set's wait for the primary that holds their generation", async () => {
  const { redis, server } = await stores.Cluster()
  const engine = openEngine({ redis, timeout: '3s' })
  await engine.ready()
  const cache = engine.cache('c', { local: false })
  const away = await server.ownerOf('hl:c1:g:c:')
  let id = 0
  while ((await server.ownerOf(`hl:c1:e:c:${id}`)) === away) id++
  await cache.set(id, 'stored')
  await away.kill()
  const write = rejects(cache.set('other', 1), 'STORE_UNAVAILABLE').then(() => 'the set ended first')
  assert.equal(await Promise.race([write, cache.getOrSet(id, () => 'loaded')]), 'loaded')
  await write
})

test('what was written while the subscriber was away is gone once it is back', async () => {
  const { server, engine: writer } = await start()
  const proxy = await startProxy(server)
  defer(() => proxy.stop())
  const engine = openEngine({ redis: proxy.url })
  await engine.ready()
  const cache = engine.cache('c', LONG)
  await cache.set('k', 'old')
  await proxy.stop()
  await writer.cache('c').set('k', 'new')
  assert.equal(cache.peek('k'), 'old')
  await proxy.start()
  await eventually(async () => (await cache.get('k')) === 'new')
})

test('a load begun in an outage takes no new callers once the subscriber is back', async () => {
  const { server, engine } = await start()
  const cache = engine.cache('c')
  await cache.get('k')
  await server.kill()
  const load = pausedLoader()
  const first = cache.getOrSet('k', load)
  await load.started
  await server.start()
  await eventually(async () => (await cache.getOrSet('k', () => 'new', { signal: AbortSignal.timeout(200) })) === 'new')
  load.resolve('old')
  assert.deepEqual([await first, await cache.get('k')], ['old', 'new'])
})

test('without any news, local.ttl bounds an old value, and the store still refuses a late load', async () => {
  const { server, engine: writer } = await start()
  await server.client.acl('SETUSER', 'deaf', 'on', '>pw', '~*', '+@all', 'resetchannels')
  const engine = openEngine({ redis: { url: server.url, username: 'deaf', password: 'pw' } })
  await engine.ready()
  const cache = engine.cache('c', { local: { ttl: 300 } })
  const other = writer.cache('c')
  for (const invalidate of [() => other.delete('k'), () => other.deleteByTag('t'), () => other.clear()]) {
    const load = pausedLoader()
    const slow = cache.getOrSet('k', load, { tags: ['t'] })
    await load.started
    await invalidate()
    await sleep(310)
    load.resolve('old')
    await slow
    assert.deepEqual([cache.peek('k'), await other.get('k')], [undefined, undefined])
    await cache.set('k', 'old', { tags: ['t'] })
    await invalidate()
    await sleep(310)
    assert.equal(await cache.get('k'), undefined)
  }
})

test('a waiter is woken, rather than left to poll or to sit out the lease', async () => {
  const { redis, server, engine } = await start()
  const key = 'hl:c1:e:c:k'
  const holder = await openProcess({ redis })
  await holder.run(beginLoad)
  // Stopped, it cannot renew the lease back to its usual second.
  holder.signal('SIGSTOP')
  await eventually(async () => (await server.client.hget(key, 'leasedUntil')) < (await server.client.time())[0] * 1000)
  await server.client.hincrby(key, 'leasedUntil', 3_600_000)
  const waiter = engine.cache('c').getOrSet('k', never)
  await eventually(async () => (await server.client.hget(key, 'awaited')) === '1')
  // The request for the cache's generation may come after that for the lease.
  await eventually(async () => {
    await server.client.config('RESETSTAT')
    await sleep(300)
    assert.doesNotMatch(await server.client.info('commandstats'), /eval/)
  })
  holder.signal('SIGCONT')
  await holder.run(endLoad, 'woken')
  assert.equal(await waiter, 'woken')
})

test('a paused process loses its lease, and cannot overwrite what came after', async () => {
  const { redis, engine } = await start()
  const paused = await openProcess({ redis })
  await paused.run(beginLoad)
  paused.signal('SIGSTOP')
  const cache = engine.cache('c', { local: false })
  assert.equal(await cache.getOrSet('k', () => 'new'), 'new')
  paused.signal('SIGCONT')
  await paused.run(endLoad, 'old')
  assert.equal(await cache.get('k'), 'new')
})

test('a full Redis refuses sets, still deletes, and reads go to the loader', async () => {
  const { server, engine } = await start()
  const cache = engine.cache('c', { local: false })
  await cache.set('k', 1)
  await server.client.config('SET', 'maxmemory', 1)
  await rejects(cache.set('k', 2), 'STORE_REJECTED', 'OOM')
  assert.deepEqual([await cache.get('k'), await cache.getOrSet('j', () => 3)], [1, 3])
  await cache.delete('k')
  assert.deepEqual(await server.client.keys('hl:c1:e:*'), [])
  assert.match(engine.errors[0].message, /OOM/)
})

test('damaged keys, flushed scripts and evicted generations are misses at worst', async () => {
  const { server, engine } = await start()
  const cache = engine.cache('c', { local: false })
  const { client } = server
  const damages = [
    (key) => client.set(key, 'text'),
    (key) => client.hset(key, 'entry', 'rubbish'),
    (key) => client.hset(key, 'entry', 'rubbish', 'version', 'with a space'),
    (key) => client.hset(key, 'entry', 'rubbish', 'version', 'ünreadable', 'storedAt', 'at some time'),
    async (key) => client.hset(key, 'entry', (await client.hgetBuffer(key, 'entry')).subarray(0, -1)),
  ]
  for (const [id, damage] of damages.entries()) {
    await cache.set(id, { old: true })
    await damage(`hl:c1:e:c:${id}`)
    await client.script('FLUSH')
    const load = countingLoader()
    assert.deepEqual([await cache.getOrSet(id, load), await cache.getOrSet(id, load)], [1, 1])
    assert.ok(engine.errors.some(({ code, message }) => code === 'ENTRY_UNREADABLE' && message.includes(`'c:${id}'`)))
  }
  for (const message of ['', 'retired x', 'retired x %zz:', 'close x y:z']) await client.publish('hl:c1:news', message)
  await client.del('hl:c1:g:c:')
  await eventually(async () => (await cache.get(0)) === undefined)
})

test('every key expires, and a generation outlives its entries', async () => {
  const { server, engine } = await start()
  const cache = engine.cache('c', { ttl: '1m' })
  await cache.set('set', 1, { tags: ['s'], staleIfError: '1h' })
  await cache.getOrSet('long', ({ setFreshness }) => setFreshness({ ttl: '1d' }) ?? 1, { tags: ['l'] })
  await assert.rejects(cache.getOrSet('failed', never))
  await cache.deleteByTag('unused')
  const keys = (await server.client.keys('*')).sort()
  assert.deepEqual(
    keys,
    ['e:c:long', 'e:c:set', 'g:c:', 'g:c:l', 'g:c:s'].map((key) => `hl:c1:${key}`),
  )
  const [long, set, all, l, s] = await Promise.all(keys.map((key) => server.client.pttl(key)))
  assert.ok(set > 3_600_000 && long > set && s >= set && l >= long && all >= long, `${[long, set, all, l, s]}`)
})

test.run()
