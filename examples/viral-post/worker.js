// The tasks of the piscina pool. Nothing here waits, flushes or closes: an add is a write to shared memory.
import { attachEngine } from 'hotlane'
import { countersOf, SITE } from './counters.js'

const { likes, requests, siteRequests, bytes, visitors, siteVisitors } = countersOf(attachEngine())

export function like({ post, times }) {
  for (let i = 0; i < times; i++) likes.incr(post)
}

/** A request without a time counts on the first day of 1970, which no report shows. */
export function serve(rows) {
  for (const { path, bytes: size, at = 0, address } of rows) {
    requests.incrAt(at, path)
    siteRequests.incrAt(at, SITE)
    bytes.incr(path, size)
    if (address === undefined) continue
    visitors.add(path, address)
    siteVisitors.add(SITE, address, { at })
  }
}

export default like
