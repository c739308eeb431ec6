// Journals that cannot be finished, for a reason of their own.
import { appendFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import * as assert from 'uvu/assert'
import { frame } from '../../dist/delivery/journal/frames.js'
import { writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { defer } from '../support/suite.js'
import { codesOf, range, sceneSuite } from './scene.js'

const test = sceneSuite('a journal that cannot be finished')
const ADOPT = 'await connect(); await engine.flush(); await engine.close(); await tell(errors)'
const append = (journal, ...entries) =>
  appendFileSync(join(journal, 'log'), frame(JSON.stringify([Date.now(), ...entries])))

/** From now on, the service thread of a process with SABOTAGE set runs `deed` as it merges the id 'poison', parked or not. */
function sabotage(scene, deed) {
  const { host, port } = scene.server
  const module = writeModule(`
    const { set } = Map.prototype
    if (process.env.SABOTAGE) Map.prototype.set = function (key, value) {
      if (typeof key === 'string' && /^0 [0-9]+ -?[0-9] poison$/.test(key)) { ${deed} }
      return set.call(this, key, value)
    }
    export default () => ({ options: ${JSON.stringify({ host, port })} })`)
  scene.options.redis = { module }
}

test('one that kills its adopters is set aside after six of them', async ({ scene }) => {
  sabotage(scene, `process.kill(process.pid, 'SIGKILL')`)
  await scene.crash(`likes.incr('poison')`)
  scene.env = { SABOTAGE: '1' }
  for (const _ of range(6)) assert.is((await scene.start(ADOPT).exited).signal, 'SIGKILL')
  const errors = await scene.start(ADOPT).message()
  assert.equal(
    [codesOf(errors), scene.journals().map((path) => basename(path).split('.')[1])],
    [['JOURNAL_FAILED'], ['fatal']],
  )
  assert.match(errors[0].message, '6 engines in a row died')
})

test('a bug in recovery is reported with its stack, unasked, and the journal stays', async ({ scene }) => {
  sabotage(scene, `throw new TypeError('a planted bug')`)
  await scene.crash(`likes.incr('poison', 5)`)
  scene.env = { SABOTAGE: '1' }
  const adopter = scene.start(`engine.on('error', ({ cause }) => tell(cause?.stack)); await hear()`)
  assert.match(await adopter.message(), /TypeError: a planted bug[^]*#readFrame /)
  await adopter.kill()
  scene.env = {}
  assert.equal([await scene.start(ADOPT).message(), await scene.totals('poison')], [[], [5]])
})

test('one with a frame too large for the heap waits for a larger heap', async ({ scene }) => {
  await scene.crash(`likes.incr('a', 5)`)
  append(scene.journals()[0], ['counts', [0, 0, 0, Array(15_000).fill('x'.repeat(1000)), Array(15_000).fill(1)]])
  scene.env = { NODE_OPTIONS: '--max-old-space-size=32 --max-semi-space-size=2' }
  const errors = await scene.start(ADOPT).message()
  assert.equal([codesOf(errors), await scene.totals('a')], [['JOURNAL_FAILED'], [0]])
  assert.match(errors[0].message, 'too large for this heap')
  await scene.recover()
  assert.equal(await scene.totals('a', 'x'.repeat(1000)), [5, 15_000])
})

test('one with a refused key waits on disk, holds up no other, and is exact once the right is granted', async ({
  scene,
}) => {
  const { client, address } = scene.server
  await client.acl('SETUSER', 'narrow', 'reset', 'on', '>secret', '+@all', '&*', '~hl:*', '~likes:open*')
  defer(() => client.acl('DELUSER', 'narrow'))
  const writers = [['closed', 'open-0'], ['open-1'], ['open-2']].map((ids) =>
    scene.start(`likes.incrMany(${JSON.stringify(ids)}, 5); await engine.stats(); await meet('counted')`),
  )
  await Promise.all(writers.map((writer) => writer.message()))
  for (const writer of writers) writer.signal('SIGSTOP')
  await Promise.all(writers.map((writer) => writer.kill()))
  const engine = scene.open({ redis: `redis://narrow:secret@${address}` })
  await eventually(async () => (await engine.stats()).journal.adopted === 2, { timeoutMs: 60_000 })
  await rejects(engine.flush(), 'STORE_REJECTED')
  assert.equal([await scene.totals('closed', 'open-0', 'open-1', 'open-2'), scene.journals().length], [[0, 5, 5, 5], 2])
  await client.acl('SETUSER', 'narrow', '~*')
  await eventually(() => engine.flush())
  assert.equal([await scene.totals('closed', 'open-0', 'open-1', 'open-2'), scene.journals().length], [[5, 5, 5, 5], 1])
  await engine.close()
})

test.run()
