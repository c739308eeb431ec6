import { type PlainId, plainId } from '../../../base/count.js'

/** An id as it is sent. It is a number only for a column of integers. */
export type Key = PlainId

export type IdKind = 'integer' | 'unsigned' | 'text' | 'uuid'

const RANGES = { integer: [-(2n ** 63n), 2n ** 63n - 1n], unsigned: [0n, 2n ** 64n - 1n] }
const UUID = /^([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})$/

/**
 * An id in the one spelling that is sent for it, so that '007' and 7 are one row here too. Undefined if the column cannot
 * hold it: PostgreSQL would fail the whole statement, and MySQL would take '7abc' for 7.
 */
export function keyOf(id: PlainId, kind: IdKind): Key | undefined {
  if (kind === 'text') return String(id).includes('\0') ? undefined : String(id)
  if (kind === 'uuid') return UUID.exec(String(id).toLowerCase())?.slice(1).join('-')
  if (typeof id === 'number') return id >= 0 || kind === 'integer' ? id : undefined
  if (!/^[+-]?\d+$/.test(id)) return undefined
  const [integer, [least, most]] = [BigInt(id), RANGES[kind]]
  return integer >= least && integer <= most ? plainId(String(integer)) : undefined
}

/** Completes "the id is not …". */
export const ID_KINDS: Record<IdKind, string> = {
  integer: 'a 64-bit integer',
  unsigned: 'an unsigned 64-bit integer',
  text: 'text without NUL',
  uuid: 'a uuid',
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
