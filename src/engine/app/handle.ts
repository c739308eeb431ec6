import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads'
import { invalid, show } from '../../base/check.js'
import { Control } from '../../runtime/shared/control.js'
import type { FeatureMemory } from './clients.js'

/** Names an engine to `attachEngine`. It survives structured cloning, so it fits in workerData or a task. */
export interface EngineHandle {
  readonly __brand: 'EngineHandle'
}

/** What a handle really is. It holds no credentials, so it is safe to log. */
export interface Shared extends EngineHandle {
  /** Of the layouts in shared memory: another copy of hotlane may attach only if it agrees. */
  readonly version: number
  readonly id: string
  readonly core: 'native' | 'ts'
  readonly control: SharedArrayBuffer
  readonly memory: FeatureMemory
}

export const HANDLE_VERSION = 2

/** Node copies environment data into every worker as it starts. */
const KEY = 'hotlane:engines'

function announced(): Shared[] {
  return (getEnvironmentData(KEY) as Shared[] | undefined) ?? []
}

export function announce(shared: Shared): void {
  setEnvironmentData(KEY, [...announced().filter(({ id }) => id !== shared.id), shared])
}

export function withdraw(shared: Shared): void {
  setEnvironmentData(
    KEY,
    announced().filter(({ id }) => id !== shared.id),
  )
}

export function checkHandle(handle: EngineHandle | undefined): Shared {
  const shared = handle === undefined ? onlyEngine() : (handle as Partial<Shared> | null)
  if (shared?.__brand !== 'EngineHandle' || !shared.control?.byteLength) {
    throw invalid('handle', `expected engine.handle, cloned but not turned into JSON, got ${show(handle)}`)
  }
  if (shared.version !== HANDLE_VERSION) throw invalid('handle', 'it comes from another version of hotlane')
  return shared as Shared
}

function onlyEngine(): Shared {
  const all = announced()
  if (all.length === 1) return all[0]
  const open = all.filter(({ control }) => !new Control(control).closed)
  if (open.length === 1) return open[0]
  const found = open.length === 0 ? 'no engine was' : `${open.length} engines were`
  throw invalid('attachEngine', `${found} open when this thread started; pass it engine.handle`)
}
