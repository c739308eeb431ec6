import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { eventually, rejects } from '../support/expect.js'
import { SQL_STORES } from '../support/stores.js'

const HOUR = 3_600_000
const ODD_IDS = [
  '{',
  '}',
  '{}',
  'a{}b}',
  '{a}',
  '}{x}',
  'a:b',
  '*',
  'a b',
  '🔥',
  '$&',
  '\0',
  '"\\',
  '﻿',
  '007',
  '-0',
  '1e3',
  'é'.repeat(512),
]

const counts = (points) => points.map(({ label, count }) => [label, count])
const past = (counter, id, at, by = 1) => counter.record({ eventId: `${at}`, id, at, by }, { backfill: true })

/** What counters do on every store. */
export function contract(test, kind) {
  const inSql = SQL_STORES.includes(kind)
  // No text in PostgreSQL can hold a NUL.
  const oddIds = ODD_IDS.filter((id) => !inSql || id !== '\0')

  test('a count is read once, before a flush and after it', async ({ open }) => {
    const engine = open()
    const likes = engine.counter('likes')
    likes.incr('a')
    likes.bind('a').incr(2)
    likes.incrMany(['a', 'b', 'a'], [10, 20, 30])
    assert.deepEqual(await likes.getMany(['a', 'b', 'none', 'a']), [43, 20, 0, 43])
    const [during] = await Promise.all([likes.get('a'), engine.flush()])
    assert.deepEqual([during, await likes.get('a'), (await engine.stats()).pendingKeys], [43, 43, 0])
  })

  test("42, 42n and '42' are one id", async ({ open }) => {
    const likes = open().counter('likes')
    for (const id of [42, 42n, '42', 2 ** 40, 2n ** 40n, String(2 ** 40), 0, -0]) likes.incr(id)
    likes.incrMany(Uint32Array.of(42, 2 ** 31))
    likes.incrMany(Float64Array.of(42, 2 ** 40))
    assert.deepEqual(await likes.getMany([42n, 2 ** 40, '0', 2 ** 31]), [5, 4, 2, 1])
  })

  test('ids with braces, colons, stars, spaces and emoji stay apart, with every feature on', async ({ open }) => {
    const engine = open()
    const likes = engine.counter('likes', { shards: 3, rollup: true, leaderboard: { windows: ['day'] } })
    for (const [i, id] of oddIds.entries()) {
      for (let round = 0; round < 3; round++) {
        likes.incr(id, i + 1)
        await engine.flush()
      }
      await likes.record({ eventId: 'once', id })
    }
    const expected = oddIds.map((_, i) => 3 * (i + 1) + 1)
    assert.deepEqual(await likes.getMany(oddIds), expected)
    assert.deepEqual(await likes.top(100), oddIds.map((id, i) => ({ id, count: expected[i] })).reverse())
    assert.deepEqual(engine.errors, [])
  })

  test('totals past 2^31, deltas of 2^40 and totals below zero are exact', async ({ open }) => {
    const engine = open()
    const bytes = engine.counter('bytes')
    const bound = bytes.bind('bound')
    for (let i = 0; i < 5; i++) {
      bytes.incr(1, 2 ** 31 - 1)
      bound.incr(-(2 ** 31))
    }
    bytes.incr(2, 2 ** 40)
    bound.incr(2 ** 40)
    bytes.incrMany([2, 3, 'x'], [2 ** 40, -7, -(2 ** 45)])
    bytes.incrMany(new Int32Array(1000).fill(4), 2 ** 30)
    const expected = [5 * (2 ** 31 - 1), 2 ** 41, -7, 1000 * 2 ** 30, -(2 ** 45), 2 ** 40 - 5 * 2 ** 31]
    assert.deepEqual(await bytes.getMany([1, 2, 3, 4, 'x', 'bound']), expected)
    await engine.flush()
    assert.deepEqual(await bytes.getMany([1, 2, 3, 4, 'x', 'bound']), expected)
  })

  test('a total past 2^53 throws instead of rounding, and is still exact', async ({ open }) => {
    const engine = open()
    const big = engine.counter('big')
    big.incrMany([1, 1, 1], [Number.MAX_SAFE_INTEGER, Number.MAX_SAFE_INTEGER, 1])
    await rejects(big.get(1), 'STORE_REJECTED', '18014398509481983')
    await engine.flush()
    await rejects(big.get(1), 'STORE_REJECTED', '18014398509481983')
    big.incrMany([1, 1], -Number.MAX_SAFE_INTEGER)
    assert.equal(await big.get(1), 1)
  })

  test('an incrNow that overflows does not fail those beside it', async ({ open }) => {
    const tickets = open().counter('tickets')
    const calls = [1, Number.MAX_SAFE_INTEGER, -Number.MAX_SAFE_INTEGER].map((by) => tickets.incrNow('t', by))
    await rejects(calls[1], 'OUTCOME_UNKNOWN')
    assert.deepEqual([await calls[0], await calls[2]], [1, 1])
  })

  test('incrNow comes after pending counts, and gives each caller its own total', async ({ open }) => {
    const tickets = open().counter('tickets')
    tickets.incr('t', 100)
    const totals = await Promise.all(Array.from({ length: 2500 }, () => tickets.incrNow('t')))
    assert.deepEqual(
      totals,
      Array.from({ length: 2500 }, (_, i) => 101 + i),
    )
  })

  test('calls in one tick get the totals that they would have got one by one', async ({ open }) => {
    const stock = open().counter('stock')
    const results = await Promise.all([
      stock.incrNow('a', 5),
      stock.incrNow(7, 2 ** 40),
      stock.incrNow('a', 0),
      stock.incrNow('a', -8),
      stock.incrNow('7', 1),
      stock.tryIncr('a', 4, { max: 0 }),
      stock.incrNow('a', 1),
      stock.set('a', 100),
      stock.incrNow('a', 2),
      stock.incrNow('a', 3),
    ])
    assert.deepEqual(results, [5, 2 ** 40, 5, -3, 2 ** 40 + 1, { applied: false, value: -3 }, -2, true, 102, 105])
  })

  test('tryIncr stops at its bounds, and always allows a move towards them', async ({ open }) => {
    const seats = open().counter('seats')
    seats.incr(1, 2)
    assert.deepEqual(await seats.tryIncr(1, 1, { max: 3 }), { applied: true, value: 3 })
    assert.deepEqual(await seats.tryIncr(1, 1, { max: 3 }), { applied: false, value: 3 })
    assert.deepEqual(await seats.tryIncr(1, -4, { min: 0 }), { applied: false, value: 3 })
    assert.deepEqual(await seats.tryIncr(1, -1, { min: 0, max: 1 }), { applied: true, value: 2 })
    assert.deepEqual(await seats.tryIncr(2, -1, { min: 0 }), { applied: false, value: 0 })
  })

  test('set replaces the total and its rank, and leaves history alone', async ({ open }) => {
    const likes = open().counter('likes', { rollup: true, leaderboard: true })
    likes.incr('a', 5)
    assert.equal(await likes.set('a', 1, { ifAbsent: true }), false)
    assert.equal(await likes.set('b', 7, { ifAbsent: true }), true)
    assert.equal(await likes.set('a', 100), true)
    likes.incr('a')
    assert.deepEqual(await likes.top(5), [
      { id: 'a', count: 101 },
      { id: 'b', count: 7 },
    ])
    assert.deepEqual([await likes.get('a'), await likes.sum('a', aroundNow())], [101, 6])
  })

  test('delete removes the total, shards, history, ranks and pending counts', async ({ open }) => {
    const engine = open()
    const likes = engine.counter('likes', { shards: 4, rollup: true, leaderboard: { windows: ['hour', 'day'] } })
    const at = Date.now() - 3 * HOUR
    await past(likes, 'a', at)
    for (let i = 0; i < 6; i++) {
      await engine.flush()
      likes.incrMany(['a', 'b'])
    }
    await likes.delete('a')
    assert.deepEqual([await likes.get('a'), await likes.sum('a', aroundNow()), await likes.get('b')], [0, 0, 6])
    for (const board of [{}, { window: 'day' }, { window: 'hour' }, { window: 'hour', at }]) {
      assert.equal(await likes.rank('a', board), null)
    }
  })

  test('record counts an event once per counter, id and eventId', async ({ open }) => {
    const engine = open()
    const [likes, views] = [engine.counter('likes'), engine.counter('views')]
    const events = [
      [likes, 1, 'e'],
      [likes, '1', 'e'],
      [likes, 2, 'e'],
      [views, 1, 'e'],
      [likes, 1, '1e'],
      [likes, 11, 'e'],
    ]
    const results = await Promise.all(events.map(([counter, id, eventId]) => counter.record({ id, eventId, by: 5 })))
    assert.deepEqual(results, ['counted', 'duplicate', 'counted', 'counted', 'counted', 'counted'])
    assert.equal(await likes.record({ id: 1, eventId: 'e' }), 'duplicate')
    assert.deepEqual(await likes.getMany([1, 2, 11]), [10, 5, 5])
  })

  test('an event is remembered for the window, and then forgotten', async ({ open }) => {
    const likes = open().counter('likes', { dedupeWindow: 300 })
    // Enough events to keep all three sets taking turns.
    const others = setInterval(
      () => void likes.record({ id: 1, eventId: `${Math.random()}`, by: 0 }).catch(() => {}),
      1,
    )
    for (const eventId of ['a', 'b', 'c']) {
      const started = Date.now()
      assert.equal(await likes.record({ id: 1, eventId }), 'counted')
      await eventually(async () => (await likes.record({ id: 1, eventId })) === 'counted')
      assert.ok(Date.now() - started >= 300)
    }
    clearInterval(others)
  })

  test('an event older than the window needs backfill', async ({ open }) => {
    const likes = open().counter('likes')
    const event = { id: 1, eventId: 'e', at: new Date(Date.now() - 25 * HOUR) }
    await rejects(likes.record(event), 'EVENT_TOO_OLD', 'backfill')
    await rejects(likes.record({ ...event, at: Date.now() + 25 * HOUR }), 'INVALID_ARGUMENT', 'ahead')
    assert.equal(await likes.record(event, { backfill: true }), 'counted')
  })

  test('days in Europe/Berlin have 23 and 25 hours', async ({ open }) => {
    const visits = open().counter('visits', { rollup: { hour: Infinity }, timeZone: 'Europe/Berlin' })
    for (const [month, day, hours] of [
      ['03', 29, 23],
      ['10', 26, 25],
    ]) {
      const date = (offset) => `2025-${month}-${day + offset + (month === '03' ? 1 : 0)}`
      const first = Date.parse(`${date(-2)}T00:00Z`)
      await Promise.all(Array.from({ length: 120 }, (_, hour) => past(visits, 1, first + hour * HOUR)))
      const days = await visits.series(1, { from: date(-1), to: `${date(0)}T24:00`, step: 'day' })
      assert.deepEqual(counts(days), [
        [date(-1), 24],
        [date(0), hours],
      ])
      const each = await visits.series(1, { from: date(0), to: date(1), step: 'hour' })
      assert.deepEqual(
        each.map(({ count }) => count),
        Array(hours).fill(1),
      )
    }
  })

  test('hours in Asia/Kathmandu begin at the local :00', async ({ open }) => {
    const visits = open().counter('visits', { rollup: { hour: Infinity }, timeZone: 'Asia/Kathmandu' })
    await Promise.all([past(visits, 1, '2025-06-01T04:14:59Z'), past(visits, 1, '2025-06-01T10:00', 5)])
    assert.deepEqual(await visits.series(1, { from: '2025-06-01T09:00', to: '2025-06-01T11:00', step: 'hour' }), [
      { start: new Date('2025-06-01T03:15Z'), label: '2025-06-01T09:00', count: 1 },
      { start: new Date('2025-06-01T04:15Z'), label: '2025-06-01T10:00', count: 5 },
    ])
    await rejects(
      visits.series(1, { from: '2025-06-01T04:00Z', to: '2025-06-02', step: 'hour' }),
      'INVALID_ARGUMENT',
      "the next is '2025-06-01T10:00'",
    )
  })

  test('months are zero-filled, and a range past retention is refused', async ({ open }) => {
    const visits = open().counter('visits', { rollup: true })
    await Promise.all([
      past(visits, 1, '2024-01-31T23:59', 2),
      past(visits, 1, '2024-03-01', 3),
      past(visits, 1, '2024-03-31', 4),
    ])
    const months = await visits.series(1, { from: '2024-01', to: '2024-04', step: 'month' })
    assert.deepEqual(counts(months), [
      ['2024-01', 2],
      ['2024-02', 0],
      ['2024-03', 7],
    ])
    assert.equal(await visits.sum(1, { from: '2001-01-01', to: '2024-03-31' }), 5)
    await rejects(visits.sum(1, { from: '2024-01-31T23:00', to: '2024-03-31' }), 'INVALID_ARGUMENT', 'rollup.hour')
    await rejects(
      visits.series(1, { from: '2024-03-01', to: '2024-03-02', step: 'minute' }),
      'INVALID_ARGUMENT',
      'rollup.minute',
    )
  })

  test('every step of history agrees with get, pending counts included', async ({ open }) => {
    const engine = open()
    const likes = engine.counter('likes', { rollup: true, shards: 2 })
    likes.incr(1, 3)
    await engine.flush()
    await likes.incrNow(1, 4)
    likes.incr(1, 5)
    const today = Math.floor(Date.now() / (24 * HOUR)) * 24 * HOUR
    for (const step of ['minute', 'hour', 'day']) {
      const points = await likes.series(1, { from: today - 24 * HOUR, to: today + 48 * HOUR, step })
      assert.equal(
        points.reduce((sum, { count }) => sum + count, 0),
        12,
      )
    }
    assert.equal(await likes.get(1), 12)
  })

  test('boards order ties by id, leave out zeros, and keep windows apart', async ({ open }) => {
    const likes = open().counter('likes', { leaderboard: { windows: ['hour'] } })
    const [earlier, later] = [Date.now() - 5 * HOUR, Date.now() - 2 * HOUR]
    await Promise.all(['😀', '～', 'b', 10, 9].map((id) => past(likes, id, later, 2)))
    await Promise.all([
      past(likes, 'old', earlier, 9),
      past(likes, 'zero', earlier, 1),
      past(likes, 'zero', earlier + 0.5, -1),
    ])
    assert.deepEqual(
      (await likes.top(10)).map(({ id }) => id),
      ['old', '10', '9', 'b', '～', '😀'],
    )
    assert.deepEqual(await likes.top(1, { window: 'hour', at: later }), [{ id: '10', count: 2 }])
    assert.deepEqual(
      [await likes.rank(9), await likes.rank(9, { window: 'hour', at: later }), await likes.rank('zero')],
      [3, 2, null],
    )
    await rejects(likes.top(1, { window: 'hour', at: Date.now() - 50 * HOUR }), 'INVALID_ARGUMENT', 'expired')
    await rejects(likes.top(1, { window: 'day' }), 'INVALID_ARGUMENT', 'leaderboard.windows')
  })

  test('maxAge allows a remembered total, which never falls behind a later read', async ({ open }) => {
    const likes = open().counter('likes')
    const hour = { maxAge: '1h' }
    assert.equal(await likes.get(1, hour), 0)
    likes.incrMany([1, 2])
    assert.deepEqual([await likes.get(1, hour), await likes.getMany([1, 2], hour)], [0, [0, 1]])
    assert.deepEqual([await likes.get(1), await likes.get(1, hour)], [1, 1])
    await likes.incrNow(1)
    assert.equal(await likes.get(1, hour), 2)
    likes.incr(1)
    await sleep(5)
    assert.equal(await likes.get(1, { maxAge: 2 }), 3)
  })

  if (inSql) return

  test('expireAfter forgets an id, counted from its first count', async ({ open }) => {
    const hits = open().counter('hits', { expireAfter: 400 })
    let last = 0
    await eventually(async () => {
      const before = last
      return (last = await hits.incrNow('ip')) <= before
    })
    assert.equal(last, 1)
    await eventually(async () => (await hits.get('ip')) === 0)
  })

  if (kind === 'memory') return

  test('existing INCR keys are picked up, and other writers may go on with them', async ({ open, client }) => {
    const engine = open()
    const likes = engine.counter('likes', { keyPattern: 'post:*:likes' })
    await client.set('post:7:likes', 100)
    likes.incr(7)
    await client.incr('post:7:likes')
    assert.equal(await likes.get(7), 102)
    await engine.flush()
    assert.equal(await client.get('post:7:likes'), '102')
  })

  test('a key that holds a list, or text, is reported while the rest of its batch lands', async ({ open, client }) => {
    const engine = open()
    const likes = engine.counter('likes', { keyPattern: '{one-slot}:*' })
    await Promise.all([client.rpush('{one-slot}:list', 1), client.set('{one-slot}:text', 'many')])
    likes.incrMany(['a', 'list', 'text', 'z'], 2)
    await engine.flush()
    assert.deepEqual(await likes.getMany(['a', 'z']), [2, 2])
    assert.deepEqual(
      engine.errors.map(({ code, message }) => [code, message.match(/:(list|text)/)[1]]),
      [
        ['STORE_REJECTED', 'list'],
        ['STORE_REJECTED', 'text'],
      ],
    )
    assert.equal((await engine.stats()).lostCounts, 4)
    for (const call of [
      () => likes.get('list'),
      () => likes.incrNow('list'),
      () => likes.set('list', 1),
      () => likes.record({ id: 'list', eventId: 'e' }),
    ]) {
      await rejects(call, 'STORE_REJECTED', '{one-slot}:list')
    }
    await likes.delete('list')
    assert.equal(await likes.record({ id: 'list', eventId: 'e' }), 'counted')
  })

  test('going from 1 to 32 to 4 to 1 shards, with all running together, never changes a total', async ({ open }) => {
    const engines = [1, 32, 4, 1].map((shards) => ({ engine: open(), shards }))
    const counters = []
    let total = 0
    for (const { engine, shards } of engines) {
      counters.push(engine.counter('likes', { shards, rollup: true }))
      for (let round = 0; round < 12; round++) {
        for (const [i, likes] of counters.entries()) {
          likes.incr('post')
          total += 2
          assert.equal(await likes.incrNow('post'), total)
          await engines[i].engine.flush()
        }
        assert.equal(await counters[0].get('post'), total)
      }
      assert.equal(
        await counters.at(-1).record({ id: 'post', eventId: 'e', by: 0 }),
        counters.length === 1 ? 'counted' : 'duplicate',
      )
    }
    assert.equal(await counters[3].sum('post', aroundNow()), total)
    await rejects(counters[3].tryIncr('post', 1, { max: 1 }), 'INVALID_ARGUMENT', 'shards')
    await rejects(counters[3].set('post', 1), 'INVALID_ARGUMENT', 'shards')
    await counters[3].delete('post')
    assert.equal(await counters[1].get('post'), 0)
  })

  test('an add-only total never falls between two reads', async ({ open }) => {
    const [mine, theirs] = [8, 3].map((shards) => open({ flushInterval: 1 }).counter('likes', { shards }))
    let last = 0
    for (let i = 1; i <= 300; i++) {
      mine.incr(1)
      theirs.incr(1)
      const total = await mine.get(1)
      assert.ok(total > last && total <= 2 * i, `${total} after ${last} in round ${i}`)
      last = total
    }
  })

  test('a process with another time zone is told, and its counts go into the stored zone', async ({ open }) => {
    const first = open().counter('visits', { rollup: true, timeZone: 'Asia/Tokyo' })
    await first.incrNow(1)
    const engine = open()
    const second = engine.counter('visits', { rollup: true })
    second.incr(1)
    await engine.flush()
    assert.ok(engine.errors.some(({ message }) => /timeZone: .* Asia\/Tokyo, not UTC/.test(message)))
    await rejects(second.sum(1, aroundNow()), 'INVALID_ARGUMENT', 'Asia/Tokyo')
    const day = (offset) => new Date(Date.now() + offset * 24 * HOUR).toISOString().slice(0, 10)
    assert.equal(await first.sum(1, { from: day(-2), to: day(3) }), 2)
  })
}

function aroundNow() {
  const minute = Math.floor(Date.now() / 60_000) * 60_000
  return { from: minute - 30 * HOUR, to: minute + HOUR }
}
