import { resolve } from 'node:path'
import {
  checkBoolean,
  checkChoice,
  checkInteger,
  checkNumber,
  checkOptions,
  checkText,
  invalid,
  show,
} from '../../base/check.js'
import { MAX_TIMER_MS } from '../../base/clock.js'
import { checkDuration, type Duration } from '../../base/duration.js'
import { pendingShareOf, serviceHeapBytes } from '../../base/heap.js'
import { sameServer } from '../../lock/shared/settings.js'
import {
  checkClusterPrefix,
  checkTarget,
  nameOf,
  placeOf,
  type RedisTarget,
  type Target,
} from '../../redis/shared/target.js'
import { checkTarget as checkSqlTarget, type SqlTarget } from '../../sql/shared/target.js'
import type { Settings } from '../shared/settings.js'

export interface EngineOptions {
  /**
   * While an engine of this name is open in this thread, createEngine returns it, also from another copy of the
   * module, as after a hot reload. Other options under the same name are refused.
   */
  name?: string
  /**
   * 'memory', or left out: the embedded store, which lives and dies with this process.
   * Present but undefined or empty, as from an unset environment variable: refused.
   */
  redis?: RedisTarget
  /** The database of counters that have the `sql` option. Needs no `redis`, and works with `journalDir`. */
  sql?: SqlTarget
  /** Goes before every key that hotlane names. A `keyPattern` and lock keys are used as given. Default ''. */
  prefix?: string
  /** 'auto' falls back to 'ts'; 'native' throws if it cannot load. Default: HOTLANE_CORE, else 'auto'. */
  core?: 'auto' | 'native' | 'ts'
  /** How often counts are sent to the store. Default '1s'. */
  flushInterval?: Duration
  /** Local folder for counts that must outlive this process. Processes on one host may share it. */
  journalDir?: string
  /** Memory for counts not yet in the store, committed only as used. Default 256 MiB; less on a small heap. */
  maxPendingBytes?: number
  /** How long a call waits for a store that does not answer. Default '5s'. */
  timeout?: Duration
  /** Flush as the process ends, leaving how and when it ends to the application. Default { timeout: '5s' }. */
  shutdown?: false | { timeout?: Duration }
  /** Tells the store this process's busiest keys every two seconds, for `hotKeys(limit, { fleet })`. Default false. */
  shareHotKeys?: boolean
  /**
   * Accept that Redis may evict hotlane's keys. Without it, an engine with counters rejects `ready()` where any key can be
   * evicted, and every engine is told once when evictions begin that can hit its own. Counting goes on. Default false.
   */
  evictable?: boolean
  locks?: LockStoreOptions
}

export interface LockStoreOptions {
  /** Independent servers for Redlock. Left out: the engine's store. Present but undefined or empty: refused. */
  nodes?: RedisTarget[]
  /** The share of a ttl that is given up to clocks running at different speeds. Default 0.01. */
  driftFactor?: number
  /** How long one node may take to vote. Default '500ms'. */
  nodeTimeout?: Duration
  /** For nodes without persistence: one that started less than this long ago has no vote. Default 0. */
  restartGuard?: Duration
}

const KNOWN = [
  'name',
  'redis',
  'sql',
  'prefix',
  'core',
  'flushInterval',
  'journalDir',
  'maxPendingBytes',
  'timeout',
  'shutdown',
  'shareHotKeys',
  'evictable',
  'locks',
] as const
const CORES = ['auto', 'native', 'ts'] as const
const MAX_LOCK_NODES = 15

export function checkSettings(given: EngineOptions | undefined): Settings {
  const options = checkOptions('createEngine', given, KNOWN)
  const { prefix = '', core, journalDir, shutdown, shareHotKeys = false, evictable = false } = options
  const { flushInterval = '1s', timeout = '5s', maxPendingBytes = 256 * 2 ** 20 } = options
  const redis = 'redis' in options && options.redis !== 'memory' ? checkTarget('redis', options.redis) : undefined
  const sql = 'sql' in options ? checkSqlTarget('sql', options.sql) : undefined
  if (prefix !== '') checkText('prefix', prefix, 256)
  const locks = checkLockSettings(options.locks)
  if ([redis, ...(locks.nodes ?? [])].some((target) => target?.kind === 'cluster')) checkClusterPrefix(prefix)
  if (journalDir !== undefined && !redis && !sql) {
    throw invalid(
      'journalDir',
      'needs `redis` or `sql`: the embedded store dies with this process, and its counts with it',
    )
  }
  const heapBytes = serviceHeapBytes()
  return {
    redis,
    sql,
    prefix,
    locks,
    core:
      core === undefined
        ? checkChoice('HOTLANE_CORE', process.env.HOTLANE_CORE || 'auto', CORES)
        : checkChoice('core', core, CORES),
    flushIntervalMs: checkDuration('flushInterval', flushInterval, 1, MAX_TIMER_MS),
    journalDir: journalDir === undefined ? undefined : resolve(checkText('journalDir', journalDir, 4096)),
    maxPendingBytes: Math.min(
      checkInteger('maxPendingBytes', maxPendingBytes, 64 * 2 ** 10, 2 * 2 ** 30),
      pendingShareOf(heapBytes),
    ),
    heapBytes,
    timeoutMs: checkDuration('timeout', timeout, 1, MAX_TIMER_MS),
    shutdownMs: shutdown === false ? undefined : checkShutdown(shutdown),
    shareHotKeys: checkBoolean('shareHotKeys', shareHotKeys),
    evictable: checkBoolean('evictable', evictable),
  }
}

function checkShutdown(given: { timeout?: Duration } | undefined): number {
  const { timeout } = checkOptions('shutdown', given, ['timeout'])
  return checkDuration('shutdown.timeout', timeout ?? '5s', 1, MAX_TIMER_MS)
}

function checkLockSettings(given: LockStoreOptions | undefined): Settings['locks'] {
  const options = checkOptions('locks', given, ['nodes', 'driftFactor', 'nodeTimeout', 'restartGuard'])
  const { driftFactor = 0.01, nodeTimeout = 500, restartGuard = 0 } = options
  return {
    nodes: 'nodes' in options ? checkNodes(options.nodes) : undefined,
    driftFactor: checkNumber('locks.driftFactor', driftFactor, 0, 0.5),
    nodeTimeoutMs: checkDuration('locks.nodeTimeout', nodeTimeout, 1, MAX_TIMER_MS),
    restartGuardMs: checkDuration('locks.restartGuard', restartGuard, 0, MAX_TIMER_MS),
  }
}

function checkNodes(nodes: RedisTarget[] | undefined): Target[] {
  if (!Array.isArray(nodes) || nodes.length === 0 || nodes.length > MAX_LOCK_NODES) {
    // Text is not quoted: it may hold a password.
    const got = Array.isArray(nodes) ? nodes.length : typeof nodes === 'string' ? 'text' : show(nodes)
    throw invalid(
      'locks.nodes',
      `expected an array of 1 to ${MAX_LOCK_NODES} servers, got ${got}; leave it out to use the engine's store`,
    )
  }
  const targets = Array.from(nodes, (node, index) => checkTarget(`locks.nodes[${index}]`, node))
  const places = targets.map((target) => (target.kind === 'server' ? placeOf(target.address) : nameOf(target)))
  for (const [index, place] of places.entries()) {
    if (places.indexOf(place) < index) throw sameServer(places.indexOf(place), index, place)
  }
  return targets
}
