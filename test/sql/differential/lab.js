// Runs seeds of the differential test on one server: the same calls through hotlane, and as plain statements on a twin table.
//
// - hotlane refuses exactly the schemas that it cannot count into.
// - Answers and rows agree with the twin's, wherever the twin took every batched count.
// - Always, a row's change plus what is set aside or reported as dropped equals the sum of the adds.
import assert from 'node:assert/strict'
import { createEngine } from 'hotlane'
import { MYSQL_KIND } from '../../../scripts/sql-servers.js'
import { random } from '../../support/random.js'
import { startSql } from '../../support/sql.js'
import { Counters } from './counters.js'
import { playMeter } from './meters.js'
import { COLUMNS, drawSchema } from './schema.js'
import { Twin } from './twin.js'

/** Starting an engine costs more than a seed, so seeds 0 to 9 share one, and so on. */
const SEEDS_PER_ENGINE = 10
const FEATURES = [Counters]
/** So many seeds have one that also draws a meter. */
const SEEDS_PER_METER = 3

/** The ways in which an engine is led to the schema that has the tables. */
const PLAIN = { name: 'default schema', query: '' }
const QUALIFIED = { name: 'qualified name', query: '', schema: 'blog', qualified: true }
const PATHS = {
  postgres: [
    { ...PLAIN, schema: 'public' },
    { name: '?schema=', query: '?schema=blog', schema: 'blog' },
    QUALIFIED,
    { name: 'search_path', query: '?options=-c%20search_path%3Dblog', schema: 'blog' },
  ],
  mysql: [{ ...PLAIN, schema: 'app' }, QUALIFIED],
}

const DIALECTS = {
  postgres: {
    // Policies do not apply to a superuser.
    setUp: `CREATE USER clerk PASSWORD 'x'; CREATE SCHEMA ops AUTHORIZATION clerk;
      ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO clerk;
      CREATE COLLATION ops.caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)`,
    empty: (name) =>
      `DROP SCHEMA IF EXISTS ${name} CASCADE; CREATE SCHEMA ${name}; GRANT USAGE ON SCHEMA ${name} TO clerk`,
    grant: (name) => `GRANT CREATE ON SCHEMA ${name} TO clerk`,
    use: (name) => `SET search_path = ${name}`,
  },
  mysql: {
    setUp: `CREATE USER clerk IDENTIFIED BY 'x'; GRANT ALL ON *.* TO clerk; CREATE DATABASE ops`,
    empty: (name) => `DROP DATABASE IF EXISTS ${name}; CREATE DATABASE ${name} CHARACTER SET utf8mb4`,
    grant: (name) => `GRANT CREATE ON ${name}.* TO clerk`,
    use: (name) => `USE ${name}`,
  },
}

/** Making tables is most of a seed's work, unless they share a file and nothing is synced. */
const QUICK_DDL = {
  mariadb: ['--innodb-file-per-table=0', '--debug-no-sync'],
  mysql: ['--innodb-file-per-table=0', '--skip-log-bin'],
}

