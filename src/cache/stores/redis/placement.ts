import type { RedisClient } from '../../../redis/client.js'
import type { Connection } from '../../../redis/connection.js'
import { SLOT_COUNT } from '../../../redis/shared/target.js'
import { slotTag } from '../../../redis/slots.js'

/** Where in a Cluster the hot copies of a key go. Every process with the same slot map picks the same places. */
export class Placement {
  readonly #redis: RedisClient
  /** Each primary and the hash tag of its lowest slot, in the order of those slots. */
  #primaries: { node: Connection; tag: string }[] | undefined

  constructor(redis: RedisClient) {
    this.#redis = redis
    redis.watch(() => (this.#primaries = undefined))
  }

  /** Picks evenly among a key's own primary (undefined) and the `copies` primaries after it (their hash tags). */
  pick(key: string, copies: number, uniform: number): string | undefined {
    const primaries = (this.#primaries ??= this.#survey())
    const offset = Math.floor(uniform * Math.min(copies + 1, primaries.length))
    if (offset === 0) return undefined
    const home = this.#redis.nodeOf(this.#redis.slotOf(key))
    return primaries[(primaries.findIndex(({ node }) => node === home) + offset) % primaries.length].tag
  }

  #survey(): { node: Connection; tag: string }[] {
    const tags = new Map<Connection, string>()
    for (let slot = 0; slot < SLOT_COUNT; slot++) {
      const node = this.#redis.nodeOf(slot)
      if (node && !tags.has(node)) tags.set(node, slotTag(slot))
    }
    return Array.from(tags, ([node, tag]) => ({ node, tag }))
  }
}
