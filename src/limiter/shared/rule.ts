import { checkTimeZone } from '../../base/calendar.js'
import { checkBoolean, checkChoice, checkInteger, checkOptions, checkText, invalid } from '../../base/check.js'
import { checkDuration } from '../../base/duration.js'
import { PlainDecision } from './decision.js'
import type { Decision, LimiterOptions } from './types.js'

/** A limiter's checked options. */
export interface Rule {
  name: string
  /** Rules reach other threads as JSON, which has no Infinity. */
  limit: number | 'Infinity'
  /** 0 with `resets`. */
  perMs: number
  /** 0 unless it is a bucket. */
  burst: number
  resets: (typeof PERIODS)[number] | null
  timeZone: string
  fallback: 'local' | 'allow' | 'deny'
  lease: boolean
}

const PERIODS = ['minute', 'hour', 'day', 'week', 'month'] as const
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
    limit: limit === Infinity ? 'Infinity' : checkLimit(limit),
    perMs: per === undefined ? 0 : checkDuration('per', per),
    burst: burst === undefined ? 0 : checkInteger('burst', burst, 1),
    resets: resets === undefined ? null : checkChoice('resets', resets, PERIODS),
    timeZone: timeZone === undefined ? 'UTC' : checkTimeZone(timeZone),
    fallback: checkChoice('fallback', fallback, ['local', 'allow', 'deny']),
    lease: checkBoolean('lease', lease),
  }
}

export function checkLimit(limit: unknown): number {
  return limit === Infinity ? limit : checkInteger('limit', limit, 0)
}

/** The most that an id can have to spend at once. */
export function capacityOf({ burst }: Rule, limit: number): number {
  return burst > 0 && limit > 0 && limit !== Infinity ? burst : limit
}

/** A bucket's refill in units per millisecond. An unlimited one keeps count too, and regains its size in each `per`. */
export function rateOf({ burst, perMs }: Rule, limit: number): number {
  return burst > 0 ? (limit === Infinity ? burst : limit) / perMs : 0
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
  const resetAt = rule.burst > 0 && limit > 0 ? fullAt(rule, limit, free, date) : Math.floor(date + endsInMs + 0.5)
  const retryAfterMs = allowed ? 0 : waitFor(rule, limit, cost, free, endsInMs)
  return new PlainDecision(allowed, limit, Math.max(0, wholeUnits(free)), retryAfterMs, resetAt, false)
}

function fullAt({ burst, perMs }: Rule, limit: number, free: number, date: number): number {
  return Math.ceil(limit === Infinity ? date : date + (burst - free) * (perMs / limit))
}

function waitFor(rule: Rule, limit: number, cost: number, free: number, endsInMs: number): number {
  if (cost > capacityOf(rule, limit)) return Infinity
  const refills = rule.burst > 0 && limit > 0 && limit !== Infinity
  return Math.max(1, Math.ceil(refills ? (cost - free) * (rule.perMs / limit) - ROUNDING : endsInMs))
}
