import { pathToFileURL } from 'node:url'
import { checkOptions, checkText, invalid, show } from '../../base/check.js'
import { checkSecret, checkTls, type TlsOptions } from '../../base/tls.js'
import { type TlsMode, tlsModeOf } from './tls-mode.js'

/** Where the database is. The driver, `pg` or `mysql2`, is an optional peer dependency. */
export type SqlTarget =
  /** postgres://, postgresql://, mysql:// or mariadb://, as DATABASE_URL holds it. */
  | string
  /** `markerTable` is 'hotlane_markers' unless given. */
  | { url: string; password?: string; tls?: boolean | TlsOptions; markerTable?: string }
  /** A file whose default export returns `{ dialect: 'postgres' | 'mysql', options }`, for each new connection. */
  | { module: string | URL; markerTable?: string }

export const DIALECTS = ['postgres', 'mysql'] as const
export type Dialect = (typeof DIALECTS)[number]

export interface Server {
  kind: 'server'
  dialect: Dialect
  /** Without its query, which is in `parameters`. */
  url: string
  parameters: Record<string, string>
  /** These two override the URL. */
  password: string | undefined
  tls: TlsOptions | false | undefined
  /** What the URL asks for. Undefined if that is no TLS, or if `tls` is given. */
  tlsMode: TlsMode | undefined
}

/** A checked `SqlTarget`. */
export type Target = (Server | { kind: 'module'; url: string }) & {
  /** Names it without its credentials. */
  place: string
  /** Of the tables that are named without one. Undefined leaves that to the server. */
  schema: string | undefined
  markerTable: string
}

const SCHEMES = new Map<string, Dialect>([
  ['postgres:', 'postgres'],
  ['postgresql:', 'postgres'],
  ['mysql:', 'mysql'],
  ['mariadb:', 'mysql'],
])
const PORTS = { postgres: '5432', mysql: '3306' }
const FORMS = 'use postgres://user:password@host:port/database, or the same with mysql://'
const MARKER_TABLE = 'hotlane_markers'
/** PostgreSQL cuts names at 63 bytes, and the longest that is made from `markerTable` adds 14. */
const MAX_MARKER_TABLE_BYTES = 49

/** No message from here quotes an address or a credential: either may hold a password. */
export function checkTarget(argument: string, target: SqlTarget | undefined): Target {
  if (typeof target === 'string')
    return withTlsMode(argument, { ...parseUrl(argument, target), markerTable: MARKER_TABLE })
  if (typeof target !== 'object' || target === null || Array.isArray(target)) {
    throw invalid(argument, `got ${show(target)}; is an environment variable unset? To name a database, ${FORMS}`)
  }
  if (['query', '$connect', 'execute'].some((method) => method in target)) {
    throw invalid(argument, 'a pool or a client cannot cross threads; pass its URL, or { module } for its options')
  }
  if (target instanceof URL) return checkTarget(argument, target.href)
  const markerTable = checkMarkerTable(`${argument}.markerTable`, target.markerTable)
  if ('module' in target) {
    const { module } = checkOptions(argument, target, ['module', 'markerTable'])
    const file = module instanceof URL ? module.href : checkText(`${argument}.module`, module, 4096)
    const url = file.startsWith('file:') ? file : pathToFileURL(file).href
    return { kind: 'module', url, place: `module ${url}`, schema: undefined, markerTable }
  }
  checkOptions<Record<string, unknown>>(argument, { ...target }, ['url', 'password', 'tls', 'markerTable', 'module'])
  const { url, password, tls } = target
  return withTlsMode(`${argument}.url`, {
    ...parseUrl(`${argument}.url`, url),
    password: password === undefined ? undefined : checkSecret(`${argument}.password`, password) || undefined,
    tls: tls === undefined || tls === false ? tls : checkTls(`${argument}.tls`, tls),
    markerTable,
  })
}

