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

/** Other processes may spend their leases for 750 ms after an overrun. */
const OVERRUN_NEWS_MS = 760

/**
 * For takes with a true cost, `used`, and if that was settled, `settled: { from, to }`. Only overruns may pass the limit,
 * and each must have been charged: a window that went on admitting after one has had that much less to give.
 */
export function auditSettledWindows(admitted, limit, perMs) {
  const windows = auditWindows(admitted.map(withoutOverrun), limit)
  for (const [end, units] of windows) {
    const last = admitted.reduce((latest, take) => (take.resetAt === end ? Math.max(latest, take.from) : latest), 0)
    const charged = admitted
      .filter(({ settled }) => settled?.from > end - perMs + 1 && settled.to < last - OVERRUN_NEWS_MS)
      .reduce((sum, { cost, used }) => sum + Math.max(0, used - cost), 0)
    assert.ok(units + charged <= limit, `a window admitted ${units} of ${limit}, beside overruns of ${charged}`)
  }
  return windows
}

export const withoutOverrun = (take) => ({ ...take, cost: Math.min(take.cost, take.used) })
