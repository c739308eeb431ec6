import { deepStrictEqual } from 'node:assert'
import { appendFileSync, existsSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { crc32 } from 'node:zlib'
import fc from 'fast-check'
import * as assert from 'uvu/assert'
import { systemClock as clock } from '../../dist/base/clock.js'
import { frame } from '../../dist/delivery/journal/frames.js'
import { Merger } from '../../dist/delivery/journal/merger.js'
import { systemDisk as disk } from '../../dist/delivery/shared/disk.js'
import { writeModule } from '../support/child.js'
import { CORES } from '../support/cores.js'
import { eventually } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { random } from '../support/random.js'
import { isAdopted, range, sceneSuite } from './scene.js'

const test = sceneSuite('a large journal', { timeoutMs: 600_000 })
const PATIENT = { timeoutMs: 300_000 }
/** IDS=1800000 ID_LENGTH=35 HEAP=128 is the same test at full size. */
const { IDS = 30_000, ID_LENGTH = 500, HEAP = 32 } = process.env
/** One Cyrillic letter makes all of an id take two bytes a character, so these outgrow a heap for the least work. */
const idOf = (i) => `ж${i}`.padStart(ID_LENGTH, 'x')

/** Leaves a dead journal in which each id has 3 pending, from two frames that lie far apart. */
async function leaveCounts(scene, ids) {
  await scene.crash(`likes.incr('first')`)
  for (const delta of [1, 2]) {
    for (let from = 0; from < ids; from += 200) {
      const part = [0, 0, 0, range(200).map((i) => idOf(from + i)), Array(200).fill(delta)]
      appendFileSync(join(scene.journals()[0], 'log'), frame(JSON.stringify([Date.now(), ['counts', part]])))
    }
  }
}

async function assertAll(scene, ids, total, nameOf = idOf) {
  for (let from = 0; from < ids; from += 10_000) {
    const totals = await scene.totals(...range(10_000).map((i) => nameOf(from + i)))
    assert.equal(new Set(totals), new Set([total]))
  }
}

const hasFile = (scene, file) => scene.journals().some((path) => isAdopted(path) && existsSync(join(path, file)))

/** From now on, a process with DEATH set kills itself once it has written so many `bytes` to a file of that `name`. */
function dieWhileWriting(scene) {
  const { host, port } = scene.server
  const module = writeModule(`
    import fs from 'node:fs'
    import { syncBuiltinESMExports } from 'node:module'
    const { name, bytes } = JSON.parse(process.env.DEATH ?? '{}')
    const [{ openSync, writeFileSync }, allowances] = [fs, []]
    fs.openSync = (path, ...rest) => {
      const file = openSync(path, ...rest)
      allowances[file] = name && String(path).includes(name) ? bytes : Infinity
      return file
    }
    fs.writeFileSync = (file, data, ...rest) => {
      writeFileSync(file, data, ...rest)
      if ((allowances[file] -= data.length) <= 0) process.kill(process.pid, 'SIGKILL')
    }
    syncBuiltinESMExports()
    export default () => ({ options: ${JSON.stringify({ host, port })} })`)
  scene.options.redis = { module }
}

test('it is adopted in a heap that cannot hold it, by adopters that are killed at each stage', async ({ scene }) => {
  dieWhileWriting(scene)
  await leaveCounts(scene, IDS)
  const env = { NODE_OPTIONS: `--max-old-space-size=${HEAP}` }
  async function adoptUntil(name, bytes) {
    scene.env = { ...env, DEATH: JSON.stringify({ name, bytes }) }
    const { signal, stderr } = await scene.start('await engine.flush()', { timeout: '60s' }).exited
    assert.is(signal, 'SIGKILL', stderr)
  }
  await adoptUntil('/scratch/', 1)
  assert.equal([hasFile(scene, 'scratch'), hasFile(scene, 'log.next')], [true, false])
  // The new log gets each id once as it is written, and once more as that id is sent.
  await adoptUntil('/log.next', 0.5 * IDS * ID_LENGTH)
  assert.ok(hasFile(scene, 'log.next'))
  await adoptUntil('/log.next', 1.6 * IDS * ID_LENGTH)
  const sent = await scene.server.client.dbsize()
  assert.ok(sent > IDS / 4 && sent < IDS, `${sent} were sent`)
  scene.env = env
  const last = scene.start('await engine.flush(); await engine.close(); await tell(errors)', { timeout: '60s' })
  assert.equal([await last.message(), scene.journals()], [[], []])
  await assertAll(scene, IDS, 3)
})

test('so is one in which a single id comes again and again, after many others', async ({ scene }) => {
  await leaveCounts(scene, 10_000)
  const again = frame(JSON.stringify([Date.now(), ['counts', [0, 0, 0, [idOf('hot')], [1]]]]))
  appendFileSync(join(scene.journals()[0], 'log'), Buffer.concat(Array(15_000).fill(again)))
  scene.env = { NODE_OPTIONS: `--max-old-space-size=${HEAP}` }
  const adopter = scene.start('await engine.flush(); await engine.close(); await tell(errors)', { timeout: '60s' })
  assert.equal([await adopter.message(), await scene.totals(idOf('hot'))], [[], [15_000]])
  await assertAll(scene, 10_000, 3)
})

test('a lock is granted while it is still being read', async ({ scene }) => {
  const { client } = scene.server
  const isReading = () => hasFile(scene, 'log.next')
  // The reading may be over before this thread gets its turn. Then it takes another journal.
  await eventually(
    async () => {
      await client.flushall()
      await leaveCounts(scene, IDS)
      const engine = scene.open({ timeout: '60s' })
      await engine.ready()
      await eventually(async () => isReading() || (await client.dbsize()) > 100, { ...PATIENT, intervalMs: 1 })
      if (await engine.locks.run('job', isReading)) return true
      await engine.flush()
      await engine.close()
      return false
    },
    { timeoutMs: 120_000 },
  )
})

test('its events are sent in portions too', async ({ scene }) => {
  await scene.crash(`likes.incr('first')`)
  for (let from = 0; from < 30_000; from += 1000) {
    const events = range(1000).map((i) => ['event', 0, `f${from + i}`, 'a', 0, 1])
    const released = range(from > 0 ? 100 : 0).map((i) => ['released', 0, `f${(from - 1000) / 10 + i}`])
    appendFileSync(join(scene.journals()[0], 'log'), frame(JSON.stringify([Date.now(), ...events, ...released])))
  }
  scene.env = { NODE_OPTIONS: '--max-old-space-size=32' }
  const adopter = scene.start('await engine.flush(); await engine.close(); await tell(errors)', { timeout: '60s' })
  assert.equal([await adopter.message(), await scene.totals('a')], [[], [30_000 - 2900]])
})

for (const core of CORES.slice(0, 1)) {
  test('a live log with a large backlog is rewritten while counting goes on', async ({ scene }) => {
    await scene.server.kill()
    const writer = scene.start(
      `const ids = Array.from({ length: 110_000 }, (_, i) => i)
       const long = Array.from({ length: 1000 }, (_, i) => String(i).padStart(1000, 'x'))
       likes.incrMany(ids)
       let rounds = 0
       for (let before = 0, bytes = 0; bytes >= before; rounds++) {
         likes.incrMany(long)
         ;[before, bytes] = [bytes, (await engine.stats()).journal.bytes]
         if (bytes > 40e6) await sleep(50)
       }
       await tell(rounds)
       die()`,
      { core },
    )
    const rounds = await writer.message()
    await writer.exited
    await scene.server.start()
    assert.equal((await scene.recover({ timeout: '60s' })).errors, [])
    await assertAll(scene, 110_000, 1, (i) => i)
    assert.equal(
      new Set(await scene.totals(...range(1000).map((i) => String(i).padStart(1000, 'x')))),
      new Set([rounds]),
    )
  })
}

test('merging goes on to a further level when one is not enough, and keeps the order of values', () => {
  const folder = tempDir()
  const merger = new Merger({ clock, disk }, join(folder, 'rows'), (earlier, later) => earlier + later, 2000)
  for (const value of 'abc') {
    for (const key of range(3000)) {
      merger.add(String(key), value)
      if (merger.full) Array.from(merger.spill())
    }
  }
  const [merged, levels] = [[], new Set()]
  const take = (key, value) => {
    if (merged.push(`${key} ${value}`) % 100 === 0)
      for (const name of readdirSync(folder)) levels.add(name.split('.').length - 1)
  }
  Array.from(merger.finish(take))
  assert.equal(
    merged.toSorted(),
    range(3000)
      .map((key) => `${key} abc`)
      .toSorted(),
  )
  assert.equal([levels, readdirSync(folder)], [new Set([1, 2]), []])
})

test('whatever the keys and however often it spills, it merges as a map does', () => {
  const key = fc.oneof(fc.constantFrom('', ' ', '"', '\ud800', '__proto__'), fc.nat(40).map(String), fc.string())
  const value = fc.oneof(fc.integer(), fc.constantFrom(0, ''), fc.string())
  const run = fc.tuple(key, value, fc.oneof({ weight: 200, arbitrary: fc.constant(1) }, fc.constant(1500)))
  // It depends on the order, and tells 0 from '0'.
  const merge = (earlier, later) => crc32(JSON.stringify([earlier, later]))
  const runs = fc.array(run, { maxLength: 150, size: 'max' })
  const property = fc.property(runs, fc.constantFrom(400, 2000, 1e6), fc.integer(), (runs, maxBytes, seed) => {
    const [folder, expected, merged] = [tempDir(), new Map(), []]
    const merger = new Merger({ clock: { random: random(seed) }, disk }, join(folder, 'rows'), merge, maxBytes)
    for (const [key, value, times] of runs) {
      for (let i = 0; i < times; i++) {
        expected.set(key, expected.has(key) ? merge(expected.get(key), value) : value)
        merger.add(key, value)
      }
      if (merger.full) Array.from(merger.spill())
    }
    Array.from(merger.finish((key, value) => merged.push([key, value]) % 7 === 0))
    deepStrictEqual([new Map(merged), merged.length, readdirSync(folder)], [expected, expected.size, []])
  })
  fc.assert(property, { seed: 17, numRuns: 60 })
})

test.run()
