// Where writers keep their watermarks, in format 1. docs/formats.md describes it.
import { toAscii } from './sql/schema.js'

const FORMAT = 1

/** What a writer says of itself. Times are epoch milliseconds. */
export interface Entry {
  /** Its watermark: all that it counted before this time is stored. */
  throughMs: number
  /** When it wrote the entry, on the store's clock. */
  seenMs: number
  host: string
  pid: number
}

/** How far the store has acknowledged one chain. */
export interface Acknowledged {
  writer: string
  partition: number
  seq: number
}

/** One store's list of the writers that have not ended. No entry expires. Each method tries once. */
export interface Register {
  /** The partition whose server keeps it. */
  readonly partition: number
  /** Whether it is a database's. Only engines with counts in SQL enter there, and they let it sleep. */
  readonly isSql: boolean
  /** Epoch milliseconds on the store's clock. Undefined if this user may not ask. */
  time(): Promise<number | undefined>
  /**
   * Writes an entry's text, or with none deletes the entry. A store whose server can change unnoticed does so only if it
   * still has the `chains`, and otherwise resolves to false.
   */
  put(writer: string, text: string | undefined, chains?: Acknowledged[]): Promise<boolean>
  size(): Promise<number>
  /** Each entry's text, by writer. It needs no right to write. */
  list(): Promise<Map<string, string>>
  /** How many amounts the store has set aside. */
  countRefused?(): Promise<number>
}

export function textOf(entry: Entry): string {
  return toAscii({ format: FORMAT, ...entry })
}

/** An entry that cannot be read, as one of a later format, vouches for nothing. */
export function entryOf(text: string): Entry {
  try {
    const { format, throughMs, seenMs, host, pid } = JSON.parse(text) as Entry & { format: number }
    if ([throughMs, seenMs, pid].every(Number.isFinite) && typeof host === 'string')
      return { throughMs: format === FORMAT ? throughMs : 0, seenMs, host, pid }
  } catch {
    // It is no JSON object.
  }
  return { throughMs: 0, seenMs: 0, host: '', pid: 0 }
}
