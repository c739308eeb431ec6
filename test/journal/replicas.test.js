// The end of a process while a real replica lags. The replica follows its primary through a proxy that can stall.
import assert from 'node:assert/strict'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'
import { Scene } from './scene.js'

const test = suite('an end while replicas lag', { timeoutMs: 120_000 })
const PATIENCE = { timeoutMs: 60_000 }
const SLOW = { timeout: '60s', shutdown: { timeout: '60s' } }
const THOUSAND = [{ kind: 'counter', name: 'likes', id: 'a', amount: 1000 }]

const lossesOf = ({ errors }) => errors.filter(({ code }) => code === 'COUNTS_LOST')

async function started(starting) {
  const thing = await starting
  defer(() => (thing.kill ?? thing.stop).call(thing))
  return thing
}

/** Engines dial an address that leads to the primary, and after `failOver` to the replica. */
async function startPair() {
  const [primary, replica] = await Promise.all([started(startRedis()), started(startRedis())])
  const link = await started(startProxy(primary))
  const behind = { ...primary }
  const address = await started(startProxy(behind))
  await replica.client.replicaof(link.host, link.port)
  const caughtUp = () =>
    eventually(async () => (await primary.client.incr('beat')) && (await primary.client.wait(1, 100)) === 1, PATIENCE)
  await caughtUp()
  const scene = new Scene(replica)
  Object.assign(scene.options, { redis: address.url, ...SLOW })
  async function failOver() {
    await link.stop()
    await primary.kill()
    await replica.client.replicaof('NO', 'ONE')
    behind.port = replica.port
  }
  return { scene, primary, link, caughtUp, failOver }
}

async function countThousand(scene, options) {
  const engine = scene.open(options)
  engine.counter('likes').incr('a', 1000)
  await engine.flush()
  return engine
}

test('close tells of the counts once, and the journal restores them after a failover', async () => {
  const { scene, link, failOver } = await startPair()
  link.stall()
  const engines = [await countThousand(scene), await countThousand(scene, { journalDir: undefined, prefix: 'other:' })]
  await Promise.all(engines.map((engine) => engine.close()))
  for (const { errors } of engines) {
    assert.deepEqual(
      errors.map(({ code, counts }) => [code, counts]),
      [['COUNTS_LOST', THOUSAND]],
    )
  }
  await failOver()
  assert.deepEqual(await scene.totals('a'), [0])
  assert.deepEqual(await scene.recover(), { adopted: 1, lostCounts: 0, errors: [] })
  assert.deepEqual([await scene.totals('a'), scene.journals()], [[1000], []])
})

test('so do an exit and a signal, on stderr', async () => {
  const { scene, link, caughtUp, failOver } = await startPair()
  // A replica that has no markers at all cannot prove that it lacks the second writer's batch for the same key.
  await scene.open({ journalDir: undefined }).counter('likes').incrNow('other')
  await caughtUp()
  link.stall()
  // They would adopt each other's journals, and so make the test longer.
  const writers = ['process.exit()', `process.kill(process.pid, 'SIGTERM'); await hear()`].map((end, i) =>
    scene.start(`likes.incr('a', 1000); ${end}`, { journalDir: `${scene.dir}${i}` }),
  )
  for (const { exited } of writers) assert.match((await exited).stderr, /^hotlane: COUNTS_LOST: .*replicas.*\n$/)
  await failOver()
  for (const i of [0, 1]) await scene.recover({ journalDir: `${scene.dir}${i}` })
  assert.deepEqual(await scene.totals('a'), [2000])
})

test('an adopter keeps a journal until the replicas have it, and sends it again after a failover', async () => {
  const { scene, primary, link, failOver } = await startPair()
  await scene.crash(`likes.incr('a', 1000)`)
  link.stall()
  const adopter = scene.open()
  await adopter.flush()
  assert.deepEqual([await primary.client.get('likes:a'), scene.journals().length], ['1000', 2])
  await failOver()
  await eventually(() => scene.journals().length === 1, PATIENCE)
  assert.deepEqual([await scene.totals('a'), lossesOf(adopter)], [[1000], []])
})

test('a journal that was kept for no failover counts nothing twice', async () => {
  const { scene, link, caughtUp } = await startPair()
  link.stall()
  await (await countThousand(scene)).close()
  link.resume()
  const adopter = scene.open()
  await eventually(async () => (await adopter.stats()).journal.adopted === 1, PATIENCE)
  await caughtUp()
  assert.deepEqual([await scene.totals('a'), adopter.errors], [[1000], []])
})

test('a primary that dies just before the close is no better than one whose replicas lag', async () => {
  const { scene, primary, link, failOver } = await startPair()
  link.stall()
  const engine = await countThousand(scene)
  await primary.kill()
  await engine.close()
  assert.equal(lossesOf(engine).length, 1)
  await failOver()
  await scene.recover()
  assert.deepEqual(await scene.totals('a'), [1000])
})

test('there is nothing to say where replicas keep up, where WAIT is refused, and where there are none', async () => {
  const { scene, primary, link } = await startPair()
  const waits = async () => Number(/cmdstat_wait:calls=(\d+)/.exec(await primary.client.info('commandstats'))[1])
  async function assertQuiet(options) {
    const engine = await countThousand(scene, { ...options, journalDir: (scene.dir += '+') })
    await engine.close()
    assert.deepEqual([engine.errors, scene.journals()], [[], []])
  }
  // A replica that is starved of CPU for a second does lag.
  await eventually(() => assertQuiet(), PATIENCE)

  link.stall()
  await primary.client.acl('SETUSER', 'hasty', 'on', '>secret', '~*', '&*', '+@all', '-wait')
  await assertQuiet({ redis: `redis://hasty:secret@${primary.address}` })

  await link.stop()
  await eventually(async () => /connected_slaves:0/.test(await primary.client.info('replication')), PATIENCE)
  const before = await waits()
  await assertQuiet()
  assert.equal(await waits(), before)
})

test.run()
