// The `sql` options as people write them.
import assert from 'node:assert/strict'
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { createEngine } from 'hotlane'
import { createTestEngine } from 'hotlane/testing'
import pg from 'pg'
import { checkTarget, nameOf } from '../../dist/sql/shared/target.js'
import { root } from '../../scripts/toolchain.js'
import { rejects, throws } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { freePort } from '../support/ports.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { onEachDatabase, POSTS } from './tables.js'

const test = suite('the sql options')
const sql = { table: 'posts', column: 'likes' }
const nowhere = async (scheme) => `${scheme}://127.0.0.1:${await freePort()}/app`

test('a bad target is refused with its cause, and without its password', () => {
  for (const [target, cause] of [
    [undefined, /unset/],
    ['', /unset/],
    ['"postgres://me:hunter2@127.0.0.1/app"', /quotes/],
    ['redis://me:hunter2@127.0.0.1', /postgres:\/\//],
    ['host=127.0.0.1 password=hunter2', /postgres:\/\//],
    ['postgres://me:12/hunter2@127.0.0.1/app', /percent-encode/],
    ['postgres://me:12?hunter2@127.0.0.1/app', /percent-encode/],
    ['postgres://me:12#hunter2@127.0.0.1/app', /percent-encode/],
    ['postgres://me:hunter2%@127.0.0.1/app', /percent-encode/],
    ['postgres://me:hunter2@127.0.0.1/app?sslmode=verify', /sslmode.*verify-full/],
    [new pg.Pool({ password: 'hunter2' }), /cannot cross threads/],
    [{ uri: 'mysql://me:hunter2@127.0.0.1/app' }, /did you mean 'url'/],
    [{ url: 'mysql://127.0.0.1/app', markerTable: 'a.b.c' }, /markerTable/],
    [{ url: 'mysql://127.0.0.1/app', markerTable: 'm'.repeat(50) }, /limit is 49/],
  ]) {
    assert.doesNotMatch(throws(() => createEngine({ sql: target }), 'INVALID_ARGUMENT', cause).message, /hunter2/)
  }
})

test('spellings of one database share a name, so they share journals', () => {
  const names = (...targets) => [...new Set(targets.map((target) => nameOf(checkTarget('sql', target))))]
  const url = 'postgres://127.0.0.1/app'
  const same = [
    'postgresql://a:b@127.0.0.1:5432/app?schema=public&user=me@corp\n',
    new URL(url),
    { url, password: 'x' },
  ]
  assert.deepEqual(names(url, ...same), ['sql postgres://127.0.0.1:5432/app hotlane_markers'])
  assert.equal(names(url, `${url}?schema=blog`, `${url}2`, { url, markerTable: 'other' }).length, 4)
  assert.deepEqual(names('postgres://me@/app?host=/run/db'), ['sql postgres:///run/db:5432/app hotlane_markers'])
})

test('addresses that lead to other tables have other names, so they share no journal', () => {
  const [url, pooler] = ['postgres://127.0.0.1/app', '@aws-0-eu-west-1.pooler.supabase.com:6543/postgres']
  const paths = ['-csearch_path%3Done', '-c%20search_path=two', '--search_path=two,public']
  const targets = [url, `${url}?port=5433`, ...paths.map((path) => `${url}?options=${path}`)]
  targets.push(`postgres://postgres.one:x${pooler}`, `postgres://postgres.two:x${pooler}`)
  const namesOf = (urls) => new Set(urls.map((each) => nameOf(checkTarget('sql', each))))
  assert.equal(namesOf(targets).size, targets.length)
  const same = [`${url}?options=-cstatement_timeout=5s`, `postgres://rotated.two:y${pooler}`]
  assert.deepEqual(namesOf([...targets, ...same]), namesOf(targets))
})

test('a counter that cannot work is refused', async () => {
  const engine = openEngine({ sql: await nowhere('postgres') })
  for (const [options, cause] of [
    [{ sql: 'posts' }, /sql: expected an object/],
    [{ sql: { table: 'posts' } }, /sql.column/],
    [{ sql: { ...sql, table: 'a.b.c' } }, /sql.table/],
    [{ sql: { ...sql, id: 'a\0' } }, /NUL/],
    [{ sql: { ...sql, missing: 'ignore' } }, /sql.missing/],
    [{ sql, keyPattern: 'p:*' }, /keyPattern: cannot combine/],
    [{ sql, shards: 2 }, /shards: cannot combine/],
    [{ sql, expireAfter: '1h' }, /expireAfter: cannot combine/],
    [{ sql, rollup: true }, /rollup: .*`redis`/],
    [{ sql, leaderboard: true }, /leaderboard: .*`redis`/],
  ]) {
    throws(() => engine.counter('likes', options), 'INVALID_ARGUMENT', cause)
  }
  assert.equal(
    engine.counter('likes', { sql }),
    engine.counter('likes', { sql: { ...sql, id: 'id', missing: 'report' } }),
  )
  throws(() => engine.counter('likes', { sql: { ...sql, column: 'views' } }), 'INVALID_ARGUMENT', 'already defined')
  throws(() => openEngine().counter('likes', { sql }), 'INVALID_ARGUMENT', 'createEngine({ sql')
})

test('a test engine takes them without a database', async () => {
  const engine = createTestEngine()
  defer(() => engine.close())
  const likes = engine.counter('likes', { sql, rollup: true })
  likes.incr(1, 2)
  const minute = Math.floor(Date.now() / 60_000) * 60_000
  assert.equal(await likes.incrNow(1), 3)
  await engine.flush()
  assert.deepEqual([await likes.get(1), await likes.sum(1, { from: minute - 60_000, to: minute + 120_000 })], [3, 3])
})

test('without the drivers all else works, and a database says which to install', async () => {
  const dir = tempDir()
  cpSync(join(root, 'dist/bundle'), join(dir, 'dist/bundle'), { recursive: true })
  mkdirSync(join(dir, 'node_modules'))
  symlinkSync(join(root, 'node_modules/signal-exit'), join(dir, 'node_modules/signal-exit'))
  const { createEngine: create } = await import(pathToFileURL(join(dir, 'dist/bundle/index.cjs')).href)
  assert.equal(await openEngine({}, create).counter('likes').incrNow(1), 1)
  for (const [scheme, driver] of Object.entries({ postgres: 'pg', mariadb: 'mysql2' })) {
    await rejects(
      openEngine({ sql: await nowhere(scheme) }, create).ready(),
      'INVALID_ARGUMENT',
      `npm install ${driver}`,
    )
  }
})

test.run()

onEachDatabase('targets', (test, isPostgres) => {
  test("a module gives the driver's options, and one that is wrong is named", async (db) => {
    await db.create('posts', POSTS, [1])
    const { url } = db.server
    const options = isPostgres
      ? { connectionString: url }
      : { uri: url, allowPublicKeyRetrieval: true, decimalNumbers: true, nestTables: true }
    const [module, wrong] = [join(tempDir(), 'database.mjs'), join(tempDir(), 'wrong.mjs')]
    writeFileSync(
      module,
      `export default async () => (${JSON.stringify({ dialect: isPostgres ? 'postgres' : 'mysql', options })})`,
    )
    writeFileSync(wrong, `export default () => ({ dialect: 'oracle', options: {} })`)
    assert.equal(await db.open({}, { sql: { module } }).likes.incrNow(1), 1)
    await rejects(db.open({}, { sql: { module: wrong } }).engine.ready(), 'INVALID_ARGUMENT', /sql.module: .*'oracle'/)
  })

  test('a table and the markers may lie in other schemas', async (db) => {
    await db.query('CREATE SCHEMA blog; CREATE SCHEMA ops')
    await db.create('blog.posts', POSTS, [1])
    const { likes } = db.open({ table: 'blog.posts' }, { sql: { url: db.server.url, markerTable: 'ops.marks' } })
    assert.equal(await likes.record({ id: 1, eventId: 'e' }), 'counted')
    assert.deepEqual(
      [await db.column('blog.posts'), (await db.query('SELECT 1 FROM ops.marks_events')).length],
      [{ 1: 1 }, 1],
    )
  })
})
