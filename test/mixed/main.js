// npm run mixed [-- COMMIT]
// Builds the last release from git's history, and runs its processes beside today's, as a rolling deploy does.
import assert from 'node:assert/strict'
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { fail, root, run } from '../../scripts/toolchain.js'
import { startScript } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { startSql } from '../support/sql.js'
import { onEachStore } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const [commit = '1d29bbd'] = process.argv.slice(2)
if (!/^\w[\w.-]*$/.test(commit)) fail('usage: npm run mixed [-- COMMIT]')
const release = join(root, '.cache', `release-${commit}`)
if (!existsSync(join(release, 'dist/index.js'))) {
  mkdirSync(release, { recursive: true })
  const built =
    run('git', ['archive', '--output', `${release}.tar`, commit]) &&
    run('tar', ['-xf', `${release}.tar`, '-C', release]) &&
    run(process.execPath, ['scripts/build.js'], { cwd: release })
  if (!built) fail(`cannot build ${commit}; this needs a clone with its history`)
}
const BUILDS = { old: release, new: root }
const PATIENCE = { timeoutMs: 60_000 }

async function startFleet(names, { target, prefix }, options) {
  const folder = tempDir()
  async function start(name) {
    const entry = pathToFileURL(join(BUILDS[name], 'dist/index.js')).href
    const setup = { entry, folder, name, options: { redis: target, prefix, flushInterval: '1h', ...options } }
    const child = startScript(new URL('member.js', import.meta.url), { args: [JSON.stringify(setup)] })
    defer(() => child.kill())
    await child.message()
    const ask = async (...request) => {
      child.send(request)
      return (await child.message()).reply
    }
    return Object.assign(child, { ask })
  }
  const members = await Promise.all(names.map(start))
  const askAll = (...request) => Promise.all(members.map(({ ask }) => ask(...request)))
  const lines = (file) => readFileSync(join(folder, file), 'utf8').trim().split('\n').map(Number)
  return { folder, members, askAll, lines }
}

const FOUR = ['old', 'new', 'old', 'new']

onEachStore(
  `${commit} beside today's build`,
  (test) => {
    test('counts, events, history, ranks and bounds are exact, whoever reads', async (store) => {
      const { askAll, members } = await startFleet(FOUR, store)
      await askAll('count', 25)
      const exact = { totals: [200, 125, 100], history: 200, top: [{ id: '0', count: 200 }] }
      await askAll('read')
      for (const reading of await askAll('read')) assert.deepEqual(reading, exact)
      assert.equal(
        (await askAll('sell', 150)).reduce((sum, sold) => sum + sold),
        150,
      )
      for (const { stderr } of members) assert.equal(stderr, '')
    })

    test("a killed process's journal is adopted once, and the release leaves one of a later format alone", async (store) => {
      const options = { journalDir: tempDir(), core: 'ts' }
      for (const name of FOUR) {
        const [victim] = (await startFleet([name], store, options)).members
        await victim.ask('countAndHold')
        await victim.kill()
      }

      const { askAll } = await startFleet(FOUR, store, options)
      const exact = { totals: [4, 4, 4], history: 4, top: [{ id: '0', count: 4 }] }
      await eventually(
        async () =>
          assert.deepEqual(
            await askAll('read'),
            FOUR.map(() => exact),
          ),
        PATIENCE,
      )
    })

    test('a process of the release that only looks dead is shut out, and counts nothing twice', async (store) => {
      const options = { journalDir: tempDir(), core: 'ts' }
      const [owner] = (await startFleet(['old'], store, options)).members
      // On a Cluster, what a process counts before it knows the routes is sent at once.
      await owner.ask('count', 1)
      await owner.ask('countAndHold')
      for (const name of readdirSync(options.journalDir))
        if (name.endsWith('.sock')) rmSync(join(options.journalDir, name))
      const [adopter] = (await startFleet(['new'], store, options)).members
      const totals = async () => assert.deepEqual((await adopter.ask('read')).totals, [3, 3, 2])
      await eventually(totals, PATIENCE)
      owner.send(['flush'])
      await eventually(() => owner.stderr.includes('STORE_REJECTED'), PATIENCE)
      await totals()
    })

    test('the builds share a limit, and a job runs once', async (store) => {
      const { askAll, lines } = await startFleet(FOUR, store)
      let allowed = 0
      const take = async () => (allowed += (await askAll('take', 20)).reduce((sum, each) => sum + each))
      // Units that one process has leased reach the others a little later.
      await eventually(async () => (await take()) >= 100, PATIENCE)
      assert.equal(await take(), 100)
      await askAll('runOnce')
      assert.equal(lines('jobs').length, 1)
    })

    test('each key is loaded once, and either build invalidates it for the other', async (store) => {
      const { askAll, members, lines } = await startFleet(FOUR, store)
      for (const [round, member] of members.slice(0, 2).entries()) {
        const [first, ...others] = await askAll('load', 50)
        for (const values of others) assert.deepEqual(values, first)
        assert.equal(lines('loads').length, 50 * (round + 1))
        await member.ask('invalidate')
        const gone = members.map(() => undefined)
        for (const id of first.keys()) await eventually(async () => assert.deepEqual(await askAll('peek', id), gone))
      }
    })

    test('a lock excludes, and its fences only rise', async (store) => {
      const { askAll, folder, lines } = await startFleet(FOUR, store)
      writeFileSync(join(folder, 'fences'), '')
      await askAll('update', 40)
      const fences = lines('fences')
      assert.equal(fences.length, 160)
      assert.ok(fences.every((fence, i) => i === 0 || fence > fences[i - 1]))
    })
  },
  ['redis', 'cluster'],
)

for (const kind of ['postgres', 'mariadb']) {
  const test = suite(`${commit} beside today's build, on ${kind}`, { timeoutMs: 120_000 })
  test("rows are exact, with killed processes' journals too", async () => {
    const database = await startSql(kind)
    defer(() => database.stop({ crash: true }))
    await database.query('CREATE TABLE posts (id integer PRIMARY KEY, views bigint)')
    const [store, options] = [{ target: 'memory' }, { sql: database.url, journalDir: tempDir(), core: 'ts' }]
    for (const name of FOUR) {
      const [victim] = (await startFleet([name], store, options)).members
      await victim.ask('countRows', 1)
      await victim.ask('holdRows')
      await victim.kill()
    }
    const { askAll } = await startFleet(FOUR, store, options)
    await askAll('countRows', 10)
    const exact = FOUR.map(() => [92, 48, 48])
    await eventually(async () => assert.deepEqual(await askAll('readRows'), exact), PATIENCE)
  })
  test.run()
}
