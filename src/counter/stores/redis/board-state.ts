import type { Clock } from '../../../base/clock.js'
import type { RedisClient } from '../../../redis/client.js'
import { type Argument, Script } from '../../../redis/script.js'
import type { BoardState, BoardStep, Claim, ClaimRequest, Marks } from '../board-state.js'
import type { CounterKeys } from '../keys.js'
import type { Ranked } from '../ranking.js'
import claimLua from './lua/board-claim.lua.js'
import commitLua from './lua/board-commit.lua.js'
import markLua from './lua/board-mark.lua.js'
import type { Registry } from './registry.js'

const CLAIM = new Script(claimLua)
const COMMIT = new Script(commitLua)
const MARK = new Script(markLua)

/**
 * Two keys beside the board. The stale ids are a sorted set, scored by the turn in which each was first listed.
 * The state is a hash, with times in epoch seconds:
 *
 *   turn        how many steps have been claimed
 *   claim       the step that is being worked on, as JSON
 *   sweep       where a pass over all totals stands, while there is one
 *   filled      present once a sweep has reached its end
 *   ranked      present while the board has members, so that its deletion is noticed
 *   unranked    the nonces of the counter's definitions without a board, as last seen
 *   due:REASON  when another sweep is wanted
 *   writer:ID   when a writer last said that it is changing totals which it has yet to list
 */
export class RedisBoardState implements BoardState {
  readonly #redis: RedisClient
  readonly #clock: Clock
  readonly #registry: Registry

  constructor(redis: RedisClient, clock: Clock, registry: Registry) {
    this.#redis = redis
    this.#clock = clock
    this.#registry = registry
  }

  async mark(counter: CounterKeys, { ids, writer, writing, sweep }: Marks): Promise<void> {
    const args = [this.#seconds(), writer, Number(writing), Number(sweep), ...ids]
    await this.#run(MARK, counter, counter.allTimeKeys().slice(1), args)
  }

  async claim(counter: CounterKeys, { role, lastTurn, first }: ClaimRequest): Promise<Claim> {
    const unranked = await this.#registry.unranked(counter.definition.name)
    const args = [this.#seconds(), this.#clock.uniqueId(), lastTurn ?? '', role, unranked, Number(first)]
    return JSON.parse((await this.#run(CLAIM, counter, counter.allTimeKeys(), args)) as string) as Claim
  }

  async commit(counter: CounterKeys, step: BoardStep, totals: Ranked[], sweep?: string | null): Promise<void> {
    const scores = JSON.stringify(totals.map(([id, total]) => [id, String(-total)]))
    const args = [step.token, sweep === null ? 'end' : (sweep ?? 'keep'), scores]
    await this.#run(COMMIT, counter, counter.allTimeKeys().slice(0, 2), args)
  }

  #seconds(): number {
    return Math.floor(this.#clock.date() / 1000)
  }

  #run(script: Script, counter: CounterKeys, keys: string[], args: Argument[]): Promise<unknown> {
    return this.#redis.send(counter.boardSlot, script.request(keys, args), { repeatable: true })
  }
}
