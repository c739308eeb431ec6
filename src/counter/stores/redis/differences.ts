import { canonicalZone, STEPS } from '../../../base/calendar.js'
import { show } from '../../../base/check.js'
import { DEFAULT_DEDUPE_MS, type Definition, keyAround } from '../../shared/definition.js'

/** A phrase for each option in which two definitions of one name differ. */
export function differences(here: Definition, there: Definition, prefix: string): string[] {
  if (here.distinct !== there.distinct)
    return [
      here.distinct
        ? 'it is a distinct count here and a counter there'
        : 'it is a counter here and a distinct count there',
    ]
  const [ours, theirs] = [optionsOf(here, prefix), optionsOf(there, prefix)]
  if (ours.timeZone !== theirs.timeZone) theirs.timeZone = show(localName(there.timeZone ?? 'UTC'))
  return Object.keys(ours)
    .filter((option) => option in theirs && ours[option] !== theirs[option])
    .map((option) => `${option} is ${ours[option]} here and ${theirs[option]} there`)
}

/** By the names that users write. Those within `rollup` and `leaderboard` are there only if it is on. */
function optionsOf(definition: Definition, prefix: string): Record<string, string> {
  const { shards = 1, expireAfterMs, retentionMs, windows, timeZone = 'UTC', dedupeMs = DEFAULT_DEDUPE_MS } = definition
  const { sql } = definition
  const span = (ms: number | null): string => (ms === null ? 'Infinity' : `${show(ms)} ms`)
  return {
    keyPattern: show(keyAround(definition, prefix).join('*')),
    shards: show(shards),
    expireAfter: expireAfterMs ? span(expireAfterMs) : 'off',
    rollup: retentionMs ? 'on' : 'off',
    ...(retentionMs && Object.fromEntries(STEPS.map((step) => [`rollup.${step}`, span(retentionMs[step])]))),
    leaderboard: windows ? 'on' : 'off',
    ...(windows && { 'leaderboard.windows': `[${windows.map(show).join(', ')}]` }),
    timeZone: show(timeZone),
    dedupeWindow: span(dedupeMs),
    sql: sql ? 'on' : 'off',
    ...(sql &&
      'column' in sql && {
        'sql.table': show(sql.table),
        'sql.column': show(sql.column),
        'sql.id': show(sql.id ?? 'id'),
      }),
  }
}

/** Another version of Node may know the same zone by another name, or not at all. */
function localName(timeZone: string): string {
  try {
    return canonicalZone(timeZone)
  } catch {
    return timeZone
  }
}
