import type { Arena } from '../../counter/shared/arena.js'
import { CELLS_PER_PAGE } from '../../counter/shared/layout.js'
import type { Keyspace } from '../../counter/stores/keys.js'
import type { Part } from '../batch.js'
import type { Chain } from '../chain.js'
import type { Outbox } from '../outbox.js'
import { clearScratch, type Folder, pathOf, removeQuietly } from '../shared/folder.js'
import type { Draft } from './draft.js'
import { reading } from './files.js'
import { Recovery } from './recovery.js'

/** Drafts the counts that were pending at one moment, however much later it runs. */
export type Pending = (draft: Draft) => Iterable<void>

/**
 * Drafts all that a new log must say. After each step the caller writes the draft, and counting goes on: its
 * frames land between those of the snapshot.
 *
 * Counts add up in any order, so they are those of the moment when the new log was opened. For a batch, an
 * event or a cell the last word holds, so each step says what is true as it runs.
 */
export function* snapshot(draft: Draft, outbox: Outbox, arena: Arena | undefined, pending: Pending): Generator<void> {
  for (const lane of outbox.lanes.values()) {
    if (lane.chain.open.length > 0) yield* draftOpen(draft, lane.chain)
  }
  yield* pending(draft)
  for (const event of outbox.commands.events) {
    draft.event(event)
    if (draft.full) yield
  }
  for (const page of arena?.listPages() ?? []) {
    draft.cells(arena!, drainedCells(arena!, page))
    if (draft.full) yield
  }
  // In a frame of its own, so that a log whose first frames are damaged is not taken for a torn one.
  if (!draft.empty) yield
  yield draft.add(['ready'])
}

/** Takes time and memory in proportion to the backlog, all at once. */
export function copyPending(outbox: Outbox): Pending {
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
  return function* (draft) {
    for (const { counter, minute, shard, ids, deltas } of parts) {
      for (let i = 0; i < ids.length; i++) {
        if (deltas[i] !== 0) draft.count(counter, minute, shard, ids[i], deltas[i])
        if (draft.full) yield
      }
    }
  }
}

/** Reads the first `bytes` of the log as an adopter would. */
export function pendingInLog(folder: Folder, bytes: number, space: Keyspace): Pending {
  return function* (draft) {
    const scratch = pathOf(folder, 'scratch')
    const recovery = new Recovery(space, scratch)
    try {
      clearScratch(folder)
      yield* reading(pathOf(folder, 'log'), (log) => recovery.readLog(log, true), bytes)
      yield* recovery.draftCounts(draft)
    } finally {
      removeQuietly(scratch)
    }
  }
}

/** A recovery takes a lane's batches in the order of their last mention, so those numbered meanwhile are repeated. */
function* draftOpen(draft: Draft, chain: Chain): Generator<void> {
  for (let last = 0; last < (chain.open.at(chain.open.length - 1)?.seq ?? 0);) {
    for (const batch of [...chain.open].filter(({ seq }) => seq > last)) {
      last = batch.seq
      const stillOpen = batch.seq >= (chain.open.at(0)?.seq ?? Infinity)
      if (stillOpen && batch.parts.length > 0) draft.openBatch(batch)
      if (draft.full) yield
    }
  }
}

function drainedCells({ seen }: Arena, page: number): number[] {
  const ordinals: number[] = []
  for (let at = page * CELLS_PER_PAGE; at < (page + 1) * CELLS_PER_PAGE; at++) if (seen[at] !== 0) ordinals.push(at)
  return ordinals
}
