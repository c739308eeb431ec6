import { invalid, show } from '../../base/check.js'
import type { Client, ClientContext } from '../../runtime/app/client.js'
import type { CacheCalls, CacheMemory } from '../shared/protocol.js'
import { Stamps } from '../shared/stamps.js'
import { Warnings } from '../shared/warnings.js'
import { Budget } from './budget.js'
import { type Cache, ThreadCache } from './cache.js'
import { Catalogue } from './catalogue.js'
import type { Codec } from './codec.js'
import type { Plumbing } from './fetcher.js'
import { Loader } from './loader.js'
import { type CacheOptions, checkDefinition, type Definition, sameDefinition } from './options.js'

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
    const { port, report } = context
    const service = port.open<CacheCalls>('cache')
    this.#context = context
    this.#catalogue = new Catalogue(memory.catalogue)
    const warnings = new Warnings(report)
    const loader = new Loader(service, port, warnings)
    this.#plumbing = { service, report, warnings, loader, stamps: new Stamps(memory.stamps), budget: new Budget() }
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
    if (known && !sameFunctions(known.definition.codec, definition.codec)) {
      const why = `cache ${show(name)} keeps its first codec; this one has the same source, but may close over other values`
      this.#plumbing.warnings.ignored('codec', `${why}. Pass the same object each time, or use another name`)
    }
    if (known) return known
    if (definition.terms.hotCopies > 0) this.#plumbing.service.tell('wantCopies', name)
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

/** Two objects with the same methods can still differ in state, unless those methods are all that they have. */
function sameFunctions<T>(a: Codec<T> | undefined, b: Codec<T> | undefined): boolean {
  return (
    a === b || (a?.encode === b?.encode && a?.decode === b?.decode && Object.keys(b!).sort().join() === 'decode,encode')
  )
}
