import { lookup } from 'node:dns'
import { isIP } from 'node:net'
import { promisify } from 'node:util'
import type { ClusterNode, ClusterOptions, RedisOptions } from 'ioredis'
import { invalid } from '../base/check.js'
import { messageOf } from '../base/errors.js'
import { type Ignored, ignoredInList, ignoredInModule, type ModuleResult } from './ignored.js'
import { type Address, parseAddress, type Target } from './shared/target.js'

export interface Place {
  host: string
  port: number
}

/** How to reach a target. Options are made anew for each connection, so that a module can renew its token. */
export interface Endpoint {
  /** Present for a Cluster. */
  seeds?: Place[]
  ignored: Ignored[]
  /** The ioredis options for the one server, or for the Cluster node at `place`. */
  options(place?: Place): Promise<RedisOptions>
}

export async function endpointOf(target: Target): Promise<Endpoint> {
  switch (target.kind) {
    case 'server':
      return { ignored: [], options: async () => withServerName(target.address) }
    case 'cluster':
      return {
        seeds: target.seeds.map(toPlace),
        ignored: [...ignoredInList('cluster', target.seeds)],
        options: async (place) => withServerName({ ...target.seeds[0], ...place }),
      }
    case 'sentinel':
      return {
        ignored: [...ignoredInList('sentinels', target.sentinels, target.primary.db)],
        options: async () => sentinelOptions(target),
      }
    case 'module': {
      const result = await callModule(target.url)
      return {
        seeds: result.cluster?.map(toPlace),
        ignored: [...ignoredInModule(result)],
        options: async (place) => moduleOptions((await callModule(target.url)).options ?? {}, place),
      }
    }
  }
}

/** Node sends no server name unless told to, and managed Redis routes by it. */
function withServerName(address: Address): RedisOptions {
  const { host, tls } = address
  return tls && host && !isIP(host) ? { ...address, tls: { servername: host, ...tls } } : address
}

function sentinelOptions({ sentinels, name, primary }: Target & { kind: 'sentinel' }): RedisOptions {
  const [{ username, password, tls }] = sentinels
  return {
    ...primary,
    name,
    sentinels: sentinels.map(toPlace),
    sentinelUsername: username,
    sentinelPassword: password,
    sentinelTLS: primary.tls ?? tls,
    enableTLSForSentinelMode: primary.tls !== undefined,
  }
}

async function callModule(url: string): Promise<ModuleResult> {
  try {
    const { default: load } = (await import(url)) as { default: () => ModuleResult | undefined | Promise<ModuleResult> }
    const result = await load()
    if (result?.options === undefined && result?.cluster === undefined) throw new TypeError('it returned neither')
    return result
  } catch (error) {
    throw invalid(
      'module',
      `the default export of ${url} must return { options } or { cluster, options }: ${messageOf(error)}`,
    )
  }
}

async function moduleOptions(options: RedisOptions & ClusterOptions, place: Place | undefined): Promise<RedisOptions> {
  if (place === undefined) return options
  const { natMap, dnsLookup = lookup, redisOptions } = options
  const key = `${place.host}:${place.port}`
  const { host, port } = (typeof natMap === 'function' ? natMap(key) : natMap?.[key]) ?? place
  const resolved = options.dnsLookup && !isIP(host) ? await promisify<string, string>(dnsLookup as never)(host) : host
  return { ...redisOptions, host: resolved, port }
}

function toPlace(node: ClusterNode): Place {
  if (typeof node === 'number') return toPlace({ port: node })
  const { host = '127.0.0.1', port = 6379 } = typeof node === 'string' ? parseAddress('cluster', node) : node
  return { host, port }
}
