// Bun and Deno, which end a process in their own ways.
import assert from 'node:assert/strict'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { root } from '../../scripts/toolchain.js'
import { startProgram } from '../support/child.js'
import { tempDir } from '../support/leftovers.js'
import { defer, suite } from '../support/suite.js'
import {
  BEST_CORE,
  BY_IMPORT,
  BY_REQUIRE,
  FRESH_ENV,
  PRINT,
  countUntilTheEnd,
  installProject,
  pack,
  readDirectly,
  useRedis,
} from './project.js'
import { countInRows, DRIVERS, useDatabases } from './sql-drivers.js'

const test = suite('other runtimes', { timeoutMs: 180_000 })

/** npm installs the one package of the scope that fits this platform. Its wrapper would not pass on a signal. */
function programIn(scope, file) {
  const folder = join(root, 'test/install/node_modules', scope)
  return join(folder, readdirSync(folder)[0], file)
}

const RUNTIMES = {
  Bun: [programIn('@oven', 'bin/bun'), '--no-install'],
  Deno: [programIn('@deno', 'deno'), 'run', '--allow-all', '--cached-only'],
}
const ENV = { ...FRESH_ENV, DO_NOT_TRACK: '1', DENO_NO_UPDATE_CHECK: '1', DENO_DIR: tempDir(), NO_COLOR: '1' }
const IMPORTS = "import process from 'node:process'\nimport { createEngine } from 'hotlane'\n"
const STAY = "await engine.ready(); setInterval(() => console.log('counted'), 50)"

const ENDINGS = {
  'running out of work': { status: 0 },
  'process.exit()': { after: 'process.exit(3)', status: 3 },
  'an uncaught error': { after: "setTimeout(() => { throw new Error('boom') })", status: 1 },
  'an unhandled rejection': { after: "Promise.reject(new Error('boom'))", status: 1 },
  'a count in an exit handler': { after: "process.on('exit', () => likes.incr(key, 10))", status: 0, total: 17 },
  'a count in an exit handler after process.exit()': {
    after: "process.on('exit', () => likes.incr(key, 10)); process.exit()",
    status: 0,
    total: 17,
  },
  SIGTERM: { after: STAY, signal: 'SIGTERM' },
  SIGINT: { after: STAY, signal: 'SIGINT' },
  'Deno.exit()': { after: 'Deno.exit(3)', status: 3, only: 'Deno' },
}

test.before(async (context) => {
  context.project = await installProject([await pack(), ...DRIVERS])
  context.databases = await useDatabases()
  context.redis = await useRedis()
})

for (const [runtime, [program, ...args]] of Object.entries(RUNTIMES)) {
  const start = (project, file, source) => {
    project.write(file, source)
    const child = startProgram(program, [...args, file], { cwd: project.dir, env: ENV })
    defer(() => child.kill())
    return child
  }

  test(`${runtime} reads on a thread's own connection, which keeps no process alive`, async ({ project, redis }) => {
    const { stdout, stderr } = await start(project, 'direct.mjs', `${IMPORTS}console.log(await ${readDirectly(redis)})`)
      .exited
    assert.equal(stdout, '7\n', stderr)
  })

  test(`${runtime} counts on two threads, locks and caches, by import and by require`, async ({ project }) => {
    for (const [file, source] of Object.entries({ 'app.mjs': BY_IMPORT, 'app.cjs': BY_REQUIRE })) {
      const { stdout, stderr } = await start(project, file, source + PRINT).exited
      assert.deepEqual([stdout, stderr], [`${BEST_CORE} 7\n`, ''])
    }
  })

  test(`${runtime} answers a worker's awaited calls`, async ({ project }) => {
    project.write(
      'worker.mjs',
      `import { parentPort } from 'node:worker_threads'
      import { attachEngine } from 'hotlane'
      parentPort.postMessage(await attachEngine().counter('likes').incrNow(1, 4))`,
    )
    const source = `${IMPORTS}import { Worker } from 'node:worker_threads'
      createEngine().counter('likes').incr(1, 3)
      new Worker(new URL('worker.mjs', import.meta.url)).on('message', (total) => console.log(total))`
    const { status, stdout, stderr } = await start(project, 'parent.mjs', source).exited
    assert.deepEqual([status, stdout, stderr], [0, '7\n', ''])
  })

  test(`${runtime} recovers a journal after kill -9`, async ({ project, redis }) => {
    const options = JSON.stringify({ redis: redis.url, journalDir: tempDir(), flushInterval: '1h', timeout: '2m' })
    const open = `${IMPORTS}const engine = createEngine(${options})\n`
    const count = `engine.counter('journaled').incr('${runtime}', 7); await engine.stats(); ${STAY}`
    const writer = start(project, 'writer.mjs', open + count)
    await writer.output(/counted/)
    await writer.kill()
    assert.equal(await redis.total(`journaled:${runtime}`), 0)
    const { stderr } = await start(project, 'adopter.mjs', `${open}await engine.flush()`).exited
    assert.deepEqual([stderr, await redis.total(`journaled:${runtime}`)], ['', 7])
  })

  test(`${runtime} counts in SQL rows`, async ({ project, databases }) => {
    const { stderr } = await start(project, 'rows.mjs', countInRows(databases.urls)).exited
    assert.deepEqual([stderr, await databases.takeTotals()], ['', [7, 7]])
  })

  for (const [ending, { after = '', status, signal, total = 7, only = runtime }] of Object.entries(ENDINGS)) {
    if (only !== runtime) continue
    test(`${runtime} flushes on ${ending}`, async ({ project, redis }) => {
      const key = `${runtime} ${ending}`
      const source = `${IMPORTS}const key = '${key}'\n${countUntilTheEnd(redis, key)}${after}`
      const child = start(project, 'ends.mjs', source)
      if (signal) await child.output(/counted/).then(() => child.signal(signal))
      const ended = await child.exited
      assert.deepEqual([ended.status ?? ended.signal, await redis.total(key)], [status ?? signal, total], ended.stderr)
    })
  }
}

test.run()
