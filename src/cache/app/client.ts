import type { Allocator } from '../../base/allocator.js'
import { invalid, show } from '../../base/check.js'
import { DefinitionList } from '../../base/definition-list.js'
import { heapBytes } from '../../base/heap.js'
import { Warnings } from '../../base/warnings.js'
import type { Client, ClientContext } from '../../runtime/app/client.js'
import type { CacheCalls, CacheMemory } from '../shared/protocol.js'
import { Stamps } from '../shared/stamps.js'
import { type Cache, ThreadCache } from './cache.js'
import type { Codec } from './codec.js'
import type { CacheClientContext } from './fetcher.js'
import { Loader } from './loader.js'
import { budgetOf } from './local.js'
import { type CacheDefinition, type CacheOptions, checkDefinition, sameDefinition } from './options.js'
import { Reader } from './reader.js'
import { replaceTypes } from './types.js'

/** Once the list is full, further caches need their options in every thread. */
const LAYOUT = DefinitionList.layoutFor(2048, 1024)

export function allocateCacheMemory(buffer: Allocator): CacheMemory {
  return { stamps: Stamps.allocate(buffer), definitions: buffer(LAYOUT.textEnd) }
}

/** One thread's caches. */
export class CacheClient implements Client {
  readonly #caches = new Map<string, ThreadCache<unknown>>()
  readonly #context: CacheClientContext
  /** Each cache's first definition on any thread. Functions cannot cross threads, so one with any is left out. */
  readonly #definitions: DefinitionList<{ name: string; definition: CacheDefinition<unknown> | undefined }>

  constructor(context: ClientContext, memory: CacheMemory) {
    const service = context.port.open<CacheCalls>('cache')
    const warnings = new Warnings(context.report)
    const loader = new Loader(context, service, warnings)
    // Decoded objects take several times their encoded size, and the heap is the application's first.
    const budget = budgetOf(Math.floor(heapBytes() / 32))
    const stamps = new Stamps(memory.stamps)
    this.#context = {
      ...context,
      service,
      warnings,
      loader,
      budget,
      stamps,
      reader: new Reader(context, service, stamps),
    }
    this.#definitions = new DefinitionList(memory.definitions, LAYOUT)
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
    const { codec, types } = definition.encoding
    if (known && !sameFunctions(known.definition.encoding.codec, codec)) {
      const why = `cache ${show(name)} keeps its first codec; this one has the same source, but may close over other values`
      this.#context.warnings.once('codec', `${why}. Pass the same object each time, or use another name`)
    }
    if (known) {
      if (types.length > 0) known.definition.encoding.types = replaceTypes(known.definition.encoding.types, types)
      return known
    }
    if (definition.params.hotCopies > 0) this.#context.service.tell('wantCopies', name)
    if (options !== undefined)
      this.#definitions.define({ name, definition: codec || types.length > 0 ? undefined : given })
    const cache = new ThreadCache(this.#context, definition)
    this.#caches.set(name, cache as ThreadCache<unknown>)
    return cache
  }

  /** Tells the service of this thread's reads now, ahead of a question about them. */
  reportHits(): void {
    for (const { local, tallies } of this.#caches.values()) {
      for (const counts of [local, ...Object.values(tallies)]) counts.report()
    }
  }

  close(): void {
    this.reportHits()
    for (const cache of this.#caches.values()) cache.local.close()
    this.#context.loader.close()
  }

  #inherited<T>(name: string): CacheDefinition<T> | undefined {
    const first = this.#definitions.find(name)
    if (!first || first.definition) return first?.definition as CacheDefinition<T> | undefined
    throw invalid('options', `cache ${show(name)} has a codec or types, so each thread must pass its options`)
  }
}

/** Two objects with the same methods can still differ in state, unless those methods are all that they have. */
function sameFunctions<T>(a: Codec<T> | undefined, b: Codec<T> | undefined): boolean {
  return (
    a === b || (a?.encode === b?.encode && a?.decode === b?.decode && Object.keys(b!).sort().join() === 'decode,encode')
  )
}
