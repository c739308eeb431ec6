import assert from 'node:assert/strict'
import { cpSync, mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { root } from '../../scripts/toolchain.js'
import { runProgram, runScript, writeModule } from '../support/child.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'
import { pages, read } from './pages.js'
import { samplesOf } from './samples.js'

const test = suite('the docs', { timeoutMs: 300_000 })

const compilerOptions = {
  target: 'es2022',
  lib: ['es2024', 'esnext.disposable'],
  module: 'nodenext',
  types: ['node'],
  strict: true,
  checkJs: true,
  skipLibCheck: true,
  rootDir: '.',
  outDir: 'out',
}

/** Compiles pages, given as `{ name: markdown }`. Resolves to the errors, by page and line, and the output's folder. */
async function compile(markdowns) {
  const dir = `${writeModule('')}.d`
  const write = (file, text) => {
    mkdirSync(dirname(join(dir, file)), { recursive: true })
    writeFileSync(join(dir, file), text)
  }
  write('package.json', '{ "type": "module" }')
  cpSync(new URL('stand-ins.ts', import.meta.url), join(dir, 'stand-ins.ts'))
  const files = ['stand-ins.ts']
  for (const [page, markdown] of Object.entries(markdowns)) {
    for (const { file, source } of samplesOf(markdown)) {
      files.push(`${page.replaceAll('/', '~')}/${file}`)
      write(files.at(-1), source)
    }
  }
  write('tsconfig.json', JSON.stringify({ compilerOptions, files }))
  const { status, stdout, stderr } = await runProgram(join(root, 'node_modules/.bin/tsc'), [], { cwd: dir })
  assert.ok(status === 0 || stdout.includes('error TS'), stderr)
  // JavaScript has no way to give a parameter its type.
  const errors = stdout
    .split(/\n(?=\S)/)
    .filter((error) => error.trim() && !/^\S+\.c?js\(\S+ error TS70(06|31)/.test(error))
  const located = errors.map((error) =>
    error
      .trim()
      .replace(/^(\S+)\/\S+\((\d+),\d+\)/, '$1:$2')
      .replace('~', '/'),
  )
  return { errors: located, out: join(dir, 'out') }
}

test('every code sample compiles against the built package', async () => {
  const { errors } = await compile(Object.fromEntries(pages.map((page) => [page, read(page)])))
  assert.equal(
    errors.length,
    0,
    `${errors.join('\n')}\nA name that stands for the application's belongs in test/docs/stand-ins.ts`,
  )
})

test('a wrong sample is reported with its page and line', async () => {
  const { errors } = await compile({
    'a.md': "```ts\nconst likes = engine.counter('likes')\n```\n```js\nlikes.inc(1)\n```\n",
  })
  assert.match(errors.join('\n'), /^a\.md:5: error .*'inc'[^\n]*$/)
})

// The other pages' samples need an application around them, or name servers that are not here.
test('the samples of the README and of the guides to counting run, each against an empty Redis', async () => {
  const redis = await startRedis()
  defer(() => redis.kill())
  const local = /redis:\/\/(localhost|127\.0\.0\.1)(:6379)?(?![:\d])/g
  const guides = ['README.md', 'docs/counters.md', 'docs/durability.md'].map((page) => [
    page,
    read(page).replaceAll(local, redis.url),
  ])
  const { out } = await compile(Object.fromEntries(guides))
  for (const [page, markdown] of guides) {
    const samples = samplesOf(markdown)
    for (const { source } of samples) {
      const elsewhere = /rediss?:\/\/[^'"`\s]*/.exec(source.replaceAll(redis.url, ''))
      assert.equal(elsewhere, null, 'a sample that is run may name only redis://localhost:6379, or REDIS_URL')
    }
    // A named sample that another mentions is its worker, and runs through it.
    const isWorker = ({ file, named }) =>
      named && samples.some((other) => other.file !== file && other.source.includes(file.slice(0, -2)))
    const programs = samples.filter((sample) => !isWorker(sample))
    assert.ok(programs.length > 0)
    for (const { file, line } of programs) {
      await redis.client.flushall()
      const options = { cwd: join(out, page.replaceAll('/', '~')), env: { REDIS_URL: redis.url } }
      const { status, stderr } = await runScript(file.replace(/\.ts$/, '.js'), options)
      assert.deepEqual([status, stderr], [0, ''], `${page}:${line} failed:\n${stderr}`)
    }
  }
})

test.run()
