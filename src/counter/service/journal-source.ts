import { STEPS } from '../../base/calendar.js'
import { DefinitionList } from '../../base/definition-list.js'
import type { Count } from '../../base/tally.js'
import type { ArenaReader, JournalSource } from '../../delivery/journal/context.js'
import type { EntryOf } from '../../delivery/journal/entries.js'
import { Corruption } from '../../delivery/journal/frames.js'
import {
  between,
  type Check,
  isMinute,
  isText,
  listOf,
  optional,
  orCorrupt,
  record,
} from '../../delivery/journal/parse.js'
import type { Bytes } from '../../delivery/shared/disk.js'
import type { Arena } from '../shared/arena.js'
import { CellReader } from '../shared/cell-reader.js'
import { type Definition, WINDOWS } from '../shared/definition.js'
import {
  CELLS_PER_PAGE,
  COUNT,
  DEFINITIONS,
  DISOWNED,
  GENERATION,
  HEADER_BYTES,
  INCOMPLETE,
  MINUTE,
  PAGE_BYTES,
  pageStart,
} from '../shared/layout.js'
import { MAX_DECIMALS, PERIOD_UNITS } from '../shared/meter-definition.js'
import { gainOf } from '../shared/row-cell.js'
import { CounterKeys, type Keyspace } from '../stores/keys.js'
import type { Drain } from './drain.js'

const LOG_BYTES_PER_PAGE = 4096

const isDuration: Check = (value) => typeof value === 'number' && value > 0
const isColumn = record({
  table: isText,
  column: isText,
  id: optional(isText),
  missing: optional(isText),
  key: (value) => value === undefined,
})
const isMeter = record({
  table: isText,
  key: listOf(isText),
  period: optional(record({ column: isText, unit: (value) => PERIOD_UNITS.some((unit) => unit === value) })),
  sum: listOf(isText),
  decimals: listOf(between(0, MAX_DECIMALS)),
  max: listOf(isText),
  missing: optional(isText),
})
const isDefinition = record({
  name: isText,
  keyPattern: optional((value) => typeof value === 'string' && value.split('*').length === 2),
  shards: optional(between(1, 1024)),
  expireAfterMs: optional(isDuration),
  retentionMs: optional(
    record(Object.fromEntries(STEPS.map((step) => [step, (ms) => ms === null || ms === 0 || isDuration(ms)]))),
  ),
  windows: optional(listOf((value) => WINDOWS.some((window) => window === value))),
  timeZone: optional(isText),
  dedupeMs: optional(isDuration),
  distinct: optional((value) => value === true),
  borrow: optional((value) => value === 'wanted' || value === 'taken'),
  sql: optional((value) => isColumn(value) || isMeter(value)),
})

/** The counters' definitions and cells, as a journal writes and reads them. */
export class CounterSource implements JournalSource {
  readonly cluster: boolean
  readonly #arena: Arena
  readonly #space: Keyspace
  readonly #drain: Pick<Drain, 'run' | 'rows'>

  constructor(arena: Arena, space: Keyspace, drain: Pick<Drain, 'run' | 'rows'>) {
    this.#drain = drain
    this.cluster = space.cluster
    this.#arena = arena
    this.#space = space
  }

  get mapped(): boolean {
    return this.#arena.mapped
  }

  get cellBytes(): number {
    return this.#arena.pagesInUse * LOG_BYTES_PER_PAGE
  }

  /** How far these cells have been drained. `ordinals` are in order. */
  entriesOf(ordinals: Iterable<number>): EntryOf<'cells'>[] {
    const { words, seen } = this.#arena
    const entries: EntryOf<'cells'>[] = []
    let [page, totals] = [-1, [] as number[]]
    for (const ordinal of ordinals) {
      if (Math.floor(ordinal / CELLS_PER_PAGE) !== page) {
        page = Math.floor(ordinal / CELLS_PER_PAGE)
        entries.push(['cells', page, words[pageStart(page) + GENERATION], (totals = [])])
      }
      totals.push(ordinal % CELLS_PER_PAGE, seen[ordinal])
      const row = this.#drain.rows.at(ordinal)
      if (row) (entries.at(-1)![4] ??= []).push([ordinal % CELLS_PER_PAGE, row.toString()])
    }
    return entries
  }

