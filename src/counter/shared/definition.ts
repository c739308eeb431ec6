import { checkTimeZone, type Step, STEPS } from '../../base/calendar.js'
import { checkChoice, checkInteger, checkOptions, checkText, invalid, show } from '../../base/check.js'
import { checkDuration, DAY_MS, HOUR_MS } from '../../base/duration.js'
import type { HotlaneError } from '../../base/errors.js'
import { isMeter, type SqlMeter } from '../../base/meter-rows.js'
import { checkName, checkTableName } from '../../sql/shared/target.js'
import type { CounterOptions, DistinctOptions } from './types.js'

export const WINDOWS: readonly Step[] = STEPS
export type Window = Step
/** How long a window's leaderboard is kept after the window ends. */
export const BOARD_RETENTION_MS: Record<Window, number> = { minute: 2 * HOUR_MS, hour: 2 * DAY_MS, day: 35 * DAY_MS }

/** How long each step of history is kept. Null keeps for ever. */
export type Retention = Record<Step, number | null>

/** Checked options, with what is at its default left out. As JSON it is part of the journal's format. */
export interface Definition {
  name: string
  keyPattern?: string
  shards?: number
  expireAfterMs?: number
  retentionMs?: Retention
  /** Present, if only empty, with a leaderboard. */
  windows?: Window[]
  timeZone?: string
  dedupeMs?: number
  sql?: SqlTarget
  /** It is a distinct count. One with history keeps minutes for 0 ms. */
  distinct?: true
  /** Set if no options were given, so that they are to come from the store, or have. */
  borrow?: 'wanted' | 'taken'
}

/** Where a counter or a meter is in SQL. */
export type SqlTarget = SqlColumn | SqlMeter

export interface SqlColumn {
  table: string
  column: string
  id?: string
  missing?: 'insert'
}

/** What an engine has to count in. A test engine claims both stores. */
export interface Stores {
  redis: boolean
  sql: boolean
  /** Whether other processes may have stored definitions. */
  registry?: boolean
}

const MAX_SHARDS = 1024
export const DEFAULT_DEDUPE_MS = DAY_MS
const KNOWN = [
  'keyPattern',
  'shards',
  'expireAfter',
  'rollup',
  'leaderboard',
  'timeZone',
  'dedupeWindow',
  'sql',
] as const

export function checkDefinition(name: string, given: CounterOptions | undefined, prefix: string): Definition {
  const { keyPattern, shards, expireAfter, rollup, leaderboard, timeZone, dedupeWindow, sql } = checkOptions(
    'counter',
    given,
    KNOWN,
  )
  const optional = <T, R>(value: T | undefined, check: (value: T) => R, byDefault?: R): R | undefined => {
    const checked = value === undefined ? undefined : check(value)
    return checked === byDefault ? undefined : checked
  }
  const definition: Definition = {
    name: checkText('name', name, 128),
    keyPattern: optional(keyPattern, checkKeyPattern),
    shards: optional(shards, (value) => checkInteger('shards', value, 1, MAX_SHARDS), 1),
    expireAfterMs: optional(expireAfter, (value) => checkDuration('expireAfter', value)),
    retentionMs: optional(rollup, checkRollup),
    windows: optional(leaderboard, checkLeaderboard),
    timeZone: optional(timeZone, checkTimeZone, 'UTC'),
    dedupeMs: optional(dedupeWindow, (value) => checkDuration('dedupeWindow', value), DEFAULT_DEDUPE_MS),
    sql: optional(sql, checkSql),
  }
  const { keyPattern: pattern, shards: spread, expireAfterMs } = definition
  const forKeys = pattern ? 'keyPattern' : spread ? 'shards' : expireAfterMs && 'expireAfter'
  if (definition.sql && forKeys) throw invalid(forKeys, "cannot combine with sql, where the total is the row's column")
  if (keyAround(definition, prefix)[0].startsWith(`${prefix}hl:`)) {
    throw invalid(
      keyPattern === undefined ? 'name' : 'keyPattern',
      `keys under ${show(`${prefix}hl:`)} are hotlane's own`,
    )
  }
  if (definition.expireAfterMs && definition.shards) {
    throw invalid('expireAfter', 'cannot combine with shards, which would each expire at a different time')
  }
  if (definition.expireAfterMs && definition.windows) {
    throw invalid(
      'expireAfter',
      'cannot combine with leaderboard, which would go on ranking expired ids; use its windows',
    )
  }
  return definition
}

export function checkDistinct(name: string, given: DistinctOptions | undefined, prefix: string): Definition {
  const { rollup, ...others } = checkOptions('distinct', given, ['keyPattern', 'rollup', 'timeZone'])
  const steps = rollup === true ? {} : checkOptions('rollup', rollup, ['hour', 'day'])
  const { hour = '2d', day = '90d' } = steps
  const retentionMs = rollup === undefined ? undefined : { ...checkRollup({ hour, day }), minute: 0 }
  return { ...checkDefinition(name, others, prefix), retentionMs, distinct: true }
}

