import * as assert from 'uvu/assert'
import { CORES } from '../support/cores.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { defer } from '../support/suite.js'
import { sceneSuite } from './scene.js'

const test = sceneSuite('record with allowJournal')
const record = (eventId, by) =>
  `await likes.record({ eventId: '${eventId}', id: 'a', by: ${by} }, { allowJournal: true })`
const MAY_JOURNAL = { allowJournal: true }

test('it needs a journal', async ({ scene }) => {
  const likes = scene.open({ journalDir: undefined }).counter('likes')
  await rejects(likes.record({ eventId: 'e', id: 'a' }, MAY_JOURNAL), 'INVALID_ARGUMENT', 'journalDir')
})

test('events are journaled only while Redis is away, and counted and ranked once it is back', async ({ scene }) => {
  const engine = scene.open({ timeout: 1000 })
  const likes = engine.counter('likes', { leaderboard: true })
  await eventually(() => engine.ready())
  assert.is(await likes.record({ eventId: 'before', id: 'a' }, MAY_JOURNAL), 'counted')
  await scene.server.kill()
  for (const eventId of ['before', 'during', 'during']) {
    assert.is(await likes.record({ eventId, id: 'a' }, MAY_JOURNAL), 'journaled')
  }
  await rejects(likes.record({ eventId: 'refused', id: 'a' }), 'STORE_UNAVAILABLE')
  await scene.server.start()
  await eventually(() => engine.flush())
  assert.equal(await scene.totals('a'), [2])
  assert.equal(await likes.top(1), [{ id: 'a', count: 2 }])
  await engine.close()
  assert.equal(scene.journals(), [])
})

test('journaled events count against maxPendingBytes', async ({ scene }) => {
  await scene.server.kill()
  const engine = scene.open({ maxPendingBytes: 64 * 1024 })
  let accepted = 0
  const fill = async () => {
    for (; accepted < 1000; accepted++)
      await engine.counter('likes').record({ eventId: `${accepted}`, id: 1 }, MAY_JOURNAL)
  }
  await rejects(fill, 'FULL')
  await scene.server.start()
  await eventually(() => engine.flush())
  assert.equal(await scene.totals(1), [accepted])
})

for (const core of CORES) {
  test(`${core}: a dead process's events are deduplicated against Redis and each other`, async ({ scene }) => {
    const engine = scene.open({ journalDir: undefined })
    await engine.counter('likes').record({ eventId: 'known', id: 'a' })
    await engine.close()
    const proxy = await startProxy(scene.server)
    defer(() => proxy.stop())
    scene.options.redis = proxy.url
    await proxy.stop()
    await scene.crash(`${record('known', 1)}; ${record('twice', 10)}`, { core })
    await scene.crash(`${record('twice', 10)}; ${record('once', 100)}; die()`, { core })
    await proxy.start()
    assert.equal(await scene.recover(), { adopted: 2, lostCounts: 0, errors: [] })
    assert.equal(await scene.totals('a'), [111])
  })
}

test('an event that Redis counted without answering is journaled, and not counted again', async ({ scene }) => {
  // After an `incr` the service thread makes the call, and it sends nothing before it has read its receipt.
  const warmUp = `await connect(); likes.incr('warm'); while (!(await likes.incrNow('warm').catch(() => 0)));`
  const writer = scene.start(`${warmUp}; await meet('ready'); await tell(${record('e', 5)}); die()`, {
    timeout: 1000,
  })
  await writer.message()
  scene.server.freeze()
  writer.send('go')
  assert.is(await writer.message(), 'journaled')
  await writer.exited
  scene.server.thaw()
  await eventually(async () => (await scene.totals('a'))[0] === 5)
  assert.is((await scene.recover()).adopted, 1)
  assert.equal(await scene.totals('a'), [5])
})

test.run()
