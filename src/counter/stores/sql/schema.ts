// hotlane's own tables, in format 1. docs/formats.md describes them.
import { DRIVERS } from '../../../sql/link.js'
import type { Dialect, Target } from '../../../sql/shared/target.js'

export const FORMAT = 1
/** That of a row in the table of refused amounts. Each row has its own, so releases that lack the table share the others. */
export const REFUSED_FORMAT = 1
/** That of a meter's row there. Its `amount` counts adds, and their tally is in `target`. */
export const REFUSED_METER_FORMAT = 2
/** The writer of the one row that holds the format in `seq`, and the incarnation in `outcome`. */
export const HEADER = 'hotlane'

/** Where tables are. */
type Placement = Pick<Target, 'schema' | 'markerTable'>

/** A table's name as the user gave it, split into its schema, if that is known, and the rest. */
export function locate(table: string, { schema }: Pick<Target, 'schema'>): [schema: string | undefined, name: string] {
  const [first, second] = table.split('.') as [string, string?]
  return second === undefined ? [schema, first] : [first, second]
}

/** The same as it stands in a statement. */
export function quoteTable(dialect: Dialect, table: string, placement: Pick<Target, 'schema'>): string {
  return locate(table, placement)
    .filter((part) => part !== undefined)
    .map(DRIVERS[dialect].name)
    .join('.')
}

/** Their names as they stand in a statement. */
export function ownTables(dialect: Dialect, placement: Placement): Record<'markers' | 'events' | 'refused', string> {
  const { markerTable } = placement
  return {
    markers: quoteTable(dialect, markerTable, placement),
    events: quoteTable(dialect, `${markerTable}_events`, placement),
    refused: quoteTable(dialect, `${markerTable}_refused`, placement),
  }
}

/** The statements that create them, without semicolons. Running them again changes nothing. */
export function schemaOf(dialect: Dialect, placement: Placement): string[] {
  const { markers, events } = ownTables(dialect, placement)
  const { create, word, text } = partsOf(dialect, placement)
  return [
    ...create(markers, {}, [
      `writer ${word(64)} PRIMARY KEY`,
      'seq bigint NOT NULL',
      'counted bigint NOT NULL',
      `outcome ${text} NOT NULL`,
      'expires_at bigint NOT NULL',
    ]),
    ...create(events, { events_expiry: 'expires_at' }, [
      `fingerprint ${word(24)} PRIMARY KEY`,
      'expires_at bigint NOT NULL',
    ]),
    ...refusedSchemaOf(dialect, placement),
  ]
}

/** Those for the table of refused amounts, without which counting goes on. */
export function refusedSchemaOf(dialect: Dialect, placement: Placement): string[] {
  const { create, word, text } = partsOf(dialect, placement)
  const exactText = dialect === 'postgres' ? text : `${text} COLLATE ascii_bin`
  const indexes = { refused_retry: 'counter, retry_until', refused_age: 'refused_at' }
  return create(ownTables(dialect, placement).refused, indexes, [
    `fingerprint ${word(24)} PRIMARY KEY`,
    'format smallint NOT NULL',
    `counter ${word(24)} NOT NULL`,
    ...['prefix', 'name', 'target', 'id', 'reason'].map((column) => `${column} ${exactText} NOT NULL`),
    'amount decimal(65, 0) NOT NULL',
    'retrying decimal(65, 0) NOT NULL',
    'retry_until bigint NOT NULL',
    'refused_at bigint NOT NULL',
  ])
}

/** JSON in ASCII, which a column holds whatever the database's encoding, and whatever an id has in it. */
export function toAscii(value: unknown): string {
  return JSON.stringify(value).replaceAll(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
}

interface SchemaParts {
  /** `indexes` has the columns of each, by the end of its name. */
  create: (table: string, indexes: Record<string, string>, columns: string[]) => string[]
  word: (length: number) => string
  text: string
}

function partsOf(dialect: Dialect, placement: Placement): SchemaParts {
  const postgres = dialect === 'postgres'
  const nameOf = (end: string): string => DRIVERS[dialect].name(`${locate(placement.markerTable, placement)[1]}_${end}`)
  return {
    create(table, indexes, columns) {
      const named = Object.entries(indexes).map(([end, on]) => [nameOf(end), on])
      const lines = postgres ? columns : [...columns, ...named.map(([index, on]) => `INDEX ${index} (${on})`)]
      const create = `CREATE TABLE IF NOT EXISTS ${table} (\n  ${lines.join(',\n  ')}\n)`
      if (!postgres) return [`${create} ENGINE = InnoDB`]
      return [create, ...named.map(([index, on]) => `CREATE INDEX IF NOT EXISTS ${index} ON ${table} (${on})`)]
    },
    word: (length) => `varchar(${length}) ${postgres ? 'COLLATE "C"' : 'CHARACTER SET ascii COLLATE ascii_bin'}`,
    text: postgres ? 'text' : 'mediumtext CHARACTER SET ascii',
  }
}
