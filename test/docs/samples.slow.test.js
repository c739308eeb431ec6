import assert from 'node:assert/strict'
import { join } from 'node:path'
import { runScript } from '../support/child.js'
import { startRedis } from '../support/redis.js'
import { startSql } from '../support/sql.js'
import { defer, suite } from '../support/suite.js'
import { compile } from './compile.js'
import { pages, read } from './pages.js'
import { samplesOf } from './samples.js'

const test = suite('the docs', { timeoutMs: 300_000 })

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
  const database = await startSql('postgres')
  defer(() => database.stop({ crash: true }))
  await database.query('CREATE TABLE posts (id integer PRIMARY KEY, likes bigint); INSERT INTO posts VALUES (42, 0)')
  await database.query(
    'CREATE TABLE usage_daily (org_id bigint, day date, tokens bigint, cost numeric(18, 6), PRIMARY KEY (org_id, day))',
  )
  const env = { REDIS_URL: redis.url, DATABASE_URL: database.url }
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
      const options = { cwd: join(out, page.replaceAll('/', '~')), env }
      const { status, stderr } = await runScript(file.replace(/\.ts$/, '.js'), options)
      assert.deepEqual([status, stderr], [0, ''], `${page}:${line} failed:\n${stderr}`)
    }
  }
  assert.deepEqual(await database.query('SELECT likes FROM posts'), [{ likes: '1' }])
  assert.deepEqual(await database.query('SELECT tokens, cost FROM usage_daily'), [{ tokens: '812', cost: '0.004210' }])
})

test.run()
