import type { Clock, Timer } from '../../base/clock.js'
import { LeasedIds } from '../shared/leased-ids.js'
import type { LimiterMemory } from '../shared/protocol.js'
import type { Rule } from '../shared/rule.js'
import { Place, SLOT_COUNT, Slots } from '../shared/slots.js'
import type { Job } from '../stores/store.js'
import { type Demand, Lease, type LeaseContext } from './lease.js'
import type { Question } from './question.js'

/** At each round a lease is renewed if it has been used since the last, and otherwise goes back. */
const ROUND_MS = 250

/** The process's hot ids, at most one for each slot. */
export class Leases {
  readonly #context: LeaseContext
  readonly #leased: LeasedIds
  readonly #byId = new Map<Rule, Map<string, Lease>>()
  readonly #bySlot = new Map<number, Lease>()
  readonly #spareSlots = Array.from({ length: SLOT_COUNT }, (_, index) => SLOT_COUNT - 1 - index)
  #generation = 0
  #timer: Timer | undefined

  constructor(clock: Clock, memory: LimiterMemory, demand: Demand, send: (job: Job) => void) {
    // Later, since this thread spends a lease in the midst of that lease's own work.
    const slots = new Slots(memory.slots, (slot) => clock.endOfTick(() => this.renew(slot)))
    this.#context = { clock, slots, demand, send }
    this.#leased = new LeasedIds(memory.leased)
  }

  get size(): number {
    return this.#bySlot.size
  }

  sizeOf(rule: Rule): number {
    return this.#byId.get(rule)?.size ?? 0
  }

  find(rule: Rule, id: string): Lease | undefined {
    return this.#byId.get(rule)?.get(id)
  }

  /** Undefined while every slot is taken. */
  open(question: Question): Lease | undefined {
    const slot = this.#spareSlots.pop()
    if (slot === undefined) return undefined
    const lease = new Lease(this.#context, new Place(slot, ++this.#generation), question)
    const ofRule = this.#byId.get(lease.rule) ?? new Map<string, Lease>()
    this.#byId.set(lease.rule, ofRule.set(lease.id, lease))
    this.#bySlot.set(slot, lease)
    this.#leased.add(lease.rule, lease.id)
    this.#timer ??= this.#context.clock.every(ROUND_MS, () => this.#round()).unref()
    return lease
  }

  renew(slot: number): void {
    this.#bySlot.get(slot)?.renew()
  }

  report(): void {
    for (const lease of this.#bySlot.values()) lease.report()
  }

  /** Ends all but those that wait for the store. */
  endAll(): void {
    for (const lease of this.#bySlot.values()) if (!lease.busy) this.#end(lease)
  }

  #round(): void {
    for (const lease of this.#bySlot.values()) {
      if (lease.wasUsed()) lease.renew()
      else if (!lease.busy) this.#end(lease)
    }
  }

  #end(lease: Lease): void {
    lease.giveBack(() => this.#leased.delete(lease.rule, lease.id))
    this.#byId.get(lease.rule)!.delete(lease.id)
    this.#bySlot.delete(lease.place.slot)
    this.#spareSlots.push(lease.place.slot)
    if (this.size > 0) return
    this.#timer?.cancel()
    this.#timer = undefined
  }
}
