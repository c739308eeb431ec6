import type { Clock, Timer } from '../../base/clock.js'
import { byRate, type HotKey } from '../shared/protocol.js'

const CAPACITY = 4096
const SECONDS = 5

/** An id as it reaches the sketch. 42 and '42' are tallied apart and added up when read. */
export type HotId = string | number

interface Row {
  /** What was added since the key entered the table. Never more than the truth. */
  seen: number
  /** The bar when it entered: about what it may have received unnoticed before that. */
  credit: number
}

/** The keys of one name. Each name counts in a unit of its own, so each has its own bar. */
interface Group {
  rows: Map<HotId, Row>
  bar: number
  /** How much weight passes by before the next key is let in. */
  skip: number
}

/**
 * The heaviest keys of one stream, in a table of bounded size: sample and hold (Estan and Varghese).
 *
 * A key in the table is counted exactly. Any other enters with probability amount / bar, so a heavy key
 * enters almost at once and a cold one costs a failed lookup and a subtraction. When the table is full
 * the lighter half of each large group goes, and its bar rises to the heaviest of those. No id is ever hashed in JavaScript,
 * which is what keeps a flush of a million ids cheap.
 */
export class Tally {
  readonly #groups = new Map<string, Group>()
  readonly #capacity: number
  readonly #random: () => number
  #size = 0

  constructor(capacity: number, random: () => number) {
    this.#capacity = capacity
    this.#random = random
  }

  get size(): number {
    return this.#size
  }

  add(name: string, id: HotId, amount: number): void {
    let group = this.#groups.get(name)
    if (group === undefined) this.#groups.set(name, (group = { rows: new Map(), bar: 0, skip: 0 }))
    const row = group.rows.get(id)
    if (row !== undefined) row.seen += amount
    else if ((group.skip -= amount) <= 0) this.#admit(group, id, amount)
  }

  countOf(name: string, id: HotId): number {
    return this.#groups.get(name)?.rows.get(id)?.seen ?? 0
  }

  forEach(visit: (name: string, id: HotId, count: number) => void): void {
    for (const [name, { rows }] of this.#groups) for (const [id, row] of rows) visit(name, id, row.seen)
  }

  #admit(group: Group, id: HotId, amount: number): void {
    if (this.#size === this.#capacity) {
      // Groups of at least half the mean size hold half of the table or more.
      const large = this.#size / this.#groups.size / 2
      for (const each of this.#groups.values()) if (each.rows.size >= large) this.#dropLighterHalf(each)
    }
    group.rows.set(id, { seen: amount, credit: group.bar })
    this.#size++
    group.skip = -Math.log(1 - this.#random()) * group.bar
  }

  #dropLighterHalf(group: Group): void {
    const { rows } = group
    group.bar = Float64Array.from(rows.values(), (row) => row.seen + row.credit).sort()[(rows.size - 1) >> 1]
    for (const [id, row] of rows) if (row.seen + row.credit <= group.bar && rows.delete(id)) this.#size--
  }
}

type Rate = Omit<HotKey, 'kind'>

/** The busiest keys of one kind over the last five seconds: a tally per second, of which the oldest is forgotten. */
export class Sketch {
  readonly #clock: Clock
  /** The running second. */
  #current: Tally
  /** Newest first. */
  #past: Tally[] = []
  #secondBeganAt = 0
  /** Runs only while there is something to forget, so that `add` never reads a clock. */
  #timer: Timer | undefined

  constructor(clock: Clock) {
    this.#clock = clock
    this.#current = new Tally(CAPACITY, () => clock.random())
  }

  add(name: string, id: HotId, amount: number): void {
    if (this.#timer === undefined) {
      this.#secondBeganAt = this.#clock.now()
      this.#timer = this.#clock.every(1000, () => this.#nextSecond()).unref()
    }
    this.#current.add(name, id, amount)
  }

  /** The key's count in the running second or in the last one, whichever is higher. */
  recentCount(name: string, id: HotId): number {
    return Math.max(this.#current.countOf(name, id), this.#past[0]?.countOf(name, id) ?? 0)
  }

  /** The busiest keys of each name, up to `limit` of each. */
  async heaviest(limit: number): Promise<Rate[]> {
    const byName = new Map<string, Map<string, Rate>>()
    await this.#clock.inSlices(this.#addUp(byName))
    return [...byName.values()].flatMap((byId) => {
      const rates = [...byId.values()]
      const least = new Float64Array(rates.map(({ perSecond }) => perSecond)).sort().at(-limit) ?? 0
      return rates
        .filter(({ perSecond }) => perSecond >= least)
        .sort(byRate)
        .slice(0, limit)
    })
  }

  /** Fills `byName` with every key that is known, one tally at a step. */
  *#addUp(byName: Map<string, Map<string, Rate>>): Generator<void> {
    const seconds = Math.max(1, this.#past.length + (this.#clock.now() - this.#secondBeganAt) / 1000)
    for (const tally of [this.#current, ...this.#past]) {
      tally.forEach((name, given, count) => {
        const id = String(given)
        let byId = byName.get(name)
        if (byId === undefined) byName.set(name, (byId = new Map()))
        let rate = byId.get(id)
        if (rate === undefined) byId.set(id, (rate = { name, id, perSecond: 0 }))
        rate.perSecond += count / seconds
      })
      yield
    }
  }

  #nextSecond(): void {
    this.#past = [this.#current, ...this.#past].slice(0, SECONDS - 1)
    this.#current = new Tally(CAPACITY, () => this.#clock.random())
    this.#secondBeganAt = this.#clock.now()
    if (this.#past.some((tally) => tally.size > 0)) return
    this.#timer?.cancel()
    this.#timer = undefined
    this.#past = []
  }
}
