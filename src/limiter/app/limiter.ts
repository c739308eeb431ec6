import { checkSignal } from '../../base/abort.js'
import { checkInteger, checkOptions, show } from '../../base/check.js'
import { type Clock, MAX_TIMER_MS } from '../../base/clock.js'
import { traceMethods, Tracer } from '../../base/diagnostics.js'
import { checkDuration, type Duration } from '../../base/duration.js'
import { closedError, HotlaneError } from '../../base/errors.js'
import type { Id } from '../../base/id.js'
import { outOfLine } from '../../base/out-of-line.js'
import { capacityOf, type Rule } from '../shared/rule.js'
import type { Scores } from '../shared/scores.js'
import { Kind } from '../shared/step.js'
import type { Decision, Limiter, TakeOptions } from '../shared/types.js'
import type { Channel, ChannelContext } from './channel.js'
import { Queue } from './queue.js'
import { checkLength, checkRequest, type Request, TAKE_OPTIONS } from './request.js'

const WAIT_OPTIONS = [...TAKE_OPTIONS, 'wait', 'signal'] as const
const MAX_WAITERS = 100_000

type WaitOptions = TakeOptions & { wait?: Duration; signal?: AbortSignal }

/** A limiter on one thread. */
export class ThreadLimiter implements Limiter {
  readonly name: string
  readonly perMs: number | undefined
  readonly burst: number | undefined
  readonly rule: Rule
  /** Not public: the adapters read it. */
  readonly clock: Clock
  readonly #limit: number
  readonly #scores: Scores
  readonly #assertOpen: () => void
  readonly #channel: Channel
  readonly #queues = new Map<string, Queue>()
  readonly #tracer: Tracer
  #waiters = 0
  // Every id is cold at first. Were these inlined, they would use up V8's budget for the hot path in some runs (bench/suites/limits.js).
  readonly #checkedTake = outOfLine((id: Id, options: WaitOptions | undefined) => this.#take(id, options))
  readonly #checkedTakeLocal = outOfLine((id: Id, options: TakeOptions | undefined) =>
    this.#takeLocal(this.#check(id, checkOptions('takeLocal', options, TAKE_OPTIONS))),
  )

  static {
    traceMethods(this.prototype, ['settle', 'refund', 'reset'], (limiter) => limiter.#tracer)
  }

  constructor({ clock, assertOpen, latencies }: ChannelContext, channel: Channel) {
    const { rule } = channel
    this.name = rule.name
    this.perMs = rule.resets ? undefined : rule.perMs
    this.burst = rule.burst > 0 ? rule.burst : undefined
    this.rule = rule
    this.clock = clock
    this.#limit = Number(rule.limit)
    this.#scores = channel.scores
    this.#assertOpen = assertOpen
    this.#channel = channel
    this.#tracer = new Tracer('limiter', rule.name, latencies)
  }

  takeLocal(id: Id, options?: TakeOptions): Decision | undefined {
    const decision = this.#plainTake(id, options)
    return decision ? this.#scores.countLocal(decision) : this.#checkedTakeLocal(id, options)
  }

  // Not async: returning a promise from an async function takes two more turns of the microtask queue.
  take(id: Id, options?: WaitOptions): Promise<Decision> {
    const decision = this.#plainTake(id, options)
    return decision ? Promise.resolve(this.#scores.countLocal(decision)) : this.#checkedTake(id, options)
  }

  async get(id: Id, options?: TakeOptions): Promise<Decision> {
    const request = this.#check(id, checkOptions('get', options, TAKE_OPTIONS))
    return (
      this.#channel.getLocal(request, request.cost, this.clock.now(), true) ??
      this.#tracer.call('get', id, () => this.#channel.get(request, request.cost))
    )
  }

  async settle(decision: Decision, cost: number): Promise<void> {
    this.#assertOpen()
    await this.#channel.settle(decision, checkInteger('cost', cost, 0))
  }

  async refund(id: Id, units: number = 1): Promise<void> {
    await this.#channel.change(Kind.REFUND, this.#check(id), checkInteger('units', units, 1))
  }

  async reset(id: Id, options?: { after?: Duration }): Promise<void> {
    const { after } = checkOptions('reset', options, ['after'])
    const afterMs = after === undefined ? 0 : checkLength(this.rule, 'after', after, 0)
    await this.#channel.change(Kind.RESET, this.#check(id), afterMs)
  }

  close(): void {
    this.#channel.close()
    for (const queue of this.#queues.values()) queue.close(closedError())
  }

  /** A take without options of a hot id, which needs no checks (bench/suites/limits.js). */
  #plainTake(id: Id, options: unknown): Decision | undefined {
    return options === undefined ? this.#channel.takeLocal(id, 1, this.#limit, undefined, this.clock.now()) : undefined
  }

  #takeLocal({ given, cost, limit, anchor }: Request): Decision | undefined {
    const decision = this.#channel.takeLocal(given, cost, limit, anchor, this.clock.now())
    return decision && this.#scores.count(decision, true)
  }

  #take(id: Id, options: WaitOptions | undefined): Promise<Decision> {
    try {
      const { wait, signal } = checkOptions('take', options, WAIT_OPTIONS)
      const request = this.#check(id, options)
      const waitMs = wait === undefined ? 0 : checkDuration('wait', wait, 0, MAX_TIMER_MS)
      checkSignal(signal)?.throwIfAborted()
      if (waitMs > 0 && request.cost <= capacityOf(this.rule, request.limit)) {
        return this.#tracer.call('take', id, () => this.#wait(request, waitMs, signal))
      }
      const decision = this.#takeLocal(request)
      if (decision) return Promise.resolve(decision)
      return this.#tracer.call('take', id, () => this.#channel.take(request, true))
    } catch (error) {
      return this.#tracer.call('take', id, () => Promise.reject(error))
    }
  }

  async #wait(request: Request, waitMs: number, signal: AbortSignal | undefined): Promise<Decision> {
    if (this.#waiters >= MAX_WAITERS) {
      throw new HotlaneError(
        'FULL',
        `${MAX_WAITERS} takes of ${show(this.name)} are waiting; await some before making more`,
      )
    }
    const { id } = request
    const queue = this.#queues.get(id) ?? new Queue(this.clock, this.#channel, () => this.#queues.delete(id))
    this.#queues.set(id, queue)
    this.#waiters++
    try {
      return this.#scores.count(await queue.join(request, waitMs, signal), false)
    } finally {
      this.#waiters--
    }
  }

  #check(id: Id, options?: TakeOptions): Request {
    this.#assertOpen()
    return checkRequest(this.rule, id, options)
  }
}
