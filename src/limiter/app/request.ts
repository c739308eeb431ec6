import { types } from 'node:util'
import { refuseSeconds } from '../../base/calendar.js'
import { checkInteger, checkText, invalid, show } from '../../base/check.js'
import { checkDuration } from '../../base/duration.js'
import { checkId, type Id } from '../../base/id.js'
import { checkLimit, type Rule } from '../shared/rule.js'
import type { TakeOptions } from '../shared/types.js'
import { calendarOf } from '../shared/windows.js'

export const TAKE_OPTIONS = ['cost', 'limit', 'anchor', 'per'] as const

/** A take's checked arguments. */
export interface Request {
  /** The id as the caller wrote it, unless that was an object. */
  given: Id
  id: string
  cost: number
  limit: number
  anchor: number | undefined
  perMs: number | undefined
}

/** Reading a time from text takes far longer than a take. */
const parsed = new Map<string, number>()
const MAX_PARSED = 10_000

export function checkRequest(rule: Rule, given: Id, options: TakeOptions | undefined): Request {
  const id = checkId('id', given)
  return {
    given: typeof given === 'object' ? id : given,
    id,
    cost: options?.cost === undefined ? 1 : checkInteger('cost', options.cost, 0),
    limit: options?.limit === undefined ? Number(rule.limit) : checkLimit(options.limit),
    anchor: options?.anchor === undefined ? undefined : checkAnchor(rule, options.anchor),
    perMs: options?.per === undefined ? undefined : checkLength(rule, 'per', options.per, 1),
  }
}

/** For the options that say when a window ends. */
export function checkLength(rule: Rule, argument: string, length: unknown, minMs: number): number {
  if (rule.resets || rule.burst > 0) throw invalid(argument, 'needs a limiter that has `per` and no `burst`')
  return checkDuration(argument, length, minMs)
}

function checkAnchor(rule: Rule, anchor: unknown): number {
  if (!rule.resets) throw invalid('anchor', "needs a limiter with `resets`, as in { limit: 100, resets: 'month' }")
  if (typeof anchor === 'string') {
    const key = `${rule.timeZone} ${anchor}`
    const date = parsed.get(key) ?? calendarOf(rule).parse('anchor', checkText('anchor', anchor, 64))
    if (parsed.set(key, date).size > MAX_PARSED) parsed.clear()
    return date
  }
  refuseSeconds('anchor', anchor)
  const date = types.isDate(anchor) ? anchor.getTime() : anchor
  if (typeof date === 'number') return Math.floor(calendarOf(rule).parse('anchor', date))
  throw invalid('anchor', `expected a Date, epoch milliseconds or ISO 8601 text, got ${show(anchor)}`)
}
