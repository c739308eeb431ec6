import assert from 'node:assert/strict'
import { hashSlot } from '../../dist/redis/slots.js'
import { startCluster } from '../support/cluster.js'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { startSql } from '../support/sql.js'
import { defer, suite } from '../support/suite.js'
import { copyJournal, PATIENCE, testLookingDead } from './looks-dead.js'
import { range, Scene } from './scene.js'

let tests = 0

function onStore(name, start, sceneOf, counter) {
  const test = suite(`an owner that looks dead, ${name}`, { timeoutMs: 120_000 })
  test.before(async (context) => {
    context.server = await start()
    defer(() => context.server.stop({ crash: true }))
  })
  testLookingDead(test, ({ server }) => sceneOf(server), counter)
  test.run()
}

onStore('on a Cluster', startCluster, (cluster) => {
  const scene = new Scene(cluster)
  scene.options.prefix = `t${++tests}:`
  return scene
})

for (const kind of ['postgres', 'mariadb']) {
  async function sceneOf(database) {
    await database.query('DROP TABLE IF EXISTS posts')
    await database.query('CREATE TABLE posts (id integer PRIMARY KEY, likes bigint)')
    const scene = new Scene(database)
    scene.options = { sql: database.url, journalDir: scene.dir, flushInterval: '1h' }
    return scene
  }
  onStore(kind, () => startSql(kind), sceneOf, { sql: { table: 'posts', column: 'likes', missing: 'insert' } })
}

const test = suite('an owner that looks dead, and sends where its log has no batch', { timeoutMs: 120_000 })
const SLOW = { timeout: '60s' }
/** It lies on a Cluster's first node. */
const ID = range(20).find((id) => hashSlot(`likes:${id}`) < 5000)
const HOLD = `likes.incr(${ID}, 100); await engine.stats(); await meet('counted'); await engine.flush(); await tell('sent')`

test('after a resharding', async () => {
  const cluster = await startCluster({ nodeTimeoutMs: 60_000 })
  defer(() => cluster.stop())
  const scene = new Scene(cluster)
  const owner = scene.start(`await connect(); await likes.get(${ID}); ${HOLD}`, SLOW)
  await owner.message()
  const journalDir = copyJournal(scene)
  // An engine that starts now keeps the first node's markers in another slot than the owner does.
  await cluster.moveSlot(16_383, { to: cluster.primaries[0] })
  await cluster.settled()
  assert.equal((await scene.recover({ journalDir, ...SLOW })).adopted, 1)
  owner.send('go')
  await owner.message()
  assert.equal(await cluster.client.get(`likes:${ID}`), '100')
})

test('for a counter that turns out to be in SQL', async () => {
  const [redis, database] = await Promise.all([startRedis(), startSql('postgres')])
  const proxy = await startProxy(redis)
  defer(() => Promise.all([proxy.stop(), redis.kill(), database.stop({ crash: true })]))
  await database.query(`CREATE TABLE posts (id integer PRIMARY KEY, likes bigint); INSERT INTO posts VALUES (${ID}, 0)`)
  const scene = new Scene(proxy)
  scene.options.sql = database.url
  const likes = scene.open({ redis: redis.url, journalDir: undefined, ...SLOW }).counter('likes', {
    sql: { table: 'posts', column: 'likes' },
  })
  await eventually(async () => (await redis.client.keys('*:definitions')).length > 0, PATIENCE)
  proxy.stall()
  const owner = scene.start(HOLD, SLOW)
  await owner.message()
  const journalDir = copyJournal(scene)
  owner.signal('SIGSTOP')
  proxy.resume()
  assert.equal((await scene.recover({ journalDir, ...SLOW })).adopted, 1)
  owner.signal('SIGCONT')
  owner.send('go')
  await owner.message()
  assert.equal(await likes.get(ID), 100)
})

test.run()
