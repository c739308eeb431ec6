import { hasCode } from '../../base/errors.js'
import type { ClientContext } from '../../runtime/app/client.js'
import type { Route } from '../../runtime/app/direct-redis.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { keyOf } from '../shared/entry.js'
import { isFresh, shouldRefresh } from '../shared/freshness.js'
import { Generations } from '../shared/generations.js'
import { hitOf, type Lookup, type LookupContext, lookUp } from '../shared/lookup.js'
import type { CacheCalls, CacheParams, FetchAnswer, FetchHints, Hit, Served } from '../shared/protocol.js'
import type { Stamps } from '../shared/stamps.js'
import { RedisEntrySource } from '../stores/redis/source.js'
import type { Tally } from './tally.js'

export type Tallies = Record<Exclude<Served, 'localHits'>, Tally>

type Own = LookupContext & { store: RedisEntrySource }

/**
 * Asks the store for one thread's caches. A fresh entry is read on the thread's own connection. Whatever needs more goes
 * on to the service thread, which has the leases, the stale values, the hot copies and the connections for large entries.
 */
export class Reader {
  readonly #context: ClientContext
  readonly #service: Remote<CacheCalls>
  readonly #route: Route<Own | undefined>
  /** The service thread starts to listen for invalidations with its first call, and no copy may be older than that. */
  #listening = false

  constructor(context: ClientContext, service: Remote<CacheCalls>, stamps: Stamps) {
    this.#context = context
    this.#service = service
    this.#route = context.direct.toRedis<Own | undefined>(undefined, (given, redis) => {
      const store = new RedisEntrySource(given, redis)
      return { clock: given.clock, store, stamps, generations: new Generations(given.clock, store, stamps) }
    })
  }

  /**
   * Makes the first request of a `getOrSet`, or with the hint `only` that of a `get`. Its own fresh hit goes to `accept`,
   * in the step in which it was read (bench/suites/cache.js). Any other answer goes to `follow`.
   */
  read<R>(
    params: CacheParams,
    id: string,
    hints: FetchHints,
    tallies: Tallies,
    accept: (hit: Hit) => R | Promise<R>,
    follow: (answer: Promise<FetchAnswer>) => Promise<R>,
  ): Promise<R> {
    if (!this.#listening || hints.refresh !== undefined || params.hotCopies > 0)
      return follow(this.#ask(params, id, hints))
    return this.#route((own) => {
      if (!own) return follow(this.#ask(params, id, hints))
      const key = keyOf(params.name, id)
      return lookUp(own, params, key, 0, (lookup) => {
        const { clock } = this.#context
        const { found } = lookup
        const now = clock.now()
        let picked: string | undefined
        if (found && isFresh(found.lifetime, now - found.storedAt)) {
          if (hints.only || !shouldRefresh(found.lifetime, now - found.storedAt, params.beta, clock.random())) {
            tallies.storeHits.add(id, 1, now)
            return accept(hitOf(found, params, key, now))
          }
          picked = found.version
        }
        const known = worthTelling(lookup, own.store)
        if (!hints.only || known?.seen === undefined) return follow(this.#ask(params, id, { ...hints, known, picked }))
        tallies.misses.add(id, 1, now)
        return follow(Promise.resolve({}))
      })
    })
  }

  #ask(params: CacheParams, id: string, hints: FetchHints): Promise<FetchAnswer> {
    const answer = this.#service.call('fetch', params, id, hints)
    if (!this.#listening) answer.then(() => (this.#listening = true)).catch(() => {})
    return answer
  }
}

/** What spares the service thread a read: that there is nothing to serve, or that Redis is silent. */
function worthTelling({ found, seen, failure }: Lookup, store: RedisEntrySource): FetchHints['known'] {
  if (failure === undefined) return found ? undefined : { seen }
  return hasCode(failure, 'STORE_UNAVAILABLE') && !store.cutOff ? {} : undefined
}
