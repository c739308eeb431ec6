// What a journal adds to a flush, and how long it takes to recover one. Its cost per add is in the incr suite.
import assert from 'node:assert/strict'
import { createEngine } from '../../dist/index.js'
import { startSource } from '../../test/support/child.js'
import { tempDir } from '../../test/support/leftovers.js'
import { medianOf, sumOfKeys } from './flush/measure.js'

const MILLION = 1_000_000

async function rateOf(count, work) {
  const started = performance.now()
  await work()
  return { perSecond: (count * 1000) / (performance.now() - started) }
}

const flush =
  (count, rounds, journal) =>
  async ({ redis }) => {
    const engine = createEngine({ redis: redis.url, flushInterval: '1h', ...(journal && { journalDir: tempDir() }) })
    await engine.ready()
    const likes = engine.counter('likes')
    const figures = await medianOf(rounds, (round) =>
      rateOf(count, () => {
        for (let id = round * count; id < (round + 1) * count; id++) likes.incr(id)
        return engine.flush()
      }),
    )
    await engine.close()
    assert.equal(await sumOfKeys([redis], 'likes:*'), count * rounds)
    return figures
  }

async function recover({ redis }) {
  const options = { redis: redis.url, flushInterval: '1h', maxPendingBytes: 2 ** 29, journalDir: tempDir() }
  await startSource(`
    import { createEngine } from 'hotlane'
    const engine = createEngine(${JSON.stringify(options)})
    const likes = engine.counter('likes')
    for (let id = 0; id < ${MILLION}; id++) likes.incr(id)
    await engine.stats()
    process.kill(process.pid, 'SIGKILL')`).exited
  assert.equal(await sumOfKeys([redis], 'likes:*'), 0)
  const figures = await rateOf(MILLION, async () => {
    const engine = createEngine(options)
    await engine.ready()
    await engine.flush()
    await engine.close()
  })
  assert.equal(await sumOfKeys([redis], 'likes:*'), MILLION)
  return figures
}

export const cases = {
  'flush 100,000 ids': flush(100_000, 8, false),
  'flush 100,000 ids with a journal': flush(100_000, 8, true),
  'flush 1M ids': flush(MILLION, 1, false),
  'recover 1M ids': recover,
}

export const targets = [
  { case: 'flush 100,000 ids', versus: 'flush 100,000 ids with a journal', atMost: 1.5 },
  { case: 'flush 1M ids', versus: 'recover 1M ids', atMost: 2 },
]
