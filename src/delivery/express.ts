// Sends the counts of a few keys ahead of all others, for a caller whose own write must come after them.
import type { PlainId } from '../base/count.js'
import { HotlaneError } from '../base/errors.js'
import { negate } from '../base/tally.js'
import type { Key, Part } from './batch.js'
import type { Lane } from './lane.js'
import type { Outbox } from './outbox.js'

/**
 * Resolves once the destination has, or has refused, what the outbox holds for these keys. The result says why for each
 * key that still has counts. Undefined if there is nothing to wait for.
 */
export function sendAhead<K extends Key>(outbox: Outbox, keys: K[]): Promise<Map<K, HotlaneError>> | undefined {
  const byLane = new Map<Lane, K[]>()
  for (const key of keys) {
    const lane = laneOf(outbox, key)
    // The lane's first look at its marker comes now, so that the process's first counts need not wait for it.
    if (!lane.chain.started) outbox.distrust(lane)
    if (lane.owes(Number.MAX_VALUE) && !byLane.get(lane)?.push(key)) byLane.set(lane, [key])
  }
  if (byLane.size === 0) return undefined
  const sends = Array.from(byLane, ([lane, own]) => sendInLane(outbox, lane, own))
  return Promise.all(sends).then((refusals) => new Map(refusals.flat()))
}

/**
 * For a caller that is about to delete a key whose counts were handed back. They stay as they are until the function that it
 * returns is told whether the key was deleted, and them with it. Undefined if the key has no such counts.
 */
export function pinHeld(outbox: Outbox, key: Key): ((deleted: boolean) => void) | undefined {
  const [lane, { counter, shard, id }] = [laneOf(outbox, key), key]
  if (!lane.pending.isHeld(key)) return undefined
  lane.pending.pin(key)
  return (deleted) => {
    for (const { minute, deltas } of lane.pending.unpin(key, deleted))
      outbox.recorder?.counted(counter, minute, shard, id, negate(deltas[0]))
    lane.retryHeld()
    outbox.changed(lane)
  }
}

function laneOf(outbox: Outbox, { counter, shard, id }: Key): Lane {
  return outbox.lane(outbox.context.destination.partitionOf(counter, shard, id))
}

async function sendInLane<K extends Key>(outbox: Outbox, lane: Lane, keys: K[]): Promise<[K, HotlaneError][]> {
  const { chain, pending, handBacks, partition } = lane
  const [{ revision }, startedAt] = [chain, outbox.context.clock.now()]
  /** The last batch to wait for. It is fixed once the counts are numbered, or those of a hot id would never end. */
  let last: number | undefined
  const owes = (): boolean => {
    if (last === undefined && !keys.some((key) => pending.isExpress(key))) last = lastBatchWith(lane, keys)
    return lane.suspect || last === undefined || (chain.open.at(0)?.seq ?? Infinity) <= last
  }
  for (const key of keys) pending.expedite(key)
  lane.callers++
  await outbox
    .until([lane], (each) => each === lane && owes() && lane.refusedAt <= startedAt)
    .finally(() => lane.callers--)
  if (lane.refusedAt > startedAt && owes()) return keys.map((key) => [key, outbox.trouble(partition)])
  if (lane.handBacks === handBacks && chain.revision === revision) return []
  // Counts that came back for no fault of theirs are due again, perhaps in another lane.
  const held = new Set(lane.handBacks === handBacks ? [] : keys.filter((key) => pending.isHeld(key)))
  const reason = lane.heldReason ?? new HotlaneError('STORE_UNAVAILABLE', 'earlier counts for the id wait')
  const others = keys.filter((key) => !held.has(key))
  return [...Array.from(held, (key): [K, HotlaneError] => [key, reason]), ...((await sendAhead(outbox, others)) ?? [])]
}

/** 0 if no open batch has a count for one of the keys. */
function lastBatchWith({ chain }: Lane, keys: Key[]): number {
  const byId = new Map<PlainId, Key[]>()
  for (const key of chain.open.length > 0 ? keys : []) if (!byId.get(key.id)?.push(key)) byId.set(key.id, [key])
  const hasOne = ({ counter, shard, ids }: Part): boolean =>
    ids.some((id) => byId.get(id)?.some((key) => key.counter === counter && key.shard === shard))
  return [...chain.open].findLast(({ parts }) => parts.some(hasOne))?.seq ?? 0
}
