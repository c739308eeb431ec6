import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { suite } from '../support/suite.js'
import { never, openEngine, stores } from './fleet.js'

const test = suite('hot copies', { timeoutMs: 120_000 })
const SPREAD = { local: false, hotCopies: 2 }
let cluster, engine, other

test.before(async () => {
  const { redis, server } = await stores.Cluster()
  ;[cluster, engine, other] = [server, openEngine({ redis }), openEngine({ redis })]
  await Promise.all([engine.ready(), other.ready()])
})

const onEach = (ask) => Promise.all(cluster.primaries.map(({ client }) => ask(client)))
const copiesOf = async (name) => (await onEach((client) => client.keys(`hl:c1:h:*:${name}:*`))).flat()

/** Makes a key hot however slow the machine is: these reads all count, and share one round trip. */
const burst = (cache, id) => Promise.all(Array.from({ length: 100 }, () => cache.get(id)))

async function heat(cache, name, id) {
  const copied = async () => {
    for (let round = 0; round < 5; round++) await burst(cache, id)
    return (await copiesOf(name)).length === 2
  }
  await eventually(copied, { timeoutMs: 60_000 })
}

test("no primary serves more than 45% of a hot key's reads, and the copies go when it cools", async () => {
  const cache = engine.cache('spread', SPREAD)
  await cache.set('{k}', 'value')
  for (let read = 0; read < 20; read++) await cache.get('{k}')
  assert.deepEqual(await copiesOf('spread'), [])

  await heat(cache, 'spread', '{k}')
  await onEach((client) => client.config('RESETSTAT'))
  // Remaking a copy is no read, and happens more often on a slow machine. Each of its steps has an HMGET and an HSET.
  const readsOf = async (client) => {
    const stats = await client.info('commandstats')
    const callsOf = (command) => Number(new RegExp(`cmdstat_${command}:calls=(\\d+)`).exec(stats)?.[1] ?? 0)
    return callsOf('hmget') - callsOf('hset')
  }
  let burstAt = -Infinity
  for (let read = 0; read < 1000; read++) {
    if (performance.now() - burstAt > 250) {
      burstAt = performance.now()
      await burst(cache, '{k}')
    }
    assert.equal(await cache.getOrSet('{k}', never), 'value')
  }
  const reads = await onEach(readsOf)
  const shares = reads.map((count) => count / (reads[0] + reads[1] + reads[2]))
  console.log(`shares: ${shares.map((share) => share.toFixed(3))}`)
  assert.ok(Math.max(...shares) <= 0.45)
  await eventually(async () => (await copiesOf('spread')).length === 0)
})

test('writes reach every copy, even from a process that makes none', async () => {
  const cache = engine.cache('written', SPREAD)
  const writer = other.cache('written')
  for (const [write, left] of [
    [() => writer.set('k', 'new'), 'new'],
    [() => writer.delete('k'), undefined],
  ]) {
    await cache.set('k', 'old')
    await heat(cache, 'written', 'k')
    await write()
    for (let read = 0; read < 30; read++) assert.equal(await cache.get('k'), left)
  }
  await cache.set('k', 'old', { tags: ['t'] })
  await heat(cache, 'written', 'k')
  await cache.deleteByTag('t')
  for (let read = 0; read < 30; read++) assert.equal(await cache.get('k'), undefined)
})

test('a copy that is being made cannot bring an old value back', async () => {
  const cache = engine.cache('raced', SPREAD)
  let racing = true
  const readers = Array.from({ length: 4 }, async () => {
    while (racing) await other.cache('raced', SPREAD).get('k')
  })
  try {
    for (let value = 0; value < 200; value++) {
      if (value % 10 === 0) await Promise.all([burst(cache, 'k'), burst(other.cache('raced'), 'k')])
      await cache.set('k', value - 0.5)
      await cache.set('k', value)
      for (let read = 0; read < 4; read++) assert.equal(await cache.get('k'), value)
    }
  } finally {
    racing = false
    await Promise.all(readers)
  }
})

test('reads and writes stay right while the slot of a key moves', async () => {
  const cache = engine.cache('moved', SPREAD)
  await cache.set('k', 0)
  await heat(cache, 'moved', 'k')
  const key = 'hl:c1:e:moved:k'
  let value = 0
  const onStep = async () => {
    await cache.set('k', ++value)
    await cache.delete('k')
    await assert.rejects(cache.getOrSet('k', never))
    await cache.getOrSet('k', () => value)
    for (let read = 0; read < 20; read++) assert.equal(await cache.get('k'), value)
  }
  await cluster.moveSlot(await cluster.slotOf(key), { onStep })
  await onStep()
  assert.deepEqual(engine.errors, [])
})

test.run()
