import type { Thread } from '../../runtime/shared/contract.js'

export interface HotKey {
  kind: 'counter' | 'cache' | 'limiter'
  name: string
  id: string
  /** Reads of a cache key, the amount by which a counter's id changed, or the units that a limiter's id was asked for. */
  perSecond: number
}

export interface HotCalls {
  top(thread: Thread, limit: number): Promise<HotKey[]>
}
