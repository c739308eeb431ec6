// `settled` with each kind of writer that could make it say yes too early, or never.
import assert from 'node:assert/strict'
import { cpSync, readdirSync } from 'node:fs'
import { hostname } from 'node:os'
import { join } from 'node:path'
import { startCluster } from '../support/cluster.js'
import { eventually } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { startProxy } from '../support/proxy.js'
import { started } from '../support/reach.js'
import { startRedis } from '../support/redis.js'
import { startSentinel } from '../support/sentinel.js'
import { startPgBouncer, startSql } from '../support/sql.js'
import { PATIENCE, sideBySide, soon, YES } from './fleet.js'

const DAY_MS = 86_400_000
const SQL = ['postgres', 'mariadb']
const BOTH = ['redis', 'postgres']
const ALL = ['redis', 'cluster', ...SQL]

let stores
const scenario = sideBySide('settled', async () => {
  const starting = [startRedis(), startCluster({ nodeTimeoutMs: 60_000 }), ...SQL.map((kind) => startSql(kind))]
  const [redis, cluster, postgres, mariadb] = await Promise.all(starting.map(started))
  return (stores = { redis, cluster, postgres, mariadb })
})

scenario(ALL, 'a writer is waited for while it holds counts, and not once it is idle', async (fleet) => {
  const writer = await fleet.writer()
  writer.likes.incr(1, 5)
  const before = soon()
  await fleet.assertWaitsThroughBeat(before, writer)
  await writer.flush()
  await fleet.assertSettles(before, 5)
  assert.deepEqual([writer.errors, fleet.biller.errors], [[], []])
})

scenario(['redis'], 'counts that keep coming do not put off a yes', async (fleet) => {
  const writer = await fleet.writer({ flushInterval: '100ms' })
  writer.likes.incr(1, 5)
  const timer = setInterval(() => writer.likes.incr(2), 10)
  await fleet.assertSettles(soon(), 5).finally(() => clearInterval(timer))
})

scenario(BOTH, 'a frozen writer is waited for, with its first count still in shared memory', async (fleet) => {
  const writer = await fleet.process({ flushInterval: '100ms' })
  writer.send(`likes.incr(1, 5); process.send('counted'); process.kill(process.pid, 'SIGSTOP')`)
  await writer.message((message) => message === 'counted')
  writer.signal('SIGSTOP')
  const before = soon()
  const [{ host, pid }] = await fleet.assertWaits(before, writer)
  assert.deepEqual([host, pid], [hostname(), writer.pid])
  const thawing = setInterval(() => writer.signal('SIGCONT'), 100)
  await fleet.assertSettles(before, 5).finally(() => clearInterval(thawing))
})

scenario(BOTH, 'a writer that is cut off is waited for, with its journaled events', async (fleet) => {
  const [proxy, target] = await fleet.proxy()
  const writer = await fleet.writer({ ...target, journalDir: tempDir(), flushInterval: '100ms' })
  await proxy.stop()
  writer.likes.incr(1, 5)
  await eventually(async () => !(await writer.stats()).connected, PATIENCE)
  assert.equal(await writer.likes.record({ eventId: 'e', id: 1, by: 10 }, { allowJournal: true }), 'journaled')
  const before = soon()
  await fleet.assertWaits(before, writer)
  await proxy.start()
  await fleet.assertSettles(before, 15)
})

scenario(SQL, 'a writer behind a locked row is waited for, also by itself', async (fleet) => {
  const writer = await fleet.writer({ flushInterval: '100ms' })
  const session = await fleet.own(fleet.server.connect())
  await session.query(`BEGIN; SELECT * FROM ${fleet.table} WHERE id = 1 FOR UPDATE`)
  writer.likes.incrMany([1, 2], 5)
  const before = soon()
  await fleet.assertWaitsThroughBeat(before, writer)
  const { settled, waitingFor } = await writer.settled({ before, wait: '50ms' })
  assert.deepEqual([settled, waitingFor.map((each) => each.writer)], [false, [writer.writer]])
  await session.query('ROLLBACK')
  await fleet.assertSettles(before, 5)
})

scenario(ALL, 'a writer that was killed with a journal is waited for until that is adopted', async (fleet) => {
  const journalDir = tempDir()
  const writer = await fleet.process({ journalDir })
  await writer.ask('likes.incr(1, 5); await engine.stats()')
  await writer.kill()
  const before = soon()
  await fleet.assertWaits(before, writer)
  fleet.open({ journalDir })
  await fleet.assertSettles(before, 5)
})

