import assert from 'node:assert/strict'
import { runSource } from '../support/child.js'
import { throws } from '../support/expect.js'
import { suite } from '../support/suite.js'
import { openEngine, stores } from './fleet.js'

const test = suite("the cache's memory", { timeoutMs: 120_000 })
const bytesOf = (size) => Buffer.alloc(size)
const keptOf = (cache, count) => [...Array(count).keys()].filter((id) => cache.peek(id) !== undefined)

async function runWith(flag, source) {
  const prelude = `
    import { setTimeout as sleep } from 'node:timers/promises'
    import { createEngine } from 'hotlane'`
  const { status, stdout, stderr } = await runSource(`${prelude}\n${source}`, { execArgv: [flag] })
  assert.deepEqual([status, stderr], [0, ''])
  return stdout.trim()
}

test('local.maxBytes bounds what a thread keeps, and what is read stays', async () => {
  const cache = openEngine().cache('c', { local: { ttl: '1m', maxBytes: 10_000 } })
  await cache.set('hot', bytesOf(1000))
  for (let id = 0; id < 100; id++) {
    assert.equal(cache.peek('hot').length, 1000)
    await cache.set(id, bytesOf(1000))
  }
  assert.equal(keptOf(cache, 100).length, 9)
  await cache.set('hot', bytesOf(10_001))
  assert.deepEqual([cache.peek('hot'), (await cache.get('hot')).length], [undefined, 10_001])
  assert.equal(keptOf(cache, 100).length, 9)
  await cache.getOrSet('wide', () => 'é'.repeat(4999))
  assert.deepEqual([keptOf(cache, 100), cache.peek('wide').length], [[], 4999])
})

test('a bad local.maxBytes is refused', () => {
  const engine = openEngine()
  for (const maxBytes of [0, 1.5, '1mb', null]) {
    throws(() => engine.cache('c', { local: { maxBytes } }), 'INVALID_ARGUMENT', 'local.maxBytes')
  }
})

test('values that were overwritten, deleted, invalidated or have expired are freed, though nobody reads', async () => {
  const alive = await runWith(
    '--expose-gc',
    `const engine = createEngine({ redis: 'memory' })
    const ends = {
      kept: () => {},
      overwritten: (cache) => cache.set('k', 1),
      deleted: (cache) => cache.delete('k'),
      tagged: (cache) => cache.deleteByTag('t'),
      cleared: (cache) => cache.clear(),
      expired: () => {},
    }
    const values = []
    for (const [name, end] of Object.entries(ends)) {
      const cache = engine.cache(name, { local: { ttl: name === 'expired' ? 500 : '1h' } })
      values.push([name, new WeakRef(await cache.getOrSet('k', () => ({ name }), { tags: ['t'] }))])
      cache.peek('k')
      await end(cache)
    }
    const alive = () => values.filter(([, value]) => value.deref()).map(([name]) => name)
    for (let tries = 0; tries < 100 && alive().length > 1; tries++) {
      await sleep(200)
      gc()
    }
    console.log(alive().join())`,
  )
  assert.equal(alive, 'kept')
})

test('with the defaults, many caches of large values fit in a small heap', async () => {
  const { redis } = await stores.Redis()
  const done = await runWith(
    '--max-old-space-size=64',
    `const engine = createEngine({ redis: '${redis}', timeout: '1m' })
    for (let id = 0; id < 240; id++) {
      const cache = engine.cache('c' + (id % 40), { local: { ttl: '1h' } })
      await cache.set(id, 'x'.repeat(400_000))
      if (cache.peek(id).length !== 400_000) process.exit(2)
    }
    console.log('done')`,
  )
  assert.equal(done, 'done')
})

test('the embedded store keeps many small entries within a small heap', async () => {
  const done = await runWith(
    '--max-old-space-size=32',
    `const cache = createEngine({ redis: 'memory' }).cache('c', { local: false })
    const idOf = (number) => String(number).padStart(1000, 'x')
    for (let first = 0; first < 30_000; first += 200) {
      const ids = Array.from({ length: 200 }, (_, index) => idOf(first + index))
      await Promise.all(ids.map((id) => cache.set(id, 1, { tags: [id] })))
    }
    console.log(await cache.get(idOf(29_999)))`,
  )
  assert.equal(done, '1')
})

test('the embedded store frees expired and voided entries that nobody reads', async () => {
  const left = await runWith(
    '--expose-gc',
    `import { packEntry } from '${new URL('../../dist/cache/shared/entry.js', import.meta.url)}'
    import { systemClock } from '${new URL('../../dist/base/clock.js', import.meta.url)}'
    import { MemoryCacheStore } from '${new URL('../../dist/cache/stores/memory.js', import.meta.url)}'
    const store = new MemoryCacheStore(systemClock)
    store.open({})
    const lifetime = { freshMs: 1, staleWhileRevalidateMs: 0, staleIfErrorMs: 0, loadMs: 0 }
    const write = async (name, id, keepMs) => {
      const lineage = [['', await store.keepGeneration(name + ':', 'g')]]
      const bytes = packEntry({ lifetime, lineage, payload: { kind: 'j', data: '1' } })
      await store.write(name + ':' + id, { version: 'v', bytes, keepMs })
      return [name, new WeakRef(bytes)]
    }
    const entries = []
    for (let id = 0; id < 1000; id++) {
      entries.push(await write('expired', id, 1), await write('voided', id, 1e9), await write('kept', id, 1e9))
    }
    await store.retire('voided:')
    const alive = () => entries.filter(([, bytes]) => bytes.deref()).map(([name]) => name)
    for (let tries = 0; tries < 100 && alive().length > 1000; tries++) {
      await sleep(200)
      gc()
    }
    store.close()
    console.log(alive().length, ...new Set(alive()))`,
  )
  assert.equal(left, '1000 kept')
})

test.run()
