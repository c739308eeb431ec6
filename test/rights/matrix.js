import assert from 'node:assert/strict'
import { commandsOf, RIGHTS } from '../../dist/redis/rights.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { despitePauses } from '../support/timing.js'
import { FEATURES } from './features.js'

/**
 * Runs a feature once for each of its commands, with that command denied. A step that fails must name it, in its
 * error or in an event, and is then run again with the right granted. `check` runs between the two.
 * `shared` are the commands of other parts that it needs too.
 */
export function denyEachCommand(part, check = async () => {}, shared = commandsOf('connection')) {
  const test = suite(`${part} without one right`, { timeoutMs: 120_000 })
  test.before(async (context) => {
    context.redis = await startRedis()
    defer(() => context.redis.kill())
  })
  const optional = { ...RIGHTS.connection.optional, ...RIGHTS[part].optional }
  for (const command of [...shared, ...commandsOf(part)]) {
    const outcome = command in optional ? 'exact' : 'exact, or an error names it and it is exact once granted'
    test(`${command.toUpperCase()} denied: ${outcome}`, async ({ redis }) => {
      // The timeout is short because a denial lasts for all of it.
      await despitePauses(async (tries) => {
        const { client } = redis
        const prefix = `${command}${tries}:`
        const allow = (sign) => client.acl('SETUSER', command, sign + command)
        await client.script('FLUSH')
        await client.acl('SETUSER', command, 'on', '>pw', `~${prefix}*`, `&${prefix}*`, '+@all', `-${command}`)
        const engine = openEngine({
          redis: `redis://${command}:pw@${redis.address}`,
          prefix,
          timeout: '1s',
          locks: { nodeTimeout: '5s' },
        })
        await eventually(() => engine.ready(), { timeoutMs: 60_000 })
        const name = new RegExp(
          `(may not|cannot) run [A-Z, ]*\\b${command.toUpperCase()}\\b|to run the '${command}' command`,
        )

        async function step(action) {
          try {
            return await action()
          } catch (error) {
            if (command in optional) throw error
            const messages = () => [error, ...engine.errors].map(({ message }) => message).join('\n')
            await eventually(() => assert.match(messages(), name), { timeoutMs: 3000 })
            await check({ servers: [redis], prefix })
            await allow('+')
            const { result } = await eventually(async () => ({ result: await action() }))
            await allow('-')
            return result
          }
        }
        await FEATURES[part]({ engine, client, servers: [redis], prefix, step })
        await allow('+')
      })
    })
  }
  test.run()
}
