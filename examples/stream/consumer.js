// REDIS_URL=... node examples/stream/consumer.js [NAME]
//
// Counts first and acknowledges second. A crash in between has the entries delivered again, and `record`
// knows them, so at-least-once delivery comes to exactly-once counting.
import { countEntries, GROUP, redis, STREAM, viewsCounter } from './views.js'

const name = process.argv[2] ?? `consumer-${process.pid}`
const views = viewsCounter('views')
const BATCH = 200
/** Entries unacknowledged for this long are taken to be a dead consumer's. Taking a live one's does no harm. */
const ABANDONED_MS = 500

async function consume(entries, options) {
  if (entries.length === 0) return
  const outcomes = await countEntries(views, entries, options)
  console.log(
    `${name}: ${entries.length} entries, ${outcomes.filter((each) => each === 'duplicate').length} seen before`,
  )
  await redis.xack(STREAM, GROUP, ...entries.map(([id]) => id))
}

for (;;) {
  // One that is older than `dedupeWindow` may have been counted and forgotten, so `record` refuses it.
  const [, abandoned] = await redis.xautoclaim(STREAM, GROUP, name, ABANDONED_MS, '0', 'COUNT', BATCH)
  await consume(abandoned)
  // One that nobody has been given cannot have been counted, however old it is.
  const fresh = await redis.xreadgroup('GROUP', GROUP, name, 'COUNT', BATCH, 'BLOCK', 100, 'STREAMS', STREAM, '>')
  await consume(fresh?.[0][1] ?? [], { backfill: true })
}
