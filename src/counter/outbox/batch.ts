import type { HotlaneError } from '../../errors.js'
import type { Delta, PlainId } from '../count.js'
import type { CounterKeys } from '../keys.js'

/** Stands in for a shard number: the counts are for the counter's leaderboards. */
export const BOARD = -1

/** Counts that differ only in their ids. */
export interface Group {
  readonly counter: CounterKeys
  /** The epoch minute they were made in; 0 where that does not matter. */
  readonly minute: number
  readonly shard: number
}

export interface Part extends Group {
  readonly ids: PlainId[]
  readonly deltas: Delta[]
}

export type Action =
  | { kind: 'incr'; by: number; bounds?: [min: number, max: number] }
  | { kind: 'once'; by: number; fingerprint: string }
  | { kind: 'put'; value: number; ifAbsent: boolean }
  | { kind: 'remove' }
  | { kind: 'declare' }
  /** Without a `score`, it takes the id off every board. */
  | { kind: 'rerank'; score?: number }

/** A write that somebody waits for. It travels in a batch, and so is applied at most once. */
export interface Command extends Group {
  readonly id: PlainId
  action: Action
  readonly slot: number
  /** On the clock of `performance.now()`, as is every `since` in the outbox. */
  readonly since: number
  /** The batch it is in, once it has left the queue. */
  batch: Batch | undefined
  /** Left out of every later send. Set only while no send can have applied it, or when it had no effect. */
  withdrawn: boolean
  /** Called once, when it is known what the store did. */
  readonly settle: (command: Command, answer: string | HotlaneError) => void
}

/** Its counts never change once it is numbered. */
export interface Batch {
  readonly writer: string
  readonly slot: number
  readonly seq: number
  /** The batch it follows. It changes only to step over batches that are lost for good. */
  after: number
  /** The size of all that the writer had counted in this slot before it, and with it. */
  readonly countedBefore: number
  readonly counted: number
  readonly parts: Part[]
  readonly commands: Command[]
  /** How many ids and commands it holds, and what the ids are charged. */
  readonly size: number
  readonly bytes: number
  /** When its oldest count arrived. */
  readonly since: number
  /** Sends that are under way, or ended without a reply. While there are none, it is certainly not applied. */
  doubts: number
  /** Whether the store has said that it has it. Cleared if the store forgets. */
  applied: boolean
  /** When the store last said so. */
  appliedAt: number | undefined
}

/** About what an id takes in a Map of pending counts. */
export function bytesOf(id: PlainId): number {
  return typeof id === 'number' ? 64 : 80 + id.length
}

/** Tells groups apart as a Map key. Small for the counters that have no time, which keeps their lookups quick. */
export function groupKey(counter: CounterKeys, minute: number, shard: number): number {
  return (minute * 4096 + counter.index) * 2048 + shard + 1
}
