import { DRIVERS, type Link } from '../../../sql/link.js'
import type { SqlColumn } from '../../shared/definition.js'
import type { Page } from '../store.js'
import type { Catalog } from './catalog.js'
import { fromColumn, toColumn } from './ids.js'
import { syntaxOf } from './inspect.js'

const ROWS_PER_PAGE = 5000

/**
 * The ids and values of the rows after the id `after`. The statement has no other condition, so that it is short however
 * few rows have a count.
 */
export async function pageOfRows(
  link: Link,
  catalog: Catalog,
  given: SqlColumn,
  after: string | undefined,
): Promise<Page<[id: string, value: string | null]>> {
  const { table, column } = await catalog.shapeOf(link, given)
  const isNumber = table.idKind === 'integer' || table.idKind === 'unsigned'
  const where =
    after === undefined
      ? 'IS NOT NULL'
      : `> ${isNumber ? BigInt(after) : toColumn(table, DRIVERS[link.dialect].text(after))}`
  const syntax = syntaxOf(link)
  const select = `SELECT ${fromColumn(table, `t.${table.id}`)}, ${syntax.total(column)} FROM ${table.name} AS t WHERE t.${table.id} ${where}`
  const rows = await link.rows(syntax.alone(`${select} ORDER BY t.${table.id} LIMIT ${ROWS_PER_PAGE}`))
  return { items: rows as [string, string | null][], next: rows.at(ROWS_PER_PAGE - 1)?.[0] }
}
