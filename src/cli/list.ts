import { unescape } from 'node:querystring'
import { STEPS } from '../base/calendar.js'
import { DAY_MS } from '../base/duration.js'
import { type Definition, keyAround } from '../counter/shared/definition.js'
import { RedisCounterStore } from '../counter/stores/redis/store.js'
import { type Command, EXIT } from './command.js'
import { contextOf, openRedis, scanKeys } from './connect.js'
import { REDIS_FLAGS } from './store-flags.js'
import { counted, duration, printable, table, visible } from './text.js'

/** What follows `<prefix>hl:` in the key of a limiter's account, or of a cache's entry. It captures the name. */
const NAMED_KEYS = { limiter: /^r(?:1|2:\{\w+\}):(?:window|bucket):([^:]+):/, cache: /^c1:e:([^:]+):/ }
const UNSCANNED = 'Limiters and caches store no definition. --scan finds them by their keys.'

interface Entry {
  kind: 'counter' | 'distinct' | keyof typeof NAMED_KEYS
  name: string
  /** Null for a kind that stores none. */
  definition: Definition | null
}

export const list: Command = {
  summary: 'List the counters and distinct counts that the store knows',
  example: '--scan --prefix shop:',
  flags: { scan: { help: 'scan all keys, to list the limiters and caches in use too' }, ...REDIS_FLAGS },
  async run(given) {
    const context = contextOf(given)
    const redis = await openRedis(given, context)
    const store = new RedisCounterStore(context, redis)
    store.routes.forgoProbe()
    const entries: Entry[] = []
    try {
      for (const definition of await store.registry.latest()) {
        entries.push({ kind: definition.distinct ? 'distinct' : 'counter', name: definition.name, definition })
      }
      const stem = `${context.prefix}hl:`
      if (given.has('scan')) entries.push(...(await entriesIn(scanKeys(redis, context, [stem, '']), stem)))
    } finally {
      store.close()
      redis.close()
    }
    entries.sort((a, b) => a.kind.localeCompare(b.kind, 'en') || a.name.localeCompare(b.name, 'en'))
    const rows = entries.map(({ kind, name, definition }) => [
      kind,
      visible(name),
      definition ? printable(describe(definition, context.prefix)) : '',
    ])
    const found =
      rows.length > 0 ? table([['kind', 'name', 'definition'], ...rows]) : 'The store knows nothing. Check --prefix.'
    return { text: given.has('scan') ? found : `${found}\n\n${UNSCANNED}`, json: { entries }, status: EXIT.ok }
  },
}

async function entriesIn(keys: AsyncIterable<string>, stem: string): Promise<Iterable<Entry>> {
  const entries = new Map<string, Entry>()
  for await (const key of keys) {
    for (const kind of ['limiter', 'cache'] as const) {
      const name = NAMED_KEYS[kind].exec(key.slice(stem.length))?.[1]
      if (name) entries.set(`${kind} ${name}`, { kind, name: unescape(name), definition: null })
    }
  }
  return entries.values()
}

function describe(definition: Definition, prefix: string): string {
  const { sql, shards = 1, expireAfterMs, retentionMs, windows, timeZone } = definition
  const kept = STEPS.filter((step) => retentionMs && retentionMs[step] !== 0)
  return [
    sql && 'column' in sql ? `column ${sql.table}.${sql.column}` : `keys ${keyAround(definition, prefix).join('*')}`,
    shards > 1 && counted(shards, 'shard'),
    expireAfterMs && `expires after ${span(expireAfterMs)}`,
    retentionMs && `keeps ${kept.map((step) => `${step}s for ${span(retentionMs[step])}`).join(', ')}`,
    windows && `ranks by ${['all time', ...windows].join(', ')}`,
    timeZone,
  ]
    .filter(Boolean)
    .join('; ')
}

function span(ms: number | null): string {
  return ms === null ? 'ever' : ms >= DAY_MS ? counted(ms / DAY_MS, 'day') : duration(ms)
}
