// One seed for a meter: it draws a table, and makes the same adds through hotlane and as plain statements on a twin.
//
// - A row that refused nothing on either side equals its twin in every column, and `get` agrees with the twin on the way.
// - Always, a row plus what is set aside for it holds the sum of its adds, in every column.
import assert from 'node:assert/strict'
import { REFUSAL } from './twin.js'

const ADDS = 30
const UUIDS = ['0189f7a2-5b3c-7d4e-8f60-123456789abc', 'ffffffff-0000-4000-8000-000000000001']
const quote = (text) => `'${String(text).replaceAll("'", "''")}'`

/** Types by dialect, and parts. The first two texts are one key where the column ignores case. */
const PARTS = [
  { postgres: 'bigint', mysql: 'bigint', parts: [0, -1, '9007199254740993'] },
  { postgres: 'smallint', mysql: 'smallint unsigned', parts: [1, 2] },
  { postgres: 'text', mysql: 'varchar(20) COLLATE utf8mb4_bin', parts: ['a', 'A', '', `it's, "🙂"`] },
  { postgres: 'text COLLATE ops.caseless', mysql: 'varchar(20) COLLATE utf8mb4_general_ci', parts: ['a', 'A', 'b'] },
  { postgres: 'boolean', mysql: 'boolean', parts: [true, false], write: String },
  { postgres: 'uuid', mysql: 'char(36)', parts: UUIDS },
]

function drawTable(chance, dialect) {
  const key = Array.from({ length: 1 + chance.int(3) }, (_, i) => ({
    name: `k${i}`,
    write: quote,
    ...chance.pick(PARTS),
  }))
  const time = dialect === 'postgres' ? 'timestamp' : 'datetime'
  const period = chance.pick([undefined, 'date', time])
  const places = chance.pick([2, 6])
  const fallback = () => chance.pick(['', 'DEFAULT 0', 'NOT NULL DEFAULT 0'])
  const names = [...key.map(({ name }) => name), ...(period ? ['day'] : [])]
  const lines = [
    ...key.map((part) => `${part.name} ${part[dialect]}`),
    ...(period ? [`day ${period}`] : []),
    `n ${chance.pick(['bigint', 'smallint', 'numeric(12, 0)'])} ${fallback()}`,
    `cost numeric(18, ${places}) ${fallback()}`,
    `peak integer ${fallback()}`,
    `seen ${time}(3)`,
    `${chance.pick(['PRIMARY KEY', 'UNIQUE'])} (${(chance() < 0.5 ? names : names.toReversed()).join(', ')})`,
    ...chance.pick([[], [], ['CHECK (n >= 0)'], ['CHECK (cost < 8)']]),
  ]
  return { key, period, places, lines }
}

