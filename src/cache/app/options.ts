import { checkSignal } from '../../base/abort.js'
import { checkBoolean, checkInteger, checkNumber, checkOptions, checkText, invalid, show } from '../../base/check.js'
import { checkDuration, DAY_MS, type Duration, MINUTE_MS } from '../../base/duration.js'
import { MAX_ID_BYTES } from '../../base/id.js'
import type { Lifetime } from '../shared/freshness.js'
import type { CacheParams } from '../shared/protocol.js'
import type { Encoding } from './codec.js'
import { type CacheType, checkTypes } from './types.js'

export interface Freshness {
  /** Default '5m'. */
  ttl?: Duration
  /** The most by which each value's ttl is shortened, as a share of it. Default 0.1. */
  jitter?: number
  /** As in RFC 5861. Default 0 for both. */
  staleWhileRevalidate?: Duration
  staleIfError?: Duration
}

export interface CacheOptions<T> extends Freshness {
  /** XFetch eagerness; 0 turns early refresh off. Default 1. */
  beta?: number
  /**
   * Each thread's own layer. Default { ttl: '5s', maxEntries: 10_000 }. `maxBytes` bounds the encoded size of what
   * one thread keeps; the caches without it share a 32nd of that thread's heap limit.
   */
  local?: false | { ttl?: Duration; maxEntries?: number; maxBytes?: number }
  /** Short-lived copies of a key, on different Cluster nodes, for as long as it is hot. Default 0. */
  hotCopies?: number
  /** Bounds the loader, and so everyone waiting for it. Default '30s'. */
  loadTimeout?: Duration
  /**
   * false: a write rejects as soon as the store is known to be away, and not after the engine's `timeout`. The engine
   * still tries for that long to remove the old value. Default true.
   */
  waitForStore?: boolean
  /**
   * Classes that the default codec should keep, by a name that is stored with them: ObjectId, Decimal, entities.
   * Each read gets instances of its own. Defining the cache again replaces the functions, as a hot reload needs.
   */
  types?: Record<string, CacheType>
  /** false: nothing is frozen, and each read gets a copy of its own. Default true. */
  freeze?: boolean
  /** The default keeps Date, BigInt, Map, Set, URL and binary data, across Node versions. */
  codec?: { encode(value: T): Uint8Array | string; decode(bytes: Uint8Array): T }
}

export interface WriteOptions extends Freshness {
  tags?: string[]
}

export interface LoadContext {
  /** Aborts when `loadTimeout` is up or the engine closes. */
  signal: AbortSignal
  /** For a lifetime that depends on the value, such as a token's. */
  setFreshness(this: void, freshness: Freshness): void
  /** For tags that depend on the value. They join the call's own. A `deleteByTag` during the load still wins. */
  setTags(this: void, tags: string[]): void
}

/** `Freshness`, checked and complete. */
interface Policy {
  ttlMs: number
  jitter: number
  staleWhileRevalidateMs: number
  staleIfErrorMs: number
}

/** How one call reads and writes. */
export interface ResolvedOptions {
  params: CacheParams
  policy: Policy
}

export interface CacheDefinition<T> extends ResolvedOptions {
  maxEntries: number
  maxBytes: number | undefined
  encoding: Encoding<T>
}

const FRESHNESS_KEYS = ['ttl', 'jitter', 'staleWhileRevalidate', 'staleIfError'] as const
const CACHE_KEYS = [
  ...FRESHNESS_KEYS,
  'beta',
  'local',
  'hotCopies',
  'loadTimeout',
  'waitForStore',
  'types',
  'freeze',
  'codec',
] as const
export const WRITE_KEYS = [...FRESHNESS_KEYS, 'tags'] as const
export const READ_KEYS = [...WRITE_KEYS, 'signal'] as const

const DEFAULT_POLICY: Policy = { ttlMs: 5 * MINUTE_MS, jitter: 0.1, staleWhileRevalidateMs: 0, staleIfErrorMs: 0 }
const MAX_NAME_BYTES = 200
const MAX_TAGS = 64
const MAX_HOT_COPIES = 15
const MAX_LOCAL_ENTRIES = 10_000_000
const MAX_PERIODS = 256
const periods = new Map<Duration, number>()

