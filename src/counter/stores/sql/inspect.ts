// Finds out whether a database can take a counter, without changing it. The engine and `hotlane doctor` share this.
import { show } from '../../../base/check.js'
import { HotlaneError } from '../../../base/errors.js'
import { isRefusal, type Link, Refusal } from '../../../sql/link.js'
import type { SqlColumn } from '../../shared/definition.js'
import { mysqlFacts } from './facts-mysql.js'
import { postgresFacts } from './facts-postgres.js'
import type { ColumnFacts, Facts, Right, TableFacts } from './facts.js'
import { mariadb, mysql } from './mysql.js'
import { postgres } from './postgres.js'
import { ownTables, quoteTable } from './schema.js'
import type { Syntax, Table } from './syntax.js'

/** Where a counter's totals are, as the server has it. */
export interface Shape {
  readonly given: SqlColumn
  readonly table: Table
  readonly column: ColumnFacts
  readonly filtered: boolean
}

const OWN_COLUMNS = {
  markers: ['writer', 'seq', 'counted', 'outcome', 'expires_at'],
  events: ['fingerprint', 'expires_at'],
}

/** Throws STORE_REJECTED if the server is too old. */
export function syntaxOf({ dialect, version, target }: Link): Syntax {
  const [syntax, product, least] =
    dialect === 'postgres'
      ? ([postgres, 'PostgreSQL', '12'] as const)
      : version.includes('MariaDB')
        ? ([mariadb, 'MariaDB', '10.6'] as const)
        : ([mysql, 'MySQL', '8.0.4'] as const)
  if (version.localeCompare(least, 'en', { numeric: true }) >= 0) return syntax
  throw rejected(`${target.place} is ${product} ${version}, and counters need ${least} or later`)
}

export function factsOf({ dialect }: Link): Facts {
  return dialect === 'postgres' ? postgresFacts : mysqlFacts
}

/** Rejects with STORE_REJECTED, and a message that names the cause, if counts could never be written or could be wrong. */
export async function inspectColumn(link: Link, given: SqlColumn): Promise<Shape> {
  const { shape, facts, id } = await findColumn(link, given)
  const { table, column } = shape
  if (!column.updatable) {
    throw rejected(
      `${where(given, given.column)} is a view's expression, or has a rule in place of UPDATE; name its table`,
    )
  }
  await requireRight(link, 'UPDATE', table.name, [column.name])
  requirePolicy('UPDATE', given, facts)
  if (facts.borrowsRows || facts.filtered) await requirePlan(link, shape)
  if (given.missing !== 'insert') return shape

  const cannot = `missing: 'insert' cannot make a row of ${show(given.table)}`
  if (!table.idIndex) throw rejected(`${cannot}: without a unique index on ${id.name}, two engines could both make it`)
  if (id.generated === 'computed') throw rejected(`${cannot}, since ${id.name} is generated`)
  const lacking = facts.required.filter((name) => name !== id.name && name !== column.name).join(', ')
  if (lacking) throw rejected(`${cannot} without a value for ${lacking}; add a default, or leave out \`missing\``)
  await requireRight(link, 'INSERT', table.name, [table.id, column.name])
  requirePolicy('INSERT', given, facts)
  return shape
}

/** The same for one who only reads. */
export async function locateColumn(link: Link, given: SqlColumn): Promise<Shape> {
  return (await findColumn(link, given)).shape
}

async function findColumn(link: Link, given: SqlColumn): Promise<{ shape: Shape; facts: TableFacts; id: ColumnFacts }> {
  const names = [given.id ?? 'id', given.column]
  const [theId, theTotal] = names.map((each) => where(given, each))
  const facts = await describe(link, given.table, names)
  const [id, column] = whole(facts, given.table, names)
  if (!id.idKind) throw rejected(`${theId} is ${id.type}; an id needs an integer, text or uuid type`)
  if (!column.greatest) {
    const remedy = 'such as bigint or numeric(12, 0); keep an amount of money in its smallest unit'
    throw rejected(`${theTotal} is ${column.type}; a total needs an integer type, ${remedy}`)
  }
  if (column.generated) throw rejected(`${theTotal} is generated, so nothing can be added to it`)
  if (column.name === id.name) throw rejected(`${theTotal} cannot be both the id and the total`)
  if (id.hashed) {
    const risk = 'its unique index is a hash that cannot find a row, so each write would meet the lock of every row'
    throw rejected(`${theId} is ${id.type}, and ${risk}; make it varchar(255) with a unique index`)
  }
  if (!id.uniqueIndex && !facts.borrowsRows) {
    const view = link.dialect === 'postgres' ? ', or count into a view that shows each id once' : ''
    const remedy = `name a unique column in \`sql.id\`, or give it a unique index on that column alone and for all rows${view}`
    throw rejected(`${theId} is not unique, so one id could change several rows; ${remedy}`)
  }

  const name = quoteTable(link.dialect, given.table, link.target)
  await requireRight(link, 'SELECT', name, [id.name, column.name])
  requirePolicy('SELECT', given, facts)
  const { idKind, idType, uniqueIndex: idIndex } = id
  const table = { name, id: id.name, idKind, idType, idIndex, unique: !facts.borrowsRows }
  return { shape: { given, table, column, filtered: facts.filtered }, facts, id }
}

