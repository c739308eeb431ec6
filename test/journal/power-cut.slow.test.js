import * as assert from 'uvu/assert'
import { CORES } from '../support/cores.js'
import { eventually } from '../support/expect.js'
import { random } from '../support/random.js'
import { discardUnsynced, hangSyncs, syncsOf } from './disk.js'
import { editManifest, range, sceneSuite } from './scene.js'

const test = sceneSuite('a power cut')
const PATIENT = { timeoutMs: 60_000 }
// Nothing here is meant to time out, however long a thread takes to start.
test.before.each(({ scene }) => void (scene.options.timeout = '60s'))

/** The arena file stays as it is: after a restart, any mix of its old and new pages may be there. */
async function cutPower(scene, writer) {
  await writer.kill()
  const [journal] = scene.journals()
  discardUnsynced(scene.env.TEST_DISK, journal)
  editManifest(journal, { boot: 'before the cut' })
}

for (const core of CORES) {
  test(`${core}: keeps what was synced, and loses what was not`, async ({ scene }) => {
    const disk = scene.useTestDisk()
    const writer = scene.start(
      `await engine.ready()
       likes.incr('a', 5)
       await meet((await engine.stats()).journal.bytes)
       likes.incr('a', 100)
       await engine.stats()
       await meet('written')`,
      { core },
    )
    const bytes = await writer.message()
    await eventually(
      () => syncsOf(disk).some(({ size }) => size >= bytes) && syncsOf(disk).some(({ named }) => named),
      PATIENT,
    )
    hangSyncs(disk)
    writer.send('go')
    await writer.message()
    await cutPower(scene, writer)
    assert.equal(await scene.recover(), { adopted: 1, lostCounts: 0, errors: [] })
    assert.equal(await scene.totals('a'), [5])
  })

  test(`${core}: a batch that Redis has just applied is not counted again`, async ({ scene }) => {
    const disk = scene.useTestDisk()
    const writer = scene.start(
      `await engine.ready()
       likes.incr('a', 5)
       await meet((await engine.stats()).journal.bytes)
       await engine.flush()
       die()`,
      { core },
    )
    const bytes = await writer.message()
    await eventually(() => syncsOf(disk).some(({ size }) => size >= bytes), PATIENT)
    writer.send('go')
    await writer.exited
    await cutPower(scene, writer)
    await scene.recover()
    assert.equal(await scene.totals('a'), [5])
  })

  test(`${core}: under load and compaction, nothing doubles and nothing flushed is lost`, async ({ scene }) => {
    const chance = random(CORES.indexOf(core))
    for (const round of range(2)) {
      scene.useTestDisk()
      const writer = scene.start(
        // One flush ahead and no more: a writer that kept its own pace would bury a slow machine.
        `await connect()
         for (let id = 0, previous; ; ) {
           for (const end = id + 1000; id < end; id++) likes.incr('${round}:' + id)
           const flush = engine.flush().then(tell.bind(null, id))
           await previous
           previous = flush
         }`,
        { core, maxPendingBytes: 2 ** 24 },
      )
      const enough = 8000 + chance.int(8000)
      const flushed = await writer.message((count) => count >= enough)
      await cutPower(scene, writer)
      assert.equal((await scene.recover()).errors, [])
      const totals = await scene.totals(...range(flushed * 3).map((id) => `${round}:${id}`))
      assert.equal(new Set(totals.slice(0, flushed)), new Set([1]))
      assert.ok(totals.every((total) => total <= 1))
    }
  })

  test(`${core}: journaled events are kept, and share their syncs`, async ({ scene }) => {
    const disk = scene.useTestDisk()
    await scene.server.kill()
    const writer = scene.start(
      `const record = (_, i) => likes.record({ eventId: 'e' + i, id: 'a' }, { allowJournal: true })
       await tell(await Promise.all(Array.from({ length: 500 }, record)))
       die()`,
      { core },
    )
    assert.equal(new Set(await writer.message()), new Set(['journaled']))
    await cutPower(scene, writer)
    assert.ok(syncsOf(disk).length < 100)
    await scene.server.start()
    await scene.recover()
    assert.equal(await scene.totals('a'), [500])
  })
}

test.run()
