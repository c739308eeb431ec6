// What the cache needs of a store. A key names one entry. A scope names all entries with one tag, or with the
// empty tag a whole cache. Calls fail promptly while the store is away; only `write`, `retire` and a `patient`
// `keepGeneration` wait for it.
import type { Clock } from '../../base/clock.js'
import { HotlaneError } from '../../base/errors.js'

/** A source of text that no engine has used before: holders, versions and generations. */
export function tokenSource(clock: Clock): () => string {
  const stem = Buffer.from(clock.uniqueId(), 'hex').toString('base64url')
  let count = 0
  return () => stem + (count++).toString(36)
}

/** For a failure that the cache goes on without. The connection reports an outage; a refusal or a bug would go unseen. */
export function unlessOutage(report: (error: unknown) => void): (error: unknown) => void {
  return (error) => {
    if (!(error instanceof HotlaneError) || error.code === 'STORE_REJECTED') report(error)
  }
}

export interface Stored {
  /** Unique to one write. For a loaded value, the ticket of its load. */
  version: string
  ageMs: number
  /** The entry lies in a part of these, since a view of it would cost as much as reading it. */
  bytes: Buffer
  start: number
  end: number
}

export interface Written {
  version: string
  bytes: Buffer
  keepMs: number
}

export interface LeaseRequest {
  holder: string
  /** The version that the caller wants to replace, or ''. */
  seen: string
  /** The caller has nothing to serve, so a resting origin is no reason to refuse it. */
  urgent: boolean
  leaseMs: number
  /** How long the ticket must last. */
  keepMs: number
}

export interface LeaseReply {
  /** 'changed': there is an entry other than the one seen. 'resting': the last load failed not long ago. */
  state: 'granted' | 'busy' | 'resting' | 'changed'
  ticket: string
  /** Until the lease lapses, or the rest ends. */
  waitMs: number
  failures: number
}

/** News from a store. An engine does not hear its own `write` and `retire`. */
export interface StoreListener {
  written(key: string): void
  retired(scope: string): void
  /** A load that somebody waited for has ended. */
  settled(key: string): void
  /** News may have been missed. */
  doubt(): void
}

/** The part of a store that a hit needs. An application thread has only this. */
export interface EntrySource {
  /** With `copies`, the answer may come from one of that many hot copies. */
  read(key: string, copies: number): Promise<Stored | undefined>
  /** A scope's generation, or '' if it has none. */
  generation(scope: string): Promise<string>
}

export interface CacheStore extends EntrySource {
  /** Whether it has several nodes to keep hot copies on. */
  readonly makesCopies: boolean
  /** Called once, before the first use, so that an engine without a cache pays for none. */
  open(listener: StoreListener): void
  lease(key: string, request: LeaseRequest): Promise<LeaseReply>
  renew(key: string, holder: string, leaseMs: number): Promise<void>
  /** `restMs` is 0 unless the load failed. */
  release(key: string, holder: string, restMs: number): Promise<void>
  /** Stores a loaded value, whose version is its ticket. False if another write came first. */
  fill(key: string, entry: Written): Promise<boolean>
  /** Stores, or without an entry deletes. Either way no load that began earlier can store. */
  write(key: string, entry?: Written): Promise<void>
  /** Why a call for one of these keys or scopes would have to wait, if that is known. */
  outage(keys: readonly string[], scopes: readonly string[]): HotlaneError | undefined
  /** A scope's generation, which is `candidate` if it had none, kept for at least `keepMs`. */
  keepGeneration(scope: string, candidate: string, keepMs: number, patient: boolean): Promise<string>
  retire(scope: string): Promise<void>
  /** Resolves once the listener has heard of every earlier `retire` of these scopes. Rejects if that cannot be known. */
  catchUp(scopes: string[]): Promise<void>
  close(): void
}
