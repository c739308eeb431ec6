import type { Clock } from '../../base/clock.js'
import type { HotlaneError } from '../../base/errors.js'
import type { Latencies } from '../../base/latencies.js'
import type { Control } from '../shared/control.js'
import type { DirectRedis } from './direct-redis.js'
import type { ServicePort } from './service-port.js'

/** What a feature's client is given. */
export interface ClientContext {
  clock: Clock
  port: ServicePort
  /** This thread's own connections. */
  direct: DirectRedis
  control: Control
  latencies: Latencies
  /** This thread's place among those attached: below `SEAT_COUNT`, and reused after it has gone. */
  seat: number
  /** Throws CLOSED once the engine has closed or this thread has detached. */
  assertOpen: () => void
  /** Raises the engine's `error` event. */
  report: (error: HotlaneError) => void
}

/** A feature's half on an application thread. */
export interface Client {
  /** The engine is closing, has died, or this thread is detaching. Called once. */
  close(): void
}
