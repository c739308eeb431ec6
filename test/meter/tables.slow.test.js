// Meters on real tables: amounts, keys, periods, schemas and refusals.
import assert from 'node:assert/strict'
import { hotlane } from '../cli/hotlane.js'
import { onEachDatabase, range } from '../sql/tables.js'
import { eventually, rejects } from '../support/expect.js'
import { defer } from '../support/suite.js'
import { AT, COLUMNS, open, PATIENCE, refusedOf, rowsOf, USAGE } from './scene.js'

const KEY = { org_id: 7, model: 'large' }
const UUID = '0189f7a2-5b3c-7d4e-8f60-123456789abc'

onEachDatabase('meters', (test, isPostgres) => {
  const TIMESTAMP = isPostgres ? 'timestamp' : 'datetime'
  const ZONED = isPostgres ? 'timestamptz' : 'timestamp'

  test('adds reach their row, and get gives that row plus what is pending', async (db) => {
    await db.create('usage_daily', COLUMNS)
    const { engine, usage, errors } = open(db)
    await engine.ready()
    assert.deepEqual(await usage.get(KEY, AT), { requests: 0, tokens: 0, cost: '0.000000', peak: null })
    usage.add(KEY, { requests: 1, tokens: 812, cost: 0.00421, peak: 5 }, AT)
    await engine.flush()
    usage.add({ model: 'large', org_id: '7' }, { cost: '1.5', requests: 1, peak: 3 }, AT)
    const row = { requests: 2, tokens: 812, cost: '1.504210', peak: 5 }
    assert.deepEqual(await usage.get(KEY, AT), row)
    await engine.flush()
    assert.deepEqual(await rowsOf(db), ['7|large|2026-03-14|2|812|1.504210|5'])
    assert.deepEqual([await usage.get(KEY, AT), errors], [row, []])
    assert.deepEqual((await engine.stats()).byMeter, { usage: { pendingRows: 0, writes: 2, refused: 0 } })
  })

  test('a million millionths are exactly 1, and so are text, negative amounts and totals past 2^53', async (db) => {
    await db.create('usage_daily', COLUMNS)
    const { engine, usage } = open(db)
    const add = (org_id, values) => usage.add({ org_id, model: 'm' }, values, AT)
    for (let i = 0; i < 1e6; i++) add(1, { cost: 0.000001 })
    for (const cost of ['0.1', '0.2', '-.3', '1e-6', -0.000003]) add(2, { cost })
    for (let i = 0; i < 3; i++) add(3, { tokens: Number.MAX_SAFE_INTEGER, cost: '9007199254.740991' })
    add(4, { tokens: '9007199254740993', cost: '123456789012345678.000001' })
    await engine.flush()
    add(4, { cost: 0.000001 })
    const last = { requests: 0, tokens: '9007199254740993', cost: '123456789012345678.000002', peak: null }
    assert.deepEqual(await usage.get({ org_id: 4, model: 'm' }, AT), last)
    await engine.flush()
    assert.deepEqual(await rowsOf(db, 'org_id, tokens, cost'), [
      '1|null|1.000000',
      '2|null|-0.000002',
      '3|27021597764222973|27021597764.222973',
      '4|9007199254740993|123456789012345678.000002',
    ])
  })

  test('each amount is rounded as the database rounds it', async (db) => {
    await db.create('usage_daily', COLUMNS)
    const { engine, usage } = open(db, { decimals: { cost: 2 } })
    const costs = [1.005, -1.005, 2.675, 0.125, 0.004999, 1.015, 8.345, 1234567890123.455, 0.1 + 0.2]
    // The second add to a row takes the quick path.
    for (const [org_id, cost] of costs.entries())
      for (const each of [0, cost]) usage.add({ org_id, model: 'm' }, { cost: each }, AT)
    await engine.flush()
    const rounded = costs.map((cost, org) => `WHEN ${org} THEN CAST(${cost} AS decimal(30, 2))`).join(' ')
    assert.equal(
      (await db.query(`SELECT 1 FROM usage_daily WHERE cost = CASE org_id ${rounded} END`)).length,
      costs.length,
    )
  })

  test('a column that is left out stays as it is, or gets its default, in small batches and in large ones', async (db) => {
    const columns = 'requests bigint NOT NULL, tokens bigint DEFAULT 5, cost numeric(18, 6), peak integer DEFAULT 9'
    await db.create('usage_daily', `org_id bigint, model varchar(9), day date, ${columns}, UNIQUE (day, model, org_id)`)
    const { engine, usage, errors } = open(db)
    for (const [model, count] of [
      ['few', 1],
      ['many', 200],
    ]) {
      const addAll = async (...each) => {
        for (const org of range(count))
          each.forEach((values, i) => usage.add({ org_id: 2 * org + i, model }, values, AT))
        await engine.flush()
        return [...new Set(await rowsOf(db, 'requests, tokens, cost, peak'))]
      }
      assert.deepEqual(await addAll({ cost: 0 }, { tokens: 1, peak: 2 }), ['0|1|null|2', '0|5|0.000000|9'])
      assert.deepEqual(await addAll({ tokens: 1, peak: 3 }, { requests: 2, peak: 3 }), ['0|6|0.000000|9', '2|1|null|3'])
      await db.query('DELETE FROM usage_daily')
    }
    assert.deepEqual([errors, (await engine.stats()).sql.rollbacks], [[], 0])
  })

  test('a maximum that the application has reset does not come back', async (db) => {
    await db.create('usage_daily', COLUMNS)
    const { engine, usage } = open(db)
    usage.add(KEY, { peak: 100 }, AT)
    await engine.flush()
    await db.query('UPDATE usage_daily SET peak = NULL')
    for (const peak of [-7, -3, -5]) usage.add(KEY, { peak }, AT)
    await engine.flush()
    assert.deepEqual(await rowsOf(db, 'peak'), ['-3'])
  })

  test('key parts stay apart and stay text, whatever they hold', async (db) => {
    const text = `varchar(80) ${isPostgres ? '' : 'COLLATE utf8mb4_bin'}`
    await db.create('pairs', `a ${text}, b ${text}, n bigint, PRIMARY KEY (a, b)`)
    const { engine, errors } = open(db, {
      table: 'pairs',
      key: ['a', 'b'],
      period: undefined,
      sum: ['n'],
      decimals: {},
      max: [],
    })
    const parts = [
      '',
      ',',
      'a,',
      ',a',
      'a',
      '"',
      '","',
      "'",
      "'); DROP TABLE pairs; --",
      '\\',
      '{}',
      'NULL',
      '\n',
      '🙂',
      '$1 ?',
    ]
    const keys = parts.flatMap((a) => parts.map((b) => ({ a, b })))
    for (const some of [keys, keys, keys.slice(0, 50)]) {
      some.forEach((key, i) => engine.meter('usage').add(key, { n: i }))
      await engine.flush()
    }
    const stored = (await db.query('SELECT a, b, n FROM pairs')).map(({ a, b, n }) => JSON.stringify([a, b, Number(n)]))
    assert.deepEqual(stored.sort(), keys.map(({ a, b }, i) => JSON.stringify([a, b, i * (i < 50 ? 3 : 2)])).sort())
    assert.deepEqual(errors, [])
  })

  test('keys that a collation takes for one share a row, also when it is new', async (db) => {
    if (isPostgres) await db.query('CREATE EXTENSION IF NOT EXISTS citext')
    await db.create(
      'usage_daily',
      COLUMNS.replace('varchar(80)', isPostgres ? 'citext' : 'varchar(80) COLLATE utf8mb4_general_ci'),
    )
    const { engine, usage, errors } = open(db)
    for (const count of [1, 60]) {
      for (const org_id of range(count))
        for (const model of ['gpt', 'GPT', 'Gpt']) usage.add({ org_id, model }, { requests: 1, cost: 0.5 }, AT)
      await eventually(() => engine.flush(), PATIENCE)
    }
    assert.deepEqual(await rowsOf(db, 'requests, cost'), [...Array(59).fill('3|1.500000'), '6|3.000000'])
    assert.deepEqual(errors, [])
  })

  test('enums, booleans and uuids are keys, and a part that its column cannot hold is set aside', async (db) => {
    if (isPostgres) await db.query(`CREATE TYPE tier AS ENUM ('free', 'paid')`)
    const [tier, uuid] = isPostgres ? ['tier', 'uuid'] : [`enum('free', 'paid')`, 'binary(16)']
    await db.create(
      'plans',
      `tier ${tier}, cached boolean, account ${uuid}, n bigint, PRIMARY KEY (tier, cached, account)`,
    )
    const options = {
      table: 'plans',
      key: ['account', 'tier', 'cached'],
      period: undefined,
      sum: ['n'],
      decimals: {},
      max: [],
    }
    const { engine, usage } = open(db, options)
    const key = { account: UUID, tier: 'paid', cached: true }
    for (const round of [1, 2]) {
      for (const other of [
        {},
        { account: UUID.toUpperCase() },
        { cached: false },
        { tier: 'gold' },
        { tier: 1 },
        { account: 'x' },
      ]) {
        usage.add({ ...key, ...other }, { n: 1 })
      }
      await engine.flush()
      assert.deepEqual(await usage.get(key), { n: 2 * round })
    }
    assert.deepEqual(await rowsOf(db, 'tier, n', 'plans'), ['paid|2', 'paid|4'])
    const refused = (await refusedOf(engine)).map((each) => `${each.key.tier} ${each.values.n}`)
    assert.deepEqual(refused.sort(), ['1 2', 'gold 2', 'paid 2'])
  })

  test('a boolean is no id in a column of integers', async (db) => {
    await db.create('usage_daily', COLUMNS)
    const { engine, usage } = open(db)
    for (const org_id of [true, 'false', 1]) usage.add({ org_id, model: 'm' }, { requests: 1 }, AT)
    await engine.flush()
    assert.deepEqual(await rowsOf(db, 'org_id, requests'), ['1|1'])
    assert.deepEqual((await refusedOf(engine)).map(({ key }) => key.org_id).sort(), ['false', 'true'])
  })

  test('periods and times are right with the server, the meter and the process in three zones', async (db) => {
    const setZone = (zone) =>
      db.query(isPostgres ? `ALTER DATABASE app SET timezone = ${zone}` : `SET GLOBAL time_zone = ${zone}`)
    await setZone(isPostgres ? `'Asia/Kathmandu'` : `'+05:45'`)
    defer(() => setZone('DEFAULT'))
    const { TZ } = process.env
    process.env.TZ = 'Pacific/Kiritimati'
    defer(() => (TZ ? (process.env.TZ = TZ) : delete process.env.TZ))
    const session = await db.session()
    const read = async (table, type) => {
      await session.query(isPostgres ? `SET timezone = 'UTC'` : `SET time_zone = '+00:00'`)
      const rows = await session.query(`SELECT concat(at, '|', n, '|', seen) AS line FROM ${table} ORDER BY at`)
      return rows.map(({ line }) => (type === 'timestamptz' ? line.replaceAll('+00', '') : line))
    }
    // The clocks of New York go back at 06:00 UTC, and its month began two hours before.
    const times = ['2026-11-01T03:59:59.999Z', '2026-11-01T05:30:00.900Z', '2026-11-01T06:30:00Z']
    const [first, second, third] = ['2026-11-01 03:59:59', '2026-11-01 05:30:00', '2026-11-01 06:30:00']
    const hours = [
      `2026-11-01 03:00:00|1|${first}`,
      `2026-11-01 05:00:00|1|${second}`,
      `2026-11-01 06:00:00|1|${third}`,
    ]
    const cases = [
      ['date', 'day', [`2026-10-31|1|${first}`, `2026-11-01|2|${third}`]],
      [TIMESTAMP, 'month', [`2026-10-01 04:00:00|1|${first}`, `2026-11-01 04:00:00|2|${third}`]],
      [TIMESTAMP, 'hour', hours],
      [ZONED, 'hour', hours],
    ]
    for (const [i, [type, unit, expected]] of cases.entries()) {
      const table = `periods_${i}`
      await db.create(
        table,
        `at ${type} NOT NULL ${type === 'date' ? '' : `DEFAULT '2000-01-01'`}, n bigint, seen ${type === 'date' ? TIMESTAMP : type}(0) NULL, UNIQUE (at)`,
      )
      const period = { column: 'at', unit, timeZone: 'America/New_York' }
      const { engine, usage, errors } = open(db, { table, key: [], period, sum: ['n'], decimals: {}, max: ['seen'] })
      for (const at of times) {
        usage.add({}, { n: 1, seen: new Date(at) }, { at })
        await engine.flush()
      }
      assert.deepEqual([await read(table, type), errors], [expected, []])
      assert.deepEqual(await usage.get({}, { at: times[0] }), { n: 1, seen: new Date('2026-11-01T03:59:59Z') })
    }
  })

  test('a partitioned table with a default of now() takes new rows, and keeps those that have no partition aside', async (db) => {
    const columns = COLUMNS.replace('peak integer', `peak integer, made ${TIMESTAMP} NOT NULL DEFAULT now()`)
    await db.query(
      isPostgres
        ? `CREATE TABLE usage_daily (${columns}) PARTITION BY RANGE (day);
           CREATE TABLE usage_march PARTITION OF usage_daily FOR VALUES FROM ('2026-03-01') TO ('2026-04-01')`
        : `CREATE TABLE usage_daily (${columns}) PARTITION BY RANGE COLUMNS (day) (PARTITION march VALUES LESS THAN ('2026-04-01'))`,
    )
    defer(() => db.query('DROP TABLE usage_daily'))
    const { engine, usage } = open(db)
    for (const org_id of range(150)) usage.add({ org_id, model: 'm' }, { requests: 1 }, AT)
    usage.add(KEY, { requests: 1 }, { at: '2026-04-01' })
    await engine.flush()
    assert.equal((await db.query('SELECT 1 FROM usage_daily WHERE requests = 1 AND made IS NOT NULL')).length, 150)
    assert.deepEqual(
      (await refusedOf(engine)).map(({ key }) => key),
      [{ org_id: '7', model: 'large', day: '2026-04-01T00:00Z' }],
    )
  })

  test('what a foreign key refuses is set aside whole, merges, and lands once when it is retried', async (db) => {
    await db.create('orgs', 'id bigint PRIMARY KEY', [1])
    await db.create('usage_daily', `${COLUMNS}, FOREIGN KEY (org_id) REFERENCES orgs (id)`)
    const { engine, usage, errors } = open(db)
    for (const peak of [4, 2]) {
      for (const org_id of [1, 7]) usage.add({ org_id, model: 'large' }, { requests: 1, cost: 0.25, peak }, AT)
      await engine.flush()
    }
    const amount = { kind: 'meter', name: 'usage', key: { org_id: '7', model: 'large', day: '2026-03-14T00:00Z' } }
    const [{ reason, at, ...kept }, ...others] = await refusedOf(engine)
    assert.deepEqual([kept, others], [{ ...amount, values: { requests: 2, cost: '0.500000', peak: 4 } }, []])
    assert.match(reason, /foreign key/)
    assert.ok(at instanceof Date)
    await eventually(() =>
      assert.deepEqual(errors[0]?.counts[0], { ...amount, values: { requests: 1, cost: '0.250000', peak: 4 } }),
    )
    assert.match(await engine.metrics(), /meter_refused_adds_total\{[^}]*"usage"\} 2\n/)
    assert.match(
      (await hotlane(['refused', '--sql', db.server.url])).stdout,
      /usage +\["7","large","2026-03-14T00:00Z"\] +.*0\.500000/,
    )
    await db.query('INSERT INTO orgs VALUES (7)')
    await Promise.all([engine, open(db).engine].map(({ refused }) => refused.retry()))
    assert.deepEqual(await rowsOf(db, 'org_id, requests, cost, peak'), ['1|2|0.500000|4', '7|2|0.500000|4'])
    assert.deepEqual(await refusedOf(engine), [])
  })

  test('an event counts once from two engines and in two periods, and one that is refused rejects whole', async (db) => {
    await db.create('usage_daily', COLUMNS.replace('tokens bigint', 'tokens smallint'))
    const meters = [open(db).usage, open(db).usage]
    const record = (i, eventId, values) =>
      meters[i].record({ eventId, key: KEY, values, at: `2026-03-1${i}` }, { backfill: true })
    for (const eventId of ['a', 'b', 'c', 'd', 'e']) {
      const fates = await Promise.all([0, 1, 0].map((i) => record(i, eventId, { requests: 1, cost: 0.5 })))
      assert.deepEqual(fates.sort(), ['counted', 'duplicate', 'duplicate'])
    }
    await rejects(record(0, 'f', { requests: 1, tokens: 40_000 }), 'STORE_REJECTED', /the row \('7', 'large'/)
    assert.equal(await record(0, 'f', { requests: 1, cost: 0.5 }), 'counted')
    const [{ requests, cost }] = await db.query('SELECT sum(requests) AS requests, sum(cost) AS cost FROM usage_daily')
    assert.deepEqual([requests, cost], ['6', '3.000000'])
  })

  test('a row that refuses one column takes none of the others', async (db) => {
    await db.create('usage_daily', COLUMNS.replace('tokens bigint', 'tokens smallint'))
    const { engine, usage } = open(db)
    for (const tokens of [30_000, 30_000]) {
      usage.add(KEY, { requests: 1, tokens, cost: 1 }, AT)
      await engine.flush()
    }
    assert.deepEqual(await rowsOf(db, 'requests, tokens, cost'), ['1|30000|1.000000'])
    await db.query(`ALTER TABLE usage_daily ${isPostgres ? 'ALTER tokens TYPE' : 'MODIFY tokens'} bigint`)
    await engine.refused.retry({ name: 'usage' })
    assert.deepEqual(await rowsOf(db, 'requests, tokens, cost'), ['2|60000|2.000000'])
  })

  test("with missing: 'report' no row is made, and what a trigger cuts off is reported", async (db) => {
    await db.create('posts', 'id bigint PRIMARY KEY, n bigint DEFAULT 0, cost numeric(9, 2) DEFAULT 0', [1])
    await db.trigger(isPostgres ? 'NEW.cost := least(NEW.cost, 1)' : 'SET NEW.cost = least(NEW.cost, 1)')
    const options = {
      table: 'posts',
      key: ['id'],
      period: undefined,
      sum: ['n', 'cost'],
      decimals: { cost: 2 },
      max: [],
    }
    const { engine, usage, errors } = open(db, { ...options, missing: 'report' })
    for (const id of [1, 2]) usage.add({ id }, { n: 1, cost: 1.25 })
    await engine.flush()
    assert.deepEqual(await rowsOf(db, 'id, n, cost', 'posts'), ['1|1|1.00'])
    assert.deepEqual(
      (await refusedOf(engine)).map(({ key, reason }) => [key, reason]),
      [[{ id: '2' }, 'there is no such row']],
    )
    const dropped = await eventually(() => errors.find(({ message }) => message.startsWith('dropped')).counts)
    assert.deepEqual(dropped, [{ kind: 'meter', name: 'usage', key: { id: '1' }, values: { cost: '0.25' } }])
  })

  test('a row that is locked gets its adds later and whole, and holds up no other', async (db) => {
    await db.create('usage_daily', COLUMNS)
    const { engine, usage } = open(db, {}, { flushInterval: '20ms' })
    const addAll = () =>
      range(150).forEach((org_id) => usage.add({ org_id, model: 'large' }, { requests: 1, cost: 0.5 }, AT))
    addAll()
    await engine.flush()
    const session = await db.session()
    await session.query('BEGIN')
    await session.query(
      `SELECT 1 FROM usage_daily WHERE org_id = 7 AND model = 'large' AND day = '2026-03-14' FOR UPDATE`,
    )
    for (const count of [2, 3]) {
      addAll()
      await eventually(
        async () => assert.equal((await db.query(`SELECT 1 FROM usage_daily WHERE requests = ${count}`)).length, 149),
        PATIENCE,
      )
    }
    assert.deepEqual(await usage.get(KEY, AT), { requests: 3, tokens: 0, cost: '1.500000', peak: null })
    await session.query('COMMIT')
    await eventually(() => engine.flush(), PATIENCE)
    assert.deepEqual(await rowsOf(db, 'requests, cost'), Array(150).fill('3|1.500000'))
  })

  test('ready() and doctor name what is wrong with a schema', async (db) => {
    const more = `ratio ${isPostgres ? 'float8' : 'double'}, note varchar(9) NOT NULL, peak integer`
    await db.create('usage_daily', COLUMNS.replace('peak integer', more))
    const cases = [
      [{ key: ['org_id'] }, /key \('org_id', 'day'\) of 'usage_daily' is not unique/],
      [{ key: ['org_id', 'model', 'note'] }, /is not unique/],
      [{ key: ['org_id', 'model', 'day'], period: undefined }, /'day'.*goes in `period`/],
      [{ period: { column: 'day', unit: 'hour' } }, /'day'.*needs a timestamp/],
      [{ sum: ['ratio'], decimals: {} }, /'ratio'.*floating point/],
      [{ decimals: {} }, /'cost'.*give its decimal places/],
      [{ decimals: { cost: 8 } }, /'cost'.*would round amounts of 8/],
      [{ decimals: { cost: 6, tokens: 2 } }, /'tokens'.*would round/],
      [{ max: ['note'] }, /'note'.*a maximum needs/],
      [{ max: ['nope'] }, /'nope' does not exist/],
      [{}, /without a value for .note./],
    ]
    for (const [options, message] of cases) {
      const { engine } = open(db, options)
      await rejects(engine.ready(), 'STORE_REJECTED', message)
      await engine.close()
    }
    const flags = cases.flatMap(([options]) => ['--meter', JSON.stringify(Object.assign({}, USAGE, options))])
    const { status, stdout } = await hotlane(['doctor', '--sql', db.server.url, ...flags, '--json'])
    const findings = JSON.parse(stdout).findings.map(({ finding }) => finding)
    assert.deepEqual([status, cases.filter(([, message]) => !findings.some((each) => message.test(each)))], [1, []])
  })
})