  *drainedCells(): Generator<EntryOf<'cells'>> {
    for (const page of this.#arena.listPages()) {
      const ordinals = Array.from({ length: CELLS_PER_PAGE }, (_, place) => page * CELLS_PER_PAGE + place)
      yield* this.entriesOf(ordinals.filter((ordinal) => this.#arena.seen[ordinal] !== 0))
    }
  }

  disown(): Promise<void> {
    Atomics.store(this.#arena.words, INCOMPLETE, DISOWNED)
    return this.#drain.run()
  }

  parseCounter(definition: object, index: number): CounterKeys {
    if (!isDefinition(definition)) throw new Error('it is malformed')
    return new CounterKeys(definition as Definition, index, this.#space)
  }

  *readArena(file: Bytes, into: ArenaReader): Generator<void> {
    if (file.size < HEADER_BYTES) return
    const { words, bytes } = new CellReader(file.read(0, HEADER_BYTES).buffer)
    if (words[INCOMPLETE] !== 0) return
    if (!isMinute(words[MINUTE])) throw new Corruption(`its arena is of minute ${words[MINUTE]}`)
    const definitions = orCorrupt('its arena', () => new DefinitionList<Definition>(bytes.buffer, DEFINITIONS).all())
    for (const [index, definition] of definitions.entries()) yield into.define(index, definition)
    const wordAt = (at: number): number => new Int32Array(file.read(at, 4).buffer)[0]
    for (let page = 0, at = HEADER_BYTES; at + PAGE_BYTES <= file.size; page++, at += PAGE_BYTES) {
      const generation = wordAt(at + GENERATION * 4)
      const cells = new CellReader(file.read(at, PAGE_BYTES).buffer)
      const totals = new Int32Array(file.read(at, CELLS_PER_PAGE * 4).buffer)
      // An owner that only looks dead goes on counting. It may have reused the page during the read, or disowned the file.
      if (wordAt(INCOMPLETE * 4) !== 0) return
      if (wordAt(at + GENERATION * 4) === generation) yield readPage(page, cells, totals, words[MINUTE], into)
    }
  }
}

/** `totals` were read after the cells. */
function readPage(page: number, cells: CellReader, totals: Int32Array, undated: number, into: ArenaReader): void {
  const { words } = cells
  const count = words[COUNT]
  if (count < 0 || count > CELLS_PER_PAGE) throw new Corruption(`page ${page} of its arena claims ${count} cells`)
  const drained = into.drained(page, words[GENERATION])
  for (let cell = 0; cell < count; cell++) {
    const units = words[cell] - (drained?.totals[cell] ?? 0)
    // A row that changed during the read may be torn. Its owner is alive, and reports what it holds once it finds the fence.
    if (units === 0 || (cells.isRow(cell) && totals[cell] !== words[cell])) continue
    const gain = (): Count =>
      cells.isRow(cell) ? gainOf(cells.rowOf(cell, words[cell]), drained?.rows[cell]) : cells.deltaOf(cell, units)
    const read = () => [cells.idOf(cell), gain(), cells.minuteOf(cell, undated)] as const
    const [id, delta, minute] = orCorrupt('its arena', read)
    if (!isMinute(minute)) throw new Corruption(`page ${page} of its arena has a cell of minute ${minute}`)
    if (!Number.isSafeInteger(Number(delta))) throw new Corruption(`page ${page} of its arena holds ${String(delta)}`)
    into.count(cells.counterOf(cell), minute, id, delta)
  }
}
