// What Keyv's own suite, in test/runners, does not ask.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { keyvStore } from 'hotlane/adapters'
import { createTestEngine } from 'hotlane/testing'
import { rejects, throws } from '../support/expect.js'
import { onEachStore } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const storeOn = (engine, namespace) => Object.assign(keyvStore(engine, 'c', { local: false }), { namespace })

onEachStore(
  "Keyv's store",
  (test) => {
    test('any key in any namespace is an entry of its own, and clear ends only its namespace', async ({ open }) => {
      const engine = open()
      const long = 'x'.repeat(5000)
      const stores = [undefined, 'a', 'a"', 'a:b', long].map((namespace) => storeOn(engine, namespace))
      const keys = ['', 'b:c', 'c', '"a"c', '{c}', '\ud800', '\ud801', long, `${long}y`]
      const readAll = () => Promise.all(stores.map((store) => Promise.all(keys.map((key) => store.get(key)))))
      const expected = stores.map((_, s) => keys.map((_, k) => `${s} ${k}`))
      await Promise.all(stores.flatMap((store, s) => keys.map((key, k) => store.set(key, expected[s][k]))))
      assert.deepEqual(await readAll(), expected)
      for (const [s, store] of stores.entries()) {
        await store.clear()
        expected[s].fill(undefined)
        assert.deepEqual(await readAll(), expected)
      }
      assert.deepEqual(engine.errors, [])
    })

    // cache-manager does not await a delete when it is `nonBlocking`.
    test('a delete that is not awaited spares a later set, and still says what it found', async ({ open }) => {
      const store = storeOn(open())
      for (const existed of [false, true]) {
        const [found] = await Promise.all([store.delete('k'), store.set('k', `after ${existed}`)])
        assert.deepEqual([found, await store.get('k')], [existed, `after ${existed}`])
      }
    })
  },
  ['memory', 'redis'],
)

const test = suite("Keyv's store")

function start() {
  const engine = createTestEngine()
  defer(() => engine.close())
  return { engine, store: storeOn(engine) }
}

test('a ttl may be any number, and without one an entry stays', async () => {
  const { engine, store } = start()
  const ttls = { none: undefined, zero: 0, endless: Infinity, hour: 3_600_000.5, tiny: 0.1, past: -1 }
  const kept = async () => (await Promise.all(Object.keys(ttls).map((key) => store.get(key)))).filter(Boolean)
  await store.set('past', 'older')
  for (const [key, ttl] of Object.entries(ttls)) await store.set(key, key, ttl)
  await engine.advance('59m')
  assert.deepEqual(await kept(), ['none', 'zero', 'endless', 'hour'])
  await engine.advance('61s')
  assert.deepEqual(await kept(), ['none', 'zero', 'endless'])
  await engine.advance('50y')
  assert.deepEqual(await kept(), ['none', 'zero', 'endless'])
})

test('bad input is refused with its cause', async () => {
  const { engine, store } = start()
  throws(() => keyvStore('redis://localhost', 'c'), 'INVALID_ARGUMENT', 'engine')
  throws(() => keyvStore(engine), 'INVALID_ARGUMENT', 'name')
  throws(() => keyvStore(engine, 'd', { ttl: 1 }), 'INVALID_ARGUMENT', 'ttl')
  await store.set('a', 'kept')
  const warned = once(process, 'warning')
  for (const ttl of ['soon', () => 5, {}]) await rejects(store.set('a', 'b', ttl), 'INVALID_ARGUMENT', 'ttl')
  assert.equal(await store.get('a'), 'kept')
  assert.match((await warned)[0].message, /^Keyv's set: ttl: .*'soon'/)
})

test('a ttl may be text, with or without a unit', async () => {
  const { engine, store } = start()
  const ttls = ['900000', '1 hour', '0', '']
  const kept = async () => (await Promise.all(ttls.map((ttl) => store.get(ttl)))).filter((ttl) => ttl !== undefined)
  for (const ttl of ttls) await store.set(ttl, ttl, ttl)
  for (const [time, ended] of [
    ['10m', 0],
    ['10m', 1],
    ['1h', 2],
  ]) {
    await engine.advance(time)
    assert.deepEqual(await kept(), ttls.slice(ended))
  }
})

test.run()
