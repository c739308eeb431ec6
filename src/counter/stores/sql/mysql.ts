import type { Link } from '../../../sql/link.js'
import { mysql as driver } from '../../../sql/mysql.js'
import { fromColumn, type IdKind, type Key, type KeyColumn, splitKeys, toColumn } from './ids.js'
import { type Amounts, type Column, MAX_IDLE_SECONDS, type Syntax, type Table } from './syntax.js'
import { textOf } from './values.js'

const { text } = driver

const ID_TYPES: Record<IdKind, string> = {
  integer: 'bigint',
  unsigned: 'bigint unsigned',
  text: 'varchar(1024) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin',
  uuid: 'char(36) CHARACTER SET ascii',
  boolean: 'bigint',
  date: 'date',
  time: 'datetime(3)',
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
  upsertIfPlain: undefined,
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
    const changes = Array.from(amounts.keys(), ({ name, rises }, i) => {
      const changed = rises ? `GREATEST(COALESCE(t.${name}, v.d${i}), v.d${i})` : `COALESCE(t.${name}, 0) + v.d${i}`
      return `t.${name} = COALESCE(${changed}, t.${name})`
    })
    return `UPDATE ${joined(table, ids, amounts)} SET ${changes.join(', ')}`
  },

  insert(table, ids, amounts) {
    const parts = splitKeys(ids, table.key.length)
    const rows = ids.map((_, i) => {
      const key = table.key.map((column, part) => toColumn(column, text(String(parts[part][i]))))
      const values = Array.from(amounts, ([column, deltas]) =>
        column.stepMs ? text(textOf(column, deltas[i]!)) : textOf(column, deltas[i]!),
      )
      return `(${[...key, ...values].join()})`
    })
    const columns = [...table.key, ...amounts.keys()].map(({ name }) => name)
    // Writers that take the same order cannot deadlock.
    return `INSERT INTO ${table.name} (${columns.join(', ')}) VALUES ${rows.sort().join()}`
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
function total({ name, decimals, stepMs }: Column): string {
  if (stepMs) return `CAST(FLOOR(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', t.${name}) * 0.001) AS CHAR)`
  if (decimals) return `CAST(FLOOR(t.${name} * ${10n ** BigInt(decimals)}) AS CHAR)`
  return `CAST(t.${name} + 0 AS CHAR)`
}

function select(table: Table, ids: Key[], columns: Column[]): string {
  const parts = table.key.map((column) => `CAST(${fromColumn(column, `t.${column.name}`)} AS CHAR)`)
  const values = [
    parts.length === 1 ? parts[0] : `CONCAT_WS(',', ${parts.map((part) => `QUOTE(${part})`).join(', ')})`,
    ...columns.map(total),
  ]
  return `SELECT v.place, ${values.join(', ')} FROM ${joined(table, ids, new Map())}`
}

/** Each row is looked up by its index. A scan, which the planner prefers for a small table, would meet every row's lock. */
function joined(table: Table, ids: Key[], amounts: Amounts): string {
  const [parts, lists] = [splitKeys(ids, table.key.length), [...amounts]]
  // As text, so that no number passes through a double.
  const rows = ids.map((_, i) => [
    ...parts.map((list) => list[i]),
    ...lists.map(([column, deltas]) => (deltas[i] === undefined ? null : textOf(column, deltas[i]))),
  ])
  const types = [
    ...table.key.map(({ idKind }, i) => `k${i} ${ID_TYPES[idKind]}`),
    ...lists.map(([{ deltaType }], i) => `d${i} ${deltaType}`),
  ]
  const columns = types.map((type, i) => `${type} PATH '$[${i}]'`)
  const matches = table.key.map((column, i) => matching(column, `v.k${i}`))
  return `JSON_TABLE(${text(JSON.stringify(rows))}, '$[*]' COLUMNS (place FOR ORDINALITY, ${columns.join(', ')})) AS v
    STRAIGHT_JOIN ${table.name} AS t ${table.idIndex ? `FORCE INDEX (${table.idIndex})` : ''} ON ${matches.join(' AND ')}`
}

/** A character that the column's set lacks is converted to '?', and must not match one. */
function matching(column: KeyColumn, part: string): string {
  const { name, idKind, idType } = column
  if (idKind !== 'text') return `t.${name} = ${toColumn(column, part)}`
  const [characterSet, collation] = idType.split(' ')
  const converted = `CONVERT(${part} USING ${characterSet})`
  const isWhole = `CONVERT(${converted} USING utf8mb4) COLLATE utf8mb4_bin = ${part}`
  return `t.${name} = ${converted} COLLATE ${collation}${characterSet === 'utf8mb4' ? '' : ` AND ${isWhole}`}`
}

/**
 * Runs a task with the session in UTC. A TIMESTAMP is given and read in the session's zone, where an hour may come twice.
 * Other tables keep the zone, since their defaults and triggers may depend on it.
 */
export async function inUtc<T>(link: Link, task: () => Promise<T>): Promise<T> {
  await link.query(`SET @hotlane_zone = @@session.time_zone; SET SESSION time_zone = '+00:00'`)
  try {
    return await task()
  } finally {
    await link.query('SET SESSION time_zone = @hotlane_zone').catch(() => link.close())
  }
}
