import { allocateCacheMemory, CacheClient, type CacheMemory } from '../cache/client.js'
import { LockClient } from '../lock/client.js'
import { Deadlines } from '../lock/deadlines.js'
import type { Client, ClientContext } from './feature.js'
import type { Settings } from './options.js'

/** Each feature's shared memory. It travels in the handle, to the service thread and to every attached thread. */
export interface FeatureMemory {
  cache: CacheMemory
  locks: SharedArrayBuffer
}

/** Each feature's client on one thread. */
export interface Clients extends Record<string, Client> {
  cache: CacheClient
  locks: LockClient
}

export function allocateMemory(_settings: Settings): FeatureMemory {
  return { cache: allocateCacheMemory(), locks: Deadlines.allocate() }
}

export function openClients(context: ClientContext, memory: FeatureMemory): Clients {
  return { cache: new CacheClient(context, memory.cache), locks: new LockClient(context, memory.locks) }
}
