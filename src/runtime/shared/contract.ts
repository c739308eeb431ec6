// What a feature's two halves, on application threads and on the service thread, may assume of each other.

/** An application thread, as the service thread sees it. */
export interface Thread<Notice = never> {
  readonly seat: number
  /** True once it has died or detached. It writes no shared memory after that. */
  readonly gone: boolean
  /** Reaches the listener given to `ServicePort.open`, when that thread next runs its event loop. */
  notify(feature: string, notice: Notice): void
}

/** What a client may call. Arguments and results are cloned; an error keeps its code, its message and the stack of its cause. */
export type Calls<C> = { [M in keyof C]: (thread: Thread<unknown>, ...args: never[]) => unknown }
