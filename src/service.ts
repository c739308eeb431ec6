// The entry point of the service thread, where all of an engine's I/O happens.
import { workerData } from 'node:worker_threads'
import type { ServiceData } from './engine/create.js'
import { Host } from './engine/host.js'
import { LockService } from './lock/service.js'

// Node calls postMessageToThread experimental, which is nothing that an application can act on.
process.removeAllListeners('warning')

const data = workerData as ServiceData

new Host(data, (context) => {
  const locks = new LockService(context, data.shared.memory.locks)
  return { services: { locks }, stats: async () => ({ locks: locks.stats() }) }
})
