import { pathToFileURL } from 'node:url'
import { isDeepStrictEqual } from 'node:util'
import { checkOptions, checkText, invalid, show } from '../../base/check.js'
import type { TlsOptions } from '../../base/tls.js'
import { type Address, FORMS } from './address.js'
import type { Ignored } from './foreign.js'
import { checkNatMap, LOGIN, type NatMap, OptionReader, type Options, USE_MODULE } from './options.js'

/** Where Redis is. Plain data, since it crosses threads. */
export type RedisTarget =
  /** redis://, rediss://, host:port or a socket path. */
  | string
  | URL
  | (RedisAuth & { url: string })
  | (RedisAuth & { cluster: string[] })
  | (RedisAuth & { sentinels: string[]; name: string })
  /** A file whose default export returns `{ options }` or `{ cluster, options }` for ioredis: dnsLookup, IAM tokens. */
  | { module: string | URL }
  | RedisClientOptions

export interface RedisAuth {
  username?: string
  password?: string
  db?: number
  tls?: boolean | TlsOptions
}

/** What ioredis or node-redis takes. Their options for retries, queues and the protocol may be there, and are dropped. */
export interface RedisClientOptions {
  url?: string | URL
  host?: string
  port?: number | string
  path?: string
  family?: number
  username?: string
  password?: string
  db?: number | string
  /** Text, which names a profile in ioredis, is refused. */
  tls?: boolean | string | TlsOptions
  connectionName?: string
  cluster?: readonly (string | object)[]
  redisOptions?: object
  natMap?: object
  sentinels?: readonly (string | object)[]
  name?: string
  sentinelUsername?: string
  sentinelPassword?: string
  sentinelTLS?: TlsOptions
  enableTLSForSentinelMode?: boolean
  socket?: object
  database?: number
  rootNodes?: readonly object[]
  defaults?: object
  nodeAddressMap?: object
  sentinelRootNodes?: readonly object[]
  nodeClientOptions?: object
  sentinelClientOptions?: object
}

/** A checked `RedisTarget`. */
export type Target = { ignored?: Ignored[] } & (
  | { kind: 'server'; address: Address }
  | { kind: 'cluster'; seeds: Address[]; natMap?: NatMap }
  | { kind: 'sentinel'; sentinels: Address[]; name: string; primary: Address; natMap?: NatMap }
  | { kind: 'module'; url: string }
)

/** Of a Cluster. */
export const SLOT_COUNT = 16_384

/** No message from here quotes an address or a credential: either may hold a password. */
export function checkTarget(argument: string, target: RedisTarget | undefined): Target {
  const reader = new OptionReader()
  const checked = readTarget(reader, argument, target)
  const { ignored } = reader
  return ignored.length > 0 ? { ...checked, ignored } : checked
}

function readTarget(reader: OptionReader, argument: string, target: RedisTarget | undefined): Target {
  if (typeof target === 'string') return { kind: 'server', address: reader.server(argument, target) }
  if (typeof target === 'function' || (typeof target === 'object' && target !== null && 'sendCommand' in target)) {
    throw invalid(argument, `a client or a function ${USE_MODULE}`)
  }
  if (typeof target !== 'object' || target === null || Array.isArray(target)) {
    throw invalid(argument, `got ${show(target)}; is an environment variable unset? To name a server, ${FORMS}`)
  }
  if ('module' in target) return checkModule(argument, target)
  const has = (list: string): boolean => Boolean((target as Options)[list])
  if (has('cluster')) return readCluster(reader, argument, target, 'cluster', 'redisOptions', 'natMap')
  if (has('rootNodes')) return readCluster(reader, argument, target, 'rootNodes', 'defaults', 'nodeAddressMap')
  if (has('sentinels')) return readSentinels(reader, argument, target)
  if (has('sentinelRootNodes')) return readSentinelRoots(reader, argument, target)
  return { kind: 'server', address: reader.server(argument, target) }
}

/** The two clients differ only in the names of its three parts. */
function readCluster(reader: OptionReader, argument: string, target: object, ...parts: string[]): Target {
  const [list, shared, map] = parts
  const options = reader.pick(argument, target, [...parts, ...LOGIN])
  const login = { ...reader.nestedLogin(`${argument}.${shared}`, options[shared]), ...reader.login(argument, options) }
  const seeds = reader.servers(`${argument}.${list}`, options[list], 6379).map((seed) => ({ ...seed, ...login }))
  if (seeds.some((seed) => seed.db)) throw invalid(`${argument}.db`, 'a Cluster has only database 0')
  checkAlike(`${argument}.${list}`, seeds)
  return { kind: 'cluster', seeds, natMap: checkNatMap(`${argument}.${map}`, options[map]) }
}

