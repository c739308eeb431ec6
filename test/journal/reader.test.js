import fc from 'fast-check'
import * as assert from 'uvu/assert'
import { systemClock as clock } from '../../dist/base/clock.js'
import { CounterSource } from '../../dist/counter/service/journal-source.js'
import { FrameBuilder } from '../../dist/delivery/journal/frame-builder.js'
import { Corruption, frame } from '../../dist/delivery/journal/frames.js'
import { Recovery } from '../../dist/delivery/journal/recovery.js'
import { CounterKeys, Keyspace } from '../../dist/counter/stores/keys.js'
import { tempDir } from '../support/leftovers.js'
import { suite } from '../support/suite.js'

const test = suite('the reader of logs')
const RUNS = { seed: 1, numRuns: 400 }
const scratch = tempDir()
const space = new Keyspace('', false)
const counters = ['likes', 'views'].map((name, index) => new CounterKeys({ name }, index, space))

const anId = fc.oneof(fc.nat(3), fc.string({ unit: 'binary', minLength: 1, maxLength: 4 }), fc.constant('[\0]'))
const aDelta = fc.oneof(fc.integer(), fc.bigInt({ min: 2n ** 53n, max: 2n ** 60n }))
const aStep = fc.record({
  counter: fc.nat(1),
  id: anId,
  delta: aDelta,
  fate: fc.constantFrom('pending', 'open', 'done'),
})
const someFrames = fc.array(fc.array(aStep, { minLength: 1, maxLength: 3 }), { minLength: 1, maxLength: 5 })

/** What is owed to the store, as sorted lines. */
class Owed {
  #amounts = new Map()

  add(where, counter, id, delta) {
    const key = JSON.stringify([where, counter.definition.name, id])
    this.#amounts.set(key, (this.#amounts.get(key) ?? 0n) + BigInt(delta))
  }

