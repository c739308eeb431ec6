import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { startSource } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { startSentinel } from '../support/sentinel.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('a frozen store')
const TIMEOUT_MS = 1000

const STORES = {
  'a server': () => startRedis(),
  'the primary behind Sentinel': () => startSentinel({ downAfterMs: 60_000 }),
  'one primary of a Cluster': () => startCluster({ primaries: 2, nodeTimeoutMs: 60_000 }),
}

for (const [name, start] of Object.entries(STORES)) {
  test(`an idle engine is not connected while ${name} is frozen`, async () => {
    const store = await start()
    defer(() => store.stop())
    const server = store.primary ?? store.primaries?.[1] ?? store
    const engine = openEngine({ redis: store.target ?? store.url, timeout: TIMEOUT_MS })
    await eventually(() => engine.ready())
    server.freeze()
    // Counted in waits, which a busy machine stretches as it does the engine's own.
    let waitedMs = 0
    for (; (await engine.stats()).connected; waitedMs += TIMEOUT_MS / 10) {
      assert.ok(waitedMs <= TIMEOUT_MS * 1.5, 'still connected')
      await sleep(TIMEOUT_MS / 10)
    }
    server.thaw()
    await eventually(async () => (await engine.stats()).connected)
  })
}

test('a pause of this process is not blamed on Redis, even with a reply outstanding', async () => {
  const redis = await startRedis()
  defer(() => redis.stop())
  const child = startSource(`
    import { createEngine } from 'hotlane'
    const engine = createEngine({ redis: '${redis.url}', timeout: ${TIMEOUT_MS} })
    const errors = []
    engine.on('error', (error) => errors.push(error.message))
    process.on('message', async () => process.send({ connected: (await engine.stats()).connected, errors }))
    while (!(await engine.ready().then(() => true, () => false)));
    errors.length = 0
    process.send('ready')`)
  defer(() => child.kill())
  await child.message()
  const dials = async () => /total_connections_received:\d+/.exec(await redis.client.info('stats'))[0]
  await eventually(async () => /cmd=ping/.test(await redis.client.client('LIST')))
  const before = await dials()
  await redis.client.client('PAUSE', TIMEOUT_MS)
  await sleep(TIMEOUT_MS * 0.4)
  child.signal('SIGSTOP')
  await sleep(TIMEOUT_MS * 1.5)
  child.send('stats')
  child.signal('SIGCONT')
  assert.deepEqual(await child.message(), { connected: true, errors: [] })
  assert.equal(await dials(), before)
})

test.run()