/** Starts a server of its own. */
export async function openLab(kind) {
  const server = await startSql(kind, { args: QUICK_DDL[kind === 'mariadb' ? MYSQL_KIND : kind] })
  const dialect = server.kind === 'postgres' ? 'postgres' : 'mysql'
  const { setUp, empty, grant, use } = DIALECTS[dialect]
  const url = server.url.replace(/\/\/.*@/, '//clerk:x@')
  const targetOf = (query) => ({ url: url + query, markerTable: 'ops.hotlane_markers' })
  await server.query(setUp)
  const clerk = await server.connect(url)
  const auditor = createEngine({ sql: targetOf(''), timeout: '60s' })
  await auditor.ready()

  /** All of a table's rows, read as the superuser, by id. The first of each is that of the tenant who counts. */
  async function rowsOf(schemaName, { table, key }) {
    const select = `SELECT ${key.read} AS name, tenant, a, b, note FROM ${schemaName}.${table} ORDER BY tenant`
    const rows = new Map()
    for (const { name, ...row } of await server.query(select)) rows.set(name, [...(rows.get(name) ?? []), row])
    return rows
  }

  async function play(seed, engine, path, figures) {
    const chance = random(seed)
    const schema = drawSchema(chance, dialect, `t${seed}`, path.qualified)
    const trial = { seed, schema, trace: [`-- ${path.name}`, ...schema.ddl] }
    const create = (name) => server.query([use(name), ...schema.ddl].join(';\n'))
    try {
      await create(path.schema)
      const feature = new (chance.pick(FEATURES))({
        engine,
        schema,
        chance,
        twin: new Twin(clerk, schema),
        note: (line) => trial.trace.push(line),
        qualify: (table) => (path.qualified ? `${path.schema}.${table}` : table),
      })
      const accepted = await feature.accepted()
      assert.equal(accepted, !schema.unusable, `hotlane ${accepted ? 'accepted' : 'refused'} the schema`)
      for (const trait of [path.name, ...schema.traits]) figures.traits.add(trait)
      if (!accepted) return void figures.refusedSchemas++
      await create('twin')
      trial.first = await rowsOf(path.schema, schema)
      await feature.play()
      return { ...trial, feature }
    } catch (error) {
      return { ...trial, error }
    }
  }

  /** `amounts` are all that were set aside or reported as dropped. */
  async function audit({ schema, feature, first }, path, amounts, figures) {
    const [real, twin] = [await rowsOf(path.schema, schema), await rowsOf('twin', schema)]
    for (const amount of amounts.filter(({ kind }) => kind === 'counter')) {
      const cell = feature.cellOf(amount)
      if (cell) cell.missing = (cell.missing ?? 0) + amount.amount
    }
    const valueOf = (rows, id, column) => Number(rows.get(id)?.[0][column] ?? 0)
    const sumOf = (rows, but) => schema.ids.reduce((sum, id) => sum + (id === but ? 0 : valueOf(rows, id, 'a')), 0)
    for (const { id, diverged, maker, cells } of feature.rows.values()) {
      assert.deepEqual(
        real.get(id)?.slice(1) ?? [],
        first.get(id)?.slice(1) ?? [],
        `another tenant's row ${id} has changed`,
      )
      if (!diverged) assert.deepEqual(real.get(id), twin.get(id), `row ${id} differs from its twin`)
      figures[diverged ? 'divergedRows' : 'equalRows']++
      for (const column of COLUMNS) {
        const { base, change, missing = 0 } = cells[column]
        const born = maker && maker !== column && real.has(id) ? schema.defaultOf(column) : valueOf(first, id, column)
        const relayed = id === schema.hub && column === 'a' ? sumOf(real, id) - sumOf(first, id) : 0
        const [value, expected] = [valueOf(real, id, column), (base ?? born) + change + relayed]
        assert.equal(
          value + missing,
          expected,
          `${column} of ${id} is ${value}, with ${missing} aside or dropped, of ${expected}`,
        )
      }
    }
    assert.deepEqual(
      [...real.keys()].filter((id) => !feature.rows.has(id)),
      [],
      'there are rows that nobody counted into',
    )
    if (!schema.sumTable) return
    const [{ total, actual }] =
      await server.query(`SELECT total, (SELECT sum(a) FROM ${path.schema}.${schema.table}) AS actual
      FROM ${path.schema}.${schema.sumTable}`)
    assert.equal(Number(total), Number(actual), "a trigger's writes to another table do not match the rows")
  }

  async function runGroup(seeds, create, figures) {
    const path = PATHS[dialect][Math.floor(seeds[0] / SEEDS_PER_ENGINE) % PATHS[dialect].length]
    await server.query([empty(path.schema), empty('twin')].join(';'))
    await clerk.query(use('twin'))
    const engine = create({ sql: targetOf(path.query), flushInterval: '1h', timeout: '60s' })
    const [trials, events] = [[], []]
    engine.on('error', (error) => events.push(error))
    for (const seed of seeds) trials.push((await play(seed, engine, path, figures)) ?? { seed })
    const meters = []
    await server.query(`${empty('metered')}; ${grant('metered')}; ${grant('twin')}`)
    for (const seed of seeds.filter((each) => each % SEEDS_PER_METER === 0)) {
      const trial = { seed, trace: [] }
      const given = { ...trial, chance: random(-seed), dialect, engine, session: clerk, schema: 'metered', figures }
      trial.audit = await playMeter(given).catch((error) => void (trial.error = error))
      meters.push(trial)
    }
    // Closing ends the engine's own retries, and releases the events that it has held back.
    await engine.close().catch((error) => events.push(error))

    const dropped = events.filter(({ message }) => message.startsWith('dropped ')).flatMap(({ counts }) => counts)
    const aside = []
    for await (const amount of auditor.refused.list()) aside.push(amount)
    await auditor.refused.discard()
    figures.setAside += aside.length
    figures.dropped += dropped.length
    for (const trial of trials.filter(({ feature }) => feature)) {
      await audit(trial, path, [...aside, ...dropped], figures).catch((error) => (trial.error = error))
    }
    for (const trial of meters) await trial.audit?.(aside).catch((error) => (trial.error = error))
    const stray = events.find(({ code, counts }) => code !== 'STORE_REJECTED' || !counts)
    if (stray) trials.at(-1).error ??= new Error(`an event in seeds ${seeds[0]} to ${seeds.at(-1)}: ${stray.message}`)
    return [...trials, ...meters].filter(({ error }) => error)
  }

  return {
    /** Resolves to the seeds that failed, each with its `error` and `trace`, and to figures. `create` makes the engines. */
    async run({ first, count, create = createEngine, untilFailure = false }) {
      const figures = { refusedSchemas: 0, equalRows: 0, divergedRows: 0, setAside: 0, dropped: 0, traits: new Set() }
      Object.assign(figures, { equalMeterRows: 0, divergedMeterRows: 0 })
      const failures = []
      for (let seed = first; seed < first + count && !(untilFailure && failures.length > 0);) {
        const length = Math.min(SEEDS_PER_ENGINE - (seed % SEEDS_PER_ENGINE), first + count - seed)
        failures.push(
          ...(await runGroup(
            Array.from({ length }, () => seed++),
            create,
            figures,
          )),
        )
      }
      return { failures, figures }
    },
    close: () => auditor.close().finally(() => server.stop({ crash: true })),
  }
}
