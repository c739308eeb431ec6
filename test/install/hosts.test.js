import assert from 'node:assert/strict'
import { join } from 'node:path'
import { runProgram, startProgram } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'
import { BEST_CORE, BY_IMPORT, BY_REQUIRE, FRESH_ENV, PRINT, installProject, pack, succeed, tool } from './project.js'

const test = suite('hosts', { timeoutMs: 120_000 })
const COUNTED = `${BEST_CORE} 7\n`
const VM_MODULES = { NODE_OPTIONS: '--experimental-vm-modules' }
const A_TEST = `test('counts', async () => expect(await count()).toBe('${COUNTED.trim()}'), 20_000)`

test.before(async (context) => {
  context.project = await installProject(await pack())
  context.project.write('app.mjs', BY_IMPORT + PRINT)
})

test('node -e, as CommonJS and as a module', async ({ project }) => {
  assert.equal(await project.node('-e', BY_REQUIRE + PRINT), COUNTED)
  assert.equal(await project.node('--input-type=module', '-e', BY_IMPORT + PRINT), COUNTED)
})

test('tsx, as CommonJS and as a module', async ({ project }) => {
  for (const file of ['app.ts', 'app.mts']) {
    project.write(file, `${BY_IMPORT}const typed: () => unknown = count\n${PRINT}`)
    assert.equal(await succeed(project.dir, tool('tsx'), [file]), COUNTED)
  }
})

test('node --watch flushes before each restart', async ({ project }) => {
  const redis = await startRedis()
  defer(() => redis.kill())
  const source = (run) => `import { createEngine } from 'hotlane'
    createEngine({ redis: '${redis.url}', flushInterval: '1h' }).counter('runs').incr('all')
    setInterval(() => console.log('run ${run}'), 100)`
  project.write('watched.mjs', source(1))
  const watcher = startProgram(process.execPath, ['--watch', 'watched.mjs'], { cwd: project.dir, env: FRESH_ENV })
  await watcher.output(/run 1/)
  project.write('watched.mjs', source(2))
  await watcher.output(/run 2/)
  assert.equal(await redis.client.get('runs:all'), '1')
  await watcher.kill('SIGTERM')
  await eventually(async () => (await redis.client.get('runs:all')) === '2')
})

for (const [format, outfile] of Object.entries({ esm: 'bundle.mjs', cjs: 'bundle.cjs' })) {
  test(`an esbuild bundle (${format}) works with hotlane external, and otherwise says to make it so`, async ({
    project,
  }) => {
    const bundle = ['app.mjs', '--bundle', '--platform=node', `--format=${format}`, `--outfile=${outfile}`]
    await succeed(project.dir, tool('esbuild'), [...bundle, '--external:hotlane'])
    assert.equal(await project.node(outfile), COUNTED)
    await succeed(project.dir, tool('esbuild'), bundle)
    const { status, stderr } = await runProgram(process.execPath, [join(project.dir, outfile)])
    assert.match(stderr, /^HotlaneError: .*--external:hotlane/m)
    assert.equal(status, 1)
  })
}

test('Vitest, in forks and in threads', async ({ project }) => {
  project.write('vitest.test.mjs', BY_IMPORT + A_TEST)
  for (const pool of ['forks', 'threads']) {
    await succeed(project.dir, tool('vitest'), ['run', 'vitest.test.mjs', '--globals', `--pool=${pool}`])
  }
})

test('Jest, with ES modules', async ({ project }) => {
  project.write('jest.test.mjs', BY_IMPORT + A_TEST)
  await succeed(project.dir, tool('jest'), ['jest.test.mjs'], VM_MODULES)
})

test('Jest, with CommonJS, loads it with import(), and says at once that it cannot with require()', async ({
  project,
}) => {
  const dynamic = "let createEngine; beforeAll(async () => ({ createEngine } = await import('hotlane')))"
  project.write('imports.test.cjs', BY_REQUIRE.replace(/^const \{ createEngine.*/m, dynamic) + A_TEST)
  await succeed(project.dir, tool('jest'), ['imports.test.cjs'], VM_MODULES)
  project.write('requires.test.cjs', BY_REQUIRE + A_TEST)
  const { stderr } = await runProgram(tool('jest'), ['requires.test.cjs'], { cwd: project.dir, env: FRESH_ENV })
  assert.match(stderr, /Must use import to load ES Module/)
})

test.run()
