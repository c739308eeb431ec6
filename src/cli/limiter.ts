import { checkText } from '../base/check.js'
import { checkId } from '../base/id.js'
import { type StoredAccount, StoredAccounts } from '../limiter/stores/redis/accounts.js'
import { type Command, EXIT } from './command.js'
import { contextOf, openRedis, scanKeys } from './connect.js'
import { REDIS_FLAGS } from './store-flags.js'
import { figure, visible } from './text.js'

const NOTHING = 'nothing is used. If that is unexpected, check --prefix, and the name with hotlane list --scan'

export const limiterGet = command('read', 'Print what an id has used of a limit')
export const limiterReset = command('reset', 'Start an id of a limiter afresh, as for a user who is locked out')

function command(action: 'read' | 'reset', summary: string): Command {
  return {
    summary,
    example: 'logins ada --prefix shop:',
    operands: ['NAME', 'ID'],
    flags: REDIS_FLAGS,
    async run(given) {
      const name = checkText('NAME', given.get('NAME')![0], 128)
      const id = checkId('ID', given.get('ID')![0])
      const context = contextOf(given)
      const redis = await openRedis(given, context)
      const stored = new StoredAccounts(redis, context.prefix, (pieces) => scanKeys(redis, context, pieces))
      const accounts = await stored[action](name, id).finally(() => redis.close())
      const lines = accounts.map((account) => (action === 'reset' ? `reset; ${used(account)}` : describe(account)))
      const text = (lines.length > 0 ? lines : [NOTHING]).map((line) => `${visible(name)} ${visible(id)}: ${line}`)
      return { text: text.join('\n'), json: { name, id, accounts }, status: EXIT.ok }
    },
  }
}

function used({ used, leased }: StoredAccount): string {
  return `${figure(used)} used${leased > 0 ? `, of which ${figure(leased)} are out on lease` : ''}`
}

function describe(account: StoredAccount): string {
  const end = account.kind === 'window' ? 'the window ends' : 'the bucket is full'
  return `${used(account)}; ${end} at ${account.resetAt.toJSON() ?? 'no date in sight'}`
}
