import type { Row } from '../../../sql/driver.js'
import { isRefusal, type Link } from '../../../sql/link.js'
import { mysql as driver } from '../../../sql/mysql.js'
import { MAX_DECIMALS } from '../../shared/meter-definition.js'
import type { ColumnFacts, Facts } from './facts.js'
import { BINARY_UUID, type IdKind, SWAPPED_UUID } from './ids.js'
import { locate, quoteTable } from './schema.js'

const { name, text } = driver

const BITS: Record<string, number | undefined> = { tinyint: 8, smallint: 16, mediumint: 24, int: 32, bigint: 64 }

export const mysqlFacts: Facts = {
  async describe(link, table, columns) {
    const [given, relation] = locate(table, link.target)
    const schema = given ? text(given) : 'DATABASE()'
    const where = `WHERE table_schema = ${schema} AND table_name = ${text(relation)}`
    const isUsable = link.version.includes('MariaDB') ? `ignored = 'NO'` : `is_visible = 'YES'`
    // An enum without a default takes its first value.
    const [tables, { rows }, indexes, fillers] = await link.query(`
      SELECT engine FROM information_schema.tables ${where};
      SELECT column_name, column_type, data_type, numeric_precision, numeric_scale, character_set_name, collation_name,
        generation_expression, column_default, datetime_precision,
        is_nullable = 'NO' AND column_default IS NULL AND data_type <> 'enum' AND extra NOT REGEXP 'auto_increment|GENERATED'
      FROM information_schema.columns ${where} ORDER BY ordinal_position;
      SELECT index_name, column_name, non_unique = 0, index_type
      FROM information_schema.statistics ${where} AND ${isUsable};
      SELECT 1 FROM information_schema.triggers WHERE event_object_schema = ${schema}
        AND event_object_table = ${text(relation)} AND event_manipulation = 'INSERT' AND action_timing = 'BEFORE'`)
    if (tables.rows.length === 0) return undefined
    const found = columns.map((wanted) => rows.find(([column]) => column!.toLowerCase() === wanted.toLowerCase()))
    const required = fillers.rows.length > 0 ? [] : rows.filter((row) => row.at(-1) === '1')
    return {
      transactional: tables.rows[0][0] === 'InnoDB',
      borrowsRows: false,
      filtered: false,
      barred: [],
      required: required.map(([column]) => name(column!)),
      columns: found.map((row) => row && factsOf(row, indexes.rows)),
    }
  },

  async may(link, right, table, columns) {
    const trials = {
      SELECT: `SELECT ${columns.join()} FROM ${table} WHERE FALSE`,
      INSERT: prepared(`INSERT INTO ${table} (${columns.join()}) VALUES (${columns.map(() => '?').join()})`),
      UPDATE: `UPDATE ${table} SET ${columns.map((column) => `${column} = 0`).join()} WHERE FALSE`,
      DELETE: `DELETE FROM ${table} WHERE FALSE`,
    }
    return isAllowed(link, trials[right])
  },

  mayCreate(link, table) {
    const create = `CREATE TABLE IF NOT EXISTS ${quoteTable('mysql', table, link.target)} (trial int)`
    return isAllowed(link, prepared(create))
  },

  // A write that `may` tries is refused as read-only.
  isReadOnly: async () => false,
}

function factsOf(row: Row, indexes: Row[]): ColumnFacts {
  const [column, type, base, precision, scale, characterSet, collation, generation, byDefault, fraction] = row
  const [bits, unsigned] = [BITS[base!], type!.includes('unsigned')]
  const ofDecimal = base === 'decimal' && scale === '0' ? 10 ** Number(precision) - 1 : undefined
  const isBinary = /^(var)?binary\(16\)/.test(type!)
  const bytes = /uuid_to_bin\(.*,\s*(1|true)\)/i.test(byDefault ?? '') ? SWAPPED_UUID : BINARY_UUID
  let idKind: IdKind | undefined = /(char|text|enum)$/.test(base!) ? 'text' : undefined
  if (base === 'uuid' || isBinary) idKind = 'uuid'
  if (bits) idKind = unsigned ? 'unsigned' : 'integer'
  if (base === 'date') idKind = 'date'
  if (base === 'datetime' || base === 'timestamp') idKind = 'time'
  const own = indexes.filter(([, member]) => member === column)
  const widthOf = (index: string | null): number => indexes.filter(([each]) => each === index).length
  const unique = own.filter(([, , isUnique]) => isUnique === '1')
  return {
    name: name(column!),
    // A bigint would clamp a sum of deltas that is past 64 bits.
    deltaType:
      idKind === 'time'
        ? 'datetime(3)'
        : `decimal(65, ${base === 'decimal' ? Math.min(Number(scale), MAX_DECIMALS) : 0})`,
    stepMs: idKind === 'time' ? 10 ** Math.max(3 - Number(fraction), 0) : undefined,
    scale: bits ? 0 : base === 'decimal' ? Number(scale) : undefined,
    isEnum: base === 'enum',
    labels: base === 'enum' ? type! : undefined,
    zoned: base === 'timestamp',
    type: type!,
    greatest: bits ? 2 ** (unsigned ? bits : bits - 1) - 1 : ofDecimal,
    idKind,
    idType: isBinary ? bytes : `${characterSet} ${collation}`,
    generated: generation ? 'computed' : undefined,
    updatable: true,
    indexes: own.map(([index]) => index!),
    uniqueIndexes: unique.map(([index, , , structure]) => ({
      name: name(index!),
      width: widthOf(index),
      hashed: structure !== 'BTREE',
    })),
  }
}

/** Preparing a statement checks its rights, and runs nothing. */
function prepared(statement: string): string {
  return `PREPARE trial FROM ${text(statement)}; DEALLOCATE PREPARE trial`
}

async function isAllowed(link: Link, statement: string): Promise<boolean> {
  try {
    return Boolean(await link.query(statement))
  } catch (error) {
    if (isRefusal(error, 'denied')) return false
    throw error
  }
}
