// What the consumer and the rebuild share: how an entry of the stream becomes a count.
import { createEngine } from 'hotlane'
import { Redis } from 'ioredis'

const { REDIS_URL, PREFIX = 'stream-example:' } = process.env
if (!REDIS_URL) {
  console.error('set REDIS_URL to a server that this example may write to, such as redis://localhost:6379')
  process.exit(2)
}

export const STREAM = `${PREFIX}page-views`
export const GROUP = 'counting'
export const redis = new Redis(REDIS_URL, { protocol: 2 })
export const engine = createEngine({ redis: REDIS_URL, prefix: PREFIX })

export const viewsCounter = (name) => engine.counter(name, { rollup: true })

/** An entry's id is unique, so it names the event; and it begins with the time, so history lands where it belongs. */
export function countEntries(counter, entries, options) {
  const record = ([eventId, [, page]]) => counter.record({ eventId, id: page, at: parseInt(eventId) }, options)
  // Calls in one tick share a round trip.
  return Promise.all(entries.map(record))
}

export async function close() {
  await Promise.all([engine.close(), redis.quit()])
}
