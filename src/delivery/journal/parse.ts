import { parseDelta } from '../../base/count.js'
import { messageOf } from '../../base/errors.js'
import { type Definition, STEPS, WINDOWS } from '../../counter/shared/definition.js'
import { CELLS_PER_PAGE, MAX_COUNTERS, PAGE_COST_BYTES } from '../../counter/shared/layout.js'
import { CounterKeys, type Keyspace } from '../../counter/stores/keys.js'
import { BOARD } from '../batch.js'
import type { Entry, Frame } from './entries.js'
import { Corruption } from './frames.js'

// A checksum proves only that a frame is as it was written. These checks keep what it says from reaching the
// outbox unless the outbox could have said it.

type Check = (value: unknown) => boolean

const isText: Check = (value) => typeof value === 'string'
const isBoolean: Check = (value) => typeof value === 'boolean'
const between =
  (min: number, max: number): Check =>
  (value) =>
    Number.isInteger(value) && (value as number) >= min && (value as number) <= max
const optional =
  (check: Check): Check =>
  (value) =>
    value === undefined || check(value)
const listOf =
  (check: Check): Check =>
  (value) =>
    Array.isArray(value) && value.every(check)
const tuple =
  (...checks: Check[]): Check =>
  (value) =>
    Array.isArray(value) && value.length === checks.length && checks.every((check, i) => check(value[i]))
const record =
  (checks: Record<string, Check>): Check =>
  (value) =>
    value instanceof Object &&
    Object.entries(checks).every(([field, check]) => check((value as Record<string, unknown>)[field]))

const isNatural = between(0, Number.MAX_SAFE_INTEGER)
const isInt32 = between(-(2 ** 31), 2 ** 31 - 1)
const isIndex = between(0, MAX_COUNTERS - 1)
const isSlot = between(0, 16_383)
const isPage = between(0, 2 ** 31 / PAGE_COST_BYTES)
export const isMinute: Check = between(0, 2 ** 30 - 1)
const isDuration: Check = (value) => typeof value === 'number' && value > 0
const isId: Check = (value) => isText(value) || isInt32(value)
const isDelta: Check = (value) =>
  typeof value === 'string' ? value.length < 64 && parseDelta(value) !== undefined : Number.isSafeInteger(value)
const hasPartShape = tuple(isIndex, isMinute, between(BOARD, 1023), listOf(isId), listOf(isDelta))
const isPart: Check = (value) => hasPartShape(value) && (value as [][])[3].length === (value as [][])[4].length
const isCells: Check = (value) =>
  Array.isArray(value) &&
  value.length % 2 === 0 &&
  value.every((each, i) => isInt32(each) && (i % 2 === 1 || (each >= 0 && each < CELLS_PER_PAGE)))
const isNumbers = record({
  writer: isText,
  slot: isSlot,
  seq: isNatural,
  incarnation: optional(isText),
  after: isNatural,
  countedBefore: isNatural,
  counted: isNatural,
})
const isDefinition = record({
  name: isText,
  keyPattern: optional((value) => typeof value === 'string' && value.split('*').length === 2),
  shards: optional(between(1, 1024)),
  expireAfterMs: optional(isDuration),
  retentionMs: optional(record(Object.fromEntries(STEPS.map((step) => [step, (ms) => ms === null || isDuration(ms)])))),
  windows: optional(listOf((value) => WINDOWS.some((window) => window === value))),
  timeZone: optional(isText),
  dedupeMs: optional(isDuration),
})

const SHAPES = new Map<unknown, Check>(
  Object.entries({
    header: tuple(isText, record({ epoch: isNatural, cluster: isBoolean, arena: isBoolean })),
    counter: tuple(isText, isIndex, isDefinition),
    counts: tuple(isText, isPart),
    cells: tuple(isText, isPage, isInt32, isCells),
    batch: tuple(isText, isNumbers, listOf(isPart)),
    acknowledged: tuple(isText, isText, isSlot, isNatural),
    event: tuple(isText, isIndex, isText, isId, isMinute, Number.isSafeInteger),
    released: tuple(isText, isIndex, isText),
    clock: tuple(isText, isNatural),
    ready: tuple(isText),
  } satisfies Record<Entry[0], Check>),
)

export function parseFrame(payload: string, at: number): Frame {
  const frame = orCorrupt(`the frame at byte ${at}`, (): unknown => JSON.parse(payload))
  const fits = (entry: unknown, i: number): boolean =>
    i === 0 ? Number.isFinite(entry) : Array.isArray(entry) && SHAPES.get(entry[0])?.(entry) === true
  if (Array.isArray(frame) && frame.length > 0 && frame.every(fits)) return frame as Frame
  throw new Corruption(`the frame at byte ${at} has a malformed entry`)
}

export function parseCounter(definition: Definition, index: number, space: Keyspace): CounterKeys {
  if (!isDefinition(definition)) throw new Corruption(`the definition of counter ${index} is malformed`)
  return orCorrupt(`the definition of counter ${index}`, () => new CounterKeys(definition, index, space))
}

export function orCorrupt<T>(what: string, read: () => T): T {
  try {
    return read()
  } catch (error) {
    throw new Corruption(`${what} is unreadable: ${messageOf(error)}`)
  }
}
