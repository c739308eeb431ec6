import { parentPort, workerData } from 'node:worker_threads'
import { outOfLine } from '../../../dist/base/out-of-line.js'
import { attachEngine } from '../../../dist/index.js'

const CHUNK = 50_000
const own = new Uint32Array(64)
const likes = workerData ? attachEngine(workerData).counter('likes') : { incr: (id) => own[id]++ }

// V8 optimises a function that is called often better than one long loop.
const chunk = outOfLine(() => {
  for (let i = 0; i < CHUNK; i++) likes.incr(42)
})

parentPort.on('message', (adds) => {
  for (let done = 0; done < adds; done += CHUNK) chunk()
  parentPort.postMessage(own[42])
})
