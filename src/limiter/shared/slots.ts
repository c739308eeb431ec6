// The shared memory in which threads spend leases. A slot holds what this process knows of one hot id: the units that
// it has on lease, and what the store had left besides. A cost within the lease is allowed, one beyond both together
// is denied, and any other is for the store. So a remembered denial is just an empty lease.
//
// One word, the cursor, orders everything. A take moves it on by twice its cost, with a compare-and-swap. The service
// thread, which alone writes the other fields, makes it odd meanwhile, and leaves it further on than it was. A swap
// that succeeds therefore proves that the fields which were read before it were whole and still current. A thread that
// stalls cannot spend units that have since been given back, or belong to another id or window; and one that is
// terminated leaves nothing half done. The weakness accepted: a thread could be fooled if the cursor went round
// all 2^32 values, and came to the one that the thread last saw just as it was reading the fields.
//
// Every take reads the clock. A tick from the service thread would be cheaper, but after a pause of the whole process
// a thread could then spend the last window's lease before that tick came.
import { type Allocator, fixedBuffer } from '../../base/allocator.js'
import { outOfLine } from '../../base/out-of-line.js'
import { decisionOf, rateOf, type Rule, wholeUnits } from './rule.js'
import type { Ticket } from './step.js'
import type { Decision } from './types.js'

export const SLOT_COUNT = 4096
/** Twice this must fit the difference of two cursors. */
export const MAX_LEASE = 2 ** 29

/** Slots share no cache line, nor a pair of them, which some processors fetch together. */
const WORDS = 32
const CURSOR = 0
/** The cursor at which the lease is spent. */
const END = 1
/** The take that leaves fewer units than this asks for the next lease. */
const LOW = 2
/** Answers that spent nothing, since the service thread last looked. */
const LOOKS = 3
/** Rises after each change of the terms. */
const VERSION = 4

const DOUBLES = WORDS / 2
const GENERATION = 3
const LIMIT = 4
const ANCHOR = 5
const UNTIL = 6
const FREE = 7
const ROOM = 8
const HEARD_AT = 9
const DATE = 10
const ENDS_IN = 11
const WINDOW = 12
const MARK = 13
const CHARGED_AT = 14
const NO_ANCHOR = -1

/** What the store last said of an id, and the ticket for what is spent from the lease. */
export interface Terms extends Ticket {
  /** They hold for takes under this limit and anchor only. */
  limit: number
  anchor: number | undefined
  /** And until this time, by `clock.now()`. */
  until: number
  free: number
  /** What `free` can refill to, in a bucket. */
  room: number
  /** By `clock.now()`. */
  heardAt: number
  date: number
  endsInMs: number
}

/** Where one thread finds an id's lease, and its copy of the slot. Each id that gets the slot has a new generation. */
export class Place {
  declare readonly slot: number
  declare readonly generation: number
  /** As this thread's last swap saw or left it, which saves an atomic load (bench/suites/limits.js). Odd at first. */
  cursor = 1
  version = 0
  /** Undefined if the slot answers nothing for this id. */
  terms: Terms | undefined = undefined

  constructor(slot: number, generation: number) {
    this.slot = slot
    this.generation = generation
  }
}

const readTerms = outOfLine((doubles: Float64Array, { slot, generation }: Place): Terms | undefined => {
  const double = slot * DOUBLES
  if (doubles[double + GENERATION] !== generation) return undefined
  const anchor = doubles[double + ANCHOR]
  return {
    limit: doubles[double + LIMIT],
    anchor: anchor === NO_ANCHOR ? undefined : anchor,
    until: doubles[double + UNTIL],
    free: doubles[double + FREE],
    room: doubles[double + ROOM],
    heardAt: doubles[double + HEARD_AT],
    date: doubles[double + DATE],
    endsInMs: doubles[double + ENDS_IN],
    window: doubles[double + WINDOW],
    mark: doubles[double + MARK],
    chargedAt: doubles[double + CHARGED_AT],
  }
})

export class Slots {
  // Without `declare`, a field starts as undefined and is then changed, and V8 no longer takes it for a constant.
  declare private readonly words: Int32Array
  declare private readonly doubles: Float64Array
  readonly #onLow: (slot: number) => void

