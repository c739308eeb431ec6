import { show } from '../../base/check.js'
import { type Deferred, deferred } from '../../base/deferred.js'
import { hasCode, HotlaneError, messageOf } from '../../base/errors.js'
import type { Warnings } from '../../base/warnings.js'
import type { ClientContext } from '../../runtime/app/client.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { keyOf, unreadable } from '../shared/entry.js'
import type { CacheCalls, CacheParams, FetchAnswer, Hit, Receipt } from '../shared/protocol.js'
import type { Stamps } from '../shared/stamps.js'
import { decode, type Decoded, type Encoding, type Sealed } from './codec.js'
import type { Loaded, Loader, LoadJob, Source } from './loader.js'
import type { Budget, Copy, LocalLayer } from './local.js'
import type { CacheDefinition, ResolvedOptions } from './options.js'
import type { Reader, Tallies } from './reader.js'
import { SharedRequests } from './shared-requests.js'

/** What the caches of one thread share. */
export interface CacheClientContext extends ClientContext {
  service: Remote<CacheCalls>
  stamps: Stamps
  reader: Reader
  loader: Loader
  /** For the caches without a `local.maxBytes` of their own. */
  budget: Budget
  warnings: Warnings
}

/** An id that the local layer cannot answer for. `due` is its fresh copy, if that is only to be refreshed. */
export interface Miss<T> {
  id: string
  due: Copy<T> | undefined
}

type Result<T> = Promise<Decoded<T | undefined>>

const ONLY = { only: true }
const asAnswer = (hit: Hit): FetchAnswer => ({ hit })

/** One thread's way from a local miss to a value, for one cache. */
export class Fetcher<T> {
  readonly #requests: SharedRequests<Decoded<T | undefined>>
  readonly #gets: SharedRequests<Decoded<T | undefined> | undefined>
  readonly #tallies: Tallies
  readonly #context: CacheClientContext
  readonly #local: LocalLayer<T>
  readonly #name: string
  readonly #encoding: Encoding<T>

  constructor(
    context: CacheClientContext,
    local: LocalLayer<T>,
    { params, encoding }: CacheDefinition<T>,
    tallies: Tallies,
  ) {
    this.#requests = new SharedRequests(context.clock, context.stamps, params.name, tallies.coalesced)
    this.#gets = new SharedRequests(context.clock, context.stamps, params.name, tallies.coalesced)
    this.#tallies = tallies
    this.#context = context
    this.#local = local
    this.#name = params.name
    this.#encoding = encoding
  }

  /** The store's fresh value, if it has one. */
  get(id: string, params: CacheParams): Promise<Decoded<T | undefined> | undefined> {
    const joined = this.#gets.join(id)
    if (joined) return joined
    const asOf = this.#context.stamps.latest
    const accept = (hit: Hit | undefined): Decoded<T | undefined> | undefined => this.#accept(id, hit)
    const follow = async (answer: Promise<FetchAnswer>): Promise<Decoded<T | undefined> | undefined> =>
      accept((await answer).hit)
    return this.#gets.share(id, asOf, this.#context.reader.read(params, id, ONLY, this.#tallies, accept, follow))
  }