/** The method of an engine that opens it. */
export function kindOf({ distinct, sql }: Definition): 'counter' | 'distinct' | 'meter' {
  return distinct ? 'distinct' : isMeter(sql) ? 'meter' : 'counter'
}

/** Without any of its options. */
export function bareOf({ name, distinct }: Definition): Definition {
  return { name, distinct }
}

/** Throws unless the engine has the stores that the counter needs. */
export function checkStores(definition: Definition, stores: Stores, journaled: boolean): void {
  const { name, sql, retentionMs, windows, distinct } = definition
  if (sql && !stores.sql)
    throw invalid(isMeter(sql) ? 'meter' : 'sql', 'needs an engine with `sql`, as in createEngine({ sql: url })')
  if (sql && (retentionMs || windows) && !stores.redis) {
    throw invalid(
      retentionMs ? 'rollup' : 'leaderboard',
      'of a counter in SQL is kept in Redis; give the engine `redis`',
    )
  }
  if (!sql && journaled && !stores.redis) {
    const problem = 'would count into the embedded store, which no journal can outlive'
    if (distinct) throw invalid('distinct', `${show(name)} ${problem}; give the engine \`redis\``)
    throw invalid('counter', `${show(name)} ${problem}; give it \`sql\`, or give the engine \`redis\``)
  }
}

/** Names an option that the others leave without effect. */
export function idleOptionOf({
  name,
  timeZone,
  retentionMs,
  windows,
  distinct,
  sql,
}: Definition): HotlaneError | undefined {
  if (timeZone === undefined || isMeter(sql) || retentionMs || windows?.length) return undefined
  const lack = distinct ? 'no rollup' : 'neither rollup nor leaderboard.windows'
  return invalid('timeZone', `has no effect on the counts of ${show(name)}, which has ${lack}`)
}

/** What comes before and after the id in the key of a total. */
export function keyAround({ name, keyPattern }: Definition, prefix: string): string[] {
  return keyPattern === undefined ? [`${prefix}${name}:`, ''] : keyPattern.split('*')
}

/** 'likes' with the id 'daily:7' and 'likes:daily' with the id 7 would share a key. */
export function checkNoOverlap(definition: Definition, others: readonly Definition[]): void {
  const nests = (outer: Definition, inner: Definition): boolean => inner.name.startsWith(`${outer.name}:`)
  const hasKeys = ({ keyPattern, sql }: Definition): boolean => !keyPattern && !isMeter(sql)
  const other = others.find((each) => hasKeys(each) && (nests(each, definition) || nests(definition, each)))
  if (other && hasKeys(definition)) {
    throw invalid(
      'name',
      `${show(definition.name)} could share keys with the counter ${show(other.name)}; rename one, or give it a keyPattern`,
    )
  }
}

function checkSql(sql: NonNullable<CounterOptions['sql']>): SqlColumn {
  const {
    table,
    column,
    id = 'id',
    missing = 'report',
  } = checkOptions('sql', sql, ['table', 'column', 'id', 'missing'])
  return {
    table: checkTableName('sql.table', table),
    column: checkName('sql.column', column),
    id: id === 'id' ? undefined : checkName('sql.id', id),
    missing: checkChoice('sql.missing', missing, ['report', 'insert']) === 'insert' ? 'insert' : undefined,
  }
}

function checkKeyPattern(pattern: string): string {
  if (checkText('keyPattern', pattern, 256).split('*').length === 2) return pattern
  throw invalid('keyPattern', `${show(pattern)} needs exactly one * for the id, as in 'post:*:likes'`)
}

function checkRollup(rollup: NonNullable<CounterOptions['rollup']>): Retention {
  const { minute = '2d', hour = '90d', day = Infinity } = rollup === true ? {} : checkOptions('rollup', rollup, STEPS)
  const retention = (step: Step, value: unknown): number | null => {
    const ms = checkDuration(`rollup.${step}`, value, 1, Infinity)
    return ms === Infinity ? null : ms
  }
  return { minute: retention('minute', minute), hour: retention('hour', hour), day: retention('day', day) }
}

function checkLeaderboard(leaderboard: NonNullable<CounterOptions['leaderboard']>): Window[] {
  const { windows } = leaderboard === true ? { windows: [] } : checkOptions('leaderboard', leaderboard, ['windows'])
  if (!Array.isArray(windows)) throw invalid('leaderboard.windows', `expected an array, got ${show(windows)}`)
  const chosen = Array.from(windows, (window) => checkChoice('leaderboard.windows', window, WINDOWS))
  return WINDOWS.filter((window) => chosen.includes(window))
}
