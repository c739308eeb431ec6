import assert from 'node:assert/strict'
import { cpSync, existsSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { listFiles, root } from '../../scripts/toolchain.js'
import { runProgram, runScript, writeModule } from '../support/child.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'
import { samplesOf } from './samples.js'

const test = suite('the docs', { timeoutMs: 120_000 })
const pages = [...readdirSync(root), ...listFiles(join(root, 'docs')).map((file) => `docs/${file}`)].filter((file) =>
  file.endsWith('.md'),
)
const read = (page) => readFileSync(join(root, page), 'utf8')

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

test("the README's samples run, each against an empty Redis", async () => {
  const redis = await startRedis()
  defer(() => redis.kill())
  const readme = read('README.md').replaceAll(/redis:\/\/(localhost|127\.0\.0\.1)(:6379)?(?![:\d])/g, redis.url)
  const samples = samplesOf(readme)
  for (const { source } of samples) {
    const elsewhere = /rediss?:\/\/[^'"`\s]*/.exec(source.replaceAll(redis.url, ''))
    assert.equal(elsewhere, null, 'a sample that is run may name only redis://localhost:6379, or REDIS_URL')
  }
  const { out } = await compile({ 'README.md': readme })
  // A named sample that another mentions is its worker, and runs through it.
  const isWorker = ({ file, named }) =>
    named && samples.some((other) => other.file !== file && other.source.includes(file.slice(0, -2)))
  const programs = samples.filter((sample) => !isWorker(sample))
  assert.ok(programs.length > 0)
  for (const { file, line } of programs) {
    await redis.client.flushall()
    const cwd = join(out, 'README.md')
    const { status, stderr } = await runScript(file.replace(/\.ts$/, '.js'), { cwd, env: { REDIS_URL: redis.url } })
    assert.deepEqual([status, stderr], [0, ''], `README.md:${line} failed:\n${stderr}`)
  }
})

test('every link within the project leads to a file, and to a heading if it names one', () => {
  const anchorsOf = (markdown) =>
    [...markdown.matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replaceAll(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    )
  const broken = pages.flatMap((page) =>
    [
      ...read(page)
        .replaceAll(/```[^]*?```|`[^`\n]*`/g, '')
        .matchAll(/\]\((?!\w+:)([^)#]*)#?([^)]*)\)/g),
    ].flatMap(([link, path, anchor]) => {
      const file = path ? join(dirname(page), path) : page
      const leads = existsSync(join(root, file)) && (!anchor || anchorsOf(read(file)).includes(anchor))
      return leads ? [] : [`${page}: ${link}`]
    }),
  )
  assert.deepEqual(broken, [])
})

test.run()
