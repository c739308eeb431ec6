import { checkBoolean, checkNumber, checkOptions, checkText, invalid, show } from '../../base/check.js'
import { MAX_TIMER_MS } from '../../base/clock.js'
import { checkDuration, type Duration, MINUTE_MS } from '../../base/duration.js'
import type { HotlaneError } from '../../base/errors.js'
import { checkTarget, nameOf, placeOf, type RedisTarget, type Target } from '../../redis/shared/target.js'

/** The engine's `locks` option. */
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

export interface LockSettings {
  /** Undefined for the engine's store. */
  nodes: Target[] | undefined
  driftFactor: number
  nodeTimeoutMs: number
  restartGuardMs: number
}

export interface LockOptions {
  /** How long the lock outlives a dead holder. Default '10s'. */
  ttl?: Duration
  /** How long to queue before LOCK_BUSY. Default '10s'. */
  wait?: Duration
  /** Renew in the background, for at most `maxHold`. Default true. */
  renew?: boolean
  /** Default '10m'. */
  maxHold?: Duration
  /** Cancels the wait. */
  signal?: AbortSignal
}

/** Checked `LockOptions`. */
export interface Terms {
  ttlMs: number
  waitMs: number
  /** 0 without renewal. */
  renewForMs: number
  signal: AbortSignal | undefined
}

const MAX_NODES = 15
const MAX_KEYS = 1000
const MAX_KEY_BYTES = 1024
/** Anything shorter would be used up by the allowance for drift. */
const MIN_TTL_MS = 10
const TRY_OPTIONS = ['ttl', 'renew', 'maxHold', 'signal'] as const
const OPTIONS = [...TRY_OPTIONS, 'wait'] as const

export function checkLockSettings(given: LockStoreOptions | undefined): LockSettings {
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
  if (!Array.isArray(nodes) || nodes.length === 0 || nodes.length > MAX_NODES) {
    // Text is not quoted: it may hold a password.
    const got = Array.isArray(nodes) ? nodes.length : typeof nodes === 'string' ? 'text' : show(nodes)
    throw invalid(
      'locks.nodes',
      `expected an array of 1 to ${MAX_NODES} servers, got ${got}; leave it out to use the engine's store`,
    )
  }
  const targets = Array.from(nodes, (node, index) => checkTarget(`locks.nodes[${index}]`, node))
  const places = targets.map((target) => (target.kind === 'server' ? placeOf(target.address) : nameOf(target)))
  for (const [index, place] of places.entries()) {
    if (places.indexOf(place) < index) throw sameServer(places.indexOf(place), index, place)
  }
  return targets
}

export function sameServer(first: number, second: number, name: string): HotlaneError {
  return invalid(
    'locks.nodes',
    `nodes ${first} and ${second} are the same server, ${name}, which would vote twice; list independent servers`,
  )
}

/** Sorted and without repeats, so that one set of keys has one spelling. */
export function checkKeys(keys: string | string[]): string[] {
  if (!Array.isArray(keys)) return [checkText('keys', keys, MAX_KEY_BYTES)]
  if (keys.length === 0 || keys.length > MAX_KEYS) {
    throw invalid('keys', `expected 1 to ${MAX_KEYS} keys, got ${keys.length}`)
  }
  return [...new Set(Array.from(keys, (key, index) => checkText(`keys[${index}]`, key, MAX_KEY_BYTES)))].sort()
}

export function checkTtl(ttl: Duration): number {
  return checkDuration('ttl', ttl, MIN_TTL_MS, MAX_TIMER_MS)
}

export function checkTerms(given: LockOptions | undefined, mayWait: boolean): Terms {
  if (!mayWait && given?.wait !== undefined) throw invalid('wait', 'tryAcquire never waits; use acquire')
  const options = checkOptions('options', given, mayWait ? OPTIONS : TRY_OPTIONS)
  const { ttl = 10_000, wait = mayWait ? 10_000 : 0, renew = true, maxHold = 10 * MINUTE_MS, signal } = options
  if (signal !== undefined && !(signal instanceof AbortSignal)) {
    throw invalid('signal', `expected an AbortSignal, got ${show(signal)}`)
  }
  const maxHoldMs = checkDuration('maxHold', maxHold, 1, Infinity)
  return {
    ttlMs: checkTtl(ttl),
    waitMs: wait === Infinity ? wait : checkDuration('wait', wait, 0, MAX_TIMER_MS),
    renewForMs: checkBoolean('renew', renew) ? maxHoldMs : 0,
    signal,
  }
}
