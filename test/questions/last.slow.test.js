import assert from 'node:assert/strict'
import { Boards } from '../../dist/counter/service/boards.js'
import { CounterKeys, Keyspace } from '../../dist/counter/stores/keys.js'
import { createTestEngine } from '../../dist/testing.js'
import { eventually, rejects } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { onEachStore, openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000]
const test = suite('what happened lately')

/** An engine whose clock starts at this time of day, some time after 2099. */
async function engineAt(time) {
  const engine = createTestEngine()
  defer(() => engine.close())
  await engine.advance(Date.parse(time) - Date.now())
  return engine
}

test("'1h' is this minute and the 59 before, and a part of a bucket counts as a whole one", async () => {
  const engine = await engineAt('2100-03-01T10:00:10Z')
  const plays = engine.counter('plays', { rollup: true, leaderboard: { windows: ['minute'] } })
  plays.incr('a', 1)
  await engine.advance('1m')
  plays.incr('a', 10)
  await engine.advance('58m')
  plays.incr('b', 5)
  const both = async (last) => [await plays.sum('a', { last }), await plays.top(1, { last })]
  assert.deepEqual(await both('1h'), [11, [{ id: 'a', count: 11 }]])
  await engine.advance('1m')
  assert.deepEqual(await both('1h'), [10, [{ id: 'a', count: 10 }]])
  assert.deepEqual(await both(HOUR + 1), [11, [{ id: 'a', count: 11 }]])
  assert.deepEqual(await both('2m'), [0, [{ id: 'b', count: 5 }]])
  const series = await plays.series('b', { last: '150s', step: 'minute' })
  assert.deepEqual(
    series.map(({ label, count }) => `${label.slice(11)} ${count}`),
    ['10:58 0', '10:59 5', '11:00 0'],
  )
})

test('a span that minutes do not reach is taken in hours, and then in local days', async () => {
  const engine = await engineAt('2100-03-29T12:30:00Z')
  const options = { rollup: { minute: '1h', hour: '1d', day: '400d' }, timeZone: 'Europe/Berlin' }
  const plays = engine.counter('plays', { ...options, leaderboard: { windows: ['minute', 'hour', 'day'] } })
  const at = (time, by) => plays.record({ eventId: time, id: 'a', at: time, by }, { backfill: true })
  // The clocks went forward on the 28th.
  await at('2100-03-26T23:59', 1)
  await at('2100-03-27T00:00', 10)
  await at('2100-03-29T11:59', 100)
  await at('2100-03-29T12:00', 1000)
  for (const [last, count] of Object.entries({ '3h': 1000, '181m': 1100, '3d': 1110, '73h': 1111 })) {
    assert.deepEqual(
      [await plays.sum('a', { last }), await plays.top(5, { last })],
      [count, [{ id: 'a', count }]],
      last,
    )
  }
  const months = await plays.series('a', { last: '1y', step: 'month' })
  assert.deepEqual([months.length, months[0].label, months.at(-1).count], [12, '2099-04', 1111])
})

test('a span beyond what is kept, or under two windows, is refused', async () => {
  const engine = await engineAt('2100-03-01T10:00:10Z')
  const plays = engine.counter('plays', { rollup: { day: '100d' }, leaderboard: { windows: ['minute', 'day'] } })
  await rejects(plays.sum('a', { last: '101d' }), 'INVALID_ARGUMENT', 'longer than any history is kept')
  await rejects(plays.series('a', { last: '3d', step: 'minute' }), 'INVALID_ARGUMENT', 'past their retention')
  await rejects(plays.sum('a', { last: '1h', to: 0 }), 'INVALID_ARGUMENT', 'cannot combine')
  await rejects(plays.sum('a', { last: 0 }), 'INVALID_ARGUMENT', 'too short')
  await rejects(plays.top(5, { last: '90s' }), 'INVALID_ARGUMENT', 'less than two minutes')
  await rejects(plays.top(5, { last: '3h' }), 'INVALID_ARGUMENT', "'hour' 2 hours to 2 days")
  await rejects(plays.top(5, { last: '36d' }), 'INVALID_ARGUMENT', 'longer than any of its windows')
  await rejects(plays.top(5, { last: '1h', window: 'day' }), 'INVALID_ARGUMENT', 'cannot combine')
  await rejects(engine.counter('all', { leaderboard: true }).top(5, { last: '1h' }), 'INVALID_ARGUMENT', 'are []')
  await rejects(plays.record({ eventId: 'e', id: 'a', at: '2100-03-01T10:11Z' }), 'INVALID_ARGUMENT', '10 minutes')
  assert.equal(await engine.counter('ever', { rollup: true }).sum('a', { last: '99y' }), 0)
})

