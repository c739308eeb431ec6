// node-redlock on a worker thread: what the two messages of each call cost, apart from anything hotlane does.
import { parentPort, workerData } from 'node:worker_threads'
import { libraries } from './libraries.js'

const acquire = await libraries['node-redlock'](workerData)
let lock
parentPort.on('message', async (key) => {
  lock = await (key ? acquire(key) : lock.release())
  parentPort.postMessage('done')
})
