import { checkText, invalid, show } from '../../base/check.js'
import type { DefinitionList } from '../../base/definition-list.js'
import { HotlaneError } from '../../base/errors.js'
import type { Client, ClientContext } from '../../runtime/app/client.js'
import type { DirectRedis } from '../../runtime/app/direct-redis.js'
import { LeasedIds } from '../shared/leased-ids.js'
import { type LimiterCalls, type LimiterMemory, MAX_LIMITERS, rulesIn } from '../shared/protocol.js'
import { checkRule, type Rule } from '../shared/rule.js'
import { Scores } from '../shared/scores.js'
import { Slots } from '../shared/slots.js'
import type { Decisions, Limiter, LimiterOptions, Take } from '../shared/types.js'
import { RedisLimiterStore } from '../stores/redis/store.js'
import type { LimiterStore } from '../stores/store.js'
import { Channel, type ChannelContext } from './channel.js'
import { ThreadLimiter } from './limiter.js'
import { JointTakes } from './take-all.js'

/** The limiters of one thread. */
export class LimiterClient implements Client {
  readonly #context: ChannelContext
  readonly #scoresOf: (rule: number) => Scores
  readonly #rules: DefinitionList<Rule>
  readonly #limiters = new Map<string, ThreadLimiter>()
  readonly #channels = new Map<Limiter, Channel>()
  readonly #joint: JointTakes

  constructor({ clock, port, direct, report, seat, assertOpen, latencies }: ClientContext, memory: LimiterMemory) {
    const remote = port.open<LimiterCalls>('limiter')
    // At once, since a thread that spends this fast may not reach the end of its tick before the lease is gone.
    const slots = new Slots(memory.slots, (slot) => {
      remote.tell('low', slot)
      port.send()
    })
    this.#context = {
      clock,
      remote,
      flush: port.send,
      ownStore: ownStoreOf(direct),
      leased: new LeasedIds(memory.leased),
      report,
      slots,
      assertOpen,
      latencies,
    }
    this.#scoresOf = (rule) => new Scores(memory.scores, seat, rule)
    this.#rules = rulesIn(memory)
    this.#joint = new JointTakes(this.#context, this.#channels)
  }

  limiter(name: string, options: LimiterOptions | undefined): Limiter {
    this.#context.assertOpen()
    const known = this.#limiters.get(name)
    if (known && options === undefined) return known
    const wanted = options === undefined ? this.#rules.find(checkText('name', name, 128)) : checkRule(name, options)
    if (!wanted)
      throw invalid('limiter', `${show(name)} is not defined yet; give options, as in { limit: 100, per: '1m' }`)
    const limiter = known ?? this.#open(wanted)
    const defined = JSON.stringify(limiter.rule)
    if (JSON.stringify(wanted) === defined) return limiter
    throw invalid('limiter', `${show(name)} is already defined with other options, ${defined}; pass the same, or none`)
  }

  takeAll(takes: readonly Take[]): Promise<Decisions> {
    return this.#joint.takeAll(takes)
  }

  close(): void {
    for (const limiter of this.#limiters.values()) limiter.close()
  }

  /** Takes the rule that the name has in any thread, or else adds this one. */
  #open(wanted: Rule): ThreadLimiter {
    const index = this.#rules.define(wanted)
    if (index === undefined) {
      throw new HotlaneError(
        'FULL',
        `limiter: no room for more than ${MAX_LIMITERS} limiters; put what varies in the id`,
      )
    }
    const channel = new Channel(this.#context, this.#rules.all()[index], index, this.#scoresOf(index))
    const limiter = new ThreadLimiter(this.#context, channel)
    this.#channels.set(limiter, channel)
    this.#limiters.set(wanted.name, limiter)
    return limiter
  }
}

/** No take waits for this thread's connection to open, or falls back because it will not: the service thread has one too. */
function ownStoreOf(direct: DirectRedis): () => LimiterStore | undefined {
  const route = direct.toRedis<RedisLimiterStore | undefined>(
    undefined,
    (context, redis) => new RedisLimiterStore(context, redis),
  )
  let own: RedisLimiterStore | undefined
  let opening = false
  // The route calls this at once, unless it is still making its client.
  const pick = async (store: typeof own): Promise<void> => {
    own = store
    opening = false
  }
  return () => {
    if (opening) return undefined
    opening = true
    void route(pick)
    return !opening && own?.connected ? own : undefined
  }
}
