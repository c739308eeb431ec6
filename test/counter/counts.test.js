import assert from 'node:assert/strict'
import { Counts } from '../../dist/counter/outbox/counts.js'
import { random } from '../support/random.js'
import { suite } from '../support/suite.js'

const test = suite('pending counts')

test('they behave as a Map does, below and above the size at which they are indexed', () => {
  for (let seed = 1; seed <= 60; seed++) {
    const next = random(seed)
    const [counts, model] = [new Counts(), new Map()]
    const spread = next.pick([5, 40, 300])
    for (let step = 0; step < 1500; step++) {
      const [number, choice] = [next.int(spread) - 2, next()]
      const id = next() < 0.5 ? number : `id ${number}`
      // Phases of growth alternate with phases of removal, which make it compact itself.
      if (choice < (step % 500 < 250 ? 0.9 : 0.2)) {
        const delta = next.int(5) - 2
        assert.equal(counts.merge(id, delta), model.has(id))
        if (!model.has(id)) counts.append(id, delta)
        model.set(id, (model.get(id) ?? 0) + delta)
      } else if (choice > 0.98) {
        const [limit, taken] = [next.int(10), []]
        const count = counts.shift(limit, (...entry) => taken.push(entry))
        assert.deepEqual([taken, count], [[...model].slice(0, limit), taken.length])
        for (const [gone] of taken) model.delete(gone)
      } else if (model.has(id)) {
        assert.equal(counts.remove(id), model.get(id))
        model.delete(id)
      }
      assert.ok(counts.get(id) === model.get(id) && counts.size === model.size, `seed ${seed}, step ${step}`)
    }
    assert.deepEqual([...counts], [...model])
  }
})

test.run()
