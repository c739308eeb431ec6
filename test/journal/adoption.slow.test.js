import { mkdirSync, readdirSync, readFileSync, rmdirSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import * as assert from 'uvu/assert'
import { runSource, writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { defer } from '../support/suite.js'
import { codesOf, editManifest, isAdopted, range, sceneSuite } from './scene.js'

const test = sceneSuite('adoption')
const WAITING = `likes.incr('a', 5); await engine.stats(); await meet('counted'); await engine.close()`

test('a live owner is left alone, and so is a paused one', async ({ scene }) => {
  const writer = scene.start(WAITING)
  await writer.message()
  assert.is((await scene.recover()).adopted, 0)
  writer.signal('SIGSTOP')
  assert.is((await scene.recover()).adopted, 0)
  assert.equal(await scene.totals('a'), [0])
  writer.signal('SIGCONT')
  writer.send('close')
  await writer.exited
  assert.equal(await scene.totals('a'), [5])
  assert.equal(readdirSync(scene.dir), [])
})

test('a running engine takes over unasked, in a folder too deep for a socket address', async ({ scene }) => {
  if (process.platform === 'linux') scene.options.journalDir = scene.dir = join(scene.dir, 'deep'.repeat(40))
  const writer = scene.start(WAITING)
  await writer.message()
  const engine = scene.open()
  await engine.flush()
  assert.equal(await scene.totals('a'), [0])
  await writer.kill()
  await eventually(async () => (await engine.stats()).journal.adopted === 1)
  assert.equal(await scene.totals('a'), [5])
  await engine.close()
  await eventually(() => readdirSync(scene.dir).length === 0)
})

test('a worker of node:cluster is dead though its primary lives', async ({ scene }) => {
  const worker = writeModule(scene.source(`likes.incr('a', 5); await engine.stats(); die()`))
  const { stdout } = await runSource(`
    import cluster from 'node:cluster'
    import { once } from 'node:events'
    import { createEngine } from 'hotlane'
    cluster.setupPrimary({ exec: ${JSON.stringify(worker)} })
    await once(cluster.fork(), 'exit')
    const engine = createEngine(${JSON.stringify(scene.options)})
    await engine.flush()
    process.stdout.write(String(await engine.counter('likes').get('a')))`)
  assert.is(stdout, '5')
})

test('of several adopters one counts each journal, and every flush waits for all', async ({ scene }) => {
  const count = `for (let id = 0; id < 20_000; id++) likes.incr(id)`
  const writers = range(2).map(() => scene.start(`${count}; await engine.stats(); await meet('counted')`))
  await Promise.all(writers.map((writer) => writer.message()))
  for (const writer of writers) writer.signal('SIGSTOP')
  await Promise.all(writers.map((writer) => writer.kill()))
  const adopters = range(3).map(() => scene.open({ timeout: '20s' }))
  await Promise.all(
    adopters.map(async (engine) => {
      await engine.flush()
      assert.equal(new Set(await scene.totals(...range(20_000))), new Set([2]))
    }),
  )
  const stats = await Promise.all(adopters.map((engine) => engine.stats()))
  assert.is(
    stats.reduce((sum, { journal }) => sum + journal.adopted, 0),
    2,
  )
})

test('adopters that are killed part of the way through lose and double nothing', async ({ scene }) => {
  const proxy = await startProxy(scene.server)
  defer(() => proxy.stop())
  scene.options.redis = proxy.url
  scene.options.timeout = '60s'
  await scene.crash(`for (let id = 0; id < 30_000; id++) likes.incr(id)`)
  proxy.delay(200)
  for (const _ of range(2)) {
    const before = await scene.server.client.dbsize()
    const adopter = scene.start('await hear()')
    await eventually(async () => (await scene.server.client.dbsize()) > before, { intervalMs: 1, timeoutMs: 100_000 })
    await adopter.kill()
  }
  assert.ok((await scene.server.client.dbsize()) < 30_000)
  proxy.delay(0)
  assert.equal((await scene.recover()).errors, [])
  assert.equal(new Set(await scene.totals(...range(30_000))), new Set([1]))
})

test('a paused adopter keeps its journal, and holds up one flush for one timeout', async ({ scene }) => {
  const writer = scene.start(WAITING)
  await writer.message()
  await scene.server.client.client('PAUSE', 100_000, 'WRITE')
  const adopter = scene.start('await hear(); await engine.close()', { timeout: '30s' })
  await writer.kill()
  await eventually(() => scene.journals().some(isAdopted), { timeoutMs: 60_000 })
  adopter.signal('SIGSTOP')
  const engine = scene.open({ timeout: 1000 })
  await eventually(() => engine.ready())
  await engine.flush()
  assert.equal([(await engine.stats()).journal.adopted, await scene.totals('a')], [0, [0]])
  await scene.server.client.client('UNPAUSE')
  adopter.signal('SIGCONT')
  await eventually(() => !scene.journals().some(isAdopted))
  assert.equal(await scene.totals('a'), [5])
})

test('while Redis is away a flush says so, and the journal waits', async ({ scene }) => {
  await scene.crash(`likes.incr('a', 5)`)
  await scene.server.kill()
  const engine = scene.open({ timeout: 500 })
  await rejects(engine.flush(), 'STORE_UNAVAILABLE')
  await scene.server.start()
  await eventually(() => engine.flush())
  assert.equal(await scene.totals('a'), [5])
})

test('a journal for another store, prefix or version is left alone and reported', async ({ scene }) => {
  await scene.crash(`likes.incr('a', 5)`)
  const before = scene.journals()
  const assertLeft = async (options, message) => {
    const { adopted, errors } = await scene.recover(options)
    assert.equal([adopted, errors.length, codesOf(errors), scene.journals()], [0, 1, ['JOURNAL_FAILED'], before])
    assert.match(errors[0].message, message)
  }
  await assertLeft({ redis: `${scene.server.url}/1` }, `is for the store '${scene.server.address}/0'`)
  await assertLeft({ prefix: 'other:' }, `is for the prefix ''`)
  editManifest(before[0], { format: 4 })
  await assertLeft({}, 'needs a later version')
  editManifest(before[0], { format: 1 })
  await scene.recover()
  assert.equal(await scene.totals('a'), [5])
})

test('a journal of format 1 is raised to 3 before any of it is sent', async ({ scene }) => {
  const { client, address } = scene.server
  await scene.crash(`likes.incr('a', 5)`)
  editManifest(scene.journals()[0], { format: 1 })
  mkdirSync(join(scene.journals()[0], 'manifest.next'))
  assert.equal([codesOf((await scene.recover()).errors), await scene.totals('a')], [['JOURNAL_FAILED'], [0]])

  rmdirSync(join(scene.journals()[0], 'manifest.next'))
  await client.acl('SETUSER', 'reader', 'reset', 'on', '>secret', '+@all', '-incrby', '&*', '~*')
  const engine = scene.open({ redis: `redis://reader:secret@${address}` })
  await rejects(engine.flush(), 'STORE_REJECTED')
  await engine.close()
  assert.is(JSON.parse(readFileSync(join(scene.journals()[0], 'manifest.json'), 'utf8')).format, 3)
  await scene.recover()
  assert.equal(await scene.totals('a'), [5])
})

test('what a death during start-up left is removed, and strangers are not touched', async ({ scene }) => {
  const [unborn, stray] = ['a', 'b'].map((digit) => digit.repeat(18))
  mkdirSync(join(scene.dir, `${unborn}.${unborn}`), { recursive: true })
  for (const name of [`${stray}.sock`, 'notes.txt']) {
    writeFileSync(join(scene.dir, name), '')
    utimesSync(join(scene.dir, name), 0, 0)
  }
  assert.equal((await scene.recover()).errors, [])
  assert.equal(readdirSync(scene.dir), ['notes.txt'])
})

test.run()
