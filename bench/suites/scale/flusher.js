import { parentPort, workerData } from 'node:worker_threads'
import { attachEngine } from '../../../dist/index.js'

const engine = attachEngine(workerData)
const likes = engine.counter('likes')
for (let id = 0; id < 1_000_000; id++) likes.incr(id)
await engine.flush()
parentPort.postMessage('flushed')
