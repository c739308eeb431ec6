import type { Client, ClientContext } from '../engine/feature.js'
import { invalid, show } from '../input/check.js'
import { type Cache, ThreadCache } from './cache.js'
import type { Plumbing } from './fetcher.js'
import { Loader } from './loader.js'
import { type CacheOptions, checkDefinition, sameDefinition } from './options.js'
import type { CacheCalls } from './protocol.js'
import { Stamps } from './stamps.js'

/** One thread's caches. Definitions are not shared between threads, since a codec cannot cross. */
export class CacheClient implements Client {
  readonly #caches = new Map<string, ThreadCache<unknown>>()
  readonly #context: ClientContext
  readonly #plumbing: Plumbing

  constructor(context: ClientContext, memory: SharedArrayBuffer) {
    const { link, report } = context
    const service = link.open<CacheCalls>('cache')
    this.#context = context
    this.#plumbing = { service, report, stamps: new Stamps(memory), loader: new Loader(service, link) }
  }

  cache<T>(name: string, options: CacheOptions<T> | undefined): Cache<T> {
    this.#context.assertOpen()
    const known = this.#caches.get(name) as ThreadCache<T> | undefined
    if (known && options === undefined) return known
    const definition = checkDefinition(name, options)
    if (known && !sameDefinition(known.definition, definition)) {
      throw invalid('options', `cache ${show(name)} already has other options; leave them out, or use another name`)
    }
    const cache = known ?? new ThreadCache(definition, this.#plumbing, this.#context)
    this.#caches.set(name, cache as ThreadCache<unknown>)
    return cache
  }

  /** Tells the service of this thread's local hits now, ahead of a question about them. */
  reportHits(): void {
    for (const cache of this.#caches.values()) cache.local.report()
  }

  close(): void {
    for (const cache of this.#caches.values()) cache.local.close()
    this.#plumbing.loader.close()
  }
}
