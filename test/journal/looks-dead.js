// An owner that is alive, though its socket says otherwise. These tests run on each store that a journal can have.
import assert from 'node:assert/strict'
import { cpSync, readdirSync, rmSync } from 'node:fs'
import { basename, join } from 'node:path'
import { eventually } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { range } from './scene.js'

export const PATIENCE = { timeoutMs: 60_000 }
const IDS = range(20)

/** Starts an owner that has sent 1 for each id and holds 1,000 more. `ask` has it run code, and resolves to the result. */
export async function startOwner(scene, counter = {}) {
  const child = scene.start(
    `const posts = engine.counter('posts', ${JSON.stringify(counter)})
     const add = (by) => posts.incrMany(${JSON.stringify(IDS)}, by)
     const losses = []
     engine.on('error', ({ code, counts }) => code === 'COUNTS_LOST' && losses.push(counts))
     add(1)
     await engine.flush()
     add(1000)
     await engine.stats()
     for (let result; ; ) result = await eval('(async () => {' + (await meet({ result })) + '})()')`,
    { timeout: '60s' },
  )
  await child.message()
  const ask = async (code) => (child.send(code), (await child.message()).result)
  return Object.assign(child, { ask })
}

export function deleteSockets({ dir }) {
  for (const name of readdirSync(dir)) if (name.endsWith('.sock')) rmSync(join(dir, name), { force: true })
}

/** Returns a folder in which the owner looks dead, and cannot see what becomes of its journal. */
export function copyJournal(scene) {
  const [[journal], journalDir] = [scene.journals(), tempDir()]
  cpSync(journal, join(journalDir, basename(journal)), { recursive: true, filter: (path) => !path.endsWith('arena') })
  return journalDir
}

export async function assertTotals(scene, expected, counter = {}) {
  const engine = scene.open({ journalDir: undefined, timeout: '60s' })
  assert.deepEqual(new Set(await engine.counter('posts', counter).getMany(IDS)), new Set([expected]))
  await engine.close()
}

/** `sceneOf` takes a test's context. */
export function testLookingDead(test, sceneOf, counter = {}) {
  async function assertGoesOn(scene, owner) {
    await owner.ask('await engine.flush()')
    await assertTotals(scene, 1001, counter)
    const losses = await owner.ask('return losses')
    assert.equal(losses.length, 1)
    assert.deepEqual(
      losses[0].toSorted((a, b) => a.id - b.id),
      IDS.map((id) => ({ kind: 'counter', name: 'posts', id: String(id), amount: 1000 })),
    )

    await owner.ask('add(10); await engine.flush()')
    await assertTotals(scene, 1011, counter)
    await eventually(async () => (await owner.ask('return (await engine.stats()).journal.mode')) === 'log', PATIENCE)
    await owner.ask('add(100); await engine.stats()')
    await owner.kill()
    assert.deepEqual(await scene.recover({ timeout: '60s' }), { adopted: 1, lostCounts: 0, errors: [] })
    await assertTotals(scene, 1111, counter)
  }

  test('a paused owner whose socket was deleted counts nothing twice, and goes on with a new journal', async (context) => {
    const scene = await sceneOf(context)
    const owner = await startOwner(scene, counter)
    owner.signal('SIGSTOP')
    // Until the signal has arrived, the owner may put its socket back.
    const adopt = async () => (deleteSockets(scene), (await scene.recover({ timeout: '60s' })).adopted === 1)
    await eventually(adopt, PATIENCE)
    owner.signal('SIGCONT')
    await assertGoesOn(scene, owner)
  })

  test('an owner that cannot see the adoption, as on another host, is shut out by the store', async (context) => {
    const scene = await sceneOf(context)
    const owner = await startOwner(scene, counter)
    const journalDir = copyJournal(scene)
    assert.equal((await scene.recover({ journalDir, timeout: '60s' })).adopted, 1)
    await assertGoesOn(scene, owner)
  })
}