/**
 * Whether hotlane's own tables exist. Rejects with STORE_REJECTED if the server takes no writes, or if one of them is
 * not as `schemaOf` has it or lacks a right.
 */
export async function inspectOwnTables(link: Link): Promise<boolean> {
  const { markerTable, place } = link.target
  syntaxOf(link)
  if (await factsOf(link).isReadOnly(link)) {
    const refusal = new Refusal(place, 'read-only', 'it is read-only, as a replica is; name the primary')
    // After a failover the same name may lead to a server that takes writes.
    link.close(refusal)
    throw refusal
  }
  const quoted = ownTables(link.dialect, link.target)
  for (const [role, table] of [
    ['markers', markerTable],
    ['events', `${markerTable}_events`],
  ] as const) {
    const facts = await factsOf(link).describe(link, table, OWN_COLUMNS[role])
    if (!facts) return false
    const columns = whole(facts, table, OWN_COLUMNS[role]).map(({ name }) => name)
    for (const right of ['SELECT', 'INSERT', 'UPDATE', 'DELETE'] as const) {
      await requireRight(link, right, quoted[role], columns)
    }
  }
  return true
}

async function describe(link: Link, table: string, names: string[]): Promise<TableFacts> {
  syntaxOf(link)
  const facts = await factsOf(link).describe(link, table, names)
  if (facts) return facts
  const name = quoteTable(link.dialect, table, link.target)
  const hint = 'give its name without quotes, and in its own case'
  throw rejected(`the table ${name} does not exist in ${link.target.place}, or this user may not see it; ${hint}`)
}

function whole({ transactional, columns }: TableFacts, table: string, names: string[]): ColumnFacts[] {
  if (!transactional) {
    throw rejected(`${show(table)} cannot take part in a transaction; it must be a plain table, and in MySQL of InnoDB`)
  }
  return columns.map((column, i) => {
    if (column) return column
    throw rejected(`the column ${show(names[i])} does not exist in ${show(table)}, or this user may not see it`)
  })
}

async function requireRight(link: Link, right: Right, table: string, columns: string[]): Promise<void> {
  if (await factsOf(link).may(link, right, table, columns)) return
  const grant = `GRANT ${right}${right === 'DELETE' ? '' : ` (${columns.join(', ')})`} ON ${table}`
  throw rejected(`permission denied: this user may not ${right} in ${table}; it needs ${grant}`)
}

function requirePolicy(right: Right, { table }: SqlColumn, { barred }: TableFacts): void {
  if (!barred.includes(right)) return
  throw rejected(`${show(table)} has row-level security, and no policy lets this user ${right} any row; create one`)
}

/**
 * A view may be one whose rows cannot be locked, and a policy may read a setting that only the application's own
 * sessions have. Planning a statement shows both, and runs nothing.
 */
async function requirePlan(link: Link, { given, table }: Shape): Promise<void> {
  try {
    await link.query(syntaxOf(link).alone(`EXPLAIN SELECT ${table.id} FROM ${table.name} FOR NO KEY UPDATE`))
  } catch (error) {
    if (isRefusal(error, 'other', 'data', 'denied')) {
      throw rejected(`the rows of ${show(given.table)} cannot be locked by a session of hotlane's: ${error.reply}`)
    }
    // A migration holds the table. That passes, and says nothing against it.
    if (!isRefusal(error, 'locked')) throw error
  }
}

function where({ table }: SqlColumn, column: string): string {
  return `the column ${show(column)} of ${show(table)}`
}

function rejected(message: string): HotlaneError {
  return new HotlaneError('STORE_REJECTED', message)
}
