import { parseDelta, type PlainId } from '../../base/count.js'
import { type Count, Tally } from '../../base/tally.js'
import type { Numbers, Part } from '../batch.js'

/** The format's limit on the cells of one page. */
export const PAGE_CELLS = 256

export interface Header {
  /** Rises each time the log starts afresh after a failed disk. */
  epoch: number
  /** The name under which its engine sends batches. Without it, that of the folder. */
  writer?: string
  cluster: boolean
  /** Whether the folder's arena file goes with this log. */
  arena: boolean
}

type StoredNumbers = Omit<Numbers, 'partition'> & { slot: number }

/** Deltas past 2^53 are text, and so are a meter's tallies. */
export type StoredPart = [counter: number, minute: number, shard: number, ids: PlainId[], deltas: (number | string)[]]

/** A frame holds a time and some entries, which take effect together. */
export type Entry =
  | ['header', Header]
  | [kind: 'counter', index: number, definition: object]
  /** Counts that became pending. */
  | ['counts', StoredPart]
  /** How much of some cells has been drained: pairs of a cell's place in its page and its total, and meters' rows whole. */
  | [kind: 'cells', page: number, generation: number, totals: number[], rows?: [place: number, row: string][]]
  /** Pending counts that were numbered. */
  | ['batch', StoredNumbers, StoredPart[]]
  | [kind: 'acknowledged', writer: string, slot: number, seq: number]
  /** A meter's is by a tally. */
  | [kind: 'event', counter: number, fingerprint: string, id: PlainId, minute: number, by: number | string]
  | [kind: 'released', counter: number, fingerprint: string]
  /** The store's clock had reached this before any open batch was last tried. */
  | [kind: 'clock', storeMs: number]
  /** On a Cluster: the partitions that its engine sends through from now on. */
  | [kind: 'homes', partitions: number[]]
  /** Ends the snapshot that a log begins with. */
  | ['ready']

export type EntryOf<Kind extends Entry[0]> = Extract<Entry, [Kind, ...unknown[]]>

export type Frame = [writtenAtMs: number, ...entries: Entry[]]

export function storePart({ counter, minute, shard, ids, deltas }: Part): StoredPart {
  const stored = deltas.some((delta) => typeof delta !== 'number') ? deltas.map(storeDelta) : (deltas as number[])
  return [counter.index, minute, shard, ids, stored]
}

export function storeDelta(delta: Count): number | string {
  return typeof delta === 'number' ? delta : delta.toString()
}

export function loadDelta(stored: number | string): Count {
  return typeof stored === 'number' ? stored : (parseDelta(stored) ?? Tally.parse(stored)!)
}
