import { invalid } from '../base/check.js'
import { HotlaneError } from '../base/errors.js'
import { checkId } from '../base/id.js'
import type { RefusedFilter, RefusedPage } from '../counter/shared/protocol.js'
import type { RefusedAmount } from '../counter/shared/types.js'
import { hasRefusedTable } from '../counter/stores/sql/refused-table.js'
import { ownTables } from '../counter/stores/sql/schema.js'
import { SqlCounterStore } from '../counter/stores/sql/store.js'
import type { RefusedStore } from '../counter/stores/store.js'
import { Database } from '../sql/database.js'
import type { Link } from '../sql/link.js'
import { type Command, EXIT, type Outcome } from './command.js'
import { contextOf } from './connect.js'
import { databaseOf, MARKER_FLAG, markerTableOf, REDIS_FLAGS, SQL_FLAGS } from './store-flags.js'
import { counted, figure, table, visible } from './text.js'

export const refused: Command = {
  summary: 'List the amounts that SQL rows refused, or retry or discard them',
  example: '--counter likes --retry',
  flags: {
    counter: { value: 'NAME', help: 'only those of this counter' },
    id: { value: 'ID', help: 'only those of this id' },
    retry: { help: 'apply them again' },
    discard: { help: 'delete them for good' },
    ...SQL_FLAGS,
    ...MARKER_FLAG,
    prefix: REDIS_FLAGS.prefix,
    timeout: REDIS_FLAGS.timeout,
  },
  async run(given) {
    if (given.has('retry') && given.has('discard')) throw invalid('--discard', 'cannot be combined with --retry')
    const id = given.has('id') ? checkId('--id', given.get('id')![0]) : undefined
    const filter = { name: given.get('counter')?.[0], id }
    const target = databaseOf(given)
    if (!target) throw invalid('--sql', 'name a database here, or in DATABASE_URL')
    const context = contextOf(given)
    const database = new Database({ ...target, markerTable: markerTableOf(given) }, context)
    try {
      await database.connected()
      await database.write(requireTable)
      const store = new SqlCounterStore(context, database).refused
      return await (given.has('retry') ? retry : given.has('discard') ? discard : list)(store, filter)
    } finally {
      database.close()
    }
  },
}

/** An engine would create it, and a mistyped flag must not. */
async function requireTable(link: Link): Promise<void> {
  if (await hasRefusedTable(link, false)) return
  const name = ownTables(link.dialect, link.target).refused
  throw new HotlaneError(
    'STORE_REJECTED',
    `${link.target.place} has no table ${name} that this user may read and write`,
  )
}

async function list(store: RefusedStore, filter: RefusedFilter): Promise<Outcome> {
  const amounts: RefusedAmount[] = []
  let after: string | undefined
  do {
    const page: RefusedPage = await store.list(filter, after)
    amounts.push(...page.amounts)
    after = page.next
  } while (after !== undefined)
  amounts.sort((a, b) => b.at.getTime() - a.at.getTime())
  const rows = amounts.map(({ name, id, amount, at, reason }) =>
    [name, id, figure(amount), at.toISOString(), reason].map((cell) => visible(cell)),
  )
  return {
    text:
      rows.length === 0 ? 'Nothing is set aside.' : table([['Counter', 'Id', 'Amount', 'Refused', 'Reason'], ...rows]),
    json: { amounts },
    status: rows.length === 0 ? EXIT.ok : EXIT.findings,
  }
}

async function retry(store: RefusedStore, filter: RefusedFilter): Promise<Outcome> {
  const { applied, left } = await store.retry(filter)
  return {
    text: `Applied ${counted(applied, 'amount')}, and left ${figure(left)} set aside.`,
    json: { applied, left },
    status: left === 0 ? EXIT.ok : EXIT.findings,
  }
}

async function discard(store: RefusedStore, filter: RefusedFilter): Promise<Outcome> {
  const discarded = await store.discard(filter)
  return { text: `Discarded ${counted(discarded, 'amount')}.`, json: { discarded }, status: EXIT.ok }
}
