import { invalid } from '../base/check.js'
import type { Clock, Timer } from '../base/clock.js'
import type { RedisClient } from './client.js'
import type { Connection } from './connection.js'
import type { Info } from './product.js'

/** What an engine keeps in one Redis, in words for a message. */
export interface Kept {
  /** In keys without an expiry. */
  lasting: string[]
  expiring: string[]
}

const POLL_MS = 3000
const REMEDY = 'set maxmemory-policy noeviction, or pass `evictable: true` to accept that'

/** Which keys a server evicts when it is full. Undefined if it has no memory limit, or refuses writes instead. */
export function evictionOf({ maxmemory, maxmemory_policy: policy }: Info): 'any' | 'expiring' | undefined {
  // Some managed services enforce a limit that they do not show.
  if (maxmemory === '0') return undefined
  return policy?.startsWith('allkeys') ? 'any' : policy?.startsWith('volatile') ? 'expiring' : undefined
}

/**
 * Tells an engine, once, when a server begins to evict keys of a kind that the engine keeps there. Redis does not say
 * which keys went. Its questions also keep each connection's `info` fresh, and an engine that keeps nothing asks none.
 */
export class EvictionWatch {
  readonly #clients = new Map<RedisClient, () => Kept>()
  /** How many keys each connection's server had evicted when it was last asked. */
  readonly #evicted = new WeakMap<Connection, { serverId: string; keys: number }>()
  readonly #clock: Clock
  readonly #report: (error: unknown) => void
  readonly #evictable: boolean
  #timer: Timer | undefined
  #told = false

  constructor({ clock, report }: { clock: Clock; report: (error: unknown) => void }, evictable: boolean) {
    this.#clock = clock
    this.#report = report
    this.#evictable = evictable
  }

  watch(redis: RedisClient, kept: () => Kept): void {
    this.#clients.set(redis, kept)
    redis.watch(() => {
      for (const node of redis.nodes()) (node.onInfo = () => this.#compare(node, kept))()
    })
    this.#timer ??= this.#clock.every(POLL_MS, () => this.#poll())
  }

  /** Rejects if the server may evict what the engine keeps there without an expiry. */
  async check(redis: RedisClient): Promise<void> {
    const { lasting } = this.#clients.get(redis)!()
    if (this.#evictable || lasting.length === 0) return
    // What the handshake heard is checked again, so that a mended policy is accepted at once.
    const suspects = redis.nodes().filter(({ info }) => evictionOf(info) === 'any')
    await Promise.allSettled(suspects.map((node) => node.readInfo()))
    const node = suspects.find(({ info }) => evictionOf(info) === 'any')
    if (!node) return
    const risk = `under ${node.info.maxmemory_policy}, Redis at ${node.name} evicts ${lasting.join(', ')} when it is full`
    throw invalid('redis', `${risk}; ${REMEDY}`)
  }

  close(): void {
    this.#timer?.cancel()
  }

  #poll(): void {
    for (const [redis, kept] of this.#clients) {
      const { lasting, expiring } = kept()
      if (lasting.length + expiring.length === 0) continue
      // An outage is reported elsewhere.
      for (const node of redis.nodes()) node.readInfo().catch(() => {})
    }
  }

  #compare(node: Connection, kept: () => Kept): void {
    const { session, info, name } = node
    if (!session || this.#evictable || this.#told) return
    const [before, keys] = [this.#evicted.get(node), Number(info.evicted_keys)]
    this.#evicted.set(node, { serverId: session.serverId, keys })
    if (before?.serverId !== session.serverId || !(keys > before.keys)) return
    const { lasting, expiring } = kept()
    const exposed = info.maxmemory_policy?.startsWith('allkeys') ? [...lasting, ...expiring] : expiring
    if (exposed.length === 0) return
    this.#told = true
    const finding = `Redis at ${name} has begun to evict keys under ${info.maxmemory_policy}`
    this.#report(invalid('redis', `${finding}, which can take this engine's ${exposed.join(', ')}; ${REMEDY}`))
  }
}
