import { DRIVERS, type Link } from '../../../sql/link.js'
import type { SqlTarget } from '../../shared/definition.js'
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
  given: SqlTarget,
  after: string | undefined,
): Promise<Page<[id: string, value: string | null]>> {
  const {
    table,
    columns: [column],
  } = await catalog.shapeOf(link, given)
  const [id] = table.key
  const isNumber = id.idKind === 'integer' || id.idKind === 'unsigned'
  const where =
    after === undefined
      ? 'IS NOT NULL'
      : `> ${isNumber ? BigInt(after) : toColumn(id, DRIVERS[link.dialect].text(after))}`
  const syntax = syntaxOf(link)
  const select = `SELECT ${fromColumn(id, `t.${id.name}`)}, ${syntax.total(column)} FROM ${table.name} AS t WHERE t.${id.name} ${where}`
  const rows = await link.rows(syntax.alone(`${select} ORDER BY t.${id.name} LIMIT ${ROWS_PER_PAGE}`))
  return { items: rows as [string, string | null][], next: rows.at(ROWS_PER_PAGE - 1)?.[0] }
}
