import type { Thread } from '../../runtime/shared/contract.js'

export interface HotKey {
  kind: 'counter' | 'meter' | 'cache' | 'limiter'
  name: string
  /** For a meter, the parts of a row's key and then its period, as a JSON array. */
  id: string
  /** Reads of a cache key, the amount by which a counter's id changed, adds to a meter's row, or the units that a limiter's id was asked for. */
  perSecond: number
}

export const KINDS: readonly HotKey['kind'][] = ['counter', 'cache', 'limiter', 'meter']
export const MAX_HOT_KEYS = 1000

export function byRate(a: { perSecond: number }, b: { perSecond: number }): number {
  return b.perSecond - a.perSecond
}

/**
 * Each name's busiest key, then each name's second, and so on. Names count in units of their own, so by rate alone
 * a counter of cents or bytes would bury every counter of requests.
 */
export function inTurns(keys: readonly HotKey[]): HotKey[] {
  const taken = new Map<string, number>()
  const turns: HotKey[][] = []
  for (const key of keys.toSorted(byRate)) {
    const name = `${key.kind} ${key.name}`
    const turn = taken.get(name) ?? 0
    taken.set(name, turn + 1)
    ;(turns[turn] ??= []).push(key)
  }
  return turns.flat()
}

export interface HotCalls {
  top(thread: Thread, limit: number, fleet: boolean): Promise<HotKey[]>
}
