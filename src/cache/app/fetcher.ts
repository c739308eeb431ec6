import { show } from '../../base/check.js'
import { now } from '../../base/deadline.js'
import { type Deferred, deferred } from '../../base/deferred.js'
import { hasCode, HotlaneError, messageOf } from '../../base/errors.js'
import { ShortLivedMap } from '../../base/short-lived-map.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { unreadable } from '../shared/entry.js'
import {
  type CacheCalls,
  expand,
  HEARTBEAT_MS,
  type Hit,
  type Receipt,
  type Reply,
  type Wish,
} from '../shared/protocol.js'
import { anyScopeSlot, keySlot, type Stamps } from '../shared/stamps.js'
import type { Warnings } from '../shared/warnings.js'
import { keyOf } from '../stores/store.js'
import type { Budget } from './budget.js'
import { type Codec, decode, type Decoded, type Sealed } from './codec.js'
import type { Grant, Loaded, Loader, Source } from './loader.js'
import type { Copy, LocalLayer } from './local.js'
import type { Definition, Plan } from './options.js'

/** What the caches of one thread share. */
export interface Plumbing {
  service: Remote<CacheCalls>
  stamps: Stamps
  loader: Loader
  /** For the caches without a `local.maxBytes` of their own. */
  budget: Budget
  warnings: Warnings
  report: (error: HotlaneError) => void
}

/** An id that the local layer cannot answer for. `due` is its fresh copy, if that is only to be refreshed. */
export interface Want<T> {
  id: string
  due: Copy<T> | undefined
}

type Result<T> = Promise<Decoded<T | undefined>>

interface Request<T> {
  result: Result<T>
  asOf: number
  slots: number[] | undefined
  joiners: number
}

/**
 * One thread's way from a local miss to a value, for one cache.
 *
 * Callers of one id share a request, unless the id was invalidated after the request began: its answer may
 * then be older than a `delete` that the newcomer has awaited. Nor do they share one that the thread has
 * slept on, as a worker does that piscina parks: its answer may be of any age.
 */
export class Fetcher<T> {
  readonly #requests = new ShortLivedMap<string, Request<T>>()
  readonly #plumbing: Plumbing
  readonly #local: LocalLayer<T>
  readonly #name: string
  readonly #codec: Codec<T> | undefined
  /** When the event loop was last seen to turn. Undefined while nothing watches it. */
  #awakeAt: number | undefined

  constructor(plumbing: Plumbing, local: LocalLayer<T>, { terms, codec }: Definition<T>) {
    this.#plumbing = plumbing
    this.#local = local
    this.#name = terms.name
    this.#codec = codec
  }

