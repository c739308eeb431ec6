import { LRUCache } from 'lru-cache'
import { now } from '../deadline.js'
import {
  type CacheStore,
  type Claim,
  type ClaimRequest,
  LEASE_MS,
  type Stored,
  type StoreListener,
  type Written,
} from './store.js'

const MAX_ENTRY_BYTES = 256 * 2 ** 20
const MAX_GENERATION_BYTES = 32 * 2 ** 20
/** About what the objects around a key cost. */
const OVERHEAD_BYTES = 400

interface Held extends Written {
  storedAt: number
  failures: number
  restUntil: number
}

interface Lease {
  ticket: string
  holder: string
  until: number
}

/** The embedded store: what the scripts in lua/ do, in bounded memory. The least recently used entries go first. */
export class MemoryStore implements CacheStore {
  readonly #entries = new LRUCache<string, Held>({
    maxSize: MAX_ENTRY_BYTES,
    sizeCalculation: (held, key) => held.bytes.length + key.length + OVERHEAD_BYTES,
  })
  readonly #generations = new LRUCache<string, string>({
    maxSize: MAX_GENERATION_BYTES,
    sizeCalculation: (_, scope) => scope.length + OVERHEAD_BYTES,
  })
  /** Every load ends in `fill` or `release`, so these need no expiry. */
  readonly #leases = new Map<string, Lease>()
  readonly #listener: StoreListener

  constructor(listener: StoreListener) {
    this.#listener = listener
  }

  async read(key: string): Promise<Stored | undefined> {
    const held = this.#held(key)
    return held && { version: held.version, ageMs: now() - held.storedAt, bytes: held.bytes }
  }

  async claim(key: string, { holder, seen, urgent }: ClaimRequest): Promise<Claim> {
    const at = now()
    const { version = seen, failures = 0, restUntil = 0 } = this.#held(key) ?? {}
    const { ticket = holder, until = 0 } = this.#leases.get(key) ?? {}
    if (version !== seen) return { state: 'changed', ticket: '', waitMs: 0, failures: 0 }
    if (until > at) return { state: 'busy', ticket, waitMs: until - at, failures }
    if (restUntil > at && !urgent) return { state: 'resting', ticket: '', waitMs: restUntil - at, failures }
    this.#leases.set(key, { ticket, holder, until: at + LEASE_MS })
    return { state: 'granted', ticket, waitMs: 0, failures }
  }

  async renew(key: string, holder: string): Promise<void> {
    const lease = this.#leases.get(key)
    if (lease?.holder === holder) lease.until = now() + LEASE_MS
  }

  async release(key: string, holder: string, restMs: number): Promise<void> {
    if (this.#leases.get(key)?.holder !== holder) return
    this.#leases.delete(key)
    const held = this.#held(key)
    if (held && restMs > 0) {
      held.failures++
      held.restUntil = now() + restMs
    }
    this.#listener.settled(key)
  }

  async fill(key: string, entry: Written): Promise<boolean> {
    if (this.#leases.get(key)?.ticket !== entry.version) return false
    await this.write(key, entry)
    this.#listener.settled(key)
    return true
  }

  async write(key: string, entry?: Written): Promise<void> {
    this.#leases.delete(key)
    if (entry) this.#entries.set(key, { ...entry, storedAt: now(), failures: 0, restUntil: 0 })
    else this.#entries.delete(key)
  }

  async generation(scope: string): Promise<string> {
    return this.#generations.get(scope) ?? ''
  }

  async keepGeneration(scope: string, candidate: string): Promise<string> {
    const generation = this.#generations.get(scope) ?? candidate
    this.#generations.set(scope, generation)
    return generation
  }

  async retire(scope: string): Promise<void> {
    this.#generations.delete(scope)
  }

  #held(key: string): Held | undefined {
    const held = this.#entries.get(key)
    if (!held || now() - held.storedAt < held.keepMs) return held
    this.#entries.delete(key)
    return undefined
  }
}
