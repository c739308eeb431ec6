import type { DeliveryContext, Node } from './destination.js'
import type { Lane } from './lane.js'
import type { Outbox } from './outbox.js'

/** The longest that anything waits for replicas. */
export const REPLICA_WAIT_MS = 1000

/**
 * The lanes whose acknowledged batches a failover could still undo. A running outbox would send those again, so this
 * is for one that is about to end.
 */
export async function unconfirmedLanes(outbox: Outbox, timeoutMs: number = REPLICA_WAIT_MS): Promise<Lane[]> {
  const lanes = [...outbox.lanes.values()].filter(({ chain }) => chain.acknowledged > 0 || chain.kept.length > 0)
  // The server that answers for a suspect lane may not be the one that took its batches.
  const suspects = new Set(lanes.filter(({ suspect }) => suspect))
  const answers = await confirmAll(
    outbox.context,
    lanes.map(({ partition }) => partition),
    timeoutMs,
  )
  return lanes.filter(
    (lane) => answers.get(lane.partition) === false || (answers.get(lane.partition) && suspects.has(lane)),
  )
}

/** `Destination.confirm` for each partition, with one question for each node. */
export async function confirmAll(
  { destination }: DeliveryContext,
  partitions: readonly number[],
  timeoutMs: number = REPLICA_WAIT_MS,
): Promise<Map<number, boolean | undefined>> {
  const asked = new Map<Node | number, Promise<boolean | undefined> | undefined>()
  const answers = partitions.map(async (partition) => {
    const node = destination.nodeOf(partition) ?? partition
    if (!asked.has(node)) asked.set(node, destination.confirm?.(partition, timeoutMs))
    return [partition, await asked.get(node)] as const
  })
  return new Map(await Promise.all(answers))
}
