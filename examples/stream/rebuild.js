// REDIS_URL=... node examples/stream/rebuild.js COUNTER
//
// Builds totals and history again from the stream, under a new name: the old counter remembers these events,
// and would call them duplicates. A rebuild that was interrupted can be run again within `dedupeWindow`.
import { close, countEntries, redis, STREAM, viewsCounter } from './views.js'

const counter = viewsCounter(process.argv[2] ?? 'rebuilt-views')

for (let start = '-'; ;) {
  const entries = await redis.xrange(STREAM, start, '+', 'COUNT', 1000)
  if (entries.length === 0) break
  await countEntries(counter, entries, { backfill: true })
  start = `(${entries.at(-1)[0]}`
}
await close()
