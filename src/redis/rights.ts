// Every command that hotlane sends or calls from a script. docs/rights.md and the doctor are held to this table.

export type Part =
  | 'connection'
  | 'cluster'
  | 'counters'
  | 'leaderboards'
  | 'distinct counts'
  | 'cache'
  | 'locks'
  | 'limiters'
  | 'shareHotKeys'

interface Rights {
  /** Without one of these, the calls that need it wait or fail, with an error that names it. */
  required: string[]
  /** What is lost without each. */
  optional: Record<string, string>
}

const CLOCK =
  "the store's clock, if both TIME and PEXPIRETIME are denied: nothing old is removed, and no skew is reported"
const HOUSEKEEPING = 'housekeeping: old markers or buckets of history stay, or are searched for on every new bucket'
const LISTING = 'entries, which rejects'
const INVALIDATION = 'prompt invalidation: other processes serve an old value for up to local.ttl'
const WAKE_UP = 'prompt handover: a waiter finds a free lock only when it next polls'

export const RIGHTS: Record<Part, Rights> = {
  connection: {
    required: words('eval evalsha select'),
    optional: {
      info: 'replay after a failover, and the detection of evictions, lagging replicas and restarted or duplicate lock nodes',
      ping: 'a quiet ACL log: an idle connection pings, and takes a refusal for an answer',
      wait: 'the wait for replicas as a process ends, so a failover can take its last counts unreported',
    },
  },
  cluster: {
    required: words('asking cluster|slots'),
    optional: { 'cluster|nodes': `replay after a failover, and ${LISTING}` },
  },
  counters: {
    required: words(`get hget hincrby hmget hset incrby persist pexpire pexpireat pttl sadd set sismember srem unlink`),
    optional: {
      time: CLOCK,
      pexpiretime: CLOCK,
      exists: HOUSEKEEPING,
      hdel: `${HOUSEKEEPING}; and settled waits for engines that have ended`,
      hkeys: HOUSEKEEPING,
      hrandfield: HOUSEKEEPING,
      hgetall: 'entries, settled, and being told promptly that another process defines a counter differently',
      scan: LISTING,
      mget: LISTING,
    },
  },
  // Besides those of counters.
  leaderboards: {
    required: words('hdel hgetall scan zadd zincrby zrange zrank zrem zscan'),
    optional: { zmscore: 'top with last, which rejects' },
  },
  // Besides those of counters, whose batches carry the members.
  'distinct counts': { required: words('pfadd pfcount zadd zrange zrem'), optional: {} },
  cache: {
    required: words('del get hdel hexists hget hmget hset pexpire pttl set time type'),
    optional: { publish: INVALIDATION, subscribe: INVALIDATION },
  },
  locks: {
    required: words('del exists get hdel hgetall hset pexpire pttl set time'),
    optional: { publish: WAKE_UP, subscribe: WAKE_UP },
  },
  limiters: { required: words('mget set time'), optional: {} },
  shareHotKeys: { required: words('get incrby pexpireat time zincrby zrange zrem'), optional: {} },
}

const KEYLESS = words('asking cluster|nodes cluster|slots info ping time')
/** The commands that take one argument after their key or channel, and those that take two. */
const ARGUMENTS = [
  words(
    'hdel hexists hget hmget incrby pexpire pexpireat publish sadd set sismember srem zmscore zrank zrem zscan zscore',
  ),
  words('hincrby hset zadd zincrby zrange'),
]

export function commandsOf(part: Part): string[] {
  return RIGHTS[part].required.concat(Object.keys(RIGHTS[part].optional))
}

/** A call of `command` on a key or channel, for Redis to hold against a user's rights. It checks only a whole call. */
export function sampleCall(command: string, key: string): string[] {
  if (KEYLESS.includes(command)) return command.split('|')
  if (command === 'select' || command === 'scan') return [command, '0']
  if (command === 'wait') return [command, '0', '0']
  if (command.startsWith('eval')) return [command, '', '1', key]
  const count = ARGUMENTS.findIndex((commands) => commands.includes(command)) + 1
  return [command, key, ...Array.from({ length: count }, () => '0')]
}

function words(text: string): string[] {
  return text.split(/\s+/)
}
