import { invalid } from '../base/check.js'
import { HotlaneError } from '../base/errors.js'
import { checkId } from '../base/id.js'
import { rowIdOf } from '../base/meter-rows.js'
import { rankRetries } from '../counter/service/retry-ranks.js'
import type { RefusedFilter, RefusedPage } from '../counter/shared/protocol.js'
import type { RefusedAmount } from '../counter/shared/types.js'
import { RedisCounterStore } from '../counter/stores/redis/store.js'
import { hasRefusedTable } from '../counter/stores/sql/refused-table.js'
import { ownTables } from '../counter/stores/sql/schema.js'
import { SqlCounterStore } from '../counter/stores/sql/store.js'
import type { RefusedStore } from '../counter/stores/store.js'
import type { RedisClient } from '../redis/client.js'
import { Database } from '../sql/database.js'
import type { Link } from '../sql/link.js'
import { type Command, EXIT, type Outcome } from './command.js'
import { contextOf, openRedis } from './connect.js'
import { databaseOf, MARKER_FLAG, markerTableOf, REDIS_FLAGS, SQL_FLAGS, storeOf } from './store-flags.js'
import { counted, figure, table, visible } from './text.js'

export const refused: Command = {
  summary: 'List the amounts that SQL rows refused, or retry or discard them',
  example: '--counter likes --retry',
  flags: {
    counter: { value: 'NAME', help: 'only those of this counter or meter' },
    id: { value: 'ID', help: 'only those of this id' },
    retry: { help: 'apply them again; needs the Redis too, so that leaderboards follow' },
    'without-redis': { help: 'retry in SQL alone, if no counter has a leaderboard' },
    discard: { help: 'delete them for good' },
    ...SQL_FLAGS,
    ...MARKER_FLAG,
    ...REDIS_FLAGS,
  },
  async run(given) {
    if (given.has('retry') && given.has('discard')) throw invalid('--discard', 'cannot be combined with --retry')
    const id = given.has('id') ? checkId('--id', given.get('id')![0]) : undefined
    const filter = { name: given.get('counter')?.[0], id }
    const target = databaseOf(given)
    if (!target) throw invalid('--sql', 'name a database here, or in DATABASE_URL')
    const ranks = given.has('retry') && !given.has('without-redis')
    if (ranks && !storeOf(given)) {
      const remedy = 'name the Redis here or in REDIS_URL, or pass --without-redis if no counter has one'
      throw invalid('--redis', `a retry must update leaderboards too; ${remedy}`)
    }
    const context = contextOf(given)
    const database = new Database({ ...target, markerTable: markerTableOf(given) }, context)
    let redis: RedisClient | undefined
    let keys: RedisCounterStore | undefined
    try {
      await database.connected()
      await database.write(requireTable)
      const store = new SqlCounterStore(context, database).refused
      if (ranks) {
        keys = new RedisCounterStore(context, (redis = await openRedis(given, context)))
        store.around = rankRetries(keys, context.clock)
      }
      return await (given.has('retry') ? retry : given.has('discard') ? discard : list)(store, filter)
    } finally {
      keys?.close()
      redis?.close()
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
  const rows = amounts.map((each) =>
    [each.name, ...cellsOf(each), each.at.toISOString(), each.reason].map((cell) => visible(cell)),
  )
  return {
    text:
      rows.length === 0 ? 'Nothing is set aside.' : table([['Counter', 'Id', 'Amount', 'Refused', 'Reason'], ...rows]),
    json: { amounts },
    status: rows.length === 0 ? EXIT.ok : EXIT.findings,
  }
}

/** Its id and its amount. A meter's id is what --id takes. */
function cellsOf(amount: RefusedAmount): string[] {
  if (amount.kind === 'counter') return [amount.id, figure(amount.amount)]
  return [rowIdOf(Object.values(amount.key)), JSON.stringify(amount.values)]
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