  static allocate(buffer: Allocator = fixedBuffer): SharedArrayBuffer {
    return buffer(SLOT_COUNT * WORDS * Int32Array.BYTES_PER_ELEMENT)
  }

  constructor(memory: SharedArrayBuffer, onLow: (slot: number) => void) {
    this.words = new Int32Array(memory)
    this.doubles = new Float64Array(memory)
    this.#onLow = onLow
  }

  /** For any thread. Undefined if the slot cannot tell; otherwise `place.terms` are those that it went by. */
  decide(
    place: Place,
    rule: Rule,
    limit: number,
    cost: number,
    spend: boolean,
    now: number,
    anchor?: number,
  ): Decision | undefined {
    const { words } = this
    const word = place.slot * WORDS
    // A swap fails only because another has succeeded, so this ends with the lease at the latest.
    for (;;) {
      const { cursor, terms } = place
      const holds =
        (cursor & 1) === 0 &&
        terms !== undefined &&
        terms.limit === limit &&
        terms.anchor === anchor &&
        now < terms.until
      const left = (words[word + END] - cursor) >> 1
      const low = words[word + LOW]
      const spent = holds && spend && cost <= left ? cost : 0
      const next = (cursor + 2 * spent) | 0
      const found = Atomics.compareExchange(words, word + CURSOR, cursor, next)
      if (found !== cursor) {
        this.#catchUp(place, found)
        continue
      }
      place.cursor = next
      if (!holds) return undefined

      const ageMs = now - terms.heardAt
      let { free } = terms
      if (rule.burst > 0 && ageMs > 0) free = Math.min(free + ageMs * rateOf(rule, limit), terms.room)
      const allowed = (cost > 0 && cost <= left) || cost <= left + wholeUnits(free)
      if (allowed && spend && spent < cost) return undefined
      if (left >= low && left - spent < low) this.#onLow(place.slot)
      return decisionOf(rule, limit, cost, allowed, free + left - spent, terms.date + ageMs, terms.endsInMs - ageMs)
    }
  }

  /** Makes an answer that spent nothing count as demand. */
  countLook({ slot }: Place): void {
    Atomics.add(this.words, slot * WORDS + LOOKS, 1)
  }

  /** A copy that the service thread tears has an older version than that write leaves, so it is made again. */
  #catchUp(place: Place, cursor: number): void {
    place.cursor = cursor
    const version = Atomics.load(this.words, place.slot * WORDS + VERSION)
    if (version === place.version) return
    place.version = version
    place.terms = readTerms(this.doubles, place)
  }

  /** The rest is for the service thread. This stops all spending until `reopen`, and returns the units that are left. */
  shut(slot: number): number {
    const word = slot * WORDS
    return (this.words[word + END] - Atomics.or(this.words, word + CURSOR, 1)) >> 1
  }

  /** The store to the cursor publishes all that was written since `shut`. */
  reopen(slot: number, left: number, low: number): void {
    const word = slot * WORDS
    const cursor = (this.words[word + CURSOR] + 1) | 0
    this.words[word + END] = cursor + 2 * left
    this.words[word + LOW] = low
    Atomics.store(this.words, word + CURSOR, cursor)
  }

  /** Only while it is shut. Without terms, the slot answers nothing. */
  write({ slot, generation }: Place, terms: Terms | undefined): void {
    const { doubles } = this
    const double = slot * DOUBLES
    doubles[double + GENERATION] = terms ? generation : 0
    if (terms) {
      doubles[double + LIMIT] = terms.limit
      doubles[double + ANCHOR] = terms.anchor ?? NO_ANCHOR
      doubles[double + UNTIL] = terms.until
      doubles[double + FREE] = terms.free
      doubles[double + ROOM] = terms.room
      doubles[double + HEARD_AT] = terms.heardAt
      doubles[double + DATE] = terms.date
      doubles[double + ENDS_IN] = terms.endsInMs
      doubles[double + WINDOW] = terms.window
      doubles[double + MARK] = terms.mark
      doubles[double + CHARGED_AT] = terms.chargedAt
    }
    Atomics.add(this.words, slot * WORDS + VERSION, 1)
  }

  collectLooks(slot: number): number {
    return Atomics.exchange(this.words, slot * WORDS + LOOKS, 0)
  }
}
