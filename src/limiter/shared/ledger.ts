// The accounts of ids in this thread's memory. stores/redis/lua/apply.lua is the same logic, and a test holds the two together.
import { capacityOf, type Rule, wholeUnits } from './rule.js'
import { Kind, LEASE_RECORD_MS, LEASED_SHARE, LEAST_LEASE, type Outcome, type Renewal, type Step } from './step.js'
import { windowEnd } from './windows.js'

/** An account, its entry in the Map and the head of its key. */
const ACCOUNT_BYTES = 200
/** Each new account pays for a look at a few old ones, and at more when there is no room. */
const SWEEP_STEPS = 2
const FULL_SWEEP_STEPS = 64

interface LeaseRecord {
  name: number
  units: number
  expiresAt: number
}

const NO_LEASES: readonly LeaseRecord[] = []

/** One id's window or bucket. A bucket is a window that never ends, and whose `used` drains away. */
class Account {
  /** Spent or leased. */
  used = 0
  /** When the window ends, or up to when the bucket has been drained. */
  time: number
  /** Units per millisecond, under the limit of the last take. 0 for a window. */
  rate = 0
  /** Oldest first. */
  leases = NO_LEASES

  constructor(time: number) {
    this.time = time
  }

  get leased(): number {
    return this.leases.reduce((sum, { units }) => sum + units, 0)
  }

  get expiresAt(): number {
    if (this.rate === 0) return this.time
    // Rounded up, since a quick refill would vanish beside an epoch time, and the account with it.
    return this.time + Math.ceil(this.used / this.rate) + (this.leases.length > 0 ? LEASE_RECORD_MS : 0)
  }

  advance(now: number): void {
    while (this.leases.length > 0 && this.leases[0].expiresAt <= now) {
      this.#drain(this.leases[0].expiresAt)
      this.leases = this.leases.slice(1)
    }
    this.#drain(now)
  }

  /** Returns whether the lease was on record. */
  endLease({ oldName, giveBack }: Renewal): boolean {
    if (!this.leases.some(({ name }) => name === oldName)) return false
    this.leases = this.leases.filter(({ name }) => name !== oldName)
    this.used -= giveBack
    return true
  }

  /** Returns how many units it adds to those that are kept. */
  beginLease(name: number, kept: number, wanted: number, capacity: number, now: number): number {
    const { leased, leases } = this
    const pool = (capacity - this.used + leased + kept) / LEASED_SHARE
    const size = Math.floor(Math.min(wanted, pool / Math.max(2, leases.length + 1), pool - leased))
    const units = size < LEAST_LEASE ? kept : Math.max(size, kept)
    if (units > 0) this.leases = [...leases, { name, units, expiresAt: now + LEASE_RECORD_MS }]
    this.used += units - kept
    return units - kept
  }

  /** Leased units do not drain: they may yet be spent all at once, so they must go on taking room. */
  #drain(until: number): void {
    if (this.rate === 0 || until <= this.time) return
    this.used = Math.max(this.leased, this.used - (until - this.time) * this.rate)
    this.time = until
  }
}

export class Ledger {
  readonly #accounts = new Map<string, Account>()
  readonly #maxBytes: number
  readonly #whenFull: 'refuse' | 'forget'
  #bytes = 0
  #hand = this.#accounts.entries()

  constructor(maxBytes: number, whenFull: 'refuse' | 'forget') {
    this.#maxBytes = maxBytes
    this.#whenFull = whenFull
  }

  /** Undefined if it refuses a new id for lack of room. `now` is epoch time. */
  apply({ kind, rule, id, limit, units, renewal }: Step, now: number): Outcome | undefined {
    const key = keyOf(rule, id)
    let known = this.#accounts.get(key)
    known?.advance(now)
    if (known && (kind === Kind.RESET || known.expiresAt <= now)) known = void this.#delete(key)
    const account = known ?? new Account(rule.burst > 0 ? now : windowEnd(rule, now))
    const capacity = capacityOf(rule, limit)
    let ok = true
    let granted = 0
    if (kind === Kind.TAKE || kind === Kind.GET) ok = units <= wholeUnits(capacity - account.used)
    if (kind === Kind.TAKE) {
      if (ok && !known && !this.#add(key, account, now)) return undefined
      if (ok) account.used += units
      if (rule.burst > 0 && limit > 0) account.rate = limit / rule.perMs
    } else if (kind === Kind.REFUND) {
      account.used = Math.max(account.leased, account.used - units)
    } else if (renewal) {
      ok = account.endLease(renewal)
      // Only a take opens a window, or sets a bucket's rate. A lease would keep that take from the store.
      const wanted = rule.burst > 0 && account.rate !== limit / rule.perMs ? 0 : units
      if (known) granted = account.beginLease(renewal.newName, ok ? renewal.keep : 0, wanted, capacity, now)
    }
    return {
      ok,
      granted,
      free: capacity - account.used,
      leased: account.leased,
      date: now,
      endsInMs: account.time - now,
    }
  }

  #add(key: string, account: Account, now: number): boolean {
    const isFull = (): boolean => this.#bytes + bytesOf(key) > this.#maxBytes
    for (let steps = 0; steps < (isFull() ? FULL_SWEEP_STEPS : SWEEP_STEPS); steps++) {
      const { value } = this.#hand.next()
      if (!value) this.#hand = this.#accounts.entries()
      else if (value[1].expiresAt <= now || (this.#whenFull === 'forget' && isFull())) this.#delete(value[0])
    }
    if (isFull()) return false
    this.#accounts.set(key, account)
    this.#bytes += bytesOf(key)
    return true
  }

  #delete(key: string): void {
    this.#accounts.delete(key)
    this.#bytes -= bytesOf(key)
  }
}

function keyOf({ name }: Rule, id: string): string {
  return `${name.length}:${name}${id}`
}

function bytesOf(key: string): number {
  return ACCOUNT_BYTES + 2 * key.length
}
