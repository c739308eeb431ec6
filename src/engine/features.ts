import type { Client, ClientContext } from './feature.js'
import type { Settings } from './options.js'

/** Each feature's shared memory. It travels in the handle, to the service thread and to every attached thread. */
export interface FeatureMemory {}

/** Each feature's client on one thread. */
export interface Clients extends Record<string, Client> {}

export function allocateMemory(_settings: Settings): FeatureMemory {
  return {}
}

export function openClients(_context: ClientContext, _memory: FeatureMemory): Clients {
  return {}
}
