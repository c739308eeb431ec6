import assert from 'node:assert/strict'
import { Piscina } from 'piscina'
import { openEngine, openThread } from '../cache/fleet.js'
import { writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { defer, suite } from '../support/suite.js'

const test = suite('hotKeys')
const idsOf = async (engine, limit) => (await engine.hotKeys(limit)).map(({ id }) => id)

test('local hits of all threads are added up, and fade', async () => {
  const engine = openEngine()
  const read = async (engine, counts) => {
    for (const [id, count] of Object.entries(counts)) {
      for (let made = 0; made < count; made++) await engine.cache('pages').getOrSet(id, () => 1)
    }
  }
  const thread = await openThread(engine)
  await Promise.all([
    read(engine, { shared: 3000, here: 5000, cold: 2 }),
    thread.run(read, { shared: 3000, there: 4000 }),
  ])
  await eventually(async () => assert.deepEqual(await idsOf(engine, 3), ['shared', 'here', 'there']), {
    timeoutMs: 2000,
  })
  const [{ kind, name, perSecond }] = await engine.hotKeys(1)
  assert.deepEqual([kind, name], ['cache', 'pages'])
  assert.ok(perSecond > 6000 / 5 && perSecond <= 6000, `${perSecond} a second`)
  await eventually(async () => (await engine.hotKeys()).length === 0, { timeoutMs: 8000, intervalMs: 100 })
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
