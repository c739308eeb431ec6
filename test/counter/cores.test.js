// The native core's run of this file compares it with the TypeScript core; both runs compare with plain code.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import { Arena } from '../../dist/counter/shared/arena.js'
import { typeScriptCore } from '../../dist/counter/shared/core.js'
import { IntTable } from '../../dist/base/int-table.js'
import { CELLS_PER_PAGE, COUNT, pageStart } from '../../dist/counter/shared/layout.js'
import { openEngine } from '../support/stores.js'
import { suite } from '../support/suite.js'

const RUNS = { seed: 1, numRuns: 200 }
const PAGES = 4
const int32 = fc.oneof(fc.integer({ min: -40, max: 40 }), fc.integer())
const upTo = (max) => fc.integer({ min: 0, max })
const listOf = (item, maxLength) => fc.array(item, { maxLength, size: 'max' })

const test = suite('the cores agree')

test.before((context) => {
  context.engine = openEngine()
  context.cores = [typeScriptCore, new Arena(context.engine.handle.memory.counter.arena).core]
  assert.equal(context.cores[0] !== context.cores[1], context.engine.core === 'native')
})

test('on the cells of ids', ({ cores }) => {
  const property = fc.property(listOf(int32, 300), listOf(int32, 100), (known, others) => {
    const [table, model] = [new IntTable(), new Map()]
    known.forEach((id, i) => [table, model].forEach((cells) => cells.set(id, i + 1)))
    const ids = Int32Array.from([...others, ...known])
    const expected = ids.map((id) => model.get(id) ?? 0)
    for (const core of cores) {
      const cells = new Int32Array(ids.length).fill(-1)
      assert.equal(core.findCells(table.slots, ids, cells), expected.filter((cell) => cell === 0).length)
      assert.deepEqual(cells, expected)
    }
  })
  fc.assert(property, RUNS)
})

test('on adds, and on where they stop before a total would wrap', ({ cores }) => {
  const totals = fc.array(int32, { minLength: 8, maxLength: 8 })
  const property = fc.property(totals, listOf(fc.tuple(upTo(7), int32), 80), fc.option(int32), (start, adds, only) => {
    const cells = Int32Array.from(adds, ([cell]) => cell)
    const deltas = only === null ? Int32Array.from(adds, ([, delta]) => delta) : Int32Array.of(only)
    const expected = [...start]
    const stop = adds.findIndex(([cell, delta]) => {
      const total = expected[cell] + (only ?? delta)
      if (total < -(2 ** 31) || total >= 2 ** 31) return true
      expected[cell] = total
      return false
    })
    for (const core of cores) {
      const words = Int32Array.from(start)
      assert.equal(core.addToCells(words, cells, deltas), stop < 0 ? adds.length : stop)
      assert.deepEqual([...words], expected)
    }
  })
  fc.assert(property, RUNS)
})

test('on which published cells have changed', ({ cores }) => {
  const page = fc.record({
    count: upTo(CELLS_PER_PAGE),
    touched: fc.uniqueArray(upTo(CELLS_PER_PAGE - 1), { size: 'medium' }),
  })
  const contents = fc.array(page, { minLength: PAGES, maxLength: PAGES })
  const property = fc.property(contents, fc.uniqueArray(upTo(PAGES - 1)), upTo(31), (all, listed, bit) => {
    const [words, seen] = [new Int32Array(pageStart(PAGES)), new Int32Array(PAGES * CELLS_PER_PAGE)]
    all.forEach(({ count, touched }, page) => {
      words[pageStart(page) + COUNT] = count
      for (let i = 0; i < CELLS_PER_PAGE; i++) words[pageStart(page) + i] = seen[page * CELLS_PER_PAGE + i] = i - page
      for (const i of touched) words[pageStart(page) + i] ^= 1 << bit
    })
    const expected = listed.flatMap((page) => {
      const published = all[page].touched.filter((i) => i < all[page].count)
      return published.sort((a, b) => a - b).map((i) => page * CELLS_PER_PAGE + i)
    })
    for (const core of cores) {
      const changed = new Int32Array(seen.length)
      assert.deepEqual(
        [...changed.subarray(0, core.findChanged(words, seen, Int32Array.from(listed), changed))],
        expected,
      )
    }
  })
  fc.assert(property, RUNS)
})

test('on the totals after bulk adds of every size and width', async ({ engine }) => {
  const id = fc.oneof(upTo(50), fc.constantFrom(-1, 2 ** 31 - 1, -(2 ** 31), 16_384))
  const amount = fc.oneof(
    { arbitrary: upTo(9), weight: 200 },
    { arbitrary: fc.integer(), weight: 20 },
    fc.constant(2 ** 40),
  )
  let counters = 0
  const property = fc.asyncProperty(listOf(listOf(fc.tuple(id, amount), 600), 3), async (calls) => {
    const [counter, model] = [engine.counter(`c${counters++}`), new Map()]
    for (const adds of calls) {
      counter.incrMany(
        Int32Array.from(adds, ([id]) => id),
        adds.map(([, by]) => by),
      )
      for (const [id, by] of adds) model.set(id, (model.get(id) ?? 0) + by)
    }
    assert.deepEqual(await counter.getMany([...model.keys()]), [...model.values()])
  })
  await fc.assert(property, { ...RUNS, numRuns: 40 })
})

test.run()
