import { type Allocator, fixedBuffer } from '../../base/allocator.js'
import { type Clock, systemClock } from '../../base/clock.js'
import { Latencies } from '../../base/latencies.js'
import { allocateCacheMemory, CacheClient } from '../../cache/app/client.js'
import { CounterClient } from '../../counter/app/client.js'
import { setUpCounters } from '../../counter/app/setup.js'
import { LimiterClient } from '../../limiter/app/client.js'
import { allocateLimiterMemory } from '../../limiter/shared/protocol.js'
import { LockClient } from '../../lock/app/client.js'
import { LockMemory } from '../../lock/shared/memory.js'
import { nameOf, SLOT_COUNT } from '../../redis/shared/target.js'
import type { Client, ClientContext } from '../../runtime/app/client.js'
import { SEAT_COUNT } from '../../runtime/shared/control.js'
import { nameOf as sqlNameOf } from '../../sql/shared/target.js'
import type { FeatureMemory } from '../shared/handle.js'
import type { Settings } from '../shared/settings.js'

/** Each feature's client on one thread. */
export interface Clients extends Record<string, Client> {
  cache: CacheClient
  counter: CounterClient
  limiter: LimiterClient
  locks: LockClient
}

/** `release` is for after the service thread has ended. */
export function allocateMemory(
  settings: Settings,
  engineId: string,
  clock: Clock = systemClock,
  buffer: Allocator = fixedBuffer,
): { memory: FeatureMemory; release: () => void } {
  const { redis, sql } = settings
  const { memory: counter, release } = setUpCounters({
    ...settings,
    clock,
    buffer,
    writer: engineId,
    stores: { redis: redis !== undefined, sql: sql !== undefined, registry: redis !== undefined },
    storeNames: [redis && nameOf(redis), sql && sqlNameOf(sql)].filter((name) => name !== undefined),
    // A module may turn out to name a Cluster.
    partitions: redis?.kind === 'cluster' || redis?.kind === 'module' ? SLOT_COUNT : 1,
  })
  return {
    memory: {
      cache: allocateCacheMemory(buffer),
      counter,
      limiter: allocateLimiterMemory(buffer),
      locks: LockMemory.allocate(buffer),
      latencies: Latencies.allocate(buffer, SEAT_COUNT),
    },
    release,
  }
}

export function openClients(thread: Omit<ClientContext, 'latencies'>, memory: FeatureMemory): Clients {
  const context = { ...thread, latencies: new Latencies(memory.latencies, thread.seat, thread.clock) }
  const counter = new CounterClient(context, memory.counter)
  return {
    cache: new CacheClient(context, memory.cache),
    counter,
    limiter: new LimiterClient(context, memory.limiter),
    locks: new LockClient(context, memory.locks, (key) => counter.mayCountIn(key)),
  }
}
