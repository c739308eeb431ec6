// Rows and ids as applications really have them. One that is bad is named, and holds up no other.
import assert from 'node:assert/strict'
import { hash } from 'node:crypto'
import fc from 'fast-check'
import { eventually, rejects } from '../support/expect.js'
import { defer } from '../support/suite.js'
import { onEachDatabase, POSTS, range, refusedIds, setAside } from './tables.js'

const UUID = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'
const lost = async (engine) => (await engine.stats()).lostCounts

onEachDatabase('data', (test, isPostgres) => {
  // A large batch first tries one plain UPDATE, and a small one does not.
  for (const size of [8, 300]) {
    test(`among ${size} rows, NULL is 0, and a deleted row, an overflow, a CHECK and bad ids are named`, async (db) => {
      const ids = range(size)
      await db.create('posts', 'id integer PRIMARY KEY, likes integer DEFAULT 0 CHECK (likes >= 0)', ids)
      await db.query(`UPDATE posts SET likes = NULL WHERE id = 1; DELETE FROM posts WHERE id = 2;
        UPDATE posts SET likes = ${2 ** 31 - 1} WHERE id = 3`)
      const { engine, likes, errors } = db.open()
      const bad = ['abc', '7abc', '7.0', '1e1', ' 7', '9'.repeat(30), 2 ** 32 + 7]
      likes.incrMany([...ids, ...bad])
      likes.incr(4, -6)
      await engine.flush()
      const expected = { ...Object.fromEntries(ids.map((id) => [id, 1])), 3: 2 ** 31 - 1, 4: 0 }
      delete expected[2]
      assert.deepEqual(await db.column(), expected)
      assert.deepEqual(refusedIds(errors), [2, 3, 4, ...bad].map(String).sort())
      const kept = { 2: 1, 3: 1, 4: -5, ...Object.fromEntries(bad.map((id) => [id, 1])) }
      assert.deepEqual([await setAside(engine), await lost(engine)], [kept, 0])
      assert.deepEqual(await likes.getMany([1, 2, 4, 2 ** 32 + 7]), [1, 0, 0, 0])
      await rejects(likes.get('7abc'), 'STORE_REJECTED', 'integer')
    })

    test(`among ${size} rows, a trigger that raises or skips costs only its own`, async (db) => {
      await db.create('posts', POSTS, range(size))
      await db.query(
        isPostgres
          ? `CREATE OR REPLACE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               IF NEW.id = 5 THEN RAISE 'is archived'; ELSIF NEW.id = 6 THEN RETURN NULL; END IF; RETURN NEW; END $$;
             CREATE TRIGGER guard BEFORE UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION guard()`
          : `CREATE TRIGGER guard BEFORE UPDATE ON posts FOR EACH ROW
             IF NEW.id IN (5, 6) THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'is archived'; END IF`,
      )
      const { engine, likes, errors } = db.open()
      likes.incrMany(range(size))
      await engine.flush()
      assert.deepEqual(
        await db.column(),
        Object.fromEntries(range(size).map((id) => [id, id === 5 || id === 6 ? 0 : 1])),
      )
      assert.deepEqual(refusedIds(errors), ['5', '6'])
      assert.ok(errors.some(({ message }) => /id 5 .*is archived/.test(message)))
    })

    test(`among ${size} rows, ids that are one row all reach it`, async (db) => {
      const large = [2n ** 53n, 2n ** 53n + 1n, 2n ** 63n - 1n, -(2n ** 63n)]
      await db.create('posts', 'id bigint PRIMARY KEY, likes bigint DEFAULT 0', [...range(size), ...large.map(String)])
      if (isPostgres) {
        await db.query(`CREATE COLLATION IF NOT EXISTS anycase
          (provider = icu, locale = 'und-u-ks-level2', deterministic = false)`)
      }
      const anyCase = isPostgres ? 'text COLLATE anycase' : 'varchar(20) COLLATE utf8mb4_general_ci'
      await db.create('tags', `id ${anyCase} PRIMARY KEY, likes bigint DEFAULT 0`, [...range(size), 'A'])
      const { engine, likes, errors } = db.open()
      const tags = engine.counter('tags', { sql: { table: 'tags', column: 'likes' } })
      likes.incrMany([...range(size), '007', '+7'])
      likes.incrMany(large, [1, 2, 3, 4])
      tags.incrMany([...range(size), 'A', 'a'])
      await engine.flush()
      assert.deepEqual(await Promise.all([tags.incrNow('a'), tags.incrNow('A'), likes.incrNow('07')]), [3, 4, 4])
      const rows = await db.column()
      assert.deepEqual([rows[7], rows[8], ...large.map((id) => rows[id])], [4, 1, 1, 2, 3, 4])
      assert.deepEqual([(await db.column('tags')).A, await likes.get('007'), errors], [4, 4, []])
    })
  }

  test('a uuid counts in any spelling, and other text is named', async (db) => {
    const type = db.server.kind === 'mysql' ? 'char(36)' : 'uuid'
    await db.create('posts', `id ${type} PRIMARY KEY, likes bigint DEFAULT 0`, [UUID])
    const { engine, likes, errors } = db.open()
    const spellings = [UUID, UUID.toUpperCase(), ...(type === 'uuid' ? [UUID.replaceAll('-', '')] : [])]
    likes.incrMany([...spellings, 'abc', `${UUID}0`])
    await engine.flush()
    assert.deepEqual([await db.column(), await likes.get(UUID)], [{ [UUID]: spellings.length }, spellings.length])
    assert.deepEqual(refusedIds(errors), [`${UUID}0`, 'abc'])
  })

  test('an event counts once in any spelling of an integer or a uuid, and text stays text', async (db) => {
    const { engine } = db.open()
    const cases = [
      ['bigint', ['7'], ['007', 7, '+7'], 1],
      ['varchar(20)', ['7', '007'], ['007', 7], 2],
    ]
    if (db.server.kind !== 'mysql')
      cases.push(['uuid', [UUID], [UUID.toUpperCase(), UUID, UUID.replaceAll('-', '')], 1])
    for (const [i, [type, rows, spellings, rowCount]] of cases.entries()) {
      const table = `spelled${i}`
      await db.create(table, `id ${type} PRIMARY KEY, likes bigint DEFAULT 0`, rows)
      const likes = engine.counter(table, { sql: { table, column: 'likes' } })
      for (const id of spellings) await likes.record({ id, eventId: 'in turn' })
      for (const id of spellings.toReversed()) await likes.record({ id, eventId: 'reversed' })
      await Promise.all(spellings.map((id) => likes.record({ id, eventId: 'at once' })))
      assert.deepEqual(Object.values(await db.column(table)), Array(rowCount).fill(3), type)
    }
  })

  test('an unusual spelling keeps the fingerprint that release 1.1 gives it', async (db) => {
    await db.create('posts', POSTS, [7])
    const { likes } = db.open()
    await likes.record({ id: '007', eventId: 'e' })
    const spelled = hash('sha256', '3:007e', 'base64url').slice(0, 14)
    const stored = hash('sha256', JSON.stringify(['', 'likes', spelled]), 'base64url').slice(0, 22)
    await db.query(`DELETE FROM hotlane_markers_events WHERE fingerprint <> '${stored}'`)
    assert.equal(await likes.record({ id: '007', eventId: 'e' }), 'duplicate')
  })

  test('names and ids are never SQL', async (db) => {
    const [table, column, id] = [`Po"st\`'; --\\`, 'order', `i'd"\`?$1`]
    const text = isPostgres ? 'text' : 'varchar(100) COLLATE utf8mb4_bin'
    const pieces = fc.constantFrom(
      ...`'"\`\\,{}[]?$%_;é\n\t\u001a`.split(''),
      '🔥',
      '--',
      '/*',
      'NULL',
      '$1',
      '\\u0000',
      ' x',
    )
    const ids = [...new Set(fc.sample(fc.string({ unit: pieces, minLength: 1 }), { seed: 1, numRuns: 300 }))]
    const names = [table, column, id].map((name) => db.quote(name))
    await db.create(names[0], `${names[2]} ${text} PRIMARY KEY, ${names[1]} bigint`)
    const { engine, likes, errors } = db.open({ table, column, id, missing: 'insert' })
    const amounts = range(ids.length)
    // The first round inserts, the second locks, and the third does not.
    for (let round = 0; round < 3; round++) {
      likes.incrMany(ids, amounts)
      await engine.flush()
    }
    const expected = amounts.map((amount) => 3 * amount)
    assert.deepEqual(await db.column(...names), Object.fromEntries(ids.map((each, at) => [each, expected[at]])))
    assert.deepEqual([await likes.getMany(ids), errors], [expected, []])
  })

  test('an id that the column cannot hold meets no other row', async (db) => {
    let { url } = db.server
    let query = db.query
    if (isPostgres) {
      await db.query(`CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0`)
      url = url.replace(/\w+$/, 'latin')
      ;({ query } = await db.server.connect(url))
    } else defer(() => query('DROP TABLE posts'))
    await query(`CREATE TABLE posts (id varchar(3) ${isPostgres ? '' : 'CHARACTER SET latin1'} PRIMARY KEY, likes bigint);
      INSERT INTO posts VALUES ('?', 0), ('abc', 0), ('é', 0)`)
    const { engine, likes, errors } = db.open({ missing: 'insert' }, { sql: url })
    likes.incrMany(['🔥', 'é', 'abcd', 'a\0'])
    await engine.flush()
    assert.deepEqual(
      (await query('SELECT id FROM posts WHERE likes > 0')).map(({ id }) => id),
      ['é'],
    )
    assert.deepEqual([refusedIds(errors).length, await setAside(engine)], [3, { '🔥': 1, abcd: 1, 'a\0': 1 }])
  })

  test("the application's own adds and recounts are kept", async (db) => {
    await db.create('posts', POSTS, [1, 2])
    const { engine, likes } = db.open()
    for (let round = 0; round < 20; round++) {
      likes.incr(1)
      await Promise.all([engine.flush(), db.query('UPDATE posts SET likes = likes + 100 WHERE id = 1')])
    }
    await likes.incrNow(2, 5)
    likes.incr(2)
    await db.query('UPDATE posts SET likes = 207 WHERE id = 2')
    assert.equal(await likes.get(2), 208)
    await engine.flush()
    assert.deepEqual(await db.column(), { 1: 2020, 2: 208 })
  })

  test('awaited writes are refused one by one, and in order', async (db) => {
    await db.create('posts', 'id integer PRIMARY KEY, likes integer DEFAULT 3 CHECK (likes >= 0)', [1])
    const { engine, likes, errors } = db.open()
    const calls = [-1, -1, -5, -1, -1].map((by) => likes.incrNow(1, by).catch(({ code }) => code))
    assert.deepEqual(await Promise.all(calls), [2, 1, 'STORE_REJECTED', 0, 'STORE_REJECTED'])
    await rejects(likes.record({ id: 1, eventId: 'refused', by: -1 }), 'STORE_REJECTED', 'id 1')
    assert.equal(await likes.record({ id: 1, eventId: 'refused' }), 'counted')
    for (const call of [() => likes.incrNow(2), () => likes.set(2, 1), () => likes.record({ id: 2, eventId: 'e' })]) {
      await rejects(call, 'STORE_REJECTED', 'no such row')
    }
    await Promise.all([likes.delete(1), likes.delete(2)])
    assert.deepEqual([await db.column(), await lost(engine), errors], [{ 1: 0 }, 0, []])
  })

  test('columns of one table share a version of the row, and one that is refused spares the other', async (db) => {
    await db.create(
      'posts',
      'id integer PRIMARY KEY, likes integer, views smallint, writes integer DEFAULT 0',
      [1, 2, 3],
    )
    await db.query(
      isPostgres
        ? `CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.writes = NEW.writes + 1; RETURN NEW; END';
           CREATE TRIGGER tally BEFORE UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION tally()`
        : 'CREATE TRIGGER tally BEFORE UPDATE ON posts FOR EACH ROW SET NEW.writes = NEW.writes + 1',
    )
    const { engine, likes, errors } = db.open()
    const views = engine.counter('views', { sql: { table: 'posts', column: 'views' } })
    likes.incrMany([1, 1, 2])
    views.incr(1, 7)
    await engine.flush()
    assert.deepEqual(await db.column('posts', 'writes'), { 1: 1, 2: 1, 3: 0 })
    likes.incr(3)
    views.incr(3, 2 ** 15)
    await engine.flush()
    assert.deepEqual(await db.column(), { 1: 2, 2: 1, 3: 1 })
    assert.deepEqual(
      [await db.column('posts', 'views'), refusedIds(errors)],
      [{ 1: 7, 2: null, 3: 2 ** 15 - 1 }, ['3']],
    )
  })

  test('every integer type counts down to its end, and no further', async (db) => {
    const types = isPostgres
      ? { smallint: -(2 ** 15), 'numeric(4)': -9999 }
      : { tinyint: -128, 'decimal(4)': -9999, 'int unsigned': 0, 'bigint unsigned': 0 }
    const columns = Object.keys(types).map((type, at) => `c${at} ${type} DEFAULT 5`)
    await db.create('posts', `${POSTS}, ${columns.join()}`, [1])
    const { engine } = db.open()
    for (const [at, least] of Object.values(types).entries()) {
      const counter = engine.counter(`c${at}`, { sql: { table: 'posts', column: `c${at}` } })
      assert.equal(await counter.incrNow(1, least - 5), least)
      await rejects(counter.incrNow(1, -1), 'STORE_REJECTED')
      assert.deepEqual(await db.column('posts', `c${at}`), { 1: least })
    }
  })

  test('engines that insert the same rows at once lose nothing, even in other spellings', async (db) => {
    if (isPostgres) await db.query('CREATE EXTENSION IF NOT EXISTS citext')
    const anyCase = isPostgres ? 'citext' : 'varchar(20) COLLATE utf8mb4_general_ci'
    await db.create('posts', `id ${anyCase} PRIMARY KEY, likes bigint NOT NULL, title varchar(9) DEFAULT 'new'`)
    const ids = range(300).map((n) => `p${n}`)
    const engines = range(3).map(() => db.open({ missing: 'insert' }))
    await Promise.all(engines.map(({ engine }) => engine.ready()))
    for (const { likes } of engines) likes.incrMany([...ids, 'P1'])
    await Promise.all(engines.map(({ engine }) => engine.flush()))
    assert.deepEqual(await engines[0].likes.getMany(ids), [6, ...ids.slice(1).map(() => 3)])
    assert.deepEqual(await engines[0].likes.tryIncr('none', -1, { min: 0 }), { applied: false, value: 0 })
    assert.deepEqual([Object.keys(await db.column()).length, engines.flatMap(({ errors }) => errors)], [300, []])
  })

  test('a batch in which most rows are refused ends, and accounts for each', async (db) => {
    await db.create('posts', 'id integer PRIMARY KEY, likes integer DEFAULT 0 CHECK (likes < 2)', range(400))
    const { engine, likes } = db.open()
    for (const id of range(400)) likes.incr(id, id % 4 ? 2 : 1)
    await eventually(() => engine.flush(), { timeoutMs: 60_000 })
    assert.deepEqual(await db.column(), Object.fromEntries(range(400).map((id) => [id, 1])))
    assert.deepEqual(await setAside(engine), Object.fromEntries(range(400).flatMap((id) => (id % 4 ? [[id, 1]] : []))))
  })

  if (!isPostgres) return

  test('a deferred constraint, a domain and a partitioned table work like any other', async (db) => {
    await db.query(`CREATE DOMAIN tally AS integer CHECK (VALUE < 100);
      CREATE TABLE parts (id integer PRIMARY KEY, likes tally DEFAULT 0) PARTITION BY HASH (id);
      CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
      CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
      INSERT INTO parts (id) VALUES (1), (2), (3)`)
    await db.create('posts', 'id integer PRIMARY KEY, likes integer UNIQUE DEFERRABLE INITIALLY DEFERRED', [1, 2, 3])
    const { engine, likes, errors } = db.open()
    likes.incrMany([1, 2, 3], [1, 1, 6])
    await engine.flush()
    engine.counter('parts', { sql: { table: 'parts', column: 'likes' } }).incrMany([1, 2, 3], [1, 2, 100])
    await engine.flush()
    assert.deepEqual(
      [await db.column(), await db.column('parts')],
      [
        { 1: 1, 2: null, 3: 6 },
        { 1: 1, 2: 2, 3: 99 },
      ],
    )
    assert.deepEqual(refusedIds(errors), ['2', '3'])
  })
})
