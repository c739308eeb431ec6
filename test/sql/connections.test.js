// An engine as a guest of its database: when it dials, when it hangs up, and how it notices a failover.
import assert from 'node:assert/strict'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { Clock } from '../../dist/base/clock.js'
import { Database } from '../../dist/sql/database.js'
import { checkTarget } from '../../dist/sql/shared/target.js'
import { eventually, rejects } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { defer } from '../support/suite.js'
import { onEachServer, PATIENCE } from './scene.js'

const HOUR = 3_600_000

/** Its time passes only by `skip`. */
class HeldClock extends Clock {
  #ms = 0
  #timers = new Set()
  now = () => this.#ms
  date = () => this.#ms
  random = () => 0
  after(delayMs, action) {
    const timer = { at: this.#ms + delayMs, action, cancel: () => this.#timers.delete(timer), unref: () => timer }
    this.#timers.add(timer)
    return timer
  }

  /** Runs each timer that is due by then, once. */
  skip(ms) {
    this.#ms += ms
    for (const timer of Array.from(this.#timers)) if (timer.at <= this.#ms && timer.cancel()) timer.action()
  }
}

function databaseOf(target) {
  const [clock, errors] = [new HeldClock(), []]
  const database = new Database(checkTarget('sql', target), {
    clock,
    timeoutMs: 1000 * HOUR,
    report: (error) => errors.push(error),
  })
  defer(() => database.close())
  return { database, clock, errors }
}

const one = async (link) => (await link.rows('SELECT 1'))[0][0]

onEachServer('connections', (test, kind) => {
  test('an idle database is left alone, and is dialled by the next call', async (scene) => {
    const proxy = await scene.proxy()
    const { database, clock, errors } = databaseOf(proxy.url)
    await eventually(() => Promise.all([database.write(one), database.read(one)]), PATIENCE)
    const { dials } = proxy
    clock.skip(HOUR)
    await eventually(() => proxy.open === 0, PATIENCE)
    clock.skip(HOUR)
    assert.deepEqual([proxy.dials, Boolean(database.session)], [dials, true])
    assert.deepEqual([await database.read(one), await database.write(one), errors], ['1', '1', []])
  })

  test('a connection that ends raises doubt only soon after a write', async (scene) => {
    const proxy = await scene.proxy()
    const { database, clock } = databaseOf(proxy.url)
    const doubtsAfterEnd = async () => {
      const link = await eventually(() => database.write(async (open) => open), PATIENCE)
      const { session } = database
      proxy.dropAll()
      await eventually(() => !link.open, PATIENCE)
      return database.session !== session
    }
    assert.equal(await doubtsAfterEnd(), false)
    database.wrote()
    assert.equal(await doubtsAfterEnd(), true)
    clock.skip(HOUR)
    assert.equal(await doubtsAfterEnd(), false)
  })

  test('a handshake that keeps failing is tried slowly, however many calls there are', async (scene) => {
    const proxy = await scene.proxy()
    // The server has no certificate, or one that nobody trusts.
    const { database, clock, errors } = databaseOf({ url: proxy.url, tls: true })
    // MySQL would block the host at the hundredth.
    const stepMs = kind === 'postgres' ? 2000 : 120_000
    for (let step = 0; step < 150; step++) {
      await eventually(() => errors.length > 0 && errors.length === proxy.dials, { ...PATIENCE, intervalMs: 1 })
      for (const role of ['read', 'write']) await rejects(database[role](one), 'STORE_REJECTED', 'cannot connect')
      clock.skip(stepMs)
      await sleep(1)
    }
    await eventually(() => proxy.dials > 1, PATIENCE)
    assert.ok(proxy.dials < 50, `${proxy.dials} dials`)
  })

  test('connections that were dropped in silence are replaced, and the call goes on', async (scene) => {
    const proxy = await scene.proxy()
    const { database, clock, errors } = databaseOf(proxy.url)
    await eventually(() => Promise.all([database.write(one), database.read(one)]), PATIENCE)
    proxy.dropInSilence()
    clock.skip(2000)
    for (const role of ['read', 'write']) {
      const call = database[role](one)
      await nextTurn()
      clock.skip(1000)
      assert.equal(await call, '1')
    }
    assert.deepEqual(errors, [])
  })

  for (const call of ['flush', 'close', 'entries']) {
    test(`${call} replays what the database has lost, though no connection ended`, async (scene) => {
      const ids = await scene.posts(3)
      const markerTable = `lost_${call}`
      const { engine, likes, errors } = await scene.engine({ sql: { url: scene.server.url, markerTable } })
      await likes.incrNow(1)
      await scene.server.query(`CREATE TABLE kept_${call} AS SELECT * FROM ${markerTable}`)
      likes.incrMany(ids, 10)
      await engine.flush()
      await scene.server
        .query(`BEGIN; DELETE FROM ${markerTable}; INSERT INTO ${markerTable} SELECT * FROM kept_${call};
        UPDATE posts SET likes = likes - 10; COMMIT`)
      if (call === 'entries') {
        const counts = []
        for await (const { count } of likes.entries()) counts.push(count)
        assert.deepEqual(counts, [11, 10, 10])
      } else await engine[call]()
      assert.deepEqual([await scene.totals(), errors], [[11, 10, 10], []])
    })
  }

  test('an event is journaled when the database has become read-only, and lands later', async (scene) => {
    await scene.posts(1)
    const { server } = scene
    const isPostgres = kind === 'postgres'
    await server.query(
      isPostgres
        ? `CREATE USER plain SUPERUSER PASSWORD 'x'`
        : `CREATE USER plain IDENTIFIED BY 'x'; GRANT ALL ON app.* TO plain`,
    )
    const sql = server.url.replace(/\/\/.*@/, '//plain:x@')
    const { likes, settle } = await scene.engine({ sql, journalDir: tempDir() })
    await likes.incrNow(1)
    const admin = await scene.session()
    async function setReadOnly(on) {
      if (!isPostgres) return admin.query(`SET GLOBAL read_only = ${on}`)
      await admin.query(`ALTER SYSTEM SET default_transaction_read_only = ${on}`)
      await admin.query('SELECT pg_reload_conf()')
      // The server signals its other sessions before it takes another connection.
      const fresh = async () => (await (await scene.session()).query('SHOW transaction_read_only'))[0]
      await eventually(async () => (await fresh()).transaction_read_only === on, PATIENCE)
    }
    await setReadOnly('on')
    defer(() => setReadOnly('off'))
    for (const eventId of ['first', 'second']) {
      assert.equal(await likes.record({ id: 1, eventId }, { allowJournal: true }), 'journaled')
    }
    await setReadOnly('off')
    await eventually(async () => (await settle(), (await scene.totals())[0] === 3), PATIENCE)
  })

  if (kind !== 'postgres') return

  test(`under Prisma's ?schema=, a trigger finds the tables of that schema`, async (scene) => {
    const { server } = scene
    await server.query('CREATE SCHEMA blog')
    for (const table of ['blog.posts', 'blog.authors', 'public.authors']) await scene.posts(2, table)
    await server.query(`CREATE FUNCTION blog.credit() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN UPDATE authors SET likes = likes + NEW.likes - OLD.likes WHERE id = 1; RETURN NEW; END';
      CREATE TRIGGER credit AFTER UPDATE ON blog.posts FOR EACH ROW EXECUTE FUNCTION blog.credit();
      ALTER TABLE blog.posts ADD CHECK (likes < 100)`)
    const { engine, likes } = await scene.engine({ sql: `${server.url}?schema=blog` })
    // The refused write makes the transaction start over, or go back to a savepoint.
    likes.incr(1, 5)
    await Promise.all([rejects(likes.incrNow(2, 100), 'STORE_REJECTED'), engine.flush()])
    const totals = [await scene.totals('blog.authors'), await scene.totals('public.authors')]
    assert.deepEqual(totals.flat(), [5, 0, 0, 0])
  })
})
