import { resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import { types } from 'node:util'
import { checkInteger, checkOptions, checkText, invalid, show } from '../../base/check.js'

/** Where Redis is. Plain data, since it crosses threads. */
export type RedisTarget =
  /** redis://, rediss://, host:port or a socket path. */
  | string
  | (RedisAuth & { url: string })
  | (RedisAuth & { cluster: string[] })
  | (RedisAuth & { sentinels: string[]; name: string })
  /** A file whose default export returns `{ options }` or `{ cluster, options }` for ioredis: dnsLookup, IAM tokens. */
  | { module: string | URL }

export interface RedisAuth {
  username?: string
  password?: string
  db?: number
  tls?: boolean | { ca?: string; cert?: string; key?: string; servername?: string }
}

/** One server and how to log in, under the names that ioredis uses. */
export interface Address {
  host?: string
  port?: number
  path?: string
  username?: string
  password?: string
  db?: number
  tls?: Exclude<RedisAuth['tls'], boolean>
}

/** A checked `RedisTarget`. */
export type Target =
  | { kind: 'server'; address: Address }
  | { kind: 'cluster'; seeds: Address[] }
  | { kind: 'sentinel'; sentinels: Address[]; name: string; primary: Address }
  | { kind: 'module'; url: string }

/** Of a Cluster. */
export const SLOT_COUNT = 16_384

const AUTH = ['username', 'password', 'db', 'tls'] as const
const FORMS = 'use redis://host:port, rediss://host:port, host:port or a socket path'
const USE_MODULE = 'cannot cross threads; pass plain data, or { module } naming a file that returns the ioredis options'

/** No message from here quotes an address or a credential: either may hold a password. */
export function checkTarget(argument: string, target: RedisTarget | undefined): Target {
  if (typeof target === 'string') return { kind: 'server', address: parseAddress(argument, target) }
  if (typeof target === 'function' || (typeof target === 'object' && target !== null && 'sendCommand' in target)) {
    throw invalid(argument, `an ioredis instance or a function ${USE_MODULE}`)
  }
  if (typeof target !== 'object' || target === null || Array.isArray(target)) {
    throw invalid(argument, `got ${show(target)}; is an environment variable unset? To name a server, ${FORMS}`)
  }
  refuseFunctions(argument, target)
  if ('module' in target) return checkModule(argument, target)
  if ('cluster' in target) {
    const auth = checkAuth(argument, checkOptions(argument, target, ['cluster', ...AUTH]))
    const seeds = parseList(`${argument}.cluster`, target.cluster, 6379).map((seed) => ({ ...seed, ...auth }))
    if (seeds.some((seed) => seed.db)) throw invalid(`${argument}.db`, 'a Cluster has only database 0')
    return { kind: 'cluster', seeds }
  }
  if ('sentinels' in target) {
    const primary = checkAuth(argument, checkOptions(argument, target, ['sentinels', 'name', ...AUTH]))
    const sentinels = parseList(`${argument}.sentinels`, target.sentinels, 26379)
    return { kind: 'sentinel', sentinels, name: checkText(`${argument}.name`, target.name, 256), primary }
  }
  if ('host' in target || 'port' in target) throw invalid(argument, "host and port go in url: { url: 'host:port' }")
  checkOptions<Record<string, unknown>>(argument, { ...target }, ['url', 'cluster', 'sentinels', 'module', ...AUTH])
  return { kind: 'server', address: { ...parseAddress(`${argument}.url`, target.url), ...checkAuth(argument, target) } }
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

export function parseAddress(argument: string, value: unknown, defaultPort: number = 6379): Address {
  const text = typeof value === 'string' ? value.trim() : ''
  if (text === '') throw invalid(argument, `is missing or empty; is an environment variable unset? ${FORMS}`)
  const socket = /^(?:unix:\/\/)?(\.{0,2}\/.*)$/.exec(text)
  if (socket) return { path: resolve(socket[1]) }
  try {
    const url = new URL(text.includes('://') || !/:\d+(\/\d*)?$/.test(text) ? text : `redis://${text}`)
    const [, db] = /^\/?(\d*)$/.exec(url.pathname) ?? []
    if (!/^rediss?:$/.test(url.protocol) || url.hostname === '' || db === undefined || url.hash) throw new RangeError()
    const address: Address = { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || defaultPort) }
    if (url.username) address.username = decodeURIComponent(url.username)
    if (url.password) address.password = decodeURIComponent(url.password)
    if (url.protocol === 'rediss:') address.tls = {}
    if (db) address.db = Number(db)
    for (const [key, setting] of url.searchParams) {
      if (key !== 'db' || !/^\d+$/.test(setting)) throw new RangeError()
      address.db = Number(setting)
    }
    return address
  } catch {
    throw invalid(argument, `cannot read the address; ${FORMS}, percent-encode a password, and add no query but ?db=`)
  }
}

function parseList(argument: string, list: unknown, defaultPort: number): Address[] {
  if (!Array.isArray(list) || list.length === 0) throw invalid(argument, 'expected an array of one or more addresses')
  return list.map((entry, index) => parseAddress(`${argument}[${index}]`, entry, defaultPort))
}

function checkAuth(argument: string, { username, password, db, tls }: RedisAuth): Address {
  const auth: Address = {}
  if (username !== undefined) auth.username = checkSecret(`${argument}.username`, username)
  if (password !== undefined) auth.password = checkSecret(`${argument}.password`, password)
  if (db !== undefined) auth.db = checkInteger(`${argument}.db`, db, 0, 2 ** 31 - 1)
  if (tls === true) auth.tls = {}
  else if (tls !== undefined && tls !== false) {
    const entries = Object.entries(checkOptions(`${argument}.tls`, tls, ['ca', 'cert', 'key', 'servername']))
    auth.tls = Object.fromEntries(
      entries
        .filter(([, pem]) => pem !== undefined)
        .map(([key, pem]) => [key, checkSecret(`${argument}.tls.${key}`, pem)]),
    )
  }
  return auth
}

function checkSecret(argument: string, value: unknown): string {
  if (types.isUint8Array(value)) return Buffer.from(value).toString()
  if (typeof value !== 'string') throw invalid(argument, `expected text, got ${typeof value}`)
  return value
}

function checkModule(argument: string, target: { module: string | URL }): Target {
  const { module } = checkOptions(argument, target, ['module'])
  const file = module instanceof URL ? module.href : checkText(`${argument}.module`, module, 4096)
  return { kind: 'module', url: file.startsWith('file:') ? file : pathToFileURL(file).href }
}

function refuseFunctions(argument: string, target: { tls?: unknown } | object): void {
  const tls = 'tls' in target && typeof target.tls === 'object' ? target.tls : null
  for (const [key, value] of Object.entries({ ...target, ...tls })) {
    if (typeof value === 'function') throw invalid(argument, `the function in ${show(key)} ${USE_MODULE}`)
  }
}

/** hotlane places its own keys with hash tags, and Redis heeds only the first tag in a key. */
export function checkClusterPrefix(prefix: string): void {
  if (prefix.includes('{'))
    throw invalid('prefix', "on a Cluster it cannot contain '{', which would pin every key to one node")
}
