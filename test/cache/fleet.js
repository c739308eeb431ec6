// Engines, threads and processes that share one store, for the tests of the cache.
import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import { startScript } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { startRedis } from '../support/redis.js'
import { defer } from '../support/suite.js'

export { openEngine } from '../support/stores.js'

const PEER = new URL('peer.js', import.meta.url)

/** Each starts a store that stops with the running test or suite, and resolves to `{ redis, server }`. */
export const stores = {
  embedded: async () => ({ redis: 'memory' }),
  async Redis(options) {
    const server = await startRedis(options)
    defer(() => server.kill())
    return { redis: server.url, server }
  },
  async Cluster() {
    const server = await startCluster()
    defer(() => server.stop())
    return { redis: server.target, server }
  },
}

/** A loader that counts its `calls`, and ends only when told to. */
export function pausedLoader() {
  const load = (context) => {
    load.calls++
    load.context = context
    began()
    return result
  }
  let began
  const result = new Promise((resolve, reject) => Object.assign(load, { resolve, reject }))
  return Object.assign(load, { calls: 0, started: new Promise((resolve) => (began = resolve)) })
}

/** A loader that counts its `calls`, and passes that count to `produce`. */
export function countingLoader(produce = (calls) => calls) {
  const load = (context) => produce(++load.calls, context)
  return Object.assign(load, { calls: 0 })
}

export function never() {
  throw new Error('the loader should not have been called')
}

/**
 * `run(task, ...args)` calls `task(engine, ...args)` there, and resolves to its result. The task travels as
 * source, so it sees none of the test's variables. It may use `sleep(ms)`.
 */
function runner(send, channel) {
  const calls = []
  channel.on('message', ({ call, error, value }) =>
    error ? calls[call].reject(Object.assign(new Error(), error)) : calls[call].resolve(value),
  )
  return (task, ...args) =>
    new Promise((resolve, reject) => send({ call: calls.push({ resolve, reject }) - 1, source: String(task), args }))
}

/**
 * Has a peer call `getOrSet` with a loader of `value`. Resolves, to `{ result }`, once that call is waiting for the load
 * under way: the `get`s end with the call's read, and the pings of `ready` follow the service thread's read and its claim.
 */
export async function joinLoad(peer, name, id, value) {
  const begin = async (engine, name, id, value) => {
    const cache = engine.cache(name)
    globalThis.joined = cache.getOrSet(id, () => value)
    await cache.get(id)
    await cache.get(id)
    await engine.ready().catch(() => {})
    await engine.ready().catch(() => {})
  }
  await peer.run(begin, name, id, value)
  return { result: peer.run(() => globalThis.joined) }
}

/** Another thread of this process. */
export async function openThread(engine) {
  const worker = new Worker(PEER, { workerData: engine.handle })
  defer(() => worker.terminate())
  await once(worker, 'message')
  return { run: runner((message) => worker.postMessage(message), worker), kill: () => worker.terminate() }
}

/** Another process, with an engine of its own. */
export async function openProcess(options) {
  const child = startScript(PEER, { args: [JSON.stringify(options)] })
  defer(() => child.kill())
  await child.message()
  const run = runner((message) => child.send(message), child.process)
  return { run, kill: () => child.kill(), signal: (name) => child.signal(name) }
}
