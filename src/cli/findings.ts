// The doctor's rules: from what servers said to what it puts at risk.
import type { Warning } from '../counter/stores/sql/warnings.js'
import { evictionOf } from '../redis/eviction.js'
import { productOf, UPGRADE } from '../redis/product.js'
import { type Part, RIGHTS } from '../redis/rights.js'
import type { Examination } from './examine.js'
import { duration, figure } from './text.js'

export interface Finding {
  /** A problem breaks a promise in ordinary operation. A warning does after a fault, or if a feature is used. */
  severity: 'problem' | 'warning'
  check:
    | 'connection'
    | 'options'
    | 'version'
    | 'rights'
    | 'eviction'
    | 'persistence'
    | 'replication'
    | 'nodes'
    | 'clock'
    | 'own tables'
    | 'column'
    | Warning['check']
  /** The servers it holds for. */
  addresses: string[]
  finding: string
  risk: string
  remedy: string
}

export type Verdict = Omit<Finding, 'addresses'>
/** `holdsLocks` is true of lock nodes, and of the store when there are none. */
type Rule = (server: Examination, holdsLocks: boolean) => Iterable<Verdict>

const MAX_SKEW_MS = 1000
const NEARLY_FULL = 0.9
const ONE_HOLDER = 'one holder per lock'
const EXACT_TOTALS = 'exact totals'
const SERVICE = 'every call that needs this server'

/** Servers with the same finding share it. */
export function diagnose(servers: Examination[]): Finding[] {
  const lockNodes = servers.filter(({ role }) => role === 'lock node')
  const findings = new Map<string, Finding>()
  for (const server of servers) {
    const holdsLocks = server.role === 'lock node' || lockNodes.length === 0
    for (const verdict of [...options(server), ...verdictsOn(server, holdsLocks)]) {
      const key = JSON.stringify(verdict)
      const addresses = new Set(findings.get(key)?.addresses).add(server.address)
      findings.set(key, { ...verdict, addresses: [...addresses] })
    }
  }
  return [...findings.values(), ...quorum(lockNodes)]
}

function verdictsOn(server: Examination, holdsLocks: boolean): Verdict[] {
  const blocked = (finding: string, remedy: string): Verdict[] => [
    { severity: 'problem', check: 'connection', finding, risk: SERVICE, remedy },
  ]
  if (server.shortfall) {
    return [{ severity: 'problem', check: 'version', finding: server.shortfall, risk: SERVICE, remedy: UPGRADE }]
  }
  if (server.failure) return blocked(server.failure, 'check the address, the credentials and TLS (rediss://, --ca)')
  if ((server.info.redis_mode ?? server.info.server_mode) === 'sentinel') {
    return blocked('it is a Sentinel, which holds no data', 'name it with --sentinel and --name')
  }
  const rules: Rule[] = productOf(server.info)
    ? [rights, eviction, persistence, replication, clock]
    : [blind, rights, clock]
  return rules.flatMap((rule) => [...rule(server, holdsLocks)])
}

function* blind(): Iterable<Verdict> {
  yield {
    severity: 'warning',
    check: 'rights',
    finding: 'this user may not run INFO, so version, eviction, persistence and replication were not checked',
    risk: RIGHTS.connection.optional.info,
    remedy: 'ACL SETUSER <user> +info',
  }
}

function* rights({ scriptRefusal, denied }: Examination, holdsLocks: boolean): Iterable<Verdict> {
  if (scriptRefusal) {
    yield {
      severity: 'problem',
      check: 'rights',
      finding: `it refuses scripts: ${scriptRefusal}`,
      risk: 'counters, cache, locks and limiters, which all write through scripts',
      remedy: 'ACL SETUSER <user> +eval +evalsha, on Redis 7 or later with neither command renamed',
    }
  }
  for (const [part, commands] of Object.entries(denied) as [Part, string[]][]) {
    if (part === 'locks' && !holdsLocks) continue
    const { optional } = RIGHTS[part]
    // A missing INFO has a finding of its own.
    const missing = commands.filter((command) => command !== 'info')
    for (const loss of new Set<string | undefined>(missing.map((command) => optional[command]))) {
      const alike = missing.filter((command) => optional[command] === loss)
      const grants = alike.map((command) => `+${command}`).join(' ')
      yield {
        severity: loss ? 'warning' : 'problem',
        check: 'rights',
        finding: `this user may not run ${alike.join(', ').toUpperCase()} on hotlane's keys and channels`,
        risk: loss ?? (part === 'connection' || part === 'cluster' ? SERVICE : `calls of the ${part}`),
        remedy: `ACL SETUSER <user> ${grants} ~<prefix>hl:* &<prefix>hl:*, or give your prefix with --prefix`,
      }
    }
  }
}

function* options({ ignored = [] }: Examination): Iterable<Verdict> {
  for (const { setting, effect, remedy } of ignored) {
    yield { severity: 'warning', check: 'options', finding: `${setting} is ignored`, risk: effect, remedy }
  }
}

