import assert from 'node:assert/strict'
import { existsSync, readFileSync, readdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { findProgram, listFiles, root } from '../../scripts/toolchain.js'
import { tempDir } from '../support/leftovers.js'
import { suite } from '../support/suite.js'
import {
  BEST_CORE,
  BY_IMPORT,
  BY_REQUIRE,
  PRINT,
  commitCopy,
  compile,
  installProject,
  pack,
  succeed,
  tool,
  useRedis,
} from './project.js'

const test = suite('the package', { timeoutMs: 400_000 })

test.before(async (context) => {
  context.tarball = await pack()
  context.project = await installProject([context.tarball])
})

async function assertCounts(project, core) {
  project.write('by-import.mjs', BY_IMPORT + PRINT)
  project.write('by-require.cjs', BY_REQUIRE + PRINT)
  assert.equal(await project.node('by-import.mjs'), `${core} 7\n`)
  assert.equal(await project.node('by-require.cjs'), `${core} 7\n`)
}

const USES_EACH_ENTRY_POINT = `
  import { createEngine, HotlaneError, type Counter, type Engine } from 'hotlane'
  import { rateLimitHeaders } from 'hotlane/adapters'
  import { createTestEngine } from 'hotlane/testing'

  async function use(engine: Engine) {
    const likes: Counter = engine.counter('likes')
    const limiter = engine.limiter('api', { limit: 5, per: '1m' })
    const headers = rateLimitHeaders(limiter, await limiter.take(1))
    // @ts-expect-error: the types must have resolved for this to be an error
    const error = await likes.get({}).catch((error: unknown) => error)
    console.log(await likes.incrNow(1, 7), 'RateLimit' in headers, error instanceof HotlaneError)
  }
  use(createEngine()).then(() => use(createTestEngine()))`

/** tsc turns the imports of a .cts file into calls of require. It checks the package's declarations too. */
async function assertEntryPoints(project) {
  for (const file of ['typed.mts', 'typed.cts']) project.write(file, USES_EACH_ENTRY_POINT)
  await compile(project, ['typed.mts', 'typed.cts'])
  for (const file of ['typed.mjs', 'typed.cjs']) assert.equal(await project.node(file), '7 true true\n'.repeat(2))
}

test('from a tarball, each entry point works by import and by require, and its command runs', async ({ project }) => {
  await assertEntryPoints(project)
  await assertCounts(project, BEST_CORE)
  assert.match(await succeed(project.dir, 'node_modules/.bin/hotlane', ['--version']), /^\d+\.\d+\.\d+\n$/)
})

test('it holds the build, its scripts and binaries, and nothing of the workshop', ({ project }) => {
  const files = listFiles(join(project.dir, 'node_modules/hotlane'))
  const expected =
    /^(dist\/(bundle\/.*|\w+\.js)|native\/(hotlane\.[\w-]+\.node|LICENSES\.txt)|(docs|examples)\/.*|scripts\/prepare\.js|package\.json|(README|CHANGELOG)\.md|LICENSE)$/
  assert.deepEqual(
    files.filter((file) => !expected.test(file)),
    [],
  )
  assert.deepEqual(
    files.filter((file) => file.startsWith('dist/bundle/')),
    listFiles(join(root, 'dist/bundle')).map((file) => `dist/bundle/${file}`),
  )
})

test('its prepare script runs, and its README links only to what it holds', async ({ project }) => {
  const folder = join(project.dir, 'node_modules/hotlane')
  await succeed(folder, 'npm', ['run', 'prepare'])
  const links = [...readFileSync(join(folder, 'README.md'), 'utf8').matchAll(/\]\((?!https?:|#)([^)#]+)/g)]
  assert.ok(links.length > 0)
  for (const [, path] of links) assert.ok(existsSync(join(folder, path)), path)
})

test('npm sees its libraries, and it finds those that it loads late', async ({ project }) => {
  const { dependencies } = JSON.parse(await succeed(project.dir, 'npm', ['ls', '--all', '--json'])).dependencies.hotlane
  for (const name of ['ioredis', 'luxon', 'lru-cache', 'devalue']) assert.ok(dependencies[name].version, name)
  const { url } = await useRedis()
  const count = `require('hotlane').createEngine({ redis: '${url}', timeout: '30s' })
    .counter('likes', { rollup: true, timeZone: 'Asia/Kolkata' }).incrNow(1, 7).then(console.log)`
  assert.equal(await project.node('-e', count), '7\n')
  const args = ['get', 'likes', '1', '--redis', url, '--json']
  assert.equal(JSON.parse(await succeed(project.dir, 'node_modules/.bin/hotlane', args)).count, 7)
})

test('publint and attw find nothing wrong with it', async ({ tarball }) => {
  await succeed(root, tool('publint'), ['run', tarball, '--strict'])
  await succeed(root, tool('attw'), [tarball])
})

if (BEST_CORE === 'native') {
  test('it has a licence notice for each crate of the native core', ({ project }) => {
    const notices = readFileSync(join(project.dir, 'node_modules/hotlane/native/LICENSES.txt'), 'utf8')
    const lockfile = readFileSync(join(root, 'native/Cargo.lock'), 'utf8')
    const crates = [...lockfile.matchAll(/^name = "(.*)"\nversion = "(.*)"\nsource/gm)]
    assert.ok(crates.length > 0)
    for (const [, name, version] of crates) assert.ok(notices.includes(`\n${name} ${version} (`), name)
  })

  test('with a foreign, broken or missing binary it counts on the TypeScript core, unless told not to', async ({
    tarball,
  }) => {
    const project = await installProject([tarball])
    const folder = join(project.dir, 'node_modules/hotlane/native')
    const own = join(
      folder,
      readdirSync(folder).find((file) => file.endsWith('.node')),
    )
    const mishaps = [
      () => renameSync(own, join(folder, 'hotlane.freebsd-riscv64.node')),
      () => writeFileSync(own, Buffer.from('cffaedfe0c000001'.padEnd(8192, '0'), 'hex')), // how a macOS library starts
      () => rmSync(folder, { recursive: true }),
    ]
    const demand =
      "try { require('hotlane').createEngine({ core: 'native' }) } catch (error) { console.log(error.code) }"
    for (const happen of mishaps) {
      happen()
      await assertCounts(project, 'ts')
      assert.equal(await project.node('-e', demand), 'NATIVE_UNAVAILABLE\n')
    }
  })
}

test('from a git URL it builds itself, and each entry point works by import and by require', async () => {
  // The crate's dependencies need not be compiled a second time.
  const env = { CARGO_TARGET_DIR: process.env.CARGO_TARGET_DIR ?? join(root, 'native/target') }
  const project = await installProject([`git+file://${await commitCopy()}`], { env })
  await assertEntryPoints(project)
  await assertCounts(project, BEST_CORE)
})

test('npm start works on a fresh clone with nothing but Node on PATH', async () => {
  const PATH = tempDir()
  for (const name of ['node', 'npm', 'sh']) symlinkSync(findProgram(name), join(PATH, name))
  const stdout = await succeed(await commitCopy(), 'npm', ['start', '--', '--seconds', '1'], { PATH })
  assert.match(stdout, /TypeScript core[^]*exact\n$/)
})

test.run()
