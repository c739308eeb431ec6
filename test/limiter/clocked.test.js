// Windows' edges and buckets' refills, on the test engine. store.test.js holds Redis to the same logic.
import assert from 'node:assert/strict'
import { DateTime } from 'luxon'
import { checkRule } from '../../dist/limiter/shared/rule.js'
import { calendarWindow } from '../../dist/limiter/shared/windows.js'
import { random } from '../support/random.js'
import { suite } from '../support/suite.js'
import { allowedOf, engineAt, heat, takeMany } from './scene.js'

const test = suite('a limiter on a clock that the test moves')
const iso = (date) => new Date(date).toISOString().replace(':00.000', '')

test("settling a call that spans a window's edge gives nothing to the new window, but charges an overrun there", async () => {
  for (const hot of [false, true]) {
    const engine = engineAt('2030-01-01T00:00Z')
    const limiter = engine.limiter('a', { limit: 100_000, per: '1m' })
    if (hot) await heat(limiter, 1)
    const [less, more] = await takeMany(limiter, 1, 2, { cost: 10 })
    await engine.advance('1m')
    const used = hot ? await heat(limiter, 1) : allowedOf(await takeMany(limiter, 1, 20))
    await limiter.settle(less, 0)
    await limiter.settle(more, 15)
    await engine.advance('1s')
    assert.equal((await limiter.get(1)).remaining, 100_000 - used - 5)
  }
})

test('a bucket takes back only the units that its refill has not made up for', async () => {
  const engine = engineAt('2030-01-01T00:00Z')
  const limiter = engine.limiter('a', { limit: 1, per: '1s', burst: 100 })
  /** Takes 100, and `more` after a time. Returns what remains once the first is settled. */
  async function remaining(id, { after, more, cost }) {
    const first = await limiter.take(id, { cost: 100 })
    await engine.advance(after)
    await limiter.take(id, { cost: more })
    await limiter.settle(first, cost)
    return (await limiter.get(id)).remaining
  }
  assert.equal(await remaining(1, { after: '100s', more: 100, cost: 0 }), 0)
  assert.equal(await remaining(2, { after: '50s', more: 50, cost: 0 }), 50)
  assert.equal(await remaining(3, { after: '20s', more: 0, cost: 30 }), 90)

  const [, behind] = await takeMany(limiter, 4, 2, { cost: 50 })
  await engine.advance('40s')
  await limiter.settle(behind, 0)
  assert.equal((await limiter.get(4)).remaining, 90)
})

test('an overdrawn bucket pays its debt before it admits more', async () => {
  const engine = engineAt('2030-01-01T00:00Z')
  const limiter = engine.limiter('a', { limit: 1, per: '1s', burst: 10 })
  await limiter.settle(await limiter.take(1), 40)
  assert.equal((await limiter.take(1, { cost: 0 })).retryAfterMs, 30_000)
  await engine.advance('31s')
  assert.equal(allowedOf(await takeMany(limiter, 1, 3)), 1)
})

/** The ends of the next windows, having seen that each admits just one take. */
async function edges(count, start, rule, options) {
  const engine = engineAt(start)
  const limiter = engine.limiter('a', { limit: 1, ...rule })
  const ends = []
  for (let now = Date.parse(start); ends.length < count;) {
    const { allowed, resetAt } = await limiter.take(1, options)
    await engine.advance(resetAt - now - 1)
    assert.deepEqual([allowed, (await limiter.take(1, options)).allowed], [true, false])
    await engine.advance(1)
    ends.push(iso((now = resetAt)))
  }
  return ends
}

test('a week begins on Monday in its zone, also as the clocks change', async () => {
  const ends = await edges(2, '2030-03-20T00:00Z', { resets: 'week', timeZone: 'Europe/Berlin' })
  assert.deepEqual(ends, ['2030-03-24T23:00Z', '2030-03-31T22:00Z'])
})

test("a quota anchored on the 31st turns on a shorter month's last day, and then on the 31st again", async () => {
  const ends = await edges(4, '2032-01-15T00:00Z', { resets: 'month' }, { anchor: '2029-08-31T09:30Z' })
  assert.deepEqual(ends, ['2032-01-31T09:30Z', '2032-02-29T09:30Z', '2032-03-31T09:30Z', '2032-04-30T09:30Z'])
})

test('a daily anchor at a time that the clocks skip or repeat turns once on that day', async () => {
  const rule = { resets: 'day', timeZone: 'America/New_York' }
  const spring = await edges(3, '2030-03-09T00:00Z', rule, { anchor: '2030-01-01T02:30' })
  assert.deepEqual(spring, ['2030-03-09T07:30Z', '2030-03-10T07:30Z', '2030-03-11T06:30Z'])
  const autumn = await edges(3, '2030-11-02T00:00Z', rule, { anchor: new Date('2030-01-01T06:30Z') })
  assert.deepEqual(autumn, ['2030-11-02T05:30Z', '2030-11-03T05:30Z', '2030-11-04T06:30Z'])
})

test('anchored edges are those that luxon finds by adding periods, before the anchor too', () => {
  const chance = random(1)
  const someTime = () => Date.UTC(2024, 0, 1) + Math.floor(chance() * 2e11)
  for (let turn = 0; turn < 300; turn++) {
    const timeZone = chance.pick(['UTC', 'Europe/Berlin', 'America/Santiago', 'Asia/Kathmandu', 'Australia/Lord_Howe'])
    const resets = chance.pick(['minute', 'hour', 'day', 'week', 'month'])
    const [anchor, date] = [someTime(), someTime()]
    const origin = DateTime.fromMillis(anchor, { zone: timeZone })
    const edge = (count) => origin.plus({ [resets]: count }).toMillis()
    let count = Math.floor(DateTime.fromMillis(date, { zone: timeZone }).diff(origin, resets).as(resets)) - 2
    while (edge(count + 1) <= date) count++
    const span = calendarWindow({ rule: checkRule('a', { limit: 1, resets, timeZone }), anchor }, date)
    assert.deepEqual(span, { from: edge(count), to: edge(count + 1) }, `${resets} in ${timeZone} from ${iso(anchor)}`)
  }
})

test('a new anchor holds at once, and keeps the count unless one of its edges has passed', async () => {
  const engine = engineAt('2030-01-10T00:00Z')
  const limiter = engine.limiter('a', { limit: 100_000, resets: 'month' })
  const summary = ({ remaining, resetAt }) => [100_000 - remaining, iso(resetAt)]
  await limiter.take(1, { cost: 5 })
  await engine.advance('10d')
  const used = 5 + (await heat(limiter, 1))
  assert.deepEqual(summary(await limiter.take(1, { anchor: '2029-06-05' })), [used + 1, '2030-02-05T00:00Z'])
  assert.deepEqual(summary(await limiter.get(1)), [used + 1, '2030-02-05T00:00Z'])
  assert.deepEqual(summary(await limiter.take(1, { anchor: '2030-01-20' })), [1, '2030-02-20T00:00Z'])
  assert.deepEqual(summary(await limiter.take(1, { anchor: '2029-06-05' })), [2, '2030-02-05T00:00Z'])
  await limiter.reset(1)
  assert.equal((await limiter.get(1, { anchor: '2029-06-05' })).remaining, 100_000)
})

test.run()
