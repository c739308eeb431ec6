import type { HotlaneError } from '../../base/errors.js'
import type { RedisClient } from '../../redis/client.js'
import type { Control } from './control.js'
import type { Link } from '../app/service-port.js'
import type { Settings } from '../../engine/app/options.js'

/** What a feature's client is given, on an application thread. */
export interface ClientContext {
  link: Link
  control: Control
  /** This thread's place among those attached: below `SEAT_COUNT`, and reused after it has gone. */
  seat: number
  /** Throws CLOSED once the engine has closed or this thread has detached. */
  assertOpen: () => void
  /** Raises the engine's `error` event. */
  report: (error: HotlaneError) => void
}

/** A feature's client. */
export interface Client {
  /** The engine is closing, has died, or this thread is detaching. Called once. */
  close(): void
}

/** What a feature's service is given, on the service thread. */
export interface ServiceContext {
  settings: Settings
  /** Undefined for the embedded store. */
  redis: RedisClient | undefined
  /** Raises the engine's `error` event, as a bug unless it is a HotlaneError. Repeats are thinned out. */
  report: (error: unknown) => void
}

/** An application thread, as the service thread sees it. */
export interface Thread<Notice = never> {
  readonly seat: number
  /** True once it has died or detached. It writes no shared memory after that. */
  readonly gone: boolean
  /** Reaches the listener given to `Link.open`, when that thread next runs its event loop. */
  notify(feature: string, notice: Notice): void
}

/** What a client may call. Arguments and results are cloned; an error keeps its code, its message and the stack of its cause. */
export type Calls<C> = { [M in keyof C]: (thread: Thread<unknown>, ...args: never[]) => unknown }

/** A feature's service. */
export interface Service {
  readonly calls: object
  /** For a feature with a store of its own. A rejection becomes that of `engine.ready()`. */
  ready?(): Promise<void>
  /** A thread has died or detached. Its seat is reused once this returns. */
  threadGone?(thread: Thread): void
  /** A thread rang the bell in `Control`. */
  wake?(): void
  /**
   * The process is ending, and its creating thread is blocked until this settles or `timeoutMs` is up.
   * Other threads still run, and unless `final` the process may live on. A rejection is printed.
   */
  exit?(timeoutMs: number, final: boolean): Promise<void>
  /** Settles every open call. A rejection becomes that of `engine.close()`. */
  close(): Promise<void>
}
