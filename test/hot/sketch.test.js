import assert from 'node:assert/strict'
import { systemClock } from '../../dist/base/clock.js'
import { HotService } from '../../dist/hot/service/service.js'
import { Tally } from '../../dist/hot/service/sketch.js'
import { random, zipf } from '../support/random.js'
import { suite } from '../support/suite.js'

const test = suite('the hot-key sketch')
const CAPACITY = 4096

function heaviest(tally, limit) {
  const rows = []
  tally.forEach((_, id, count) => rows.push({ id, count }))
  return rows.sort((a, b) => b.count - a.count).slice(0, limit)
}

test('at least 95 of the top 100 among a million Zipf keys are found, in bounded memory', () => {
  const truth = new Uint32Array(1e6)
  const draws = Int32Array.from({ length: 2e6 }, zipf(truth.length))
  for (const id of draws) truth[id]++
  const bar = truth.toSorted().at(-100)
  const streams = {
    'one read at a time': (add) => draws.forEach((id) => add(`key-${id}`, 1)),
    'as the totals of a flush, hottest last': (add) =>
      truth.findLast((count, id) => void (count && add(`key-${id}`, count))),
  }
  for (const [title, feed] of Object.entries(streams)) {
    const tally = new Tally(CAPACITY, random(3))
    feed((id, amount) => {
      tally.add('n', id, amount)
      assert.ok(tally.size <= CAPACITY)
    })
    const rows = heaviest(tally, 100).map(({ id, count }) => ({ count, real: truth[id.slice(4)] }))
    const found = rows.filter(({ real }) => real >= bar).length
    console.log(`${title}: ${found} of 100`)
    assert.ok(found >= 95 && rows.every(({ count, real }) => count <= real))
  }
})

test('a key that turns hot gets in behind a million cold ones, and beside a giant', () => {
  const tally = new Tally(CAPACITY, random(4))
  for (let id = 0; id < 1e6; id++) tally.add(id % 1000 ? 'cold' : 'giant', id % 1000 ? id : 0, id % 1000 ? 1 : 2 ** 40)
  for (let id = 0; id < 100_000; id++) tally.add('late', id % 100 ? id : 'hot', 1)
  assert.deepEqual(
    heaviest(tally, 2).map(({ id }) => id),
    [0, 'hot'],
  )
})

test("a counter's 42 and '42' are one key, and a decrement is activity too", async () => {
  const hot = new HotService(systemClock)
  for (const [id, amount] of [
    [42, 3],
    ['42', -3],
    ['other', 5],
    ['idle', 0],
  ])
    hot.observeCounter('likes', id, amount)
  const key = (id, perSecond) => ({ kind: 'counter', name: 'likes', id, perSecond })
  assert.deepEqual(await hot.top(10), [key('42', 6), key('other', 5)])
})

test('a name with large amounts and many ids pushes out no key of another', () => {
  const tally = new Tally(CAPACITY, random(5))
  for (let id = 0; id < 100_000; id++) {
    tally.add('cents', id, 1e6)
    if (id % 100 === 0) tally.add('requests', 'home', 1)
  }
  assert.equal(tally.countOf('requests', 'home'), 1000)
})

test.run()
