import { mysql as driver } from '../../../sql/mysql.js'
import { fromColumn, type IdKind, type Key, toColumn } from './ids.js'
import { type Amounts, type Column, MAX_IDLE_SECONDS, type Syntax, type Table } from './syntax.js'

const { text } = driver

const ID_TYPES: Record<IdKind, string> = {
  integer: 'bigint',
  unsigned: 'bigint unsigned',
  text: 'varchar(1024) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin',
  uuid: 'char(36) CHARACTER SET ascii',
}

/** MySQL 8. Ids and amounts travel as JSON. */
export const mysql: Syntax = {
  // UNIX_TIMESTAMP goes by the session's zone, in which an hour may come twice.
  now: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000",
  begin: `SET SESSION wait_timeout = ${MAX_IDLE_SECONDS}; START TRANSACTION`,
  commit: 'COMMIT; SET SESSION wait_timeout = DEFAULT',
  rollback: 'ROLLBACK; SET SESSION wait_timeout = DEFAULT',
  checkNow: [],
  hasBounds: false,
  limit: () => [],
  bounded: (statement) => statement,
  updateIfPlain: undefined,
  briefly: (statement) => statement,
  alone: (statement) => statement,

  onConflict: (key, replaced) =>
    `ON DUPLICATE KEY UPDATE ${replaced ? `${replaced} = VALUES(${replaced})` : `${key} = ${key}`}`,

  merge: (_, assignments) => `ON DUPLICATE KEY UPDATE ${assignments((column) => `VALUES(${column})`)}`,

  total,
  select,

  lock(table, ids, columns, waitMs) {
    const locking = `${select(table, ids, columns)} FOR UPDATE OF t`
    if (!waitMs) return `${locking} SKIP LOCKED`
    return `SELECT /*+ MAX_EXECUTION_TIME(${Math.ceil(waitMs)}) */${locking.slice('SELECT'.length)}`
  },

  update(table, ids, amounts) {
    const sums = [...amounts.keys()].map(
      (column, i) => `t.${column.name} = COALESCE(COALESCE(t.${column.name}, 0) + v.d${i}, t.${column.name})`,
    )
    return `UPDATE ${joined(table, ids, amounts)} SET ${sums.join(', ')}`
  },

  insert(table, ids, amounts) {
    const rows = ids.map(
      (id, i) =>
        `(${toColumn(table, text(String(id)))}, ${Array.from(amounts.values(), (deltas) => deltas[i] ?? 0).join()})`,
    )
    const columns = Array.from(amounts.keys(), (column) => column.name)
    // Writers that take the same order cannot deadlock.
    return `INSERT INTO ${table.name} (${table.id}, ${columns.join(', ')}) VALUES ${rows.sort().join()}`
  },

  lenient: (method, table, ids, amounts) => mysql[method](table, ids, amounts).replace(' ', ' IGNORE '),
}

/** MariaDB 10.6, which has no `OF`, and another way to give a statement a time limit. */
export const mariadb: Syntax = {
  ...mysql,
  hasBounds: true,
  bounded(statement, limitMs, impatient) {
    const seconds = `IF(@@max_statement_time > 0, LEAST(@@max_statement_time, ${limitMs / 1000}), ${limitMs / 1000})`
    return `SET STATEMENT max_statement_time = ${seconds}${impatient ? ', innodb_lock_wait_timeout = 0' : ''} FOR ${statement}`
  },
  lock(table, ids, columns, waitMs) {
    const locking = `${select(table, ids, columns)} FOR UPDATE`
    if (!waitMs) return `${locking} SKIP LOCKED`
    return `SET STATEMENT max_statement_time = ${Math.ceil(waitMs) / 1000} FOR ${locking}`
  },
}

/** A sum is not padded, as a ZEROFILL column is. */
function total({ name }: Column): string {
  return `CAST(t.${name} + 0 AS CHAR)`
}

function select(table: Table, ids: Key[], columns: Column[]): string {
  const values = [`CAST(${fromColumn(table, `t.${table.id}`)} AS CHAR)`, ...columns.map(total)]
  return `SELECT v.place, ${values.join(', ')} FROM ${joined(table, ids, new Map())}`
}

/** Each row is looked up by its index. A scan, which the planner prefers for a small table, would meet every row's lock. */
function joined(table: Table, ids: Key[], amounts: Amounts): string {
  const lists = [...amounts.values()]
  // As text, so that no number passes through a double.
  const rows = ids.map((id, i) => [id, ...lists.map((deltas) => deltas[i]?.toString() ?? null)])
  const deltas = [...amounts.keys()].map(({ deltaType }, i) => `, d${i} ${deltaType} PATH '$[${i + 1}]'`)
  const columns = `place FOR ORDINALITY, id ${ID_TYPES[table.idKind]} PATH '$[0]'${deltas.join('')}`
  return `JSON_TABLE(${text(JSON.stringify(rows))}, '$[*]' COLUMNS (${columns})) AS v
    STRAIGHT_JOIN ${table.name} AS t ${table.idIndex ? `FORCE INDEX (${table.idIndex})` : ''} ON ${matching(table)}`
}

/** A character that the column's set lacks is converted to '?', and must not match one. */
function matching(table: Table): string {
  const { id, idKind, idType } = table
  if (idKind !== 'text') return `t.${id} = ${toColumn(table, 'v.id')}`
  const [characterSet, collation] = idType.split(' ')
  const converted = `CONVERT(v.id USING ${characterSet})`
  const isWhole = `CONVERT(${converted} USING utf8mb4) COLLATE utf8mb4_bin = v.id`
  return `t.${id} = ${converted} COLLATE ${collation}${characterSet === 'utf8mb4' ? '' : ` AND ${isWhole}`}`
}
