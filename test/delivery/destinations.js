// Every Destination, ready for the contract. `total` reads an id, `block` has its counts handed back until what it
// returns is called, and `evict` takes a partition's markers away. The embedded store has neither of the last two.
import assert from 'node:assert/strict'
import { systemClock as clock } from '../../dist/base/clock.js'
import { CounterKeys } from '../../dist/counter/stores/keys.js'
import { MemoryCounterStore } from '../../dist/counter/stores/memory/store.js'
import { RedisCounterStore } from '../../dist/counter/stores/redis/store.js'
import { SqlCounterStore } from '../../dist/counter/stores/sql/store.js'
import { RedisClient } from '../../dist/redis/client.js'
import { checkTarget } from '../../dist/redis/shared/target.js'
import { Database } from '../../dist/sql/database.js'
import { checkTarget as checkSqlTarget } from '../../dist/sql/shared/target.js'
import { Connection } from '../simulation/network.js'
import { SimulatedClock } from '../simulation/time.js'
import { World } from '../simulation/world.js'
import { startCluster } from '../support/cluster.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { startSql } from '../support/sql.js'
import { defer } from '../support/suite.js'

const context = { clock, prefix: '', timeoutMs: 20_000, report: (error) => console.error(error) }

function describe(destination) {
  defer(() => destination.close())
  const counter = new CounterKeys({ name: 'likes' }, 0, destination.space)
  const total = async (id) => {
    const query = { writer: 'reader', name: 'likes', keys: [counter.total(id, 0)], slots: [counter.slotOf(id, 0)] }
    return Number((await destination.read(destination.partitionOf(counter, 0, id), query)).values[0])
  }
  return { destination, counter, total }
}

async function onRedis(server) {
  defer(() => server.stop())
  const redis = await RedisClient.open(checkTarget('redis', server.target ?? server.url), context)
  defer(() => redis.close())
  await redis.ready()
  const { destination, counter, total } = describe(new RedisCounterStore(context, redis))
  await eventually(() => assert.ok(destination.nodeOf(0)))
  for (const partition of destination.routes.outdated()) destination.routes.renew(partition)
  const block = async (id) => {
    await server.client.set(counter.total(id, 0), 'a lock', 'PX', 600_000)
    return () => server.client.del(counter.total(id, 0))
  }
  const evict = (partition) => server.client.del(destination.space.markers(partition))
  return { destination, counter, total, block, evict }
}

async function onSql(kind) {
  const server = await startSql(kind)
  defer(() => server.stop({ crash: true }))
  await server.query('CREATE TABLE posts (id integer PRIMARY KEY, likes bigint)')
  const database = new Database(checkSqlTarget('sql', server.url), context)
  defer(() => database.close())
  const destination = new SqlCounterStore(context, database)
  const sql = { table: 'posts', column: 'likes', missing: 'insert' }
  await destination.ready([sql])
  const counter = new CounterKeys({ name: 'likes', sql }, 0, destination.space)
  const total = async (id) => Number((await destination.read(counter, [id], 'reader')).values[0])
  const block = async (id) => {
    await server.query(`INSERT INTO posts VALUES (${id}, 0)`)
    const session = await server.connect()
    await session.query(`BEGIN; UPDATE posts SET likes = 0 WHERE id = ${id}`)
    return () => session.query('COMMIT')
  }
  const evict = () => server.query('DELETE FROM hotlane_markers')
  return { destination, counter, total, block, evict }
}

async function simulated() {
  const world = new World(1)
  const { store, scheduler } = world
  store.ledger = { applied() {}, checkOrder() {} }
  const ownClock = new SimulatedClock(world, world.hosts[0])
  const destination = new Connection(world, ownClock)
  ownClock.every(1000, () => {})
  void scheduler.run(() => ownClock.stopped, assert.ifError)
  defer(() => (ownClock.stopped = true))
  await eventually(() => assert.ok(destination.nodeOf(0)?.session))
  const block = (blocked) => {
    store.refuses = (id) => id === blocked
    return () => (store.refuses = () => false)
  }
  return {
    destination,
    counter: {},
    total: (id) => store.totalOf(id),
    block,
    evict: (partition) => store.partitions[partition].evictMarkers(),
  }
}

export const DESTINATIONS = {
  embedded: () => describe(new MemoryCounterStore(context)),
  redis: async () => onRedis(await startRedis()),
  cluster: async () => onRedis(await startCluster()),
  postgres: () => onSql('postgres'),
  mariadb: () => onSql('mariadb'),
  simulated,
}
