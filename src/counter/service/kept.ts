import type { Definition } from '../shared/definition.js'

/** What counters keep in Redis, in words for a message, by whether its keys have an expiry. */
export type Kept = Record<'lasting' | 'expiring', string[]>

/** `recording` are the names of those that have recorded an event. */
export function keptBy(definitions: readonly Definition[], recording: ReadonlySet<string>): Kept {
  const those = (kinds: Record<string, (definition: Definition) => unknown>): string[] =>
    Object.keys(kinds).filter((kind) => definitions.some(kinds[kind]))
  return {
    lasting: those({ counters: ({ sql, retentionMs, windows }) => !sql || retentionMs || windows }),
    expiring: those({
      'expiring totals': ({ expireAfterMs }) => expireAfterMs,
      history: ({ retentionMs }) => Object.values(retentionMs ?? {}).some((ms) => ms !== null),
      'leaderboard windows': ({ windows }) => windows?.length,
      'recorded events': ({ name, sql }) => !sql && recording.has(name),
    }),
  }
}
