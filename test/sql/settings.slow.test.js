// Databases as teams really set them up.
import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { startPgBouncer } from '../support/sql.js'
import { defer } from '../support/suite.js'
import { onEachServer, PATIENCE } from './scene.js'

const ENGINES = 3
const ROUNDS = 10

/** Several engines write to the same rows in every way at once. None may fail, and the rows are exact. */
async function contend(scene, sql, table) {
  const ids = await scene.posts(20, table)
  const writers = await Promise.all(Array.from({ length: ENGINES }, () => scene.engine({ sql })))
  const run = crypto.randomUUID()
  async function write({ engine, likes, errors }) {
    for (let round = 1; round <= ROUNDS; round++) {
      likes.incrMany(ids)
      await Promise.all([engine.flush(), likes.incrNow(1), likes.record({ eventId: `${run}-${round}`, id: 2 })])
      assert.ok((await likes.get(3)) >= round)
    }
    assert.deepEqual(errors, [])
  }
  await Promise.all(writers.map(write))
  const batched = ENGINES * ROUNDS
  assert.deepEqual(await scene.totals(table), [2 * batched, batched + ROUNDS, ...ids.slice(2).map(() => batched)])
}

/** Gives new sessions a setting until the test ends. */
async function setDefault({ server }, name, value) {
  const set = server.kind === 'postgres' ? 'ALTER DATABASE app SET' : 'SET GLOBAL'
  await server.query(`${set} ${name} = ${value}`)
  defer(() => server.query(`${set} ${name} = DEFAULT`))
}

onEachServer('settings', (test, kind) => {
  test('a default isolation of SERIALIZABLE fails no flush', async (scene) => {
    const name = { postgres: 'default_transaction_isolation', mariadb: 'tx_isolation', mysql: 'transaction_isolation' }
    await setDefault(scene, name[scene.server.kind], `'SERIALIZABLE'`)
    await contend(scene, scene.server.url)
  })

  test('a flush that takes longer than a statement may is exact', async (scene) => {
    const ids = await scene.posts(1000)
    await scene.server.query(
      kind === 'postgres'
        ? `CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.001); RETURN NEW; END';
           CREATE TRIGGER slowly BEFORE UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION slowly()`
        : 'CREATE TRIGGER slowly BEFORE UPDATE ON posts FOR EACH ROW SET @slept = SLEEP(0.001)',
    )
    const limits = {
      postgres: ['statement_timeout', 400],
      mariadb: ['max_statement_time', 0.4],
      mysql: ['max_execution_time', 400],
    }
    await setDefault(scene, ...limits[scene.server.kind])
    const { likes, settle } = await scene.engine()
    likes.incrMany(ids)
    await settle()
    // On a slow machine a single row may run into the limit. It is then set aside, and lands by itself.
    await eventually(async () => assert.deepEqual(new Set(await scene.totals()), new Set([1])), PATIENCE)
  })

  if (kind !== 'postgres') return

  test('PgBouncer in transaction mode works, and its connections are left as they were', async (scene) => {
    const bouncer = await startPgBouncer(scene.server)
    defer(() => bouncer.stop())
    await contend(scene, `${bouncer.url}?pgbouncer=true&connection_limit=1`)
    const next = await scene.server.connect(bouncer.url)
    // BEGIN ISOLATION LEVEL can leave its setting's source behind, though not its value.
    const traces = `SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
        AND (name, setting) <> ('transaction_isolation', current_setting('default_transaction_isolation'))
      UNION SELECT name FROM pg_prepared_statements UNION SELECT locktype FROM pg_locks WHERE locktype = 'advisory'`
    // It hands out its four connections in turn.
    for (let turn = 0; turn < 8; turn++) assert.deepEqual(await next.query(traces), [])
  })

  test('PgBouncer stays up while the server behind it restarts, and counts are exact', async (scene) => {
    const bouncer = await startPgBouncer(scene.server)
    defer(() => bouncer.stop())
    await scene.posts(1)
    const { engine, likes, settle } = await scene.engine({ sql: bouncer.url, timeout: '2s' })
    likes.incr(1, 2)
    await settle()
    await scene.server.stop({ crash: true })
    likes.incr(1, 3)
    await assert.rejects(engine.flush())
    await scene.server.start()
    await settle()
    await eventually(async () => assert.deepEqual(await scene.totals(), [5]))
  })

  test(`Prisma's ?schema= names the schema of the application's tables and of hotlane's`, async (scene) => {
    await scene.posts(1)
    await scene.server.query('CREATE SCHEMA "My blog"')
    await contend(scene, `${scene.server.url}?schema=My%20blog`, '"My blog".posts')
    assert.deepEqual(await scene.totals('public.posts'), [0])
    assert.ok((await scene.server.query('SELECT FROM "My blog".hotlane_markers')).length >= ENGINES)
  })
})
