// Every test runs an engine without a journal, and one with a journal on each core, through the same fault.
import { setTimeout as sleep } from 'node:timers/promises'
import * as assert from 'uvu/assert'
import { startCluster } from '../support/cluster.js'
import { CORES } from '../support/cores.js'
import { eventually, rejects } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { startRedis } from '../support/redis.js'
import { startSentinel } from '../support/sentinel.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { openWatchful } from '../support/watchful.js'
import { skipAhead } from './clock.js'
import { range, Scene } from './scene.js'

const test = suite('failover', { timeoutMs: 150_000 })
const IDS = range(30)

class Writers {
  /** What each has added to every id. */
  counted = 0

  constructor(store, options) {
    defer(() => store.stop())
    const setups = [{}, ...CORES.map((core) => ({ core, journalDir: tempDir() }))]
    const redis = store.target ?? store.url
    this.engines = setups.map((setup, i) =>
      openWatchful({ redis, prefix: `${i}:`, timeout: '30s', ...setup, ...options }),
    )
  }

  each(action) {
    return Promise.all(this.engines.map(action))
  }

  count(by) {
    for (const engine of this.engines) engine.counter('likes').incrMany(IDS, by)
    this.counted += by
  }

  async flush(by = 0) {
    this.count(by)
    await this.each((engine) => engine.flush())
  }

  async underLoad(fault) {
    const load = setInterval(() => this.count(1), 5)
    await fault().finally(() => clearInterval(load))
    await this.each((engine) => engine.ready())
    await this.flush()
  }

  async assertTotals(client, expected = this.counted) {
    const totals = await this.each((_, i) => Promise.all(IDS.map((id) => client.get(`${i}:likes:${id}`))))
    assert.equal(new Set(totals.flat().map(Number)), new Set([expected]))
  }

  /** `lost` lists the size of each loss that every engine must have reported. */
  assertReports({ lost = [], replayed, rebuilt = false }) {
    return this.each(async (engine) => {
      const { lostCounts, flush } = await engine.stats()
      const reports = engine.errors.filter(({ code }) => code === 'COUNTS_LOST')
      if (rebuilt) assert.match(reports.shift().message, /came back empty/)
      assert.equal(
        reports.map(({ message }) => Number(/lacks up to (\d+) /.exec(message)[1])),
        lost,
      )
      assert.is(
        lostCounts,
        lost.reduce((sum, each) => sum + each, 0),
      )
      if (replayed !== undefined) assert.is(flush.replays > 0, replayed)
    })
  }
}

/** Kills a primary that has acknowledged batches which its replica never got. */
async function killAhead(primary, replica, writers) {
  await writers.flush(1)
  await eventually(async () => (await primary.client.wait(1, 100)) === 1)
  replica.freeze()
  await primary.client.client('KILL', 'TYPE', 'replica')
  await writers.flush(1000)
  await primary.kill()
  replica.thaw()
}

test('Sentinel: what a killed primary took with it is sent again', async () => {
  const group = await startSentinel()
  const writers = new Writers(group, { flushInterval: 20 })
  await writers.underLoad(async () => {
    await killAhead(group.primary, group.replica, writers)
    await eventually(async () => (await group.currentPrimary()) === group.replica, { timeoutMs: 60_000 })
  })
  await writers.assertTotals(group.replica.client)
  await writers.assertReports({ replayed: true })
})

test('Sentinel: what a deposed primary went on taking is sent again', async () => {
  const group = await startSentinel()
  const writers = new Writers(group, { flushInterval: 20 })
  await writers.flush(1)
  await writers.underLoad(async () => {
    await group.failover()
    await eventually(async () => (await group.primary.client.role())[0] === 'slave', { timeoutMs: 60_000 })
  })
  await writers.assertTotals(group.replica.client)
  await writers.assertReports({})
})

test('Cluster: a slot moves and a primary is killed, both under load', async () => {
  const cluster = await startCluster({ replicas: 1 })
  let writers = new Writers(cluster, { flushInterval: 50 })
  await writers.flush(1)
  await writers.underLoad(async () => {
    for (const i of range(writers.engines.length)) {
      await cluster.moveSlot(await cluster.slotOf(`${i}:likes:0`), { keysPerStep: 1, onStep: () => sleep(60) })
    }
  })
  await writers.assertTotals(cluster.client)
  await cluster.settled()
  await writers.assertReports({})
  // Writers report a failover that may have undone a move, which test/counter/routes.slow.test.js covers. These start afterwards.
  await writers.each((engine) => engine.close())
  writers = Object.assign(new Writers(cluster, { flushInterval: 50 }), { counted: writers.counted })
  await writers.underLoad(async () => {
    await killAhead(cluster.primaries[0], cluster.replicas[0], writers)
    await cluster.settled()
  })
  await writers.assertTotals(cluster.client)
  await writers.assertReports({ replayed: true })
})

test('Cluster: a killed writer is recovered slot by slot', async () => {
  const cluster = await startCluster()
  defer(() => cluster.stop())
  const scene = new Scene(cluster)
  const count = `likes.incrMany(${JSON.stringify(IDS)}, 2)`
  for (const core of CORES) await scene.crash(`${count}; await engine.flush(); ${count}`, { core })
  await scene.recover()
  const totals = await Promise.all(IDS.map((id) => cluster.client.get(`likes:${id}`)))
  assert.equal(new Set(totals), new Set([String(4 * CORES.length)]))
})

