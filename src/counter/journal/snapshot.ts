import type { Commands } from '../commands.js'
import type { Depot, Outbox } from '../outbox/outbox.js'
import type { Arena } from '../stripes/arena.js'
import { CELLS_PER_PAGE } from '../stripes/layout.js'
import type { Draft } from './draft.js'

/** What a journal keeps a record of. */
export interface Subject {
  depot: Depot
  outbox: Outbox
  commands: Commands
}

const FRAME_SIZE = 20_000

/** The frames that a log begins with: all there is to say now. They must be written with nothing happening in between. */
export function* snapshot(
  draft: Draft,
  { depot, outbox, commands }: Subject,
  arena: Arena | undefined,
  epoch: number,
): Generator<Buffer> {
  draft.add(['header', { epoch, cluster: depot.space.cluster, arena: arena !== undefined }])
  for (const lane of outbox.lanes.values()) {
    for (const batch of lane.chain.open) {
      // A batch's entry takes its counts out of those pending, so they are put in too.
      for (const { counter, minute, shard, ids, deltas } of batch.parts) {
        ids.forEach((id, i) => draft.count(counter, minute, shard, id, deltas[i]))
      }
      if (batch.parts.length > 0) draft.batch(batch)
    }
    for (const { counter, minute, shard, counts } of lane.pending()) {
      for (const [id, delta] of counts) {
        if (delta !== 0) draft.count(counter, minute, shard, id, delta)
        if (draft.size > FRAME_SIZE) yield draft.finish()
      }
    }
  }
  for (const event of commands.events) {
    draft.event(event)
    if (draft.size > FRAME_SIZE) yield draft.finish()
  }
  for (const page of arena?.listPages() ?? []) {
    draft.cells(arena!, drainedCells(arena!, page))
    if (draft.size > FRAME_SIZE) yield draft.finish()
  }
  yield draft.finish()
  draft.add(['ready'])
  yield draft.finish()
}

function drainedCells({ seen }: Arena, page: number): number[] {
  const ordinals: number[] = []
  for (let at = page * CELLS_PER_PAGE; at < (page + 1) * CELLS_PER_PAGE; at++) if (seen[at] !== 0) ordinals.push(at)
  return ordinals
}
