import { invalid } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { systemDisk } from '../../delivery/shared/disk.js'
import { createFolder, pathOf } from '../../delivery/shared/folder.js'
import { SocketPresence } from '../../delivery/shared/presence.js'
import { Arena, type ArenaMemory } from '../shared/arena.js'
import { GATE, Gate } from '../shared/layout.js'
import { loadNative } from '../shared/native.js'
import type { CounterMemory } from '../shared/protocol.js'

interface CounterSettings {
  clock: Clock
  writer: string
  prefix: string
  core: 'auto' | 'native' | 'ts'
  journalDir: string | undefined
  /** What a journal calls the store. Undefined for the embedded one. */
  storeName: string | undefined
  maxPendingBytes: number
  heapBytes: number
  partitions: number
}

/**
 * Prepares counting, on the creating thread. This is the only I/O done there: the first `incr` may follow
 * at once, and must find its file in place. `release` is for after the service thread has ended.
 */
export function setUpCounters(settings: CounterSettings): { memory: CounterMemory; release: () => void } {
  const { clock, writer, prefix, core, journalDir, storeName, heapBytes, partitions } = settings
  const native = core === 'ts' ? undefined : loadNative()
  if (native instanceof Error && core === 'native') throw native
  const createIn = (root: string, store: string): ReturnType<typeof createFolder> =>
    createFolder({ clock, disk: systemDisk, presence: new SocketPresence(root) }, root, writer, { store, prefix })
  const journal = journalDir && storeName ? createIn(journalDir, storeName) : undefined
  const file = journal && !journal.folder.failure ? { name: writer, path: pathOf(journal.folder, 'arena') } : undefined
  const limits = { maxBytes: settings.maxPendingBytes, heapBytes, partitions }
  let arena: ArenaMemory
  try {
    arena = Arena.allocate(limits, clock.date(), native instanceof Error ? undefined : native, file)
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
