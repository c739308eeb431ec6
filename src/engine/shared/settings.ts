import type { MessagePort } from 'node:worker_threads'
import type { LockSettings } from '../../lock/shared/settings.js'
import type { Target } from '../../redis/shared/target.js'
import type { Target as SqlTarget } from '../../sql/shared/target.js'
import type { HandleData } from './handle.js'
import type { NetworkDefaults } from './network-defaults.js'

/** Checked options. They may hold passwords, so they are kept out of the handle. */
export interface Settings {
  /** Undefined for the embedded store. */
  redis: Target | undefined
  sql: SqlTarget | undefined
  prefix: string
  core: 'auto' | 'native' | 'ts'
  flushIntervalMs: number
  journalDir: string | undefined
  /** The option, or the share of the service thread's heap if that is less. */
  maxPendingBytes: number
  /** What the service thread can keep. */
  heapBytes: number
  timeoutMs: number
  /** Undefined when the hook is off. */
  shutdownMs: number | undefined
  shareHotKeys: boolean
  evictable: boolean
  /** `nodes` is undefined for the engine's store. */
  locks: LockSettings & { nodes: Target[] | undefined }
}

/** What the service thread starts with. */
export interface ServiceData {
  settings: Settings
  shared: HandleData
  port: MessagePort
  network: NetworkDefaults
}
