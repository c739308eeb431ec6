// What works in a counter's table, but may be regretted.
import { show } from '../../../base/check.js'
import type { Link } from '../../../sql/link.js'
import { namesOf, where } from './fitness.js'
import { type Shape, syntaxOf } from './inspect.js'

export interface Warning {
  check: 'unique id' | 'indexed total' | 'row security' | 'range'
  finding: string
  risk: string
  remedy: string
}

/** A column that has used more than this share of its range is near its end. */
const NEAR_END = 1 / 2

export function* warningsOf({ given, table, columns, filtered }: Shape): Iterable<Warning> {
  if (!table.unique) {
    yield {
      check: 'unique id',
      finding: `${show(given.table)} shows the rows of other tables, so nothing proves that its ids are unique`,
      risk: 'an id that has several rows is refused',
      remedy: 'see that it shows each id once, and that an index finds it',
    }
  }
  for (const [i, column] of columns.entries()) {
    if (column.indexes.length === 0) continue
    const indexes = column.indexes.map(show).join(', ')
    yield {
      check: 'indexed total',
      finding: `${where(given, namesOf(given).values[i])} is indexed (${indexes})`,
      risk: 'cheap flushes: each flush of a row writes to its indexes too',
      remedy: 'drop the index unless a query needs it, or raise flushInterval',
    }
  }
  if (filtered) {
    yield {
      check: 'row security',
      finding: `${show(given.table)} has row-level security`,
      risk: 'a row that it hides is taken for missing',
      remedy: 'give this user a policy that lets it see and update every row',
    }
  }
}

/** It reads the whole of each integer column that is narrower than 64 bits. */
export async function rangeWarningsOf(link: Link, { given, table, columns }: Shape): Promise<Warning[]> {
  const warnings: Warning[] = []
  for (const [i, { name, type, greatest = Infinity }] of columns.entries()) {
    if (greatest >= 2 ** 53) continue
    const [[highest]] = await link.rows(syntaxOf(link).alone(`SELECT max(${name}) FROM ${table.name}`))
    if (Number(highest) <= greatest * NEAR_END) continue
    const finding = `${where(given, namesOf(given).values[i])} is ${type}, and has reached ${highest} of ${greatest}`
    warnings.push({ check: 'range', finding, risk: 'counts past its end are refused', remedy: 'make it bigint' })
  }
  return warnings
}
