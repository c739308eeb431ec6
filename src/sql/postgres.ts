import { createRequire } from 'node:module'
import { checkServerIdentity, type ConnectionOptions } from 'node:tls'
import type * as Pg from 'pg'
import { type Driver, loadPackage, type Reason, type Row } from './driver.js'
import { isTlsParameter } from './shared/tls-mode.js'
import { type Tls, tlsOf } from './tls.js'

/** By SQLSTATE, or else by its class. Undefined: the connection is over. */
const REASONS: Record<string, Reason | undefined> = {
  '08': undefined,
  '22': 'data',
  '23': 'data',
  // hotlane writes no NULL, so a new row lacks a column, whatever its id.
  '23502': 'other',
  '23505': 'duplicate',
  '25006': 'read-only',
  '25P03': undefined,
  '28': 'login',
  '3D000': 'login',
  '40': 'conflict',
  '42501': 'denied',
  '42P01': 'no table',
  '44000': 'data',
  '53300': undefined,
  '55P03': 'locked',
  '57': undefined,
  '57014': 'too large',
  P0: 'data',
}

/** The server offers no TLS, or `pg_hba.conf` lets this client in only without. */
const NO_TLS = /does not support SSL|pg_hba.conf .* SSL (encryption|on)/
const TLS_CODES = /CERT|CRL|^UNABLE_TO_|^INVALID_(CA|PURPOSE)|^ERR_(SSL|TLS|OSSL)/

const AS_TEXT = { getTypeParser: () => (text: string) => text } as Pg.CustomTypesConfig

/** PostgreSQL through `pg`. It leaves nothing in a session, so PgBouncer may share that in transaction mode. */
export const postgres: Driver = {
  greeting: 'SHOW server_version',

  dialOf(server) {
    const { url, parameters, password, schema } = server
    // To `pg`, what the URL says overrides every other option.
    const query = new URLSearchParams(Object.entries(parameters).filter(([key]) => !isTlsParameter(key)))
    if (password !== undefined) query.set('password', password)
    const tls = tlsOf(server)
    const options = {
      connectionString: `${url}?${query.toString()}`,
      ssl: tls ? sslOf(tls, parameters.host ?? new URL(url).hostname) : false,
      sslnegotiation: parameters.sslnegotiation,
      enableChannelBinding: parameters.channel_binding === 'require',
    }
    return { options, tlsIsOptional: tls?.optional, schema }
  },

  create({ options, tlsIsOptional, schema }, onEnd) {
    const { Client } = loadPackage<typeof Pg>('pg', () => createRequire(import.meta.url)('pg'))
    const clientWith = (more?: Pg.ClientConfig): Pg.Client =>
      new Client({ fallback_application_name: 'hotlane', keepAlive: true, ...options, ...more, types: AS_TEXT }).on(
        'error',
        () => {},
      )
    let client = clientWith()
    const hangUp = (): void => {
      client.end().catch(() => {})
      client.connection.stream.destroy()
    }
    // Statements that are sent together are one transaction, so the setting reaches no other client of a pooler.
    const path = schema === undefined ? '' : `SET LOCAL search_path = ${postgres.name(schema)}, public; `
    return {
      async connect() {
        await client.connect().catch((error: Error) => {
          if (!tlsIsOptional || !NO_TLS.test(error.message)) throw error
          hangUp()
          return (client = clientWith({ ssl: false })).connect()
        })
        client.on('error', onEnd).on('end', onEnd)
      },
      async query(text) {
        // A transaction that has failed takes nothing else.
        const before = /^\s*ROLLBACK\b/.test(text) ? '' : path
        return [await client.query<Row>({ text: before + text, rowMode: 'array' })]
          .flat()
          .slice(before ? 1 : 0)
          .map(({ rows, rowCount }) => ({ rows, affected: rowCount ?? 0 }))
      },
      destroy: hangUp,
    }
  },

  brokeHandshake: (error) => NO_TLS.test(error.message) || TLS_CODES.test((error as NodeJS.ErrnoException).code ?? ''),

  reasonOf(error) {
    const { code, severity, routine } = error as Partial<Pg.DatabaseError>
    if (code === undefined || severity === undefined) return undefined
    const key = [code, code.slice(0, 2)].find((each) => each in REASONS)
    if (key) return REASONS[key]
    // A trigger's RAISE may have any code.
    return routine === 'exec_stmt_raise' ? 'data' : 'other'
  },

  name: (name) => `"${name.replaceAll('"', '""')}"`,
  // With E, a backslash means the same whatever `standard_conforming_strings` says.
  text: (text) => `E'${text.replaceAll(/['\\]/g, '$&$&')}'`,
}

/** Left to itself, `pg` checks the host's name though `servername` is given, and in older versions 'localhost' for an address. */
function sslOf({ options, checksName }: Tls, host: string): ConnectionOptions {
  const name = options.servername ?? (host.replaceAll(/^\[|]$/g, '') || undefined)
  return {
    ...options,
    checkServerIdentity: (own, certificate) => (checksName ? checkServerIdentity(name ?? own, certificate) : undefined),
  }
}
