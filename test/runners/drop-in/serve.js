// What the processes of the rate-limit hosts have in common.
import { Redis } from 'ioredis'
import { createEngine } from '../../../dist/index.js'

/**
 * `listen(store, { engine, redis, deadline })` starts the host with that store, and resolves to its address.
 * `settle` resolves once the host has finished with its requests.
 */
export async function serve(listen, settle = async () => {}) {
  const [url, startedAt] = process.argv.slice(2)
  // With so long a timeout, a busy machine cannot pass for an outage.
  const engine = createEngine({ redis: url, timeout: '10m' })
  await engine.ready()
  const given = { engine, redis: new Redis(url), deadline: Number(startedAt) + 3_600_000 }
  process.on('message', () => void settle().then(() => process.send('settled')))
  process.send({ hotlane: await listen('hotlane', given), usual: await listen('usual', given) })
}
