import type { Clock } from '../../base/clock.js'
import { HotlaneError } from '../../base/errors.js'
import type { Servers } from '../stores/store.js'

export type Steadily = <T>(read: (servers: string) => Promise<T>) => Promise<T>

const MAX_READS = 5
const POLL_MS = 20

/**
 * Repeats a read that a failover or a restart cut in two. Its parts would come from different servers, and the later ones
 * could lack counts that are about to be replayed.
 */
export function steadyReads(store: Servers, { clock, timeoutMs }: { clock: Clock; timeoutMs: number }): Steadily {
  const isKnown = (): boolean => store.servers() !== undefined
  return async (read) => {
    for (let reads = 0; reads < MAX_READS; reads++) {
      if (!isKnown()) await clock.until(isKnown, timeoutMs, POLL_MS)
      const servers = store.servers()
      if (servers === undefined) break
      const answer = await read(servers)
      if (store.servers() === servers) return answer
    }
    throw new HotlaneError('STORE_UNAVAILABLE', "the store's servers kept changing during a read")
  }
}
