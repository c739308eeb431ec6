import { postgres as driver } from '../../../sql/postgres.js'
import { type Key, splitKeys } from './ids.js'
import { type Amounts, BRIEF_WAIT_MS, type Column, MAX_IDLE_SECONDS, type Syntax, type Table } from './syntax.js'
import { textOf } from './values.js'

const { text } = driver

/** To `lock_timeout`, 0 means for ever. */
const LEAST_WAIT_MS = 5
/** Bits of `pg_trigger.tgtype`. */
const FIRES_ON_INSERT = 4
const FIRES_ON_UPDATE = 16
/** How many rows a lenient write tries together before it tries each. */
const LENIENT_ROWS = 16
/** Follows a time. A timestamp without a zone ignores it, and so holds the time in UTC. */
const UTC = '+00'

const waitAtMost = (ms: number): string => `SET LOCAL lock_timeout = ${Math.ceil(ms)}`

/** PostgreSQL 12 and later. Ids and amounts travel as arrays, and every setting ends with its transaction. */
export const postgres: Syntax = {
  now: '(extract(epoch FROM clock_timestamp()) * 1000)::bigint',
  begin: `BEGIN ISOLATION LEVEL READ COMMITTED; ${waitAtMost(1000)};
    SET LOCAL idle_in_transaction_session_timeout = ${MAX_IDLE_SECONDS * 1000}`,
  commit: 'COMMIT',
  rollback: 'ROLLBACK',
  checkNow: ['SET CONSTRAINTS ALL IMMEDIATE', 'SET CONSTRAINTS ALL DEFERRED'],
  hasBounds: true,
  limit: (limitMs) => [
    `SELECT set_config('statement_timeout', '${limitMs}', true)
      WHERE current_setting('statement_timeout')::interval NOT BETWEEN '1 ms' AND '${limitMs} ms'`,
  ],
  briefly: (statement) => `${waitAtMost(BRIEF_WAIT_MS)}; ${statement}`,
  bounded: (statement, _, impatient) => `${waitAtMost(impatient ? LEAST_WAIT_MS : BRIEF_WAIT_MS)}; ${statement}`,

  // Statements that are sent together are one transaction.
  alone: (statement) =>
    `SET LOCAL TRANSACTION ISOLATION LEVEL READ COMMITTED; ${waitAtMost(BRIEF_WAIT_MS)}; ${statement}`,

  onConflict: (key, replaced) =>
    `ON CONFLICT (${key}) DO ${replaced ? `UPDATE SET ${replaced} = excluded.${replaced}` : 'NOTHING'}`,

  merge: (key, assignments) => `ON CONFLICT (${key}) DO UPDATE SET ${assignments((column) => `excluded.${column}`)}`,

  total,
  select,

  // Unlike FOR UPDATE, this lock does not meet those that foreign keys take.
  lock(table, ids, columns, waitMs) {
    const locking = `${select(table, ids, columns)} FOR NO KEY UPDATE OF t`
    return waitMs ? `${waitAtMost(waitMs)}; ${locking}` : `${waitAtMost(BRIEF_WAIT_MS)}; ${locking} SKIP LOCKED`
  },

  update: (table, ids, amounts) => WRITES.update(table, amounts, arraysOf(table, ids, amounts)),
  insert: (table, ids, amounts) => WRITES.insert(table, amounts, arraysOf(table, ids, amounts)),

  // The UPDATE locks its table before it reads the catalogue, so no trigger can be added in between.
  updateIfPlain: (table, ids, amounts) =>
    `${postgres.update(table, ids, amounts)} AND ${isPlain(table, FIRES_ON_UPDATE)}`,

  // A row that exists would use up a number of a sequence all the same, so a table that has one is written the other way.
  upsertIfPlain(table, ids, amounts) {
    const unnumbered = `NOT EXISTS (SELECT FROM pg_depend JOIN pg_class ON pg_class.oid = objid AND relkind = 'S'
      WHERE refclassid = 'pg_class'::regclass AND refobjid = ${text(table.name)}::regclass)`
    const where = `WHERE ${isPlain(table, FIRES_ON_INSERT | FIRES_ON_UPDATE)} AND ${unnumbered}`
    const changes = Array.from(amounts.keys(), (column) => assignment(column, `excluded.${column.name}`))
    return `${WRITES.insert(table, amounts, arraysOf(table, ids, amounts), where)}
      ON CONFLICT (${table.key.map(({ name }) => name).join(', ')}) DO UPDATE SET ${changes.join(', ')}`
  },

  // On the server, since a round trip for each try would take many times as long.
  lenient(method, table, ids, amounts) {
    const arrays = arraysOf(table, ids, amounts)
    const types = [
      ...table.key.map(({ idType }) => idType),
      ...Array.from(amounts.keys(), ({ deltaType }) => deltaType),
    ]
    const write = (slice: string): string =>
      WRITES[method](
        table,
        amounts,
        arrays.map((_, i) => `list${i}[${slice}]`),
      )
    return `DO ${text(`#variable_conflict use_variable
      DECLARE ${arrays.map((array, i) => `list${i} ${types[i]}[] := ${array};`).join(' ')}
      BEGIN FOR head IN 1..${ids.length} BY ${LENIENT_ROWS} LOOP
        BEGIN ${write(`head:head + ${LENIENT_ROWS - 1}`)};
        EXCEPTION WHEN OTHERS THEN FOR one IN head..head + ${LENIENT_ROWS - 1} LOOP
          BEGIN ${write('one:one')}; EXCEPTION WHEN OTHERS THEN NULL; END;
        END LOOP; END;
      END LOOP; END`)}`
  },
}

