import { lookup } from 'node:dns'
import { isIP } from 'node:net'
import type { ConnectionOptions } from 'node:tls'
import { isDeepStrictEqual, promisify } from 'node:util'
import type { ClusterNode, ClusterOptions, RedisOptions } from 'ioredis'
import type { TlsOptions } from '../base/tls.js'
import { callModule } from './module.js'
import { type Address, parseAddress } from './shared/address.js'
import { type Ignored, unheededIn } from './shared/foreign.js'
import type { Target } from './shared/target.js'
import { withServerNames } from './tls.js'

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
  const { ignored = [] } = target
  switch (target.kind) {
    case 'server':
      return { ignored, options: async () => withServerNames(asOptions(target.address)) }
    case 'cluster': {
      const seeds = target.seeds.map(toPlace)
      const options = { natMap: target.natMap, redisOptions: asOptions({ ...target.seeds[0], path: undefined }) }
      return { seeds, ignored, options: (place = seeds[0]) => nodeOptions(options, place, seeds) }
    }
    case 'sentinel':
      return { ignored, options: async () => withServerNames(sentinelOptions(target)) }
    case 'module': {
      const result = await callModule(target.url)
      const seeds = result.cluster?.map(toPlace)
      return {
        seeds,
        ignored: unheededIn(result.options, result.options.redisOptions ?? {}),
        async options(place) {
          const { options } = await callModule(target.url)
          return place ? nodeOptions(options, place, seeds) : withServerNames(options)
        },
      }
    }
  }
}

/** A worker inherits Node's flags, but not the defaults that the main thread's code has set. */
export function withTlsDefaults(endpoint: Endpoint, { ca, ...rest }: TlsOptions): Endpoint {
  const own = (): unknown =>
    (process.getBuiltinModule('node:tls') as { getCACertificates?(): unknown }).getCACertificates?.()
  // The list leaves out what --use-openssl-ca finds, so naming an equal one would lose those.
  const defaults = !ca || isDeepStrictEqual(ca, own()) ? rest : { ca, ...rest }
  const amend = (tls: unknown): ConnectionOptions | undefined => {
    if (!tls) return undefined
    // Node refuses `secureProtocol` beside a version.
    const versions = (tls as TlsOptions).secureProtocol ? { minVersion: undefined, maxVersion: undefined } : {}
    return { ...defaults, ...versions, ...(tls as object) } as ConnectionOptions
  }
  return {
    ...endpoint,
    async options(place) {
      const options = await endpoint.options(place)
      return { ...options, tls: amend(options.tls), sentinelTLS: amend(options.sentinelTLS) }
    },
  }
}

/** Node's types ask for a Buffer where any bytes will do. */
function asOptions(address: Address): Address & { tls?: ConnectionOptions } {
  return address as never
}

function sentinelOptions({ sentinels, name, primary, natMap }: Target & { kind: 'sentinel' }): RedisOptions {
  const { username, password, tls, family } = asOptions(sentinels[0])
  return {
    ...asOptions(primary),
    name,
    natMap,
    sentinels: sentinels.map((sentinel) => ({ ...toPlace(sentinel), family })),
    sentinelUsername: username,
    sentinelPassword: password,
    sentinelTLS: tls,
    enableTLSForSentinelMode: primary.tls !== undefined,
  }
}

async function nodeOptions(options: ClusterOptions, place: Place, seeds: Place[] = []): Promise<RedisOptions> {
  const { natMap, dnsLookup = lookup, redisOptions } = options
  const key = `${place.host}:${place.port}`
  const { host, port } = (typeof natMap === 'function' ? natMap(key) : natMap?.[key]) ?? place
  const resolved = options.dnsLookup && !isIP(host) ? await promisify<string, string>(dnsLookup as never)(host) : host
  return withServerNames({ ...redisOptions, host: resolved, port }, [{ host }, ...seeds])
}

function toPlace(node: ClusterNode): Place {
  if (typeof node === 'number') return toPlace({ port: node })
  const { host = '127.0.0.1', port = 6379 } = typeof node === 'string' ? parseAddress('cluster', node) : node
  return { host, port }
}
