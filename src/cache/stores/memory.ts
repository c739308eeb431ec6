import { lazyLru } from '../../base/libraries.js'
import type { Clock, Timer } from '../../base/clock.js'
import { heapBytes } from '../../base/heap.js'
import { cacheOf, keyOf, unpackHead } from '../shared/entry.js'
import type { CacheStore, LeaseReply, LeaseRequest, Stored, StoreListener, Written } from './store.js'

const MAX_ENTRY_BYTES = 256 * 2 ** 20
const MAX_GENERATION_BYTES = Math.min(32 * 2 ** 20, Math.floor(heapBytes() / 32))
/** About what the objects around a key cost. */
const OVERHEAD_BYTES = 400
/** Values lie outside the heap, and keys in it. In a small heap a key weighs more, so that all fit in a 16th of it. */
const KEY_WEIGHT = Math.ceil(MAX_ENTRY_BYTES / (heapBytes() / 16))
/** Dead entries are looked for a slice at a time, so that the thread is never held up. */
const SWEEP_MS = 100
const SWEEP_SLICE = 1000

interface Held extends Written {
  storedAt: number
  failures: number
  restUntil: number
  /** How many scopes had been retired when its generations were last found current. */
  checkedAfter: number
}

interface Lease {
  ticket: string
  holder: string
  until: number
}

/** The embedded store: what the scripts in lua/ do, in bounded memory. The least recently used entries go first. */
export class MemoryCacheStore implements CacheStore {
  readonly makesCopies = false
  readonly #entries = lazyLru<string, Held>({
    maxSize: MAX_ENTRY_BYTES,
    sizeCalculation: (held, key) => held.bytes.length + (key.length + OVERHEAD_BYTES) * KEY_WEIGHT,
  })
  readonly #generations = lazyLru<string, string>({
    maxSize: MAX_GENERATION_BYTES,
    sizeCalculation: (_, scope) => scope.length + OVERHEAD_BYTES,
  })
  /** Every load ends in `fill` or `release`, so these need no expiry. */
  readonly #leases = new Map<string, Lease>()
  readonly #clock: Clock
  #listener!: StoreListener
  #sweeper: Timer | undefined
  /** Oldest first. A walk whose next entry has been used meanwhile ends early, and the next walk makes up for it. */
  #unswept: Iterator<string> = [].values()
  #retirements = 0

  constructor(clock: Clock) {
    this.#clock = clock
  }

  open(listener: StoreListener): void {
    this.#sweeper = this.#clock.every(SWEEP_MS, () => this.#sweep())
    this.#listener = listener
  }

  async read(key: string): Promise<Stored | undefined> {
    const held = this.#held(key)
    if (!held) return undefined
    const { version, storedAt, bytes } = held
    return { version, ageMs: this.#clock.now() - storedAt, bytes, start: 0, end: bytes.length }
  }

  async lease(key: string, { holder, seen, urgent, leaseMs }: LeaseRequest): Promise<LeaseReply> {
    const at = this.#clock.now()
    const { version = seen, failures = 0, restUntil = 0 } = this.#held(key) ?? {}
    const { ticket = holder, until = 0 } = this.#leases.get(key) ?? {}
    if (version !== seen) return { state: 'changed', ticket: '', waitMs: 0, failures: 0 }
    if (until > at) return { state: 'busy', ticket, waitMs: until - at, failures }
    if (restUntil > at && !urgent) return { state: 'resting', ticket: '', waitMs: restUntil - at, failures }
    this.#leases.set(key, { ticket, holder, until: at + leaseMs })
    return { state: 'granted', ticket, waitMs: 0, failures }
  }

  async renew(key: string, holder: string, leaseMs: number): Promise<void> {
    const lease = this.#leases.get(key)
    if (lease?.holder === holder) lease.until = this.#clock.now() + leaseMs
  }

  async release(key: string, holder: string, restMs: number): Promise<void> {
    if (this.#leases.get(key)?.holder !== holder) return
    this.#leases.delete(key)
    const held = this.#held(key)
    if (held && restMs > 0) {
      held.failures++
      held.restUntil = this.#clock.now() + restMs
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
    if (entry)
      this.#entries().set(key, { ...entry, storedAt: this.#clock.now(), failures: 0, restUntil: 0, checkedAfter: -1 })
    else this.#entries().delete(key)
  }

  outage(): undefined {}

  async generation(scope: string): Promise<string> {
    return this.#generations().get(scope) ?? ''
  }

  async keepGeneration(scope: string, candidate: string): Promise<string> {
    const generation = this.#generations().get(scope) ?? candidate
    this.#generations().set(scope, generation)
    return generation
  }

  async retire(scope: string): Promise<void> {
    this.#generations().delete(scope)
    this.#retirements++
  }

  /** No other engine writes here. */
  async catchUp(): Promise<void> {}

  close(): void {
    this.#sweeper?.cancel()
  }

  #sweep(): void {
    const at = this.#clock.now()
    for (let step = 0; step < SWEEP_SLICE; step++) {
      const next = this.#unswept.next()
      if (next.done) return void (this.#unswept = this.#entries().rkeys())
      const held = this.#entries().peek(next.value)!
      if (at - held.storedAt >= held.keepMs || this.#isVoid(next.value, held)) this.#entries().delete(next.value)
    }
  }

  #isVoid(key: string, held: Held): boolean {
    if (this.#retirements === 0 || held.checkedAfter === this.#retirements) return false
    held.checkedAfter = this.#retirements
    const name = cacheOf(key)
    return unpackHead(held.bytes).lineage.some(
      ([tag, generation]) => this.#generations().peek(keyOf(name, tag)) !== generation,
    )
  }

  #held(key: string): Held | undefined {
    const held = this.#entries().get(key)
    if (!held || this.#clock.now() - held.storedAt < held.keepMs) return held
    this.#entries().delete(key)
    return undefined
  }
}