async function startWriters(options) {
  const server = await startRedis()
  const writers = new Writers(server, options)
  await writers.flush(1)
  return { server, writers }
}

test('a restart from an older snapshot is made good, even by writers with nothing new to send', async () => {
  const { server, writers } = await startWriters()
  await server.client.save()
  await writers.flush(10)
  await writers.each(async (engine) => {
    const other = engine.counter('other')
    await other.incrNow('a', 2)
    await other.record({ eventId: 'e', id: 'a' })
    assert.not.ok((await other.tryIncr('a', 5, { max: 4 })).applied)
  })
  await server.restart()
  await eventually(() => writers.assertTotals(server.client))
  await writers.each(async (engine) => {
    assert.is(await engine.counter('other').record({ eventId: 'e', id: 'a' }), 'duplicate')
    assert.is(await engine.counter('other').get('a'), 3)
  })
  await writers.assertReports({ replayed: true })
})

test('a replay leaves out what was refused, and a last batch of events is no loss', async () => {
  const server = await startRedis()
  defer(() => server.kill())
  const engine = openEngine({ redis: server.url, timeout: '30s' })
  const seats = engine.counter('seats')
  await seats.record({ eventId: 'e', id: 'a', by: 10 })
  await server.client.save()
  const sharded = openEngine({ redis: server.url })
  await sharded.counter('seats', { shards: 4 }).incrNow('other')
  await sharded.close()
  await rejects(seats.set('a', 999), 'INVALID_ARGUMENT')
  await rejects(seats.tryIncr('b', 5, { max: 10 }), 'INVALID_ARGUMENT')
  await seats.incrNow('c')
  await server.restart()
  await eventually(async () => assert.equal(await server.client.mget('seats:c', 'seats:a'), ['1', '10']))
  assert.is(await server.client.get('seats:b'), null)
  assert.is((await engine.stats()).lostCounts, 0)
})

test('a restart without data is made good by writers that still have their first batch', async () => {
  const { server, writers } = await startWriters()
  await writers.flush(10)
  await server.restart()
  await writers.flush(100)
  await writers.assertTotals(server.client)
  await writers.assertReports({ replayed: true, rebuilt: true })
})

test('FLUSHALL stays flushed, and is reported', async () => {
  const { server, writers } = await startWriters()
  await writers.flush(10)
  await server.client.flushall()
  await server.client.client('KILL', 'TYPE', 'normal')
  await writers.flush(100)
  await writers.assertTotals(server.client, 100)
  await writers.assertReports({ lost: [11 * IDS.length], replayed: false })
})

test('denied amounts and duplicates are no part of a loss', async () => {
  const { server, writers } = await startWriters()
  await writers.each(async (engine) => {
    const seats = engine.counter('seats')
    for (const by of [Number.MAX_SAFE_INTEGER, 1000, 4]) await seats.tryIncr('a', by, { max: 10 })
    for (const _ of range(2)) await seats.record({ eventId: 'e', id: 'a', by: 3 })
  })
  await server.client.flushall()
  await writers.flush(1)
  // The batches and each thread's awaited writes have a report of their own.
  await writers.each(async (engine) => assert.is((await engine.stats()).lostCounts, IDS.length + 4 + 3))
})

test('a batch that was sent again is kept anew', async () => {
  const server = await startRedis()
  const scene = new Scene(server)
  defer(() => server.kill())
  const disk = scene.useTestDisk()
  const writer = scene.start(`for (;; await engine.flush()) likes.incr(1, await meet('flushed'))`, { timeout: '30s' })
  const flush = (by) => (writer.send(by), writer.message())
  await writer.message()
  await flush(1)
  await server.client.save()
  await flush(10)
  skipAhead(disk, 20_000)
  await server.restart()
  await flush(100)
  skipAhead(disk, 40_000)
  await flush(1000)
  await server.restart()
  await flush(10_000)
  assert.equal(await scene.totals(1), [11_111])
})

test('what a writer no longer keeps is COUNTS_LOST, and what it keeps is restored', async () => {
  const server = await startRedis()
  const scene = new Scene(server)
  defer(() => server.kill())
  const disk = scene.useTestDisk()
  const writers = [{ journalDir: undefined }, ...CORES.map((core) => ({ core }))].map((setup, id) =>
    scene.start(
      `for (let by; (by = await meet('flushed')); await engine.flush()) likes.incr(${id}, by)
       await tell({ lostCounts: (await engine.stats()).lostCounts, errors })`,
      setup,
    ),
  )
  const all = (message) => Promise.all(writers.map((writer) => (writer.send(message), writer.message())))
  await Promise.all(writers.map((writer) => writer.message()))
  await all(1)
  await server.client.save()
  await all(10)
  skipAhead(disk, 31_000)
  await all(100)
  await server.restart()
  await all(1000)
  for (const { lostCounts, errors } of await all(0)) {
    assert.is(lostCounts, 10)
    assert.match(errors.find(({ code }) => code === 'COUNTS_LOST').message, /restart, Redis lacks up to 10 /)
  }
  assert.equal(new Set(await scene.totals(...range(writers.length))), new Set([1101]))
})

test.run()
