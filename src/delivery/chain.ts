import { Deque } from '../base/deque.js'
import { invariant } from '../base/errors.js'
import { type Batch, BOARD, type Content, type Numbers, type Part } from './batch.js'
import type { Marker } from './destination.js'
import { bytesOf } from './shared/charges.js'

/** What `Chain.reconcile` found. */
export interface Repair {
  /** Acknowledged batches that the destination forgot, and that are due again. */
  replayed: Batch[]
  /** Batches that have left the chain, since the destination may or may not have them. */
  abandoned: Batch[]
  /** The size of the counts that the destination may lack, and that nobody will send. */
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
 * One writer's numbered batches for one partition: the bookkeeping of exactly once, with no I/O.
 *
 * The destination keeps a marker for the chain, and applies a batch only if the marker is at the batch's
 * predecessor. So a batch may be sent any number of times, in any order. "Only if the marker is behind"
 * would not do: a retry that is overtaken by its successor would be taken for a duplicate.
 */
export class Chain {
  /** Numbered and not yet acknowledged, in order. */
  readonly open = new Deque<Batch>()
  /** Acknowledged lately, in order: a failover may forget them, and a read may be older than they are. */
  readonly kept = new Deque<Batch>()
  /** Changes when the destination turns out to have forgotten something, which voids the reads under way. */
  revision = 0
  readonly #writer: string
  readonly #partition: number
  #incarnation: string | undefined
  #seq = 0
  /** What the next batch follows. */
  #tail = 0
  #counted = 0
  /** What has been reported lost, so that a second loss does not report it again. */
  #holes: Hole[] = []
  /** The last batch that is no longer kept. */
  #dropped = 0

  constructor(writer: string, partition: number) {
    this.#writer = writer
    this.#partition = partition
  }

  /** Whose marker matters now. Another writer's only while a dead process's batches are being finished. */
  get writer(): string {
    return this.open.at(0)?.writer ?? this.#writer
  }

  /** Where the destination's marker is at least, unless it has forgotten something. */
  get acknowledged(): number {
    return this.open.at(0)?.after ?? this.#tail
  }

  /** The size of all that it has numbered, less what was handed back. */
  get counted(): number {
    return this.#counted
  }

  /** False until the first `reconcile`, before which nothing may be numbered or sent. */
  get started(): boolean {
    return this.#incarnation !== undefined
  }

  append(content: Content, serverId?: string, era?: number): Batch {
    invariant(this.started, 'a chain numbers batches only once it has seen its marker')
    const countedBefore = this.#counted
    this.#counted = Math.min(this.#counted + sizeOf(content.parts), Number.MAX_SAFE_INTEGER)
    const numbers = {
      writer: this.#writer,
      partition: this.#partition,
      seq: ++this.#seq,
      incarnation: this.#incarnation,
      serverId,
      era,
      after: this.#tail,
      countedBefore,
      counted: this.#counted,
    }
    this.#tail = this.#seq
    this.open.push(batchOf(numbers, content, 0))
    return this.open.last!
  }

