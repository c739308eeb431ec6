// The entry point of the service thread, where all of an engine's I/O happens.
import { workerData } from 'node:worker_threads'
import { CacheService } from './cache/service/service.js'
import { CounterService } from './counter/service/service.js'
import type { ServiceData } from './engine/app/create.js'
import { Host } from './runtime/service/host.js'
import { HotService } from './hot/service/service.js'
import { LockService } from './lock/service/service.js'

// Node calls postMessageToThread experimental, which is nothing that an application can act on.
process.removeAllListeners('warning')

const data = workerData as ServiceData

new Host(data, (context) => {
  const hot: HotService = new HotService(() => counter.drain())
  const cache = new CacheService(context, data.shared.memory.cache.stamps, hot.caches)
  const counter = new CounterService(context, data.shared.memory.counter, hot.observeCounter)
  const locks = new LockService(context, data.shared.memory.locks, counter.totalKeys)
  return {
    services: { cache, counter, hot, locks },
    stats: async () => ({ ...(await counter.stats()), cache: { ...cache.stats }, locks: locks.stats() }),
  }
})
