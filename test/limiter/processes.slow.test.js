import assert from 'node:assert/strict'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { Worker } from 'node:worker_threads'
import { writeModule } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { allowedOf, PATIENT, startPeer } from './scene.js'

const test = suite('a limit across threads and processes', { timeoutMs: 120_000 })
const HOUR_MS = 3_600_000
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0)

test.before(async (context) => {
  context.server = await startRedis()
  context.redis = context.server.url
  defer(() => context.server.kill())
})
test.before.each(({ server }) => server.client.flushall())

test('four processes, with clocks hours apart, get exactly five of five, and exactly a large limit', async ({
  redis,
}) => {
  const clock = new URL('../chaos/counters/clock.js', import.meta.url).href
  const module = writeModule(
    `import '${clock}'\nexport default () => ({ options: ${JSON.stringify({ host: '127.0.0.1', port: Number(new URL(redis).port) })} })`,
  )
  const skews = [0, HOUR_MS, -HOUR_MS, 0]
  const peers = await Promise.all(
    skews.map((skewMs) => startPeer({ redis: { module } }, { limit: 50_000, per: '30m' }, { CHAOS_SKEW_MS: skewMs })),
  )
  const decisions = []
  for (let turn = 0; turn < 12; turn++) decisions.push(await peers[turn % 4].call('take', 'login', { limit: 5 }))
  assert.deepEqual(
    decisions.map(({ allowed }) => allowed),
    decisions.map((_, turn) => turn < 5),
  )
  assert.equal(allowedOf(decisions), 5)
  for (const [turn, { resetAt }] of decisions.entries()) {
    assert.ok(
      Math.abs(resetAt - skews[turn % 4] - decisions[0].resetAt) < 60_000,
      "resetAt is by the process's own clock",
    )
  }

  let admitted = 0
  await eventually(
    async () => (admitted += sum(await Promise.all(peers.map((peer) => peer.call('drain', 'hot'))))) >= 50_000,
    { timeoutMs: 60_000 },
  )
  assert.equal(admitted + sum(await Promise.all(peers.map((peer) => peer.call('drain', 'hot')))), 50_000)
})

for (const ending of ['idle', 'close', 'exit', 'kill']) {
  test(`after a process has leased, ${ending} ${ending === 'kill' ? 'loses only its lease' : 'loses nothing'}`, async ({
    redis,
  }) => {
    const rule = { limit: 16_000, per: '1h' }
    const peer = await startPeer({ redis }, rule)
    peer.send(['leaseAndEnd', 'a', ending])
    const unused = rule.limit - Number((await peer.output(/used (\d+)\n/))[1])
    if (ending !== 'idle') await peer.exited
    const limiter = openEngine({ redis, ...PATIENT }).limiter('shared', { ...rule, lease: false })
    const lost = async () => unused - (await limiter.get('a')).remaining
    if (ending === 'idle') await eventually(async () => (await lost()) === 0)
    else if (ending === 'kill') assert.ok((await lost()) >= 0 && (await lost()) <= rule.limit / 16)
    else assert.equal(await lost(), 0)
  })
}

test('a process that is stopped across the end of a window cannot spend its lease', async ({ redis, server }) => {
  const peer = await startPeer({ redis }, { limit: 1e9, per: 500 })
  const answer = peer.call('leaseAndStop', 'a')
  const resetAt = Number((await peer.output(/stopping until (\d+)\n/))[1])
  await eventually(() => Date.now() > resetAt && / T /.test(readFileSync(`/proc/${peer.pid}/stat`, 'utf8')))
  // Or the service thread might wake first, and hear from Redis that the lease is void.
  server.freeze()
  defer(() => server.thaw())
  peer.signal('SIGCONT')
  const { after } = await answer
  // It may have got a lease of the next window just before it stopped.
  assert.ok(after === undefined || after.resetAt > resetAt, JSON.stringify(after))
})

test('threads that race for the same leases admit exactly the limit, by a definition that they inherit', async () => {
  const engine = openEngine()
  engine.limiter('api', { limit: 300_000, per: '1h' })
  const source = writeModule(`
    import { parentPort, workerData } from 'node:worker_threads'
    import { attachEngine } from 'hotlane'
    const limiter = attachEngine(workerData).limiter('api')
    const admitted = [0, 0]
    for (let cost = 3; cost > 0; cost--) {
      for (let id = 0, denied = 0; denied < 2; id ^= 1) {
        const { allowed } = limiter.takeLocal(id, { cost }) ?? (await limiter.take(id, { cost }))
        denied = allowed ? 0 : denied + 1
        if (allowed) admitted[id] += cost
      }
    }
    parentPort.postMessage(admitted)`)
  const workers = Array.from({ length: 3 }, () => new Worker(source, { workerData: engine.handle }))
  const counts = (await Promise.all(workers.map((worker) => once(worker, 'message')))).map(([admitted]) => admitted)
  assert.deepEqual(
    [0, 1].map((id) => sum(counts.map((admitted) => admitted[id]))),
    [300_000, 300_000],
  )
  assert.ok((await engine.stats()).limiters.local > 100_000)
})

test.run()
