import { type HotId, Tally } from './heavy-keys.js'

const CAPACITY = 4096
const SECONDS = 5

export interface Rate {
  name: string
  id: string
  perSecond: number
}

/** The busiest keys of one kind over the last five seconds: a tally per second, of which the oldest is forgotten. */
export class Sketch {
  /** The running second. */
  #current = new Tally(CAPACITY, Math.random)
  /** Newest first. */
  #past: Tally[] = []
  #secondBeganAt = 0
  /** Runs only while there is something to forget, so that `add` never reads a clock. */
  #timer: NodeJS.Timeout | undefined

  add(name: string, id: HotId, amount: number): void {
    if (this.#timer === undefined) this.#start()
    this.#current.add(name, id, amount)
  }

  /** The key's count in the running second or in the last one, whichever is higher. */
  recentCount(name: string, id: HotId): number {
    return Math.max(this.#current.countOf(name, id), this.#past[0]?.countOf(name, id) ?? 0)
  }

  /** Every key that is known, in no order. */
  rates(): Rate[] {
    const seconds = Math.max(1, this.#past.length + (performance.now() - this.#secondBeganAt) / 1000)
    const byName = new Map<string, Map<string, Rate>>()
    const rates: Rate[] = []
    for (const tally of [this.#current, ...this.#past]) {
      tally.forEach((name, given, count) => {
        const id = String(given)
        let byId = byName.get(name)
        if (byId === undefined) byName.set(name, (byId = new Map()))
        let rate = byId.get(id)
        if (rate === undefined) {
          byId.set(id, (rate = { name, id, perSecond: 0 }))
          rates.push(rate)
        }
        rate.perSecond += count / seconds
      })
    }
    return rates
  }

  #start(): void {
    this.#secondBeganAt = performance.now()
    this.#timer = setInterval(() => this.#turn(), 1000).unref()
  }

  #turn(): void {
    this.#past = [this.#current, ...this.#past].slice(0, SECONDS - 1)
    this.#current = new Tally(CAPACITY, Math.random)
    this.#secondBeganAt = performance.now()
    if (this.#past.some((tally) => tally.size > 0)) return
    clearInterval(this.#timer)
    this.#timer = undefined
    this.#past = []
  }
}
