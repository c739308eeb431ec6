// Settling, takeAll and unlimited plans, on each store. What needs a clock is in clocked.test.js.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import { writeModule } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { onEachStore } from '../support/stores.js'
import { allowedOf, heat, PATIENT, takeMany } from './scene.js'

const HOUR_MS = 3_600_000
/** A bucket that gains one unit in a century. */
const stillBucket = (burst) => ({ limit: 1, per: '100y', burst })
const times = (count, action) => Promise.all(Array.from({ length: count }, (_, index) => action(index)))
const remainingOf = async (limiter, id, options) => (await limiter.get(id, options)).remaining

onEachStore('limits for paid plans', (test) => {
  test.before.each((context) => {
    context.engine = context.open(PATIENT)
    context.define = (name, limit) => context.engine.limiter(name, { limit, per: '1h' })
  })
  test.after.each(({ engine }) => assert.deepEqual(engine.errors, []))

  test('settle gives back or charges the difference, once, and an overrun even past the limit', async ({ engine }) => {
    for (const [name, rule] of Object.entries({ window: { limit: 100, per: '1h' }, bucket: stillBucket(100) })) {
      const limiter = engine.limiter(name, rule)
      const [less, same, more, denial] = await takeMany(limiter, 1, 4, { cost: 30 })
      await limiter.settle(denial, 50)
      await limiter.settle(same, 30)
      await Promise.all([limiter.settle(less, 10), limiter.settle(less, 0), limiter.settle(same, 0)])
      assert.equal(await remainingOf(limiter, 1), 30)
      const free = await limiter.take(1, { cost: 0 })
      await limiter.settle(free, 30)
      assert.equal((await limiter.take(1, { cost: 0 })).allowed, true)
      await limiter.settle(more, 35)
      const overdrawn = await limiter.take(1, { cost: 0 })
      assert.deepEqual([overdrawn.allowed, overdrawn.remaining], [false, 0])
      assert.ok(overdrawn.retryAfterMs > 0 && overdrawn.retryAfterMs < Infinity)
      await limiter.refund(1, 6)
      assert.equal(await remainingOf(limiter, 1), 1)
    }
  })

  test('settle gives nothing back after a reset, even to a window that ends at the same time', async ({ engine }) => {
    const limiter = engine.limiter('a', { limit: 100, resets: 'month' })
    const anchor = Date.now() - HOUR_MS
    const take = () => limiter.take(1, { cost: 60, anchor })
    const [before] = await Promise.all([take(), limiter.reset(1), take()])
    await limiter.settle(before, 0)
    assert.equal(await remainingOf(limiter, 1), 40)
  })

  test('a hot id is settled exactly, in this process at once and in the store soon', async ({ engine }) => {
    for (const [name, rule] of Object.entries({ window: { limit: 1e6, per: '1h' }, bucket: stillBucket(1e6) })) {
      const limiter = engine.limiter(name, rule)
      let used = await heat(limiter, 1)
      await times(10, async () => {
        for (let cost = 0; cost < 20; used += cost++) await limiter.settle(await limiter.take(1, { cost: 12 }), cost)
      })
      assert.equal(await remainingOf(limiter, 1), 1e6 - used)
      const last = await limiter.take(1, { cost: 100 })
      await limiter.settle(last, 1)
      assert.equal((await limiter.take(1, { cost: 1e6 - used - 1 })).allowed, true)
      assert.equal((await limiter.take(1)).allowed, false)
    }
  })

  test('a limit of Infinity allows everything, from memory too, and still counts', async ({ engine, define }) => {
    const limiter = define('window', Infinity)
    const { allowed, limit, remaining } = await limiter.take(1, { cost: 1e12 })
    assert.deepEqual([allowed, limit, remaining], [true, Infinity, Infinity])
    const used = await heat(limiter, 1)
    assert.equal(await remainingOf(limiter, 1, { limit: 2e12 }), 1e12 - used)

    const bucket = engine.limiter('bucket', stillBucket(10))
    await bucket.take(1, { cost: 3, limit: Infinity })
    assert.equal(await remainingOf(bucket, 1), 7)
    assert.equal((await bucket.take(1, { cost: 1000, limit: Infinity })).allowed, true)
    await heat(bucket, 1, { limit: Infinity })
    assert.equal((await bucket.take(1, { cost: 0 })).allowed, true)
  })

  test('a take can say how long the window that it opens lasts, and a reset can move its end', async ({ define }) => {
    const limiter = define('a', 10)
    const hoursLeft = ({ resetAt }) => Math.round((resetAt - Date.now()) / HOUR_MS)
    await limiter.reset(1, { after: '9h' })
    await limiter.take(1, { cost: 0, per: '7h' })
    assert.equal(hoursLeft(await limiter.take(1, { per: '5h' })), 5)
    assert.equal(hoursLeft(await limiter.take(1, { per: '2h' })), 5)
    for (const hours of [8, 3]) {
      await limiter.reset(1, { after: hours * HOUR_MS })
      const decision = await limiter.get(1)
      assert.deepEqual([hoursLeft(decision), decision.remaining], [hours, 8])
    }
  })

  test('takeAll takes all or none, and tells the longest wait', async ({ engine, define }) => {
    const [hourly, daily] = [define('hourly', 2), engine.limiter('daily', { limit: 100, per: '1d' })]
    const bucket = engine.limiter('bucket', stillBucket(5))
    const takeAll = (cost) =>
      engine.takeAll([
        { limiter: hourly, id: 'key' },
        { limiter: daily, id: 'org', cost },
        { limiter: bucket, id: 'org' },
      ])
    const summary = ({ allowed, retryAfterMs, decisions }) => [
      allowed,
      Math.round(retryAfterMs / HOUR_MS),
      decisions.map((decision) => (decision.allowed ? decision.remaining : 'denied')),
    ]
    const first = await takeAll(60)
    assert.deepEqual(summary(first), [true, 0, [1, 40, 4]])
    const denial = await takeAll(60)
    assert.deepEqual(summary(denial), [false, 24, [1, 'denied', 4]])
    await hourly.settle(denial.decisions[0], 5)
    await daily.settle(first.decisions[1], 10)
    assert.deepEqual(summary(await takeAll(60)), [true, 0, [0, 30, 3]])
    assert.deepEqual(summary(await takeAll(1)), [false, 1, ['denied', 30, 3]])
    assert.deepEqual(summary(await takeAll(60)), [false, 24, ['denied', 'denied', 3]])
    assert.deepEqual(await engine.takeAll([]), { allowed: true, retryAfterMs: 0, decisions: [] })
    const { byLimiter } = await engine.stats()
    assert.deepEqual([byLimiter.bucket.allowed, byLimiter.bucket.denied, byLimiter.daily.denied], [2, 0, 2])
  })

  test('takeAll adds up the takes of one id', async ({ engine, define }) => {
    const limiter = define('a', 10)
    const twice = (cost) => engine.takeAll([1, '1'].map((id) => ({ limiter, id, cost })))
    assert.equal((await twice(6)).retryAfterMs, Infinity)
    assert.deepEqual([(await twice(3)).allowed, (await twice(3)).allowed], [true, false])
    assert.equal(await remainingOf(limiter, 1), 4)
  })

  test('takeAll denies nobody for units that a doomed call holds for a moment', async ({ engine, define }) => {
    const [keys, orgs] = [define('keys', 5), define('all of an org', 20)]
    const flood = (id) =>
      times(50, () =>
        engine.takeAll([
          { limiter: keys, id },
          { limiter: orgs, id: 'org' },
        ]),
      )
    assert.deepEqual((await Promise.all(['a', 'b', 'c'].map(flood))).map(allowedOf), [5, 5, 5])
    assert.equal(await remainingOf(orgs, 'org'), 5)
  })

  test('takeAll decides hot ids in memory, exactly to the limit', async ({ engine, define }) => {
    const limiters = [define('a', 1e6), engine.limiter('b', stillBucket(1e6)), define('c', 3000)]
    const takes = limiters.map((limiter) => ({ limiter, id: 1 }))
    let admitted = 0
    for (let turn = 0; turn < 3500; turn++) if ((await engine.takeAll(takes)).allowed) admitted++
    assert.equal(admitted, 3000)
    assert.deepEqual(await Promise.all(limiters.map((limiter) => remainingOf(limiter, 1))), [997_000, 997_000, 0])
    await eventually(async () => {
      await times(40, () => engine.takeAll(takes.slice(0, 2)))
      return (await engine.stats()).byLimiter.a.local > 1000
    })
  })

  test('threads that take the same limits in opposite orders fill them, and settle', async ({ engine, define }) => {
    const limiters = [define('a', 300), define('b', 300), define('unlimited', Infinity)]
    const source = writeModule(`
      import { parentPort, workerData } from 'node:worker_threads'
      import { attachEngine } from 'hotlane'
      const engine = attachEngine(workerData.handle)
      const takes = workerData.names.map((name) => ({ limiter: engine.limiter(name), id: 1, cost: 2 }))
      const results = await Promise.all(Array.from({ length: 150 }, () => engine.takeAll(takes)))
      const allowed = results.filter(({ allowed }) => allowed)
      await Promise.all(allowed.map(({ decisions }) => takes[1].limiter.settle(decisions[1], 5)))
      parentPort.postMessage(allowed.length)`)
    const orders = [
      ['a', 'unlimited', 'b'],
      ['b', 'unlimited', 'a'],
    ]
    const workers = orders.map((names) => new Worker(source, { workerData: { handle: engine.handle, names } }))
    const [[first], [second]] = await Promise.all(workers.map((worker) => once(worker, 'message')))
    assert.equal(first + second, 150)
    const left = await Promise.all(limiters.map((limiter) => remainingOf(limiter, 1, { limit: 1000 })))
    assert.deepEqual(left, [700, 700, 250])
  })
})
