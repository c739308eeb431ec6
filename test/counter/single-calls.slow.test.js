// An awaited call drains only its own id, through an index of the cells that pages enter and leave.
import assert from 'node:assert/strict'
import { random } from '../support/random.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'

const test = suite('single calls', { timeoutMs: 120_000 })

for (const seed of [1, 2, 3]) {
  test(`each sees all earlier counts of its id, while floods of other ids come and go, seed ${seed}`, async () => {
    const chance = random(seed)
    const engine = await openEngine({ flushInterval: '1m' })
    const counters = ['likes', 'views'].map((name) => ({ counter: engine.counter(name), totals: new Map() }))
    const anyId = (range) => chance.pick([(n) => n, String, (n) => `post-${n}`])(chance.int(range))
    const count = ({ counter, totals }, id) => {
      counter.incr(id)
      totals.set(String(id), (totals.get(String(id)) ?? 0) + 1)
      return id
    }
    for (let round = 0; round < 60; round++) {
      // From none to more than the index takes at once.
      const flood = Array.from({ length: chance.pick([1, 50, 5000]) }, () => chance.pick(counters))
      const counted = flood.map((each) => [each, count(each, anyId(20_000))])
      const calls = Array.from({ length: 5 }, async () => {
        const [{ counter, totals }, id] = chance.pick(counted)
        const expected = totals.get(String(id))
        assert.equal(await (chance() < 0.5 ? counter.get(id) : counter.incrNow(id, 0)), expected)
      })
      await Promise.all(calls)
      if (chance() < 0.3) await engine.flush()
    }
    for (const { counter, totals } of counters) {
      const ids = [...totals.keys()].slice(0, 5000)
      assert.deepEqual(
        await counter.getMany(ids),
        ids.map((id) => totals.get(id)),
      )
    }
  })
}

test.run()
