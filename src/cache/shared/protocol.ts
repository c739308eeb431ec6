// What a cache's client and its service say to each other. Times are by `clock.now()`.
import { show } from '../../base/check.js'
import { HotlaneError } from '../../base/errors.js'
import type { Thread } from '../../runtime/shared/contract.js'
import type { Payload } from './entry.js'
import type { Lifetime } from './freshness.js'

/** How often a thread with a load shows that its event loop turns. */
export const HEARTBEAT_MS = 250
/** How long a thread serves a stale or ageing copy before it asks again. */
export const RECHECK_MS = 250

/** A cache's options and a call's, as far as the service needs them. Calls of one tick share one clone. */
export interface CacheParams {
  name: string
  beta: number
  /** 0 without a local layer. */
  localTtlMs: number
  hotCopies: number
  loadTimeoutMs: number
  waitForStore: boolean
  tags: readonly string[]
  /** The longest that the call's entry can be of use, unless its loader says otherwise. */
  retentionMs: number
}

export interface FetchHints {
  /** Only a fresh value is wanted, and nothing is to be loaded. */
  only?: boolean
  /** What the thread's own read has found, as in a `Lookup` that has nothing to serve. */
  known?: { seen?: string }
  /** The version that the thread has just read, and XFetch has picked for a refresh. */
  picked?: string
  /** The version of the thread's fresh copy, which XFetch has picked for a refresh. */
  refresh?: string
  /** A version that the thread could not decode. */
  unreadable?: string
  /** Answer `busy` rather than wait for another's load. */
  impatient?: boolean
  /** How many ids the caller asks for at once. */
  crowd?: number
  /** The request has been counted already. */
  again?: boolean
}

/** What a thread must know to keep a value. */
export interface Validity {
  lifetime: Lifetime
  storedAt: number
  usableUntil: number
  asOf: number
  stamps: number[]
}

/** What became of a write. */
export interface Receipt {
  version: string
  /** Undefined if the value is not to be kept. */
  validity: Validity | undefined
}

export interface Hit extends Receipt {
  payload: Payload
}

export interface FetchAnswer {
  /** What to return. */
  hit?: Hit
  /** The caller is to run its loader, in the background if it has something to return, and report under this number. */
  load?: number
  /** How much of its time the caller has spent waiting for others. */
  waitedMs?: number
  /** The load tries a failing origin again. Later callers are to get the stale value rather than wait for it. */
  retry?: boolean
  /** The store is away, so the copy that was to be refreshed stands. */
  offline?: true
  busy?: true
}

export type Served = 'localHits' | 'storeHits' | 'misses' | 'coalesced'

/** Figures of all caches and threads since the engine started. Other threads' hits arrive within half a second. */
export interface CacheStats {
  /** Reads answered from a thread's own layer. */
  localHits: number
  /** Reads answered from the store, without waiting for a load. */
  storeHits: number
  /** Reads that found nothing to return at once. */
  misses: number
  /** Reads that shared a request or a load which was already under way. */
  coalesced: number
  /** Times the store's stale value was handed to a thread. */
  staleHits: number
  /** Loads of one key that have begun; those among them that nobody waited for; and those that threw or timed out. */
  loads: number
  backgroundLoads: number
  loadFailures: number
  /** Loads under way now. */
  loading: number
  /** Reads that went on without the store. */
  offlineReads: number
}

export interface CacheCalls {
  fetch(thread: Thread, params: CacheParams, id: string, hints: FetchHints | undefined): Promise<FetchAnswer>
  /** The entry, if it may stand in for a failed load. */
  fallback(thread: Thread, params: CacheParams, id: string): Promise<Hit | undefined>
  /** `lateTags` are those that the loader has added to its call's. */
  finish(
    thread: Thread,
    load: number,
    payload: Payload,
    lifetime: Lifetime,
    lateTags: string[] | undefined,
  ): Promise<Receipt | undefined>
  fail(thread: Thread, load: number): void
  /** `deserted`: a caller in the thread has stopped waiting for a request that is still open. */
  heartbeat(thread: Thread, deserted: boolean): void
  set(
    thread: Thread,
    params: CacheParams,
    id: string,
    payload: Payload,
    lifetime: Lifetime,
  ): Promise<Receipt | undefined>
  delete(thread: Thread, params: CacheParams, id: string): Promise<unknown>
  /** The empty tag clears the cache. */
  retire(thread: Thread, params: CacheParams, tag: string): Promise<void>
  /** A cache was defined with `hotCopies`. */
  wantCopies(thread: Thread, name: string): void
  /** Reads that never reached the service. `ageMs` is that of the latest. */
  served(thread: Thread, how: Served, name: string, ids: string[], counts: number[], ageMs: number): void
}

export function loadTimeout({ name, loadTimeoutMs }: CacheParams, id: string): HotlaneError {
  const message = `cache ${show(name)}: ${show(id)} was not loaded within loadTimeout, ${loadTimeoutMs} ms`
  return new HotlaneError('LOAD_TIMEOUT', message)
}

/** The cache's part of an engine's handle. */
export interface CacheMemory {
  stamps: SharedArrayBuffer
  definitions: SharedArrayBuffer
}
