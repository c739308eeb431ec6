// What ready() makes of the tables that people really have.
import assert from 'node:assert/strict'
import { rejects } from '../support/expect.js'
import { defer } from '../support/suite.js'
import { onEachDatabase, POSTS, range } from './tables.js'

const LIKES = 'likes bigint DEFAULT 0'
const INSERT = { missing: 'insert' }
const uuidOf = (n) => `${n.toString(16).padStart(8, '0')}-9c0b-4ef8-bb6d-6bb9bd380a11`

onEachDatabase('schemas', (test, isPostgres) => {
  /** Each case is a table's definition, what `ready()` says of it, and options. */
  async function judge(db, cases) {
    for (const [definition, cause, sql, options] of cases) {
      await db.query(`CREATE TABLE posts ${definition}`)
      const { engine } = db.open(sql, options)
      try {
        await (cause ? rejects(engine.ready(), 'STORE_REJECTED', cause) : engine.ready())
      } catch (error) {
        throw new Error(`for ${definition}`, { cause: error })
      } finally {
        await engine.close()
        await db.query('DROP TABLE posts CASCADE')
      }
    }
  }

  test("an id that is only part of the key never changes another tenant's row", async (db) => {
    await db.create('posts', `tenant integer, id integer, ${LIKES}, PRIMARY KEY (tenant, id)`)
    await db.query('INSERT INTO posts VALUES (1, 7, 10), (2, 7, 500)')
    const { engine, likes } = db.open()
    for (const call of [() => engine.ready(), () => likes.incrNow(7), () => likes.delete(7), () => likes.get(7)]) {
      await rejects(call, 'STORE_REJECTED', /'id' of 'posts' is not unique/)
    }
    assert.deepEqual(await db.column('posts', 'likes', 'tenant'), { 1: 10, 2: 500 })
  })

  test('only an index on the id alone, for all rows, proves it unique', async (db) => {
    const indexed = (index, id = 'integer') => `(id ${id}, other integer, ${LIKES}); CREATE ${index}`
    await judge(db, [
      [indexed('INDEX plain ON posts (id)'), /not unique/],
      [indexed('UNIQUE INDEX pair ON posts (id, other)'), /not unique/],
      [indexed('UNIQUE INDEX alone ON posts (id)')],
    ])
    if (!isPostgres) return
    await db.query(`CREATE EXTENSION citext;
      CREATE COLLATION anycase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)`)
    await judge(db, [
      [indexed('UNIQUE INDEX ON posts (id) WHERE other IS NULL'), /not unique.*view/],
      [indexed('UNIQUE INDEX ON posts (id COLLATE "C")', 'text COLLATE anycase'), /not unique/],
      [indexed('UNIQUE INDEX ON posts (id text_ops)', 'citext'), /not unique/],
      [indexed('UNIQUE INDEX ON posts (id COLLATE "C" text_pattern_ops) INCLUDE (other)', 'varchar(9)')],
    ])
  })

  test("missing: 'insert' needs a value for every other column", async (db) => {
    const serial = isPostgres ? 'integer GENERATED ALWAYS AS IDENTITY' : 'integer NOT NULL AUTO_INCREMENT UNIQUE'
    const fill = isPostgres
      ? `CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.title = 1; RETURN NEW; END';
         CREATE TRIGGER fill BEFORE INSERT ON posts FOR EACH ROW EXECUTE FUNCTION fill()`
      : 'CREATE TRIGGER fill BEFORE INSERT ON posts FOR EACH ROW SET NEW.title = 1'
    await judge(db, [
      [`(${POSTS}, title integer NOT NULL)`, /without a value for .title.; add a default/, INSERT],
      [`(${POSTS}, title integer NOT NULL); ${fill}`, undefined, INSERT],
      [`(${POSTS}, a integer, b integer NOT NULL DEFAULT 1, c ${serial})`, undefined, INSERT],
    ])
  })

  test('a total with a fraction is refused with the type to use', (db) =>
    judge(db, [['(id integer PRIMARY KEY, likes numeric(12, 2))', /\(12,2\); .*bigint.*smallest unit/]]))

  if (isPostgres) {
    test('a table that no UPDATE of this user can change is refused', async (db) => {
      await db.query(`CREATE USER bound PASSWORD 'x'; GRANT ALL ON SCHEMA public TO bound`)
      const options = { sql: { url: db.server.url.replace(/\/\/.*@/, '//bound:x@'), markerTable: 'bound' } }
      const secured = (...policies) => `(${POSTS}); GRANT ALL ON posts TO bound;
        ALTER TABLE posts ENABLE ROW LEVEL SECURITY;
        ${policies.map((policy, at) => `CREATE POLICY p${at} ON posts ${policy};`).join('')}`
      const viewed = (select) => `(${POSTS}); CREATE VIEW shown AS SELECT id, ${select}`
      await judge(db, [
        [secured('TO admin USING (true)'), /no policy lets this user SELECT/, {}, options],
        [secured('FOR SELECT USING (true)'), /no policy lets this user UPDATE/, {}, options],
        [secured(`USING (id = current_setting('app.tenant')::integer)`), /app.tenant/, {}, options],
        [secured('TO bound USING (id > 0)'), undefined, INSERT, options],
        [`(${POSTS}); CREATE RULE never AS ON UPDATE TO posts DO INSTEAD NOTHING`, /rule/],
        ['(id integer PRIMARY KEY, likes bigint GENERATED ALWAYS AS IDENTITY)', /generated/],
        [viewed('likes + 1 AS likes FROM posts'), /view's expression/, { table: 'shown' }],
        [viewed('likes FROM posts'), undefined, { table: 'shown' }],
      ])
    })
    return
  }

  test('a unique index that cannot find a row is refused with the type to use', async (db) => {
    const hidden = db.server.kind === 'mysql' ? 'INVISIBLE' : 'IGNORED'
    await judge(db, [[`(n integer PRIMARY KEY, id integer, ${LIKES}, UNIQUE (id) ${hidden})`, /not unique/]])
    // MySQL makes no such index.
    if (db.server.kind === 'mariadb') await judge(db, [[`(id text UNIQUE, ${LIKES})`, /hash.*varchar\(255\)/]])
  })

  test('a part of the key that this user may not see still counts', async (db) => {
    await db.create('posts', `id integer, tenant integer, ${LIKES}, PRIMARY KEY (id, tenant)`)
    await db.query(`CREATE DATABASE own; CREATE USER narrow IDENTIFIED BY 'x'; GRANT ALL ON own.* TO narrow;
      GRANT SELECT (id, likes), UPDATE (likes) ON posts TO narrow`)
    const sql = { url: db.server.url.replace(/\/\/.*@/, '//narrow:x@'), markerTable: 'own.markers' }
    await rejects(db.open({}, { sql }).engine.ready(), 'STORE_REJECTED', /not unique/)
  })

  test('a BINARY(16) key takes uuids, and is listed as uuids', async (db) => {
    const orders = [['', `UNHEX(REPLACE(?, '-', ''))`]]
    if (db.server.kind === 'mysql') orders.push(['DEFAULT (UUID_TO_BIN(UUID(), 1))', 'UUID_TO_BIN(?, 1)'])
    defer(() => db.query('DROP TABLE IF EXISTS posts'))
    for (const [byDefault, bytes] of orders) {
      await db.query(
        `DROP TABLE IF EXISTS posts; CREATE TABLE posts (id binary(16) ${byDefault} PRIMARY KEY, ${LIKES})`,
      )
      await db.query(`INSERT INTO posts VALUES (${bytes}, 10)`, [uuidOf(1)])
      const { likes, errors } = db.open(INSERT)
      // More than a page of `entries`.
      const ids = range(5001).map(uuidOf)
      likes.incrMany([...ids, uuidOf(1).toUpperCase().replaceAll('-', '')])
      const listed = []
      for await (const { id } of likes.entries()) listed.push(id)
      const [row] = await db.query(`SELECT likes FROM posts WHERE id = ${bytes}`, [uuidOf(1)])
      assert.deepEqual(
        [listed, Number(row.likes), await likes.getMany(ids.slice(0, 2)), errors],
        [ids, 12, [12, 1], []],
      )
      await rejects(likes.incrNow('abc'), 'STORE_REJECTED', 'uuid')
    }
  })
})
