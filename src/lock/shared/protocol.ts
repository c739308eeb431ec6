// What a thread's LockClient and the LockService say to each other.
import type { Thread } from '../../runtime/shared/contract.js'
import type { LockSettings } from './settings.js'

/** How often the service thread looks for locks that their callers have voted for. */
export const LOOK_MS = 50

/** `renewForMs` is 0 without renewal. `scoped` says that `run` asks, whose work is known to go on until the release. */
export type LockCall = [
  id: number,
  keys: string[],
  ttlMs: number,
  waitMs: number,
  renewForMs: number,
  scoped: boolean,
  permits: number,
]

/** The lock's cell in `LockMemory`, its fencing token, and which permit it is. */
export type Acquired = [cell: number, fence: number, permit: number]

/** A lock, by the number that its thread gave it, was lost. The thread answers with `release`. */
export type LossNotice = [id: number, reason: string]

export interface LockCalls {
  /** Resolves to null if the lock stays taken, or if `release` comes first. */
  acquire(thread: Thread<LossNotice>, ...call: LockCall): Promise<Acquired | null>
  /** Resolves to false if the lock is lost. */
  extend(thread: Thread, id: number, ttlMs: number): Promise<boolean>
  /** Ends a wait or a hold. Resolves to true if the nodes showed that the lock had been lost. */
  release(thread: Thread, id: number): Promise<boolean>
  /** The thread is closing, but runs on. Resolves once these `run` calls have ended, or had their time to. */
  leave(thread: Thread, ids: number[]): Promise<void>
  /** Whether the work of `once` has succeeded for this key. It follows an `acquire`, as does `remember`. */
  recall(thread: Thread, key: string): Promise<boolean>
  remember(thread: Thread, key: string, ttlMs: number): Promise<void>
  /** What a thread needs to vote for itself, unless the store is embedded. It follows an `acquire`. */
  enrol(thread: Thread<LossNotice>): [settings: LockSettings, valueStart: string] | undefined
  /** The thread has made an entry while nobody was watching. */
  watch(thread: Thread): void
  /** From now on this entry's lock is extended and released here. */
  adopt(thread: Thread, entry: number): void
  /** A release did not get through on the thread's own connection. */
  free(thread: Thread, keys: readonly string[], value: string): void
}

/** The locks of the whole process. Totals count from the engine's start. */
export interface LockStats {
  /** Locks held now. */
  held: number
  /** Calls waiting for a lock now. */
  waiting: number
  /** Locks granted. */
  acquired: number
  /** Calls that ended in LOCK_BUSY, or in null from `tryAcquire`. */
  busy: number
  /** Calls for a lock that ended in NO_QUORUM. */
  noQuorum: number
  /** Locks that were lost or ran out before their release. */
  lost: number
  /** Renewals and extensions that succeeded. */
  extended: number
  /** Granted locks whose fencing token took a second round trip. */
  writeBacks: number
  /** Lock nodes. The engine's own store counts as one. */
  nodes: number
  /** Those that can vote now. The engine's own Redis is not connected for locks before the first one. */
  votingNodes: number
}