scenario(BOTH, 'a writer that was killed without a journal is waited for whenever it is not ignored', async (fleet) => {
  const earlier = Date.now() - 60_000
  const writer = await fleet.process()
  await writer.ask('likes.incr(1, 5)')
  await writer.kill()
  const before = soon()
  await fleet.assertWaits(before, writer)
  await fleet.assertSettles(before, 0, [writer.writer])
  await fleet.assertWaits(before, writer)
  await fleet.assertSettles(earlier, 0)
  assert.deepEqual(await fleet.open({ prefix: `${fleet.prefix}other:` }).settled({ before }), YES)
})

scenario(ALL, 'a writer that has closed is not waited for', async (fleet) => {
  const writer = await fleet.writer()
  writer.likes.incr(1, 5)
  await writer.close()
  await fleet.assertSettles(soon(), 5)
})

scenario(BOTH, 'nor is one that has ended by a signal', async (fleet) => {
  const writer = await fleet.process({ journalDir: tempDir() })
  await writer.ask('likes.incr(1, 5)')
  await writer.kill('SIGTERM')
  await fleet.assertSettles(soon(), 5)
})

scenario(['redis'], 'one that closes while it is cut off is, until its journal is adopted', async (fleet) => {
  const [[proxy, target], journalDir] = [await fleet.proxy(), tempDir()]
  const writer = await fleet.writer({ ...target, journalDir })
  await proxy.stop()
  await eventually(async () => !(await writer.stats()).connected, PATIENCE)
  await writer.close()
  const before = soon()
  await fleet.assertWaits(before, writer)
  await proxy.start()
  fleet.open({ ...target, journalDir })
  await fleet.assertSettles(before, 0)
})

scenario(BOTH, 'a writer that was taken for dead and fenced is waited for again, under its new name', async (fleet) => {
  const [journalDir, elsewhere] = [tempDir(), tempDir()]
  const writer = await fleet.writer({ journalDir })
  writer.likes.incr(1, 5)
  await writer.stats()
  const name = readdirSync(journalDir).find((each) => !each.endsWith('.sock'))
  cpSync(join(journalDir, name), join(elsewhere, name), { recursive: true, filter: (path) => !path.endsWith('arena') })
  await fleet.open({ journalDir: elsewhere }).flush()
  // It has yet to meet the fence, and so puts back the entry that the adopter has deleted.
  const isBack = async () =>
    (await fleet.biller.settled({ before: soon(), wait: 0 })).waitingFor.some((each) => each.writer === writer.writer)
  await eventually(isBack, PATIENCE)
  await writer.flush()
  writer.likes.incr(1, 10)
  const before = soon()
  const renamed = await eventually(async () => {
    const { waitingFor } = await fleet.biller.settled({ before, wait: 0 })
    return waitingFor.find((each) => ![writer.writer, fleet.biller.handle.id].includes(each.writer)) ?? false
  }, PATIENCE)
  assert.equal(renamed.pid, process.pid)
  await writer.flush()
  await fleet.assertSettles(before, 15)
})

scenario(['redis'], 'counts that are parked for want of a definition are waited for', async (fleet) => {
  // The definition needs a database, and the writer has none.
  const definer = fleet.open({ sql: stores.postgres.url })
  definer.counter('rows', { sql: { table: 'posts', column: 'likes' } })
  await eventually(async () => (await fleet.server.client.keys(`${fleet.prefix}*:definitions`)).length > 0, PATIENCE)
  await definer.close()
  const writer = await fleet.writer({ flushInterval: '100ms', timeout: '1s' })
  writer.counter('rows').incr(1)
  await fleet.assertWaitsThroughBeat(soon(), writer)
})

scenario(BOTH, 'a clock that is ahead vouches for no future, and one that is behind for no present', async (fleet) => {
  const [ahead, behind] = await Promise.all([DAY_MS, -DAY_MS].map((skewMs) => fleet.process({ skewMs })))
  const before = soon()
  await fleet.assertWaitsThroughBeat(before, behind)
  await fleet.assertWaits(before + DAY_MS / 2, ahead, behind, { writer: fleet.biller.handle.id })
  await fleet.assertSettles(before - DAY_MS, 0)
})

