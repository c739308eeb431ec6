// What a row does not take is set aside or reported, and what a caller is told comes from the row.
import assert from 'node:assert/strict'
import { hotlane } from '../cli/hotlane.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer } from '../support/suite.js'
import { onEachDatabase, POSTS, range, refusedIds, setAside } from './tables.js'

const PATIENCE = { timeoutMs: 40_000, intervalMs: 50 }
const checked = (rule) => `id integer PRIMARY KEY, likes integer DEFAULT 0 CHECK (${rule})`
const lost = async (engine) => (await engine.stats()).lostCounts

onEachDatabase('refused amounts', (test, isPostgres) => {
  const assign = (column, value) => (isPostgres ? `NEW.${column} := ${value}` : `SET NEW.${column} = ${value}`)

  test('unlikes that overtake their likes land by themselves', async (db) => {
    const ids = range(300)
    await db.create('posts', isPostgres ? checked('likes >= 0') : 'id integer PRIMARY KEY, likes int unsigned', ids)
    const [liker, unliker] = [db.open(), db.open()]
    unliker.likes.incrMany(ids, -1)
    await unliker.engine.flush()
    assert.equal(Object.keys(await setAside(liker.engine)).length, 300)
    liker.likes.incrMany(ids)
    await liker.engine.flush()
    await eventually(async () => assert.deepEqual(await setAside(liker.engine), {}), PATIENCE)
    assert.deepEqual([Object.values(await db.column()), await lost(unliker.engine)], [ids.map(() => 0), 0])
  })

  test('an engine that closes tries the unlike that waited for its last like', async (db) => {
    await db.create('posts', checked('likes >= 0'), [1])
    for (const by of [-1, 1]) {
      const { engine, likes } = db.open()
      likes.incr(1, by)
      await engine.close()
    }
    assert.deepEqual([await db.column(), await setAside(db.open().engine)], [{ 1: 0 }, {}])
  })

  test('the part of a sum that fits is applied, and the rest is in the list, the stats and the metrics', async (db) => {
    await db.create('posts', checked('likes <= 100'), [1])
    const { engine, likes } = db.open()
    likes.incr(1, 101)
    await engine.flush()
    assert.deepEqual(await db.column(), { 1: 100 })
    const listed = []
    for await (const entry of engine.refused.list({ name: 'likes' })) listed.push(entry)
    const [{ reason, at, ...amount }] = listed
    assert.deepEqual([listed.length, amount], [1, { kind: 'counter', name: 'likes', id: '1', amount: 1 }])
    assert.ok(at instanceof Date && /constraint/i.test(reason))
    assert.deepEqual([(await engine.stats()).byCounter.likes.refused, await lost(engine)], [1, 0])
    assert.match(await engine.metrics(), /refused_counts_total{counter="likes"} 1\n/)
    assert.deepEqual(await engine.refused.retry(), { applied: 0, left: 1 })
  })

  test('amounts that overflow are all in the event, and land once the column is wider', async (db) => {
    const [ids, most] = [range(50), 2 ** 31 - 1]
    await db.create('posts', `id integer PRIMARY KEY, likes integer DEFAULT ${most}`, ids)
    const { engine, likes, errors } = db.open()
    likes.incrMany(ids, 7)
    await engine.flush()
    await eventually(() => assert.deepEqual(refusedIds(errors), ids.map(String).sort()), PATIENCE)
    await db.query(`ALTER TABLE posts ${isPostgres ? 'ALTER likes TYPE' : 'MODIFY likes'} bigint`)
    assert.equal((await engine.refused.retry()).left, 0)
    assert.deepEqual([Object.values(await db.column()), await setAside(engine)], [ids.map(() => most + 7), {}])
  })

  test('amounts for a missing row merge, and engines that retry at once apply them once', async (db) => {
    await db.create('posts', POSTS)
    const ids = range(450)
    const engines = range(3).map(() => db.open())
    for (const { engine, likes } of engines) {
      likes.incrMany(ids)
      await engine.flush()
    }
    await db.query(`INSERT INTO posts (id) VALUES (${ids.join('), (')})`)
    const tallies = await Promise.all(engines.map(({ engine }) => engine.refused.retry()))
    assert.equal(tallies[0].applied + tallies[1].applied + tallies[2].applied, ids.length)
    assert.deepEqual([Object.values(await db.column()), await setAside(engines[0].engine)], [ids.map(() => 3), {}])
  })

  test('discard, set and delete drop what they name, and nothing of another prefix', async (db) => {
    await db.create('posts', checked('likes >= 0'), range(4))
    const [{ engine, likes }, other] = [db.open(), db.open({}, { prefix: 'other:' })]
    likes.incrMany(range(4), -50)
    other.likes.incr(2, -70)
    await Promise.all([engine.flush(), other.engine.flush()])
    await rejects(likes.incrNow(4, -1), 'STORE_REJECTED', 'id 4')
    await Promise.all([likes.set('01', 9), likes.delete(2)])
    await rejects(engine.refused.discard({ id: undefined }), 'INVALID_ARGUMENT', 'id')
    await rejects(engine.refused.discard({ counter: 'likes' }), 'INVALID_ARGUMENT', 'counter')
    assert.deepEqual([await engine.refused.discard({ name: 'views' }), await engine.refused.discard({ id: 3 })], [0, 1])
    assert.deepEqual([await setAside(engine), await setAside(other.engine)], [{ 4: -50 }, { 2: -70 }])
  })

  test('an amount whose lifetime has ended is reported, though the reply to its deletion is lost', async (db) => {
    await db.create('posts', POSTS, [1])
    const first = db.open()
    first.likes.incr(2, 7)
    await first.engine.close()
    await db.query('UPDATE hotlane_markers_refused SET refused_at = 0')
    const proxy = await startProxy(db.server)
    defer(() => proxy.stop())
    const { engine, likes, errors } = db.open({}, { sql: proxy.url })
    likes.incr(1)
    await Promise.all([proxy.cutReply(/DELETE FROM \S+_refused.*COMMIT/), eventually(() => engine.flush(), PATIENCE)])
    await eventually(() => errors.some(({ code }) => code === 'COUNTS_LOST'), PATIENCE)
    const { counts } = errors.find(({ code }) => code === 'COUNTS_LOST')
    assert.deepEqual(counts, [{ kind: 'counter', name: 'likes', id: '2', amount: 7 }])
    // MySQL answers the DELETE before it has committed.
    await eventually(async () => assert.deepEqual([await setAside(engine), await lost(engine)], [{}, 7]), PATIENCE)
  })

  test('what a trigger clamps is reported and never repeated, and answers are what the row holds', async (db) => {
    await db.create('posts', POSTS, range(300))
    await db.trigger(assign('likes', 'GREATEST(NEW.likes, 0)'))
    const { engine, likes, errors } = db.open()
    assert.deepEqual(await Promise.all([likes.incrNow(1, -5), likes.incrNow(1, 5)]), [0, 5])
    likes.incrMany(range(300))
    likes.incr(2, -4)
    await engine.flush()
    const rows = await db.column()
    assert.deepEqual([rows[1], rows[2], rows[3], await setAside(engine), await lost(engine)], [6, 0, 1, {}, 8])
    await eventually(() => assert.deepEqual(refusedIds(errors), ['1', '2']), PATIENCE)
  })

  test("a new row keeps the default of another counter's column", async (db) => {
    await db.create('posts', `${POSTS}, credits bigint NOT NULL DEFAULT 100`, [1])
    const { engine, likes } = db.open({ missing: 'insert' })
    likes.incrMany([2, 3])
    engine.counter('credits', { sql: { table: 'posts', column: 'credits', missing: 'insert' } }).incrMany([1, 3], -1)
    await engine.flush()
    assert.deepEqual(await db.column(), { 1: 0, 2: 1, 3: 1 })
    assert.deepEqual(await db.column('posts', 'credits'), { 1: 99, 2: 100, 3: 99 })
  })

  test('hotlane refused lists, retries and discards, and creates nothing', async (db) => {
    await db.create('posts', POSTS)
    const run = (flags) => hotlane(`refused ${flags}`, { env: { DATABASE_URL: db.server.url } })
    assert.match((await run('')).stderr, /has no table .hotlane_markers_refused./)
    const { engine, likes } = db.open()
    likes.incrMany([1, 2, '\u001b[2J'], [5, 6, 7])
    await engine.flush()
    const { status, stdout } = await run('--counter likes')
    assert.match(stdout, /likes +1 +5 .* there is no such row/)
    assert.deepEqual([status, stdout.includes('\u001b')], [1, false])
    await db.query('INSERT INTO posts (id) VALUES (1)')
    const unranked = await run('--retry')
    assert.equal(unranked.status, 2)
    assert.match(unranked.stderr, /must update leaderboards.*--without-redis/)
    assert.deepEqual(JSON.parse((await run('--retry --without-redis --json')).stdout), { applied: 1, left: 2 })
    assert.deepEqual(JSON.parse((await run('--discard --id 2 --json')).stdout), { discarded: 1 })
    assert.deepEqual([await db.column(), await setAside(engine)], [{ 1: 5 }, { '\u001b[2J': 7 }])
  })

  if (!isPostgres) return

  test('the all-time board follows a retry, also by a process that has not opened the counter', async (db) => {
    await db.create('posts', POSTS, [1])
    const redis = await startRedis()
    defer(() => redis.kill())
    const engine = openEngine({ redis: redis.url, sql: db.server.url, timeout: '20s' })
    const likes = engine.counter('likes', { sql: { table: 'posts', column: 'likes' }, leaderboard: true })
    likes.incrMany([1, 2], [3, 5])
    await engine.flush()
    assert.deepEqual(await likes.top(1), [{ id: '1', count: 3 }])
    await db.query('INSERT INTO posts (id) VALUES (2)')
    await engine.refused.retry()
    assert.deepEqual(await likes.top(1), [{ id: '2', count: 5 }])

    const elsewhere = [
      () => openEngine({ redis: redis.url, sql: db.server.url, timeout: '20s' }).refused.retry(),
      () => hotlane(['refused', '--retry', '--sql', db.server.url, '--redis', redis.url, '--timeout', '20s']),
    ]
    for (const [i, retry] of elsewhere.entries()) {
      const id = 10 + i
      likes.incr(id, id)
      await engine.flush()
      assert.equal(await likes.rank(id), null)
      await db.query(`INSERT INTO posts (id) VALUES (${id})`)
      await retry()
      assert.deepEqual(await likes.top(1), [{ id: String(id), count: id }])
    }
  })

  test('an id with two rows in a view is refused in every write and read', async (db) => {
    await db.create('posts', 'tenant integer, id integer, likes bigint, PRIMARY KEY (tenant, id)')
    await db.query(
      `INSERT INTO posts VALUES (1, 7, 10), (2, 7, 500), (3, 8, 0); CREATE VIEW shown AS SELECT * FROM posts`,
    )
    try {
      const { engine, likes } = db.open({ table: 'shown' })
      likes.incrMany([7, 8])
      await engine.flush()
      for (const call of [() => likes.incrNow(7), () => likes.delete(7), () => likes.get(7)]) {
        await rejects(call, 'STORE_REJECTED', 'more than one row')
      }
      assert.deepEqual(await db.column('posts', 'likes', 'tenant'), { 1: 10, 2: 500, 3: 1 })
      assert.deepEqual(await setAside(engine), { 7: 1 })
    } finally {
      await db.query('DROP VIEW shown')
    }
  })

  test("a row that fails a policy's WITH CHECK holds up no other", async (db) => {
    await db.create('posts', POSTS, range(300))
    await db.query(`CREATE USER bound PASSWORD 'x'; GRANT ALL ON SCHEMA public TO bound; GRANT ALL ON posts TO bound;
      ALTER TABLE posts ENABLE ROW LEVEL SECURITY; CREATE POLICY most ON posts USING (true) WITH CHECK (id <> 5)`)
    const sql = { url: db.server.url.replace(/\/\/.*@/, '//bound:x@'), markerTable: 'bound' }
    const { engine, likes, errors } = db.open({}, { sql })
    likes.incrMany(range(300))
    await engine.flush()
    assert.deepEqual(await db.column(), Object.fromEntries(range(300).map((id) => [id, id === 5 ? 0 : 1])))
    assert.match(errors[0].message, /id 5 .*row-level security/)
  })
})
