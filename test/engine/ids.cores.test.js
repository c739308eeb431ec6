import assert from 'node:assert/strict'
import { ObjectId, UUID } from 'bson'
import { eventually, rejects, throws } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'

const HEX = '65f1c2a9e4b0a1b2c3d4e5f6'
/** Another object each time, as from each query. */
const IDS = {
  ObjectId: () => new ObjectId(HEX),
  'object with nothing but toHexString': () => ({ toHexString: () => HEX }),
}

const test = suite('ids')
let engine
test.before(() => void (engine = openEngine()))

for (const [kind, id] of Object.entries(IDS)) {
  test(`a counter takes an ${kind} for its text, in every method`, async () => {
    const likes = engine.counter(kind, { rollup: true, leaderboard: true })
    const from = Math.floor(Date.now() / 60_000 - 1) * 60_000
    likes.incr(HEX)
    likes.incr(id(), 2)
    likes.bind(id()).incr(3)
    likes.incrMany([id(), HEX, id()], [1, 1, 2])
    assert.equal(await likes.get(id(), { maxAge: '1h' }), 10)
    assert.equal(await likes.incrNow(id()), 11)
    assert.equal(await likes.get(HEX, { maxAge: '1h' }), 11)
    assert.deepEqual(await likes.tryIncr(id(), 1, { max: 12 }), { applied: true, value: 12 })
    assert.equal(await likes.record({ id: id(), eventId: 'e' }), 'counted')
    await engine.flush()
    assert.deepEqual([await likes.top(5), await likes.rank(id())], [[{ id: HEX, count: 13 }], 1])
    assert.equal(await likes.sum(id(), { from, to: from + 300_000 }), 13)
    await likes.set(id(), 5)
    likes.incrMany([id(), id(), id()], 2 ** 30)
    likes.incr(id(), 2 ** 40)
    assert.deepEqual(await likes.getMany([id()]), [5 + 3 * 2 ** 30 + 2 ** 40])
    await likes.delete(id())
    assert.equal(await likes.get(HEX), 0)
  })

  test(`a cache takes an ${kind}, also as the key of a loader's Map`, async () => {
    const cache = engine.cache(kind)
    const given = id()
    const load = ([missing]) => new Map([[id(), missing === given]])
    assert.deepEqual(await cache.getOrSetMany([given], load), [true])
    assert.deepEqual([cache.peek(id()), await cache.get(HEX), await cache.getOrSet(id(), () => 0)], [true, true, true])
    await cache.delete(id())
    assert.equal(await cache.get(HEX), undefined)
  })

  test(`a limiter takes an ${kind}, and decides a busy one in memory`, async () => {
    const logins = engine.limiter(kind, { limit: 2, per: '1h' })
    const allowed = async (given) => (await logins.take(given)).allowed
    assert.deepEqual([await allowed(id()), await allowed(HEX), await allowed(id())], [true, true, false])
    await logins.reset(id())
    assert.equal(await allowed(id()), true)
    const api = engine.limiter(`busy ${kind}`, { limit: 1e9, per: '1h' })
    await eventually(async () => {
      await Promise.all(Array.from({ length: 200 }, () => api.take(id())))
      return api.takeLocal(id())?.allowed === true
    })
  })
}

test('equal objects share one cell, however many there are', async () => {
  const own = openEngine({ maxPendingBytes: 2 ** 16 })
  const likes = own.counter('likes')
  const ids = Array.from({ length: 20_000 }, IDS.ObjectId)
  for (const id of ids) likes.incr(id)
  likes.incrMany(ids)
  assert.equal(await likes.get(HEX), 40_000)
})

test("bson's UUID is its usual text", async () => {
  const id = new UUID()
  engine.counter('uuids').incr(id)
  assert.equal(await engine.counter('uuids').get(id.toString()), 1)
})

test('another object is refused with the remedy, and nothing is counted', async () => {
  const likes = engine.counter('refused')
  for (const id of [{ id: 1 }, new Date(), Buffer.from('a'), [1]]) {
    throws(() => likes.incr(id), 'INVALID_ARGUMENT', 'as in row.id')
    throws(() => likes.incrMany([1, id]), 'INVALID_ARGUMENT', /^ids\[1\].*as in row\.id/)
    await rejects(engine.cache('refused').get(id), 'INVALID_ARGUMENT', 'as in row.id')
    await rejects(engine.limiter('refused', { limit: 1, per: '1s' }).take(id), 'INVALID_ARGUMENT', 'as in row.id')
  }
  throws(() => likes.incr(null), 'INVALID_ARGUMENT', /got null$/)
  throws(() => likes.incr({ toHexString: () => 1 }), 'INVALID_ARGUMENT', 'id.toHexString(): expected non-empty text')
  assert.equal(await likes.get(1), 0)
})

test.run()
