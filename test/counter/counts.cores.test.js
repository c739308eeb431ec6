import assert from 'node:assert/strict'
import { systemClock } from '../../dist/base/clock.js'
import { Counts, CountTable } from '../../dist/delivery/count-table.js'
import { bytesOf } from '../../dist/delivery/shared/charges.js'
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

test("an id's counts are found without visiting other counters' groups, and every byte is given back", () => {
  const backlog = { keys: 0, bytes: 0 }
  const table = new CountTable(systemClock, backlog)
  const counters = Array.from({ length: 500 }, (_, index) => ({ index, definition: {} }))
  const addMinute = (minute) => {
    for (const counter of counters) for (const id of ['a', 'b', 'c']) table.add(counter, minute, 0, id, minute, false)
  }
  const takeId = (counter) => {
    const parts = []
    table.takeId(counter, 0, 'b', parts)
    return parts.flatMap(({ deltas }) => deltas)
  }
  addMinute(1)
  assert.deepEqual(takeId(counters[7]), [1])
  addMinute(2)
  const { values } = Map.prototype
  Map.prototype.values = () => assert.fail('it went through all groups')
  try {
    assert.deepEqual([takeId(counters[7]), takeId(counters[8]), takeId(counters[8])], [[2], [1, 2], []])
  } finally {
    Map.prototype.values = values
  }

  // What has been taken stays charged until the store has it, and its set holds on to it meanwhile.
  const before = backlog.bytes
  table.take(1)
  assert.equal(backlog.bytes, before + bytesOf('a'))
  while (!table.empty) table.take(2)
  assert.deepEqual(backlog, { keys: 3000, bytes: 3000 * bytesOf('a') })
})

test.run()
