import assert from 'node:assert/strict'
import { Piscina } from 'piscina'
import { openEngine, openThread } from '../cache/fleet.js'
import { writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { defer, suite } from '../support/suite.js'

const test = suite('hotKeys')
const idsOf = async (engine, limit) => (await engine.hotKeys(limit)).map(({ id }) => id)

test('the counts and local hits of all threads are ranked together, and fade', async () => {
  const engine = openEngine()
  const use = async (engine, reads, counts) => {
    for (const [id, times] of Object.entries(reads)) {
      for (let made = 0; made < times; made++) await engine.cache('pages').getOrSet(id, () => 1)
    }
    for (const [id, times] of Object.entries(counts)) {
      for (let made = 0; made < times; made++) engine.counter('likes').incr(id)
    }
  }
  const thread = await openThread(engine)
  await Promise.all([
    use(engine, { shared: 3000, here: 5000, cold: 2 }, { shared: 30_000, here: 50_000, cold: 20 }),
    thread.run(use, { shared: 3000, there: 4000 }, { shared: 30_000, there: 40_000 }),
  ])
  const expected = ['counter likes', 'cache pages'].flatMap((of) =>
    ['shared', 'here', 'there'].map((id) => `${of} ${id}`),
  )
  const ranking = async () => (await engine.hotKeys(6)).map(({ kind, name, id }) => `${kind} ${name} ${id}`)
  await eventually(async () => assert.deepEqual(await ranking(), expected))
  const [counted, , , read] = (await engine.hotKeys()).map(({ perSecond }) => perSecond)
  assert.ok(counted > 60_000 / 5 && counted <= 60_000 && read > 6000 / 5 && read <= 6000, `${counted} and ${read}`)

  // The old keys leave while a much cooler one stays.
  await eventually(
    async () => {
      engine.counter('likes').incr('steady')
      assert.deepEqual(await idsOf(engine), ['steady'])
    },
    { timeoutMs: 20_000, intervalMs: 100 },
  )
})

test('every way of counting shows at once', async () => {
  const engine = openEngine()
  const likes = engine.counter('likes')
  await likes.incrNow('incrNow', 6)
  await likes.tryIncr('tryIncr', -5, { min: -10 })
  await likes.record({ eventId: 'e', id: 'record', by: 4 })
  likes.incrMany([7, 7, 7])
  likes.bind('bind').incr(2)
  likes.incr('incr')
  assert.deepEqual(await idsOf(engine), ['incrNow', 'tryIncr', 'record', '7', 'bind', 'incr'])
})

test('a burst shows although its piscina worker is parked at once', async () => {
  const engine = openEngine()
  const filename = writeModule(`
    import { attachEngine } from 'hotlane'
    const cache = attachEngine().cache('pages')
    export default async () => {
      await cache.set('burst', 1)
      for (let read = 0; read < 10_000; read++) cache.peek('burst')
    }`)
  const pool = new Piscina({ filename, minThreads: 1, maxThreads: 1 })
  defer(() => pool.destroy())
  await pool.run()
  await eventually(async () => (await engine.stats()).cache.localHits >= 10_000 / 3)
  assert.deepEqual(await idsOf(engine), ['burst'])
})

test('a bad limit is refused', async () => {
  const engine = openEngine()
  for (const limit of [0, 1.5, '3', 1001]) await rejects(engine.hotKeys(limit), 'INVALID_ARGUMENT', 'limit')
})

test.run()
