import { type Allocator, fixedBuffer } from '../../base/allocator.js'
import { DefinitionList } from '../../base/definition-list.js'
import { MINUTE_MS } from '../../base/duration.js'
import { closedError, HotlaneError } from '../../base/errors.js'
import { MIB, pendingShareOf } from '../../base/heap.js'
import { SEAT_COUNT } from '../../runtime/shared/control.js'
import { CellReader } from './cell-reader.js'
import { type Core, typeScriptCore } from './core.js'
import type { Definition } from './definition.js'
import {
  CELLS_PER_PAGE,
  COUNT,
  DEFINITIONS,
  GATE,
  Gate,
  GENERATION,
  HEADER_BYTES,
  INCOMPLETE,
  MAX_COUNTERS,
  MINUTE,
  PAGE_BYTES,
  PAGE_COST_BYTES,
  pageStart,
} from './layout.js'
import { loadNative, type NativeCore } from './native.js'

/** What bounds the counts that the store does not have yet. */
export interface Limits {
  maxBytes: number
  /** The service thread's heap. */
  heapBytes: number
  /** How many partitions the store may spread a counter over. */
  partitions: number
}

/** An arena as it crosses threads. */
export interface ArenaMemory {
  native: boolean
  pages: number
  limits: Limits
  /** The cells, or the name of the mapping that holds them. */
  cells: SharedArrayBuffer | string
  /** What is no use after a crash, and so is never in the file. */
  ledger: SharedArrayBuffer
}

/** In the ledger: pages in use. Claims raise it, and each drain corrects it. */
const IN_USE = 0
/** What the service thread holds that the store does not have yet, in pages. */
const BACKLOG = 1
/** Raised when pages are freed, which sends the search for a free one back to the start. */
const FREED = 2
/** No page from here on has ever been claimed. */
const REACH = 3
/** The sum of the pages' surcharges, in KiB. Each drain corrects it. */
const SURCHARGE = 4
/** Raised by each claim, before the page's first cell is opened. */
const CLAIMS = 15
/** Raised to take back every thread's `Clearance`. */
const CLEARANCES = 16
/** Per counter: 1 once any thread has opened a cell for it. */
const BATCHED = 32
/** Per seat: 1 during a bulk add. */
const IN_BULK = BATCHED + MAX_COUNTERS
/** Per seat: the page that it claimed last, plus one. No other of its pages gets new cells. */
const FILLING = IN_BULK + SEAT_COUNT
/** Per page: `FREE`, `SEALED`, or its writer's seat plus one. Each page's surcharge follows, and then the totals last drained. */
const OWNERS = FILLING + SEAT_COUNT
const FREE = 0
const SEALED = -1

/** A mapping lasts as long as some view of it, so the first is kept until threads have made their own. */
const firstViews = new WeakMap<ArenaMemory, ArrayBuffer>()

/**
 * The memory that counts go into, cut into pages that each have one writer.
 *
 * A page goes from free to owned, by one compare-and-swap that names its owner; to sealed, when the owner
 * gives it up or dies; and back to free, once the service thread has drained it one last time. Nothing here
 * is a lock, because a worker may be terminated at any instruction.
 */
export class Arena extends CellReader {
  readonly core: Core
  readonly definitions: DefinitionList<Definition>
  readonly pages: number
  readonly limits: Limits
  /** The part of the service thread's heap that counts may take. */
  readonly heapShare: number
  /** Each cell's total as last drained, by ordinal. Only the service thread writes it. */
  readonly seen: Int32Array
  readonly #ledger: Int32Array
  /** Per page, in KiB: what its cells may take on the service thread beyond `PAGE_COST_BYTES`. */
  readonly #surcharges: Int32Array
  readonly #mapping: string | undefined
  #searchFrom = 0
  #freedAtSearch = 0

  /** With a `file`, the native core backs the cells with it where it can. */
  static allocate(
    limits: Limits,
    dateMs: number,
    native: NativeCore | undefined,
    file?: { name: string; path: string },
    buffer: Allocator = fixedBuffer,
  ): ArenaMemory {
    const pages = Math.floor(limits.maxBytes / PAGE_COST_BYTES)
    const bytes = HEADER_BYTES + pages * PAGE_BYTES
    const ledger = buffer((OWNERS + 2 * pages + pages * CELLS_PER_PAGE) * 4)
    const view = file && native?.createMapping(file.name, file.path, bytes)
    const cells = view && native?.backRange(file.name, 0, HEADER_BYTES) ? file.name : buffer(bytes)
    const memory = { native: native !== undefined, pages, limits, cells, ledger }
    if (view) firstViews.set(memory, view)
    new Arena(memory).words[MINUTE] = Math.floor(dateMs / MINUTE_MS)
    return memory
  }

