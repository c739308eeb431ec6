import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { subscribe, tracingChannel, unsubscribe } from 'node:diagnostics_channel'
import { createTestEngine } from 'hotlane/testing'
import { startWorker, workerFile } from '../engine/threads.js'
import { runSource } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('diagnostics channels')

function listen(name) {
  const messages = []
  const listener = (message) => messages.push(message)
  subscribe(name, listener)
  const stop = () => unsubscribe(name, listener)
  defer(stop)
  return Object.defineProperty(messages, 'stop', { value: stop })
}

const titlesOf = (calls) => calls.map(({ feature, name, method }) => [feature, name, method].filter(Boolean).join(' '))
const methodsOf = (object) => Object.getOwnPropertyNames(Object.getPrototypeOf(object))

test('every awaited call is published once, with its subject and its result', async () => {
  const engine = openEngine()
  const ended = listen('tracing:hotlane:call:asyncEnd')
  const range = { from: Math.floor(Date.now() / 60_000) * 60_000, to: Math.ceil(Date.now() / 60_000 + 1) * 60_000 }
  const counter = engine.counter('n', { rollup: true, leaderboard: true })
  const cache = engine.cache('c', { local: false })
  const limiter = engine.limiter('l', { limit: 5, per: '1h' })
  /** `untraced` names all the other methods, so that a new one is not forgotten. */
  async function callEach(owner, title, calls, untraced) {
    if (untraced) assert.deepEqual(methodsOf(owner).sort(), Object.keys(calls).concat('constructor', untraced).sort())
    for (const [method, args] of Object.entries(calls)) {
      const result = await owner[method](...args)
      assert.deepEqual(titlesOf(ended), [`${title} ${method}`])
      assert.deepEqual([ended[0].subject, ended.pop().result], [args[0], result])
    }
  }
  const writes = {
    incrNow: [1],
    tryIncr: [1, 1, { max: 5 }],
    record: [{ eventId: 'e', id: 1 }],
    set: [2, 7],
    delete: [2],
    deleteMany: [[2]],
    shortenRetention: [],
  }
  const reads = {
    get: [1],
    getMany: [[1, 2]],
    series: [1, { ...range, step: 'minute' }],
    sum: [1, range],
    top: [3],
    rank: [1],
  }
  const loads = { getOrSet: [1, () => 'one'], getOrSetMany: [[1, 2], () => new Map()], get: [1] }
  await callEach(engine, 'engine', { ready: [], flush: [] })
  await callEach(counter, 'counter n', { ...writes, ...reads }, ['bind', 'incrAt', 'incrMany', 'entries'])
  await callEach(cache, 'cache c', { ...loads, set: [1, 'two'], delete: [1], deleteByTag: ['t'], clear: [] }, ['peek'])
  const settle = [await limiter.take(2), 0]
  ended.length = 0
  await callEach(limiter, 'limiter l', { take: [1], get: [1], settle, refund: [1], reset: [1] }, ['takeLocal', 'close'])
  for (const wait of [0, '1s']) await callEach(limiter, 'limiter l', { take: [1, { wait }] })
  await callEach(engine.locks, 'lock', { acquire: [['a']], tryAcquire: [['a']] })
  await engine.locks.run('b', (lock) => lock.extend('1s'))
  assert.deepEqual(titlesOf(ended), ['lock acquire', 'lock extend', 'lock release'])
  for (const { subject } of ended) assert.deepEqual(subject, ['b'])
})

test('a call that fails also ends, and its caller gets the same error', async () => {
  const engine = openEngine()
  const [started, ended] = ['start', 'asyncEnd'].map((event) => listen(`tracing:hotlane:call:${event}`))
  await engine.locks.acquire('a')
  const errors = [
    undefined,
    await rejects(engine.locks.acquire('a', { wait: 1 }), 'LOCK_BUSY'),
    await rejects(engine.counter('n').get(''), 'INVALID_ARGUMENT'),
    await rejects(engine.limiter('l', { limit: 1, per: '1h' }).take(''), 'INVALID_ARGUMENT'),
  ]
  assert.deepEqual(ended, started)
  assert.deepEqual(
    ended.map(({ error }) => error),
    errors,
  )
})

test('what a thread answers from its own memory publishes nothing', async () => {
  const engine = openEngine()
  const caches = [engine.cache('frozen', { beta: 0, local: { ttl: '1m' } })]
  caches.push(engine.cache('copied', { beta: 0, local: { ttl: '1m' }, freeze: false }))
  for (const cache of caches) await cache.set(1, {})
  const limiter = engine.limiter('l', { limit: 1e6, per: '1h' })
  const started = listen('tracing:hotlane:call:start')
  engine.counter('n').incr(1)
  await Promise.all(caches.flatMap((cache) => [cache.get(1), cache.getOrSet(1, assert.fail)]))
  assert.deepEqual(started, [])
  for (let i = 0; i < 1000; i++) await limiter.take(1)
  const { local } = (await engine.stats()).limiters
  assert.ok(local > 0)
  assert.equal(started.length, 1000 - local)
})

