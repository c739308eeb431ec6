import { join } from 'node:path'
import { type Delta, type PlainId, plainId, plus } from '../../base/count.js'
import { DefinitionList } from '../../base/definition-list.js'
import { CellReader } from '../../counter/shared/cell-reader.js'
import type { Definition } from '../../counter/shared/definition.js'
import {
  CELLS_PER_PAGE,
  COUNT,
  DEFINITIONS,
  GENERATION,
  HEADER_BYTES,
  INCOMPLETE,
  MINUTE,
  PAGE_BYTES,
} from '../../counter/shared/layout.js'
import type { CounterKeys, Keyspace } from '../../counter/stores/keys.js'
import { BOARD, type Part } from '../batch.js'
import type { Event } from '../commands.js'
import type { Draft } from './draft.js'
import {
  type Entry,
  type EntryOf,
  type Header,
  loadDelta,
  storeDelta,
  type StoredNumbers,
  type StoredPart,
} from './entries.js'
import type { Bytes } from './files.js'
import { Corruption, isZeroFrom, unframe } from './frames.js'
import { Merger } from './merger.js'
import { isMinute, orCorrupt, parseCounter, parseFrame } from './parse.js'

/** What the log last said of one page. */
interface PageTotals {
  generation: number
  totals: Int32Array
}

/** In place of an event that the store has dealt with. */
const RELEASED = ''
/** Older releases wrote frames of any size, so one may take many steps. */
const STEP_SIZE = 1000

/**
 * Works out what a journal owes the store, in short steps and without holding its counts or events in memory.
 * If reading throws, nothing of it may be sent.
 *
 * What is pending is all the counts, less those that went into batches, plus whatever the cells in the
 * arena hold beyond their last logged totals. Batches not yet acknowledged go out again as they were.
 *
 * The methods that fill a draft take a step whenever it is full, and their caller then empties it.
 */
export class Recovery {
  header: Header = { epoch: 0, cluster: false, arena: true }
  /** When the log was last written, by its writer's clock. */
  writtenAtMs: number | undefined
  /** What its writer last knew of the store's clock. */
  storeMs: number | undefined
  readonly #space: Keyspace
  readonly #counters = new Map<number, CounterKeys>()
  /** By 'counter minute shard id'. */
  readonly #counts: Merger<number | string>
  /** Entries as JSON, by 'counter fingerprint'. */
  readonly #events: Merger<string>
  /** For each open batch, the frame that last gave it. In that order they follow each other. */
  readonly #batches = new Map<string, number>()
  readonly #pages = new Map<number, PageTotals>()
  #ready = false

  /** `scratch` is a folder for what does not fit in memory. It must be empty or absent. */
  constructor(space: Keyspace, scratch: string) {
    this.#space = space
    this.#counts = new Merger(join(scratch, 'counts'), (a, b) => storeDelta(plus(loadDelta(a), loadDelta(b))))
    this.#events = new Merger(join(scratch, 'events'), (_, later) => later)
  }

