import { show } from '../../../base/check.js'
import { HotlaneError } from '../../../base/errors.js'
import type { RedisClient } from '../../../redis/client.js'
import { Refusal } from '../../../redis/connection.js'
import { type Request, Script } from '../../../redis/script.js'
import { markOf, Sketch } from '../../shared/sketch.js'
import type { Keyspace } from '../keys.js'
import type { SketchKey, SketchStore } from '../store.js'
import hashProbeLua from './lua/hash-probe.lua.js'

const HASH_PROBE = new Script(hashProbeLua)
/** Every length of a last block, and text that is not ASCII. */
const PROBE_MEMBERS = Array.from({ length: 24 }, (_, length) => `${'hotlane counts 42 members'.slice(0, length)}é`)

/** Redis stands still while it merges, and a key's value has up to 12 KB. */
const KEYS_PER_ROUND = 200

/** Reads distinct counts. Redis counts what one short PFCOUNT can reach, and any other union is made here. */
export class RedisSketches implements SketchStore {
  readonly #redis: RedisClient
  readonly #space: Keyspace

  constructor(redis: RedisClient, space: Keyspace) {
    this.#redis = redis
    this.#space = space
  }

  async count(keys: Iterable<SketchKey>): Promise<number> {
    const union = new Sketch()
    let round: SketchKey[] = []
    let isOnlyRound = true
    for (const key of keys) {
      if (round.length === KEYS_PER_ROUND) {
        await this.#merge(round, union)
        ;[round, isOnlyRound] = [[], false]
      }
      round.push(key)
    }
    const counted = isOnlyRound ? await this.#countThere(round) : undefined
    if (counted !== undefined) return counted
    await this.#merge(round, union)
    return union.count()
  }

  async hashesAlike(): Promise<boolean> {
    const value = await this.#send<Buffer | null>(
      0,
      HASH_PROBE.request([this.#space.distinctKey(0, 'probe')], PROBE_MEMBERS, true),
    )
    const [here, there] = [new Sketch(), new Sketch()]
    for (const member of PROBE_MEMBERS) here.add(markOf(member))
    return value !== null && there.mergeStored(value) && there.marks().join() === here.marks().join()
  }

  /** Undefined if the keys have to be read one by one, which also finds the one that is of another type. */
  async #countThere(keys: SketchKey[]): Promise<number | undefined> {
    if (keys.length === 0) return 0
    const [{ slot }] = keys
    if (keys.some((each) => each.slot !== slot) && this.#redis.sharded) return undefined
    try {
      return await this.#send<number>(slot, { args: ['pfcount', ...keys.map(({ key }) => key)] })
    } catch (error) {
      if (error instanceof Refusal && ['CROSSSLOT', 'WRONGTYPE'].includes(error.reason)) return undefined
      throw error
    }
  }

  async #merge(keys: SketchKey[], union: Sketch): Promise<void> {
    const reads = keys.map(async ({ key, slot }) => {
      const value = await this.#send<Buffer | null>(slot, { args: ['get', key], binary: true }).catch(
        (error: unknown) =>
          error instanceof Refusal && error.reason === 'WRONGTYPE' ? Buffer.of() : Promise.reject(error),
      )
      if (value === null || union.mergeStored(value)) return
      throw new HotlaneError('STORE_REJECTED', `key ${show(key)} holds something that is not a HyperLogLog of Redis`)
    })
    await Promise.all(reads)
  }

  #send<T>(slot: number, request: Request): Promise<T> {
    return this.#redis.send(slot, request, { repeatable: true }) as Promise<T>
  }
}
