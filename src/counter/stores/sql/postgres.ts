import { postgres as driver } from '../../../sql/postgres.js'
import type { Key } from './ids.js'
import { type Amounts, BRIEF_WAIT_MS, type Column, MAX_IDLE_SECONDS, type Syntax, type Table } from './syntax.js'

const { text } = driver

/** To `lock_timeout`, 0 means for ever. */
const LEAST_WAIT_MS = 5

const waitAtMost = (ms: number): string => `SET LOCAL lock_timeout = ${Math.ceil(ms)}`

/** PostgreSQL 12 and later. Ids and amounts travel as arrays, and every setting ends with its transaction. */
export const postgres: Syntax = {
  now: '(extract(epoch FROM clock_timestamp()) * 1000)::bigint',
  begin: `BEGIN ISOLATION LEVEL READ COMMITTED; ${waitAtMost(1000)};
    SET LOCAL idle_in_transaction_session_timeout = ${MAX_IDLE_SECONDS * 1000}`,
  commit: 'COMMIT',
  rollback: 'ROLLBACK',
  checkAtOnce: 'SET CONSTRAINTS ALL IMMEDIATE',
  addsBlindly: true,
  impatient: (statement) => `${waitAtMost(LEAST_WAIT_MS)}; ${statement}`,

  // Statements that are sent together are one transaction.
  alone: (statement) =>
    `SET LOCAL TRANSACTION ISOLATION LEVEL READ COMMITTED; ${waitAtMost(BRIEF_WAIT_MS)}; ${statement}`,

  onConflict: (key, replaced) =>
    `ON CONFLICT (${key}) DO ${replaced ? `UPDATE SET ${replaced} = excluded.${replaced}` : 'NOTHING'}`,

  total,
  select,

  // Unlike FOR UPDATE, this lock does not meet those that foreign keys take.
  lock(table, ids, columns, waitMs) {
    const locking = `${select(table, ids, columns)} FOR NO KEY UPDATE OF t`
    return waitMs ? `${waitAtMost(waitMs)}; ${locking}` : `${waitAtMost(BRIEF_WAIT_MS)}; ${locking} SKIP LOCKED`
  },

  update(table, ids, amounts) {
    const sums = [...amounts.keys()].map(
      (column, i) => `${column.name} = COALESCE(COALESCE(t.${column.name}, 0) + v.d${i}, t.${column.name})`,
    )
    return `UPDATE ${table.name} AS t SET ${sums.join(', ')} FROM ${unnest(table, ids, amounts)} WHERE t.${table.id} = v.id`
  },

  insert(table, ids, amounts) {
    const columns = [...amounts.keys()]
    return `INSERT INTO ${table.name} (${table.id}, ${columns.map((column) => column.name).join(', ')})
      OVERRIDING SYSTEM VALUE SELECT v.id, ${columns.map((_, i) => `COALESCE(v.d${i}, 0)`).join(', ')}
      FROM ${unnest(table, ids, amounts)} ORDER BY v.id`
  },
}

function total({ name, deltaType }: Column): string {
  return deltaType === 'numeric' ? `regexp_replace(t.${name}::text, '[.]0*$', '')` : `t.${name}::text`
}

function select(table: Table, ids: Key[], columns: Column[]): string {
  return `SELECT v.place, t.${table.id}::text, ${columns.map(total).join(', ')}
    FROM unnest(${unsized(table, idsOf(table, ids))}) WITH ORDINALITY AS v (id, place) JOIN ${table.name} AS t ON t.${table.id} = v.id`
}

function unnest(table: Table, ids: Key[], amounts: Amounts): string {
  const arrays = Array.from(amounts, ([{ deltaType }, deltas]) => {
    return `'{${ids.map((_, i) => deltas[i] ?? 'NULL').join()}}'::${deltaType}[]`
  })
  const all = [idsOf(table, ids), ...arrays].map((array) => unsized(table, array))
  return `unnest(${all.join(', ')}) AS v (id, ${arrays.map((_, i) => `d${i}`).join(', ')})`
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
