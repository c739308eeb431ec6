// Node keeps the defaults of TLS, DNS and sockets for each thread, and the service thread starts without the
// application's flags. So their values are copied, whether a flag, NODE_OPTIONS or a call has set them.
import { isDeepStrictEqual } from 'node:util'
import type { TlsOptions } from '../../base/tls.js'
import { mayUseTls, type Target } from '../../redis/shared/target.js'
import { mayUseTls as sqlMayUseTls, type Target as SqlTarget } from '../../sql/shared/target.js'

/** A module, and either one of its properties or its getter and setter. */
type Place = readonly [module: 'tls' | 'dns' | 'net', read: string, write?: string]
export type NetworkDefaults = (readonly [place: Place, value: unknown])[]

const PLACES: readonly Place[] = [
  ['tls', 'DEFAULT_MIN_VERSION'],
  ['tls', 'DEFAULT_MAX_VERSION'],
  ['tls', 'DEFAULT_CIPHERS'],
  ['tls', 'DEFAULT_ECDH_CURVE'],
  // Before Node 22.19 these do not exist, and the authorities cannot differ between threads.
  ['tls', 'getCACertificates', 'setDefaultCACertificates'],
  ['dns', 'getDefaultResultOrder', 'setDefaultResultOrder'],
  ['dns', 'getServers', 'setServers'],
  ['net', 'getDefaultAutoSelectFamily', 'setDefaultAutoSelectFamily'],
  ['net', 'getDefaultAutoSelectFamilyAttemptTimeout', 'setDefaultAutoSelectFamilyAttemptTimeout'],
]

const OPTIONS: Record<string, keyof TlsOptions> = {
  DEFAULT_MIN_VERSION: 'minVersion',
  DEFAULT_MAX_VERSION: 'maxVersion',
  DEFAULT_CIPHERS: 'ciphers',
  DEFAULT_ECDH_CURVE: 'ecdhCurve',
  getCACertificates: 'ca',
}

/** This thread's defaults, as far as the engine may need them: loading TLS and its authorities takes milliseconds. */
export function networkDefaultsFor(redis: (Target | undefined)[], sql: SqlTarget | undefined): NetworkDefaults {
  const servers = redis.filter((target) => target !== undefined)
  if (servers.length === 0 && !sql) return []
  const secure = servers.some(mayUseTls) || (sql && sqlMayUseTls(sql))
  return PLACES.filter(([module]) => secure || module !== 'tls').map((place) => [place, valueAt(place)])
}

export function adoptNetworkDefaults(defaults: NetworkDefaults): void {
  for (const [place, value] of defaults) {
    // The list of authorities leaves out what --use-openssl-ca finds, so setting an equal list would lose those.
    if (isDeepStrictEqual(value, valueAt(place))) continue
    const [, read, write] = place
    if (write) (moduleAt(place)[write] as ((value: unknown) => void) | undefined)?.(value)
    else moduleAt(place)[read] = value
  }
}

/** The same defaults as options of `tls.connect`, for threads whose own are not hotlane's to change. */
export function tlsOptionsOf(defaults: NetworkDefaults): TlsOptions {
  return Object.fromEntries(
    defaults.flatMap(([[, read], value]) => (read in OPTIONS && value ? [[OPTIONS[read], value]] : [])),
  )
}

function valueAt(place: Place): unknown {
  const member = moduleAt(place)[place[1]]
  return typeof member === 'function' ? (member as () => unknown)() : member
}

function moduleAt([module]: Place): Record<string, unknown> {
  return process.getBuiltinModule(`node:${module}`) as Record<string, unknown>
}
