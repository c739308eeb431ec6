// What the lock logic asks of a store. lua/vote.lua and table.ts give the same answers to the same requests.

/** A place in a queue lapses this long after its waiter last asked, so a dead waiter delays the others only once. */
export const PRESENCE_MS = 500

/**
 * Nodes of a quorum round their clocks down to this before they count from them. They then mostly
 * return the same fencing token, which saves the round trip that writes it back.
 */
export const FENCE_TICK_US = 10_000

/** How a contender stands in the queues of its keys. */
export interface Place {
  /** `process:number`. The first part names the channel on which it is woken. */
  readonly id: string
  /** The lowest goes first, then the lowest id. 0 does not queue, and yields to all who do. */
  readonly ticket: number
  /** Whether it also queues for those of its keys that are free. */
  readonly insists: boolean
}

/** `value` is random, and new for each attempt. */
export type Request = { readonly keys: readonly string[]; readonly value: string } & Operation

type Operation =
  /** Takes all the keys and answers with a fencing token, or takes none and queues. */
  | { readonly op: 'grant'; readonly ttlMs: number; readonly place: Place }
  /** Raises the node's counter to `fence`, and says whether the keys are still held. */
  | { readonly op: 'confirm'; readonly fence: number }
  /** Lengthens the keys' lifetime, and says whether they were held. `retake` sets them again if they are free. */
  | { readonly op: 'extend'; readonly ttlMs: number; readonly retake: boolean }
  /** Frees the keys, says whether they were held, and wakes the next waiter. `leave` gives up the place too. */
  | { readonly op: 'release'; readonly id: string; readonly leave: boolean }

/**
 * A number is yes; for a grant it is the fencing token. Text is no; for a grant it tells one obstacle
 * from another. An Error is no vote, and the request may or may not have been applied.
 */
export type Vote = number | string | Error

/** No vote, because of a fault in hotlane and not in the node. */
export class Bug extends Error {
  declare readonly cause: Error
}

/** One voter: a server, a whole Cluster, or the embedded store. */
export interface LockNode {
  /** Why a request about these keys would get no vote now, if that is known. */
  obstacle(keys: readonly string[]): Error | undefined
  /** Calls `answer` once, in a later tick. A release is delivered even if the node has to come back first. */
  send(request: Request, answer: (vote: Vote) => void): void
}

/** What a key holds, where that may be data and no lock. */
export interface Occupant {
  readonly key: string
  readonly kind: 'integer' | 'expiring integer' | 'another type'
}

export const INTEGER = /^-?\d+$/

export interface LockStore {
  readonly nodes: readonly LockNode[]
  /** How many of the nodes can vote. */
  readonly voters: number
  /** Whether a node that answers still has requests to answer. */
  readonly busy: boolean
  /** Connects if need be. Resolves once asking is worthwhile, which includes knowing that the nodes are down. */
  open(): Promise<void>
  /** Throws if the nodes are unfit for locks, or these keys cannot be taken together. */
  check(keys: readonly string[]): void
  /** Those of the keys that hold a number or another type, on so many nodes that no majority is left. Never rejects. */
  occupants(keys: readonly string[]): Promise<Occupant[]>
  /** Starts passing on wake-ups. Cheap to repeat. */
  listen(): void
  close(): void
}
