// The rules that decide when a value is served, refreshed or retried. Time and randomness are arguments.

/** The ages at which an entry changes state. Both stale periods start when `freshMs` ends, as in RFC 5861. */
export interface Lifetime {
  freshMs: number
  staleWhileRevalidateMs: number
  staleIfErrorMs: number
  /** How long its loader took: XFetch's Δ. 0 for a value from `set`. */
  loadMs: number
}

/** Beyond this many Δβ before expiry, a request's chance to refresh is below 1 in 8 million. */
const XFETCH_HORIZON = 16
/** How long a lease outlives its last renewal, at least. */
export const LEASE_MS = 1000
const LEASE_MS_PER_KEY = 3
const FIRST_BACKOFF_MS = 250
const LONGEST_BACKOFF_MS = 10_000

/** `uniform` is in [0, 1), here and below. */
export function jittered(ttlMs: number, jitter: number, uniform: number): number {
  return Math.round(ttlMs * (1 + jitter * (2 * uniform - 1)))
}

/** The age after which nobody can use the entry. */
export function retentionMs(lifetime: Lifetime): number {
  return lifetime.freshMs + Math.max(lifetime.staleWhileRevalidateMs, lifetime.staleIfErrorMs)
}

export function isFresh(lifetime: Lifetime, ageMs: number): boolean {
  return ageMs < lifetime.freshMs
}

export function servesWhileLoading(lifetime: Lifetime, ageMs: number): boolean {
  return ageMs < lifetime.freshMs + lifetime.staleWhileRevalidateMs
}

export function servesOnError(lifetime: Lifetime, ageMs: number): boolean {
  return ageMs < lifetime.freshMs + lifetime.staleIfErrorMs
}

/**
 * The age before which no request refreshes early. Plain XFetch starts Δβ·ln(requests per Δ) before
 * expiry, which for a very hot key can exceed the ttl and reload it without pause. So the first half of
 * a lifetime is left alone, unless the second would be too short for two loads.
 */
export function earliestRefreshMs({ freshMs, loadMs }: Lifetime, beta: number): number {
  return freshMs - Math.min(XFETCH_HORIZON * loadMs * beta, Math.max(freshMs / 2, 2 * loadMs))
}

/** XFetch (Vattani, Chierichetti and Lowenstein, 2015): whether this request should refresh the entry. */
export function shouldRefresh(lifetime: Lifetime, ageMs: number, beta: number, uniform: number): boolean {
  if (ageMs < earliestRefreshMs(lifetime, beta)) return false
  return ageMs - lifetime.loadMs * beta * Math.log(1 - uniform) >= lifetime.freshMs
}

/**
 * How long a lease lasts while its process has `crowd` keys in hand. Its renewal and its value queue behind all of
 * theirs, so a fixed lease would lapse under a live holder. Half of `loadTimeoutMs` is left for whoever takes over.
 */
export function leaseMsFor(crowd: number, loadTimeoutMs: number): number {
  return Math.max(LEASE_MS, Math.min(LEASE_MS + crowd * LEASE_MS_PER_KEY, Math.floor(loadTimeoutMs / 2)))
}

/** How long an origin rests after this many failures in a row. */
export function restMsAfter(failures: number, uniform: number): number {
  return jittered(Math.min(FIRST_BACKOFF_MS * 2 ** (failures - 1), LONGEST_BACKOFF_MS), 0.2, uniform)
}