test('a span whose oldest board expires while it is summed is not answered short', async () => {
  const space = new Keyspace('', false)
  const plays = new CounterKeys({ name: 'plays', windows: ['minute'] }, 0, space)
  const topTaking = (msPerBoard) => {
    let nowMs = Date.parse('2100-03-01T10:00:00Z')
    const scanMembers = async () => {
      nowMs += msPerBoard
      return { items: [['a', -1]] }
    }
    const store = { calendarOf: async () => plays.calendar, scanMembers, partitionOf: () => 0, nodeOf() {} }
    const outbox = { context: { clock: { date: () => nowMs } }, flushBoards() {} }
    return new Boards(store, outbox, { run() {} }).topOfLast(plays, 10_000, 'minute', 120)
  }
  assert.deepEqual(await topTaking(999), [{ id: 'a', count: 120 }])
  await rejects(topTaking(1000), 'FULL', 'expired while')
})

test.run()

onEachStore('the top of a span', (test) => {
  const events = (counter, minutesAgo, ids, by) => {
    const at = Date.now() - minutesAgo * MINUTE
    return Promise.all(ids.map((id, i) => counter.record({ eventId: `${minutesAgo}`, id, at, by: by(i) })))
  }
  const ids = (name, length) => Array.from({ length }, (_, i) => `${name}${String(i).padStart(5, '0')}`)

  test('it has pending counts, sums windows, and follows a delete', async ({ open }) => {
    const plays = open().counter('plays', { leaderboard: { windows: ['minute'] } })
    await events(plays, 90, ['old'], () => 10_000)
    for (const minutesAgo of [50, 20]) await events(plays, minutesAgo, ids('s', 300), (i) => 300 - i)
    plays.incr('s00002', 5)
    plays.incr('s00000', -600)
    const answers = await Promise.all(Array.from({ length: 20 }, () => plays.top(2, { last: '1h' })))
    for (const top of answers) {
      assert.deepEqual(top, [
        { id: 's00002', count: 601 },
        { id: 's00001', count: 598 },
      ])
      top[0].count = 0
    }
    await plays.deleteMany(['old', 's00002'])
    assert.deepEqual(await plays.top(1, { last: 2 * HOUR }), [{ id: 's00001', count: 598 }])
  })

  test('a winner that is last on every board is found', async ({ open }) => {
    const plays = open({ timeout: '60s' }).counter('plays', { leaderboard: { windows: ['minute', 'day'] } })
    for (const minutesAgo of [5, 10, 15]) {
      await events(plays, minutesAgo, ids(`${minutesAgo}-`, 5000), () => 5)
      await events(plays, minutesAgo, ['steady'], () => 2)
    }
    const top = [
      { id: 'steady', count: 6 },
      { id: '10-00000', count: 5 },
    ]
    assert.deepEqual([await plays.top(2, { last: '1h' }), await plays.top(2, { last: 2 * DAY })], [top, top])
  })
})

const trouble = suite('the top of a span, in trouble')

trouble('spans that wait their turn fail together when the store is away', async () => {
  const redis = await startRedis()
  defer(() => redis.stop())
  const engine = openEngine({ redis: redis.url, timeout: '1s' })
  const plays = engine.counter('plays', { leaderboard: { windows: ['minute'] } })
  await eventually(() => plays.incrNow('a'))
  await engine.flush()
  await redis.kill()
  // In turn they would take 100 timeouts, which is more than a test is given.
  const spans = Array.from({ length: 100 }, (_, i) => plays.top(i + 1, { last: '1h' }))
  await Promise.all(spans.map((span) => rejects(span, 'STORE_UNAVAILABLE')))
  await redis.restart()
  await eventually(() => plays.top(1, { last: '1h' }))
})

trouble.run()
