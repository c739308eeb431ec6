// Locks that a write meets unawares, replays, and tables and servers that are set up in less usual ways.
import assert from 'node:assert/strict'
import { systemClock } from '../../dist/base/clock.js'
import { Writes } from '../../dist/counter/service/writes.js'
import { CounterKeys } from '../../dist/counter/stores/keys.js'
import { SqlCounterStore } from '../../dist/counter/stores/sql/store.js'
import { Outbox } from '../../dist/delivery/outbox.js'
import { Database } from '../../dist/sql/database.js'
import { checkTarget } from '../../dist/sql/shared/target.js'
import { eventually, rejects } from '../support/expect.js'
import { defer } from '../support/suite.js'
import { onEachDatabase, POSTS, range, refusedIds } from './tables.js'

const PATIENCE = { timeoutMs: 40_000 }
const DAY = 86_400_000
const urlAs = ({ server }, user) => server.url.replace(/\/\/.*@/, `//${user}:x@`)

/** An outbox in this thread, with the counter `likes`. */
async function outboxOf({ server }, writer, clock = systemClock) {
  const errors = []
  const context = { clock: systemClock, prefix: '', timeoutMs: 20_000, report: (error) => errors.push(error) }
  const database = new Database(checkTarget('sql', server.url), context)
  const destination = new SqlCounterStore(context, database)
  const outbox = new Outbox({ ...context, clock, destination, totals: { lostCounts: 0 } }, writer)
  defer(() => (outbox.stop(), database.close()))
  await database.connected()
  const counter = new CounterKeys({ name: 'likes', sql: { table: 'posts', column: 'likes' } }, 0, destination.space)
  return { outbox, database, destination, counter, errors }
}

