// What pending counts are charged against `maxPendingBytes`: about what they take on the service thread's heap.
import type { PlainId } from '../../base/count.js'

/** For each group that has counts in a lane. */
export const GROUP_BYTES = 480

export function bytesOf(id: PlainId): number {
  return typeof id === 'number' ? 64 : 80 + id.length
}
