// What a URL says about TLS, in the words of libpq, `pg`, Prisma, the MySQL clients and JDBC.
// Where those clients disagree about a word, it has the safer of their meanings.
import { invalid } from '../../base/check.js'

export interface TlsMode {
  /** Whether a server that offers no TLS will do. */
  optional: boolean
  /** Of the server's certificate. `name` includes the authority. */
  checks: 'nothing' | 'authority' | 'name'
  /** Paths, by the option of `tls.connect` that takes their contents. */
  files: Partial<Record<'ca' | 'cert' | 'key' | 'pfx' | 'crl', string>>
  passphrase: string | undefined
  minVersion: string | undefined
}

type Level = 'disable' | 'prefer' | 'require' | 'no-verify' | 'verify-ca' | 'verify-full'

const LEVELS: [Level, RegExp][] = [
  ['disable', /^(disabled?|false|0)$/],
  ['prefer', /^(allow|prefer|preferred)$/],
  ['require', /^required?$/],
  ['no-verify', /^(no|skip)verify$/],
  ['verify-ca', /^verifyca$/],
  ['verify-full', /^(verifyfull|verifyidentity|true|1)$/],
]

/** libpq's settings that ask for nothing by themselves. */
const NEUTRAL = /^ssl(sni|compression|certmode)$/

/** `ssl-mode`, `ssl_mode` and `sslMode` are one word. */
const plain = (word: string): string => word.toLowerCase().replaceAll(/[-_]/g, '')

export function isTlsParameter(name: string): boolean {
  return /^(ssl.*|tls|(use|require)ssl|uselibpqcompat|channelbinding)$/.test(plain(name))
}

/** `mysql2` takes JSON or the name of a profile in `ssl`, which is then left to it. */
export function isDriversOwn(ssl: string | undefined): boolean {
  return /^(\{|"?Amazon)/.test(ssl ?? '')
}

/** Undefined for no TLS. */
export function tlsModeOf(argument: string, isPostgres: boolean, query: Record<string, string>): TlsMode | undefined {
  const given: Record<string, string | undefined> = {}
  for (const [name, value] of Object.entries(query)) {
    if (value && isTlsParameter(name) && !NEUTRAL.test(plain(name))) given[plain(name)] = value
  }
  const leftToDriver = !isPostgres && isDriversOwn(given.ssl)
  if (leftToDriver) delete given.ssl
  const env = isPostgres ? process.env : {}
  const insists =
    Object.keys(given).some((name) => /^ssl./.test(name) && given[name] !== 'postgres') ||
    given.channelbinding === 'require' ||
    /^(true|1)$/.test(given.requiressl ?? '')
  const word = given.sslmode ?? given.ssl ?? given.tls ?? given.usessl ?? (insists ? undefined : env.PGSSLMODE)
  if (!word && !insists && leftToDriver) return undefined
  const level = word ? levelOf(argument, word) : insists ? undefined : 'prefer'
  if (level === 'disable') return undefined

  // To Prisma `sslcert` is the authority. A client's own certificate comes with its key.
  const key = given.sslkey ?? (env.PGSSLKEY || undefined)
  const ca = given.sslrootcert ?? given.sslca ?? (key ? undefined : given.sslcert) ?? (env.PGSSLROOTCERT || undefined)
  const cert = key && (given.sslcert ?? env.PGSSLCERT)
  const strictly = ca === 'system' || (given.sslaccept ?? 'accept_invalid_certs') !== 'accept_invalid_certs'
  // `pg` checks the name under `require` and `verify-ca`, unless it is told to do as libpq does.
  const asLibpq = !isPostgres || given.uselibpqcompat === 'true'

  let checks: TlsMode['checks'] = 'name'
  if (strictly || level === 'verify-full') checks = 'name'
  else if (level === 'verify-ca') checks = asLibpq && ca ? 'authority' : 'name'
  else if (level === 'no-verify' || given.sslaccept) checks = 'nothing'
  else if (level === 'prefer' || (level === 'require' && asLibpq)) checks = ca ? 'authority' : 'nothing'
  return {
    optional: level === 'prefer' && given.channelbinding !== 'require',
    checks,
    files: { ca: ca === 'system' ? undefined : ca, cert, key, pfx: given.sslidentity, crl: given.sslcrl },
    passphrase: given.sslpassword,
    minVersion: given.sslminprotocolversion,
  }
}

function levelOf(argument: string, word: string): Level {
  const [level] = LEVELS.find(([, words]) => words.test(plain(word))) ?? []
  if (level) return level
  const choices = LEVELS.map(([each]) => each).join(', ')
  throw invalid(argument, `its sslmode, or PGSSLMODE, is none that hotlane knows; use one of ${choices}`)
}