test('a load is published once for all its callers, also in the background and when it times out', async () => {
  const engine = createTestEngine()
  defer(() => engine.close())
  const ended = listen('tracing:hotlane:load:asyncEnd')
  const cache = engine.cache('c', { ttl: '1m', staleWhileRevalidate: '1h', beta: 0, loadTimeout: '1h' })
  await Promise.all([cache.getOrSet(1, () => 'a'), cache.getOrSet(1, () => 'a')])
  await cache.getOrSetMany([1, 2, 3], () => new Map([[2, 'b']]))
  await engine.advance('2m')
  await cache.getOrSet(1, () => 'c')
  const failing = rejects(
    cache.getOrSet(4, () => new Promise(() => {})),
    'LOAD_TIMEOUT',
  )
  await engine.advance('1h')
  assert.deepEqual(ended, [
    { name: 'c', ids: ['1'], background: false, result: ['a'] },
    { name: 'c', ids: ['2', '3'], background: false, result: ['b', undefined] },
    { name: 'c', ids: ['1'], background: true, result: ['c'] },
    { name: 'c', ids: ['4'], background: false, error: await failing },
  ])
})

test('a store that is bound to a channel reaches the loader', async () => {
  const store = new AsyncLocalStorage()
  for (const [name, step] of [
    ['hotlane:call', 'call'],
    ['hotlane:load', 'load'],
  ]) {
    const { start } = tracingChannel(name)
    start.bindStore(store, () => `${store.getStore()} > ${step}`)
    defer(() => start.unbindStore(store))
  }
  const cache = openEngine().cache('c')
  const seen = ['a', 'b'].map((id) => store.run(id, () => cache.getOrSet(id, () => store.getStore())))
  assert.deepEqual(await Promise.all(seen), ['a > call > load', 'b > call > load'])
})

test("a flush is published once on the creating thread, with every thread's keys", async () => {
  const flushes = listen('hotlane:flush')
  const engine = openEngine()
  engine.counter('likes').incrMany([1, 2])
  const worker = startWorker(
    workerFile(`
      import { subscribe } from 'node:diagnostics_channel'
      subscribe('hotlane:flush', () => process.exit(1))
      attachEngine().counter('views').incr(1)
      await attachEngine().flush()`),
  )
  assert.equal(await worker.exited, 0)
  await engine.counter('likes').incrNow(1)
  const [{ startedAt, durationMs, ...rest }, ...others] = flushes
  assert.deepEqual([rest, others], [{ keys: { likes: 2, views: 1 }, error: undefined }, []])
  assert.ok(durationMs >= 0 && startedAt > performance.timeOrigin && startedAt + durationMs <= Date.now() + 1)
})

test('a subscriber that comes late hears of flushes, and once it has left the service thread sends none', async () => {
  const engine = openEngine({ flushInterval: 10 })
  const received = []
  const likes = engine.counter('likes')
  await engine.ready()
  const flushes = listen('hotlane:flush')
  await eventually(() => (likes.incr(1), flushes.length > 0))
  flushes.stop()
  await engine.flush()
  engine.port.open('counter', (notice) => received.push(notice))
  likes.incr(1)
  await engine.flush()
  assert.deepEqual(received, [])
})

test('a flush that fails, in whole or in part, has the reason', async () => {
  const redis = await startRedis()
  defer(() => redis.kill())
  const proxy = await startProxy(redis)
  defer(() => proxy.stop())
  const flushes = listen('hotlane:flush')
  const engine = openEngine({ redis: proxy.url })
  await engine.counter('likes').incrNow(1)
  void proxy.cutReply(/likes:7/)
  engine.counter('likes').incr(7)
  await engine.flush()
  await redis.client.set('likes:8', 'text')
  engine.counter('likes').incr(8)
  await engine.flush()
  assert.deepEqual(
    flushes.map(({ error }) => error?.code),
    ['OUTCOME_UNKNOWN', undefined, 'STORE_REJECTED'],
  )
  assert.match(flushes[2].error.message, /likes:8/)
})

test('the last flush of a process is published, and listening keeps none alive', async () => {
  const { status, stdout, stderr } = await runSource(`
    import { subscribe } from 'node:diagnostics_channel'
    import { writeSync } from 'node:fs'
    import { createEngine } from 'hotlane'
    subscribe('hotlane:flush', ({ keys }) => writeSync(1, JSON.stringify(keys)))
    const engine = createEngine({ flushInterval: '1h' })
    await engine.ready()
    engine.counter('likes').incr(1)`)
  assert.deepEqual([status, stdout, stderr], [0, '{"likes":1}', ''])
})

test.run()
