import { statSync } from 'node:fs'
import { join } from 'node:path'
import * as assert from 'uvu/assert'
import { CORES } from '../support/cores.js'
import { eventually } from '../support/expect.js'
import { range, sceneSuite } from './scene.js'

const test = sceneSuite('compaction')
const SMALL_BYTES = 300_000
const logBytes = (scene) => statSync(join(scene.journals()[0], 'log')).size

for (const core of CORES) {
  test(`${core}: the log shrinks once its counts are in Redis`, async ({ scene }) => {
    const engine = scene.open({ core })
    for (const _ of range(100)) {
      engine.counter('likes').incrMany(range(1000))
      await engine.flush()
    }
    await eventually(() => logBytes(scene) < SMALL_BYTES)
    await eventually(async () => (await engine.stats()).journal.bytes === logBytes(scene))
  })

  test(`${core}: in an outage it follows the keys, and keeps counts, batches and events`, async ({ scene }) => {
    const writer = scene.start(
      `await connect()
       await meet('ready')
       likes.incr('sent', 3)
       await engine.flush().catch(() => {})
       await likes.record({ eventId: 'e', id: 'event' }, { allowJournal: true })
       for (let round = 0; round < 200; round++) {
         likes.incrMany(${JSON.stringify(range(1000))})
         await engine.stats()
       }
       await meet('counted')`,
      { core, timeout: 1000 },
    )
    await writer.message()
    scene.server.freeze()
    writer.send('go')
    await writer.message()
    await eventually(() => logBytes(scene) < SMALL_BYTES)
    await writer.kill()
    scene.server.thaw()
    await scene.recover()
    assert.equal(await scene.totals('sent', 'event'), [3, 1])
    assert.equal(new Set(await scene.totals(...range(1000))), new Set([200]))
  })
}

test.run()
