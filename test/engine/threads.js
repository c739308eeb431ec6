// Worker threads for the tests of engines and counters.
import { on } from 'node:events'
import { Worker } from 'node:worker_threads'
import { writeModule } from '../support/child.js'
import { defer } from '../support/suite.js'

/** Saves a worker's source, with `attachEngine`, `parentPort` and `workerData` in scope. */
export function workerFile(body) {
  return writeModule(`
    import { parentPort, workerData } from 'node:worker_threads'
    import { attachEngine } from 'hotlane'
    ${body}`)
}

/** A worker that ends with the test. `next()` takes its next message, and rejects if it has thrown. */
export function startWorker(file, workerData) {
  const worker = new Worker(file, { workerData })
  const messages = on(worker, 'message')
  const exited = new Promise((resolve) => worker.once('exit', resolve))
  defer(() => worker.terminate())
  return Object.assign(worker, { exited, next: async () => (await messages.next()).value[0] })
}

export const sharedWords = (length) => new Int32Array(new SharedArrayBuffer(length * 4))
