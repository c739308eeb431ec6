// An id's accounts as they lie in Redis, for an operator who does not have the limiter's rule at hand.
// lua/apply.lua writes them, and docs/formats.md has the layout.
import type { RedisClient } from '../../../redis/client.js'
import { hashSlot, slotTag } from '../../../redis/slots.js'

const KINDS = ['window', 'bucket'] as const
const ROW_BYTES = 24

/** Gives the keys that consist of these pieces, with any text between them. */
type Scan = (pieces: string[]) => AsyncIterable<string>

export interface StoredAccount {
  kind: (typeof KINDS)[number]
  /** Units that are spent, or out on lease. */
  used: number
  leased: number
  /** When the window ends, or the bucket is full. */
  resetAt: Date
}

export class StoredAccounts {
  readonly #redis: RedisClient
  readonly #prefix: string
  readonly #scan: Scan

  constructor(redis: RedisClient, prefix: string, scan: Scan) {
    this.#redis = redis
    this.#prefix = prefix
    this.#scan = scan
  }

  /** There are several only while rules of different shapes share the name. */
  async read(name: string, id: string): Promise<StoredAccount[]> {
    return this.#accountsIn(await this.#keysOf(name, id))
  }

  /** Resolves to what there was. A lease ends with the account that has it on record. */
  async reset(name: string, id: string): Promise<StoredAccount[]> {
    const keys = await this.#keysOf(name, id)
    const accounts = await this.#accountsIn(keys)
    await Promise.all(keys.map((key) => this.#send('unlink', key)))
    return accounts
  }

  /** A spare key is named after a rule's shape, so only a scan finds it. */
  async #keysOf(name: string, id: string): Promise<string[]> {
    const stems = KINDS.map((kind) => `${kind}:${encodeURIComponent(name)}:`)
    const firsts = stems.map((stem) => `${this.#prefix}hl:r1:${stem}${id}`)
    const heads = stems.map((stem, i) => `${this.#prefix}hl:r2:${slotTag(hashSlot(firsts[i]))}:${stem}`)
    const keys = new Set(firsts)
    for await (const key of this.#scan([`${this.#prefix}hl:r2:`, `:${id}`])) {
      if (heads.some((head) => key.startsWith(head) && key.slice(key.indexOf(':', head.length) + 1) === id))
        keys.add(key)
    }
    return [...keys]
  }

  async #accountsIn(keys: string[]): Promise<StoredAccount[]> {
    const reads = keys.map(async (key) => {
      const replies = await Promise.all(['get', 'pexpiretime', 'pttl'].map((command) => this.#send(command, key)))
      const [value, expiresAt, leftMs] = replies as [Buffer | null, number, number]
      // This tells the time by Redis's clock, also to a user who may not run TIME.
      return (value && leftMs >= 0 && accountIn(value, expiresAt - leftMs)) || []
    })
    return (await Promise.all(reads)).flat()
  }

  #send(command: string, key: string): Promise<unknown> {
    return this.#redis.send(this.#redis.slotOf(key), { args: [command, key], binary: true }, { repeatable: true })
  }
}

function accountIn(value: Buffer, nowMs: number): StoredAccount | undefined {
  if (value.length === 0 || value.length % ROW_BYTES !== 0) return undefined
  const [[stored, time, rate], ...rows] = Array.from({ length: value.length / ROW_BYTES }, (_, row) =>
    [0, 8, 16].map((offset) => value.readDoubleLE(row * ROW_BYTES + offset)),
  )
  const leased = rows.reduce((sum, [, units, expiresAt]) => sum + (expiresAt > nowMs ? units : 0), 0)
  const used = Math.ceil(Math.max(leased, stored - Math.max(0, nowMs - time) * rate))
  const resetAt = new Date(rate > 0 ? time + stored / rate : time)
  const isLive = stored >= 0 && (leased > 0 || resetAt.getTime() > nowMs)
  return isLive ? { kind: rate > 0 ? 'bucket' : 'window', used, leased, resetAt } : undefined
}
