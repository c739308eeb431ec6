import assert from 'node:assert/strict'
import { readdirSync, rmSync } from 'node:fs'
import { eventually } from '../support/expect.js'
import { assertTotals, deleteSockets, PATIENCE, startOwner, testLookingDead } from './looks-dead.js'
import { sceneSuite } from './scene.js'

const test = sceneSuite('an owner that looks dead')

testLookingDead(test, ({ scene }) => scene)

test('an owner puts its socket back', async ({ scene }) => {
  const owner = await startOwner(scene)
  deleteSockets(scene)
  await eventually(() => readdirSync(scene.dir).some((name) => name.endsWith('.sock')), PATIENCE)
  assert.equal((await scene.recover({ timeout: '60s' })).adopted, 0)
  assert.deepEqual(await owner.ask('await engine.close(); return errors'), [])
  await assertTotals(scene, 1001)
})

test('an owner whose whole folder is deleted loses nothing, and keeps a journal again', async ({ scene }) => {
  const owner = await startOwner(scene)
  // The owner may be making the folder again while it is being deleted.
  await eventually(() => rmSync(scene.dir, { recursive: true, force: true }), PATIENCE)
  const hasRecovered = `return errors.length > 0 && (await engine.stats()).journal.mode === 'log'`
  await eventually(() => owner.ask(hasRecovered), PATIENCE)
  assert.deepEqual(await owner.ask('add(10); await engine.stats(); return losses'), [])
  await owner.kill()
  await scene.recover({ timeout: '60s' })
  await assertTotals(scene, 1011)
})

test.run()
