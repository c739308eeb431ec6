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
