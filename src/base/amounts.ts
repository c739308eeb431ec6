/** What one id was counted by. */
export type Amount = { kind: 'counter'; name: string; id: string; amount: number }

/** The most entries that one error lists. */
export const MAX_AMOUNTS = 10_000

/** A list of amounts with one entry for each id, and a bound. */
export class Amounts {
  /** How many entries found no room. */
  omitted = 0
  readonly #byId = new Map<string, Amount>()

  add(amounts: Iterable<Amount>, omitted: number = 0): this {
    this.omitted += omitted
    for (const each of amounts) {
      const key = `${each.name.length} ${each.name}${each.id}`
      const known = this.#byId.get(key)
      if (known) known.amount += each.amount
      else if (this.#byId.size < MAX_AMOUNTS) this.#byId.set(key, { ...each })
      else this.omitted++
    }
    return this
  }

  get counts(): Amount[] {
    return [...this.#byId.values()]
  }
}
