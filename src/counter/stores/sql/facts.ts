// What a server's catalogue says of a table. inspect.ts judges it.
import type { Link } from '../../../sql/link.js'
import type { IdKind } from './ids.js'
import type { Column } from './syntax.js'

export interface UniqueIndex {
  name: string
  /** How many columns it has. */
  width: number
  /** It cannot find rows, like the one that MariaDB makes for a long text. */
  hashed: boolean
}

export interface ColumnFacts extends Column {
  /** For messages. */
  type: string
  /** The greatest value of a type that holds whole numbers only. */
  greatest: number | undefined
  /** The decimal places of an integer or decimal type. */
  scale: number | undefined
  idKind: IdKind | undefined
  idType: string
  /** Only a meter's key can have an enum. MySQL's has its labels. */
  isEnum: boolean
  labels?: string | undefined
  /** A TIMESTAMP of MySQL's, which goes by the session's zone. */
  zoned: boolean
  /** `always` is a value that only an INSERT may override, and `computed` one that nothing may. */
  generated: 'always' | 'computed' | undefined
  /** False for a view's expression, and where a rule replaces the UPDATE. */
  updatable: boolean
  /** The indexes that it is part of. */
  indexes: string[]
  /** The unique indexes that it is part of, and that admit no two values which it takes for equal. */
  uniqueIndexes: UniqueIndex[]
}

export interface TableFacts {
  /** Whether a write to it is undone with its transaction. */
  transactional: boolean
  /** Whether it shows rows that its own indexes do not cover: those of a view's tables, or of tables that inherit. */
  borrowsRows: boolean
  /** Whether policies may hide rows from this user. */
  filtered: boolean
  /** The statements for which row-level security lets this user reach no row at all. */
  barred: Right[]
  /** The columns that an INSERT must name, quoted. None if a trigger may fill them in. */
  required: string[]
  /** For each name that was asked for. */
  columns: (ColumnFacts | undefined)[]
}

export type Right = 'SELECT' | 'INSERT' | 'UPDATE' | 'DELETE'

/** The questions that each dialect answers. None changes anything. */
export interface Facts {
  /** Undefined if there is no such table. The names are as the user gave them. */
  describe(link: Link, table: string, columns: string[]): Promise<TableFacts | undefined>
  /** Whether this user has the right on these columns. The names are quoted. */
  may(link: Link, right: Right, table: string, columns: string[]): Promise<boolean>
  /** Whether this user could create a table of this name, as the user gave it. */
  mayCreate(link: Link, table: string): Promise<boolean>
  isReadOnly(link: Link): Promise<boolean>
}
