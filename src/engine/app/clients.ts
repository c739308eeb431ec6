import { allocateCacheMemory, CacheClient, type CacheMemory } from '../../cache/app/client.js'
import { CounterClient } from '../../counter/app/client.js'
import { type CounterMemory, setUpCounters } from '../../counter/app/setup.js'
import { LockClient } from '../../lock/app/client.js'
import { Deadlines } from '../../lock/shared/deadlines.js'
import type { Client, ClientContext } from '../../runtime/shared/contract.js'
import type { Settings } from './options.js'

/** Each feature's shared memory. It travels in the handle, to the service thread and to every attached thread. */
export interface FeatureMemory {
  cache: CacheMemory
  counter: CounterMemory
  locks: SharedArrayBuffer
}

/** Each feature's client on one thread. */
export interface Clients extends Record<string, Client> {
  cache: CacheClient
  counter: CounterClient
  locks: LockClient
}

/** `release` is for after the service thread has ended. */
export function allocateMemory(settings: Settings, engineId: string): { memory: FeatureMemory; release: () => void } {
  const { memory: counter, release } = setUpCounters(settings, engineId)
  return { memory: { cache: allocateCacheMemory(), counter, locks: Deadlines.allocate() }, release }
}

export function openClients(context: ClientContext, memory: FeatureMemory): Clients {
  return {
    cache: new CacheClient(context, memory.cache),
    counter: new CounterClient(context, memory.counter),
    locks: new LockClient(context, memory.locks),
  }
}
