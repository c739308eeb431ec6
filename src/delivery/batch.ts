import type { HotlaneError } from '../base/errors.js'
import type { Delta, PlainId } from '../base/count.js'
import type { CounterKeys } from '../counter/stores/keys.js'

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

/** Where a batch stands in its chain. */
export interface Numbers {
  readonly writer: string
  readonly slot: number
  readonly seq: number
  /** That of the markers which it is meant for. Missing in journals of format 1. */
  incarnation?: string
  /** The batch it follows. It changes only to step over batches that are lost for good. */
  after: number
  /** The size of all that the writer had counted in this slot before it, and with it. */
  countedBefore: number
  counted: number
}

/** What a batch is cut from. */
export interface Content {
  /** A count that is handed back leaves a 0 in its place, since the store names counts by their places. */
  readonly parts: Part[]
  readonly commands: Command[]
  /** No later than the arrival of anything in this batch or a later one, counts that are tried again aside. */
  since: number
  /** When the counts that it tries again first arrived; Infinity if it has none. */
  readonly heldSince: number
}

export interface Batch extends Numbers, Content {
  /** How many ids and commands it was cut with, how many of those are ids, and what they are charged. */
  readonly size: number
  readonly keys: number
  readonly bytes: number
  /** Sends that may have applied it: those under way, unanswered or successful. */
  doubts: number
  /** Set from the store's reply until the batches before it are acknowledged too. */
  outcome: Outcome | undefined
  /** When it was last acknowledged. An open batch that has this is being replayed. */
  acknowledgedAt: number | undefined
}

/** What one send of a batch says besides its content. */
export interface Attempt {
  /** The writer has taken back, for good, whatever the batch before it handed back. */
  heard: boolean
  /** A caller waits for this batch or a later one, so handing everything back serves better than a refusal. */
  awaited: boolean
  /** It is too large for the link. Unless it has been applied, all of it is to be handed back unsent. */
  cancel: boolean
}

/** What the store did with a batch. */
export interface Outcome {
  cancelled: boolean
  /** One for each command that is not withdrawn. An error if it was handed back. */
  answers: readonly (string | HotlaneError)[]
  /** Counts that the store did not apply, and may take later. */
  handedBack: readonly { part: number; from: number; to: number; reason: HotlaneError | undefined }[]
  /** Counts that it will never take. */
  dropped: readonly { size: number; reason: HotlaneError }[]
}

/** About what an id takes in a Map of pending counts. */
export function bytesOf(id: PlainId): number {
  return typeof id === 'number' ? 64 : 80 + id.length
}

/** Tells groups apart as a Map key. Small for the counters that have no time, which keeps their lookups quick. */
export function groupKey(counter: CounterKeys, minute: number, shard: number): number {
  return (minute * 4096 + counter.index) * 2048 + shard + 1
}
