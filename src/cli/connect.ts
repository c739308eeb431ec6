import { invalid } from '../base/check.js'
import { systemClock } from '../base/clock.js'
import { hasCode, messageOf } from '../base/errors.js'
import { Scanner } from '../counter/stores/redis/scan.js'
import { RedisClient } from '../redis/client.js'
import { endpointOf } from '../redis/endpoint.js'
import type { Target } from '../redis/shared/target.js'
import type { ServiceContext } from '../runtime/service/service.js'
import type { Given } from './command.js'
import { ask, dial } from './examine.js'
import { prefixOf, storeOf, timeoutOf } from './store-flags.js'
import { printable } from './text.js'

/** An outage is left to the call that it fails. */
export function contextOf(given: Given): ServiceContext {
  const report = (error: unknown): void => {
    if (!hasCode(error, 'STORE_UNAVAILABLE')) console.error(`hotlane: ${printable(messageOf(error))}`)
  }
  return { clock: systemClock, prefix: prefixOf(given), timeoutMs: timeoutOf(given), report }
}

/** The store that the flags name. It does not wait for a server that refuses the first connection. */
export async function openRedis(given: Given, context: ServiceContext): Promise<RedisClient> {
  const target = storeOf(given)
  if (!target) throw invalid('--redis', 'name a server here, or in REDIS_URL')
  return RedisClient.open(await withItsCluster(target, context.timeoutMs), context)
}

/** The keys that consist of these pieces, with any text between them. One may come twice. */
export async function* scanKeys(redis: RedisClient, context: ServiceContext, pieces: string[]): AsyncIterable<string> {
  await redis.ready()
  const scanner = new Scanner(redis, context)
  let cursor: unknown
  do {
    const { items, next } = await scanner.keys(pieces, cursor)
    yield* items
    cursor = next
  } while (cursor !== undefined)
}

async function withItsCluster(target: Target, timeoutMs: number): Promise<Target> {
  const endpoint = await endpointOf(target)
  if (endpoint.seeds) return target
  const connection = await dial(endpoint, undefined, timeoutMs)
  try {
    if (connection.failure) throw connection.failure
    const isNode = target.kind === 'server' && (await ask(connection, 'cluster', 'slots'))
    return isNode ? { kind: 'cluster', seeds: [target.address], ignored: target.ignored } : target
  } finally {
    connection.close()
  }
}
