// What pending counts are charged against `maxPendingBytes`: about what they take on the service thread's heap.
import type { PlainId } from '../../base/count.js'
import { isMeter } from '../../base/meter-rows.js'

/** For each group that has counts in a lane. */
export const GROUP_BYTES = 480

export function bytesOf(id: PlainId, counter?: { definition: { sql?: object } }): number {
  if (typeof id === 'number') return 64
  const sql = counter?.definition.sql
  // A meter's count is a `Tally`, with a list of values.
  return 80 + id.length + (isMeter(sql) ? 96 + 24 * (sql.sum.length + sql.max.length) : 0)
}
