import { postgres as driver } from '../../../sql/postgres.js'
import type { Key } from './ids.js'
import { type Amounts, BRIEF_WAIT_MS, type Column, MAX_IDLE_SECONDS, type Syntax, type Table } from './syntax.js'

const { text } = driver

/** To `lock_timeout`, 0 means for ever. */
const LEAST_WAIT_MS = 5
/** A bit of `pg_trigger.tgtype`. */
const FIRES_ON_UPDATE = 16
/** How many rows a lenient write tries together before it tries each. */
const LENIENT_ROWS = 16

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
  updateIfPlain(table, ids, amounts) {
    const relation = `${text(table.name)}::regclass`
    return `${postgres.update(table, ids, amounts)} AND NOT EXISTS (
      SELECT FROM pg_class WHERE oid = ${relation} AND (relhasrules OR (relhassubclass AND relkind <> 'p'))
      UNION ALL SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgtype & ${FIRES_ON_UPDATE} <> 0
        AND tgrelid = ANY (${relation} || ARRAY(SELECT relid FROM pg_partition_tree(${relation}))))`
  },

  // On the server, since a round trip for each try would take many times as long.
  lenient(method, table, ids, amounts) {
    const arrays = arraysOf(table, ids, amounts)
    const types = [table.idType, ...Array.from(amounts.keys(), ({ deltaType }) => deltaType)]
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

/** `arrays` are expressions: the ids, and then each column's amounts. */
const WRITES = {
  update(table: Table, amounts: Amounts, arrays: string[]): string {
    const sums = [...amounts.keys()].map(
      (column, i) => `${column.name} = COALESCE(COALESCE(t.${column.name}, 0) + v.d${i}, t.${column.name})`,
    )
    return `UPDATE ${table.name} AS t SET ${sums.join(', ')} FROM ${unnest(table, arrays)} WHERE t.${table.id} = v.id`
  },

  insert(table: Table, amounts: Amounts, arrays: string[]): string {
    const columns = [...amounts.keys()]
    return `INSERT INTO ${table.name} (${table.id}, ${columns.map((column) => column.name).join(', ')})
      OVERRIDING SYSTEM VALUE SELECT v.id, ${columns.map((_, i) => `COALESCE(v.d${i}, 0)`).join(', ')}
      FROM ${unnest(table, arrays)} ORDER BY v.id`
  },
}

function total({ name, deltaType }: Column): string {
  return deltaType === 'numeric' ? `regexp_replace(t.${name}::text, '[.]0*$', '')` : `t.${name}::text`
}

function select(table: Table, ids: Key[], columns: Column[]): string {
  return `SELECT v.place, t.${table.id}::text, ${columns.map(total).join(', ')}
    FROM unnest(${unsized(table, idsOf(table, ids))}) WITH ORDINALITY AS v (id, place) JOIN ${table.name} AS t ON t.${table.id} = v.id`
}

function arraysOf(table: Table, ids: Key[], amounts: Amounts): string[] {
  const arrays = Array.from(amounts, ([{ deltaType }, deltas]) => {
    return `'{${ids.map((_, i) => deltas[i] ?? 'NULL').join()}}'::${deltaType}[]`
  })
  return [idsOf(table, ids), ...arrays]
}

function unnest(table: Table, arrays: string[]): string {
  const names = arrays.map((_, i) => (i === 0 ? 'id' : `d${i - 1}`))
  return `unnest(${arrays.map((array) => unsized(table, array)).join(', ')}) AS v (${names.join(', ')})`
}

/**
 * A subquery hides an array's length, so the planner looks each row up by its index. Otherwise every batch scans a table
 * of 100,000 rows, which doubles the server's work in bench/suites/sql.js.
 */
function unsized({ idIndex }: Table, array: string): string {
  return idIndex ? `(SELECT ${array})` : array
}

function idsOf({ idKind, idType }: Table, ids: Key[]): string {
  return `${idKind === 'text' ? list(ids as string[]) : `'{${ids.join()}}'`}::${idType}[]`
}

/** An array of texts. */
function list(texts: string[]): string {
  return text(`{${texts.map((each) => `"${each.replaceAll(/["\\]/g, '\\$&')}"`).join()}}`)
}
