export type Feature = 'counters' | 'cache' | 'locks'

/**
 * Every command that a feature sends or calls from a script, in a form that Redis can check against a user's
 * rights. KEY stands for one of hotlane's keys, and CHANNEL for the feature's channel.
 */
const COMMANDS: Record<Feature, string[]> = {
  counters: ['evalsha 0 0', 'incrby KEY 1'],
  cache: ['evalsha 0 0'],
  locks: ['evalsha 0 0', 'publish CHANNEL 0'],
}

export function commandsOf(feature: Feature, prefix: string): string[][] {
  const stand: Record<string, string> = { KEY: `${prefix}hl:doctor`, CHANNEL: `${prefix}hl:doctor` }
  return COMMANDS[feature].map((command) => command.split(' ').map((word) => stand[word] ?? word))
}
