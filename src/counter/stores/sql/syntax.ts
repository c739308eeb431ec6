// What the store needs of a dialect. Names come quoted; ids, as `keyOf` spells them, do not.
import type { Delta } from '../../../base/count.js'
import type { Key, KeyColumn } from './ids.js'

/** A table of the application, and the columns by which its rows are found. A counter has one. */
export interface Table {
  readonly name: string
  readonly key: KeyColumn[]
  /** A unique index on just those columns. */
  readonly idIndex: string | undefined
  /** Whether the catalogue proves that one id is one row. It cannot for a view, or a table that others inherit. */
  readonly unique: boolean
}

export interface Column {
  readonly name: string
  /** What a delta is cast to. */
  readonly deltaType: string
  /** Its values are given and read in units of this decimal place. */
  readonly decimals?: number
  /** It takes the greater of its value and an amount, and not their sum. */
  readonly rises?: boolean
  /** For a timestamp, whose values are epoch milliseconds: the least difference that it keeps. */
  readonly stepMs?: number | undefined
  /** An INSERT must name it. */
  readonly required?: boolean
}

/** For each column, an amount for each id. Undefined leaves that value as it is. */
export type Amounts = Map<Column, (Delta | undefined)[]>

/** How long a statement may wait for a lock on a table or a row that it was not expected to meet. */
export const BRIEF_WAIT_MS = 100
/** The server ends a transaction that has been silent for this long, as that of a frozen process is. */
export const MAX_IDLE_SECONDS = 5

export interface Syntax {
  /** Epoch milliseconds on the server's clock. */
  readonly now: string
  /** Opens a transaction in READ COMMITTED, whose statements wait up to a second for a lock. */
  readonly begin: string
  readonly commit: string
  readonly rollback: string
  /** The statements that check deferred constraints, so that a write fails by itself and not at COMMIT. */
  readonly checkNow: string[]
  /** Whether `bounded` has any effect. If not, a write waits a second for a lock, and only another session can stop it. */
  readonly hasBounds: boolean
  /** Goes after `begin`, where a time limit is set for a whole transaction. A lower limit of the server's stands. */
  limit(limitMs: number): string[]
  /** Gives a write that limit where it is set for one statement. An impatient write gives up on a lock at once. */
  bounded(statement: string, limitMs: number, impatient: boolean): string
  /** Makes a statement within a transaction wait only briefly for a lock. */
  briefly(statement: string): string
  /** Makes a statement outside a transaction wait only briefly, whatever the server's defaults. */
  alone(statement: string): string
  /** Ends an INSERT. A row whose `key` exists keeps its values, but for `replaced`. */
  onConflict(key: string, replaced?: string): string
  /** The same, with assignments. `offered` gives the value that the INSERT had for a column. */
  merge(key: string, assignments: (offered: (column: string) => string) => string): string

  /** The column of `t` as an integer in text, without the zeros that its type may put around an integer. */
  total(column: Column): string
  /** Gives for each row that exists: the place of its id from 1, the row's own id, and its columns, all as text. */
  select(table: Table, ids: Key[], columns: Column[]): string
  /** The same for the rows that it locks: those that are free, or with `waitMs` those that come free in that time. */
  lock(table: Table, ids: Key[], columns: Column[], waitMs?: number): string
  /** Adds, taking NULL for 0; or raises. */
  update(table: Table, ids: Key[], amounts: Amounts): string
  /** Every id has an amount for every column. */
  insert(table: Table, ids: Key[], amounts: Amounts): string
  /**
   * An `update` that needs no reading back, since it matches no row unless the table has nothing that could alter it.
   * Undefined where that is not worth a try before the rows are locked.
   */
  readonly updateIfPlain: Syntax['update'] | undefined
  /** The same for an `insert` that updates the rows which exist. */
  readonly upsertIfPlain: Syntax['update'] | undefined
  /** A write that carries on past rows that fail, and may leave anything in them. It is for finding those, and must be undone. */
  lenient(method: 'update' | 'insert', table: Table, ids: Key[], amounts: Amounts): string
}
