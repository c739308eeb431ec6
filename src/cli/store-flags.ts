// The flags by which a command is told where Redis and the database are.
import { readFileSync } from 'node:fs'
import { invalid } from '../base/check.js'
import { MAX_TIMER_MS } from '../base/clock.js'
import { messageOf } from '../base/errors.js'
import { parseAddress } from '../redis/shared/address.js'
import { checkTarget, type RedisAuth, type Target } from '../redis/shared/target.js'
import { checkMarkerTable, checkTarget as checkSqlTarget, type Target as SqlTarget } from '../sql/shared/target.js'
import { type Flag, type Given, valueOf } from './command.js'
import { readDuration } from './quantity.js'

export const REDIS_FLAGS: Record<string, Flag> = {
  redis: { value: 'URL', help: 'the store, or any node of its Cluster (default: REDIS_URL)' },
  sentinel: {
    value: 'URL',
    help: "a Sentinel, once for each; the primary's login is REDIS_USERNAME, REDIS_PASSWORD",
    repeatable: true,
  },
  name: { value: 'NAME', help: 'what the Sentinels call the primary' },
  module: { value: 'FILE', help: "the store as in the engine's { module } option" },
  prefix: { value: 'TEXT', help: "the engine's prefix" },
  ca: { value: 'FILE', help: 'the certificate authority to trust for rediss://' },
  timeout: { value: 'TIME', help: 'how long to wait for a server (default 5s)' },
}

export const SQL_FLAGS: Record<string, Flag> = {
  sql: { value: 'URL', help: 'the database of counters in SQL (default: DATABASE_URL)' },
  'sql-module': { value: 'FILE', help: "the database as in the engine's sql: { module } option" },
}

export const MARKER_FLAG: Record<string, Flag> = {
  'marker-table': { value: 'NAME', help: "the engine's sql.markerTable (default hotlane_markers)" },
}

export function markerTableOf(given: Given): string {
  return checkMarkerTable('--marker-table', given.get('marker-table')?.[0])
}

export function timeoutOf(given: Given): number {
  return Math.min(valueOf(given, 'timeout', readDuration, '5s'), MAX_TIMER_MS)
}

export function prefixOf(given: Given): string {
  return given.get('prefix')?.[0] ?? ''
}

/** Undefined if neither a flag nor the environment names one. */
export function storeOf(given: Given): Target | undefined {
  const [form, second] = ['redis', 'sentinel', 'module'].filter((flag) => given.has(flag))
  if (second) throw invalid(`--${second}`, `cannot be combined with --${form}: there is one store`)
  if (given.has('name') && form !== 'sentinel') throw invalid('--name', 'goes with --sentinel')
  const { REDIS_URL, REDIS_USERNAME: username, REDIS_PASSWORD: password } = process.env
  if (form === 'redis') return valueOf(given, form, (flag, url) => serverOf(given, flag, url))
  if (form === 'module') return valueOf(given, form, (flag, module) => checkTarget(flag, { module }))
  if (form !== 'sentinel') return REDIS_URL ? serverOf(given, 'REDIS_URL', REDIS_URL) : undefined
  const sentinels = [...(given.get('sentinel') ?? [])]
  const auth = { username, password, ...tlsFor(given, '--sentinel', sentinels[0]) }
  return valueOf(given, 'name', (_, name) => checkTarget('--sentinel', { sentinels, name, ...auth }))
}

/** Likewise. */
export function databaseOf(given: Given): SqlTarget | undefined {
  if (given.has('sql') && given.has('sql-module')) throw invalid('--sql-module', 'cannot be combined with --sql')
  if (given.has('sql')) return valueOf(given, 'sql', checkSqlTarget)
  if (given.has('sql-module')) return valueOf(given, 'sql-module', (flag, module) => checkSqlTarget(flag, { module }))
  const { DATABASE_URL } = process.env
  return DATABASE_URL ? checkSqlTarget('DATABASE_URL', DATABASE_URL) : undefined
}

export function serverOf(given: Given, flag: string, url: string): Target {
  return checkTarget(flag, { url, ...tlsFor(given, flag, url) })
}

function tlsFor(given: Given, flag: string, url: string): RedisAuth {
  const ca = given.has('ca') ? valueOf(given, 'ca', readCertificate) : undefined
  if (parseAddress(flag, url).tls) return { tls: { ca } }
  // Lock nodes may be plain beside a store that has TLS.
  if (ca === undefined || flag === '--lock-node') return {}
  throw invalid('--ca', `is for TLS, but ${flag} would be reached in the clear; start its address with rediss://`)
}

function readCertificate(flag: string, file: string): string {
  try {
    return readFileSync(file, 'utf8')
  } catch (error) {
    throw invalid(flag, messageOf(error))
  }
}
