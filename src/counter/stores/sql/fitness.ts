// Whether columns are of the types that their roles need. Nothing here talks to a server.
import { show } from '../../../base/check.js'
import { HotlaneError } from '../../../base/errors.js'
import { isMeter, keyColumnsOf, type SqlMeter } from '../../../base/meter-rows.js'
import type { SqlTarget } from '../../shared/definition.js'
import type { ColumnFacts, UniqueIndex } from './facts.js'

/** As the user gave them. */
export function namesOf(given: SqlTarget): { key: string[]; values: string[] } {
  if (isMeter(given)) return { key: keyColumnsOf(given), values: [...given.sum, ...given.max] }
  return { key: [given.id ?? 'id'], values: [given.column] }
}

/** Both lists are in the order of `namesOf`. It throws STORE_REJECTED, with the column and a remedy. */
export function requireTypes(given: SqlTarget, key: ColumnFacts[], values: ColumnFacts[]): void {
  const names = namesOf(given)
  for (const [i, column] of key.entries()) {
    const need = keyNeedOf(given, column, i)
    if (need) throw rejected(`${where(given, names.key[i])} is ${column.type}; ${need}`)
  }
  for (const [i, column] of values.entries()) {
    const need = isMeter(given) ? valueNeedOf(given, column, i) : totalNeedOf(column)
    const theColumn = where(given, names.values[i])
    if (need) throw rejected(`${theColumn} is ${column.type}; ${need}`)
    if (column.generated) throw rejected(`${theColumn} is generated, so nothing can be added to it`)
    if ([...key, ...values.slice(0, i)].some(({ name }) => name === column.name)) {
      throw rejected(`${theColumn} cannot ${isMeter(given) ? 'have two roles' : 'be both the id and the total'}`)
    }
  }
}

/** The unique indexes on exactly these columns, in whatever order. */
export function uniqueIndexesOn(key: ColumnFacts[]): UniqueIndex[] {
  const isOnAll = ({ name }: UniqueIndex): boolean =>
    key.every(({ uniqueIndexes }) => uniqueIndexes.some((index) => index.name === name))
  return key[0].uniqueIndexes.filter((index) => index.width === key.length && isOnAll(index))
}

export function where({ table }: SqlTarget, column: string): string {
  return `the column ${show(column)} of ${show(table)}`
}

export function rejected(message: string): HotlaneError {
  return new HotlaneError('STORE_REJECTED', message)
}

function keyNeedOf(given: SqlTarget, { idKind, isEnum }: ColumnFacts, place: number): string | undefined {
  const isDate = idKind === 'date' || idKind === 'time'
  if (!isMeter(given)) {
    return idKind && !isDate && !isEnum && idKind !== 'boolean'
      ? undefined
      : 'an id needs an integer, text or uuid type'
  }
  if (place < given.key.length) {
    if (isDate) return 'a date goes in `period`, and not in `key`'
    return idKind ? undefined : 'a key needs an integer, text, enum, boolean or uuid type'
  }
  const { unit } = given.period!
  if (unit === 'day' || unit === 'month') return isDate ? undefined : 'a period needs a date or timestamp type'
  return idKind === 'time' ? undefined : `a period of one ${unit} needs a timestamp type`
}

function totalNeedOf({ greatest }: ColumnFacts): string | undefined {
  if (greatest) return undefined
  return 'a total needs an integer type, such as bigint or numeric(12, 0); keep an amount of money in its smallest unit'
}

function valueNeedOf(
  { sum, decimals }: SqlMeter,
  { scale, greatest, stepMs }: ColumnFacts,
  place: number,
): string | undefined {
  if (place >= sum.length) return greatest || stepMs ? undefined : 'a maximum needs an integer or timestamp type'
  if (scale === undefined) return 'a sum needs an integer or decimal type, since floating point would round it'
  if (scale < decimals[place])
    return `it would round amounts of ${decimals[place]} decimal places, so widen it or lower \`decimals\``
  return decimals[place] > 0 || greatest ? undefined : `give its decimal places in \`decimals\``
}
