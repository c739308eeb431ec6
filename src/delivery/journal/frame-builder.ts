import type { Clock } from '../../base/clock.js'
import type { PlainId } from '../../base/count.js'
import type { Count } from '../../base/tally.js'
import { type CounterInfo, groupKey, type Numbers, type Part } from '../batch.js'
import type { Event } from '../events.js'
import { type Entry, type Frame, storePart } from './entries.js'
import { frame } from './frames.js'

type NumberedParts = Numbers & { parts: Part[] }

/** The size at which a snapshot starts a new frame, so that each is made and read in about a millisecond. */
const FULL_SIZE = 2000

/** The entries of a log's next frame. */
export class FrameBuilder {
  /** Counts, cells and events in it. */
  size = 0
  /** The definitions that this log has. */
  readonly #defined = new Set<object>()
  readonly #parts = new Map<number, Part>()
  #entries: Entry[] = []

  get empty(): boolean {
    return this.#entries.length + this.#parts.size === 0
  }

  get full(): boolean {
    return this.size >= FULL_SIZE
  }

  add(entry: Entry): void {
    this.#entries.push(entry)
    if (entry[0] === 'cells') this.size += entry[3].length / 2
  }

  count(counter: CounterInfo, minute: number, shard: number, id: PlainId, delta: Count): void {
    const key = groupKey(counter, minute, shard)
    let part = this.#parts.get(key)
    if (!part) this.#parts.set(key, (part = { counter: this.#define(counter), minute, shard, ids: [], deltas: [] }))
    part.ids.push(id)
    part.deltas.push(delta)
    this.size++
  }

  batch({
    writer,
    partition: slot,
    seq,
    incarnation,
    serverId,
    after,
    countedBefore,
    counted,
    parts,
  }: NumberedParts): void {
    for (const { counter } of parts) this.#define(counter)
    const numbers = { writer, slot, seq, incarnation, serverId, after, countedBefore, counted }
    this.add(['batch', numbers, parts.map(storePart)])
  }

  /** For a snapshot. A batch's entry takes its counts out of those pending, so they are put in too. */
  openBatch(batch: NumberedParts): void {
    for (const { counter, minute, shard, ids, deltas } of batch.parts) {
      ids.forEach((id, i) => this.count(counter, minute, shard, id, deltas[i]))
    }
    this.batch(batch)
  }

  event({ counter, fingerprint, id, minute, by, tally }: Event): void {
    this.add(['event', this.#define(counter).index, fingerprint, id, minute, tally ?? by])
    this.size++
  }

  /** Returns the frame, and starts the next. */
  finish(clock: Clock): Buffer {
    const counts = Array.from(this.#parts.values(), (part): Entry => ['counts', storePart(part)])
    const payload: Frame = [clock.date(), ...this.#entries, ...counts]
    this.#entries = []
    this.#parts.clear()
    this.size = 0
    return frame(JSON.stringify(payload))
  }

  #define(counter: CounterInfo): CounterInfo {
    if (!this.#defined.has(counter.definition)) this.add(['counter', counter.index, counter.definition])
    this.#defined.add(counter.definition)
    return counter
  }
}
