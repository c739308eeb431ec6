// The entry point of the service thread, where all of an engine's I/O happens.
import { workerData } from 'node:worker_threads'
import { systemClock as clock } from './base/clock.js'
import { startFeatures } from './engine/service/features.js'
import { adoptNetworkDefaults, tlsOptionsOf } from './engine/shared/network-defaults.js'
import type { ServiceData } from './engine/shared/settings.js'
import { Guide } from './runtime/service/guide.js'
import { Host } from './runtime/service/host.js'

// Node calls postMessageToThread experimental, which is nothing that an application can act on.
process.removeAllListeners('warning')

const { settings, shared, port, network } = workerData as ServiceData
const { prefix, timeoutMs, shutdownMs } = settings
adoptNetworkDefaults(network)

const { id: engineId, control, memory } = shared
const targets = [settings.redis ?? [], settings.locks.nodes ?? []].flat()
const { directions, onRedisChange } = new Guide(control, targets, { prefix, timeoutMs, tls: tlsOptionsOf(network) })

new Host({ clock, engineId, control, port, timeoutMs, shutdownMs, directions }, (report) =>
  startFeatures({ clock, prefix, timeoutMs, report, onRedisChange }, settings, memory),
)