onEachDatabase('edges', (test, isPostgres) => {
  test('a row that the application has inserted and not committed holds up no other', async (db) => {
    await db.create('posts', POSTS, range(4000).slice(1))
    const app = await db.session()
    await app.query('BEGIN; INSERT INTO posts VALUES (1, 10)')
    const { engine, likes, errors } = db.open({ missing: 'insert' }, { flushInterval: '50ms' })
    likes.incrMany(range(1000))
    const landed = async () => (await db.query('SELECT 1 FROM posts WHERE likes = 1')).length
    await eventually(async () => (await landed()) === 999, { ...PATIENCE, intervalMs: 100 })
    await app.query('COMMIT')
    await engine.flush()
    assert.deepEqual([await likes.get(1), await landed(), errors], [11, 999, []])
  })

  test('a forgotten count is replayed though its row is busy and spelled otherwise, and a forgotten set is reported', async (db) => {
    await db.create('posts', POSTS, [1, 2])
    const { engine, likes, errors } = db.open({}, { sql: { url: db.server.url, markerTable: 'fragile' } })
    await likes.incrNow(2)
    await db.query('CREATE TABLE saved AS SELECT * FROM fragile')
    likes.incr('001', 5)
    await engine.flush()
    await likes.set(1, 10)
    await db.query(`BEGIN; DELETE FROM fragile; INSERT INTO fragile SELECT * FROM saved;
      UPDATE posts SET likes = 0 WHERE id = 1; COMMIT`)
    const app = await db.session()
    await app.query('BEGIN; SELECT * FROM posts WHERE id = 1 FOR UPDATE')
    likes.incr(2)
    const flushed = engine.flush()
    await eventually(async () => (await engine.stats()).flush.retries >= 3, PATIENCE)
    await app.query('COMMIT')
    await flushed
    await engine.flush()
    const reported = errors.map(({ code, counts }) => [code, counts[0].id])
    assert.deepEqual([await db.column(), reported], [{ 1: 5, 2: 2 }, [['COUNTS_LOST', '1']]])
  })

  test('a stream of adds and reads does not starve an awaited write', async (db) => {
    await db.create('posts', POSTS, [1])
    const { engine, likes } = db.open({}, { timeout: '60s', flushInterval: '1m' })
    await likes.incrNow(1)
    const reads = []
    const traffic = setInterval(() => {
      likes.incr(1)
      reads.push(likes.get(1))
    }, 1)
    defer(() => clearInterval(traffic))
    for (let i = 0; i < 20; i++) await likes.incrNow(1)
    clearInterval(traffic)
    await Promise.all([...reads, engine.flush()])
    assert.deepEqual(await db.column(), { 1: 21 + reads.length })
    // Each write takes one batch ahead of it.
    const { batches } = (await engine.stats()).flush
    assert.ok(batches < 100, `${batches} batches`)
  })

  test('a read during a replay waits for the awaited writes in it', async (db) => {
    await db.create('posts', POSTS, [1])
    const { engine, likes } = db.open({}, { timeout: '60s', sql: { url: db.server.url, markerTable: 'undone' } })
    await likes.incrNow(1, 100)
    await db.query('CREATE TABLE earlier AS SELECT * FROM undone')
    await likes.incrNow(1)
    const app = await db.session()
    await app.query(`BEGIN; DELETE FROM undone; INSERT INTO undone SELECT * FROM earlier; UPDATE posts SET likes = 100;
      COMMIT; BEGIN; SELECT * FROM posts FOR UPDATE`)
    const flushed = engine.flush()
    const retried = (times) => eventually(async () => (await engine.stats()).flush.retries >= times, PATIENCE)
    await retried(1)
    const read = likes.get(1)
    await retried(3)
    await app.query('COMMIT')
    await flushed
    assert.equal(await read, 101)
  })

  test('a marker that is pruned after an idle week is no loss, however often it was read', async (db) => {
    await db.create('posts', POSTS, [1])
    let skippedMs = 0
    const now = () => systemClock.now() + skippedMs
    const clock = new Proxy(systemClock, { get: (real, name) => (name === 'now' ? now : real[name].bind(real)) })
    const { outbox, destination, counter, errors } = await outboxOf(db, 'idle', clock)
    const count = (by) => (outbox.add(counter, 0, 0, 1, by), outbox.flush())
    await count(100)
    for (const day of range(8)) {
      skippedMs = day * DAY
      outbox.push()
      await outbox.recheck(outbox.lane(destination.partitionOf(counter)))
    }
    await db.query(`DELETE FROM hotlane_markers WHERE writer LIKE 'idle%'`)
    await count(1)
    assert.deepEqual([await db.column(), errors], [{ 1: 101 }, []])
  })

  test('a batch from a journal of 1.1, which spans tables, lands once, whether or not 1.1 had committed it', async (db) => {
    for (const table of ['posts', 'users']) await db.create(table, POSTS, [1])
    const { outbox, destination, counter, errors } = await outboxOf(db, 'adopter')
    const users = new CounterKeys({ name: 'users', sql: { table: 'users', column: 'likes' } }, 1, destination.space)
    const { incarnation } = await destination.readMarker(16_384, 'unsent')
    await db.query(`INSERT INTO hotlane_markers VALUES ('committed', 1, 200, '', ${2 ** 50})`)
    for (const [writer, by] of Object.entries({ unsent: 5, committed: 100 })) {
      const numbers = { writer, partition: 16_384, incarnation, seq: 1, after: 0, countedBefore: 0, counted: 2 * by }
      outbox.resume(
        numbers,
        [counter, users].map((each) => ({ counter: each, minute: 0, shard: 0, ids: [1], deltas: [by] })),
      )
      await outbox.flush()
    }
    assert.deepEqual([await db.column(), await db.column('users'), errors], [{ 1: 5 }, { 1: 5 }, []])
  })

  test('a COMMIT that is answered as interrupted is in doubt, and is never said to be unapplied', async (db) => {
    await db.create('posts', POSTS, [1])
    const { outbox, database, destination, counter } = await outboxOf(db, 'interrupted')
    const writes = new Writes(destination, outbox, { around() {}, answered() {}, troubled() {} })
    const interruption = isPostgres
      ? 'DO $$ BEGIN RAISE statement_completion_unknown; END $$'
      : 'KILL QUERY CONNECTION_ID()'
    const link = await database.write(async (open) => open)
    const query = link.query.bind(link)
    let closes = false
    link.query = (text) =>
      /SET seq =/.test(text) ? query(`${text}; ${interruption}`).finally(() => closes && database.close()) : query(text)
    const incr = (by) => writes.run(counter, 1, 0, 0, { kind: 'incr', by })
    assert.equal(await incr(5), '+5')
    closes = true
    const unsettled = rejects(incr(2), 'OUTCOME_UNKNOWN')
    await eventually(() => !link.open, PATIENCE)
    writes.stop()
    await unsettled
    assert.deepEqual(await db.column(), { 1: 7 })
  })

  test('reads of a locked table leave the queue with their callers', async (db) => {
    for (const table of ['posts', 'users']) await db.create(table, POSTS, [1])
    const { engine, likes } = db.open({}, { timeout: '1s' })
    const users = engine.counter('users', { sql: { table: 'users', column: 'likes' } })
    await eventually(() => Promise.all([likes.get(1), users.get(1)]), PATIENCE)
    const migration = await db.session()
    await migration.query(isPostgres ? 'BEGIN; LOCK TABLE posts' : 'LOCK TABLES posts WRITE')
    await Promise.all(range(60).map(() => rejects(likes.getMany(range(1500)), 'STORE_UNAVAILABLE')))
    await eventually(async () => (await users.get(1)) === 0, { timeoutMs: 15_000 })
  })

  test('a trigger that raises with a code of its own costs only its row', async (db) => {
    await db.create('posts', POSTS, range(3))
    await db.query(
      isPostgres
        ? `CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no' USING ERRCODE = 'U0001'; END $$;
           CREATE TRIGGER guard BEFORE UPDATE ON posts FOR EACH ROW WHEN (NEW.id = 2) EXECUTE FUNCTION guard()`
        : `CREATE TRIGGER guard BEFORE UPDATE ON posts FOR EACH ROW
           IF NEW.id = 2 THEN SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 30001; END IF`,
    )
    const { engine, likes, errors } = db.open()
    likes.incrMany(range(3))
    await engine.flush()
    assert.deepEqual([await db.column(), refusedIds(errors)], [{ 1: 1, 2: 0, 3: 1 }, ['2']])
  })

  test('no row is inserted until its id has a unique index', async (db) => {
    await db.create('posts', 'id integer, likes bigint')
    const { engine, likes } = db.open({ missing: 'insert' })
    likes.incr(1, 5)
    await rejects(engine.ready(), 'STORE_REJECTED', 'unique index')
    await db.query('CREATE UNIQUE INDEX by_id ON posts (id)')
    await engine.flush()
    assert.deepEqual(await db.column(), { 1: 5 })
  })

  test('a total that its type pads with zeros is an integer', async (db) => {
    const type = isPostgres ? 'numeric DEFAULT 50.00' : 'int(8) unsigned zerofill DEFAULT 50'
    await db.create('posts', `id integer PRIMARY KEY, likes ${type}`, [1, 2])
    const { likes, errors } = db.open()
    likes.incr(1, 9)
    assert.deepEqual([await likes.incrNow(1), await likes.getMany([1, 2]), errors], [60, [60, 50], []])
    const counts = []
    for await (const { count } of likes.entries()) counts.push(count)
    assert.deepEqual(counts, [60, 50])
  })

  if (isPostgres) {
    test('a write that changes nothing is not refused where such updates are suppressed', async (db) => {
      await db.create('posts', POSTS, [1])
      await db.query(`CREATE TRIGGER lean BEFORE UPDATE ON posts FOR EACH ROW
        EXECUTE FUNCTION suppress_redundant_updates_trigger()`)
      const { likes } = db.open()
      await likes.delete(1)
      assert.deepEqual([await likes.set(1, 7), await likes.set(1, 7), await db.column()], [true, true, { 1: 7 }])
    })

    test('a policy that forbids an update is named, and its counts are set aside', async (db) => {
      await db.create('posts', POSTS, [1, 2])
      await db.query(`CREATE USER bound PASSWORD 'x'; GRANT ALL ON SCHEMA public TO bound; GRANT ALL ON posts TO bound;
        ALTER TABLE posts ENABLE ROW LEVEL SECURITY; CREATE POLICY reads ON posts FOR SELECT USING (true);
        CREATE POLICY writes ON posts FOR UPDATE USING (id = 1)`)
      const { engine, likes, errors } = db.open({}, { sql: { url: urlAs(db, 'bound'), markerTable: 'bound' } })
      likes.incrMany([1, 2])
      await engine.flush()
      assert.match(errors[0].message, /id 2 .*row-level security/)
      await db.query('DROP POLICY writes ON posts; CREATE POLICY writes ON posts FOR UPDATE USING (true)')
      assert.deepEqual(await engine.refused.retry(), { applied: 1, left: 0 })
      assert.deepEqual(await db.column(), { 1: 1, 2: 1 })
    })
  } else {
    test('a batch that is longer than a packet may be is made smaller', async (db) => {
      await db.create('posts', 'id varchar(700) PRIMARY KEY, likes bigint')
      await db.query('SET GLOBAL max_allowed_packet = 262144')
      defer(() => db.query('SET GLOBAL max_allowed_packet = DEFAULT'))
      const { engine, likes } = db.open({ missing: 'insert' })
      likes.incrMany(range(1000).map((n) => 'x'.repeat(500) + n))
      await engine.flush()
      assert.deepEqual(Object.values(await db.column()), Array(1000).fill(1))
    })

    test("the server's init_connect changes no id", async (db) => {
      await db.create('posts', 'id varchar(10) PRIMARY KEY, likes bigint DEFAULT 0', ['?', '中'])
      await db.query(`CREATE USER plain IDENTIFIED BY 'x'; GRANT ALL ON app.* TO plain;
        SET GLOBAL init_connect = 'SET NAMES latin1'`)
      defer(() => db.query(`SET GLOBAL init_connect = ''`))
      await db.open({}, { sql: urlAs(db, 'plain') }).likes.incrNow('中')
      assert.deepEqual(await db.column(), { '?': 0, 中: 1 })
    })
  }
})
