import { join } from 'node:path'
import { type PlainId, plainId } from '../../base/count.js'
import { isMeter, isRowOf } from '../../base/meter-rows.js'
import { type Count, merge, negate, type Tally } from '../../base/tally.js'
import { BOARD, type CounterInfo, groupsOf, HISTORY, type Part } from '../batch.js'
import type { Event } from '../events.js'
import type { Bytes } from '../shared/disk.js'
import type { ArenaReader, DrainedPage, JournalContext, JournalSource } from './context.js'
import {
  type Entry,
  type EntryOf,
  type Frame,
  type Header,
  loadDelta,
  PAGE_CELLS,
  storeDelta,
  type StoredPart,
} from './entries.js'
import type { FrameBuilder } from './frame-builder.js'
import { Corruption, isZeroFrom, unframe } from './frames.js'
import { Merger } from './merger.js'
import { orCorrupt, parseFrame } from './parse.js'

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
 * The methods that fill a builder take a step whenever it is full, and their caller then empties it.
 */
export class Recovery implements ArenaReader {
  header: Header = { epoch: 0, cluster: false, arena: true }
  /** When the log was last written, by its writer's clock. */
  writtenAtMs: number | undefined
  /** What its writer last knew of the store's clock. */
  storeMs: number | undefined
  /** Who has numbered batches in the log, and where they have sent or may yet. */
  readonly writers = new Set<string>()
  readonly partitions = new Set<number>()
  readonly #source: JournalSource
  readonly #counters = new Map<number, CounterInfo>()
  /** By 'counter minute shard id'. */
  readonly #counts: Merger<number | string>
  /** Entries as JSON, by 'counter fingerprint'. */
  readonly #events: Merger<string>
  /** By 'writer slot seq': for each open batch, the frame that last gave it. In that order they follow each other. */
  readonly #batches = new Map<string, number>()
  /** What the log last said of each page of the arena. */
  readonly #pages = new Map<number, DrainedPage>()
  #ready = false

  /** `scratch` is a folder for what does not fit in memory. It must be empty or absent. */
  constructor(context: JournalContext, scratch: string) {
    this.#source = context.source
    this.#counts = new Merger(context, join(scratch, 'counts'), (a, b) => storeDelta(merge(loadDelta(a), loadDelta(b))))
    this.#events = new Merger(context, join(scratch, 'events'), (_, later) => later)
  }

