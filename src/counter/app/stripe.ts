import { closedError, HotlaneError } from '../../base/errors.js'
import { heapBytes, MIB } from '../../base/heap.js'
import type { Tally } from '../../base/tally.js'
import { bytesOf, GROUP_BYTES } from '../../delivery/shared/charges.js'
import type { Arena } from '../shared/arena.js'
import type { Definition } from '../shared/definition.js'
import {
  CELLS_PER_PAGE,
  COUNT,
  DATED,
  GATE,
  Gate,
  LABEL,
  LABEL_LENGTH_BITS,
  LONG,
  LONG_BYTES,
  ordinalOf,
  PAGE_BYTES,
  pageStart,
  ROW,
  TAG,
  TAG_FLAG_BITS,
  TEXT,
  TEXT_START_BYTES,
  WEIGHTED,
} from '../shared/layout.js'
import { rowBytes, startRow } from '../shared/row-cell.js'

/** The share of the arena that one thread may keep for its hot ids, and the share once half of it is taken. */
const BUDGET = 1 / 4
const BUDGET_UNDER_PRESSURE = 1 / 256
/** The share of its own heap that a thread may keep for finding its text ids, and that one bulk add may take. */
const HEAP_BUDGET = 1 / 8
const HEAP_LIMIT = 1 / 2
/** A string's header and its entry in a Map, at the moment when that grows. */
const TEXT_ID_BYTES = 96
/** New pages between two calls for a drain, so that a burst of new ids is taken over while it lasts. */
const PAGES_PER_WAKE = 64
/**
 * A thread's first ids tend to be its hottest, so they stay out of the cache line at the start of a page, where they
 * compete with all else that is page-aligned. On an AMD EPYC that makes one id four times as slow, in many processes.
 */
const UNUSED_FIRST_CELLS = 16
const LAST_DRAIN_WAIT_MS = 10_000

/** What a counter's new cells come to in the outbox. */
interface Shape {
  definition: Definition
  /** The counter's definition has yet to be borrowed. */
  provisional: boolean
  /** A leaderboard holds each id a second time. */
  copies: number
  /** How many more of the counter's ids may each be the first of a partition or a shard. */
  groupsLeft: number
  /** That of the counter's last new cell, if it was dated. Each minute has groups of its own. */
  minute: number | undefined
}

/** The pages that one thread writes. */
export class Stripe {
  readonly arena: Arena
  /** Changes whenever the cells handed out so far stop being this thread's. */
  epoch = 0
  readonly #seat: number
  readonly #wake: () => void
  readonly #forgetters: (() => void)[] = []
  readonly #heapBytes = heapBytes()
  /** The pages that it holds, and those that it has claimed since it last gave all up. */
  #pages = 0
  #claims = 0
  /** What its cells may take of the service thread's heap, and what they take of this thread's. */
  #forecastBytes = 0
  #textBytes = 0
  #shapes: (Shape | undefined)[] = []
  #overBudget = false
  #closed = false
  /** The page being filled. */
  #page = 0
  #start = 0
  #count = CELLS_PER_PAGE
  #textEnd = 0
  #unchargedBytes = 0
  /** Whether all its cells are from `addOnce`, so that it can go as soon as it is full. */
  #pageIsSpent = false

  constructor(arena: Arena, seat: number, wake: () => void) {
    this.arena = arena
    this.#seat = seat
    this.#wake = wake
  }

  /** `forget` must drop every cell it knows. */
  onSeal(forget: () => void): void {
    this.#forgetters.push(forget)
  }

