// A database that cannot take the counts says why, and has them all once it is mended.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { systemClock as clock } from '../../dist/base/clock.js'
import { inspectColumn } from '../../dist/counter/stores/sql/inspect.js'
import { OwnTables } from '../../dist/counter/stores/sql/own-tables.js'
import { outcomeOf } from '../../dist/counter/stores/sql/receipt.js'
import { schemaOf } from '../../dist/counter/stores/sql/schema.js'
import { rangeWarningsOf, warningsOf } from '../../dist/counter/stores/sql/warnings.js'
import { Link } from '../../dist/sql/link.js'
import { checkTarget } from '../../dist/sql/shared/target.js'
import { eventually, rejects } from '../support/expect.js'
import { defer } from '../support/suite.js'
import { onEachDatabase, POSTS, range, setAside } from './tables.js'

const FORMAT_1 = JSON.parse(readFileSync(new URL('format-1.json', import.meta.url), 'utf8'))
const REFUSED_1 = JSON.parse(readFileSync(new URL('refused-1.json', import.meta.url), 'utf8'))
const PATIENCE = { timeoutMs: 40_000 }

onEachDatabase('setup', (test, isPostgres) => {
  const dialect = isPostgres ? 'postgres' : 'mysql'
  const targetOf = ({ server }, markerTable) => ({ url: server.url, markerTable })

  /** Counts 5 while something is wrong. The error must be `cause`, and post 1 must have them after `mend`. */
  async function waitsFor(db, cause, mend, options) {
    const { engine, likes, errors } = db.open({}, { timeout: '1s', ...options })
    likes.incr(1, 5)
    await eventually(() => rejects(engine.ready(), 'STORE_REJECTED', cause), PATIENCE)
    await eventually(() => rejects(engine.flush(), 'STORE_REJECTED', cause), PATIENCE)
    assert.ok(errors.some(({ message }) => cause.test(message)))
    await mend()
    await eventually(() => engine.flush(), PATIENCE)
    await eventually(() => engine.ready(), PATIENCE)
    assert.deepEqual([(await db.column())[1], (await engine.stats()).lostCounts], [5, 0])
  }

  /** A user who may only read posts. */
  async function newUser(db, name) {
    await db.query(`CREATE USER ${name} ${isPostgres ? 'PASSWORD' : 'IDENTIFIED BY'} 'secret';
      GRANT SELECT ON posts TO ${name}`)
    return db.server.url.replace(/\/\/.*@/, `//${name}:secret@`)
  }

  test('a missing table', (db) => waitsFor(db, /posts. does not exist/, () => db.create('posts', POSTS, [1])))

  test('a missing column', async (db) => {
    await db.create('posts', 'id integer PRIMARY KEY', [1])
    await waitsFor(db, /'likes' does not exist/, () => db.query('ALTER TABLE posts ADD likes bigint'))
  })

  test('no right to create, and then none to update', async (db) => {
    await db.create('posts', POSTS, [1])
    const sql = { url: await newUser(db, 'guest'), markerTable: 'own' }
    await waitsFor(
      db,
      /cannot create .*hotlane schema/,
      async () => {
        await db.query(`${schemaOf(dialect, sql).join(';')};
          GRANT SELECT, INSERT, UPDATE, DELETE ON own TO guest; GRANT SELECT, INSERT, UPDATE, DELETE ON own_events TO guest`)
        await eventually(() =>
          rejects(db.open({}, { sql }).engine.ready(), 'STORE_REJECTED', /GRANT UPDATE \(.likes.\)/),
        )
        await db.query('GRANT UPDATE (likes) ON posts TO guest')
      },
      { sql },
    )
  })

  test('a server that is read-only', async (db) => {
    await db.create('posts', POSTS, [1])
    const sql = await newUser(db, 'reader')
    await db.open().engine.ready()
    for (const table of ['posts', 'hotlane_markers', 'hotlane_markers_events'])
      await db.query(`GRANT ALL ON ${table} TO reader`)
    const set = (on) =>
      db.query(
        isPostgres ? `ALTER USER reader SET default_transaction_read_only = ${on}` : `SET GLOBAL read_only = ${on}`,
      )
    await set('on')
    defer(() => set('off'))
    await waitsFor(db, /read-only/, () => set('off'), { sql })
  })

  test('a wrong password is named at once, and never shown', async (db) => {
    const { engine } = db.open({}, { sql: { url: db.server.url, password: 'not-the-one' }, timeout: '1h' })
    const { message } = await rejects(engine.ready(), 'STORE_REJECTED', /password/i)
    assert.doesNotMatch(message, /not-the-one|test-password/)
    const url = db.server.url.replace('test-password', 'stale')
    await db.create('posts', POSTS)
    await db.open({}, { sql: { url, password: 'test-password' } }).engine.ready()
  })

  test('a table that goes, or that a migration locks, holds up no other', async (db) => {
    await db.create('posts', POSTS, [1])
    await db.create('others', POSTS, [1])
    const { engine, likes } = db.open({}, { timeout: '3s' })
    const others = engine.counter('others', { sql: { table: 'others', column: 'likes' } })
    await eventually(() => likes.incrNow(1, 0), PATIENCE)
    const migration = await db.session()
    const lock = isPostgres ? ['BEGIN; LOCK posts', 'COMMIT'] : ['LOCK TABLES posts WRITE', 'UNLOCK TABLES']
    const faults = [
      [...lock, 'STORE_UNAVAILABLE', /'posts' wait: the table is locked/],
      [
        'ALTER TABLE posts RENAME TO gone',
        'ALTER TABLE gone RENAME TO posts',
        'STORE_REJECTED',
        /'posts' wait: .*exist/,
      ],
    ]
    for (const [round, [harm, mend, code, cause]] of faults.entries()) {
      await migration.query(harm)
      likes.incr(1)
      others.incr(1)
      await Promise.all([eventually(() => rejects(engine.flush(), code, cause), PATIENCE), rejects(likes.get(1), code)])
      assert.deepEqual(await db.column('others'), { 1: round + 1 })
      await migration.query(mend)
      await eventually(() => engine.flush(), PATIENCE)
      assert.deepEqual(await db.column(), { 1: round + 1 })
    }
  })

  test('a migration that widens a type is noticed before anything is dropped', async (db) => {
    await db.create('posts', 'id integer PRIMARY KEY, likes integer DEFAULT 0', [1])
    const { engine, likes, errors } = db.open()
    await likes.incrNow(1)
    await db.query(
      isPostgres
        ? 'ALTER TABLE posts ALTER id TYPE text, ALTER likes TYPE bigint'
        : 'ALTER TABLE posts MODIFY id varchar(9), MODIFY likes bigint',
    )
    await db.query(`INSERT INTO posts VALUES ('abc', 0)`)
    likes.incrMany([1, 'abc'], 2 ** 40)
    await engine.flush()
    assert.deepEqual([await db.column(), errors], [{ 1: 2 ** 40 + 1, abc: 2 ** 40 }, []])
  })

  test('a new row that lacks a required column waits', async (db) => {
    await db.create('posts', `${POSTS}, title varchar(9) NOT NULL`)
    const { engine, likes } = db.open({ missing: 'insert' }, { timeout: '1s' })
    likes.incr(1, 5)
    await eventually(() => rejects(engine.flush(), 'STORE_REJECTED', 'title'), PATIENCE)
    await db.query(`ALTER TABLE posts ALTER title SET DEFAULT 'new'`)
    await eventually(() => engine.flush(), PATIENCE)
    assert.deepEqual(await db.column(), { 1: 5 })
  })

  test("a fence waits for its writer's open transaction, in a table with the collation that an ORM gives it", async (db) => {
    const target = checkTarget('sql', { url: db.server.url, markerTable: 'declared' })
    const link = await Link.connect(target, { clock, timeoutMs: 20_000 })
    defer(() => link.close())
    const collation = link.dialect === 'postgres' ? 'COLLATE "und-x-icu"' : 'COLLATE utf8mb4_unicode_ci'
    await db.create(
      'declared',
      `writer varchar(64) ${collation} PRIMARY KEY, seq bigint, counted bigint, outcome text, expires_at bigint`,
    )
    await db.query(`INSERT INTO declared (writer) VALUES ('a1:1')`)
    const session = await db.session()
    await session.query('BEGIN')
    await session.query(`UPDATE declared SET seq = 1 WHERE writer = 'a1:1'`)
    await assert.rejects(new OwnTables(link).fence('a1'), { reason: 'locked' })
    await session.query('COMMIT')
    await new OwnTables(link).fence('a1')
  })

  test('an inspection names wrong types, and warns of what may be regretted', async (db) => {
    const link = await Link.connect(checkTarget('sql', db.server.url), { clock, timeoutMs: 20_000 })
    defer(() => link.close())
    const columns = `${POSTS}, slug varchar(9), day date, price decimal(8, 2), small integer, ranked bigint,
      twice bigint GENERATED ALWAYS AS (likes * 2) STORED, UNIQUE (slug, day)`
    await db.create('posts', columns, [1])
    await db.query('CREATE INDEX by_rank ON posts (day, ranked)')
    const inspect = async (given) => {
      const shape = await inspectColumn(link, { table: 'posts', column: 'likes', ...given })
      return [...warningsOf(shape), ...(await rangeWarningsOf(link, shape))].map(({ finding }) => finding)
    }
    for (const [given, cause] of [
      [{ column: 'slug' }, /'slug' .* needs an integer type/],
      [{ column: 'price' }, /\(8,2\); a total needs/],
      [{ column: 'twice' }, /generated/],
      [{ column: 'id' }, /both/],
      [{ id: 'slug' }, /'slug' .* is not unique/],
      [{ id: 'day' }, /'day' .* is date/],
      [{ table: 'Posts' }, /own case/],
      [{ table: 'nowhere.posts' }, /does not exist/],
    ]) {
      await rejects(inspect(given), 'STORE_REJECTED', cause)
    }
    assert.deepEqual([await inspect({}), await inspect({ column: 'small' })], [[], []])
    await db.query('UPDATE posts SET small = 2000000000')
    assert.match((await inspect({ column: 'small' })).join(), /^[^,]*, and has reached 2000000000 of 2147483647/)
    assert.match((await inspect({ column: 'ranked' })).join(), /indexed \('by_rank'\)/)
    if (isPostgres) return
    await db.query('ALTER TABLE posts ENGINE = MyISAM')
    await rejects(inspect({}), 'STORE_REJECTED', 'InnoDB')
  })

  test('engines that start together create the tables once', async (db) => {
    await db.create('posts', POSTS, [1])
    const engines = range(4).map(() => db.open({}, { sql: targetOf(db, 'raced') }))
    await Promise.all(engines.map(({ engine }) => engine.ready()))
    await Promise.all(engines.map(({ likes }) => likes.incrNow(1)))
    assert.deepEqual([await db.column(), engines.flatMap(({ errors }) => errors)], [{ 1: 4 }, []])
  })

  test('markers that go back are replayed, and markers that are dropped are reported', async (db) => {
    await db.create('posts', POSTS, [1])
    const { engine, likes, errors } = db.open({}, { sql: targetOf(db, 'fragile') })
    await likes.incrNow(1, 100)
    await db.query('CREATE TABLE saved AS SELECT * FROM fragile')
    likes.incr(1, 10)
    assert.equal(await likes.record({ id: 1, eventId: 'e' }), 'counted')
    await db.query(`BEGIN; DELETE FROM fragile; INSERT INTO fragile SELECT * FROM saved; DELETE FROM fragile_events;
      UPDATE posts SET likes = 100; COMMIT`)
    assert.equal(await likes.get(1), 111)
    assert.deepEqual([await db.column(), (await engine.stats()).flush.replays, errors], [{ 1: 111 }, 2, []])

    await db.query('DROP TABLE fragile, fragile_events')
    likes.incr(1, 1000)
    await engine.flush()
    assert.deepEqual(await db.column(), { 1: 1111 })
    // The batch has one report, and the awaited writes another.
    assert.deepEqual(
      [new Set(errors.map(({ code }) => code)), (await engine.stats()).lostCounts],
      [new Set(['COUNTS_LOST']), 111],
    )
    assert.match(errors[0].message, /\/app lacks up to (10|101) counts/)
  })

  test('a user with only the tables of 1.1 counts, and loses refused amounts until the third is granted', async (db) => {
    await db.create('posts', POSTS, [1])
    const sql = { url: await newUser(db, 'earlier'), markerTable: 'old' }
    await db.query(`${FORMAT_1.schema[dialect].join(';').replaceAll('kept', 'old')};
      GRANT ALL ON old TO earlier; GRANT ALL ON old_events TO earlier; GRANT UPDATE ON posts TO earlier`)
    const { engine, likes, errors } = db.open({}, { sql })
    await engine.ready()
    likes.incrMany([1, 2], 5)
    await engine.flush()
    assert.deepEqual([await db.column(), (await engine.stats()).lostCounts, await setAside(engine)], [{ 1: 5 }, 5, {}])
    assert.match(errors[0].message, /^dropped the counts for id 2 .*hotlane schema/)

    await db.query(`${schemaOf(dialect, sql).join(';')}; GRANT ALL ON old_refused TO earlier`)
    await engine.ready()
    likes.incr(2, 3)
    await engine.flush()
    assert.deepEqual(await setAside(engine), { 2: 3 })
  })

  test('refused amounts of format 1 merge and land, old ones are reported, and a later format is left alone', async (db) => {
    await db.create('posts', POSTS)
    await db.query(REFUSED_1.schema[dialect].join(';'))
    for (const row of REFUSED_1.rows) {
      await db.query(
        `INSERT INTO aside_refused VALUES (${row.map((_, at) => (isPostgres ? `$${at + 1}` : '?')).join()})`,
        row,
      )
    }
    const { engine, likes, errors } = db.open({}, { sql: targetOf(db, 'aside') })
    assert.deepEqual(await setAside(engine), { 1: 7, 2: -4 })
    likes.incr(1)
    await engine.flush()
    const { counts } = await eventually(() => errors.find(({ code }) => code === 'COUNTS_LOST') ?? false, PATIENCE)
    assert.deepEqual(counts, [{ kind: 'counter', name: 'likes', id: '2', amount: -4 }])
    assert.deepEqual([await setAside(engine), (await engine.stats()).lostCounts], [{ 1: 8 }, 4])
    await db.query('INSERT INTO posts (id) VALUES (1), (3)')
    assert.deepEqual(await engine.refused.retry(), { applied: 1, left: 0 })
    assert.deepEqual([await db.column(), (await db.query('SELECT 1 FROM aside_refused')).length], [{ 1: 8, 3: 0 }, 1])
  })

  test('rows of format 1 are read, expired ones are pruned, and a later format is refused', async (db) => {
    await db.create('posts', POSTS, [1])
    const sql = targetOf(db, 'kept')
    await db.query(FORMAT_1.schema[dialect].join(';'))
    const slots = isPostgres ? '$1, $2, $3, $4, $5' : '?, ?, ?, ?, ?'
    for (const row of FORMAT_1.markers) await db.query(`INSERT INTO kept VALUES (${slots})`, row)
    const expired = range(6000).map((n) => `('${n}', 1)`)
    await db.query(`INSERT INTO kept_events VALUES ('${FORMAT_1.event}', ${2 ** 50}), ${expired.join()}`)
    const { engine, likes, errors } = db.open({}, { sql })
    assert.deepEqual([await likes.record({ id: 1, eventId: 'order-1' }), await likes.incrNow(1)], ['duplicate', 1])
    await eventually(async () => (await db.query('SELECT 1 FROM kept_events')).length === 1, PATIENCE)
    const rows = await db.query(`SELECT writer, outcome FROM kept
      WHERE counted <> 1 AND writer NOT LIKE 'r1:%' AND writer NOT LIKE 'watermark:%' ORDER BY counted`)
    assert.deepEqual([rows.map(({ writer }) => writer), errors], [['hotlane', 'bbbbbbbbbbbbbbbbbb'], []])
    const { answers, handedBack, dropped } = outcomeOf(rows[1].outcome)
    assert.deepEqual(
      [answers[0], answers[1].code, handedBack.map(({ part, from, to }) => [part, from, to]), dropped[0].size],
      ['+7', 'STORE_UNAVAILABLE', [[0, 1, 2]], 4],
    )
    await db.query(`UPDATE kept SET seq = 2 WHERE writer = 'hotlane'`)
    await rejects(likes.incrNow(1), 'STORE_REJECTED', 'later version')
    await rejects(engine.ready(), 'STORE_REJECTED', 'later version')
    await db.query(`UPDATE kept SET seq = 1 WHERE writer = 'hotlane'`)
    await eventually(() => engine.flush(), PATIENCE)
    assert.deepEqual(await db.column(), { 1: 1 })
  })
})