  constructor(memory: ArenaMemory) {
    const buffer = typeof memory.cells === 'string' ? nativeCore().viewMapping(memory.cells) : memory.cells
    if (buffer === null) throw closedError()
    super(buffer)
    this.definitions = new DefinitionList(buffer, DEFINITIONS)
    this.core = memory.native ? nativeCore() : typeScriptCore
    this.pages = memory.pages
    this.#ledger = new Int32Array(memory.ledger)
    this.limits = memory.limits
    this.heapShare = pendingShareOf(memory.limits.heapBytes)
    this.#surcharges = this.#ledger.subarray(OWNERS + memory.pages, OWNERS + 2 * memory.pages)
    this.seen = this.#ledger.subarray(OWNERS + 2 * memory.pages)
    this.#mapping = typeof memory.cells === 'string' ? memory.cells : undefined
  }

  /** Whether every add so far is in the file. */
  get mapped(): boolean {
    return this.#mapping !== undefined && Atomics.load(this.words, INCOMPLETE) === 0
  }

  /** The share that is taken of `maxPendingBytes`, or of the room in the heap if that is more. */
  get usage(): number {
    const pages = this.#ledger[IN_USE] + this.#ledger[BACKLOG]
    return Math.max(pages / this.pages, this.#heapUsage(pages))
  }

  /** False once the engine is closing. */
  get open(): boolean {
    const gate = Atomics.load(this.words, GATE)
    return gate === Gate.OPEN || gate === Gate.FULL
  }

  shutGate(): void {
    for (let gate; (gate = Atomics.load(this.words, GATE)) === Gate.OPEN || gate === Gate.FULL;) {
      Atomics.compareExchange(this.words, GATE, gate, Gate.CLOSING)
    }
  }

  /** Says which bound has made `claim` fail. */
  fullError(): HotlaneError {
    const { maxBytes, heapBytes } = this.limits
    const pages = this.#ledger[IN_USE] + this.#ledger[BACKLOG]
    const byOption = maxBytes < this.heapShare && pages / this.pages >= this.#heapUsage(pages)
    const heap = `the ${this.heapShare} bytes that a heap of ${Math.round(heapBytes / MIB)} MiB allows, whatever maxPendingBytes is`
    const [bound, option] = byOption ? [`maxPendingBytes (${maxBytes})`, 'it'] : [heap, '--max-old-space-size']
    return new HotlaneError('FULL', `pending counts have reached ${bound}; await engine.flush(), or raise ${option}`)
  }

  get pagesInUse(): number {
    return this.#ledger[IN_USE]
  }

  set backlogBytes(bytes: number) {
    this.#ledger[BACKLOG] = Math.floor(bytes / PAGE_COST_BYTES)
    this.#signalRoom()
  }

  /** Takes the lowest free page, which keeps the touched memory small. Undefined if the budget is spent. */
  claim(seat: number): number | undefined {
    if (this.usage >= 1) return undefined
    const freed = Atomics.load(this.#ledger, FREED)
    if (freed !== this.#freedAtSearch) this.#searchFrom = 0
    this.#freedAtSearch = freed
    for (; this.#searchFrom < this.pages; this.#searchFrom++) {
      const page = this.#searchFrom
      if (this.#ledger[OWNERS + page] !== FREE) continue
      this.#reach(page)
      // Pairs with `free`: the page is seen wiped.
      if (Atomics.compareExchange(this.#ledger, OWNERS + page, FREE, seat + 1) !== FREE) continue
      Atomics.add(this.#ledger, IN_USE, 1)
      Atomics.store(this.#ledger, FILLING + seat, page + 1)
      Atomics.add(this.#ledger, CLAIMS, 1)
      this.#back(page)
      return page
    }
    return undefined
  }

  /** Called by a page's owner once it opens no more cells there, with the most that they can take once drained. */
  charge(page: number, bytes: number): void {
    if (bytes <= PAGE_COST_BYTES) return
    this.#surcharges[page] = Math.ceil((bytes - PAGE_COST_BYTES) / 1024)
    Atomics.add(this.#ledger, SURCHARGE, this.#surcharges[page])
  }

  /** Called by the page's owner after its last write there. Pairs with `isSealed`. */
  seal(page: number): void {
    Atomics.store(this.#ledger, OWNERS + page, SEALED)
  }

  /** Called by the owner after its last write, or on its behalf once it has gone. */
  sealPagesOf(seat: number): void {
    const end = OWNERS + Atomics.load(this.#ledger, REACH)
    for (let at = OWNERS; at < end; at++) {
      // Pairs with `isSealed`: a drain that sees the seal sees the final totals.
      if (this.#ledger[at] === seat + 1) Atomics.store(this.#ledger, at, SEALED)
    }
    this.setInBulk(seat, false)
  }

  /** Whether any other thread has a page to count into. */
  hasPagesBesides(seat: number): boolean {
    const owners = this.#ledger.subarray(OWNERS, OWNERS + Atomics.load(this.#ledger, REACH))
    return owners.some((owner) => owner > 0 && owner !== seat + 1)
  }

  /** Comes before a counter's first cell, so that a call which follows the add finds the mark. */
  markBatched(counter: number): void {
    Atomics.store(this.#ledger, BATCHED + counter, 1)
  }

  /** False only if the process has never had batched counts for the counter. */
  isBatched(counter: number): boolean {
    return Atomics.load(this.#ledger, BATCHED + counter) === 1
  }

  get clearanceEpoch(): number {
    return Atomics.load(this.#ledger, CLEARANCES)
  }

  revokeClearances(): void {
    Atomics.add(this.#ledger, CLEARANCES, 1)
  }

  get claims(): number {
    return Atomics.load(this.#ledger, CLAIMS)
  }

  fillingPages(): number[] {
    const pages: number[] = []
    for (let at = FILLING; at < OWNERS; at++) if (this.#ledger[at] !== 0) pages.push(Atomics.load(this.#ledger, at) - 1)
    return pages
  }

  isSealed(page: number): boolean {
    return Atomics.load(this.#ledger, OWNERS + page) === SEALED
  }

  /** A page claimed during the listing may be missed. What it holds was counted after the listing began. */
  listPages(): Int32Array {
    const pages: number[] = []
    const reach = Atomics.load(this.#ledger, REACH)
    for (let page = 0; page < reach; page++) if (this.#ledger[OWNERS + page] !== FREE) pages.push(page)
    // A thread terminated in mid-claim leaves the figure one short.
    Atomics.store(this.#ledger, IN_USE, pages.length)
    Atomics.store(
      this.#ledger,
      SURCHARGE,
      pages.reduce((sum, page) => sum + this.#surcharges[page], 0),
    )
    this.#signalRoom()
    return Int32Array.from(pages)
  }

  free(page: number): void {
    const start = pageStart(page)
    // The count goes first: after a crash in here, recovery finds an empty page and not a half-wiped one.
    if (Atomics.exchange(this.words, start + COUNT, 0) > 0) {
      this.words.fill(0, start, start + CELLS_PER_PAGE)
      this.words[start + GENERATION]++
      this.seen.fill(0, page * CELLS_PER_PAGE, (page + 1) * CELLS_PER_PAGE)
    }
    Atomics.sub(this.#ledger, SURCHARGE, Atomics.exchange(this.#surcharges, page, 0))
    Atomics.store(this.#ledger, OWNERS + page, FREE)
    Atomics.sub(this.#ledger, IN_USE, 1)
    Atomics.add(this.#ledger, FREED, 1)
    this.#signalRoom()
  }

  /** Sequentially consistent with the gate: either the writer finds it shut, or the last drain finds this set. */
  setInBulk(seat: number, inBulk: boolean): void {
    Atomics.store(this.#ledger, IN_BULK + seat, inBulk ? 1 : 0)
  }

  anyInBulk(): boolean {
    for (let seat = 0; seat < SEAT_COUNT; seat++) if (Atomics.load(this.#ledger, IN_BULK + seat) === 1) return true
    return false
  }

  #heapUsage(pages: number): number {
    return (pages * PAGE_COST_BYTES + this.#ledger[SURCHARGE] * 1024) / this.heapShare
  }

  /** Every add reads the gate's cache line, so it is written only when it changes. */
  #signalRoom(): void {
    const [from, to] = this.usage >= 1 ? [Gate.OPEN, Gate.FULL] : [Gate.FULL, Gate.OPEN]
    if (this.words[GATE] === from) Atomics.compareExchange(this.words, GATE, from, to)
  }

  /** Comes before the claim, so that no owned page lies beyond the reach, wherever its thread is terminated. */
  #reach(page: number): void {
    for (let reach; (reach = Atomics.load(this.#ledger, REACH)) <= page;) {
      Atomics.compareExchange(this.#ledger, REACH, reach, page + 1)
    }
  }

  #back(page: number): void {
    if (this.#mapping === undefined) return
    const start = pageStart(page) * 4
    // The flag is set before any add can go where the file would not keep it.
    if (!nativeCore().backRange(this.#mapping, start, start + PAGE_BYTES)) Atomics.store(this.words, INCOMPLETE, 1)
  }
}

function nativeCore(): NativeCore {
  const native = loadNative()
  if (native instanceof Error) throw native
  return native
}
