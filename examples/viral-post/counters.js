const BY_DAY = { hour: '1h', day: Infinity }

/** The id under which a replay counts all paths together. */
export const SITE = 'all'

/**
 * The same counters, on whichever thread asks. So that a demo leaves a real Redis as it was, totals expire, and a
 * replay deletes what cannot: history and distinct counts.
 */
export function countersOf(engine) {
  const options = { expireAfter: '1h' }
  const dated = { ...options, rollup: { minute: '1m', ...BY_DAY } }
  return {
    likes: engine.counter('likes', options),
    requests: engine.counter('requests', dated),
    siteRequests: engine.counter('site-requests', dated),
    bytes: engine.counter('bytes', options),
    visitors: engine.distinct('visitors', {}),
    siteVisitors: engine.distinct('site-visitors', { rollup: BY_DAY }),
  }
}
