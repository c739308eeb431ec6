import { appendFileSync, readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import * as assert from 'uvu/assert'
import { frame } from '../../dist/delivery/journal/frames.js'
import { CORES, maps } from '../support/cores.js'
import { eventually, rejects } from '../support/expect.js'
import { breakDisk, mendDisk } from './disk.js'
import { codesOf, range, sceneSuite } from './scene.js'

const test = sceneSuite('a bad disk')
/** 500 KiB, in the blocks of POSIX: room for the arena's header and one chunk. */
const SIZE_LIMIT = 'ulimit -f 1000'
const TWO_FRAMES = `likes.incr('a', 5); await engine.stats(); likes.incr('b', 7)`

test('files are private to their user, whatever the umask', async ({ scene }) => {
  scene.shell = 'umask 0'
  await scene.crash(TWO_FRAMES)
  const paths = ['', ...readdirSync(scene.dir, { recursive: true })].map((name) => join(scene.dir, name))
  assert.ok(paths.length >= 5)
  for (const path of paths) assert.is(statSync(path).mode & 0o077, 0, path)
})

test('a torn tail is dropped', async ({ scene }) => {
  await scene.crash(TWO_FRAMES)
  const torn = frame(JSON.stringify([Date.now(), ['counts', [0, 0, 0, ['a'], [100]]]])).subarray(0, -3)
  appendFileSync(join(scene.journals()[0], 'log'), torn)
  assert.equal(await scene.recover(), { adopted: 1, lostCounts: 0, errors: [] })
  assert.equal(await scene.totals('a', 'b'), [5, 7])
})

const replaceIn = (path, text, by) => writeFileSync(path, readFileSync(path, 'latin1').replace(text, by), 'latin1')
const DAMAGE = {
  'an altered count': (journal) => replaceIn(join(journal, 'log'), '[7]', '[8]'),
  'an unreadable manifest': (journal) => replaceIn(join(journal, 'manifest.json'), '"boot"', '"boat"'),
  ...(process.platform === 'linux' && { 'an emptied log': (journal) => truncateSync(join(journal, 'log')) }),
}

for (const [name, damage] of Object.entries(DAMAGE)) {
  test(`${name} sets the journal aside, whole and uncounted`, async ({ scene }) => {
    await scene.crash(TWO_FRAMES)
    const contents = (journal) => readdirSync(journal).map((file) => readFileSync(join(journal, file), 'base64'))
    damage(scene.journals()[0])
    const before = contents(scene.journals()[0])
    const { errors } = await scene.recover()
    const [aside] = scene.journals()
    assert.equal([codesOf(errors), await scene.totals('a', 'b')], [['JOURNAL_FAILED'], [0, 0]])
    assert.ok(aside.endsWith('.corrupt') && errors[0].message.includes(aside))
    assert.equal(contents(aside), before)
  })
}

test('a folder that cannot be made is reported, and tried again while counting goes on', async ({ scene }) => {
  writeFileSync(scene.dir, 'in the way')
  const writer = scene.start(
    `likes.incr('a', 5)
     await engine.flush()
     await meet({ errors, mode: (await engine.stats()).journal.mode })
     likes.incr('a', 10)
     while ((await engine.stats()).journal.mode !== 'log') await sleep(20)
     await meet('mended')`,
  )
  const { errors, mode } = await writer.message()
  assert.equal([codesOf(errors), mode, await scene.totals('a')], [['JOURNAL_FAILED'], 'failed', [5]])
  rmSync(scene.dir)
  writer.send('go')
  await writer.message()
  assert.is((await scene.recover()).adopted, 0)
  await writer.kill()
  await scene.recover()
  assert.equal(await scene.totals('a'), [15])
})

test('without a disk or Redis, an event is refused and closing says what is lost', async ({ scene }) => {
  writeFileSync(scene.dir, 'in the way')
  await scene.server.kill()
  const engine = scene.open({ timeout: 500 })
  await eventually(() => engine.stats())
  await rejects(engine.counter('likes').record({ eventId: 'e', id: 'a' }, { allowJournal: true }), 'JOURNAL_FAILED')
  engine.counter('likes').incr('b')
  await rejects(engine.close(), 'COUNTS_LOST')
})

const FAULTS = {
  ENOSPC: ['writeFileSync'],
  EROFS: ['writeFileSync', 'renameSync', 'rmSync'],
  EIO: ['fdatasync'],
}
/** Journals 5, and after the disk has failed sends that and 10 more. */
const FAILING = `
  likes.incr('a', 5)
  await engine.stats()
  await meet('journaled')
  likes.incr('a', 10)
  await engine.flush()
  await meet({ errors, mode: (await engine.stats()).journal.mode })`

async function failDisk(scene, code, body, core) {
  const disk = scene.useTestDisk()
  const writer = scene.start(`${FAILING}; ${body}`, { core })
  await writer.message()
  breakDisk(disk, code, FAULTS[code])
  writer.send('go')
  const { errors, mode } = await writer.message()
  assert.equal([codesOf(errors), mode, await scene.totals('a')], [['JOURNAL_FAILED'], 'failed', [15]])
  assert.match(errors[0].message, code)
  return { disk, writer }
}

for (const code of Object.keys(FAULTS)) {
  test(`${code}: counting goes on, and the stale log is not counted again`, async ({ scene }) => {
    const { writer } = await failDisk(scene, code, 'await engine.close()')
    if (code === 'EROFS') writer.send('close')
    else writer.signal('SIGKILL')
    await writer.exited
    await scene.recover()
    assert.equal(await scene.totals('a'), [15])
    assert.match(scene.journals().join(), /^[^,]*\.void$/)
  })
}

test('a store that has forgotten that a log is void is told again', async ({ scene }) => {
  const { client } = scene.server
  const { writer } = await failDisk(scene, 'ENOSPC', '')
  assert.is(await client.del(await client.keys('*:void:*')), 1)
  await client.client('KILL', 'TYPE', 'normal')
  await eventually(async () => (await client.keys('*:void:*')).length === 1, { timeoutMs: 60_000 })
  await writer.kill()
  await scene.recover()
  assert.equal(await scene.totals('a'), [15])
})

for (const core of CORES) {
  test(`${core}: the journal takes up its work again when the disk does`, async ({ scene }) => {
    const body = `likes.incr('a', 100); while ((await engine.stats()).journal.mode === 'failed') await sleep(20); die()`
    const { disk, writer } = await failDisk(scene, 'ENOSPC', body, core)
    mendDisk(disk)
    writer.send('go')
    await writer.exited
    assert.equal(await scene.recover(), { adopted: 1, lostCounts: 0, errors: [] })
    assert.equal(await scene.totals('a'), [115])
  })

  test(`${core}: files that the kernel will not let grow end in an error, not a signal`, async ({ scene }) => {
    scene.shell = SIZE_LIMIT
    const writer = scene.start(
      `for (let id = 0; id < 60_000; id++) likes.incr(id)
       await engine.flush()
       await engine.close()
       await tell(errors)`,
      { core },
    )
    const errors = await writer.message()
    assert.is((await writer.exited).status, 0)
    assert.equal(codesOf(errors), ['JOURNAL_FAILED'])
    assert.ok(errors.some(({ message }) => message.includes('EFBIG')))
    assert.equal(new Set(await scene.totals(...range(60_000))), new Set([1]))
  })
}

for (const core of CORES.filter(maps)) {
  test('an arena that cannot grow is reported, and the log alone is recovered', async ({ scene }) => {
    scene.shell = SIZE_LIMIT
    const writer = scene.start(
      `for (let id = 0; id < 5000; id++) likes.incr(id)
       await tell({ mode: (await engine.stats()).journal.mode, errors })
       die()`,
      { core },
    )
    const { mode, errors } = await writer.message()
    assert.equal([mode, codesOf(errors)], ['log', ['JOURNAL_FAILED']])
    assert.match(errors[0].message, 'cannot reserve disk space')
    await writer.exited
    await scene.recover()
    assert.equal(new Set(await scene.totals(...range(5000))), new Set([1]))
  })
}

test.run()
