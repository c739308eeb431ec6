// What an engine costs before it has counted anything: its start, its memory and its connections.
import assert from 'node:assert/strict'
import { runSource, startSource, writeModule } from '../../test/support/child.js'

const STARTS = 7
const WORKERS = 8

/** The medians of several fresh processes. Each time is from just before the import. */
const start =
  (prepare, call) =>
  async ({ redis }) => {
    const source = `
      const [url, bare, began] = ['${redis.url}', process.memoryUsage.rss(), performance.now()]
      ${prepare}
      const returnMs = performance.now() - began
      ${call}
      const answerMs = performance.now() - began
      await new Promise((resolve) => setTimeout(resolve, 200))
      console.log(JSON.stringify({ returnMs, answerMs, idleMiB: (process.memoryUsage.rss() - bare) / 2 ** 20 }))
      process.exit()`
    const runs = []
    while (runs.length < STARTS) runs.push(JSON.parse((await runSource(source)).stdout))
    const median = (name) => runs.map((run) => run[name]).sort((a, b) => a - b)[STARTS >> 1]
    return Object.fromEntries(Object.keys(runs[0]).map((name) => [name, median(name)]))
  }

const engineOn = (redis) => `const engine = (await import('hotlane')).createEngine({ redis: ${redis} })`

const USES_EACH_FEATURE = `
  import { parentPort } from 'node:worker_threads'
  import { attachEngine } from 'hotlane'
  const engine = attachEngine()
  for (const id of [1, 2]) {
    await engine.counter('likes').incrNow(id)
    await engine.cache('posts').get(id)
    await engine.limiter('api', { limit: 100, per: '1m' }).take(id)
    await engine.locks.run('lock', () => {})
  }
  parentPort.on('message', () => {}).postMessage('used')`

export const cases = {
  'embedded engine': start(engineOn("'memory'"), 'await engine.ready()'),
  'engine on Redis': start(engineOn('url'), 'await engine.ready()'),
  'engine on Redis, with an awaited call': start(engineOn('url'), "await engine.counter('likes').incrNow(1)"),
  ioredis: start("const client = new (await import('ioredis')).Redis(url)", 'await client.ping()'),

  async 'eight workers that use every feature'({ redis }) {
    const count = async () => Number(/connected_clients:(\d+)/.exec(await redis.client.info('clients'))[1])
    const before = await count()
    const child = startSource(`
      import { once } from 'node:events'
      import { Worker } from 'node:worker_threads'
      ${engineOn(`'${redis.url}'`)}
      await engine.ready()
      const file = ${JSON.stringify(writeModule(USES_EACH_FEATURE))}
      await Promise.all(Array.from({ length: ${WORKERS} }, () => once(new Worker(file), 'message')))
      process.send('used')`)
    await child.message()
    const connections = (await count()) - before
    assert.ok(connections > WORKERS)
    await child.kill()
    return { connections }
  },
}
