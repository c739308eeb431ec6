import { resolve } from 'node:path'
import { checkChoice, checkInteger, checkOptions, checkText, invalid } from '../../base/check.js'
import { MAX_TIMER_MS } from '../../base/clock.js'
import { checkDuration, type Duration } from '../../base/duration.js'
import { pendingShareOf, serviceHeapBytes } from '../../base/heap.js'
import { checkLockSettings, type LockStoreOptions } from '../../lock/app/options.js'
import { checkClusterPrefix, checkTarget, type RedisTarget } from '../../redis/shared/target.js'
import type { Settings } from '../shared/settings.js'

export interface EngineOptions {
  /**
   * 'memory', or left out: the embedded store, which lives and dies with this process.
   * Present but undefined or empty, as from an unset environment variable: refused.
   */
  redis?: RedisTarget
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
  locks?: LockStoreOptions
}

const KNOWN = [
  'redis',
  'prefix',
  'core',
  'flushInterval',
  'journalDir',
  'maxPendingBytes',
  'timeout',
  'shutdown',
  'locks',
] as const
const CORES = ['auto', 'native', 'ts'] as const

export function checkSettings(given: EngineOptions | undefined): Settings {
  const options = checkOptions('createEngine', given, KNOWN)
  const { prefix = '', core, journalDir, shutdown } = options
  const { flushInterval = '1s', timeout = '5s', maxPendingBytes = 256 * 2 ** 20 } = options
  const redis = 'redis' in options && options.redis !== 'memory' ? checkTarget('redis', options.redis) : undefined
  if (prefix !== '') checkText('prefix', prefix, 256)
  const locks = checkLockSettings(options.locks)
  if ([redis, ...(locks.nodes ?? [])].some((target) => target?.kind === 'cluster')) checkClusterPrefix(prefix)
  if (journalDir !== undefined && !redis) {
    throw invalid('journalDir', 'needs `redis`: the embedded store dies with this process, and its counts with it')
  }
  const heapBytes = serviceHeapBytes()
  return {
    redis,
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
    shutdownMs:
      shutdown === false
        ? undefined
        : checkDuration(
            'shutdown.timeout',
            checkOptions('shutdown', shutdown, ['timeout']).timeout ?? '5s',
            1,
            MAX_TIMER_MS,
          ),
  }
}
