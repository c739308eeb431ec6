import type { Settings } from '../../engine/app/options.js'
import { invalid } from '../../base/check.js'
import { nameOf } from '../../redis/shared/target.js'
import { createFolder, type Folder, pathOf } from '../../delivery/shared/folder.js'
import { Arena, type ArenaMemory } from '../shared/arena.js'
import { GATE, Gate } from '../shared/layout.js'
import { loadNative } from '../shared/native.js'

const CLUSTER_SLOTS = 16_384

/** The counters' part of an engine's handle. */
export interface CounterMemory {
  /** Names this engine's batches in the store, and its journal. */
  writer: string
  prefix: string
  arena: ArenaMemory
  folder: Folder | undefined
}

/**
 * Prepares counting, on the creating thread. This is the only I/O done there: the first `incr` may follow
 * at once, and must find its file in place. `release` is for after the service thread has ended.
 */
export function setUpCounters(settings: Settings, writer: string): { memory: CounterMemory; release: () => void } {
  const { core, journalDir, redis, prefix } = settings
  const native = core === 'ts' ? undefined : loadNative()
  if (native instanceof Error && core === 'native') throw native
  const journal = journalDir && redis ? createFolder(journalDir, writer, nameOf(redis), prefix) : undefined
  const file = journal && !journal.folder.failure ? { name: writer, path: pathOf(journal.folder, 'arena') } : undefined
  // A module may turn out to name a Cluster.
  const slots = redis?.kind === 'cluster' || redis?.kind === 'module' ? CLUSTER_SLOTS : 1
  const limits = { maxBytes: settings.maxPendingBytes, heapBytes: settings.heapBytes, slots }
  let arena: ArenaMemory
  try {
    arena = Arena.allocate(limits, native instanceof Error ? undefined : native, file)
  } catch (error) {
    journal?.release()
    if (!(error instanceof RangeError)) throw error
    const remedy = 'lower it, or raise the limit on address space (ulimit -v)'
    throw invalid('maxPendingBytes', `cannot reserve memory for ${limits.maxBytes} bytes of counts; ${remedy}`)
  }
  return {
    memory: { writer, prefix, arena, folder: journal?.folder },
    release() {
      // If the service thread died, no last drain will come for other threads to wait for.
      Atomics.store(new Arena(arena).words, GATE, Gate.CLOSED)
      journal?.release()
    },
  }
}
