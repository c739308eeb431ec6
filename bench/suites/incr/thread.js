import { parentPort, workerData } from 'node:worker_threads'
import { attachEngine } from '../../../dist/index.js'

const likes = attachEngine(workerData).counter('likes')

parentPort.on('message', (adds) => {
  for (let i = 0; i < adds; i++) likes.incr(42)
  parentPort.postMessage('done')
})
