import type { CacheStats } from '../cache/protocol.js'
import type { LockStats } from '../lock/stats.js'

/** A snapshot of the whole process, all threads together. */
export interface Stats {
  /** Whether every primary of the store is connected. */
  connected: boolean
  /** Threads that use the engine, the creating one included. */
  threads: number
  cache: CacheStats
  locks: LockStats
}
