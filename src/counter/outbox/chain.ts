import type { Marker } from '../store.js'
import { type Action, type Batch, bytesOf, type Command, type Part } from './batch.js'

/** What `Chain.reconcile` found. */
export interface Repair {
  /** Acknowledged batches that the store forgot, and that are due again. */
  replayed: Batch[]
  /** The size of the counts that it forgot and nobody has. */
  lost: number
}

/** A stretch of all that a writer has counted. */
interface Hole {
  writer: string
  from: number
  to: number
}

const MAX_HOLES = 16

/**
 * One writer's numbered batches for one slot: the bookkeeping of exactly once, with no I/O.
 *
 * The store keeps a marker for the chain, and applies a batch only if the marker is at the batch's
 * predecessor. So a batch may be sent any number of times, in any order. "Only if the marker is behind"
 * would not do: a retry that is overtaken by its successor would be taken for a duplicate.
 */
export class Chain {
  /** Numbered and not yet acknowledged, in order. */
  readonly open: Batch[] = []
  /** Acknowledged lately, in order: a failover may forget them, and a read may be older than they are. */
  readonly kept: Batch[] = []
  /** Changes when the store turns out to have forgotten something, which voids the reads under way. */
  revision = 0
  readonly #writer: string
  readonly #slot: number
  #seq = 0
  /** What the next batch follows. */
  #tail = 0
  #counted = 0
  /** What has been reported lost, so that a second loss does not report it again. */
  #holes: Hole[] = []
  /** The last batch that is no longer kept. */
  #dropped = 0

  constructor(writer: string, slot: number) {
    this.#writer = writer
    this.#slot = slot
  }

  /** Whose marker matters now. Another writer's only while a dead process's batches are being finished. */
  get writer(): string {
    return this.open[0]?.writer ?? this.#writer
  }

  /** Where the store's marker is at least, unless it has forgotten something. */
  get acknowledged(): number {
    return this.open[0]?.after ?? this.#tail
  }

  append(parts: Part[], commands: Command[], since: number): Batch {
    const countedBefore = this.#counted
    const weight = weigh(parts, commands)
    this.#count(weight.counted)
    const numbers = {
      writer: this.#writer,
      slot: this.#slot,
      seq: ++this.#seq,
      after: this.#tail,
      countedBefore,
      counted: this.#counted,
    }
    const batch = batchOf(numbers, parts, commands, weight, since)
    this.#tail = batch.seq
    this.open.push(batch)
    return batch
  }

  /**
   * The store has applied a command. If it might have said no, the amount counts only from now. So the marker of
   * its own batch lacks it, and a loss that starts right after that batch is overstated by it.
   */
  credit(action: Action): void {
    if (action.kind === 'once' || (action.kind === 'incr' && action.bounds)) this.#count(Math.abs(action.by))
  }

  /** Takes over a batch that a dead process had numbered. They come in order, and before any of this chain's own. */
  resume(numbers: Numbers, parts: Part[]): Batch {
    const batch = batchOf(numbers, parts, [], weigh(parts, []), performance.now())
    this.open.push(batch)
    return batch
  }

  /** Moves the first open batch to those kept, if the store has it. */
  advance(): Batch | undefined {
    if (!this.open[0]?.applied) return undefined
    this.kept.push(this.open[0])
    return this.open.shift()
  }

  /** Forgets a kept batch, and with it those before. */
  drop(batch: Batch): void {
    this.kept.splice(0, this.kept.indexOf(batch) + 1)
    if (batch.writer === this.#writer) this.#dropped = Math.max(this.#dropped, batch.seq)
  }

  /** The batches that a value read with this marker does not include. Undefined if that can no longer be told. */
  beyond(seq: number): Batch[] | undefined {
    if (seq < this.#dropped && seq < this.acknowledged) return undefined
    let first = this.kept.length
    while (first > 0 && this.kept[first - 1].seq > seq) first--
    return [...this.kept.slice(first), ...this.open.filter((batch) => batch.seq > seq)]
  }

  /**
   * Lines the chain up with a marker read while no send was under way.
   *
   * A marker that is behind has lost batches, and those still kept are due again. One that is missing may
   * be an operator's FLUSHALL, which must stay flushed. So then they are due only if this is `anotherServer`
   * than had them, and the chain can be rebuilt from its start.
   */
  reconcile(marker: Marker, anotherServer: boolean): Repair | undefined {
    const { writer, acknowledged } = this
    for (const batch of this.open) batch.applied = false
    if (marker.seq === acknowledged || marker.seq >= (this.open[0]?.seq ?? Infinity)) return undefined

    const firstForgotten = this.kept.findIndex((batch) => batch.writer === writer && batch.seq > marker.seq)
    const forgotten = firstForgotten < 0 ? [] : this.kept.splice(firstForgotten)
    const replayed = marker.seq > 0 || (anotherServer && forgotten[0]?.after === 0) ? forgotten : []
    for (const batch of replayed) batch.applied = false
    this.open.unshift(...replayed)

    const [first] = this.open
    const hole = { writer, from: marker.counted, to: first?.countedBefore ?? this.#counted }
    const lost = first?.after === marker.seq ? 0 : this.#writeOff(hole)
    if (first) first.after = marker.seq
    else this.#tail = marker.seq
    this.#dropped = Math.min(this.#dropped, marker.seq)
    this.revision++
    return { replayed, lost }
  }

  #count(size: number): void {
    this.#counted = Math.min(this.#counted + size, Number.MAX_SAFE_INTEGER)
  }

  /** Returns how much of the hole is new. */
  #writeOff(hole: Hole): number {
    if (hole.to <= hole.from) return 0
    const within = ({ writer, from, to }: Hole): boolean => writer === hole.writer && from >= hole.from && to <= hole.to
    const known = this.#holes.filter(within).reduce((size, { from, to }) => size + to - from, 0)
    this.#holes = [...this.#holes.filter((other) => !within(other)), hole].slice(-MAX_HOLES)
    return hole.to - hole.from - known
  }
}

/** Where a batch stands in its chain. */
export type Numbers = Pick<Batch, 'writer' | 'slot' | 'seq' | 'after' | 'countedBefore' | 'counted'>

function weigh(parts: Part[], commands: Command[]): { size: number; bytes: number; counted: number } {
  let [size, bytes, counted] = [commands.length, 0, 0]
  for (const { ids, deltas, shard } of parts) {
    size += ids.length
    for (let i = 0; i < ids.length; i++) {
      bytes += bytesOf(ids[i])
      if (shard >= 0) counted += Math.abs(Number(deltas[i]))
    }
  }
  for (const { action } of commands) if (action.kind === 'incr' && !action.bounds) counted += Math.abs(action.by)
  return { size, bytes, counted }
}

function batchOf(
  { writer, slot, seq, after, countedBefore, counted }: Numbers,
  parts: Part[],
  commands: Command[],
  { size, bytes }: Pick<Batch, 'size' | 'bytes'>,
  since: number,
): Batch {
  return {
    writer,
    slot,
    seq,
    after,
    countedBefore,
    counted,
    parts,
    commands,
    size,
    bytes,
    since,
    doubts: 0,
    applied: false,
    appliedAt: undefined,
  }
}
