// The accounts of ids in this thread's memory. stores/redis/lua/apply.lua is the same logic, and a test holds the two together.
import { capacityOf, rateOf, type Rule, wholeUnits } from './rule.js'
import {
  Kind,
  LEASE_RECORD_MS,
  LEASED_SHARE,
  LEAST_LEASE,
  type Outcome,
  type Renewal,
  type Step,
  type Ticket,
} from './step.js'
import { calendarWindow, shapeOf, windowEnd } from './windows.js'

/** An account, its entry in the Map and the head of its key. */
const ACCOUNT_BYTES = 230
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
  /** Tells it from the id's earlier and later accounts. */
  readonly name: number
  /** When the window opened, or how many spent units have left the bucket. */
  mark: number

  constructor(step: Step, name: number, now: number) {
    const isBucket = step.rule.burst > 0
    this.time = isBucket ? now : windowEnd(step, now)
    this.name = name
    this.mark = isBucket ? 0 : now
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

  /** Leased units stay: they may yet be spent all at once, so they must go on taking room. */
  remove(units: number): void {
    const used = Math.max(this.leased, this.used - units)
    if (this.rate > 0) this.mark += this.used - used
    this.used = used
  }

  /**
   * A unit that the bucket's refill has already made up for must not come back, or it could be spent twice. So spent
   * units drain oldest first, like a queue, and a ticket knows the place of its own. Refunds move the queue on too,
   * wherever they were in it, so the time since the take is a second bound on what can have drained.
   */
  giveBack(units: number, kept: number, { mark, chargedAt }: Ticket, now: number): void {
    const refilled = (now - chargedAt) * this.rate
    const drained = refilled < 1 ? 0 : Math.max(0, Math.min(refilled, this.mark - mark) - kept)
    this.remove(Math.max(0, units - drained))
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

  #drain(until: number): void {
    if (this.rate === 0 || until <= this.time) return
    this.remove((until - this.time) * this.rate)
    this.time = until
  }
}

export class Ledger {
  readonly #accounts = new Map<string, Account>()
  readonly #maxBytes: number
  readonly #whenFull: 'refuse' | 'forget'
  #bytes = 0
  #names = 0
  #hand = this.#accounts.entries()

  constructor(maxBytes: number, whenFull: 'refuse' | 'forget') {
    this.#maxBytes = maxBytes
    this.#whenFull = whenFull
  }

  /** Undefined if it refuses a new id for lack of room. `now` is epoch time. */
  apply(step: Step, now: number): Outcome | undefined {
    const { kind, rule, limit, units, renewal, ticket } = step
    const key = keyOf(rule, step.id)
    let known = this.#accounts.get(key)
    known?.advance(now)
    if (known && ((kind === Kind.RESET && units === 0) || known.expiresAt <= now)) known = void this.#delete(key)
    // A new anchor moves the window's end. The count stands unless one of that anchor's edges has passed meanwhile.
    const anchored = step.anchor !== undefined && kind !== Kind.CHARGE ? calendarWindow(step, now) : undefined
    if (known && anchored && known.mark < anchored.from) known = undefined
    const account = known ?? new Account(step, ++this.#names, now)
    const capacity = capacityOf(rule, limit)
    const rate = limit > 0 ? rateOf(rule, limit) : account.rate
    let ok = true
    let granted = 0
    let spent = 0
    if (kind === Kind.TAKE || kind === Kind.GET) ok = units <= wholeUnits(capacity - account.used)
    if (kind === Kind.TAKE || kind === Kind.CHARGE) {
      if (ok && !known && !this.#add(key, account, now)) return undefined
      if (ok) account.used += spent = units
      if (kind === Kind.TAKE || !known) account.rate = rate
      if (anchored) account.time = anchored.to
    } else if (kind === Kind.REFUND) {
      account.remove(units)
    } else if (kind === Kind.RESET) {
      if (known) account.time = Math.floor(now) + units
    } else if (ticket) {
      if (ticket.window === account.name) account.giveBack(units, step.kept!, ticket, now)
    } else if (renewal) {
      ok = account.endLease(renewal)
      // Only a take opens a window, moves its end or sets a bucket's rate. A lease would keep that take from the store.
      const wanted = rate !== account.rate || (anchored && anchored.to !== account.time) ? 0 : units
      if (known) granted = account.beginLease(renewal.newName, ok ? renewal.keep : 0, wanted, capacity, now)
    }
    const { leased } = account
    const isBucket = rule.burst > 0
    // What an unlimited bucket admits is no debt for a later limit.
    if (isBucket && limit === Infinity && (spent > 0 || (renewal && ok))) {
      account.remove(Math.max(0, account.used - leased - rule.burst))
    }
    return {
      ok,
      granted,
      free: capacity - account.used,
      leased,
      date: now,
      endsInMs: (anchored?.to ?? account.time) - now,
      window: account.name,
      mark: isBucket ? account.mark + account.used - leased - spent : account.time,
      chargedAt: isBucket ? now : 0,
    }
  }

  #add(key: string, account: Account, now: number): boolean {
    this.#delete(key)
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
    if (this.#accounts.delete(key)) this.#bytes -= bytesOf(key)
  }
}

function keyOf(rule: Rule, id: string): string {
  return `${shapeOf(rule)}:${rule.name.length}:${rule.name}${id}`
}

function bytesOf(key: string): number {
  return ACCOUNT_BYTES + 2 * key.length
}
