// Applications outside this checkout that install hotlane as a user would.
import assert from 'node:assert/strict'
import { cpSync, existsSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { root } from '../../scripts/toolchain.js'
import { PATIENT } from '../engine/application.js'
import { runProgram } from '../support/child.js'
import { tempDir } from '../support/leftovers.js'
import { startRedis } from '../support/redis.js'
import { defer } from '../support/suite.js'

/** The core that an installed package should pick: native, unless this machine could not build it. */
export const BEST_CORE = readdirSync(join(root, 'native')).some((file) => file.endsWith('.node')) ? 'native' : 'ts'

/** Not the settings of the npm that runs these tests, and no core forced. */
export const FRESH_ENV = {
  ...Object.fromEntries(
    Object.keys(process.env).flatMap((name) =>
      /^npm_(?!config_(registry|userconfig))/.test(name) ? [[name, undefined]] : [],
    ),
  ),
  HOTLANE_CORE: undefined,
}

export const tool = (name) => join(root, 'test/install/node_modules/.bin', name)

/** Runs a program that must succeed, and resolves to its stdout. */
export async function succeed(cwd, program, args, env) {
  const { status, stdout, stderr } = await runProgram(program, args, { cwd, env: { ...FRESH_ENV, ...env } })
  assert.equal(status, 0, `${program} ${args.join(' ')} failed:\n${stdout}${stderr}`)
  return stdout
}

/** A Redis for the running test or suite. `total(key)` reads it without hotlane. */
export async function useRedis() {
  const redis = await startRedis()
  defer(() => redis.kill())
  return { url: redis.url, total: async (key) => Number(await redis.client.get(key)) }
}

export async function pack() {
  const folder = tempDir()
  await succeed(root, 'npm', ['pack', '--pack-destination', folder])
  return join(folder, readdirSync(folder)[0])
}

/** Runs tsc, strictly and for Node. */
export function compile(project, args) {
  const options = '--strict --module nodenext --target es2022 --lib es2022 --types node --typeRoots'.split(' ')
  const packages = join(root, 'node_modules')
  return succeed(project.dir, join(packages, '.bin/tsc'), [...options, join(packages, '@types'), ...args])
}

/** A repository that holds the working tree, so that uncommitted changes are tested too. */
export async function commitCopy() {
  const folder = tempDir()
  const files = await succeed(root, 'git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'])
  for (const file of files.split('\0')) {
    if (file && existsSync(join(root, file))) cpSync(join(root, file), join(folder, file))
  }
  const identity = ['-c', 'user.name=test', '-c', 'user.email=test@localhost', '-c', 'commit.gpgsign=false']
  for (const args of [['init'], ['add', '.'], ['commit', '-m', 'Copy']])
    await succeed(folder, 'git', [...identity, ...args])
  return folder
}

/** Installs `sources`, as npm names them, in an empty application or in a copy of `template`. */
export async function installProject(sources, { env, template } = {}) {
  const project = emptyProject()
  if (template) cpSync(template, project.dir, { recursive: true })
  await succeed(project.dir, 'npm', ['install', '--prefer-offline', '--no-audit', '--no-fund', ...sources], env)
  return project
}

export function emptyProject() {
  const dir = tempDir()
  const write = (file, text) => writeFileSync(join(dir, file), text)
  write('package.json', '{ "private": true }')
  return { dir, write, node: (...args) => succeed(dir, process.execPath, args) }
}

/**
 * Counts on two threads, and returns the core and the total, which is 7. The total goes through a lock, history and
 * the cache, since a test runner has its own Date, Map and Uint8Array. Needs `createEngine` and `Worker`.
 */
const COUNT = `
  async function count() {
    const engine = createEngine()
    const likes = engine.counter('likes', { rollup: true })
    likes.incrMany(Int32Array.of(42, 42, 42))
    const worker = new Worker("require('hotlane').attachEngine().counter('likes').incr(42, 4)", { eval: true, execArgv: [] })
    await new Promise((resolve, reject) => worker.on('exit', resolve).on('error', reject))
    await engine.flush()
    const today = Math.floor(Date.now() / 864e5) * 864e5
    const days = { from: new Date(today - 864e5), to: new Date(today + 864e5) }
    const total = await engine.locks.run('sum', () => likes.sum(42, days))
    const cache = engine.cache('totals', { local: false })
    await cache.getOrSetMany([42], () => new Map([[42, new Map([['likes', { at: new Date(), bytes: Uint8Array.of(total) }]])]]))
    const cached = await cache.get(42)
    const { at, bytes } = cached.get('likes')
    const result = engine.core + ' ' + (cached instanceof Map && at instanceof Date && bytes instanceof Uint8Array && bytes[0])
    await engine.close()
    return result
  }
`

/** Leaves 7 under `key`, if the engine flushes as its process ends. Needs `createEngine`. */
export function countUntilTheEnd(redis, key) {
  return `const engine = createEngine(${JSON.stringify({ redis: redis.url, ...PATIENT })})
    const likes = engine.counter('likes', { keyPattern: '*' })
    likes.incr(${JSON.stringify(key)}, 7)\n`
}

/** Resolves to 7, which it reads on its thread's own connection, and leaves the engine open. Needs `createEngine`. */
export function readDirectly(redis) {
  return `(async () => {
    const cache = createEngine({ redis: '${redis.url}', timeout: '1m' }).cache('direct', { local: false })
    await cache.set('k', 7)
    for (let read = 0; read < 3; read++) while ((await cache.get('k')) === undefined);
    return cache.get('k')
  })()`
}

export const BY_IMPORT = `import { Worker } from 'node:worker_threads'\nimport { createEngine } from 'hotlane'\n${COUNT}`
export const BY_REQUIRE = `const { Worker } = require('node:worker_threads')\nconst { createEngine } = require('hotlane')\n${COUNT}`
export const PRINT = 'count().then(console.log)\n'