/** `arrays` are expressions: each part of the ids, and then each column's amounts. */
const WRITES = {
  update(table: Table, amounts: Amounts, arrays: string[]): string {
    const changes = Array.from(amounts.keys(), (column, i) => assignment(column, `v.d${i}`))
    return `UPDATE ${table.name} AS t SET ${changes.join(', ')} FROM ${unnest(table, arrays)} WHERE ${matching(table)}`
  },

  // Writers that take the same order cannot deadlock.
  insert(table: Table, amounts: Amounts, arrays: string[], where: string = ''): string {
    const columns = [...table.key, ...amounts.keys()].map(({ name }) => name)
    return `INSERT INTO ${table.name} AS t (${columns.join(', ')}) OVERRIDING SYSTEM VALUE
      SELECT * FROM ${unnest(table, arrays)} ${where} ORDER BY ${partNames(table).join(', ')}`
  },
}

/** An amount of NULL leaves the column as it is. */
function assignment({ name, rises }: Column, amount: string): string {
  return `${name} = ${rises ? `GREATEST(t.${name}, ${amount})` : `COALESCE(COALESCE(t.${name}, 0) + ${amount}, t.${name})`}`
}

function isPlain(table: Table, events: number): string {
  const relation = `${text(table.name)}::regclass`
  return `NOT EXISTS (
    SELECT FROM pg_class WHERE oid = ${relation} AND (relhasrules OR (relhassubclass AND relkind <> 'p'))
    UNION ALL SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgtype & ${events} <> 0
      AND tgrelid = ANY (${relation} || ARRAY(SELECT relid FROM pg_partition_tree(${relation}))))`
}

function total({ name, deltaType, decimals, stepMs }: Column): string {
  if (stepMs) return `(extract(epoch FROM date_trunc('milliseconds', t.${name})) * 1000)::bigint::text`
  if (decimals) return `floor(t.${name} * 1e${decimals})::text`
  return deltaType === 'numeric' ? `regexp_replace(t.${name}::text, '[.]0*$', '')` : `t.${name}::text`
}

function select(table: Table, ids: Key[], columns: Column[]): string {
  const parts = table.key.map(({ name }) => `t.${name}`)
  const arrays = idsOf(table, ids).map((array) => unsized(table, array))
  return `SELECT v.place, ${parts.length === 1 ? parts[0] : `ROW(${parts.join(', ')})`}::text, ${columns.map(total).join(', ')}
    FROM unnest(${arrays.join(', ')}) WITH ORDINALITY AS v (${partNames(table).join(', ')}, place)
    JOIN ${table.name} AS t ON ${matching(table)}`
}

function partNames({ key }: Table): string[] {
  return key.map((_, i) => `k${i}`)
}

function matching({ key }: Table): string {
  return key.map(({ name }, i) => `t.${name} = v.k${i}`).join(' AND ')
}

function arraysOf(table: Table, ids: Key[], amounts: Amounts): string[] {
  const arrays = Array.from(amounts, ([column, deltas]) => {
    const zone = column.stepMs ? UTC : ''
    const texts = ids.map((_, i) => (deltas[i] === undefined ? 'NULL' : textOf(column, deltas[i]) + zone))
    return `'{${texts.join()}}'::${column.deltaType}[]`
  })
  return [...idsOf(table, ids), ...arrays]
}

function unnest(table: Table, arrays: string[]): string {
  const names = [...partNames(table), ...arrays.slice(table.key.length).map((_, i) => `d${i}`)]
  return `unnest(${arrays.map((array) => unsized(table, array)).join(', ')}) AS v (${names.join(', ')})`
}

/**
 * A subquery hides an array's length, so the planner looks each row up by its index. Otherwise every batch scans a table
 * of 100,000 rows, which doubles the server's work in bench/suites/sql.js.
 */
function unsized({ idIndex }: Table, array: string): string {
  return idIndex ? `(SELECT ${array})` : array
}

function idsOf({ key }: Table, ids: Key[]): string[] {
  return splitKeys(ids, key.length).map((parts, i) => {
    const { idKind, idType } = key[i]
    if (idKind === 'text') return `${list(parts as string[])}::${idType}[]`
    return `'{${(idKind === 'time' ? parts.map((part) => part + UTC) : parts).join()}}'::${idType}[]`
  })
}

/** An array of texts. */
function list(texts: string[]): string {
  return text(`{${texts.map((each) => `"${each.replaceAll(/["\\]/g, '\\$&')}"`).join()}}`)
}
