// No row holds up its table, and no table holds up another.
import assert from 'node:assert/strict'
import { MYSQL_KIND } from '../../scripts/sql-servers.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { defer } from '../support/suite.js'
import { onEachDatabase, POSTS, range, setAside } from './tables.js'

const PATIENCE = { timeoutMs: 60_000, intervalMs: 100 }

onEachDatabase('trouble', (test, isPostgres) => {
  async function posts(db, count, columns = POSTS) {
    await db.create('posts', columns)
    await db.query(`INSERT INTO posts (id) VALUES (${range(count).join('), (')})`)
  }
  const sum = async (db, table = 'posts') => Number((await db.query(`SELECT sum(likes) AS n FROM ${table}`))[0].n)

  test('a locked table with a long backlog holds up no other, at close too', async (db) => {
    await db.create('posts', POSTS)
    await db.create('others', POSTS, [1])
    const { engine, likes } = db.open({}, { timeout: '3s', flushInterval: '50ms' })
    const others = engine.counter('others', { sql: { table: 'others', column: 'likes' } })
    await eventually(() => engine.ready(), PATIENCE)
    const migration = await db.session()
    await migration.query(isPostgres ? 'BEGIN; LOCK posts' : 'LOCK TABLES posts WRITE')
    for (const round of range(4)) {
      likes.incrMany(range(20_000).map((n) => round * 20_000 + n))
      others.incr(1)
      await eventually(async () => (await sum(db, 'others')) === round, PATIENCE)
    }
    others.incr(1, 10)
    await rejects(engine.close(), 'COUNTS_LOST', /80000 keys/)
    assert.equal(await sum(db, 'others'), 14)
  })

  async function slowRowIsNamed(db) {
    await posts(db, 200)
    await db.trigger(`IF NEW.id = 77 THEN ${isPostgres ? 'PERFORM pg_sleep(60)' : 'SET @slept = SLEEP(60)'}; END IF`)
    const { engine, likes, errors } = db.open({}, { timeout: '5s' })
    likes.incrMany(range(200))
    await eventually(() => engine.flush(), PATIENCE)
    // On a slow machine another row may run into the limit too, and lands by itself.
    await eventually(async () => assert.deepEqual([await sum(db), await setAside(engine)], [199, { 77: 1 }]), PATIENCE)
    assert.ok(errors.some(({ message }) => /id 77 .*took too long/.test(message)))
    await engine.refused.discard()
  }

  async function slowRowHoldsItsTable(db) {
    await posts(db, 200)
    await db.create('others', POSTS, [1])
    await db.trigger(`IF NEW.id = 77 THEN SET @got = GET_LOCK('gate', 600); SET @freed = RELEASE_LOCK('gate'); END IF`)
    const gate = await db.session()
    await gate.query(`DO GET_LOCK('gate', 0)`)
    const { engine, likes } = db.open({}, { timeout: '3s', flushInterval: '50ms' })
    const others = engine.counter('others', { sql: { table: 'others', column: 'likes' } })
    await eventually(() => engine.ready(), PATIENCE)
    likes.incrMany(range(200))
    await rejects(engine.flush(), 'STORE_UNAVAILABLE')
    others.incr(1)
    await eventually(async () => (await sum(db, 'others')) === 1, PATIENCE)
    await gate.query(`DO RELEASE_LOCK('gate')`)
    await eventually(() => engine.flush(), PATIENCE)
    assert.deepEqual([await sum(db), await setAside(engine)], [200, {}])
  }

  // MySQL itself has no time limit for a write, so nothing can tell which row is slow.
  if (isPostgres || MYSQL_KIND === 'mariadb') {
    test('a row whose trigger takes a minute is named, and the others land', slowRowIsNamed)
  } else test('a slow row holds up its own table only, and every count lands afterwards', slowRowHoldsItsTable)

  test('batches are large again soon after a stall', async (db) => {
    await posts(db, 40_000)
    const proxy = await startProxy(db.server)
    defer(() => proxy.stop())
    const { engine, likes } = db.open({}, { sql: proxy.url, timeout: '2s' })
    await eventually(() => likes.incrNow(1, 0), PATIENCE)
    proxy.delay(4)
    proxy.stall('replies')
    likes.incr(1)
    await rejects(engine.flush(), 'STORE_UNAVAILABLE')
    await eventually(async () => !(await engine.stats()).sql.connected, PATIENCE)
    proxy.resume()
    await eventually(() => engine.flush(), PATIENCE)
    const before = (await engine.stats()).sql.transactions
    likes.incrMany(range(40_000))
    await eventually(() => engine.flush(), PATIENCE)
    assert.equal(await sum(db), 40_001)
    // Batches that stayed at one id would be 40,000.
    assert.ok((await engine.stats()).sql.transactions - before < 1000)
  })

  test('1% of 50,000 rows that fail a CHECK are set aside, without a transaction for each', async (db) => {
    await posts(db, 50_000, `${POSTS}, CHECK (id % 100 <> 0 OR likes = 0)`)
    const { engine, likes } = db.open()
    likes.incrMany(range(50_000))
    await eventually(() => engine.flush(), PATIENCE)
    const { transactions, rollbacks } = (await engine.stats()).sql
    assert.deepEqual([await sum(db), Object.keys(await setAside(engine)).length], [49_500, 500])
    assert.ok(transactions + rollbacks < 500)
  })
})
