import { types } from 'node:util'
import { unlessAborted } from '../../base/abort.js'
import { invalid, show } from '../../base/check.js'
import { traceMethods, Tracer } from '../../base/diagnostics.js'
import { checkId, type Id, idText } from '../../base/id.js'
import type { Served } from '../shared/protocol.js'
import { type Decoded, seal, take } from './codec.js'
import { type CacheClientContext, Fetcher, type Miss } from './fetcher.js'
import type { Source } from './loader.js'
import { budgetOf, LocalLayer } from './local.js'
import {
  type CacheDefinition,
  checkTag,
  drawLifetime,
  type LoadContext,
  READ_KEYS,
  type ResolvedOptions,
  resolveOptions,
  WRITE_KEYS,
  type WriteOptions,
} from './options.js'
import type { Tallies } from './reader.js'
import { type ReportReads, Tally } from './tally.js'

export type Load<T> = (context: LoadContext) => T | Promise<T>
export type LoadMany<K, T> = (missing: K[], context: LoadContext) => Map<K, T> | Promise<Map<K, T>>
export type ReadOptions = WriteOptions & { signal?: AbortSignal }

/** Values come back alike from every layer. null, 0, '' and false are cached; undefined is returned but not cached. */
export interface Cache<T> {
  /** One loader call per key across all threads and processes. `signal` cancels only this caller's wait. */
  getOrSet(id: Id, load: Load<T>, options?: ReadOptions): Promise<T>
  /** One loader call for the ids that nobody has or is loading. */
  getOrSetMany<K extends Id>(
    ids: readonly K[],
    load: LoadMany<K, T>,
    options?: WriteOptions,
  ): Promise<(T | undefined)[]>
  /** The fresh value, if any layer has one. */
  get(id: Id): Promise<T | undefined>
  /** Synchronous: this thread's fresh copy, if it has one. */
  peek(id: Id): T | undefined
  set(id: Id, value: T, options?: WriteOptions): Promise<void>
  /** These three hold in this process once resolved; elsewhere within a round trip, at worst `local.ttl`. */
  delete(id: Id): Promise<void>
  deleteByTag(tag: string): Promise<void>
  clear(): Promise<void>
}

const MAX_IDS = 10_000

/** The public face of a cache: it checks input, and tries the local layer before the fetcher. */
export class ThreadCache<T> implements Cache<T> {
  readonly local: LocalLayer<T>
  readonly definition: CacheDefinition<T>
  readonly #fetcher: Fetcher<T>
  readonly tallies: Tallies
  readonly #context: CacheClientContext
  readonly #tracer: Tracer

