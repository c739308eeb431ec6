import { show } from '../../../base/check.js'
import { type PlainId, plainId } from '../../../base/count.js'
import { partsOf } from '../../../base/meter-rows.js'
import type { SqlTarget } from '../../shared/definition.js'

/** An id as it is sent. It is a number only for a column of integers. A key of several columns has NUL between its parts. */
export type Key = PlainId

export type IdKind = 'integer' | 'unsigned' | 'text' | 'uuid' | 'boolean' | 'date' | 'time'

export interface KeyColumn {
  readonly name: string
  readonly type: string
  readonly idKind: IdKind
  /** What an id is cast to, so that it compares as the column's own values do. */
  readonly idType: string
  /** For an enum of MySQL's, which would take any other number for the label at that place. */
  readonly labels?: string | undefined
}

interface Keyed {
  readonly given: SqlTarget
  readonly table: { readonly key: KeyColumn[] }
}

const RANGES = { integer: [-(2n ** 63n), 2n ** 63n - 1n], unsigned: [0n, 2n ** 64n - 1n] }
const TRUTHS = new Map([
  ['true', 1],
  ['false', 0],
  ['1', 1],
  ['0', 0],
])
const UUID = /^([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})$/

/**
 * An id in the one spelling that is sent for it, so that '007' and 7 are one row here too. Undefined if the column cannot
 * hold it: PostgreSQL would fail the whole statement, and MySQL would take '7abc' for 7.
 */
export function keyOf(id: PlainId, kind: IdKind): Key | undefined {
  if (kind === 'text') return String(id).includes('\0') ? undefined : String(id)
  if (kind === 'uuid') return UUID.exec(String(id).toLowerCase())?.slice(1).join('-')
  if (kind === 'boolean') return TRUTHS.get(String(id))
  if (kind === 'date') return String(id).slice(0, 10)
  if (kind === 'time') return timeOf(Date.parse(String(id)))
  if (typeof id === 'number') return id >= 0 || kind === 'integer' ? id : undefined
  if (!/^[+-]?\d+$/.test(id)) return undefined
  const [integer, [least, most]] = [BigInt(id), RANGES[kind]]
  return integer >= least && integer <= most ? plainId(String(integer)) : undefined
}

/** The key of a counter's id or a meter's row. Undefined if a column cannot hold its part. */
export function rowKeyOf(id: PlainId, { given, table: { key } }: Keyed): Key | undefined {
  if ('column' in given) return keyOf(id, key[0].idKind)
  const parts = partsOf(id).map((part, i) => partOf(part, key[i]))
  return parts.includes(undefined) ? undefined : parts.length === 1 ? parts[0] : parts.join('\0')
}

/** Why `rowKeyOf` gives no key. */
export function misfitOf(id: PlainId, { given, table: { key } }: Keyed): string {
  if ('column' in given) return `it is not ${ID_KINDS[key[0].idKind]}`
  const place = partsOf(id).findIndex((part, i) => partOf(part, key[i]) === undefined)
  return `its ${show(given.key[place])} is not ${key[place].labels ? 'a label of that enum' : ID_KINDS[key[place].idKind]}`
}

/** For each column of the key, its part of each of these. */
export function splitKeys(keys: Key[], columns: number): Key[][] {
  if (columns === 1) return [keys]
  const lists = Array.from({ length: columns }, (): Key[] => [])
  for (const key of keys) (key as string).split('\0').forEach((part, i) => lists[i].push(part))
  return lists
}

/** In UTC, without saying so. What no column could hold stays a number, for the server to refuse. */
export function timeOf(ms: number): string {
  const date = new Date(ms)
  return Number.isNaN(date.getTime()) ? `${ms} ms` : date.toISOString().slice(0, -1).replace('T', ' ')
}

function partOf(part: string, { type, idKind, labels }: KeyColumn): Key | undefined {
  if (labels && Number.isInteger(Number(part)) && !labels.includes(`'${part}'`)) return undefined
  // MySQL's booleans are tinyints. In any other integer column, `true` would bill customer 1.
  if (type.startsWith('tinyint') && TRUTHS.has(part)) return TRUTHS.get(part)
  return keyOf(idKind === 'integer' || idKind === 'unsigned' ? plainId(part) : part, idKind)
}

/** Completes "the id is not …". */
export const ID_KINDS: Record<IdKind, string> = {
  integer: 'a 64-bit integer',
  unsigned: 'an unsigned 64-bit integer',
  text: 'text without NUL',
  uuid: 'a uuid',
  boolean: 'true or false',
  date: 'a date',
  time: 'a time',
}

/** The `idType` of a uuid that MySQL keeps as 16 bytes: in the order of its text, or as `UUID_TO_BIN(uuid, 1)` has them. */
export const BINARY_UUID = 'binary'
export const SWAPPED_UUID = 'swapped binary'

/** Turns an expression that gives a key into one that gives the id column's own value. */
export function toColumn({ idType }: { idType: string }, key: string): string {
  if (idType === SWAPPED_UUID) return `UUID_TO_BIN(${key}, 1)`
  return idType === BINARY_UUID ? `UNHEX(REPLACE(${key}, '-', ''))` : key
}

/** The reverse. MariaDB has no BIN_TO_UUID. */
export function fromColumn({ idType }: { idType: string }, value: string): string {
  if (idType === SWAPPED_UUID) return `BIN_TO_UUID(${value}, 1)`
  if (idType !== BINARY_UUID) return value
  return [9, 14, 19, 24].reduce((text, at) => `INSERT(${text}, ${at}, 0, '-')`, `LOWER(HEX(${value}))`)
}
