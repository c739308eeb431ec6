import { lazyLru } from '../../../base/libraries.js'
import type { Clock, Timer } from '../../../base/clock.js'
import { hasCode } from '../../../base/errors.js'
import { heapBytes, MIB } from '../../../base/heap.js'
import type { RedisClient } from '../../../redis/client.js'
import type { Session } from '../../../redis/connection.js'

/** As long as a counter's batches are kept for a failover. */
const KEEP_MS = 30_000
/** Some 15,000 writes. The oldest go first, since a replica most likely has them. */
const MAX_BYTES = 4 * MIB
const WRITE_BYTES = 250
const AT_ONCE = 64
const RETRY_MS = 1000

export interface Repair {
  /** Whether the store has what the write stored, or a later value. `ageMs` is the time since it was acknowledged. */
  survived?: (ageMs: number) => Promise<boolean>
  remove: () => Promise<unknown>
}

interface Write {
  readonly at: number
  readonly repair: Repair
  /** The stay on the server that acknowledged it. */
  session: Session | undefined
  /** Set once that stay has ended. The write is then kept for as long as the outage lasts. */
  doubted?: boolean
}

/**
 * A failover or a restart can forget an acknowledged write, which brings the old value back for the rest of its ttl.
 * Removing a cached value is always safe, so when a key's server changes, its latest write is repaired without proof of a loss.
 */
export class RecentWrites {
  readonly #writes = lazyLru<string, Write>({
    maxSize: Math.min(MAX_BYTES, Math.floor(heapBytes() / 64)),
    sizeCalculation: (_, redisKey) => 2 * redisKey.length + WRITE_BYTES,
  })
  readonly #clock: Clock
  readonly #redis: RedisClient
  readonly #absorb: (error: unknown) => void
  #retry: Timer | undefined

  constructor(clock: Clock, redis: RedisClient, absorb: (error: unknown) => void) {
    this.#clock = clock
    this.#redis = redis
    this.#absorb = absorb
    redis.watch(this.#review)
  }

  note(redisKey: string, repair: Repair): void {
    this.#writes().set(redisKey, { at: this.#clock.now(), repair, session: this.#sessionOf(redisKey) })
  }

  /** For when a later write begins, which a repair must not undo. */
  forget(redisKey: string): void {
    this.#writes().delete(redisKey)
  }

  readonly #review = (): void => {
    const due: [string, Write][] = []
    for (const [redisKey, write] of Array.from(this.#writes().entries())) {
      const session = this.#sessionOf(redisKey)
      if (
        session &&
        (session === write.session || (session.serverId && session.serverId === write.session?.serverId))
      ) {
        Object.assign(write, { session, doubted: false })
      } else if (!write.doubted && this.#clock.now() - write.at > KEEP_MS) this.#writes().delete(redisKey)
      else if (session) due.push([redisKey, Object.assign(write, { session, doubted: false })])
      else write.doubted = true
    }
    void this.#repairAll(due)
  }

  async #repairAll(due: [string, Write][]): Promise<void> {
    while (due.length > 0) await Promise.all(due.splice(0, AT_ONCE).map((each) => this.#repair(...each)))
  }

  async #repair(redisKey: string, write: Write): Promise<void> {
    try {
      if (await write.repair.survived?.(this.#clock.now() - write.at)) return
      if (this.#writes().peek(redisKey) === write) await write.repair.remove()
    } catch (error) {
      if (!hasCode(error, 'STORE_UNAVAILABLE') && !hasCode(error, 'OUTCOME_UNKNOWN')) return this.#absorb(error)
      Object.assign(write, { session: undefined, doubted: true })
      this.#retry?.cancel()
      this.#retry = this.#clock.after(RETRY_MS, this.#review)
    }
  }

  #sessionOf(redisKey: string): Session | undefined {
    return this.#redis.nodeOf(this.#redis.slotOf(redisKey))?.session
  }
}