function* eviction({ role, info }: Examination, holdsLocks: boolean): Iterable<Verdict> {
  const [policy, evicts, limit] = [info.maxmemory_policy, evictionOf(info), Number(info.maxmemory)]
  if (evicts) {
    const anyKey = evicts === 'any'
    const counters = anyKey
      ? `${EXACT_TOTALS}, so an engine with counters rejects ready() unless it is evictable`
      : 'counters with expireAfter, history and the memory of recorded events'
    yield {
      severity: anyKey || role === 'lock node' ? 'problem' : 'warning',
      check: 'eviction',
      finding: `when memory is full, ${policy} evicts ${anyKey ? 'any key' : 'keys that have an expiry'}`,
      risk: [
        ...(role === 'store' ? [counters, 'rate limits, since an evicted id starts afresh'] : []),
        ...(holdsLocks ? [ONE_HOLDER] : []),
      ].join('; '),
      remedy: 'set maxmemory-policy noeviction, and give a large cache an engine and a server of its own',
    }
  } else if (limit > 0 && Number(info.used_memory) > limit * NEARLY_FULL) {
    yield {
      severity: 'warning',
      check: 'eviction',
      finding: `it uses ${figure((Number(info.used_memory) * 100) / limit)}% of maxmemory, at which it refuses writes`,
      risk: 'timely totals: counts stay pending until there is room, and other writes fail',
      remedy: 'raise maxmemory, or free memory',
    }
  }
}

function* persistence({ role, info, config }: Examination, holdsLocks: boolean): Iterable<Verdict> {
  const logged = info.aof_enabled === '1'
  if (info.rdb_last_bgsave_status === 'err' || info.aof_last_write_status === 'err') {
    yield {
      severity: 'problem',
      check: 'persistence',
      finding: 'its last write to disk failed',
      risk: 'every write: Redis refuses them until it can save again',
      remedy: "read the server's log, and mend or free its disk",
    }
  }
  if (role === 'store' && !logged) {
    yield {
      severity: 'warning',
      check: 'persistence',
      finding: `a restart forgets ${config.save === '' ? 'everything' : 'what came after the last snapshot'}`,
      risk: `${EXACT_TOTALS}: only a process that still runs can send its recent counts again`,
      remedy: 'set appendonly yes',
    }
  }
  if (holdsLocks && !(logged && config.appendfsync === 'always')) {
    const unknown = logged && config.appendfsync === undefined
    yield {
      severity: 'warning',
      check: 'persistence',
      finding: unknown ? 'CONFIG is withheld, so appendfsync is unknown' : 'a crash can forget locks that it granted',
      risk: `${ONE_HOLDER}, if it comes back before they would have expired`,
      remedy: 'set locks.restartGuard to your longest ttl, or appendonly yes with appendfsync always',
    }
  }
}

function* replication({ info }: Examination, holdsLocks: boolean): Iterable<Verdict> {
  if (info.role === 'slave') {
    yield {
      severity: 'problem',
      check: 'replication',
      finding: `it is a replica of ${info.master_host}:${info.master_port}`,
      risk: 'every write',
      remedy: 'name the primary, or its Sentinels',
    }
  } else if (holdsLocks && Number(info.connected_slaves) > 0) {
    yield {
      severity: 'warning',
      check: 'replication',
      finding: 'it has replicas, and a failover forgets the locks that they had not received',
      risk: ONE_HOLDER,
      remedy: 'give locks.nodes three or five servers without replicas, or have the resource check lock.fence',
    }
  }
}

function* clock({ skewMs = 0, role }: Examination, holdsLocks: boolean): Iterable<Verdict> {
  if (Math.abs(skewMs) <= MAX_SKEW_MS) return
  const risks = [
    ...(role === 'store' ? ['the edges of history buckets, retention and cache lifetimes'] : []),
    ...(holdsLocks ? ['rising fencing tokens after a node loses its data'] : []),
  ]
  yield {
    severity: 'warning',
    check: 'clock',
    finding: `its clock is ${duration(Math.round(Math.abs(skewMs) / 100) * 100)} ${skewMs > 0 ? 'ahead of' : 'behind'} this machine's`,
    risk: risks.join('; '),
    remedy: 'run NTP on both, set to slew the clock and not to step it',
  }
}

function* quorum(nodes: Examination[]): Iterable<Finding> {
  const about = (servers: Examination[]): Pick<Finding, 'check' | 'addresses'> => ({
    check: 'nodes',
    addresses: servers.map(({ address }) => address),
  })
  const identity = ({ info, address }: Examination): string => info.run_id ?? address
  for (const id of new Set(nodes.map(identity))) {
    const same = nodes.filter((node) => identity(node) === id)
    if (same.length === 1) continue
    yield {
      severity: 'problem',
      ...about(same),
      finding: 'these lock nodes are one server',
      risk: `${ONE_HOLDER}: that server would vote more than once`,
      remedy: 'name each server once; another database of it is not another node',
    }
  }
  const clustered = nodes.filter(({ info }) => info.cluster_enabled === '1')
  if (clustered.length > 0) {
    yield {
      severity: 'problem',
      ...about(clustered),
      finding: 'a node of a Cluster serves only some keys, so it cannot vote alone',
      risk: 'reaching a quorum',
      remedy: 'use independent servers, or leave locks.nodes out to lock on the Cluster as a whole',
    }
  }
  if (nodes.length > 0 && nodes.length % 2 === 0) {
    yield {
      severity: 'warning',
      ...about(nodes),
      finding: `${nodes.length} lock nodes survive no more failures than ${nodes.length - 1} would`,
      risk: 'reaching a quorum when half are down or vote the other way',
      remedy: 'use three or five',
    }
  }
}
