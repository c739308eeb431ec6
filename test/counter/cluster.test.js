import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { eventually } from '../support/expect.js'
import { startCluster } from '../support/cluster.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const IDS = Array.from({ length: 12 }, (_, id) => id)

const test = suite('counters on a Cluster', { timeoutMs: 90_000 })

test.before(async (context) => {
  // A frozen node must not be declared failed, or the tests after it would wait for its return.
  const cluster = (context.cluster = await startCluster({ nodeTimeoutMs: 60_000 }))
  defer(() => cluster.stop())
})

test("one id's writes spread evenly over its shards, and those over the nodes", async ({ cluster }) => {
  const engine = openEngine({ redis: cluster.target, prefix: 'app:' })
  const likes = engine.counter('spread', { shards: 6 })
  await Promise.all(Array.from({ length: 60 }, () => likes.incrNow('post')))
  for (let i = 0; i < 60; i++) {
    likes.incr('post')
    await engine.flush()
  }
  for (const { client } of cluster.primaries) {
    const keys = await client.keys('app:*spread:*post')
    assert.deepEqual(await Promise.all(keys.map((key) => client.get(key))), ['20', '20'])
  }
})

test('totals, history and boards are exact while their slots move and scripts are flushed', async ({ cluster }) => {
  const engines = [1, 2].map(() =>
    openEngine({ redis: cluster.target, prefix: 'moving:', flushInterval: 5, timeout: '30s' }),
  )
  const options = { shards: 2, rollup: true, leaderboard: { windows: ['day'] } }
  const counters = engines.map((engine) => engine.counter('likes', options))
  const expected = IDS.map(() => 0)
  let moving = true
  const load = async (likes, writer) => {
    for (let i = 0; moving; i++) {
      const id = i % IDS.length
      likes.incrMany(IDS)
      for (const each of IDS) expected[each]++
      const [, outcome] = await Promise.all([likes.incrNow(id), likes.record({ id, eventId: `${writer} ${i}` })])
      expected[id] += 2
      assert.equal(outcome, 'counted')
    }
  }
  const move = async () => {
    await eventually(() => expected[0] > 10)
    const keys = (await Promise.all(cluster.primaries.map(({ client }) => client.keys('moving:*')))).flat()
    const chosen = keys.filter((key) => /:board:likes:all|^moving:likes:[0-2]$|:shard:likes:1:[34]$/.test(key))
    assert.ok(chosen.length >= 4)
    for (const key of chosen) {
      await cluster.moveSlot(await cluster.slotOf(key), { keysPerStep: 2, onStep: () => sleep(15) })
      for (const { client } of cluster.primaries) await client.script('FLUSH')
      const before = expected[0]
      await eventually(() => expected[0] > before + 2, { timeoutMs: 30_000 })
    }
  }
  await Promise.all([move().finally(() => (moving = false)), ...counters.map(load)])
  await Promise.all(engines.map((engine) => engine.flush()))

  const [likes] = counters
  assert.deepEqual(await likes.getMany(IDS), expected)
  const today = Math.floor(Date.now() / 86_400_000) * 86_400_000
  assert.deepEqual(
    await Promise.all(IDS.map((id) => likes.sum(id, { from: today - 86_400_000, to: today + 86_400_000 }))),
    expected,
  )
  const ranked = (await likes.top(100)).sort((a, b) => a.id - b.id)
  assert.deepEqual(
    ranked.map(({ count }) => count),
    expected,
  )
  const stats = await Promise.all(engines.map((engine) => engine.stats()))
  assert.ok(
    stats.some(({ flush }) => flush.retries > 0),
    'some batch met a slot in mid-move',
  )
  assert.deepEqual(
    engines.flatMap(({ errors }) => errors),
    [],
  )
  await cluster.settled()
})

const FAULTS = {
  stalled: [(node) => node.freeze(), (node) => node.thaw()],
  dead: [(node) => node.client.save().then(() => node.kill()), (node) => node.start()],
}

for (const [name, [strike, mend]] of Object.entries(FAULTS)) {
  test(`a ${name} node delays only its own keys`, async ({ cluster }) => {
    const engine = openEngine({ redis: cluster.target, flushInterval: 10, timeout: '1h' })
    const likes = engine.counter(name)
    const owners = await Promise.all(IDS.map((id) => cluster.ownerOf(`${name}:${id}`)))
    const victim = owners[0]
    const spared = IDS.filter((id) => owners[id] !== victim)
    likes.incrMany(IDS)
    await engine.flush()

    await strike(victim)
    // Enough to use up a bound on keys in flight, if the nodes shared one.
    likes.incrMany(Array.from({ length: 1500 }, (_, id) => `crowd ${id}`))
    let flushed = false
    const flush = engine.flush().then(() => (flushed = true))
    await engine.stats()
    likes.incrMany(IDS)
    for (const id of spared) {
      await eventually(async () => (await owners[id].client.get(`${name}:${id}`)) === '2')
      assert.equal(await likes.incrNow(id), 3)
    }
    assert.equal(flushed, false)

    await mend(victim)
    await flush
    assert.deepEqual(
      await likes.getMany(IDS),
      IDS.map((id) => (spared.includes(id) ? 3 : 2)),
    )
  })
}

test.run()