function withTlsMode(argument: string, target: Target & Server): Target {
  if (target.tls !== undefined) return target
  const { dialect, parameters, place } = target
  const tlsMode = tlsModeOf(argument, dialect === 'postgres', parameters)
  // Over a Unix socket libpq never uses TLS, and MySQL's client only if it must.
  const isLocal = /^\w+:\/\/(\/|%2F|\(\/)/i.test(place)
  return isLocal && (dialect === 'postgres' || tlsMode?.optional) ? target : { ...target, tlsMode }
}

/** Says where the markers are. Stable across restarts and failovers, so journals record it. */
export function nameOf(target: Target): string {
  const { place, schema, markerTable } = target
  const table = `${schema === undefined || schema === 'public' ? '' : `${schema}.`}${markerTable}`
  return ['sql', place, table, ...(target.kind === 'server' ? tenantOf(target) : [])].join(' ')
}

/**
 * What leads to other tables at the same address: a search path, or the project that ends a user's name at
 * Supabase's pooler. The rest of that name is left out, since credentials may rotate.
 */
function tenantOf({ url, parameters: { options = '' } }: Server): string[] {
  const { hostname, username } = new URL(url)
  const project = hostname.endsWith('.pooler.supabase.com') ? username.split('.').slice(1).slice(-1) : []
  return [...project, ...(options.match(/search_path=(\\.|\S)+/g) ?? [])]
}

/** Whether a certificate may have to be checked. */
export function mayUseTls(target: Target): boolean {
  if (target.kind === 'module' || target.tls || target.parameters.ssl) return true
  return target.tlsMode !== undefined && target.tlsMode.checks !== 'nothing'
}

export function isSqlName(name: string): boolean {
  return name.startsWith('sql ')
}

/** 'posts' or 'blog.posts'. */
export function checkTableName(argument: string, name: unknown): string {
  const parts = checkText(argument, name, 512).split('.')
  if (parts.length > 2 || parts.includes('')) {
    throw invalid(argument, `expected a name such as 'posts' or 'blog.posts', got ${show(name)}`)
  }
  return parts.map((part) => checkName(argument, part)).join('.')
}

export function checkName(argument: string, name: unknown): string {
  const text = checkText(argument, name, 255)
  if (text.includes('\0')) throw invalid(argument, `${show(text)} holds a NUL, which no name in SQL can`)
  return text
}

export function checkMarkerTable(argument: string, name: string = MARKER_TABLE): string {
  checkText(argument, checkTableName(argument, name).split('.').at(-1), MAX_MARKER_TABLE_BYTES)
  return name
}

function parseUrl(argument: string, value: unknown): Server & Pick<Target, 'place' | 'schema'> {
  const text = typeof value === 'string' ? value.trim() : ''
  if (text === '') throw invalid(argument, `is missing or empty; is an environment variable unset? ${FORMS}`)
  if (/^["'`]/.test(text)) throw invalid(argument, 'is in quotes, as an env file may leave it; remove them')
  try {
    // A socket is named in the query, after a user and no host, which is no URL to the standard.
    const url = new URL(text.replace('@/', '@localhost/'))
    const dialect = SCHEMES.get(url.protocol)
    const database = decodeURIComponent(url.pathname.slice(1))
    // A '/', '?' or '#' in a password ends the host early.
    if (!dialect || !url.href.includes('://') || url.hash || (url.pathname || url.search).includes('@'))
      throw new RangeError()
    decodeURIComponent(url.username + url.password)
    const { schema, ...parameters } = Object.fromEntries(url.searchParams)
    const host = parameters.host ?? parameters.socket ?? parameters.socketPath ?? url.hostname
    url.search = ''
    return {
      kind: 'server',
      dialect,
      url: url.href,
      parameters,
      password: undefined,
      tls: undefined,
      tlsMode: undefined,
      place: `${dialect}://${host}:${parameters.port || url.port || PORTS[dialect]}/${database}`,
      schema: schema && dialect === 'postgres' ? checkName(argument, schema) : undefined,
    }
  } catch {
    throw invalid(argument, `cannot read the address; ${FORMS}, and percent-encode a password`)
  }
}