  assertOpen(): void {
    if (this.#closed || !this.arena.open) throw closedError()
  }

  /**
   * Publishes a cell with a total of 0. A number for `id` has 32 bits. With a `minute`, the cell's counts belong to that
   * minute whenever they are made. Throws FULL.
   */
  open(counter: number, id: number | string, weight?: number, minute?: number): number {
    const isText = typeof id === 'string' || weight !== undefined || minute !== undefined
    const text = isText ? String(id) : undefined
    const cell = this.#publish(counter, id, text, weight, minute)
    if (text !== undefined) this.#textBytes += TEXT_ID_BYTES + 2 * text.length
    this.#pageIsSpent = false
    return cell
  }

  /** The same for a meter's row of this shape. Finding its cell takes `heapBytes` of this thread's heap. */
  openRow(counter: number, id: string, { sums, values }: Tally, heapBytes: number): number {
    const { floats, words } = this.arena
    const bytes = rowBytes(values.length)
    if (this.#count === CELLS_PER_PAGE || !this.#fits(id, bytes + 7)) this.#claim()
    this.#textEnd = Math.ceil(this.#textEnd / 8) * 8 + bytes
    startRow(floats, words, this.#start * 4 + this.#textEnd, sums, values.length)
    this.#textBytes += heapBytes + TEXT_ID_BYTES + 2 * id.length
    this.#pageIsSpent = false
    return this.#publish(counter, id, id, undefined, undefined, ROW)
  }

  /** Counts 1 in a cell that is never used again. Throws FULL or CLOSED. */
  addOnce(counter: number, id: string, minute: number | undefined, flags: number = 0): void {
    this.assertOpen()
    this.trim()
    const cell = this.#publish(counter, id, id, undefined, minute, flags)
    const { words } = this.arena
    words[cell] = 1
    if (words[GATE] !== Gate.OPEN) this.decideLate(cell, 1)
  }

  /** The same for an add to a meter that has a value past 2^53. */
  addTally(counter: number, id: string, tally: Tally): void {
    this.addOnce(counter, `${id}\n${tally.toString()}`, undefined, ROW | WEIGHTED)
  }

  /**
   * Gives all pages up if there are too many. Cold ids are gone for good; hot ones come back on their next add.
   * With no room left it also gives up cells that would go on filling the outbox, since only a new cell can be refused.
   */
  trim(): void {
    if (this.#overBudget || (this.arena.usage >= 1 && this.#recurs())) this.#seal()
  }

  /** Runs several adds such that closing the engine takes all of them or none. */
  bulk(adds: () => void): void {
    this.assertOpen()
    this.arena.setInBulk(this.#seat, true)
    try {
      this.assertOpen()
      adds()
    } finally {
      this.arena.setInBulk(this.#seat, false)
      this.trim()
    }
  }

  /**
   * Decides an add that found the gate shut just after its store. Looking before the store would not do:
   * a thread can be descheduled between the two for as long as closing takes, and its count would vanish.
   * So it waits for the last drain, returns if that took the add, and otherwise undoes it and throws.
   * A gate that only says FULL lets the add stand.
   */
  decideLate(cell: number, by: number): void {
    if (this.arena.open) return this.trim()
    const { words, seen } = this.arena
    const pause = new Int32Array(new SharedArrayBuffer(4))
    // Pairs with the store that ends the last drain: `seen` is final.
    for (let ms = 0; Atomics.load(words, GATE) !== Gate.CLOSED && ms < LAST_DRAIN_WAIT_MS; ms++)
      Atomics.wait(pause, 0, 0, 1)
    const taken = seen[ordinalOf(cell)] === words[cell]
    if (!taken) words[cell] -= by
    this.close()
    if (!taken) throw closedError()
  }

  close(): void {
    if (this.#closed) return
    this.#closed = true
    this.#seal()
  }

  #publish(
    counter: number,
    id: number | string,
    text: string | undefined,
    weight: number | undefined,
    minute: number | undefined,
    kind: number = 0,
  ): number {
    const { words, bytes } = this.arena
    const headBytes = (weight === undefined ? 0 : 8) + (minute === undefined ? 0 : 4)
    if (this.#count === CELLS_PER_PAGE || (text !== undefined && !this.#fits(text, headBytes))) this.#claim()
    const cell = this.#start + this.#count
    this.#unchargedBytes += this.#forecast(counter, id, minute)
    if (text === undefined) {
      words[cell + TAG] = counter << TAG_FLAG_BITS
      words[cell + LABEL] = id as number
    } else {
      const offset = this.#textEnd + headBytes
      const at = this.#start * 4 + offset
      if (minute !== undefined) bytes.writeInt32LE(minute, at - headBytes)
      if (weight !== undefined) bytes.writeDoubleLE(weight, at - 8)
      const length = bytes.write(text, at, PAGE_BYTES - offset)
      this.#textEnd = offset + length
      const flags =
        (weight === undefined ? 0 : WEIGHTED) | (minute === undefined ? 0 : DATED) | (length < LONG_BYTES ? 0 : LONG)
      words[cell + TAG] = (counter << TAG_FLAG_BITS) | TEXT | kind | flags
      words[cell + LABEL] = (offset << LABEL_LENGTH_BITS) | (length % LONG_BYTES)
    }
    // Publishes the tag, the label and the text.
    Atomics.store(words, this.#start + COUNT, ++this.#count)
    return cell
  }

  /**
   * The most bytes that a new cell can add to the service thread's heap when it is drained. A drain cannot
   * refuse a count, so the room has to be set aside while `incr` still can.
   */
  #forecast(counter: number, id: number | string, minute: number | undefined): number {
    let shape = this.#shapes[counter]
    const outdated = shape?.provisional && this.arena.definitions.current(counter).borrow !== 'wanted'
    if (!shape || shape.minute !== minute || outdated) shape = this.#shapes[counter] = this.#shapeOf(counter, minute)
    return shape.copies * bytesOf(id, shape) + (shape.groupsLeft-- > 0 ? GROUP_BYTES : 0)
  }

  #shapeOf(counter: number, minute: number | undefined): Shape {
    this.arena.markBatched(counter)
    const definition = this.arena.definitions.current(counter)
    const { windows, shards = 1, borrow } = definition
    const groupsLeft = this.arena.limits.partitions * shards + (windows ? 1 : 0)
    return { definition, copies: windows ? 2 : 1, groupsLeft, minute, provisional: borrow === 'wanted' }
  }

  /** Whether some cell adds as much again in each minute, or for each shard, in which it is used. */
  #recurs(): boolean {
    return this.#shapes.some((_, counter) => {
      const { retentionMs, windows, shards, borrow } = this.arena.definitions.current(counter)
      return retentionMs || windows?.length || shards || borrow === 'wanted'
    })
  }

  #fits(text: string, extraBytes: number): boolean {
    const room = PAGE_BYTES - this.#textEnd - extraBytes
    return text.length * 3 <= room || Buffer.byteLength(text) <= room
  }

  #claim(): void {
    const { arena } = this
    this.#endPage()
    if (this.#textBytes > this.#heapBytes * HEAP_LIMIT) {
      const heap = `this thread's heap of ${Math.round(this.#heapBytes / MIB)} MiB`
      throw new HotlaneError('FULL', `ids: too many new ones for ${heap}; pass fewer at a time`)
    }
    const page = arena.claim(this.#seat)
    const pressed = arena.usage > 1 / 2
    if (page !== undefined) [this.#pages, this.#claims] = [this.#pages + 1, this.#claims + 1]
    const budget = pressed ? BUDGET_UNDER_PRESSURE : BUDGET
    this.#overBudget =
      this.#pages > Math.max(1, arena.pages * budget) ||
      this.#forecastBytes > arena.heapShare * budget ||
      this.#textBytes > this.#heapBytes * HEAP_BUDGET
    if (pressed || this.#claims % PAGES_PER_WAKE === 0) this.#wake()
    if (page === undefined) throw arena.fullError()
    this.#page = page
    this.#start = pageStart(page)
    this.#count = this.#claims === 1 ? UNUSED_FIRST_CELLS : 0
    this.#textEnd = TEXT_START_BYTES
    this.#pageIsSpent = true
  }

  #endPage(): void {
    this.arena.charge(this.#page, this.#unchargedBytes)
    if (this.#pageIsSpent) {
      this.arena.seal(this.#page)
      this.#pages--
    } else this.#forecastBytes += this.#unchargedBytes
    this.#pageIsSpent = false
    this.#unchargedBytes = 0
    this.#count = CELLS_PER_PAGE
  }

  #seal(): void {
    this.#endPage()
    this.#shapes = []
    this.epoch++
    for (const forget of this.#forgetters) forget()
    this.#pages = this.#claims = this.#forecastBytes = this.#textBytes = 0
    this.#overBudget = false
    this.arena.sealPagesOf(this.#seat)
    this.#wake()
  }
}