  get lines() {
    return [...this.#amounts].flatMap(([key, amount]) => (amount === 0n ? [] : [`${key} ${amount}`])).sort()
  }
}

/** A log, and for each frame where it ends and what is owed by then. The first frame is the snapshot. */
function write(frames) {
  const [builder, owed, chunks, marks] = [new FrameBuilder(), new Owed(), [], []]
  const finish = () => {
    chunks.push(builder.finish(clock))
    marks.push({ end: Buffer.concat(chunks).length, lines: owed.lines })
  }
  builder.add(['header', { epoch: 0, cluster: false, arena: false }])
  builder.add(['ready'])
  finish()
  let seq = 0
  for (const steps of frames) {
    for (const { counter: index, id, delta, fate } of steps) {
      const counter = counters[index]
      builder.count(counter, 0, 0, id, delta)
      if (fate !== 'pending') {
        const parts = [{ counter, minute: 0, shard: 0, ids: [id], deltas: [delta] }]
        builder.batch({ writer: 'w', partition: 0, after: seq, seq: ++seq, countedBefore: 0, counted: 0, parts })
      }
      if (fate === 'done') builder.add(['acknowledged', 'w', 0, seq])
      else owed.add(fate === 'open' ? seq : fate, counter, id, delta)
    }
    finish()
  }
  return { log: Buffer.concat(chunks), marks }
}

/** What a recovery would send, or 'corrupt'. */
function read(log) {
  const owed = new Owed()
  const file = { size: log.length, read: (at, length) => log.subarray(at, at + length) }
  const builder = {
    count: (counter, _minute, _shard, id, delta) => owed.add('pending', counter, id, delta),
    openBatch: ({ seq, parts: [{ counter, ids, deltas }] }) => owed.add(seq, counter, ids[0], deltas[0]),
  }
  const recovery = new Recovery({ clock, source: new CounterSource(undefined, space) }, scratch)
  try {
    Array.from(recovery.readLog(file, true))
  } catch (error) {
    if (error instanceof Corruption) return 'corrupt'
    throw error
  }
  Array.from(recovery.copyBatches(file, builder))
  Array.from(recovery.copyCounts(builder))
  return owed.lines
}

const upTo = (marks, length) => marks.findLast(({ end }) => end <= length)?.lines ?? 'corrupt'

test('a log cut off anywhere gives its whole frames', () => {
  const property = fc.property(someFrames, (frames) => {
    const { log, marks } = write(frames)
    for (let length = 0; length <= log.length; length++)
      assert.equal(read(log.subarray(0, length)), upTo(marks, length))
  })
  fc.assert(property, { ...RUNS, numRuns: 20 })
})

test('zeros in place of its end are a torn tail', () => {
  const property = fc.property(someFrames, fc.nat(), fc.nat(40), (frames, place, more) => {
    const { log, marks } = write(frames)
    const length = place % (log.length - 1)
    // A single zero at the end of a frame cannot be told from damage.
    fc.pre(!marks.some(({ end }) => end === length + 1))
    const torn = Buffer.concat([log.subarray(0, length)], log.length + more)
    assert.equal(read(torn), upTo(marks, length))
  })
  fc.assert(property, RUNS)
})

test('any one altered byte is corruption', () => {
  const property = fc.property(someFrames, fc.integer({ min: 1, max: 255 }), (frames, bits) => {
    const { log } = write(frames)
    for (let at = 0; at < log.length; at++) {
      log[at] ^= bits
      assert.is(read(log), 'corrupt', `byte ${at} of ${log.length}`)
      log[at] ^= bits
    }
  })
  fc.assert(property, { ...RUNS, numRuns: 20 })
})

test('bytes overwritten, put in or taken out before its last frame are corruption', () => {
  const damage = fc.record({ place: fc.nat(), removed: fc.nat(60), added: fc.uint8Array({ maxLength: 60 }) })
  const property = fc.property(someFrames, damage, (frames, { place, removed, added }) => {
    const { log, marks } = write(frames)
    const lastFrame = marks.at(-2).end
    const start = place % lastFrame
    const damaged = Buffer.concat([log.subarray(0, start), added, log.subarray(Math.min(start + removed, lastFrame))])
    fc.pre(!damaged.equals(log))
    assert.is(read(damaged), 'corrupt')
  })
  fc.assert(property, { ...RUNS, numRuns: 3000 })
})

const MALFORMED = [
  'not JSON',
  '{}',
  '[]',
  '["noon"]',
  ...[
    null,
    ['unheard of'],
    ['constructor'],
    ['counts', [0, 0, 0, ['a', 'b'], [1]]],
    ['counts', [0, 0, 0, ['a'], [0.5]]],
    ['counts', [0, 0, 0, ['a'], ['1e9']]],
    ['counts', [0, 0, 0, [null], [1]]],
    ['counts', [0, 1e300, 0, ['a'], [1]]],
    ['counts', [0, 0, 1, ['a'], [1]]],
    ['counts', [0, 0, -1, ['a'], [1]]],
    ['counts', [9, 0, 0, ['a'], [1]]],
    ['counts', [0, 0, 0, { length: 1e12 }, { length: 1e12 }]],
    ['counter', 2, { name: 'x', keyPattern: 'no star' }],
    ['counter', 2, { name: 'x', shards: 1e9 }],
    ['counter', 2, { name: 'x', windows: ['week'] }],
    ['counter', 2, { name: '\ud800' }],
    ['cells', 1e9, 0, [0, 1]],
    ['cells', 0, 0, [256, 1]],
    ['batch', { writer: 'w', slot: 0, seq: 1, after: 1, countedBefore: 0, counted: 0 }, []],
    ['batch', { writer: 'w' }, []],
    ['event', 0, 'f', 'a', 0, 'many'],
    ['clock', 'late'],
  ].map((entry) => JSON.stringify([0, entry])),
]

test('a frame with a right checksum and a wrong content is corruption', () => {
  const { log } = write([[{ counter: 0, id: 'a', delta: 1, fate: 'pending' }]])
  assert.is(read(Buffer.concat([log, frame('[0,["counts",[0,0,0,["a"],[1]]]]')])).length, 1)
  for (const payload of MALFORMED) assert.is(read(Buffer.concat([log, frame(payload)])), 'corrupt', payload)
})

test.run()
