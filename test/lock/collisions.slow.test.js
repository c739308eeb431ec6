// Lock keys that are, or could be, the keys of data.
import assert from 'node:assert/strict'
import { eventually, rejects } from '../support/expect.js'
import { onEachStore } from '../support/stores.js'

/** A busy machine may keep a node waiting for longer than the default. */
const PATIENT = { locks: { nodeTimeout: '5s' } }
const refused = (call, message) => rejects(call, 'INVALID_ARGUMENT', message)

onEachStore(
  'a lock on a key with data',
  (test) => {
    test("a counter's total is refused, by the names of both", async ({ open, prefix }) => {
      const engine = open(PATIENT)
      const { acquire, tryAcquire } = engine.locks
      await engine.counter('stock').incrNow(7, -3)
      await engine.counter('hits', { keyPattern: `${prefix}page:*:hits`, expireAfter: '1h' }).incrNow('home')
      const both = `key '${prefix}stock:7' is also the key of the counter 'stock' for the id '7'`
      await Promise.all([1, 2].map(() => refused(acquire(`${prefix}stock:7`, { wait: Infinity }), both)))
      await refused(tryAcquire(`${prefix}stock:7`), both)
      await refused(acquire(`${prefix}page:home:hits`), "counter 'hits' for the id 'home'")
      await engine.counter('stock').delete(7)
      await engine.locks.run(`${prefix}stock:7`, () => {})
      assert.equal((await engine.stats()).locks.waiting, 0)
    })

    test("another process's counter is named, though that process has gone", async ({ open, prefix, client }) => {
      const counting = open(PATIENT)
      await counting.counter('hits', { expireAfter: '1h' }).incrNow(7)
      await eventually(async () => (await client.exists(`${prefix}hl:n1:{1bz}:definitions`)) === 1)
      await counting.close()
      await refused(open(PATIENT).locks.acquire(`${prefix}hits:7`), "counter 'hits' for the id '7'")
    })

    test('any number that never expires, and any other type, is refused', async ({ open, prefix, client }) => {
      const { locks } = open(PATIENT)
      const [free, number, hash] = ['free', 'number', 'hash'].map((name) => `{${prefix}}${name}`)
      await client.set(number, 5)
      await client.hset(hash, 'a', 1)
      await refused(locks.acquire([free, number]), `'${number}' holds a number`)
      await refused(locks.acquire([free, hash]), `'${hash}' holds a value that is no string`)
      await locks.run(free, () => {})
    })

    test("another library's lock is busy, even if its value is a number", async ({ open, prefix, client }) => {
      const { locks } = open(PATIENT)
      await client.set(`${prefix}job`, 1, 'PX', 60_000)
      assert.equal(await locks.tryAcquire(`${prefix}job`), null)
      const waiting = locks.run(`${prefix}job`, () => 'mine')
      await client.del(`${prefix}job`)
      assert.equal(await waiting, 'mine')
    })
  },
  ['redis', 'cluster'],
)

onEachStore(
  'advice on locks',
  (test, kind) => {
    test("a key that only fits a counter's pattern works, with one event", async ({ open, prefix }) => {
      const engine = open(PATIENT)
      engine.counter('stock')
      engine.counter('likes', { keyPattern: 'post:*:likes' })
      const take = (key) => engine.locks.run(key, () => {})
      for (const key of [`lock:${prefix}stock:7`, `${prefix}stock:`, 'post:7', 'post:likes']) await take(key)
      assert.deepEqual(engine.errors, [])
      for (const key of [`${prefix}stock:7`, `${prefix}stock:8`, 'post:9:likes']) await take(key)
      assert.deepEqual(
        engine.errors.map(({ code, message }) => [code, /counter (.*), so/.exec(message)[1]]),
        [
          ['INVALID_ARGUMENT', "'stock' for the id '7'"],
          ['INVALID_ARGUMENT', "'likes' for the id '9'"],
        ],
      )
    })

    if (kind === 'redis') {
      test('locks on servers of their own are no concern of counters', async ({ open, prefix, target }) => {
        for (const [redis, events] of [
          ['memory', 0],
          [target, 1],
        ]) {
          const engine = open({ redis, locks: { ...PATIENT.locks, nodes: [target] } })
          engine.counter('stock')
          await engine.locks.run(`${prefix}stock:7`, () => {})
          assert.equal(engine.errors.length, events)
        }
      })
    }

    test('maxHold without renewal works, with one event', async ({ open }) => {
      const engine = open(PATIENT)
      const take = (options) => engine.locks.run('key', () => {}, options)
      for (const options of [{ renew: false }, { maxHold: '1h' }]) await take(options)
      assert.deepEqual(engine.errors, [])
      for (const maxHold of ['1h', '2h']) await take({ renew: false, maxHold })
      assert.equal(engine.errors.length, 1)
      assert.match(engine.errors[0].message, /^maxHold: has no effect/)
    })
  },
  ['memory', 'redis'],
)
