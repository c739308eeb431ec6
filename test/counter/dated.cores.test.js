// incrAt, and the third argument that incr does not have.
import assert from 'node:assert/strict'
import { createTestEngine } from '../../dist/testing.js'
import { throws } from '../support/expect.js'
import { onEachStore, openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const [MINUTE_MS, HOUR_MS, DAY_MS] = [60_000, 3_600_000, 86_400_000]
const FOR_EVER = { minute: Infinity, hour: Infinity }
const countsOf = (points) => points.map(({ count }) => count)

onEachStore(
  'incrAt',
  (test) => {
    test('it counts into the total, and into the history of its own time, pending or stored', async ({ open }) => {
      const engine = open()
      const views = engine.counter('views', { rollup: FOR_EVER, timeZone: 'Europe/Berlin' })
      views.incrAt('2024-03-01T23:59:59.999', 7)
      views.incrAt(new Date('2024-03-01T23:00:00Z'), '7', 2)
      views.incrAt(Date.parse('2024-03-01T23:01:30Z'), 7n, 2 ** 40)
      for (let i = 0; i < 3; i++) views.incrAt('2024-03-02T00:02', 7, 2 ** 30)
      views.incrAt('2024-03-02T00:02', { toHexString: () => 'été' }, -5)
      views.incr(7, 100)
      const range = { from: '2024-03-01T23:59', to: '2024-03-02T00:03', step: 'minute' }
      for (const _ of ['pending', 'stored']) {
        assert.deepEqual(countsOf(await views.series(7, range)), [1, 2, 2 ** 40, 3 * 2 ** 30])
        assert.deepEqual(countsOf(await views.series('été', range)), [0, 0, 0, -5])
        assert.equal(await views.sum(7, { from: '2024-03-01', to: '2024-03-02' }), 1)
        assert.equal(await views.sum(7, { last: '1h' }), 100)
        assert.equal(await views.get(7), 103 + 2 ** 40 + 3 * 2 ** 30)
        await engine.flush()
      }
    })

    test('it counts into the boards of its own time, and past their retention into the rest', async ({ open }) => {
      const votes = open().counter('votes', { rollup: true, leaderboard: { windows: ['hour', 'day'] } })
      const at = Date.now() - 30 * HOUR_MS
      votes.incrAt(at, 'then', 3)
      votes.incrAt(at - 400 * DAY_MS, 'ancient', 9)
      votes.incr('now')
      for (const window of ['hour', 'day'])
        assert.deepEqual(await votes.top(5, { window, at }), [{ id: 'then', count: 3 }])
      assert.deepEqual(countsOf(await votes.top(5)), [9, 3, 1])
      assert.equal(await votes.sum('ancient', { last: '500d' }), 9)
    })
  },
  ['memory', 'redis'],
)

const test = suite('the input of incr and incrAt')

test('a bad time, id or amount is named, and counts nothing', async () => {
  const engine = openEngine()
  const views = engine.counter('views', { leaderboard: { windows: ['minute'] } })
  const now = Date.now()
  views.incrAt(now, 1)
  for (const at of [undefined, null, NaN, -1, '', '01/02/2024', new Date(NaN)])
    throws(() => views.incrAt(at, 1), 'INVALID_ARGUMENT', /^at: /)
  throws(() => views.incrAt(now + HOUR_MS, 1), 'INVALID_ARGUMENT', '10 minutes ahead')
  throws(() => views.incrAt(now), 'INVALID_ARGUMENT', /^id: /)
  for (const by of [0.5, '1', null, NaN, 2 ** 53]) throws(() => views.incrAt(now, 1, by), 'INVALID_ARGUMENT', /^by: /)
  assert.equal(await views.get(1), 1)
  await engine.close()
  throws(() => views.incrAt(now, 1), 'CLOSED')
})

test('with each add in another minute it throws FULL, and keeps every add that returned', async () => {
  const engine = openEngine({ maxPendingBytes: 2 ** 16 })
  const views = engine.counter('views', { rollup: FOR_EVER })
  let added = 0
  throws(() => {
    for (; added < 10_000_000; added++) views.incrAt(added * MINUTE_MS, 'home')
  }, 'FULL')
  assert.equal(await views.get('home'), added)
})

test('incr refuses a third argument, and so the index that forEach would pass as the amount', async () => {
  const testEngine = createTestEngine()
  defer(() => testEngine.close())
  for (const engine of [openEngine(), testEngine]) {
    const views = engine.counter('views')
    throws(() => views.incr('a', 1, { at: new Date() }), 'INVALID_ARGUMENT', 'incrAt(at, id, by)')
    throws(() => ['a', 'b'].forEach(views.incr), 'INVALID_ARGUMENT', 'incrMany(ids)')
    views.incr('a', 1, undefined)
    assert.deepEqual(await views.getMany(['a', 'b']), [1, 0])
  }
})

test("in a test engine, the expiry runs from the test's present", async () => {
  const { now } = Date
  defer(() => (Date.now = now))
  let date = now()
  Date.now = () => date
  const engine = createTestEngine()
  defer(() => engine.close())
  const views = engine.counter('views', { expireAfter: '1h', rollup: true })
  await engine.ready()
  const at = new Date(date)
  date += 2 * HOUR_MS
  views.incrAt(at, 'a', 4)
  at.setTime(0)
  assert.deepEqual(
    [await views.get('a'), await views.sum('a', { last: '1h' }), await views.sum('a', { last: '3h' })],
    [4, 0, 4],
  )
})

test.run()