/** `session` is in a schema of its own, and `schema` is the one that the engine counts into. */
export async function playMeter({ seed, chance, dialect, engine, session, schema, trace, figures }) {
  const { key, period, places, lines } = drawTable(chance, dialect)
  const [name, real] = [`m${seed}`, `${schema}.m${seed}`]
  trace.push(`CREATE TABLE ${name} (${lines.join(', ')})`)
  await session.query([real, name].map((table) => `CREATE TABLE ${table} (${lines.join(', ')})`).join('; '))
  const meter = engine.meter(name, {
    table: real,
    key: key.map((part) => part.name),
    period: period && { column: 'day', unit: 'day' },
    sum: ['n', 'cost'],
    decimals: { cost: places },
    max: ['peak', 'seen'],
  })

  const literalsOf = (row) => ({
    ...Object.fromEntries(key.map((part) => [part.name, part.write(row[part.name])])),
    ...(period && { day: quote(row.day.slice(0, 10)) }),
  })
  const whereOf = (row) =>
    Object.entries(literalsOf(row))
      .map((pair) => pair.join(' = '))
      .join(' AND ')
  const read = async (table, row) =>
    (await session.query(`SELECT n, cost, peak, concat(seen) AS seen FROM ${table} WHERE ${whereOf(row)}`))[0]
  /** Tells rows apart as the table does. */
  const identityOf = (row) =>
    JSON.stringify([
      row.day?.slice(0, 10),
      ...key.map((part) =>
        part.postgres.includes('caseless') ? row[part.name].toLowerCase() : String(row[part.name]),
      ),
    ])
  const unitsOf = (cost) => Math.round(Number(cost ?? 0) * 10 ** places)

  /** False if the twin's row refuses it. */
  async function addToTwin(row, values) {
    const amounts = Object.entries(values).map(([column, value]) => {
      if (column === 'seen') return [column, `TIMESTAMP ${quote(value.toISOString().slice(0, -1).replace('T', ' '))}`]
      return [column, column === 'cost' ? `CAST(${value} AS decimal(18, ${places}))` : value]
    })
    const changes = amounts.map(([column, amount]) =>
      ['n', 'cost'].includes(column)
        ? `${column} = COALESCE(${column}, 0) + ${amount}`
        : `${column} = GREATEST(COALESCE(${column}, ${amount}), ${amount})`,
    )
    const all = { ...literalsOf(row), ...Object.fromEntries(amounts) }
    const statement = (await read(name, row))
      ? `UPDATE ${name} SET ${changes.join(', ')} WHERE ${whereOf(row)}`
      : `INSERT INTO ${name} (${Object.keys(all).join(', ')}) VALUES (${Object.values(all).join(', ')})`
    trace.push(statement)
    return session.query(statement).then(
      () => true,
      (error) =>
        [error.code, error.sqlState, error.errno].some((code) => REFUSAL.test(code)) ? false : Promise.reject(error),
    )
  }

  const ledger = new Map()
  for (let turn = 0; turn < ADDS; turn++) {
    const parts = Object.fromEntries(key.map((part) => [part.name, chance.pick(part.parts)]))
    const row = { ...parts, day: period && chance.pick(['2026-02-28T23:59:59.999Z', '2026-03-01T00:00Z']) }
    // Thousandths that end in 5 are rounded by two places, and kept by six.
    const thousandths = (chance.int(900) - 200) * 5
    const drawn = {
      n: chance() < 0.05 ? 20_000 : chance.int(12) - 3,
      cost: chance.pick([Number, String])(thousandths / 1000),
      peak: chance.int(100),
      seen: new Date(Date.UTC(2026, 0, 1) + chance.int(1e9)),
    }
    const values = Object.fromEntries(Object.entries(drawn).filter((_, i) => i === turn % 4 || chance() < 0.6))
    meter.add(parts, values, { at: row.day })
    if (!ledger.has(identityOf(row))) ledger.set(identityOf(row), { row, n: 0, cost: 0, spellings: new Set() })
    const entry = ledger.get(identityOf(row))
    entry.n += values.n ?? 0
    if ('cost' in values)
      entry.cost += Math.sign(thousandths) * Math.round((Math.abs(thousandths) * 10 ** places) / 1000)
    if (!(await addToTwin(row, values))) entry.diverged = true
    // A read sees the pending adds of its own spelling only, and nothing that is set aside.
    entry.spellings.add(JSON.stringify(parts))
    if (chance() < 0.2 && entry.spellings.size === 1 && !entry.diverged) {
      const [own, twin] = [await meter.get(parts, { at: row.day }), await read(name, row)]
      assert.deepEqual([own.n, unitsOf(own.cost)], [Number(twin.n), unitsOf(twin.cost)], 'get differs from the twin')
    }
    if (chance() < 0.15) await engine.flush()
  }
  await engine.flush()

  /** For when the engine has closed, and retries no more. */
  return async (amounts) => {
    for (const { key: row, values } of amounts.filter((amount) => amount.name === name)) {
      const entry = ledger.get(identityOf(row))
      Object.assign(entry, { diverged: true, n: entry.n - (values.n ?? 0), cost: entry.cost - unitsOf(values.cost) })
    }
    for (const { row, n, cost, diverged } of ledger.values()) {
      const own = await read(real, row)
      assert.deepEqual(
        [Number(own?.n ?? 0), unitsOf(own?.cost)],
        [n, cost],
        `the row ${whereOf(row)} and what is aside do not add up`,
      )
      if (!diverged) assert.deepEqual(own, await read(name, row), `the row ${whereOf(row)} differs from its twin`)
      figures[diverged ? 'divergedMeterRows' : 'equalMeterRows']++
    }
    const [{ count }] = await session.query(`SELECT count(*) AS count FROM ${real}`)
    assert.ok(Number(count) <= ledger.size, 'there are rows that nobody added to')
  }
}
