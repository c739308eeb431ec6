// hotlane schema, and hotlane doctor on a database.
import assert from 'node:assert/strict'
import { POSTS, onEachDatabase } from '../sql/tables.js'
import { rejects } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { startRedis } from '../support/redis.js'
import { defer } from '../support/suite.js'
import { hotlane } from './hotlane.js'

const LIKES = '--table posts --column likes'

/** `found` lists the findings as 'severity check'. */
async function doctor(DATABASE_URL, flags, env) {
  const { status, stdout, stderr } = await hotlane(`doctor --json ${flags}`, { env: { DATABASE_URL, ...env } })
  assert.equal(stderr, '')
  assert.doesNotMatch(stdout, /test-password|s3cret/)
  const report = JSON.parse(stdout)
  return { status, ...report, found: report.findings?.map(({ severity, check }) => `${severity} ${check}`) }
}

onEachDatabase('the command line', (test, isPostgres) => {
  async function newUser(db, name, rights) {
    await db.query(`CREATE USER ${name} ${isPostgres ? 'PASSWORD' : 'IDENTIFIED BY'} 's3cret';
      GRANT ${rights} ON posts TO ${name}`)
    // Before PostgreSQL 15, anyone may create tables there.
    if (isPostgres) await db.query('REVOKE CREATE ON SCHEMA public FROM PUBLIC')
    return db.server.url.replace(/\/\/.*@/, `//${name}:s3cret@`)
  }

  test('doctor finds nothing in a sound database, and creates nothing', async (db) => {
    await db.create('posts', POSTS, [1])
    const flags = `${LIKES} --insert --marker-table untouched --strict`
    const { status, stdout } = await hotlane(`doctor --sql ${db.server.url} ${flags}`)
    assert.match(
      stdout,
      /^database +\w+:\/\/127.0.0.1:\d+\/app +(PostgreSQL|MariaDB|MySQL) [\d.]+\n\n0 problems, 0 warn/,
    )
    const made = await db.query("SELECT 1 FROM information_schema.tables WHERE table_name LIKE 'untouched%'")
    assert.deepEqual([status, made, await db.column()], [0, [], { 1: 0 }])
  })

  test("schema's output, run by a migration, serves a user who may not create tables", async (db) => {
    await db.create('posts', POSTS, [1])
    const url = await newUser(db, 'app', 'SELECT (id, likes), UPDATE (likes)')
    const flags = `${LIKES} --marker-table migrated`
    const before = await doctor(url, flags)
    assert.deepEqual([before.status, before.found], [1, ['problem own tables']])
    assert.match(before.findings[0].finding, /cannot create/)

    const { stdout: migration } = await hotlane('schema --marker-table migrated', { env: { DATABASE_URL: url } })
    for (let run = 0; run < 2; run++) await db.query(migration)
    for (const table of ['migrated', 'migrated_events', 'migrated_refused']) {
      await db.query(`GRANT SELECT, INSERT, UPDATE, DELETE ON ${table} TO app`)
    }
    assert.deepEqual((await doctor(url, flags)).found, [])
    const { engine, likes, errors } = db.open({}, { sql: { url, markerTable: 'migrated' } })
    await engine.ready()
    likes.incr(1, 5)
    const event = { id: 1, eventId: 'once' }
    assert.deepEqual([await likes.record(event), await likes.record(event)], ['counted', 'duplicate'])
    await engine.flush()
    assert.deepEqual([await db.column(), errors], [{ 1: 6 }, []])
  })

  test('doctor names a wrong table, column, type or right in the words of ready()', async (db) => {
    await db.create('posts', `${POSTS}, title text`, [1])
    const url = await newUser(db, 'reader', 'SELECT')
    await db.open().engine.ready()
    await db.query('GRANT ALL ON hotlane_markers TO reader; GRANT ALL ON hotlane_markers_events TO reader')
    const [post, posts] = await Promise.all([
      doctor(url, '--table post --column likes --column title'),
      doctor(url, '--table posts --column like --column title --column likes'),
    ])
    const findings = [...post.findings, ...posts.findings]
    assert.deepEqual([post.status, posts.status, findings.length], [1, 1, 4])
    for (const [at, sql] of [{ table: 'post' }, { column: 'like' }, { column: 'title' }, {}].entries()) {
      const { message } = await rejects(db.open(sql, { sql: url }).engine.ready(), 'STORE_REJECTED')
      assert.equal(findings[at].finding, message)
    }
  })

  test('doctor warns of an indexed total and a column near its end, and an id that is not unique is a problem', async (db) => {
    await db.create('posts', 'id integer PRIMARY KEY, likes integer DEFAULT 2000000000, views integer DEFAULT 7', [1])
    await db.query('CREATE INDEX by_likes ON posts (likes)')
    const { status, found, findings } = await doctor(db.server.url, `${LIKES} --column views`)
    assert.deepEqual([status, found], [0, ['warning indexed total', 'warning range']])
    assert.match(findings[1].finding, /'likes' .* has reached 2000000000 of 2147483647/)
    const shared = await doctor(db.server.url, `${LIKES} --id-column views`)
    assert.deepEqual([shared.status, shared.found], [1, ['problem column']])
    const unnamed = await doctor(db.server.url, '--strict')
    assert.deepEqual([unnamed.status, unnamed.found], [1, ['warning column']])
  })

  test('doctor names a refused login and a server that takes no writes', async (db) => {
    const refused = await doctor(db.server.url.replace('test-password', 's3cret'), LIKES)
    assert.deepEqual([refused.status, refused.found], [3, ['problem connection']])
    await db.create('posts', POSTS)
    const url = await newUser(db, 'standby', 'SELECT, UPDATE')
    await db.open().engine.ready()
    await db.query('GRANT ALL ON hotlane_markers TO standby; GRANT ALL ON hotlane_markers_events TO standby')
    const setting = isPostgres ? 'ALTER USER standby SET default_transaction_read_only' : 'SET GLOBAL read_only'
    await db.query(`${setting} = on`)
    defer(() => db.query(`${setting} = off`))
    const readOnly = await doctor(url, LIKES)
    assert.deepEqual([readOnly.status, readOnly.found], [1, ['problem replication']])
  })

  if (!isPostgres) return

  test('doctor says so when it cannot read a narrow column, and keeps its other findings', async (db) => {
    await db.create('posts', 'id integer, likes integer')
    await db.query('CREATE TABLE heir () INHERITS (posts)')
    defer(() => db.query('DROP TABLE heir'))
    await (await db.session()).query('BEGIN; LOCK posts')
    const { status, found, findings } = await doctor(db.server.url, `${LIKES} --timeout 2s`)
    assert.deepEqual([status, found], [0, ['warning unique id', 'warning range']])
    assert.match(findings[1].finding, /greatest value .* is unknown/)
  })

  test('beside Redis, doctor reads DATABASE_URL only when a flag asks for the database', async () => {
    const redis = await startRedis()
    defer(() => redis.kill())
    const away = `postgres://app:s3cret@127.0.0.1:${await freePort()}/app`
    for (const flags of [`--redis ${redis.url}`, `--lock-node ${redis.url}`]) {
      const [alone, ...others] = await Promise.all(['', away, 'file:dev.db'].map((url) => doctor(url, flags)))
      assert.deepEqual([alone.status, others], [0, [alone, alone]])
    }
    const both = await doctor(away, LIKES, { REDIS_URL: redis.url })
    const reached = both.servers.map(({ role, reachable }) => `${role} ${reachable}`)
    assert.deepEqual([both.status, reached], [3, ['store true', 'database false']])
  })

  test('schema takes a dialect as people name it, or the schema of an address', async () => {
    const json = async (flags, DATABASE_URL) =>
      JSON.parse((await hotlane(`schema --json ${flags}`, { env: { DATABASE_URL } })).stdout)
    assert.deepEqual((await json('--dialect MariaDB', 'file:dev.db')).tables, [
      '`hotlane_markers`',
      '`hotlane_markers_events`',
      '`hotlane_markers_refused`',
    ])
    assert.equal((await json('', 'postgresql://127.0.0.1/app?schema=blog')).tables[0], '"blog"."hotlane_markers"')
  })

  test('wrong usage is named, without a password', async ({ server: { url } }) => {
    const cases = [
      ['schema', /--dialect: name one/],
      ['schema --dialect sqlite', /--dialect: .*postgres/],
      [`schema --dialect ${url}`, /an address goes in --sql/],
      ['schema --dialect mysql --marker-table a\x1bb', /control character/],
      [`doctor ${LIKES}`, /--sql: name the database/],
      [`doctor --sql ${url} --table posts`, /--column: is required/],
      [`doctor --sql ${url} --column likes`, /--column: goes with --table/],
    ]
    const check = async ([line, cause]) => {
      const { status, stdout, stderr } = await hotlane(line)
      assert.match(stderr, cause)
      assert.deepEqual([status, stdout, stderr.includes('test-password')], [2, '', false])
    }
    await Promise.all(cases.map(check))
  })
})
