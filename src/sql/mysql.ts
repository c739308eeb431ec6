import { createRequire } from 'node:module'
import type { Duplex } from 'node:stream'
import type * as Mysql from 'mysql2'
import { type Driver, loadPackage, type Reason, type Result, type Row } from './driver.js'
import { isDriversOwn, isTlsParameter } from './shared/tls-mode.js'
import { tlsOf } from './tls.js'

/** By error number. Undefined: the connection is over. */
const REASONS: Record<number, Reason | undefined> = {
  1040: undefined, // too many connections
  1044: 'login',
  1045: 'login',
  1049: 'login',
  1053: undefined, // shutting down
  1062: 'duplicate',
  1129: 'login', // the host is blocked
  1130: 'login', // the host is not allowed
  1142: 'denied',
  1143: 'denied',
  1146: 'no table',
  1153: 'too large', // max_allowed_packet
  1205: 'locked',
  1213: 'conflict',
  1290: 'read-only',
  1317: 'conflict', // interrupted
  1366: 'data', // not of the column's character set
  1644: 'data', // SIGNAL
  1792: 'read-only',
  1836: 'read-only',
  1927: undefined, // killed
  1969: 'too large', // max_statement_time
  3024: 'too large', // max_execution_time
  3101: 'conflict', // Group Replication
  3159: 'login', // TLS is required
  3819: 'data', // CHECK
  4031: undefined, // idle for too long
}

/** What other clients, Prisma above all, read from a URL. `mysql2` would print a complaint about each. */
const FOREIGN = /^(connection_limit|(pool|connect|socket)_timeout|statement_cache_size|socket)$/
/** The flag by which a server's greeting offers TLS. */
const CLIENT_SSL = 0x800

/** Whatever the application's options say, these decide how statements are written and results read. */
const OVERRIDES: Mysql.ConnectionOptions = {
  charset: 'utf8mb4',
  multipleStatements: true,
  rowsAsArray: true,
  nestTables: false,
  namedPlaceholders: false,
  flags: ['FOUND_ROWS'],
  typeCast: (field) => field.string('utf8'),
}

/** The parts of a connection that the types of `mysql2` leave out. */
interface Unpublished {
  config: { host: string; ssl: { servername?: string } | false }
  stream: Duplex & { _host?: string }
}

/** MySQL and MariaDB through `mysql2`. */
export const mysql: Driver = {
  // `init_connect` may have changed the character set.
  // Unless it is strict, the server clamps an overflow. A wait for a lock cannot be shorter than a second.
  greeting: `SET NAMES utf8mb4;
    SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', autocommit = 1,
      completion_type = 0, sql_safe_updates = 0, sql_select_limit = 4294967295, sql_big_selects = 1,
      innodb_lock_wait_timeout = 1, lock_wait_timeout = 1;
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT VERSION()`,

  dialOf(server) {
    const { url, parameters, password } = server
    const isKept = ([key, value]: [string, string]): boolean =>
      key === 'ssl' ? isDriversOwn(value) && server.tls === undefined : !FOREIGN.test(key) && !isTlsParameter(key)
    const uri = `${url}?${new URLSearchParams(Object.entries(parameters).filter(isKept)).toString()}`
    const tls = tlsOf(server)
    const ssl = tls && { ...tls.options, verifyIdentity: tls.checksName && tls.options.rejectUnauthorized !== false }
    const socketPath = (parameters.socket as string | undefined)?.replaceAll(/^\(|\)$/g, '')
    return { options: { uri, password, ssl, socketPath }, tlsIsOptional: tls?.optional }
  },

  create({ options, tlsIsOptional }, onEnd) {
    const { createConnection } = loadPackage<typeof Mysql>('mysql2', () => createRequire(import.meta.url)('mysql2'))
    const connection = createConnection({ ...options, ...OVERRIDES })
    const { config, stream } = connection as unknown as Unpublished
    // `mysql2` has dialled already. It takes the name to check from `host`, and passes none for an address, in which
    // case Node takes the socket's `_host`, or else 'localhost'.
    if (config.ssl) stream._host = config.host = config.ssl.servername ?? config.host
    // Trying TLS first would be a broken handshake, which the server counts against this host.
    if (tlsIsOptional) {
      stream.prependOnceListener('data', (greeting: Buffer) => {
        if (lacksTls(greeting)) config.ssl = false
      })
    }
    connection.on('error', onEnd).on('end', onEnd)
    const promising = connection.promise()
    return {
      connect: () => promising.connect(),
      async query(text) {
        const [results, fields] = await promising.query(text)
        // Several statements have a list of fields each, or none.
        const several = (fields as unknown[] | undefined)?.every((each) => each === undefined || Array.isArray(each))
        return ((several ? results : [results]) as (Row[] | Mysql.ResultSetHeader)[]).map(resultOf)
      },
      destroy() {
        // Without a goodbye, the server logs a warning.
        connection.end(() => {})
        connection.destroy()
        stream.destroy()
      },
    }
  },

  reasonOf(error) {
    const { errno = 0, sqlState } = error as Mysql.QueryError
    if (errno in REASONS) return REASONS[errno]
    if (!sqlState || sqlState.startsWith('08')) return undefined
    // Class 45 is that of a trigger's SIGNAL, which may have any number.
    return /^(2[23]|45)/.test(sqlState) ? 'data' : 'other'
  },

  brokeHandshake(error) {
    const { code = '' } = error as NodeJS.ErrnoException
    return /^(HANDSHAKE_|AUTH_)|PUBLIC_KEY/.test(code) && !/disconnected|ECONNRESET|EPIPE/.test(error.message)
  },

  name: (name) => `\`${name.replaceAll('`', '``')}\``,
  text: (text) => `'${text.replaceAll(/['\\]/g, '$&$&')}'`,
}

function resultOf(result: Row[] | Mysql.ResultSetHeader): Result {
  return Array.isArray(result) ? { rows: result, affected: 0 } : { rows: [], affected: result.affectedRows }
}

/** After the packet's header come the protocol, the version up to a NUL, 13 more bytes, and the server's flags. */
function lacksTls(greeting: Buffer): boolean {
  const flagsAt = greeting.indexOf(0, 5) + 14
  return flagsAt > 14 && greeting.length >= flagsAt + 2 && !(greeting.readUInt16LE(flagsAt) & CLIENT_SSL)
}
