import { HotlaneError } from '../../../base/errors.js'
import { isPassing, type RedisClient } from '../../../redis/client.js'
import { type Argument, Script } from '../../../redis/script.js'
import { slotTag } from '../../../redis/slots.js'
import { byRate, type HotKey, KINDS } from '../../shared/protocol.js'
import { type HotStore, MAX_KEYS, type Period, PERIOD_MS } from '../store.js'
import reportLua from './lua/report.lua.js'

const REPORT = new Script(reportLua)
/** Two periods are alive at a time. With a third name, none is reused in the instant in which it expires. */
const TURNS = ['a', 'b', 'c']

/**
 * One sorted set of rates for each period, in slot 0. The last period's set has every engine's report, and the running
 * one's has what is new, so a key's rate is the higher of the two. Both expire by Redis's clock, and nothing is kept
 * for each engine: one that has died is simply missing from later periods.
 */
export class RedisHotStore implements HotStore {
  readonly #redis: RedisClient
  readonly #rates: string[]
  readonly #engines: string[]

  constructor(prefix: string, redis: RedisClient) {
    this.#redis = redis
    const inTurns = (name: string): string[] => TURNS.map((turn) => `${prefix}hl:h1:${slotTag(0)}:${name}:${turn}`)
    this.#rates = inTurns('rates')
    this.#engines = inTurns('engines')
  }

  async report(keys: readonly HotKey[], last: number | undefined): Promise<Period> {
    const pairs = keys.flatMap(({ kind, name, id, perSecond }) => [`${-perSecond}`, JSON.stringify([kind, name, id])])
    const request = REPORT.request(
      [...this.#rates, ...this.#engines],
      [`${PERIOD_MS}`, `${MAX_KEYS}`, `${last ?? ''}`, ...pairs],
    )
    const reply = await this.#redis.attempt(0, request).catch((error: Error) => {
      throw isPassing(error) ? new HotlaneError('STORE_UNAVAILABLE', error.message) : error
    })
    const [number, endsInMs, engines] = reply as number[]
    return { number, endsInMs, engines }
  }

  async top(limit: number): Promise<HotKey[]> {
    const sets = this.#rates.map((key) => this.#send<string[]>(0, 'zrange', key, 0, limit - 1, 'withscores'))
    const rates = new Map<string, number>()
    for (const flat of await Promise.all(sets)) {
      for (let i = 0; i < flat.length; i += 2)
        rates.set(flat[i], Math.max(rates.get(flat[i]) ?? 0, -Number(flat[i + 1])))
    }
    return [...rates]
      .flatMap(([member, perSecond]) => keyIn(member, perSecond) ?? [])
      .sort(byRate)
      .slice(0, limit)
  }

  /** How many engines have reported lately. */
  async engines(): Promise<number> {
    const counts = await Promise.all(this.#engines.map((key) => this.#send<string | null>(0, 'get', key)))
    return Math.max(...counts.map(Number))
  }

  #send<T>(slot: number, ...args: Argument[]): Promise<T> {
    return this.#redis.send(slot, { args }, { repeatable: true }) as Promise<T>
  }
}

/** Undefined for a kind that only a later version knows. */
function keyIn(member: string, perSecond: number): HotKey | undefined {
  const [kind, name, id] = JSON.parse(member) as [HotKey['kind'], string, string]
  return KINDS.includes(kind) ? { kind, name, id, perSecond } : undefined
}
