import type { CacheMemory } from '../../cache/shared/protocol.js'
import type { CounterMemory } from '../../counter/shared/protocol.js'
import type { LimiterMemory } from '../../limiter/shared/protocol.js'

/** Names an engine to `attachEngine`. It survives structured cloning, so it fits in workerData or a task. */
export interface EngineHandle {
  readonly __brand: 'EngineHandle'
}

/** What a handle really is. It holds no credentials, so it is safe to log. */
export interface HandleData extends EngineHandle {
  /** Of the layouts in shared memory: another copy of hotlane may attach only if it agrees. */
  readonly version: number
  readonly id: string
  readonly core: 'native' | 'ts'
  readonly control: SharedArrayBuffer
  readonly memory: FeatureMemory
  /** Whether the engine has a Redis, and how many lock nodes. */
  readonly targets?: { redis: boolean; lockNodes: number }
  /** Set for a test engine, which has no service thread. */
  readonly inline?: true
}

/** Each feature's shared memory. It travels in the handle, to the service thread and to every attached thread. */
export interface FeatureMemory {
  cache: CacheMemory
  counter: CounterMemory
  limiter: LimiterMemory
  locks: SharedArrayBuffer
  latencies: SharedArrayBuffer
}