/** TLS for the primary or for the Sentinels holds for both, unless the options tell them apart. */
function readSentinels(reader: OptionReader, argument: string, target: object): Target {
  const own = ['sentinelUsername', 'sentinelPassword', 'sentinelTLS', 'enableTLSForSentinelMode', 'natMap', 'role']
  const { name, role = 'master', ...options } = reader.pick(argument, target, ['sentinels', 'name', ...LOGIN, ...own])
  if (role !== 'master') throw invalid(`${argument}.role`, 'hotlane writes, so it needs the primary; leave it out')
  const { sentinelUsername: username, sentinelPassword: password, enableTLSForSentinelMode: apart } = options
  const theirs = reader.login(`${argument}.sentinels`, { username, password, tls: options.sentinelTLS })
  const listed = reader.servers(`${argument}.sentinels`, options.sentinels, 26379)
  const primary = reader.login(argument, options)
  if (apart === false) delete primary.tls
  else if ((apart || theirs.tls || listed[0].tls) && options.tls !== false) primary.tls ??= theirs.tls ?? {}
  if (primary.tls && (apart === undefined || listed[0].tls)) theirs.tls ??= primary.tls
  const sentinels = listed.map((sentinel) => ({ ...sentinel, ...theirs }))
  return sentinelTarget(argument, 'sentinels', { name, natMap: options.natMap }, sentinels, primary)
}

function readSentinelRoots(reader: OptionReader, argument: string, target: object): Target {
  const known = ['sentinelRootNodes', 'name', 'nodeClientOptions', 'sentinelClientOptions', 'nodeAddressMap']
  const options = reader.pick(argument, target, known)
  const loginIn = (part: string): Address => reader.nestedLogin(`${argument}.${part}`, options[part])
  const [primary, theirs] = [loginIn('nodeClientOptions'), loginIn('sentinelClientOptions')]
  const listed = reader.servers(`${argument}.sentinelRootNodes`, options.sentinelRootNodes, 26379)
  const sentinels = listed.map((sentinel) => ({ ...sentinel, ...theirs }))
  const nodes = options.nodeClientOptions as { tls?: unknown; socket?: { tls?: unknown } } | undefined
  if (sentinels[0].tls && (nodes?.tls ?? nodes?.socket?.tls) !== false) primary.tls ??= sentinels[0].tls
  const group = { name: options.name, natMap: options.nodeAddressMap }
  return sentinelTarget(argument, 'sentinelRootNodes', group, sentinels, primary)
}

function sentinelTarget(
  argument: string,
  list: string,
  options: Options,
  sentinels: Address[],
  primary: Address,
): Target {
  checkAlike(`${argument}.${list}`, sentinels)
  const stray = sentinels.findIndex(({ db }) => db && db !== primary.db)
  if (stray >= 0)
    throw invalid(`${argument}.${list}[${stray}]`, "a Sentinel has no database; set the primary's beside name")
  const name = checkText(`${argument}.name`, options.name, 256)
  return { kind: 'sentinel', sentinels, name, primary, natMap: checkNatMap(`${argument}.natMap`, options.natMap) }
}

/** Every connection is made as to the first of a list, so what a later entry asks for beyond that would be dropped. */
function checkAlike(list: string, addresses: Address[]): void {
  for (const [index, address] of addresses.entries()) {
    if (address.path) throw invalid(`${list}[${index}]`, 'cannot be a socket path; use host:port')
    const odd = (['username', 'password', 'tls'] as const).find(
      (name) => address[name] !== undefined && !isDeepStrictEqual(address[name], addresses[0][name]),
    )
    if (odd) throw invalid(`${list}[${index}]`, `its ${odd} differs from the first entry's; give all the same`)
  }
}

function checkModule(argument: string, target: { module: string | URL }): Target {
  const { module } = checkOptions(argument, target, ['module'])
  const file = module instanceof URL ? module.href : checkText(`${argument}.module`, module, 4096)
  return { kind: 'module', url: file.startsWith('file:') ? file : pathToFileURL(file).href }
}

/** A module's options are not known yet, so it may. */
export function mayUseTls(target: Target): boolean {
  if (target.kind === 'module') return true
  if (target.kind === 'server') return target.address.tls !== undefined
  return (target.kind === 'cluster' ? target.seeds : [target.primary, ...target.sentinels]).some(({ tls }) => tls)
}

/** Names a target without its credentials. Stable across restarts and failovers, so journals record it. */
export function nameOf(target: Target): string {
  const list = (addresses: Address[]): string => addresses.map(placeOf).sort().join(',')
  switch (target.kind) {
    case 'server':
      return `${placeOf(target.address)}/${target.address.db ?? 0}`
    case 'cluster':
      return `cluster ${list(target.seeds)}`
    case 'sentinel':
      return `sentinel ${list(target.sentinels)} ${target.name}/${target.primary.db ?? 0}`
    case 'module':
      return `module ${target.url}`
  }
}

export function placeOf({ host = 'localhost', port = 6379, path }: Pick<Address, 'host' | 'port' | 'path'>): string {
  return path ?? `${host}:${port}`
}

/** hotlane places its own keys with hash tags, and Redis heeds only the first tag in a key. */
export function checkClusterPrefix(prefix: string): void {
  if (prefix.includes('{'))
    throw invalid('prefix', "on a Cluster it cannot contain '{', which would pin every key to one node")
}