  /** `intact`: the machine has stayed up, so all that was written is there, synced or not. */
  *readLog(log: Bytes, intact: boolean): Generator<void> {
    for (const found of unframe(log)) {
      if (found) yield* this.#readFrame(parseFrame(found), found.at)
      yield
    }
    // Only the first log takes its name before it is synced, and a power cut leaves nothing of that one.
    if (!this.#ready && (intact || !(yield* isZeroFrom(log, 0)))) throw new Corruption('its snapshot is incomplete')
  }

  *readArena(file: Bytes): Generator<void> {
    if (!this.header.arena) return
    for (const _ of this.#source.readArena(file, this)) yield* this.#counts.full ? this.#counts.spill() : [undefined]
  }

  /** A log may repeat a definition, or give one to a counter that awaited it. */
  define(index: number, definition: object): void {
    const parse = (): CounterInfo => this.#source.parseCounter(definition, index)
    const known = this.#counters.get(index)
    if (!known || known.awaitsDefinition)
      this.#counters.set(index, orCorrupt(`the definition of counter ${index}`, parse))
  }

  drained(page: number, generation: number): DrainedPage | undefined {
    const logged = this.#pages.get(page)
    return logged?.generation === generation ? logged : undefined
  }

  count(index: number, minute: number, id: PlainId, delta: Count): void {
    for (const group of groupsOf(this.#counter(index), minute)) this.#add(index, group.minute, group.shard, id, delta)
  }

  /** `log` is the one that was read. */
  *copyBatches(log: Bytes, builder: FrameBuilder): Generator<void> {
    const frames = new Set(this.#batches.values())
    for (const found of frames.size > 0 ? unframe(log) : []) {
      const [, ...entries] = found && frames.has(found.at) ? parseFrame(found) : [0]
      for (const entry of entries) {
        if (entry[0] !== 'batch') continue
        const [, { writer, slot, seq }, parts] = entry
        if (this.#batches.get(`${writer} ${slot} ${seq}`) !== found!.at) continue
        this.#batches.delete(`${writer} ${slot} ${seq}`)
        builder.openBatch({ ...entry[1], partition: slot, parts: parts.map((part) => this.partOf(part)) })
        if (builder.full) yield
      }
      yield
    }
  }

  copyEvents(builder: FrameBuilder): Generator<void> {
    return this.#events.finish((_, entry) => {
      if (entry !== RELEASED) builder.event(this.eventOf(JSON.parse(entry) as EntryOf<'event'>))
      return builder.full
    })
  }

  copyCounts(
    builder: FrameBuilder,
    visit?: (counter: CounterInfo, shard: number, id: PlainId) => void,
  ): Generator<void> {
    // Neighbours mostly differ in their ids alone.
    let [head, group] = ['none', [0, 0, 0]]
    return this.#counts.finish((key, stored) => {
      const delta = loadDelta(stored)
      if (Number(delta) === 0) return false
      if (!key.startsWith(head)) {
        const words = key.split(' ', 3)
        ;[head, group] = [`${words.join(' ')} `, words.map(Number)]
      }
      const [counter, id] = [this.#counter(group[0]), plainId(key.slice(head.length))]
      builder.count(counter, group[1], group[2], id, delta)
      visit?.(counter, group[2], id)
      return builder.full
    })
  }

  partOf([index, minute, shard, ids, deltas]: StoredPart): Part {
    return { counter: this.#counter(index), minute, shard, ids, deltas: deltas.map(loadDelta) }
  }

  eventOf([, index, fingerprint, id, minute, by]: EntryOf<'event'>): Event {
    const event = { counter: this.#counter(index), id, minute, fingerprint }
    return typeof by === 'number' ? { ...event, by } : { ...event, by: 1, tally: by }
  }

  *#readFrame([writtenAtMs, ...entries]: Frame, at: number): Generator<void> {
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
        if (entry[1].cluster !== this.#source.cluster) throw new Corruption('it was written for another kind of store')
        return void (this.header = entry[1])
      case 'counter':
        return this.define(entry[1], entry[2])
      case 'counts':
        return
      case 'cells':
        return this.#logCells(entry)
      case 'batch': {
        const { writer, slot, seq, after } = entry[1]
        if (after >= seq) throw new Corruption(`its batch ${seq} follows ${after}`)
        this.writers.add(writer)
        this.partitions.add(slot)
        return void this.#batches.set(`${writer} ${slot} ${seq}`, at)
      }
      case 'acknowledged':
        return void this.#batches.delete(entry.slice(1).join(' '))
      case 'event':
        this.#check(entry[1], entry[3], loadDelta(entry[5]))
        return this.#events.add(`${this.#counter(entry[1]).index} ${entry[2]}`, JSON.stringify(entry))
      case 'released':
        return this.#events.add(`${entry[1]} ${entry[2]}`, RELEASED)
      case 'homes':
        return entry[1].forEach((partition) => this.partitions.add(partition))
      case 'clock':
        return void (this.storeMs = entry[1])
      case 'ready':
        return void (this.#ready = true)
    }
  }

  *#addPart([index, minute, shard, ids, deltas]: StoredPart, negated: boolean): Generator<void> {
    const counter = this.#counter(index)
    const lacksBoard = shard === BOARD && !counter.definition.windows
    if (shard >= counter.shards || lacksBoard || (shard === HISTORY && !counter.historyApart)) {
      throw new Corruption(`it counts for shard ${shard} of counter ${index}, which has none such`)
    }
    for (let i = 0; i < ids.length; i++) {
      const delta = loadDelta(deltas[i])
      this.#add(index, minute, shard, ids[i], negated ? negate(delta) : delta)
      if (this.#counts.full) yield* this.#counts.spill()
      else if (i % STEP_SIZE === STEP_SIZE - 1) yield
    }
  }

  #add(index: number, minute: number, shard: number, id: PlainId, delta: Count): void {
    if (delta !== 0) this.#check(index, id, delta)
    this.#counts.add(`${index} ${minute} ${shard} ${id}`, storeDelta(delta))
  }

  #check(index: number, id: PlainId, count: Count): void {
    const { sql } = this.#counter(index).definition
    const fits = isMeter(sql) ? typeof count === 'object' && isRowOf(sql, id, count) : typeof count !== 'object'
    if (!fits) throw new Corruption(`it has a count that counter ${index} cannot have`)
  }

  #logCells([, page, generation, pairs, rows = []]: EntryOf<'cells'>): void {
    const drained = this.drained(page, generation) ?? { generation, totals: new Int32Array(PAGE_CELLS), rows: [] }
    this.#pages.set(page, drained)
    for (let i = 0; i < pairs.length; i += 2) drained.totals[pairs[i]] = pairs[i + 1]
    for (const [place, row] of rows) drained.rows[place] = loadDelta(row) as Tally
  }

  #counter(index: number): CounterInfo {
    const counter = this.#counters.get(index)
    if (!counter) throw new Corruption(`it counts for counter ${index}, which it does not define`)
    return counter
  }
}