scenario(SQL, 'an amount that is set aside keeps it from a yes', async (fleet) => {
  const writer = await fleet.writer()
  writer.likes.incr(3, 5)
  await writer.close()
  const before = Date.now() - 60_000
  assert.deepEqual(await fleet.biller.settled({ before, wait: 0 }), { settled: false, waitingFor: [], refused: 1 })
  await fleet.biller.refused.discard()
  await fleet.assertSettles(before, 0)
})

/** A primary, and a replica that follows it through a proxy. */
async function startPair(fleet) {
  const [primary, replica] = await Promise.all([fleet.own(startRedis()), fleet.own(startRedis())])
  const link = await fleet.own(startProxy(primary))
  await replica.client.replicaof(link.host, link.port)
  await eventually(
    async () => (await primary.client.incr('beat')) && (await primary.client.wait(1, 100)) === 1,
    PATIENCE,
  )
  fleet.use(primary)
  return link
}

scenario(
  ['replica'],
  'a writer is waited for until the replicas have its counts, even after its close',
  async (fleet) => {
    const [link, journalDir] = [await startPair(fleet), tempDir()]
    const writer = await fleet.writer({ journalDir })
    link.stall()
    writer.likes.incr(1, 5)
    await writer.flush()
    const before = soon()
    await fleet.assertWaitsThroughBeat(before, writer)
    assert.equal((await writer.settled({ before, wait: 0 })).settled, false)
    await writer.close()
    await fleet.assertWaits(before, writer)
    link.resume()
    fleet.open({ journalDir })
    await fleet.assertSettles(before, 5)
  },
)

scenario(['sentinel'], 'a writer is waited for across a failover', async (fleet) => {
  const group = await fleet.own(startSentinel())
  fleet.use(group)
  const writer = await fleet.writer()
  await eventually(async () => (await group.replica.client.keys('*:watermarks')).length > 0, PATIENCE)
  writer.likes.incr(1, 5)
  const before = soon()
  fleet.server = await group.failover({ kill: true })
  await fleet.assertWaits(before, writer)
  await eventually(() => writer.flush(), PATIENCE)
  await fleet.assertSettles(before, 5)
})

scenario(['replica'], 'awaited writes are waited for until the replicas have them', async (fleet) => {
  const link = await startPair(fleet)
  const writer = await fleet.writer()
  link.stall()
  await writer.likes.record({ eventId: 'e', id: 1, by: 5 })
  const before = soon()
  await fleet.assertWaitsThroughBeat(before, writer)
  link.resume()
  await fleet.assertSettles(before, 5)
})

scenario(SQL, 'awaited writes do not keep a watermark from moving, or an entry from ending', async (fleet) => {
  const writer = await fleet.writer()
  await writer.likes.incrNow(1, 5)
  await fleet.assertSettles(soon(), 5)
  await writer.close()
  await fleet.assertSettles(soon(), 5)
})

scenario(
  ['restart'],
  'a rollback takes the watermark with the counts, and a replay brings both back',
  async (fleet) => {
    fleet.use(await fleet.own(startRedis()))
    const [proxy, target] = await fleet.proxy()
    const writer = await fleet.writer(target)
    await fleet.server.client.save()
    writer.likes.incr(1, 5)
    await writer.flush()
    const before = soon()
    await fleet.assertSettles(before, 5)
    await proxy.stop()
    await fleet.server.restart()
    await fleet.assertWaits(before, writer)
    await proxy.start()
    await fleet.assertSettles(before, 5)
  },
)

scenario(['pooler'], 'a watermark does not outrun counts that a failover has taken unnoticed', async (fleet) => {
  fleet.use(await fleet.own(startSql('postgres')))
  await fleet.createTable()
  const bouncer = await fleet.own(startPgBouncer(fleet.server))
  const writer = await fleet.writer({ sql: bouncer.url })
  const promote = await fleet.server.replicate()
  writer.likes.incr(1, 5)
  await eventually(() => writer.flush(), PATIENCE)
  await promote()
  await fleet.assertSettles(soon(), 5)
})

scenario(['full'], 'a writer enters on a full Redis, where its counts wait', async (fleet) => {
  fleet.use(await fleet.own(startRedis({ args: ['--maxmemory', '1'] })))
  const writer = await fleet.writer({ flushInterval: '100ms' })
  writer.likes.incr(1, 5)
  const before = soon()
  await fleet.assertWaits(before, writer)
  await fleet.server.client.config('SET', 'maxmemory', '0')
  await fleet.assertSettles(before, 5)
})

scenario.run()