  one(miss: Miss<T>, source: Source<T>, resolved: ResolvedOptions): Result<T> {
    const joined = this.#requests.join(miss.id)
    if (joined) return joined
    const { reader, stamps, loader } = this.#context
    const asOf = stamps.latest
    const hints = { crowd: this.#requests.size, refresh: miss.due?.version }
    const follow = (answer: Promise<FetchAnswer>): Result<T> =>
      this.#follow(miss, resolved, answer, (job) => loader.run([job], source, resolved, this.#encoding)[0])
    const accept = (hit: Hit): Decoded<T | undefined> | Result<T> =>
      this.#accept(miss.id, hit) ?? follow(this.#askAgain(resolved.params, miss.id, hit))
    return this.#requests.share(
      miss.id,
      asOf,
      reader.read(resolved.params, miss.id, hints, this.#tallies, accept, follow),
    )
  }

  /**
   * The first round never waits for another's load, and its jobs go to one call of `source`. Were it to
   * wait, two callers who each hold a job that the other needs would wait for ever.
   */
  many(misses: Miss<T>[], source: Source<T>, resolved: ResolvedOptions): Result<T>[] {
    const asOf = this.#context.stamps.latest
    const answers: Promise<FetchAnswer>[] = []
    const gathered = new Map<LoadJob, Deferred<Loaded<T>>>()
    let places: Map<string, number> | undefined
    const runGathered = (): void => {
      // In the caller's order, not that in which the nodes of a Cluster answered.
      const order = (places ??= new Map(misses.map(({ id }, place) => [id, place])))
      const jobs = [...gathered.keys()].sort((a, b) => order.get(a.id)! - order.get(b.id)!)
      const outcomes = this.#context.loader.run(jobs, source, resolved, this.#encoding)
      for (const [index, outcome] of outcomes.entries()) {
        const { resolve, reject } = gathered.get(jobs[index])!
        outcome.then(resolve, reject)
      }
      gathered.clear()
    }
    const gather = (job: LoadJob): Promise<Loaded<T>> => {
      if (gathered.size === 0) void firstRound.then(runGathered)
      const outcome = deferred<Loaded<T>>()
      gathered.set(job, outcome)
      return outcome.promise
    }
    const results = misses.map((miss) => {
      const joined = this.#requests.join(miss.id)
      if (joined) return joined
      const hints = { impatient: true, crowd: misses.length, refresh: miss.due?.version }
      const answer = this.#context.reader.read(
        resolved.params,
        miss.id,
        hints,
        this.#tallies,
        asAnswer,
        (later) => later,
      )
      answers.push(answer)
      return this.#requests.share(miss.id, asOf, this.#follow(miss, resolved, answer, gather))
    })
    const firstRound = Promise.allSettled(answers)
    return results
  }

  /** Decodes a hit and keeps it. One that cannot be decoded is reported, and is a miss. */
  #accept(id: string, hit: Hit | undefined): Decoded<T | undefined> | undefined {
    if (!hit) return undefined
    let decoded: Decoded<T | undefined>
    try {
      decoded = decode(hit.payload, this.#encoding)
    } catch (cause) {
      this.#context.report(unreadable(keyOf(this.#name, id), cause))
      return undefined
    }
    return this.keep(id, { payload: hit.payload, decoded }, hit)
  }

  keep(id: string, { payload, decoded }: Sealed<T>, receipt: Receipt | undefined): Decoded<T | undefined> {
    if (!receipt?.validity) return decoded
    this.#local.keep(id, decoded as Decoded<T>, receipt.version, receipt.validity, Buffer.byteLength(payload.data))
    return decoded
  }

  async #follow(
    { id, due }: Miss<T>,
    { params }: ResolvedOptions,
    first: Promise<FetchAnswer>,
    load: (job: LoadJob) => Promise<Loaded<T>>,
  ): Result<T> {
    const { service, warnings } = this.#context
    try {
      // Each further round takes another process's write of something unreadable.
      for (let answer = await first; ;) {
        const stands = answer.offline && due && this.#context.clock.now() < due.validity.usableUntil
        const ready = stands ? due.decoded : this.#accept(id, answer.hit)
        if (answer.retry) this.#requests.forget(id)
        if (answer.load !== undefined) {
          const job = { id, load: answer.load, background: ready !== undefined, waitedMs: answer.waitedMs ?? 0 }
          const kept = load(job).then(({ sealed, receipt }) => this.keep(id, sealed, receipt))
          if (!ready) return await kept
          kept.catch((error: unknown) => this.#reportFailure(id, error))
        }
        if (ready) return ready
        answer = await this.#askAgain(params, id, answer.hit)
      }
    } catch (error) {
      const stale = this.#accept(id, await service.call('fallback', params, id).catch(warnings.failed))
      if (!stale) throw error
      this.#reportFailure(id, error)
      return stale
    }
  }

  #askAgain(params: CacheParams, id: string, undecodable: Hit | undefined): Promise<FetchAnswer> {
    return this.#context.service.call('fetch', params, id, { again: true, unreadable: undecodable?.version })
  }

  #reportFailure(id: string, cause: unknown): void {
    if (hasCode(cause, 'CLOSED')) return
    const message = `cache ${show(this.#name)}: could not refresh ${show(id)}: ${messageOf(cause)}`
    this.#context.report(hasCode(cause, 'LOAD_TIMEOUT') ? cause : new HotlaneError('LOAD_FAILED', message, { cause }))
  }
}