  one(want: Want<T>, source: Source<T>, plan: Plan): Result<T> {
    const joined = this.#join(want.id)
    if (joined) return joined
    const { service, stamps, loader } = this.#plumbing
    const asOf = stamps.latest
    const answer = service.call('fetch', plan.terms, want.id, want.due && { refresh: want.due.version })
    const load = (grant: Grant): Promise<Loaded<T>> => loader.run([grant], source, plan, this.#codec)[0]
    return this.#share(want.id, asOf, this.#follow(want, plan, answer, load))
  }

  /**
   * The first round never waits for another's load, and its grants go to one call of `source`. Were it to
   * wait, two callers who each hold a grant that the other needs would wait for ever.
   */
  many(wants: Want<T>[], source: Source<T>, plan: Plan): Result<T>[] {
    const asOf = this.#plumbing.stamps.latest
    const answers: Promise<Reply>[] = []
    const gathered = new Map<Grant, Deferred<Loaded<T>>>()
    let places: Map<string, number> | undefined
    const runGathered = (): void => {
      // In the caller's order, not that in which the nodes of a Cluster answered.
      const order = (places ??= new Map(wants.map(({ id }, place) => [id, place])))
      const grants = [...gathered.keys()].sort((a, b) => order.get(a.id)! - order.get(b.id)!)
      const outcomes = this.#plumbing.loader.run(grants, source, plan, this.#codec)
      for (const [index, outcome] of outcomes.entries()) {
        const { resolve, reject } = gathered.get(grants[index])!
        outcome.then(resolve, reject)
      }
      gathered.clear()
    }
    const gather = (grant: Grant): Promise<Loaded<T>> => {
      if (gathered.size === 0) void firstRound.then(runGathered)
      const outcome = deferred<Loaded<T>>()
      gathered.set(grant, outcome)
      return outcome.promise
    }
    const results = wants.map((want) => {
      const joined = this.#join(want.id)
      if (joined) return joined
      const wish: Wish = { impatient: true, crowd: wants.length, refresh: want.due?.version }
      const answer = this.#plumbing.service.call('fetch', plan.terms, want.id, wish)
      answers.push(answer)
      return this.#share(want.id, asOf, this.#follow(want, plan, answer, gather))
    })
    const firstRound = Promise.allSettled(answers)
    return results
  }

  /** Decodes a hit and keeps it. One that cannot be decoded is reported, and is a miss. */
  accept(id: string, hit: Hit | undefined): Decoded<T | undefined> | undefined {
    if (!hit) return undefined
    let decoded: Decoded<T | undefined>
    try {
      decoded = decode(hit.payload, this.#codec)
    } catch (cause) {
      this.#plumbing.report(unreadable(keyOf(this.#name, id), cause))
      return undefined
    }
    return this.keep(id, { payload: hit.payload, decoded }, hit)
  }

  keep(id: string, { payload, decoded }: Sealed<T>, receipt: Receipt | undefined): Decoded<T | undefined> {
    if (!receipt?.label) return decoded
    this.#local.keep(id, decoded as Decoded<T>, receipt.version, receipt.label, Buffer.byteLength(payload.data))
    return decoded
  }

  #join(id: string): Result<T> | undefined {
    const request = this.#requests.get(id)
    if (!request || this.#forgetIfSlept()) return undefined
    request.slots ??= [keySlot(keyOf(this.#name, id)), anyScopeSlot(this.#name)]
    if (!this.#plumbing.stamps.unchanged(request.slots, request.asOf)) return undefined
    request.joiners++
    return request.result
  }

  /** `asOf` is from before the request was sent. */
  #share(id: string, asOf: number, result: Result<T>): Result<T> {
    const request: Request<T> = { result, asOf, slots: undefined, joiners: 0 }
    this.#requests.set(id, request)
    if (this.#awakeAt === undefined) this.#watchLoop()
    const end = (): void => {
      if (this.#requests.get(id) === request) this.#requests.delete(id)
      if (request.joiners > 0)
        this.#plumbing.service.tell('served', 'coalesced', this.#name, [id], [request.joiners], 0)
    }
    result.then(end, end)
    return result
  }

  #watchLoop(): void {
    this.#awakeAt = now()
    setTimeout(() => {
      this.#forgetIfSlept()
      this.#awakeAt = undefined
      if (this.#requests.size > 0) this.#watchLoop()
    }, HEARTBEAT_MS).unref()
  }

  #forgetIfSlept(): boolean {
    if (now() - this.#awakeAt! <= 2 * HEARTBEAT_MS) return false
    this.#requests.clear()
    this.#awakeAt = now()
    return true
  }

  async #follow(
    { id, due }: Want<T>,
    { terms }: Plan,
    first: Promise<Reply>,
    load: (grant: Grant) => Promise<Loaded<T>>,
  ): Result<T> {
    const { service, warnings } = this.#plumbing
    try {
      // Each further round takes another process's write of something unreadable.
      for (let answer = expand(await first); ;) {
        const stands = answer.offline && due && now() < due.label.usableUntil
        const ready = stands ? due.decoded : this.accept(id, answer.hit)
        if (answer.retry) this.#requests.delete(id)
        if (answer.load !== undefined) {
          const grant = { id, load: answer.load, background: ready !== undefined, waitedMs: answer.waitedMs ?? 0 }
          const kept = load(grant).then(({ sealed, receipt }) => this.keep(id, sealed, receipt))
          if (!ready) return await kept
          kept.catch((error: unknown) => this.#reportFailure(id, error))
        }
        if (ready) return ready
        answer = expand(await service.call('fetch', terms, id, { again: true, unreadable: answer.hit?.version }))
      }
    } catch (error) {
      const stale = this.accept(id, await service.call('fallback', terms, id).catch(warnings.failed))
      if (!stale) throw error
      this.#reportFailure(id, error)
      return stale
    }
  }

  #reportFailure(id: string, cause: unknown): void {
    if (hasCode(cause, 'CLOSED')) return
    const message = `cache ${show(this.#name)}: could not refresh ${show(id)}: ${messageOf(cause)}`
    this.#plumbing.report(hasCode(cause, 'LOAD_TIMEOUT') ? cause : new HotlaneError('LOAD_FAILED', message, { cause }))
  }
}
