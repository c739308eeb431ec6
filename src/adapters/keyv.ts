import { checkOptions, invalid, show } from '../base/check.js'
import { CENTURY_MS, checkDuration } from '../base/duration.js'
import type { CacheOptions } from '../cache/app/options.js'
import type { Engine } from '../engine/app/engine.js'
import { idOf } from './ids.js'
import { HostWarnings, msOf } from './settings.js'

export interface KeyvStoreOptions {
  /** As for `engine.cache`. */
  local?: CacheOptions<unknown>['local']
}

/** What Keyv 5 asks of a store. It builds `has` and the other calls for many keys from these. */
export interface KeyvStore {
  opts: object
  /** Keyv sets it. */
  namespace?: string | undefined
  get<Value>(key: string): Promise<Value | undefined>
  set(key: string, value: unknown, ttl?: number): Promise<void>
  delete(key: string): Promise<boolean>
  /** Whether any of them existed. */
  deleteMany(keys: string[]): Promise<boolean>
  clear(): Promise<void>
  /** Keyv's types require it. There are no events: a call that fails rejects, and background trouble is the engine's. */
  on(event: string, listener: (...args: never[]) => void): this
}

/** For Keyv's `store`, and so for cache-manager and Nest's CacheModule. It is the cache `name`. Make one for each Keyv. */
export function keyvStore(engine: Engine, name: string, options?: KeyvStoreOptions): KeyvStore {
  if (typeof engine?.cache !== 'function') throw invalid('engine', `expected an engine, got ${show(engine)}`)
  const { local = {} } = checkOptions('options', options, ['local'])
  // Keyv promises each ttl to the millisecond, and values that their reader may change.
  const exact = { ttl: CENTURY_MS, jitter: 0, beta: 0, freeze: false }
  // cache-manager's `wrap` awaits a write after every miss.
  const cache = engine.cache<unknown>(name, { ...exact, local, waitForStore: false })
  const warnings = new HostWarnings()
  /** Keyv can be told to leave its namespace out of the key. JSON shows where it ends, so no key can pass for one. */
  const inNamespace = (key: string): string => idOf(JSON.stringify(store.namespace ?? '') + key)

  async function write(key: string, value: unknown, ttl: unknown): Promise<void> {
    const [id, ttlMs] = [inNamespace(key), lifetimeOf(ttl)]
    await (ttlMs > 0 ? cache.set(id, value, { ttl: ttlMs, tags: [inNamespace('')] }) : cache.delete(id))
  }

  const store: KeyvStore = {
    opts: {},
    get: <Value>(key: string) => cache.get(inNamespace(key)) as Promise<Value | undefined>,
    // By default Keyv keeps a failed write to itself, so one that fails every time would turn the cache off unseen.
    set: (key, value, ttl) =>
      write(key, value, ttl).catch((error) => Promise.reject(warnings.mayBeSwallowed("Keyv's set", error))),
    async delete(key) {
      const id = inNamespace(key)
      // Together, or a `set` that is called next would land before the delete.
      const [found] = await Promise.all([cache.get(id), cache.delete(id)])
      return found !== undefined
    },
    deleteMany: async (keys) => (await Promise.all(keys.map((key) => store.delete(key)))).includes(true),
    clear: () => cache.deleteByTag(inNamespace('')),
    on: () => store,
  }
  return store
}

/** To Keyv, 0 is no limit, as is the NaN of an unset variable. Less than 0 has expired already. */
function lifetimeOf(ttl: unknown): number {
  if (!ttl || Number(ttl) === 0) return CENTURY_MS
  return typeof ttl === 'string' && Number.isNaN(Number(ttl)) ? checkDuration('ttl', ttl) : msOf('ttl', ttl)
}
