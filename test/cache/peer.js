// The other end of `openThread` and `openProcess`.
import { setTimeout as sleep } from 'node:timers/promises'
import { runInThisContext } from 'node:vm'
import { parentPort, workerData } from 'node:worker_threads'
import { attachEngine, createEngine } from 'hotlane'

const engine = parentPort ? attachEngine(workerData) : createEngine(JSON.parse(process.argv[2]))
const send = (message) => (parentPort ? parentPort.postMessage(message) : process.send(message))
const channel = parentPort ?? process
Object.assign(globalThis, { sleep })

async function serve({ call, source, args }) {
  try {
    send({ call, value: await runInThisContext(`(${source})`)(engine, ...args) })
  } catch ({ code, message }) {
    send({ call, error: { code, message } })
  }
}

channel.on('message', (message) => void serve(message))
engine.on('error', () => {})
await engine.ready()
send('ready')
