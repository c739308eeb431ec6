import type { Part } from '../batch.js'
import type { Chain } from '../chain.js'
import type { Outbox } from '../outbox.js'
import { reading, removeQuietly } from '../shared/disk.js'
import { type Folder, pathOf } from '../shared/folder.js'
import type { JournalContext } from './context.js'
import type { Entry } from './entries.js'
import type { FrameBuilder } from './frame-builder.js'
import { Recovery } from './recovery.js'

/**
 * Builds all that a new log must say. After each step the caller writes the frame, and counting goes on: its
 * frames land between those of the snapshot.
 *
 * Counts add up in any order, so they are those of the moment when the new log was opened. For a batch, an
 * event or a cell the last word holds, so each step says what is true as it runs.
 */
export function* snapshot(
  builder: FrameBuilder,
  outbox: Outbox,
  counts: Iterable<void>,
  cells: Iterable<Entry>,
): Generator<void> {
  for (const lane of outbox.lanes.values()) {
    if (lane.chain.open.length > 0) yield* copyOpen(builder, lane.chain)
  }
  yield* counts
  for (const event of outbox.events.held.keys()) {
    builder.event(event)
    if (builder.full) yield
  }
  for (const entry of cells) {
    builder.add(entry)
    if (builder.full) yield
  }
  // In a frame of its own, so that a log whose first frames are damaged is not taken for a torn one.
  if (!builder.empty) yield
  yield builder.add(['ready'])
}

/** The counts that are pending now, however much later it is stepped through. Copying them takes one long step. */
export function countsInOutbox(builder: FrameBuilder, outbox: Outbox): Generator<void> {
  const parts: Part[] = []
  for (const lane of outbox.lanes.values()) {
    for (const { counter, minute, shard, counts } of lane.pending.groups()) {
      const part: Part = { counter, minute, shard, ids: [], deltas: [] }
      for (const [id, delta] of counts) {
        part.ids.push(id)
        part.deltas.push(delta)
      }
      parts.push(part)
    }
  }
  return copyParts(builder, parts)
}

/** The same, from the first `bytes` of the log, which it reads as an adopter would. */
export function* countsInLog(
  builder: FrameBuilder,
  context: JournalContext,
  folder: Folder,
  bytes: number,
): Generator<void> {
  const scratch = pathOf(folder, 'scratch')
  const recovery = new Recovery(context, scratch)
  try {
    context.disk.remove(scratch)
    yield* reading(context.disk, pathOf(folder, 'log'), (log) => recovery.readLog(log, true), bytes)
    yield* recovery.copyCounts(builder)
  } finally {
    removeQuietly(context.disk, scratch)
  }
}

function* copyParts(builder: FrameBuilder, parts: Part[]): Generator<void> {
  for (const { counter, minute, shard, ids, deltas } of parts) {
    for (let i = 0; i < ids.length; i++) {
      if (deltas[i] !== 0) builder.count(counter, minute, shard, ids[i], deltas[i])
      if (builder.full) yield
    }
  }
}

/** A recovery takes a lane's batches in the order of their last mention, so those numbered meanwhile are repeated. */
function* copyOpen(builder: FrameBuilder, chain: Chain): Generator<void> {
  for (let last = 0; last < (chain.open.last?.seq ?? 0);) {
    for (const batch of [...chain.open].filter(({ seq }) => seq > last)) {
      last = batch.seq
      const stillOpen = batch.seq >= (chain.open.at(0)?.seq ?? Infinity)
      if (stillOpen) builder.openBatch(batch)
      if (builder.full) yield
    }
  }
}
