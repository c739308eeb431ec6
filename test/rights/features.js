// Every method of every feature, as steps. A step that fails for want of a right is exact when it is run again.
import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'

const HOUR_MS = 3_600_000

/** Each takes `{ engine, client, servers, prefix, step }`. `client` has every right, and `step` runs what may fail. */
export const FEATURES = { counters, leaderboards, 'distinct counts': distinct, cache, locks, limiters }

async function counters({ engine, client, prefix, step }) {
  const plain = engine.counter('plain')
  const brief = engine.counter('brief', { expireAfter: '250h' })
  const sharded = engine.counter('sharded', { shards: 4 })
  const dated = engine.counter('dated', { rollup: true })
  const all = [plain, brief, sharded, dated]
  const now = Date.now()
  const hour = now - (now % HOUR_MS)
  const range = { from: hour - HOUR_MS, to: hour + 2 * HOUR_MS }

  for (const counter of all) {
    counter.incrMany(['a', 'b', 'c'], [5, 2, 1])
    await step(() => engine.flush())
  }
  for (const counter of all) {
    // A sharded total is read after the increment, and the error says so if only that fails.
    let applied = false
    const increment = () =>
      counter.incrNow('a', 2).catch((error) => {
        applied = error.message.includes('the increment was applied')
        throw error
      })
    assert.equal(await step(() => (applied ? counter.get('a') : increment())), 7)
    const event = { eventId: 'e', id: 'b', by: 2 }
    assert.equal(await step(() => counter.record(event)), 'counted')
    assert.equal(await step(() => counter.record(event)), 'duplicate')
    await step(() => counter.delete('c'))
    if (counter === sharded) continue
    assert.deepEqual(await step(() => counter.tryIncr('a', 1, { max: 7 })), { applied: false, value: 7 })
    assert.equal(await step(() => counter.set('d', 3)), true)
    assert.equal(await step(() => counter.set('d', 9, { ifAbsent: true })), false)
  }
  dated.incr('d', -3)
  await step(() => engine.flush())

  for (const counter of all) assert.deepEqual(await step(() => counter.getMany(['a', 'b', 'c'])), [7, 4, 0])
  assert.equal(await step(() => dated.sum('a', range)), 7)
  const series = await step(() => dated.series('b', { ...range, step: 'hour' }))
  assert.equal(series[1].count + series[2].count, 4)
  for (const id of ['a', 'b', 'd']) assert.ok((await client.pttl(`${prefix}brief:${id}`)) > 249 * HOUR_MS)
  assert.equal((await engine.stats()).lostCounts, 0)
}

async function leaderboards({ engine, step }) {
  const ranked = engine.counter('ranked', { leaderboard: { windows: ['day'] } })
  ranked.incrMany(['a', 'b', 'c', 'd'], [5, 2, 1, 3])
  await step(() => engine.flush())
  assert.equal(await step(() => ranked.incrNow('a', 2)), 7)
  await step(() => ranked.set('b', 4))
  await step(() => ranked.delete('c'))
  ranked.incr('d', -3)
  await step(() => engine.flush())
  assert.deepEqual(await step(() => ranked.top(5)), [
    { id: 'a', count: 7 },
    { id: 'b', count: 4 },
  ])
  assert.equal(await step(() => ranked.rank('b')), 2)
  assert.equal((await engine.stats()).lostCounts, 0)
}

async function distinct({ engine, step }) {
  const visitors = engine.distinct('visitors', { rollup: { hour: '250h', day: Infinity } })
  const ids = ['a', 'b', 'c']
  for (const id of ids) for (const member of ['ada', 'bob', id]) visitors.add(id, member)
  await step(() => engine.flush())
  await step(() => visitors.delete('c'))
  assert.equal(await step(() => visitors.count('a')), 3)
  for (const last of ['3h', '100d']) assert.equal(await step(() => visitors.count(ids, { last })), 4)
  assert.equal((await engine.stats()).lostCounts, 0)
}

