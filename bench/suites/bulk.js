// incrMany on each core, over ids that the thread has counted before, in random order.
import assert from 'node:assert/strict'
import { createEngine } from '../../dist/index.js'
import { random } from '../../test/support/random.js'

const SIZES = { '1,000': 1000, '10,000': 10_000, '100,000': 100_000, '1M': 1_000_000 }

const bulk =
  (core, size) =>
  async ({ time }) => {
    const next = random(1)
    const ids = Int32Array.from(
      { length: size },
      (_, i) => Math.imul(i + 1, 0x2c1b3c6d) ^ (Math.imul(i + 1, 0x2c1b3c6d) >>> 15),
    )
    const engine = createEngine({ core, flushInterval: '1h' })
    const likes = engine.counter('likes')
    likes.incrMany(ids)
    await engine.flush()
    ids.forEach((id, i) => {
      const other = next.int(i + 1)
      ;[ids[i], ids[other]] = [ids[other], id]
    })
    const repeats = Math.ceil(100_000 / size)
    function loop() {
      for (let i = 0; i < repeats; i++) likes.incrMany(ids)
    }
    async function verify(ops) {
      const sample = Array.from(ids.subarray(0, 1000))
      assert.deepEqual(await likes.getMany(sample), Array(1000).fill(1 + ops / size))
    }
    return time(loop, { ops: size * repeats, verify })
  }

export const cases = Object.fromEntries(
  Object.entries(SIZES).flatMap(([name, size]) =>
    ['native', 'ts'].map((core) => [`${core}, ${name} ids`, bulk(core, size)]),
  ),
)

export const targets = Object.keys(SIZES).map((name) => ({
  case: `native, ${name} ids`,
  versus: `ts, ${name} ids`,
  atLeast: name === '1M' ? 2 : 1,
}))