export function checkDefinition<T>(name: string, options: CacheOptions<T> | undefined): CacheDefinition<T> {
  checkText('name', name, MAX_NAME_BYTES)
  const given = checkOptions('options', options, CACHE_KEYS)
  const {
    beta = 1,
    local,
    hotCopies = 0,
    loadTimeout = '30s',
    waitForStore = true,
    types,
    freeze = true,
    codec,
  } = given
  const layer = local === false ? undefined : checkOptions('local', local, ['ttl', 'maxEntries', 'maxBytes'])
  const { ttl = '5s', maxEntries = 10_000, maxBytes } = layer ?? {}
  if (codec !== undefined && (typeof codec?.encode !== 'function' || typeof codec.decode !== 'function')) {
    throw invalid('codec', `expected an object with encode and decode functions, got ${show(codec)}`)
  }
  if (codec && types) throw invalid('types', 'they are for the default codec, so leave out either types or codec')
  const encoding = { codec, types: checkTypes(types), freeze: checkBoolean('freeze', freeze) }
  const policy = amend(DEFAULT_POLICY, given, 1)
  const params: CacheParams = {
    name,
    beta: checkNumber('beta', beta, 0, 100),
    localTtlMs: layer ? checkDuration('local.ttl', ttl) : 0,
    hotCopies: checkInteger('hotCopies', hotCopies, 0, MAX_HOT_COPIES),
    loadTimeoutMs: checkDuration('loadTimeout', loadTimeout, 1, DAY_MS),
    waitForStore: checkBoolean('waitForStore', waitForStore),
    tags: [],
    retentionMs: longestMs(policy),
  }
  checkInteger('local.maxEntries', maxEntries, 1, MAX_LOCAL_ENTRIES)
  if (maxBytes !== undefined) checkInteger('local.maxBytes', maxBytes, 1, Number.MAX_SAFE_INTEGER)
  return { params, policy, encoding, maxEntries, maxBytes }
}

/** Codecs compare by their source, since an inline one is a new object on every call. Types may differ. */
export function sameDefinition<T>(a: CacheDefinition<T>, b: CacheDefinition<T>): boolean {
  const describe = ({ encoding: { codec, freeze }, ...rest }: CacheDefinition<T>): string =>
    JSON.stringify([rest, freeze, codec?.encode.toString(), codec?.decode.toString()])
  return describe(a) === describe(b)
}

/** A local hit with options pays for this, so it does without spreads and `Array.from` (bench/suites/cache.js). */
export function resolveOptions(
  base: ResolvedOptions,
  options: (WriteOptions & { signal?: AbortSignal }) | undefined,
  known: typeof WRITE_KEYS | typeof READ_KEYS,
): ResolvedOptions {
  if (options === undefined) return base
  const given = checkOptions('options', options, known)
  const { tags = [], signal } = given
  checkSignal(signal)
  const checked = checkTags('tags', tags)
  const policy = amend(base.policy, given, 1)
  const { name, beta, localTtlMs, hotCopies, loadTimeoutMs, waitForStore } = base.params
  const retentionMs = longestMs(policy)
  return {
    policy,
    params: { name, beta, localTtlMs, hotCopies, loadTimeoutMs, waitForStore, tags: checked, retentionMs },
  }
}

function checkTags(argument: string, tags: string[]): string[] {
  if (!Array.isArray(tags)) throw invalid(argument, `expected an array of text, got ${show(tags)}`)
  if (tags.length > MAX_TAGS) throw invalid(argument, `there are ${tags.length}; the limit is ${MAX_TAGS}`)
  const checked: string[] = []
  for (const tag of tags) checked.push(checkTag(argument, tag))
  return checked
}

/** Those of a loader's tags that its call does not have already. */
export function checkLoadedTags(params: CacheParams, tags: string[]): string[] {
  const late = [...new Set(checkTags('setTags', tags))].filter((tag) => !params.tags.includes(tag))
  checkTags('setTags', [...params.tags, ...late])
  return late
}

export function checkTag(argument: string, tag: unknown): string {
  return checkText(argument, tag, MAX_ID_BYTES)
}

/** A loader may say 0, for a value that is not to be cached. */
export function checkLoadedFreshness(policy: Policy, freshness: Freshness): Policy {
  return amend(policy, checkOptions('setFreshness', freshness, FRESHNESS_KEYS), 0)
}

export function drawLifetime(policy: Policy, loadMs: number, uniform: number): Lifetime {
  const { ttlMs, jitter, staleWhileRevalidateMs, staleIfErrorMs } = policy
  // Folded at the middle, which is what a test engine always draws.
  const freshMs = Math.ceil(ttlMs * (1 - jitter * Math.abs(2 * uniform - 1)))
  return { freshMs, staleWhileRevalidateMs, staleIfErrorMs, loadMs }
}

function amend(base: Policy, { ttl, jitter, staleWhileRevalidate, staleIfError }: Freshness, minTtlMs: number): Policy {
  return {
    ttlMs: checkPeriod('ttl', ttl, minTtlMs) ?? base.ttlMs,
    jitter: jitter === undefined ? base.jitter : checkNumber('jitter', jitter, 0, 1),
    staleWhileRevalidateMs: checkPeriod('staleWhileRevalidate', staleWhileRevalidate, 0) ?? base.staleWhileRevalidateMs,
    staleIfErrorMs: checkPeriod('staleIfError', staleIfError, 0) ?? base.staleIfErrorMs,
  }
}

/** Text is read once, since that costs several local hits. */
function checkPeriod(argument: string, value: Duration | undefined, minMs: number): number | undefined {
  if (value === undefined) return undefined
  const known = periods.get(value)
  if (known) return known
  const ms = checkDuration(argument, value, minMs)
  if (typeof value === 'string' && periods.size < MAX_PERIODS) periods.set(value, ms)
  return ms
}

function longestMs({ ttlMs, staleWhileRevalidateMs, staleIfErrorMs }: Policy): number {
  return ttlMs + Math.max(staleWhileRevalidateMs, staleIfErrorMs)
}
