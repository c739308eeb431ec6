import type { Thread } from '../../runtime/shared/contract.js'

export interface HotKey {
  kind: 'counter' | 'cache'
  name: string
  id: string
  /** Reads of a cache key, or the amount by which a counter's id changed. */
  perSecond: number
}

export interface HotCalls {
  top(thread: Thread, limit: number): Promise<HotKey[]>
}
