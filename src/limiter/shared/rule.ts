import { checkTimeZone, type Unit } from '../../base/calendar.js'
import { checkBoolean, checkChoice, checkInteger, checkOptions, checkText, invalid } from '../../base/check.js'
import { checkDuration } from '../../base/duration.js'
import type { Decision, LimiterOptions } from './types.js'

/** A limiter's checked options. */
export interface Rule {
  name: string
  limit: number
  /** 0 with `resets`. */
  perMs: number
  /** 0 unless it is a bucket. */
  burst: number
  resets: Unit | null
  timeZone: string
  fallback: 'local' | 'allow' | 'deny'
  lease: boolean
}

const KNOWN = ['limit', 'per', 'resets', 'timeZone', 'burst', 'fallback', 'lease'] as const
/** A bucket refills in fractions, whose rounding must not keep a unit back past the time that was promised for it. */
const ROUNDING = 1e-6

export function checkRule(name: string, options: LimiterOptions): Rule {
  const {
    limit,
    per,
    resets,
    timeZone,
    burst,
    fallback = 'local',
    lease = true,
  } = checkOptions('limiter', options, KNOWN)
  if ((per === undefined) === (resets === undefined)) {
    throw invalid('limiter', "give either `per`, as in { limit: 100, per: '1m' }, or `resets`, as in { resets: 'day' }")
  }
  if (per === undefined && burst !== undefined) throw invalid('burst', 'needs `per`, which sets the rate of refill')
  if (per !== undefined && timeZone !== undefined) throw invalid('timeZone', 'has an effect only with `resets`')
  return {
    name: checkText('name', name, 128),
    limit: checkInteger('limit', limit, 0),
    perMs: per === undefined ? 0 : checkDuration('per', per),
    burst: burst === undefined ? 0 : checkInteger('burst', burst, 1),
    resets: resets === undefined ? null : checkChoice('resets', resets, ['minute', 'hour', 'day', 'month']),
    timeZone: timeZone === undefined ? 'UTC' : checkTimeZone(timeZone),
    fallback: checkChoice('fallback', fallback, ['local', 'allow', 'deny']),
    lease: checkBoolean('lease', lease),
  }
}

/** The most that an id can have to spend at once. */
export function capacityOf({ burst }: Rule, limit: number): number {
  return burst > 0 && limit > 0 ? burst : limit
}

export function wholeUnits(units: number): number {
  return Math.floor(units + ROUNDING)
}

/** Spells out a verdict. At `date`, the id has `free` units left, and its window, if it has one, `endsInMs` to go. */
export function decisionOf(
  rule: Rule,
  limit: number,
  cost: number,
  allowed: boolean,
  free: number,
  date: number,
  endsInMs: number,
): Decision {
  let retryInMs = endsInMs
  let resetAt = Math.floor(date + endsInMs + 0.5)
  if (rule.burst > 0 && limit > 0) {
    const unitMs = rule.perMs / limit
    retryInMs = (cost - free) * unitMs
    resetAt = Math.ceil(date + (rule.burst - free) * unitMs)
  }
  const retryAfterMs = allowed ? 0 : cost > capacityOf(rule, limit) ? Infinity : Math.max(1, Math.ceil(retryInMs))
  return { allowed, limit, remaining: Math.max(0, wholeUnits(free)), retryAfterMs, resetAt, degraded: false }
}
