import type { Clock } from '../../base/clock.js'
import type { RedisContext } from '../../redis/client.js'
import type { Thread } from '../shared/contract.js'

/** What a feature's service and its store are given. */
export interface ServiceContext extends Pick<RedisContext, 'onRedisChange'> {
  clock: Clock
  /** Goes before every key that hotlane names. */
  prefix: string
  /** How long a call waits for a store that does not answer. */
  timeoutMs: number
  /** Raises the engine's `error` event, as a bug unless it is a HotlaneError. Repeats are thinned out. */
  report: (error: unknown) => void
}

/** A feature's half on the service thread. */
export interface Service {
  readonly calls: object
  /** For a feature with a store of its own. A rejection becomes that of `engine.ready()`. */
  ready?(): Promise<void>
  /** A thread has died or detached. Its seat is reused once this returns. */
  threadGone?(thread: Thread): void
  /** A thread has called `Control.wake`. */
  wake?(): void
  /**
   * The process is ending, and its creating thread is blocked until this settles or `timeoutMs` is up.
   * Other threads still run, and unless `final` the process may live on. A rejection is printed.
   */
  exit?(timeoutMs: number, final: boolean): Promise<void>
  /** Settles every open call. A rejection becomes that of `engine.close()`. */
  close(): Promise<void>
}
