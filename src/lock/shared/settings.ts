import { invalid } from '../../base/check.js'
import type { HotlaneError } from '../../base/errors.js'

/** The engine's `locks` option, checked, apart from its nodes. */
export interface LockSettings {
  readonly driftFactor: number
  readonly nodeTimeoutMs: number
  readonly restartGuardMs: number
}

export function sameServer(first: number, second: number, name: string): HotlaneError {
  return invalid(
    'locks.nodes',
    `nodes ${first} and ${second} are the same server, ${name}, which would vote twice; list independent servers`,
  )
}
