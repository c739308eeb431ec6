// Holds admitted takes against the limit. Each is `{ from, to, cost, resetAt }`, with the call's times by the store's clock.
import assert from 'node:assert/strict'

/** Returns the units of each window by its end. A take that began after that end belongs to the next, and is a fault. */
export function auditWindows(admitted, limit) {
  const windows = new Map()
  for (const { from, cost, resetAt } of admitted) {
    assert.ok(from < resetAt, `a take spent the units of a window that had ended ${from - resetAt} ms before`)
    windows.set(resetAt, (windows.get(resetAt) ?? 0) + cost)
  }
  for (const units of windows.values()) assert.ok(units <= limit, `a window admitted ${units} of ${limit}`)
  return windows
}

/** No span may hold more than the burst and what was refilled during it. */
export function auditBucket(admitted, burst, perMs) {
  let [total, latest, least] = [0, -Infinity, Infinity]
  const sorted = admitted.toSorted((a, b) => a.from - b.from)
  for (const { from, to, cost } of sorted) {
    least = Math.min(least, total - (from - sorted[0].from) * perMs)
    total += cost
    latest = Math.max(latest, to)
    const excess = total - (latest - sorted[0].from) * perMs - least - burst
    assert.ok(excess < 0.01, `a span admitted ${excess} too many`)
  }
}
