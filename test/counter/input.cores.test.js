import assert from 'node:assert/strict'
import { rejects, throws } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'

const BAD_AMOUNTS = [NaN, 1.5, '3', null, Infinity, 2 ** 53, 1n, true, {}]
const BAD_IDS = [undefined, null, '', {}, [1], 1.5, NaN, 2 ** 53, true, Symbol('id'), '\ud800', 'é'.repeat(513)]
const RANGE = { from: '2025-01-01', to: '2025-01-02' }

const test = suite('counter input')

test.before((context) => {
  context.engine = openEngine()
})

const refused = (call, message) => rejects(call, 'INVALID_ARGUMENT', message)

test('a bad amount is refused by name, and nothing is counted', async ({ engine }) => {
  const likes = engine.counter('amounts')
  const bound = likes.bind('known')
  likes.incrMany([1, 'known'])
  bound.incr()
  for (const by of BAD_AMOUNTS) {
    for (const id of [1, 'known', 'new']) throws(() => likes.incr(id, by), 'INVALID_ARGUMENT', /^by: /)
    throws(() => bound.incr(by), 'INVALID_ARGUMENT', /^by: /)
    throws(() => likes.incrMany([1, 'new'], by), 'INVALID_ARGUMENT', /^by: /)
    throws(() => likes.incrMany([1, 'new'], [1, by]), 'INVALID_ARGUMENT', /^by\[1\]: /)
    await refused(likes.incrNow(1, by), /^by: /)
    await refused(likes.tryIncr(1, by, { max: 9 }), /^by: /)
    await refused(likes.record({ id: 1, eventId: 'e', by }), /^by: /)
    await refused(likes.set(1, by), /^value: /)
  }
  assert.deepEqual(await likes.getMany([1, 'known', 'new']), [1, 2, 0])
})

test('a bad id is refused by name, and nothing is counted', async ({ engine }) => {
  const likes = engine.counter('ids', { rollup: true, leaderboard: true })
  const many = Array(500).fill(1)
  for (const id of BAD_IDS) {
    throws(() => likes.incr(id), 'INVALID_ARGUMENT', /^id: /)
    throws(() => likes.bind(id), 'INVALID_ARGUMENT', /^id: /)
    throws(() => likes.incrMany([...many, id]), 'INVALID_ARGUMENT', /^ids\[500\]: /)
    await refused(likes.getMany([1, id]), /^ids\[1\]: /)
    for (const method of ['get', 'incrNow', 'delete', 'rank']) await refused(likes[method](id), /^id: /)
    await refused(likes.sum(id, RANGE), /^id: /)
    await refused(likes.record({ id, eventId: 'e' }), /^id: /)
  }
  throws(() => likes.incrMany(Float64Array.of(1, 0.5)), 'INVALID_ARGUMENT', 'ids[1]')
  throws(() => likes.incrMany('123'), 'INVALID_ARGUMENT', 'expected an array')
  throws(() => likes.incrMany([1, 2], [1]), 'INVALID_ARGUMENT', '1 values for 2 ids')
  assert.deepEqual(await likes.top(10), [])
})

test('options that are wrong, or cannot combine, are refused when the counter is defined', ({ engine }) => {
  for (const [options, message] of [
    [{ shard: 2 }, "did you mean 'shards'?"],
    [{ shards: 0 }, 'shards: expected a number from 1 to 1024'],
    [{ keyPattern: 'likes' }, 'exactly one *'],
    [{ keyPattern: '*:*' }, 'exactly one *'],
    [{ keyPattern: 'hl:*' }, "hotlane's own"],
    [{ expireAfter: '60' }, 'expireAfter: cannot read'],
    [{ expireAfter: '1m', shards: 2 }, 'cannot combine with shards'],
    [{ expireAfter: '1m', leaderboard: true }, 'cannot combine with leaderboard'],
    [{ rollup: { minutes: '1d' } }, "did you mean 'minute'?"],
    [{ leaderboard: { windows: ['week'] } }, 'leaderboard.windows'],
    [{ timeZone: 'Europe/Nowhere' }, 'no IANA zone'],
    [{ timeZone: '+02:00' }, 'no IANA zone'],
    [{ dedupeWindow: Infinity }, 'dedupeWindow'],
  ]) {
    throws(() => engine.counter('refused', options), 'INVALID_ARGUMENT', message)
  }
  for (const name of ['', undefined, 7, 'hl', 'n'.repeat(129)])
    throws(() => engine.counter(name), 'INVALID_ARGUMENT', 'name')
})

test('a name keeps its first definition, and cannot share keys with another', ({ engine }) => {
  const views = engine.counter('views', { dedupeWindow: '1h', shards: 1 })
  assert.equal(engine.counter('views'), views)
  assert.equal(engine.counter('views', { dedupeWindow: 3_600_000, timeZone: 'UTC' }), views)
  throws(() => engine.counter('views', {}), 'INVALID_ARGUMENT', 'already defined')
  throws(() => engine.counter('views:daily'), 'INVALID_ARGUMENT', 'could share keys')
  throws(() => engine.counter('raw', { keyPattern: '*' }).incr('hl:n1:x'), 'INVALID_ARGUMENT', "hotlane's own")
})

test('a method that the definition rules out says which option it needs', async ({ engine }) => {
  const sharded = engine.counter('sharded', { shards: 2 })
  await refused(sharded.tryIncr(1, 1, { max: 1 }), 'shards')
  await refused(sharded.set(1, 1), 'shards')
  await refused(sharded.sum(1, RANGE), 'rollup')
  await refused(sharded.top(1), 'leaderboard')
  await refused(sharded.record({ id: 1, eventId: 'e' }, { allowJournal: true }), 'journalDir')
})

test('bad bounds, events, ranges and boards are refused', async ({ engine }) => {
  const likes = engine.counter('queries', { rollup: true, leaderboard: true })
  await refused(likes.tryIncr(1, 1), 'expected min, max or both')
  await refused(likes.tryIncr(1, 1, { min: 2, max: 1 }), 'bounds.max')
  await refused(likes.record({ id: 1 }), 'eventId')
  await refused(likes.record({ id: 1, eventID: 'e' }), "did you mean 'eventId'?")
  for (const at of ['yesterday', '10:00', '20250101', '2025-02-30', new Date(NaN), -1, null]) {
    await refused(likes.record({ id: 1, eventId: 'e', at }, { backfill: true }), /^at: /)
  }
  await refused(likes.get(1, { maxAge: -1 }), 'maxAge')
  await refused(likes.series(1, { ...RANGE, step: 'week' }), 'step')
  await refused(likes.sum(1, { from: RANGE.to, to: RANGE.from }), 'is before from')
  await refused(likes.sum(1, { from: '1970-01-01', to: '2500-01-01' }), 'more than 50000 buckets')
  await refused(likes.top(10_001), 'limit')
  await refused(likes.top(1, { at: Date.now() }), 'needs a window')
  assert.equal(await likes.get(1), 0)
})

test('a name too many is FULL, and the others go on', async () => {
  const engine = openEngine()
  for (let i = 0; i < 4096; i++) engine.counter(`c${i}`)
  throws(() => engine.counter('one more'), 'FULL', 'put what varies in the id')
  assert.equal(await engine.counter('c4095').incrNow(1), 1)
})

test.run()
