import type { Row } from '../../../sql/driver.js'
import { postgres as driver } from '../../../sql/postgres.js'
import type { ColumnFacts, Facts, Right, UniqueIndex } from './facts.js'
import type { IdKind } from './ids.js'
import { locate, quoteTable } from './schema.js'

const { name, text } = driver

const GREATEST: Record<string, number | undefined> = { smallint: 2 ** 15 - 1, integer: 2 ** 31 - 1, bigint: 2 ** 63 }
const GENERATED: Record<string, ColumnFacts['generated']> = { a: 'always', s: 'computed', v: 'computed' }
/** As `pg_policy` abbreviates them. */
const COMMANDS: [Right, string][] = [
  ['SELECT', 'r'],
  ['INSERT', 'a'],
  ['UPDATE', 'w'],
]

/** Whether a row of `pg_policy` can let this user through. The role 0 is PUBLIC. */
const ADMITS = `polpermissive AND EXISTS (
  SELECT FROM unnest(polroles) AS role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)`

/** Whether a row of `pg_trigger` runs before each row's INSERT. */
const FILLS = `tgtype & 7 = 7 AND tgenabled IN ('O', 'A')`

/**
 * Whether a row of `pg_index` proves a column unique, with the index's other columns. An index with another collation, or with the operators of `text`
 * on a `citext`, admits 'a' beside 'A' though the column takes them for equal.
 */
const PROVES = `indkey[part] = attnum AND indisunique AND indisvalid AND indpred IS NULL
  AND (indcollation[part] = attcollation OR (SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation))
  AND (base.oid = 'varchar'::regtype OR base.typtype = 'e' OR base.oid = (SELECT opcintype FROM pg_opclass WHERE oid = indclass[part]))`

const ID_KINDS: Record<string, IdKind | undefined> = {
  uuid: 'uuid',
  boolean: 'boolean',
  date: 'date',
  'timestamp with time zone': 'time',
  'timestamp without time zone': 'time',
}

export const postgresFacts: Facts = {
  async describe(link, table, columns) {
    const relation = `to_regclass(${text(quoteTable('postgres', table, link.target))})`
    const [{ rows: tables }, { rows: required }, { rows }] = await link.query(`
      SELECT relkind, row_security_active(oid), EXISTS (SELECT FROM pg_inherits WHERE inhparent = pg_class.oid),
        EXISTS (SELECT FROM pg_rewrite WHERE ev_class = pg_class.oid AND ev_type = '2' AND is_instead),
        (SELECT string_agg(polcmd::text, '') FROM pg_policy WHERE polrelid = pg_class.oid AND ${ADMITS})
      FROM pg_class WHERE oid = ${relation};

      SELECT attname FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
      WHERE attrelid = ${relation} AND attnum > 0 AND (attnotnull OR typnotnull)
        AND NOT atthasdef AND attidentity = '' AND typdefault IS NULL
        AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND ${FILLS})
      ORDER BY attnum;

      SELECT wanted.place, attname, format_type(atttypid, atttypmod), format_type(base.oid, -1), base.typcategory,
        greatest(atttypmod, own.typtypmod), attgenerated::text || replace(attidentity::text, 'd', ''),
        CASE relkind WHEN 'v' THEN pg_column_is_updatable(attrelid, attnum, true) ELSE true END,
        (SELECT json_agg(indexrelid::regclass) FROM pg_index WHERE indrelid = attrelid AND attnum = ANY (indkey)),
        (SELECT json_agg(json_build_object('name', indexrelid::regclass, 'width', indnkeyatts, 'hashed', false))
          FROM pg_index, generate_series(0, indnkeyatts - 1) AS part WHERE indrelid = attrelid AND ${PROVES})
      FROM unnest(ARRAY[${columns.map(text).join()}]::name[]) WITH ORDINALITY AS wanted (name, place)
      JOIN pg_attribute ON attrelid = ${relation} AND attname = wanted.name AND attnum > 0 AND NOT attisdropped
      JOIN pg_class ON pg_class.oid = attrelid
      JOIN pg_type AS own ON own.oid = atttypid
      JOIN pg_type AS base ON base.oid = COALESCE(NULLIF(own.typbasetype, 0), own.oid)`)
    if (tables.length === 0) return undefined
    const [[kind, security, inherited, rewritten, policies]] = tables
    const filtered = security === 't'
    const isBarred = (letter: string): boolean => filtered && !policies?.includes(letter) && !policies?.includes('*')
    const found = columns.map((_, i) => rows.find(([place]) => Number(place) === i + 1))
    return {
      transactional: ['r', 'p', 'v'].includes(kind!),
      borrowsRows: kind === 'v' || (kind === 'r' && inherited === 't'),
      filtered,
      barred: COMMANDS.filter(([, letter]) => isBarred(letter)).map(([right]) => right),
      required: required.map(([column]) => name(column!)),
      columns: found.map((row) => row && factsOf(row, rewritten === 't')),
    }
  },

  async may(link, right, table, columns) {
    // The catalogue is asked, since even a write that matches no row fires the triggers of its statement.
    const checks = columns.map(
      (column) => `has_column_privilege(${text(table)}, (parse_ident(${text(column)}))[1]::name::text, '${right}')`,
    )
    const check = right === 'DELETE' ? `has_table_privilege(${text(table)}, 'DELETE')` : checks.join(' AND ')
    return (await link.rows(`SELECT ${check}`))[0][0] === 't'
  },

  async mayCreate(link, table) {
    const [schema] = locate(table, link.target)
    const [row] = await link.rows(`SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace
      WHERE nspname = ${schema === undefined ? 'current_schema()' : text(schema)}`)
    return row?.[0] === 't'
  },

  isReadOnly: async (link) => (await link.rows('SHOW transaction_read_only'))[0][0] === 'on',
}

function factsOf(row: Row, rewritten: boolean): ColumnFacts {
  const [, column, type, base, category, modifier, generated, updatable, indexes, uniqueIndexes] = row
  // A numeric's modifier is 4 more than its precision and its scale, in 16 bits each.
  const packed = Number(modifier) - 4
  const ofNumeric = packed < 0 ? Infinity : (packed & 0xffff) === 0 ? 10 ** (packed >> 16) - 1 : undefined
  const greatest = base === 'numeric' ? ofNumeric : GREATEST[base!]
  let idKind: IdKind | undefined = category === 'S' || category === 'E' ? 'text' : ID_KINDS[base!]
  if (GREATEST[base!]) idKind = 'integer'
  return {
    name: name(column!),
    deltaType: base === 'numeric' || idKind === 'time' ? base! : 'bigint',
    // A timestamp's modifier is its decimal places, or -1 for all six.
    stepMs: idKind !== 'time' ? undefined : modifier === '-1' ? 1 : 10 ** Math.max(3 - Number(modifier), 0),
    // A scale has 11 bits, and may be negative.
    scale: base === 'numeric' ? (packed < 0 ? Infinity : (packed << 21) >> 21) : GREATEST[base!] && 0,
    isEnum: category === 'E',
    zoned: false,
    type: type!,
    greatest,
    idKind,
    idType: idKind === 'integer' ? 'bigint' : base!,
    generated: GENERATED[generated!],
    updatable: updatable === 't' && !rewritten,
    indexes: JSON.parse(indexes ?? '[]') as string[],
    uniqueIndexes: JSON.parse(uniqueIndexes ?? '[]') as UniqueIndex[],
  }
}
