import { invalid, show } from '../base/check.js'
import { countOfRow, entriesOfRows } from '../counter/service/entries.js'
import type { Definition } from '../counter/shared/definition.js'
import { CounterKeys, Keyspace } from '../counter/stores/keys.js'
import { Catalog } from '../counter/stores/sql/catalog.js'
import { ID_KINDS, keyOf } from '../counter/stores/sql/ids.js'
import { locateColumn, syntaxOf } from '../counter/stores/sql/inspect.js'
import { pageOfRows } from '../counter/stores/sql/rows.js'
import type { ServiceContext } from '../runtime/service/service.js'
import type { Link } from '../sql/link.js'

/** A counter's totals in SQL, read with SELECT alone: on a replica too, and without hotlane's own tables. */
export class SqlTotals {
  readonly #link: Link
  readonly #counter: CounterKeys
  readonly #catalog: Catalog

  constructor(link: Link, definition: Definition, { clock, prefix }: ServiceContext) {
    this.#link = link
    this.#counter = new CounterKeys(definition, 0, new Keyspace(prefix, false))
    this.#catalog = new Catalog(clock, locateColumn)
  }

  async total(id: string): Promise<number> {
    const { table, columns } = await this.#catalog.shapeOf(this.#link, this.#counter.definition.sql!)
    const key = keyOf(id, table.key[0].idKind)
    if (key === undefined)
      throw invalid('ID', `${show(id)} is not ${ID_KINDS[table.key[0].idKind]}, as the table's ids are`)
    const syntax = syntaxOf(this.#link)
    const [row] = await this.#link.rows(syntax.alone(syntax.select(table, [key], columns)))
    return countOfRow(this.#counter, id, row?.[2] ?? '0')
  }

  /** Rows come in the order of their ids, so nothing need be remembered to give each once. */
  async *entries(prefix: string): AsyncGenerator<{ id: string; count: number }> {
    let after: string | undefined
    do {
      const rows = await pageOfRows(this.#link, this.#catalog, this.#counter.definition.sql!, after)
      const { ids, counts } = entriesOfRows(this.#counter, prefix, rows)
      for (const [i, id] of ids.entries()) yield { id, count: counts[i] }
      after = rows.next as string | undefined
    } while (after !== undefined)
  }
}
