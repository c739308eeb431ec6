import { hasCode, HotlaneError } from '../../base/errors.js'
import { MINUTE_MS } from '../../base/duration.js'
import type { Depot } from '../outbox.js'

/** A batch numbered 0 is behind every marker, so the store writes nothing, and answers with its time as ever. */
const PROBE = { writer: 'clock', incarnation: '', after: 0, seq: 0, counted: 0, operations: [] }
const PLAIN = { heard: false, awaited: false, cancel: false }

/** The time on the clock that prunes markers, to within a round trip and a second or two. */
export async function storeTime({ store, space }: Depot): Promise<number> {
  const startedAtMs = Date.now() - performance.now()
  const reply = await store.apply(0, { ...PROBE, ...PLAIN, keys: [space.markers(0)] }).catch((error: unknown) => {
    throw hasCode(error, 'OUTCOME_UNKNOWN') ? new HotlaneError('STORE_UNAVAILABLE', error.message) : error
  })
  if (reply?.skewMs === undefined) {
    throw new HotlaneError('STORE_REJECTED', "cannot tell a journal's age, since this user may not run TIME")
  }
  if (Math.abs(Date.now() - performance.now() - startedAtMs) > MINUTE_MS) {
    throw new HotlaneError('STORE_UNAVAILABLE', "this machine's clock jumped while it asked for the store's")
  }
  return Date.now() - reply.skewMs
}