  /** Counts of this size have left an open batch unapplied. */
  debit(batch: Batch, size: number): void {
    batch.counted = Math.max(batch.counted - size, 0)
    for (const later of this.open) {
      if (later.writer !== batch.writer || later.seq <= batch.seq) continue
      later.countedBefore = Math.max(later.countedBefore - size, 0)
      later.counted = Math.max(later.counted - size, 0)
    }
    if (batch.writer === this.#writer) this.#counted = Math.max(this.#counted - size, 0)
  }

  /** Takes over a batch that a dead process had numbered. They come in order, and before any of this chain's own. */
  resume(numbers: Numbers, parts: Part[], since: number): Batch {
    const { last } = this.open
    invariant(last?.writer !== numbers.writer || last.seq < numbers.seq, "a dead writer's batches come in order")
    this.open.push(batchOf(numbers, { parts, since, heldSince: Infinity }, 1))
    return this.open.last!
  }

  /** Moves the first open batch to those kept. */
  advance(): void {
    const [batch, before] = [this.open.shift(), this.kept.last]
    invariant(batch, 'only an open batch is acknowledged')
    invariant(before?.writer !== batch.writer || before.seq < batch.seq, 'batches are acknowledged once, in order')
    this.kept.push(batch)
  }

  /** Forgets the oldest kept batch. */
  drop(batch: Batch): void {
    invariant(this.kept.shift() === batch, 'kept batches are dropped oldest first')
    if (batch.writer === this.#writer) this.#dropped = Math.max(this.#dropped, batch.seq)
  }

  /** The batches that a value read with this marker does not include. Undefined if that can no longer be told. */
  beyond(seq: number): Batch[] | undefined {
    if (seq < this.#dropped && seq < this.acknowledged) return undefined
    return this.#beyond(this.#writer, seq)
  }

  /** The batches of `writer` that its marker lacks. */
  lackedBy(marker: Marker): Batch[] {
    return this.#beyond(this.writer, marker.seq)
  }

  /**
   * The batches that the destination may have although the marker lacks them, since it is not the marker that they moved:
   * that was evicted or flushed with its incarnation, or may have been pruned once the chain was `idleTooLong`.
   */
  inDoubt(marker: Marker, idleTooLong: boolean): Batch[] {
    if (this.isAhead(marker)) return []
    const batches = this.lackedBy(marker)
    const isInDoubt = ({ doubts, incarnation }: Batch): boolean => {
      if (doubts === 0) return false
      if (incarnation === undefined) return marker.seq === 0 && batches[0].after > 0
      return incarnation !== marker.incarnation || (marker.seq === 0 && idleTooLong)
    }
    return batches.slice(0, batches.findLastIndex(isInDoubt) + 1)
  }

  /**
   * Lines the chain up with a marker read while no send was under way. The batches that it lacks are due again, but
   * for those up to `abandonThrough`: counting twice is worse than a loss that is reported.
   */
  reconcile(marker: Marker, abandonThrough: number): Repair | undefined {
    const { writer, acknowledged } = this
    const renewed = this.started && this.#incarnation !== marker.incarnation
    this.#incarnation = marker.incarnation
    if (this.isAhead(marker)) return undefined

    const due = this.#beyond(writer, marker.seq)
    const counted = writer === this.#writer ? this.#counted : (due.at(-1)?.counted ?? 0)
    const forgotten: Batch[] = []
    while (this.kept.last?.writer === writer && this.kept.last.seq > marker.seq) forgotten.push(this.kept.pop()!)
    for (const batch of forgotten) this.open.unshift(batch)
    const abandoned = due.filter(({ seq }) => seq <= abandonThrough)
    for (const batch of abandoned) invariant(this.open.shift() === batch, 'a chain is abandoned from its start')
    for (const batch of due) batch.incarnation = marker.incarnation
    if (marker.seq === acknowledged && abandoned.length === 0 && !renewed) return undefined

    const first = due.at(abandoned.length)
    const hole = { writer, from: marker.counted, to: first?.countedBefore ?? counted }
    const lost = first?.after === marker.seq ? 0 : this.#writeOff(hole)
    if (first) first.after = marker.seq
    else if (writer === this.#writer) this.#tail = marker.seq
    this.#dropped = Math.min(this.#dropped, marker.seq)
    this.revision++
    return { replayed: forgotten.filter(({ seq }) => seq > abandonThrough), abandoned, lost }
  }

  /** Whether the destination has the first open batch, and only its reply is missing. */
  isAhead(marker: Marker): boolean {
    return marker.seq >= (this.open.at(0)?.seq ?? Infinity)
  }

  #beyond(writer: string, seq: number): Batch[] {
    const isBeyond = (batch: Batch | undefined): boolean => batch?.writer === writer && batch.seq > seq
    const batches: Batch[] = []
    for (let at = this.kept.length - 1; isBeyond(this.kept.at(at)); at--) batches.push(this.kept.at(at)!)
    batches.reverse()
    for (const batch of this.open) if (isBeyond(batch)) batches.push(batch)
    return batches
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

/** The size of some counts, leaderboards aside. */
export function sizeOf(parts: Part[]): number {
  let size = 0
  for (const { deltas, shard } of parts)
    if (shard !== BOARD) for (const delta of deltas) size += Math.abs(Number(delta))
  return size
}

function batchOf(
  { writer, partition, seq, incarnation, serverId, era, after, countedBefore, counted }: Numbers,
  { parts, since, heldSince }: Content,
  doubts: number,
): Batch {
  let [keys, bytes] = [0, 0]
  for (const { counter, ids } of parts) {
    keys += ids.length
    for (const id of ids) bytes += bytesOf(id, counter)
  }
  return {
    writer,
    partition,
    seq,
    incarnation,
    serverId,
    era,
    after,
    countedBefore,
    counted,
    parts,
    since,
    heldSince,
    size: keys,
    bytes,
    doubts,
    acknowledgedAt: undefined,
  }
}
