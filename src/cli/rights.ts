export type Part = 'engine' | 'counters' | 'cache' | 'locks'

/** Every command that a part sends, or calls from a script. */
export const COMMANDS: Record<Part, string[]> = {
  engine: ['ping', 'evalsha'],
  counters: words(`exists get hdel hget hincrby hkeys hmget hrandfield hset incrby persist pexpire pexpireat pttl
    sadd set sismember srem time unlink zadd zincrby zrem`),
  cache: words('del get hdel hexists hget hmget hset pexpire pttl publish set subscribe time type'),
  locks: words('del exists get hdel hgetall hset pexpire pttl publish set subscribe time'),
}

/** How many arguments follow the key or channel, where any do. Redis checks only a call that is whole. */
const ARGUMENTS = [
  words('evalsha hdel hexists hget hmget incrby pexpire pexpireat publish sadd set sismember srem zrem'),
  words('hincrby hset zadd zincrby'),
]

/** A call of `command` on one of hotlane's keys or channels, for Redis to hold against a user's rights. */
export function sampleCall(command: string, prefix: string): string[] {
  if (command === 'ping' || command === 'time') return [command]
  const count = ARGUMENTS.findIndex((commands) => commands.includes(command)) + 1
  return [command, `${prefix}hl:doctor`, ...Array.from({ length: count }, () => '0')]
}

function words(text: string): string[] {
  return text.split(/\s+/)
}
