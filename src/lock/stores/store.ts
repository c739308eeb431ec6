// What the lock logic asks of a store. lua/vote.lua and table.ts give the same answers to the same requests.

/** A place in a queue lapses this long after its waiter last asked, so a dead waiter delays the others only once. */
export const PRESENCE_MS = 500

/**
 * Nodes of a quorum round their clocks down to this before they count from them. They then mostly
 * return the same fencing token, which saves the round trip that writes it back.
 */
export const FENCE_TICK_US = 10_000

/** How a contender stands in the queues of its keys. */
export interface QueuePlace {
  /** `process:number`. The first part names the channel on which it is woken. */
  readonly id: string
  /** The lowest goes first, then the lowest id. 0 does not queue, and yields to all who do. */
  readonly ticket: number
  /** Whether it also queues for those of its keys that are free. */
  readonly insists: boolean
}

export const NO_PLACE: QueuePlace = { id: '', ticket: 0, insists: false }

/**
 * Something of hotlane's own that goes with a key, and lies in its slot: a permit, the queue for all permits, or
 * the success that `once` remembers. Permit 0 is the key itself.
 */
export type Part = number | 'permits' | 'done'

/** `value` belongs to one attempt alone. With a `part` there is one key, and the request is about that part of it. */
export type VoteRequest = {
  readonly keys: readonly string[]
  readonly part?: Part
  readonly value: string
} & VoteOperation

/** Of so many `permits`, those from `from` to before `to`. */
type PermitRange = { readonly permits: number; readonly from: number; readonly to: number; readonly place: QueuePlace }

type VoteOperation =
  /** Takes all the keys and answers with a fencing token, or takes none and queues. */
  | { readonly op: 'grant'; readonly ttlMs: number; readonly place: QueuePlace }
  /** Raises the node's counter to `fence`, and says whether the keys are still held. */
  | { readonly op: 'confirm'; readonly fence: number }
  /** Lengthens the keys' lifetime, and says whether they were held. `retake` sets them again if they are free. */
  | { readonly op: 'extend'; readonly ttlMs: number; readonly retake: boolean }
  /** Frees the keys, says whether they were held, and wakes the next waiter. `leave` gives up the place too. */
  | { readonly op: 'release'; readonly id: string; readonly leave: boolean }
  /**
   * Answers with a digit for each permit of the range, 1 if it is free; with none if somebody is ahead. A space
   * follows, and a holder's value, by preference one without `permitsMark`. It queues unless it sees a 1.
   */
  | ({ readonly op: 'survey' } & PermitRange)
  /**
   * Moves the place to its ticket, or with 0 out of the queue. Then it wakes the first waiter if a permit of the
   * range is free. Where only one is, its number follows the waiter's id and a space.
   */
  | ({ readonly op: 'pass' } & PermitRange)
  /** Stores a success. */
  | { readonly op: 'remember'; readonly ttlMs: number }
  /** Says whether one is stored. */
  | { readonly op: 'recall' }

/** Ends the value of each holder of a permit, so that callers who give different numbers find out. */
export function permitsMark(permits: number): string {
  return permits === 1 ? '' : `/${permits}`
}

export function lockValue(start: string, number: number, permits: number = 1): string {
  return start + String(number).padStart(17, '0') + permitsMark(permits)
}

/**
 * A number is yes; for a grant it is the fencing token. Text is no; for a grant it tells one obstacle
 * from another. An Error is no vote, and the request may or may not have been applied. Unless it is a
 * HotlaneError, it is a bug, and the node is not to blame.
 */
export type Vote = number | string | Error

/** What a key holds, where that may be data and no lock. */
export type DataKind = 'integer' | 'expiring integer' | 'another type'

/** One voter: a server, a whole Cluster, or the embedded store. */
export interface LockNode {
  /** Whether it can vote now. */
  readonly votes: boolean
  /** Whether it answers, and still has requests to answer. */
  readonly busy: boolean
  /** Why a request about these keys would get no vote now, if that is known. */
  obstacle(keys: readonly string[]): Error | undefined
  /** Calls `answer` once, in a later tick. A release is delivered even if the node has to come back first. */
  send(request: VoteRequest, answer: (vote: Vote) => void): void
  /** Undefined for a key that is free or holds text, and if the node does not say. Never rejects. */
  dataIn(key: string): Promise<DataKind | undefined>
}

export const INTEGER = /^-?\d+$/

export interface LockStore {
  readonly nodes: readonly LockNode[]
  /** Whether other threads can reach the nodes. */
  readonly remote?: boolean
  /** Connects; called once. Resolves once asking is worthwhile, which includes knowing that the nodes are down. */
  open(): Promise<void>
  /** Throws if the nodes are unfit for locks, or these keys cannot be taken together. */
  check(keys: readonly string[]): void
  /** Starts passing on the wake-ups of this process's places. Cheap to repeat. */
  listen(processId: string, wake: (message: string) => void): void
  close(): void
}