  static {
    traceMethods(this.prototype, ['getOrSetMany', 'set', 'delete', 'deleteByTag', 'clear'], (cache) => cache.#tracer)
  }

  constructor(context: CacheClientContext, definition: CacheDefinition<T>) {
    const { clock, stamps, service, port } = context
    const { params, maxEntries, maxBytes } = definition
    const budget = maxBytes === undefined ? context.budget : budgetOf(maxBytes)
    const reporter =
      (how: Served): ReportReads =>
      (ids, counts, ageMs) => {
        service.tell('served', how, params.name, ids, counts, ageMs)
        // A thread that computes, or that piscina parks, does not reach the end of its tick.
        port.send()
      }
    const tally = (how: Served): Tally => new Tally(clock, reporter(how))
    this.tallies = { storeHits: tally('storeHits'), misses: tally('misses'), coalesced: tally('coalesced') }
    this.local = new LocalLayer(clock, stamps, maxEntries, budget, params.beta, reporter('localHits'))
    this.definition = definition
    this.#fetcher = new Fetcher(context, this.local, definition, this.tallies)
    this.#context = context
    this.#tracer = new Tracer('cache', params.name, context.latencies)
  }

  /** Not async, so that a hit can return the promise that its copy has ready. */
  getOrSet(id: Id, load: Load<T>, options?: ReadOptions): Promise<T> {
    try {
      checkLoad(load)
      const resolved = options === undefined ? this.definition : resolveOptions(this.definition, options, READ_KEYS)
      options?.signal?.throwIfAborted()
      return (this.local.quick(id)?.promise ?? this.#getOrSet(id, load, resolved, options?.signal)) as Promise<T>
    } catch (error) {
      return Promise.reject(error as Error)
    }
  }

  async getOrSetMany<K extends Id>(
    ids: readonly K[],
    load: LoadMany<K, T>,
    options?: WriteOptions,
  ): Promise<(T | undefined)[]> {
    this.#context.assertOpen()
    if (!Array.isArray(ids)) throw invalid('ids', `expected an array, got ${show(ids)}`)
    if (ids.length > MAX_IDS) throw invalid('ids', `there are ${ids.length}; the limit is ${MAX_IDS} per call`)
    checkLoad(load)
    const resolved = resolveOptions(this.definition, options, WRITE_KEYS)
    const texts = Array.from(ids, (id, index) => checkId(`ids[${index}]`, id))
    const spellings = new Map<string, K>(texts.map((text, index) => [text, ids[index]]))

    const values = new Map<string, Decoded<T | undefined>>()
    const misses: Miss<T>[] = []
    for (const [id, given] of spellings) {
      const found = this.local.find(given, id, true)
      if (found && !found.due) values.set(id, found.copy.decoded)
      else misses.push({ id, due: found?.copy })
    }
    const fetched = await Promise.all(this.#fetcher.many(misses, sourceOf(load, spellings), resolved))
    for (const [index, { id }] of misses.entries()) values.set(id, fetched[index])
    return texts.map((id) => take(values.get(id)!))
  }

  get(id: Id): Promise<T | undefined> {
    try {
      return this.local.quick(id)?.promise ?? this.#get(id)
    } catch (error) {
      return Promise.reject(error as Error)
    }
  }

  peek(id: Id): T | undefined {
    const copy = this.local.quick(id)
    return copy === undefined ? this.#peek(id) : copy.value
  }

  async set(given: Id, value: T, options?: WriteOptions): Promise<void> {
    const id = this.#checkId(given)
    const { params, policy } = resolveOptions(this.definition, options, WRITE_KEYS)
    if (value === undefined) throw invalid('value', 'undefined cannot be cached; use delete, or cache null')
    const sealed = seal(value, this.definition.encoding)
    const lifetime = drawLifetime(policy, 0, this.#context.clock.random())
    this.#fetcher.keep(id, sealed, await this.#context.service.call('set', params, id, sealed.payload, lifetime))
  }

  async delete(id: Id): Promise<void> {
    await this.#context.service.call('delete', this.definition.params, this.#checkId(id))
  }

  async deleteByTag(tag: string): Promise<void> {
    this.#context.assertOpen()
    await this.#context.service.call('retire', this.definition.params, checkTag('tag', tag))
  }

  async clear(): Promise<void> {
    this.#context.assertOpen()
    await this.#context.service.call('retire', this.definition.params, '')
  }

  #getOrSet(
    given: Id,
    load: Load<T>,
    resolved: ResolvedOptions,
    signal: AbortSignal | undefined,
  ): Promise<T | undefined> {
    const id = this.#checkId(given)
    const found = this.local.find(given, id, true)
    if (found && !found.due) return Promise.resolve(take(found.copy.decoded))
    return this.#tracer.call('getOrSet', given, () => {
      const result = this.#fetcher.one({ id, due: found?.copy }, async (_, context) => [await load(context)], resolved)
      return (signal ? unlessAborted(result, signal, () => this.#context.loader.desert(result)) : result).then(take)
    })
  }

  #get(given: Id): Promise<T | undefined> {
    const id = this.#checkId(given)
    const found = this.local.find(given, id, false)
    if (found) return Promise.resolve(take(found.copy.decoded))
    return this.#tracer.call('get', given, () =>
      this.#fetcher.get(id, this.definition.params).then((decoded) => decoded && take(decoded)),
    )
  }

  #peek(given: Id): T | undefined {
    const found = this.local.find(given, this.#checkId(given), false)
    return found && take(found.copy.decoded)
  }

  #checkId(id: Id): string {
    this.#context.assertOpen()
    return checkId('id', id)
  }
}

function checkLoad(load: unknown): void {
  if (typeof load !== 'function') throw invalid('load', `expected a function, got ${show(load)}`)
}

/** The loader gets ids as its caller spelled them, and may answer in any spelling. */
function sourceOf<K extends Id, T>(load: LoadMany<K, T>, spellings: Map<string, K>): Source<T> {
  return async (ids, context) => {
    const missing = ids.map((id) => spellings.get(id)!)
    const loaded = await load(missing, context)
    if (!types.isMap(loaded)) throw invalid('load', `expected it to return a Map by id, got ${show(loaded)}`)
    const byText = new Map(Array.from(loaded, ([id, value]) => [idText(id), value]))
    return ids.map((id) => byText.get(id))
  }
}
