import type { Instant } from '../../base/calendar.js'
import type { Id } from '../../base/id.js'

/** Names are those that the database has, not those of an ORM's model. */
export interface MeterOptions<K, S, M> {
  table: string
  /** With `period.column`, exactly the columns of a unique index. Integers, text, enums, booleans and uuids, binary ones too. */
  key: readonly K[]
  /** A date or timestamp column that holds the start of the period in which an add was made, however late it is stored. */
  period?: { column: string; unit: 'minute' | 'hour' | 'day' | 'month'; timeZone?: string }
  /** Columns that change by `column = column + amount`. */
  sum?: readonly S[]
  /** Decimal places of columns in `sum`, where not 0. Each amount is rounded to them as the database would, and sums are exact. */
  decimals?: Partial<Record<NoInfer<S> & string, number>>
  /** Integer or timestamp columns that only rise, such as `last_used_at`. */
  max?: readonly M[]
  /** Whether a row that does not exist is inserted, or its amounts are set aside and reported. Default 'insert'. */
  missing?: 'insert' | 'report'
}

export type MeterKey<K extends string> = Record<K, Id | boolean>

/** A column that is left out stays as it is, or gets its default in a new row. Text is a decimal number. */
export type MeterValues<S extends string, M extends string> = Partial<
  string extends S | M ? Record<string, number | string | Date> : Record<S, number | string> & Record<M, number | Date>
>

export type MeterRow<S extends string, M extends string> = string extends S | M
  ? Record<string, number | string | Date | null>
  : Record<S, number | string> & Record<M, number | Date | null>

/** Rows of the application's own usage table. */
export interface Meter<K extends string, S extends string, M extends string> {
  /** Synchronous, and waits for no store. One add's values are stored together or not at all. Throws FULL or CLOSED rather than drop one. */
  add(key: MeterKey<K>, values: MeterValues<S, M>, options?: { at?: Instant }): void
  /** As a counter's `record`: the whole event counts once, though it may come again within a day. */
  record(
    event: { eventId: string; key: MeterKey<K>; values: MeterValues<S, M>; at?: Instant },
    options?: { backfill?: boolean; allowJournal?: boolean },
  ): Promise<'counted' | 'duplicate' | 'journaled'>
  /** The row of the period that holds `at`, by default now, plus this process's pending adds. Sums with decimals are text. */
  get(key: MeterKey<K>, options?: { at?: Instant }): Promise<MeterRow<S, M>>
}

export interface MeterStats {
  /** Rows with adds that the database does not have yet. Each is one of `pendingKeys`. */
  pendingRows: number
  /** Updates that the database has taken: one per row and batch, and one per recorded event. */
  writes: number
  /** Adds that rows have refused, and that this engine has set aside. */
  refused: number
}
