// Finds out whether a database can take a counter or a meter, without changing it. The engine and `hotlane doctor` share this.
import { show } from '../../../base/check.js'
import { isMeter } from '../../../base/meter-rows.js'
import { isRefusal, type Link, Refusal } from '../../../sql/link.js'
import type { SqlTarget } from '../../shared/definition.js'
import { mysqlFacts } from './facts-mysql.js'
import { postgresFacts } from './facts-postgres.js'
import type { ColumnFacts, Facts, Right, TableFacts } from './facts.js'
import { namesOf, rejected, requireTypes, uniqueIndexesOn, where } from './fitness.js'
import type { KeyColumn } from './ids.js'
import { mariadb, mysql } from './mysql.js'
import { postgres } from './postgres.js'
import { ownTables, quoteTable } from './schema.js'
import type { Syntax, Table } from './syntax.js'

/** Where a counter's totals or a meter's rows are, as the server has it. */
export interface Shape {
  readonly given: SqlTarget
  readonly table: Table
  /** A counter has one. A meter has its sums, and then its maxima. */
  readonly columns: ColumnFacts[]
  /** Whether its statements must run `inUtc`. */
  readonly zoned: boolean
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
export async function inspectColumn(link: Link, given: SqlTarget): Promise<Shape> {
  const { shape, facts, key } = await findColumn(link, given)
  const { table, columns } = shape
  const fixed = columns.findIndex(({ updatable }) => !updatable)
  if (fixed >= 0) {
    const theColumn = where(given, namesOf(given).values[fixed])
    throw rejected(`${theColumn} is a view's expression, or has a rule in place of UPDATE; name its table`)
  }
  await requireRight(link, 'UPDATE', table.name, quoted(columns))
  requirePolicy('UPDATE', given, facts)
  if (facts.borrowsRows || facts.filtered) await requirePlan(link, shape)
  if (given.missing !== 'insert') return shape

  const cannot = `missing: 'insert' cannot make a row of ${show(given.table)}`
  if (!table.idIndex)
    throw rejected(`${cannot}: without a unique index on ${quoted(key).join(', ')}, two engines could both make it`)
  const computed = key.find(({ generated }) => generated === 'computed')
  if (computed) throw rejected(`${cannot}, since ${computed.name} is generated`)
  const named = quoted([...key, ...columns])
  const lacking = facts.required.filter((name) => !named.includes(name)).join(', ')
  const instead = isMeter(given) ? "set missing: 'report'" : 'leave out `missing`'
  if (lacking) throw rejected(`${cannot} without a value for ${lacking}; add a default, or ${instead}`)
  await requireRight(link, 'INSERT', table.name, named)
  requirePolicy('INSERT', given, facts)
  return shape
}

/** The same for one who only reads. */
export async function locateColumn(link: Link, given: SqlTarget): Promise<Shape> {
  return (await findColumn(link, given)).shape
}

async function findColumn(
  link: Link,
  given: SqlTarget,
): Promise<{ shape: Shape; facts: TableFacts; key: ColumnFacts[] }> {
  const names = namesOf(given)
  const facts = await describe(link, given.table, [...names.key, ...names.values])
  const found = whole(facts, given.table, [...names.key, ...names.values])
  const [key, values] = [found.slice(0, names.key.length), found.slice(names.key.length)]
  requireTypes(given, key, values)
  const idIndex = requireUnique(link, given, key, facts)
  const name = quoteTable(link.dialect, given.table, link.target)
  await requireRight(link, 'SELECT', name, quoted(found))
  requirePolicy('SELECT', given, facts)

  const table = { name, key: key as KeyColumn[], idIndex, unique: !facts.borrowsRows }
  const columns = values.map((column, i) => {
    if (!isMeter(given)) return column
    return {
      ...column,
      decimals: given.decimals.at(i) ?? 0,
      rises: i >= given.sum.length,
      required: facts.required.includes(column.name),
    }
  })
  const zoned = found.some((column) => column.zoned)
  return { shape: { given, table, columns, zoned, filtered: facts.filtered }, facts, key }
}

/** Returns the index that finds a row, which a view lacks. */
function requireUnique(
  link: Link,
  given: SqlTarget,
  key: ColumnFacts[],
  { borrowsRows }: TableFacts,
): string | undefined {
  const [indexes, names] = [uniqueIndexesOn(key), namesOf(given).key]
  const usable = indexes.find(({ hashed }) => !hashed)
  const theKey = isMeter(given)
    ? `the key (${names.map(show).join(', ')}) of ${show(given.table)}`
    : where(given, names[0])
  if (!usable && indexes.length > 0) {
    const risk = 'its unique index is a hash that cannot find a row, so each write would meet the lock of every row'
    throw rejected(
      `${theKey} is ${key.map(({ type }) => type).join(', ')}, and ${risk}; make it varchar(255) with a unique index`,
    )
  }
  if (usable || borrowsRows) return usable?.name
  if (isMeter(given)) {
    throw rejected(
      `${theKey} is not unique, so one add could change several rows; create a unique index on exactly those columns, for all rows`,
    )
  }
  const view = link.dialect === 'postgres' ? ', or count into a view that shows each id once' : ''
  const remedy = `name a unique column in \`sql.id\`, or give it a unique index on that column alone and for all rows${view}`
  throw rejected(`${theKey} is not unique, so one id could change several rows; ${remedy}`)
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
  const own = ownTables(link.dialect, link.target)
  for (const [role, table] of [
    ['markers', markerTable],
    ['events', `${markerTable}_events`],
  ] as const) {
    const facts = await factsOf(link).describe(link, table, OWN_COLUMNS[role])
    if (!facts) return false
    const columns = whole(facts, table, OWN_COLUMNS[role]).map(({ name }) => name)
    for (const right of ['SELECT', 'INSERT', 'UPDATE', 'DELETE'] as const) {
      await requireRight(link, right, own[role], columns)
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

function requirePolicy(right: Right, { table }: SqlTarget, { barred }: TableFacts): void {
  if (!barred.includes(right)) return
  throw rejected(`${show(table)} has row-level security, and no policy lets this user ${right} any row; create one`)
}

/**
 * A view may be one whose rows cannot be locked, and a policy may read a setting that only the application's own
 * sessions have. Planning a statement shows both, and runs nothing.
 */
async function requirePlan(link: Link, { given, table }: Shape): Promise<void> {
  try {
    await link.query(syntaxOf(link).alone(`EXPLAIN SELECT ${table.key[0].name} FROM ${table.name} FOR NO KEY UPDATE`))
  } catch (error) {
    if (isRefusal(error, 'other', 'data', 'denied')) {
      throw rejected(`the rows of ${show(given.table)} cannot be locked by a session of hotlane's: ${error.reply}`)
    }
    // A migration holds the table. That passes, and says nothing against it.
    if (!isRefusal(error, 'locked')) throw error
  }
}

function quoted(columns: ColumnFacts[]): string[] {
  return columns.map(({ name }) => name)
}
