import assert from 'node:assert/strict'
import { Chain } from '../../dist/delivery/chain.js'
import { ReplayBuffer } from '../../dist/delivery/replay-buffer.js'
import { Deque } from '../../dist/base/deque.js'
import { random } from '../support/random.js'
import { suite } from '../support/suite.js'

const test = suite('many small batches', { timeoutMs: 120_000 })

/** How many items the array methods that shift an array's contents had to pass over. */
function itemsMovedBy(action) {
  let moved = 0
  const originals = ['splice', 'shift', 'unshift', 'indexOf'].map((name) => [name, Array.prototype[name]])
  for (const [name, original] of originals) {
    Reflect.set(Array.prototype, name, function (...args) {
      moved += this.length
      return original.apply(this, args)
    })
  }
  try {
    action()
  } finally {
    for (const [name, original] of originals) Reflect.set(Array.prototype, name, original)
  }
  return moved
}

test('keeping, trimming and replaying 150,000 batches is linear work', () => {
  const BATCHES = 150_000
  const chain = new Chain('writer', 0)
  const keep = new ReplayBuffer(() => ({ chain, suspect: false }))
  const marker = { incarnation: '', seq: 0, counted: 0 }
  chain.reconcile(marker, 0)
  const moved = itemsMovedBy(() => {
    for (let i = 0; i < BATCHES; i++) {
      const batch = chain.append({ parts: [{ shard: 0, ids: [1], deltas: [1] }], since: 0 })
      chain.advance()
      keep.add(batch)
    }
    const kept = chain.kept.length
    const { replayed, lost } = chain.reconcile(marker, 0)
    assert.deepEqual([replayed.length, lost], [kept, BATCHES - kept])
    assert.ok(lost > 0, 'nothing was trimmed')
    while (chain.open.length > 0) chain.advance()
  })
  assert.ok(moved < 20 * BATCHES, `${moved} items were moved`)
})

test('a deque does what an array does', () => {
  const [chance, deque, array] = [random(1), new Deque(), []]
  for (let step = 0; step < 5000; step++) {
    const method = chance.pick(['push', 'unshift', 'pop', 'shift'])
    const [got, wanted] = [deque[method](step), array[method](step)]
    if (method === 'pop' || method === 'shift') assert.equal(got, wanted)
    assert.deepEqual([[...deque], deque.last], [array, array.at(-1)])
  }
})

test.run()
