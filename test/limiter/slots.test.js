import assert from 'node:assert/strict'
import { checkRule } from '../../dist/limiter/shared/rule.js'
import { MAX_LEASE, Place, SLOT_COUNT, Slots } from '../../dist/limiter/shared/slots.js'
import { eventually } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'
import { allowedOf, heat, takeMany } from './scene.js'

const test = suite("the slots of a limiter's leases", { timeoutMs: 120_000 })
const RULE = checkRule('a', { limit: 1e12, per: '1h' })
const TERMS = { limit: RULE.limit, until: 100, free: 1e6, room: 1e6, heardAt: 0, date: 0, endsInMs: 100 }

function setUp() {
  const lows = []
  const slots = new Slots(Slots.allocate(), (slot) => lows.push(slot))
  function fill(generation, units, low = 0) {
    const left = slots.shut(3)
    slots.write(new Place(3, generation), TERMS)
    slots.reopen(3, units, low)
    return left
  }
  return {
    slots,
    fill,
    lows,
    take: (place, cost = 1, now = 0) => slots.decide(place, RULE, RULE.limit, cost, true, now),
  }
}

test("a thread that stalls just before its swap cannot spend the next id's units, though they are as many", () => {
  const { fill, take } = setUp()
  const place = new Place(3, 1)
  fill(1, 11)
  take(place)
  const { compareExchange } = Atomics
  Atomics.compareExchange = (...args) => {
    Atomics.compareExchange = compareExchange
    assert.equal(fill(2, 10), 10)
    return compareExchange(...args)
  }
  assert.equal(take(place), undefined)
  assert.equal(fill(3, 0), 10)
})

test('a slot answers nothing while it is shut, or once its time is up', () => {
  const { slots, fill, take } = setUp()
  const place = new Place(3, 1)
  fill(1, 10)
  assert.equal(take(place, 1, 100), undefined)
  assert.equal(take(place, 1, 99).allowed, true)
  assert.equal(slots.shut(3), 9)
  assert.equal(take(place), undefined)
})

test('the cursor wraps without gaining or losing a unit, and one take asks for the next lease', () => {
  const { fill, take, lows } = setUp()
  const place = new Place(3, 1)
  for (let round = 0; round < 10; round++) {
    assert.equal(fill(1, MAX_LEASE, 5), round === 0 ? 0 : 1)
    assert.deepEqual(
      [MAX_LEASE - 5, 2, 2, 2].map((cost) => take(place, cost)?.remaining),
      [1e6 + 5, 1e6 + 3, 1e6 + 1, undefined],
    )
    assert.deepEqual(lows.splice(0), [3])
  }
})

test("with more hot ids than slots all stay exact, and a reused slot is not the old id's", async () => {
  const engine = openEngine()
  const limiter = engine.limiter('a', { limit: 1e6, per: '1h' })
  const used = await heat(limiter, 'old')
  await eventually(async () => (await engine.stats()).limiters.leases === 0)
  await heat(limiter, 'new')
  assert.equal(limiter.takeLocal('old'), undefined)
  assert.equal((await limiter.get('old')).remaining, 1e6 - used)

  const ids = Array.from({ length: SLOT_COUNT + 200 }, (_, id) => id)
  const admitted = await Promise.all(ids.map(async (id) => allowedOf(await takeMany(limiter, id, 40, { limit: 36 }))))
  assert.deepEqual(new Set(admitted), new Set([36]))
  assert.ok((await engine.stats()).limiters.leases <= SLOT_COUNT)
})

test.run()
