/** What one id of a counter, or one row of a meter, was counted by. A row's key includes its period, and its sums with decimals are text. */
export type Amount =
  | { kind: 'counter'; name: string; id: string; amount: number }
  | { kind: 'meter'; name: string; key: Record<string, string>; values: Record<string, number | string | Date> }

/** The most entries that one error lists. */
export const MAX_AMOUNTS = 10_000

/** A list of amounts with one entry for each id, and a bound. */
export class Amounts {
  /** How many entries found no room. */
  omitted = 0
  readonly #byId = new Map<string | number, Amount>()

  add(amounts: Iterable<Amount>, omitted: number = 0): this {
    this.omitted += omitted
    for (const each of amounts) {
      // Nothing here tells a row's sums from its maxima, so a row may have several entries.
      const key = each.kind === 'counter' ? `${each.name.length} ${each.name}${each.id}` : this.#byId.size
      const known = this.#byId.get(key)
      if (known?.kind === 'counter' && each.kind === 'counter') known.amount += each.amount
      else if (this.#byId.size < MAX_AMOUNTS) this.#byId.set(key, { ...each })
      else this.omitted++
    }
    return this
  }

  get counts(): Amount[] {
    return [...this.#byId.values()]
  }
}
