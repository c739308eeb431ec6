import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads'
import { invalid, show } from '../../base/check.js'
import { Control } from '../../runtime/shared/control.js'
import type { EngineHandle, HandleData } from '../shared/handle.js'

export const HANDLE_VERSION = 4

/** Node copies environment data into every worker as it starts. */
const KEY = 'hotlane:engines'

function announced(): HandleData[] {
  return (getEnvironmentData(KEY) as HandleData[] | undefined) ?? []
}

const othersThan = (shared: HandleData): HandleData[] => announced().filter(({ id }) => id !== shared.id)

export function announce(shared: HandleData): void {
  setEnvironmentData(KEY, [...othersThan(shared), shared])
}

export function withdraw(shared: HandleData): void {
  setEnvironmentData(KEY, othersThan(shared))
}

export function checkHandle(handle: EngineHandle | undefined): HandleData {
  const shared = handle === undefined ? onlyEngine() : (handle as Partial<HandleData> | null)
  if (shared?.__brand !== 'EngineHandle' || !shared.control?.byteLength) {
    throw invalid('handle', `expected engine.handle, cloned but not turned into JSON, got ${show(handle)}`)
  }
  if (shared.version !== HANDLE_VERSION) throw invalid('handle', 'it comes from another version of hotlane')
  if (shared.inline) throw invalid('handle', 'no thread can attach to a test engine; use createEngine for this test')
  return shared as HandleData
}

function onlyEngine(): HandleData {
  const all = announced()
  if (all.length === 1) return all[0]
  const open = all.filter(({ control }) => !new Control(control).closed)
  if (open.length === 1) return open[0]
  const found = open.length === 0 ? 'no engine was' : `${open.length} engines were`
  throw invalid('attachEngine', `${found} open when this thread started; pass it engine.handle`)
}
