// What a `module` target returns. No message from here quotes a value, since it may be a password.
import type { ClusterNode, ClusterOptions, RedisOptions } from 'ioredis'
import { invalid } from '../base/check.js'
import { messageOf } from '../base/errors.js'
import { parseAddress } from './shared/address.js'
import { KEY_PREFIX_REMEDY } from './shared/foreign.js'

export interface ModuleResult {
  cluster?: ClusterNode[]
  options: RedisOptions & ClusterOptions
}

const LOGIN = ['username', 'password', 'tls']
/** The names that other clients have for where to connect. */
const FOREIGN = ['url', 'socket', 'database']

export async function callModule(url: string): Promise<ModuleResult> {
  let result: Partial<ModuleResult> | undefined
  try {
    const { default: load } = (await import(url)) as { default: () => typeof result | Promise<typeof result> }
    result = await load()
    if (result?.options === undefined && result?.cluster === undefined) throw new TypeError('it returned neither')
  } catch (error) {
    throw invalid(
      'module',
      `the default export of ${url} must return { options } or { cluster, options }: ${messageOf(error)}`,
    )
  }
  const mistake = mistakeIn(result)
  if (mistake) throw invalid('module', `cannot use what ${url} returns: ${mistake}`)
  return { cluster: result.cluster, options: withSentinelTls(result.options ?? {}) }
}

/** ioredis passes over these settings, and would then reach other keys or another server, or go without TLS. */
function mistakeIn(result: Partial<ModuleResult>): string | undefined {
  const { cluster } = result
  const options = result.options ?? {}
  if (typeof options !== 'object') return 'options must be an object, with host and port'
  const server = cluster ? (options.redisOptions ?? {}) : options
  const home = cluster ? 'options.redisOptions' : 'options'
  if ([result, options, server].some((settings) => given(settings, ['keyPrefix']).length > 0)) {
    return `keys would be written without its keyPrefix; ${KEY_PREFIX_REMEDY}`
  }
  const foreign = given(server, cluster ? FOREIGN : [...FOREIGN, 'redisOptions'])
  if (foreign.length > 0) return `set host, port and db in ${home}, in place of ${foreign.join(' and ')}`
  const seeds = cluster?.map((node) => (typeof node === 'string' ? parseAddress('cluster', node) : node)) ?? []
  const misplaced = new Set([
    ...given(result, [...LOGIN, 'db', 'host', 'port', 'sentinels', 'redisOptions']),
    ...[options, ...seeds].flatMap((each) => given(each, LOGIN)).filter((name) => given(server, [name]).length === 0),
  ])
  return misplaced.size > 0 ? `move ${[...misplaced].join(' and ')} into ${home}` : undefined
}

function given(settings: unknown, names: string[]): string[] {
  return names.filter((name) => (settings as Record<string, unknown>)[name])
}

/** ioredis goes to the primary in the clear unless it has both `tls` and `enableTLSForSentinelMode`. */
function withSentinelTls(options: ModuleResult['options']): ModuleResult['options'] {
  const { sentinels, sentinelTLS, enableTLSForSentinelMode: enabled } = options
  if (!sentinels || enabled === false) return options
  const tls = options.tls ?? sentinelTLS ?? (enabled && {})
  return { ...options, tls, enableTLSForSentinelMode: Boolean(tls) }
}
