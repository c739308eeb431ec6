import type { Client, ClientContext } from '../engine/feature.js'
import { invalid, show } from '../input/check.js'
import { type Cache, ThreadCache } from './cache.js'
import { Catalogue } from './catalogue.js'
import type { Plumbing } from './fetcher.js'
import { Loader } from './loader.js'
import { type CacheOptions, checkDefinition, type Definition, sameDefinition } from './options.js'
import type { CacheCalls } from './protocol.js'
import { Stamps } from './stamps.js'

export interface CacheMemory {
  stamps: SharedArrayBuffer
  catalogue: SharedArrayBuffer
}

export function allocateCacheMemory(): CacheMemory {
  return { stamps: Stamps.allocate(), catalogue: Catalogue.allocate() }
}

/** One thread's caches. */
export class CacheClient implements Client {
  readonly #caches = new Map<string, ThreadCache<unknown>>()
  readonly #context: ClientContext
  readonly #plumbing: Plumbing
  readonly #catalogue: Catalogue

  constructor(context: ClientContext, memory: CacheMemory) {
    const { link, report } = context
    const service = link.open<CacheCalls>('cache')
    this.#context = context
    this.#catalogue = new Catalogue(memory.catalogue)
    this.#plumbing = { service, report, stamps: new Stamps(memory.stamps), loader: new Loader(service, link) }
  }

  cache<T>(name: string, options: CacheOptions<T> | undefined): Cache<T> {
    this.#context.assertOpen()
    const known = this.#caches.get(name) as ThreadCache<T> | undefined
    if (known && options === undefined) return known
    const given = checkDefinition(name, options)
    const definition = options === undefined ? (this.#inherited<T>(name) ?? given) : given
    if (known && !sameDefinition(known.definition, definition)) {
      throw invalid('options', `cache ${show(name)} already has other options; leave them out, or use another name`)
    }
    if (known) return known
    if (options !== undefined) this.#catalogue.add(definition)
    const cache = new ThreadCache(definition, this.#plumbing, this.#context)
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

  #inherited<T>(name: string): Definition<T> | undefined {
    const listing = this.#catalogue.find(name)
    if (listing?.codec)
      throw invalid('options', `cache ${show(name)} has a codec, so each thread must pass its options`)
    return listing && { ...listing, codec: undefined }
  }
}
