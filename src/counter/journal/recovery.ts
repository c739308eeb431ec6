import { CounterKeys } from '../keys.js'
import type { Part } from '../outbox/batch.js'
import { Definitions } from '../stripes/definitions.js'
import { Labels } from '../stripes/labels.js'
import {
  CELLS_PER_PAGE,
  COUNT,
  GENERATION,
  HEADER_BYTES,
  INCOMPLETE,
  MINUTE,
  PAGE_BYTES,
  pageStart,
} from '../stripes/layout.js'
import { type Entry, type Frame, type Header, loadDelta, type StoredPart } from './entries.js'
import { Corruption, unframe } from './frames.js'
import type { Subject } from './snapshot.js'

type EntryOf<Kind extends Entry[0]> = Extract<Entry, [Kind, ...unknown[]]>

/** What the log last said of one page. */
interface PageTotals {
  generation: number
  totals: Int32Array
}

/**
 * Rebuilds a dead process's outbox from its journal. If reading throws, the outbox must be thrown away unsent.
 *
 * What is pending is all the counts, less those that went into batches, plus whatever the cells in the
 * arena hold beyond their last logged totals. Batches not yet acknowledged go out again as they were.
 */
export class Recovery {
  header: Header = { epoch: 0, cluster: false, arena: true }
  /** When the log was last written, if there is one. */
  writtenAtMs: number | undefined
  readonly #subject: Subject
  readonly #counters = new Map<number, CounterKeys>()
  readonly #batches = new Map<string, EntryOf<'batch'>>()
  readonly #events = new Map<string, EntryOf<'event'>>()
  readonly #pages = new Map<number, PageTotals>()
  #ready = false

  constructor(subject: Subject) {
    this.#subject = subject
  }

  /** Whether it has found nothing to send. */
  get empty(): boolean {
    const pending = [...this.#subject.outbox.lanes.values()].flatMap((lane) => [...lane.pending()])
    const someLeft = pending.some(({ counts }) => [...counts.values()].some((delta) => delta !== 0))
    return !someLeft && this.#batches.size + this.#events.size === 0
  }

  /** `intact`: the machine has stayed up, so all that was written is there, synced or not. */
  *readLog(log: Buffer, intact: boolean): Generator<void> {
    for (const payload of unframe(log)) {
      const [writtenAtMs, ...entries] = JSON.parse(payload.toString()) as Frame
      this.writtenAtMs = writtenAtMs
      for (const entry of entries) this.#take(entry)
      yield
    }
    // Only the first log takes its name before it is synced, and a power cut leaves nothing of that one.
    if (!this.#ready && (intact || log.some((byte) => byte !== 0))) throw new Corruption('its snapshot is incomplete')
  }

  *readArena(file: Buffer): Generator<void> {
    if (!this.header.arena || file.length < HEADER_BYTES) return
    const arena = new Labels(
      file.buffer.slice(file.byteOffset, file.byteOffset + file.length - (file.length % PAGE_BYTES)),
    )
    const { words } = arena
    if (words[INCOMPLETE] !== 0) return
    new Definitions(arena).all().forEach((definition, index) => {
      if (!this.#counters.has(index)) this.#take(['counter', index, definition])
    })
    for (let page = 0; pageStart(page) < words.length; page++) {
      const start = pageStart(page)
      const count = words[start + COUNT]
      if (count < 0 || count > CELLS_PER_PAGE) throw new Corruption(`page ${page} of its arena claims ${count} cells`)
      const logged = this.#pages.get(page)
      const before = logged?.generation === words[start + GENERATION] ? logged.totals : undefined
      for (let i = 0; i < count; i++) {
        const [cell, units] = [start + i, words[start + i] - (before?.[i] ?? 0)]
        if (units === 0) continue
        const delta = arena.deltaOf(cell, units)
        if (!Number.isSafeInteger(delta)) throw new Corruption(`page ${page} of its arena holds ${delta}`)
        this.#subject.outbox.count(this.#counter(arena.counterOf(cell)), arena.idOf(cell), words[MINUTE], delta)
      }
      yield
    }
  }

  /** Hands over the batches and events. The outbox starts sending them in this tick, so it needs its recorder by then. */
  finish(): void {
    const { outbox, commands } = this.#subject
    for (const [, numbers, parts] of this.#batches.values())
      outbox.resume(
        numbers,
        parts.map((part) => this.#load(part)),
      )
    for (const [, index, fingerprint, id, minute, by] of this.#events.values()) {
      commands.resume({ counter: this.#counter(index), id, minute, by, fingerprint })
    }
  }

  #take(entry: Entry): void {
    const { space } = this.#subject.depot
    switch (entry[0]) {
      case 'header':
        if (entry[1].cluster !== space.cluster) throw new Corruption('it was written for another kind of store')
        return void (this.header = entry[1])
      case 'counter':
        return void this.#counters.set(entry[1], new CounterKeys(entry[2], entry[1], space))
      case 'counts':
        return this.#add(entry[1], false)
      case 'cells':
        return this.#logCells(entry)
      case 'batch':
        for (const part of entry[2]) this.#add(part, true)
        return void this.#batches.set(`${entry[1].writer} ${entry[1].slot} ${entry[1].seq}`, entry)
      case 'acknowledged':
        return void this.#batches.delete(entry.slice(1).join(' '))
      case 'event':
        return void this.#events.set(`${this.#counter(entry[1]).index} ${entry[2]}`, entry)
      case 'released':
        return void this.#events.delete(`${entry[1]} ${entry[2]}`)
      case 'ready':
        return void (this.#ready = true)
      default:
        throw new Corruption('it has an entry of an unknown kind')
    }
  }

  #add([index, minute, shard, ids, deltas]: StoredPart, negated: boolean): void {
    const counter = this.#counter(index)
    for (let i = 0; i < ids.length; i++) {
      const delta = loadDelta(deltas[i])
      this.#subject.outbox.add(counter, minute, shard, ids[i], negated ? -delta : delta)
    }
  }

  #logCells([, page, generation, pairs]: EntryOf<'cells'>): void {
    let logged = this.#pages.get(page)
    if (logged?.generation !== generation)
      this.#pages.set(page, (logged = { generation, totals: new Int32Array(CELLS_PER_PAGE) }))
    for (let i = 0; i < pairs.length; i += 2) logged.totals[pairs[i]] = pairs[i + 1]
  }

  #load([index, minute, shard, ids, deltas]: StoredPart): Part {
    return { counter: this.#counter(index), minute, shard, ids, deltas: deltas.map(loadDelta) }
  }

  #counter(index: number): CounterKeys {
    const counter = this.#counters.get(index)
    if (!counter) throw new Corruption(`it counts for counter ${index}, which it does not define`)
    return counter
  }
}
