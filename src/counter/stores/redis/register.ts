import { HotlaneError } from '../../../base/errors.js'
import { isPassing, type RedisClient } from '../../../redis/client.js'
import { Refusal } from '../../../redis/connection.js'
import { type Request, Script } from '../../../redis/script.js'
import type { Keyspace } from '../keys.js'
import type { Register } from '../register.js'
import enterLua from './lua/enter.lua.js'

const ENTER = new Script(enterLua)

/** One hash in slot 0, with a field for each writer. */
export class RedisRegister implements Register {
  readonly partition = 0
  readonly isSql = false
  readonly #redis: RedisClient
  readonly #key: string
  #mayAskTime = true

  constructor(redis: RedisClient, space: Keyspace) {
    this.#redis = redis
    this.#key = space.key(0, 'watermarks')
  }

  async time(): Promise<number | undefined> {
    if (!this.#mayAskTime) return undefined
    try {
      const [seconds, micros] = (await this.#attempt({ args: ['time'] })) as string[]
      return Number(seconds) * 1000 + Math.floor(Number(micros) / 1000)
    } catch (error) {
      if (!(error instanceof Refusal && /^(NOPERM|ERR)$/.test(error.reason))) throw error
      this.#mayAskTime = false
      return undefined
    }
  }

  async put(writer: string, text: string | undefined): Promise<boolean> {
    const args = text === undefined ? ['hdel', this.#key, writer] : ['hset', this.#key, writer, text]
    await this.#attempt({ args }).catch((error: unknown) => {
      if (text === undefined || !(error instanceof Refusal) || error.reason !== 'OOM') throw error
      return this.#attempt(ENTER.request([this.#key], [writer, text]))
    })
    return true
  }

  async size(): Promise<number> {
    return ((await this.#attempt({ args: ['hkeys', this.#key] })) as string[]).length
  }

  async list(): Promise<Map<string, string>> {
    return new Map(Object.entries((await this.#attempt({ args: ['hgetall', this.#key] })) as Record<string, string>))
  }

  #attempt(request: Request): Promise<unknown> {
    return this.#redis.attempt(0, request).catch((error: unknown) => {
      throw error instanceof Refusal && isPassing(error) ? new HotlaneError('STORE_UNAVAILABLE', error.message) : error
    })
  }
}
