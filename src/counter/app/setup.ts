import type { Allocator } from '../../base/allocator.js'
import { invalid } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { systemDisk } from '../../delivery/shared/disk.js'
import { createFolder, pathOf } from '../../delivery/shared/folder.js'
import { SocketPresence } from '../../delivery/shared/presence.js'
import { Arena, type ArenaMemory } from '../shared/arena.js'
import type { Stores } from '../shared/definition.js'
import { FILTERS, GATE, Gate } from '../shared/layout.js'
import { loadNative } from '../shared/native.js'
import type { CounterMemory } from '../shared/protocol.js'

interface CounterSettings {
  clock: Clock
  buffer: Allocator
  writer: string
  prefix: string
  core: 'auto' | 'native' | 'ts'
  journalDir: string | undefined
  stores: Stores
  /** What a journal calls them. The embedded store has no name. */
  storeNames: string[]
  maxPendingBytes: number
  heapBytes: number
  partitions: number
}

/**
 * Prepares counting, on the creating thread. This is the only I/O done there: the first `incr` may follow
 * at once, and must find its file in place. `release` is for after the service thread has ended.
 */
export function setUpCounters(settings: CounterSettings): { memory: CounterMemory; release: () => void } {
  const { clock, writer, prefix, core, journalDir, stores, storeNames, heapBytes, partitions } = settings
  const native = core === 'ts' ? undefined : loadNative()
  if (native instanceof Error && core === 'native') throw native
  const named = { store: storeNames.join(' and '), stores: storeNames.length > 1 ? storeNames : undefined, prefix }
  const createIn = (root: string): ReturnType<typeof createFolder> =>
    createFolder({ clock, disk: systemDisk, presence: new SocketPresence(root) }, root, writer, named)
  const journal = journalDir ? createIn(journalDir) : undefined
  const file = journal && !journal.folder.failure ? { name: writer, path: pathOf(journal.folder, 'arena') } : undefined
  const limits = { maxBytes: settings.maxPendingBytes, heapBytes, partitions }
  let arena: ArenaMemory
  try {
    arena = Arena.allocate(limits, clock.date(), native instanceof Error ? undefined : native, file, settings.buffer)
  } catch (error) {
    journal?.release()
    if (!(error instanceof RangeError)) throw error
    const remedy = 'lower it, or raise the limit on address space (ulimit -v)'
    throw invalid('maxPendingBytes', `cannot reserve memory for ${limits.maxBytes} bytes of counts; ${remedy}`)
  }
  // The embedded store hashes with the filters' own function, so there is nothing to wait for.
  if (!stores.redis) new Arena(arena).words[FILTERS] = 1
  return {
    memory: { writer, prefix, arena, folder: journal?.folder, stores },
    release() {
      // If the service thread died, no last drain will come for other threads to wait for.
      Atomics.store(new Arena(arena).words, GATE, Gate.CLOSED)
      journal?.release()
    },
  }
}