  /** `intact`: the machine has stayed up, so all that was written is there, synced or not. */
  *readLog(log: Bytes, intact: boolean): Generator<void> {
    yield* unframe(log, (payload, at) => this.#readFrame(payload, at))
    // Only the first log takes its name before it is synced, and a power cut leaves nothing of that one.
    if (!this.#ready && (intact || !(yield* isZeroFrom(log, 0)))) throw new Corruption('its snapshot is incomplete')
  }

  *readArena(file: Bytes): Generator<void> {
    if (!this.header.arena || file.size < HEADER_BYTES) return
    const header = new CellReader(file.read(0, HEADER_BYTES).buffer)
    if (header.words[INCOMPLETE] !== 0) return
    const minute = header.words[MINUTE]
    if (!isMinute(minute)) throw new Corruption(`its arena is of minute ${minute}`)
    const definitions = orCorrupt('its arena', () =>
      new DefinitionList<Definition>(header.bytes.buffer, DEFINITIONS).all(),
    )
    for (const [index, definition] of definitions.entries()) yield this.#define(index, definition)
    for (let page = 0, at = HEADER_BYTES; at + PAGE_BYTES <= file.size; page++, at += PAGE_BYTES) {
      yield this.#readPage(page, new CellReader(file.read(at, PAGE_BYTES).buffer), minute)
      if (this.#counts.full) yield* this.#counts.spill()
    }
  }

  /** `log` is the one that was read. */
  *draftBatches(log: Bytes, draft: Draft): Generator<void> {
    if (this.#batches.size === 0) return
    const frames = new Set(this.#batches.values())
    yield* unframe(log, (payload, at) => (frames.has(at) ? this.#draftBatchesOf(payload, at, draft) : []))
  }

  draftEvents(draft: Draft): Generator<void> {
    return this.#events.finish((_, entry) => {
      if (entry !== RELEASED) draft.event(this.eventOf(JSON.parse(entry) as EntryOf<'event'>))
      return draft.full
    })
  }

  draftCounts(draft: Draft): Generator<void> {
    return this.#counts.finish((key, delta) => {
      if (delta === 0) return false
      const [index, minute, shard] = key.split(' ', 3)
      const id = plainId(key.slice(index.length + minute.length + shard.length + 3))
      draft.count(this.#counter(Number(index)), Number(minute), Number(shard), id, loadDelta(delta))
      return draft.full
    })
  }

  partOf([index, minute, shard, ids, deltas]: StoredPart): Part {
    return { counter: this.#counter(index), minute, shard, ids, deltas: deltas.map(loadDelta) }
  }

  eventOf([, index, fingerprint, id, minute, by]: EntryOf<'event'>): Event {
    return { counter: this.#counter(index), id, minute, by, fingerprint }
  }

  *#readFrame(payload: string, at: number): Generator<void> {
    const [writtenAtMs, ...entries] = parseFrame(payload, at)
    this.writtenAtMs = writtenAtMs
    for (const entry of entries) {
      this.#take(entry, at)
      if (entry[0] === 'counts') yield* this.#addPart(entry[1], false)
      if (entry[0] === 'batch') for (const part of entry[2]) yield* this.#addPart(part, true)
      if (this.#events.full) yield* this.#events.spill()
    }
  }

  #take(entry: Entry, at: number): void {
    switch (entry[0]) {
      case 'header':
        if (entry[1].cluster !== this.#space.cluster) throw new Corruption('it was written for another kind of store')
        return void (this.header = entry[1])
      case 'counter':
        return this.#define(entry[1], entry[2] as Definition)
      case 'counts':
        return
      case 'cells':
        return this.#logCells(entry)
      case 'batch':
        if (entry[1].after >= entry[1].seq) throw new Corruption(`its batch ${entry[1].seq} follows ${entry[1].after}`)
        this.#batches.delete(nameOf(entry[1]))
        return void this.#batches.set(nameOf(entry[1]), at)
      case 'acknowledged':
        return void this.#batches.delete(nameOf({ writer: entry[1], slot: entry[2], seq: entry[3] }))
      case 'event':
        return this.#events.add(`${this.#counter(entry[1]).index} ${entry[2]}`, JSON.stringify(entry))
      case 'released':
        return this.#events.add(`${entry[1]} ${entry[2]}`, RELEASED)
      case 'clock':
        return void (this.storeMs = entry[1])
      case 'ready':
        return void (this.#ready = true)
    }
  }

  *#addPart([index, minute, shard, ids, deltas]: StoredPart, negated: boolean): Generator<void> {
    const counter = this.#counter(index)
    if (shard >= counter.shards || (shard === BOARD && !counter.definition.windows)) {
      throw new Corruption(`it counts for shard ${shard} of counter ${index}, which has none such`)
    }
    for (let i = 0; i < ids.length; i++) {
      const delta = loadDelta(deltas[i])
      this.#add(index, minute, shard, ids[i], negated ? -delta : delta)
      if (this.#counts.full) yield* this.#counts.spill()
      else if (i % STEP_SIZE === STEP_SIZE - 1) yield
    }
  }

  #add(index: number, minute: number, shard: number, id: PlainId, delta: Delta): void {
    this.#counts.add(`${index} ${minute} ${shard} ${id}`, storeDelta(delta))
  }

  #readPage(page: number, labels: CellReader, minute: number): void {
    const { words } = labels
    const count = words[COUNT]
    if (count < 0 || count > CELLS_PER_PAGE) throw new Corruption(`page ${page} of its arena claims ${count} cells`)
    const logged = this.#pages.get(page)
    const before = logged?.generation === words[GENERATION] ? logged.totals : undefined
    for (let cell = 0; cell < count; cell++) {
      const units = words[cell] - (before?.[cell] ?? 0)
      if (units === 0) continue
      const [id, delta] = orCorrupt('its arena', () => [labels.idOf(cell), labels.deltaOf(cell, units)] as const)
      if (!Number.isSafeInteger(delta)) throw new Corruption(`page ${page} of its arena holds ${delta}`)
      const { index, definition } = this.#counter(labels.counterOf(cell))
      this.#add(index, definition.retentionMs ? minute : 0, 0, id, delta)
      if (definition.windows) this.#add(index, definition.windows.length > 0 ? minute : 0, BOARD, id, delta)
    }
  }

  *#draftBatchesOf(payload: string, at: number, draft: Draft): Generator<void> {
    const [, ...entries] = parseFrame(payload, at)
    for (const entry of entries) {
      if (entry[0] !== 'batch' || this.#batches.get(nameOf(entry[1])) !== at) continue
      this.#batches.delete(nameOf(entry[1]))
      draft.openBatch({ ...entry[1], partition: entry[1].slot, parts: entry[2].map((part) => this.partOf(part)) })
      if (draft.full) yield
    }
  }

  #logCells([, page, generation, pairs]: EntryOf<'cells'>): void {
    let logged = this.#pages.get(page)
    if (logged?.generation !== generation)
      this.#pages.set(page, (logged = { generation, totals: new Int32Array(CELLS_PER_PAGE) }))
    for (let i = 0; i < pairs.length; i += 2) logged.totals[pairs[i]] = pairs[i + 1]
  }

  /** A log may repeat a definition. */
  #define(index: number, definition: Definition): void {
    if (!this.#counters.has(index)) this.#counters.set(index, parseCounter(definition, index, this.#space))
  }

  #counter(index: number): CounterKeys {
    const counter = this.#counters.get(index)
    if (!counter) throw new Corruption(`it counts for counter ${index}, which it does not define`)
    return counter
  }
}

function nameOf({ writer, slot, seq }: Pick<StoredNumbers, 'writer' | 'slot' | 'seq'>): string {
  return `${writer} ${slot} ${seq}`
}
