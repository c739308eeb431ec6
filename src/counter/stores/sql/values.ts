// A write's amounts by column, and values as statements have them. Nothing here talks to a server.
import type { Delta } from '../../../base/count.js'
import { formatDecimal } from '../../../base/decimal.js'
import { fromMaximum, type Tally, type Values } from '../../../base/tally.js'
import { timeOf } from './ids.js'
import type { Amounts, Column } from './syntax.js'

/** What a meter's add gives each of its columns: an amount to add, or a value to rise to. */
export function valuesOf({ values, sums }: Tally, columns: Column[]): Values {
  return values.map((value, i) => {
    // A new row needs something there, and 0 changes no other.
    if (i < sums) return value ?? (columns[i].required ? 0 : undefined)
    if (value === undefined) return undefined
    // Servers differ in whether they round a time, and rounding up would store one that has not come yet.
    const [[maximum], step] = [fromMaximum(value), columns[i].stepMs ?? 1]
    return Math.floor(maximum / step) * step
  })
}

/** An amount as text that the server casts to the column's `deltaType`. */
export function textOf({ decimals = 0, stepMs }: Column, amount: Delta): string {
  return stepMs ? timeOf(Number(amount)) : formatDecimal(amount, decimals)
}

/** Splits rows by the columns that they have amounts for, since an INSERT must leave the others out to give them their defaults. */
export function byColumns<T>(keys: T[], amounts: Amounts): [keys: T[], amounts: Amounts][] {
  const lists = [...amounts]
  if (lists.every(([, list]) => list.length === keys.length && !list.includes(undefined))) return [[keys, amounts]]
  const groups = new Map<string, number[]>()
  for (let place = 0; place < keys.length; place++) {
    const named = lists.map(([, list]) => (list[place] === undefined ? 0 : 1)).join('')
    if (!groups.get(named)?.push(place)) groups.set(named, [place])
  }
  return Array.from(groups.values(), (places) => {
    const named = lists.filter(([, list]) => list[places[0]] !== undefined)
    return [
      places.map((place) => keys[place]),
      new Map(named.map(([column, list]) => [column, places.map((place) => list[place])])),
    ]
  })
}
