import { checkTimeZone } from '../../base/calendar.js'
import { checkChoice, checkInteger, checkOptions, checkText, invalid, show } from '../../base/check.js'
import { keyColumnsOf, type SqlMeter } from '../../base/meter-rows.js'
import { checkName, checkTableName } from '../../sql/shared/target.js'
import type { Definition } from './definition.js'
import type { MeterOptions } from './meter-types.js'

/** These keep a row's cell well within a page of the arena. */
export const MAX_KEY_COLUMNS = 15
export const MAX_VALUE_COLUMNS = 32
export const MAX_DECIMALS = 18
export const PERIOD_UNITS = ['minute', 'hour', 'day', 'month'] as const

export type AnyMeterOptions = MeterOptions<string, string, string>

export function checkMeter(name: string, given: AnyMeterOptions): Definition {
  const options = checkOptions('meter', given, ['table', 'key', 'period', 'sum', 'decimals', 'max', 'missing'])
  const { missing = 'insert' } = options
  const { column, unit, timeZone = 'UTC' } = checkOptions('period', options.period, ['column', 'unit', 'timeZone'])
  const sum = checkColumns('sum', options.sum ?? [])
  const decimals = new Map(Object.entries(checkOptions('decimals', options.decimals, sum)))
  const sql: SqlMeter = {
    table: checkTableName('table', options.table),
    key: checkColumns('key', options.key),
    period: options.period && {
      column: checkName('period.column', column),
      unit: checkChoice('period.unit', unit, PERIOD_UNITS),
    },
    sum,
    decimals: sum.map((each) => checkInteger(`decimals.${each}`, decimals.get(each) ?? 0, 0, MAX_DECIMALS)),
    max: checkColumns('max', options.max ?? []),
    missing: checkChoice('missing', missing, ['insert', 'report']) === 'insert' ? 'insert' : undefined,
  }
  const [keys, values] = [keyColumnsOf(sql), [...sum, ...sql.max]]
  if (keys.length === 0) throw invalid('key', 'needs a column, unless the meter has a period')
  if (values.length === 0) throw invalid('meter', 'needs a column in `sum` or in `max`')
  if (sql.key.length > MAX_KEY_COLUMNS) throw invalid('key', `can have ${MAX_KEY_COLUMNS} columns at most`)
  if (values.length > MAX_VALUE_COLUMNS)
    throw invalid('meter', `can have ${MAX_VALUE_COLUMNS} columns at most in \`sum\` and \`max\``)
  const twice = [...keys, ...values].find((each, i, all) => all.indexOf(each) < i)
  if (twice !== undefined) throw invalid('meter', `names the column ${show(twice)} twice; each has one role`)
  const zone = checkTimeZone(timeZone)
  return { name: checkText('name', name, 128), timeZone: zone === 'UTC' ? undefined : zone, sql }
}

function checkColumns(argument: string, columns: unknown): string[] {
  if (!Array.isArray(columns)) throw invalid(argument, `expected an array of column names, got ${show(columns)}`)
  return Array.from(columns, (column) => {
    const name = checkName(argument, column)
    // Every object would seem to have a value for it.
    if (name in Object.prototype)
      throw invalid(argument, `${show(name)} is a property of every object; use a view that renames it`)
    return name
  })
}
