import assert from 'node:assert/strict'
import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { root } from '../../scripts/toolchain.js'
import { PATIENT } from '../engine/application.js'
import { runProgram, startProgram } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { suite } from '../support/suite.js'
import {
  BEST_CORE,
  BY_IMPORT,
  BY_REQUIRE,
  FRESH_ENV,
  PRINT,
  compile,
  installProject,
  pack,
  readDirectly,
  succeed,
  tool,
  useRedis,
} from './project.js'

const test = suite('hosts', { timeoutMs: 120_000 })
const COUNTED = `${BEST_CORE} 7\n`
const VM_MODULES = { NODE_OPTIONS: '--experimental-vm-modules' }
const A_TEST = `test('counts', async () => expect(await count()).toBe('${COUNTED.trim()}'), 20_000)`

test.before(async (context) => {
  context.project = await installProject([await pack()])
  context.redis = await useRedis()
  context.project.write('app.mjs', BY_IMPORT + PRINT)
})

test('node -e, as CommonJS and as a module', async ({ project }) => {
  assert.equal(await project.node('-e', BY_REQUIRE + PRINT), COUNTED)
  assert.equal(await project.node('--input-type=module', '-e', BY_IMPORT + PRINT), COUNTED)
})

test('tsx, as CommonJS and as a module', async ({ project }) => {
  for (const file of ['app.ts', 'app.cts', 'app.mts']) {
    project.write(file, `${BY_IMPORT}const typed: () => unknown = count\n${PRINT}`)
    assert.equal(await succeed(project.dir, tool('tsx'), [file]), COUNTED)
  }
})

test('node --watch flushes before each restart', async ({ project, redis }) => {
  const source = (run) => `import { createEngine } from 'hotlane'
    createEngine({ redis: '${redis.url}', flushInterval: '1h' }).counter('runs').incr('all')
    setInterval(() => console.log('run ${run}'), 100)`
  project.write('watched.mjs', source(1))
  const watcher = startProgram(process.execPath, ['--watch', 'watched.mjs'], { cwd: project.dir, env: FRESH_ENV })
  await watcher.output(/run 1/)
  project.write('watched.mjs', source(2))
  await watcher.output(/run 2/)
  assert.equal(await redis.total('runs:all'), 1)
  await watcher.kill('SIGTERM')
  await eventually(async () => (await redis.total('runs:all')) === 2)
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
    assert.match(stderr, /^\w*Error\d*: .*--external:hotlane/m)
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

test('Jest, with CommonJS and no flags', async ({ project }) => {
  project.write('requires.test.cjs', `require('hotlane/adapters'); require('hotlane/testing')\n${BY_REQUIRE}${A_TEST}`)
  await succeed(project.dir, tool('jest'), ['requires.test.cjs'])
})

test('Jest and Vitest read from Redis under real timers and fake ones', async ({ project, redis }) => {
  const reads = (fakes) =>
    fakes
      .map(
        (fake, index) =>
          `test('${index}', async () => { ${fake}; expect(await ${readDirectly(redis)}).toBe(7) }, 60_000)\n`,
      )
      .join('')
  const jestFakes = [
    '',
    'jest.useFakeTimers()',
    "jest.useRealTimers(); jest.useFakeTimers({ doNotFake: ['nextTick'] })",
  ]
  project.write('fakes.test.cjs', `const { createEngine } = require('hotlane')\n${reads(jestFakes)}`)
  await succeed(project.dir, tool('jest'), ['fakes.test.cjs'])
  project.write('fakes.test.mjs', `import { createEngine } from 'hotlane'\n${reads(['', 'vi.useFakeTimers()'])}`)
  await succeed(project.dir, tool('vitest'), ['run', 'fakes.test.mjs', '--globals'])
})

const NEST_APP = `
  import { Controller, Inject, Module, Post } from '@nestjs/common'
  import { NestFactory } from '@nestjs/core'
  import { createEngine, type Engine } from 'hotlane'

  @Controller()
  class Likes {
    constructor(@Inject('engine') private readonly engine: Engine) {}

    @Post()
    like() {
      this.engine.counter('nest').incr(process.argv[2])
    }

    onApplicationShutdown() {
      this.like()
    }
  }

  const useFactory = () => createEngine({ redis: process.env.REDIS_URL, ...${JSON.stringify(PATIENT)} })
  @Module({ controllers: [Likes], providers: [{ provide: 'engine', useFactory }] })
  class App {}

  NestFactory.create(App, { logger: false }).then(async (app) => {
    if (process.argv[2] === 'hooks') app.enableShutdownHooks()
    await app.listen(0, '127.0.0.1')
    console.log(await app.getUrl())
  })`

test('Nest flushes on SIGTERM, with and without its shutdown hooks', async ({ project, redis }) => {
  symlinkSync(join(root, 'node_modules/@nestjs'), join(project.dir, 'node_modules/@nestjs'))
  project.write('nest.cts', NEST_APP)
  await compile(project, ['--experimentalDecorators', '--emitDecoratorMetadata', '--skipLibCheck', 'nest.cts'])
  for (const [mode, total] of Object.entries({ plain: 2, hooks: 3 })) {
    const env = { ...FRESH_ENV, REDIS_URL: redis.url }
    const server = startProgram(process.execPath, ['nest.cjs', mode], { cwd: project.dir, env })
    const [url] = await server.output(/http:\S+(?=\n)/)
    for (const _ of [1, 2]) assert.equal((await fetch(url, { method: 'POST' })).status, 201)
    assert.equal((await server.kill('SIGTERM')).signal, 'SIGTERM')
    assert.equal(await redis.total(`nest:${mode}`), total)
  }
})

test.run()