async function cache({ engine, servers, prefix, step }) {
  const items = engine.cache('items', { ttl: '250h', jitter: 0, local: false })
  const unloaded = () => assert.fail('a stored value was loaded again')
  /** A reader has its loader to fall back on, so it has succeeded only once the value is stored. */
  const stored = async (id, expected) => assert.equal(await items.get(id), expected, 'not stored')

  await step(async () => {
    assert.equal(await items.getOrSet(1, () => 'loaded'), 'loaded')
    await stored(1, 'loaded')
  })
  await step(() => items.set(2, 'set', { tags: ['t'] }))
  await step(() => items.set(3, 'kept'))
  await step(() => stored(2, 'set'))
  await step(async () => {
    await stored(3, 'kept')
    assert.deepEqual(await items.getOrSetMany([1, 3], unloaded), ['loaded', 'kept'])
  })
  await assert.rejects(
    items.getOrSet(4, () => Promise.reject(new Error('origin'))),
    /origin/,
  )
  await step(() => items.delete(1))
  await step(() => items.deleteByTag('t'))
  assert.deepEqual([await items.get(1), await items.get(2)], [undefined, undefined])
  await step(() => stored(3, 'kept'))
  await step(() => items.clear())
  assert.equal(await items.get(3), undefined)
  await assertAllExpire({ servers, prefix })
}

async function locks({ engine, client, servers, prefix, step }) {
  const [one, two] = [`${prefix}{k}:1`, `${prefix}{k}:2`]
  const options = { ttl: '250h', wait: 0 }
  let fence = 0
  for (const keys of [[one], [one, two]]) {
    const lock = await step(() => engine.locks.acquire(keys, options))
    assert.ok(lock.fence > fence)
    fence = lock.fence
    assert.equal(await client.exists(...keys), keys.length)
    await step(() => lock.extend('300h'))
    assert.ok((await client.pttl(one)) > 299 * HOUR_MS)
    await step(() => lock.release())
    // A release that Redis refuses is not sent again, and leaves the lock to expire.
    await assertAllExpire({ servers, prefix })
    await client.del(keys)
  }

  // Held by somebody else, so that a waiter joins the queue.
  await client.set(one, 'other', 'px', HOUR_MS)
  assert.equal(await step(() => engine.locks.tryAcquire(one, { ttl: '1h' })), null)
  async function waitInLine() {
    await client.set(one, 'other', 'px', HOUR_MS)
    const running = engine.locks.run(one, () => 'ran', { ttl: '1h', wait: '1s' })
    const queues = () => Promise.all(servers.map((server) => server.client.keys(`${prefix}*queue:*`)))
    let settled = false
    const queued = eventually(async () => settled || (await queues()).flat().length > 0)
    await Promise.race([running, queued]).finally(() => (settled = true))
    await assertAllExpire({ servers, prefix })
    await client.del(one)
    return running
  }
  // The wait is short because a denial lasts for all of it, so a busy machine may need another turn.
  const patiently = () =>
    waitInLine().catch((error) => (error.code === 'LOCK_BUSY' ? patiently() : Promise.reject(error)))
  assert.equal(await step(patiently), 'ran')

  // A refused release leaves its key, so each try has a new one.
  let tries = 0
  async function secondPermit() {
    const key = `${prefix}{k}:permits:${++tries}`
    await client.set(key, 'other', 'px', HOUR_MS)
    return engine.locks.run(key, ({ permit }) => permit, { ...options, permits: 2 })
  }
  assert.equal(await step(secondPermit), 1)
  async function twice() {
    const key = `${prefix}{k}:once:${++tries}`
    const once = () => engine.locks.once(key, () => 'ran', options)
    return [await once(), await once()]
  }
  assert.deepEqual(await step(twice), [{ ran: true, value: 'ran' }, { ran: false }])
  await assertAllExpire({ servers, prefix })
}

async function limiters({ engine, servers, prefix, step }) {
  for (const burst of [undefined, 5]) {
    const limiter = engine.limiter(`burst ${burst}`, { limit: 5, per: '250h', burst })
    /** A take has its fallback, so it has succeeded only once the store has decided. */
    const remainingAfter = (method, options) =>
      step(async () => {
        const { degraded, remaining } = await limiter[method](1, options)
        assert.equal(degraded, false)
        return remaining
      })
    assert.equal(await remainingAfter('take', { cost: 3 }), 2)
    await step(() => limiter.refund(1))
    assert.equal(await remainingAfter('get'), 3)
    await step(() => limiter.reset(1))
    assert.equal(await remainingAfter('take'), 4)
  }
  await assertAllExpire({ servers, prefix })
}

export async function assertAllExpire({ servers, prefix }) {
  for (const { client } of servers) {
    for (const key of await client.keys(`${prefix}*`)) {
      if (!key.endsWith('fence')) assert.notEqual(await client.pttl(key), -1, `${key} never expires`)
    }
  }
}
