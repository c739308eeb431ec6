import { parseDelta } from '../../base/count.js'
import { messageOf } from '../../base/errors.js'
import { Tally } from '../../base/tally.js'
import { LAST_PARTITION, PARKED } from '../batch.js'
import { type Entry, type Frame, PAGE_CELLS } from './entries.js'
import { Corruption } from './frames.js'

// A checksum proves only that a frame is as it was written. These checks keep what it says from reaching the
// outbox unless the outbox could have said it.

export type Check = (value: unknown) => boolean

export const isText: Check = (value) => typeof value === 'string'
const isBoolean: Check = (value) => typeof value === 'boolean'
export const between =
  (min: number, max: number): Check =>
  (value) =>
    Number.isInteger(value) && (value as number) >= min && (value as number) <= max
export const optional =
  (check: Check): Check =>
  (value) =>
    value === undefined || check(value)
export const listOf =
  (check: Check): Check =>
  (value) =>
    Array.isArray(value) && value.every(check)
const tuple =
  (...checks: Check[]): Check =>
  (value) =>
    Array.isArray(value) && value.length === checks.length && checks.every((check, i) => check(value[i]))
export const record =
  (checks: Record<string, Check>): Check =>
  (value) =>
    value instanceof Object &&
    Object.entries(checks).every(([field, check]) => check((value as Record<string, unknown>)[field]))

const isNatural = between(0, Number.MAX_SAFE_INTEGER)
const isInt32 = between(-(2 ** 31), 2 ** 31 - 1)
const isIndex = between(0, 4095)
const isSlot = between(0, LAST_PARTITION)
const isPage = between(0, 2 ** 17)
export const isMinute: Check = between(0, 2 ** 30 - 1)
const isId: Check = (value) => isText(value) || isInt32(value)
const isTally: Check = (value) => typeof value === 'string' && Tally.parse(value) !== undefined
const isDelta: Check = (value) =>
  typeof value === 'string'
    ? (value.length < 64 && parseDelta(value) !== undefined) || isTally(value)
    : Number.isSafeInteger(value)
const hasPartShape = tuple(isIndex, isMinute, between(PARKED, 1023), listOf(isId), listOf(isDelta))
const isPart: Check = (value) => hasPartShape(value) && (value as [][])[3].length === (value as [][])[4].length
const isCells: Check = (value) =>
  Array.isArray(value) &&
  value.length % 2 === 0 &&
  value.every((each, i) => isInt32(each) && (i % 2 === 1 || (each >= 0 && each < PAGE_CELLS)))
const areCells = [isText, isPage, isInt32, isCells]
const isRow = tuple(between(0, PAGE_CELLS - 1), isTally)
const isNumbers = record({
  writer: isText,
  slot: isSlot,
  seq: isNatural,
  incarnation: optional(isText),
  serverId: optional((value) => value === null || isText(value)),
  after: isNatural,
  countedBefore: isNatural,
  counted: isNatural,
})

const SHAPES = new Map<unknown, Check>(
  Object.entries({
    header: tuple(isText, record({ epoch: isNatural, writer: optional(isText), cluster: isBoolean, arena: isBoolean })),
    counter: tuple(isText, isIndex, record({})),
    counts: tuple(isText, isPart),
    cells: (entry) => tuple(...areCells)(entry) || tuple(...areCells, listOf(isRow))(entry),
    batch: tuple(isText, isNumbers, listOf(isPart)),
    acknowledged: tuple(isText, isText, isSlot, isNatural),
    event: tuple(isText, isIndex, isText, isId, isMinute, (by) => Number.isSafeInteger(by) || isTally(by)),
    released: tuple(isText, isIndex, isText),
    homes: tuple(isText, listOf(isSlot)),
    clock: tuple(isText, isNatural),
    ready: tuple(isText),
  } satisfies Record<Entry[0], Check>),
)

export function parseFrame({ payload, at }: { payload: string; at: number }): Frame {
  const frame = orCorrupt(`the frame at byte ${at}`, (): unknown => JSON.parse(payload))
  const fits = (entry: unknown, i: number): boolean =>
    i === 0 ? Number.isFinite(entry) : Array.isArray(entry) && SHAPES.get(entry[0])?.(entry) === true
  if (Array.isArray(frame) && frame.length > 0 && frame.every(fits)) return frame as Frame
  throw new Corruption(`the frame at byte ${at} has a malformed entry`)
}

export function orCorrupt<T>(what: string, read: () => T): T {
  try {
    return read()
  } catch (error) {
    throw new Corruption(`${what} is unreadable: ${messageOf(error)}`)
  }
}
