import { existsSync, readFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { type ConnectionOptions, createSecureContext } from 'node:tls'
import { invalid } from '../base/check.js'
import { messageOf } from '../base/errors.js'
import type { Server, Target } from './shared/target.js'

export interface Tls {
  options: ConnectionOptions
  checksName: boolean
  /** Whether a server that offers no TLS will do. */
  optional: boolean
}

/** Undefined for no TLS. Files are read for each connection, since certificates are renewed. */
export function tlsOf({ tls, tlsMode }: Server): Tls | undefined {
  if (tls) return usable({ options: { ...tls } as ConnectionOptions, checksName: true, optional: false })
  if (!tlsMode) return undefined
  const { optional, checks, files, passphrase, minVersion } = tlsMode
  const contents = Object.entries(files).flatMap(([option, path]) => (path ? [[option, read(path)] as const] : []))
  const options = { ...Object.fromEntries(contents), passphrase, minVersion, rejectUnauthorized: checks !== 'nothing' }
  return usable({ options: options as ConnectionOptions, checksName: checks === 'name', optional })
}

/** What to write if the handshake fails. */
export function tlsRemedy(target: Target): string {
  if (target.kind === 'module') return "check the `ssl` among the module's options"
  if (target.tls) return 'check `tls.ca` and `tls.servername`'
  const [authority, chain, any, none] =
    target.dialect === 'postgres'
      ? ['sslrootcert=FILE', 'sslmode=verify-ca&uselibpqcompat=true', 'sslmode=no-verify', 'sslmode=disable']
      : ['ssl-ca=FILE', 'ssl-mode=VERIFY_CA', 'ssl-mode=REQUIRED', 'ssl-mode=DISABLED']
  return `in the URL, ${authority} trusts an authority, ${chain} skips the check of the name, ${any} accepts any certificate, and ${none} uses no TLS`
}

/** Prisma's paths start from the folder of its schema. */
function read(path: string): Buffer {
  try {
    return readFileSync([path, resolve('prisma', path)].find((each) => existsSync(each)) ?? path)
  } catch (error) {
    throw invalid('sql', `cannot read a file that the URL names for TLS: ${messageOf(error)}`)
  }
}

/** A driver would find a bad key only in the middle of a handshake, and `mysql2` would throw where nobody can catch it. */
function usable(tls: Tls): Tls {
  const { key, cert, pfx, crl, minVersion, maxVersion, ciphers } = tls.options
  try {
    if (key ?? cert ?? pfx ?? crl ?? minVersion ?? maxVersion ?? ciphers) createSecureContext(tls.options)
    return tls
  } catch (error) {
    throw invalid('sql', `cannot use its settings for TLS; check the key and its password: ${messageOf(error)}`)
  }
}
