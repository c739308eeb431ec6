// Moves and failovers on a Cluster that the writer did not see.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { hashSlot } from '../../dist/redis/slots.js'
import { Scene } from '../journal/scene.js'
import { behindProxies } from '../support/cluster-proxies.js'
import { startCluster } from '../support/cluster.js'
import { eventually } from '../support/expect.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('unseen changes of a Cluster', { timeoutMs: 180_000 })
const PATIENT = { timeoutMs: 60_000 }
/** Both lie on the first node. Only `ID` moves. */
const [ID, OTHER] = Array.from({ length: 20 }, (_, id) => id).filter((id) => hashSlot(`likes:${id}`) < 8000)
const SLOT = hashSlot(`likes:${ID}`)

async function start() {
  const cluster = await startCluster({ primaries: 2, replicas: 1, nodeTimeoutMs: 60_000 })
  defer(() => cluster.stop())
  const [[first, second], [replica]] = [cluster.primaries, cluster.replicas]
  const ownerSeenBy = async ({ client }, slot) =>
    (await client.cluster('SLOTS')).find(([from, to]) => from <= slot && slot <= to)[2][1]
  return {
    cluster,
    first,
    replica,
    total: async (node) => Number(await node.client.get(`likes:${ID}`)),
    async cutReplication() {
      await first.client.set(`{likes:${OTHER}}`, '')
      await eventually(async () => (await first.client.wait(1, 100)) === 1, PATIENT)
      await first.client.acl('SETUSER', 'default', '-psync', '-sync')
      await first.client.client('KILL', 'TYPE', 'replica')
    },
    /** Resolves to the node that has the slot afterwards. */
    async moveAndFailOver() {
      await cluster.moveSlot(SLOT, { to: second })
      await eventually(async () => (await ownerSeenBy(replica, SLOT)) === second.port, PATIENT)
      await first.kill()
      await replica.client.cluster('FAILOVER', 'TAKEOVER')
      await eventually(async () => (await ownerSeenBy(second, 8191)) === replica.port, PATIENT)
      return second
    },
  }
}

test('a frozen writer does not repeat a count whose slot left, and came back after a failover', async () => {
  const { cluster, replica, total, cutReplication, moveAndFailOver } = await start()
  const writer = new Scene(cluster).start(
    `await connect(); await likes.incrNow(${OTHER}); await meet('primed')
     likes.incr(${ID}, 100); await engine.flush(); await meet('counted')
     await likes.incrNow(${OTHER}); await engine.flush()
     await tell((await engine.stats()).lostCounts)`,
    { journalDir: undefined, timeout: '60s' },
  )
  await writer.message()
  await cutReplication()
  writer.send('go')
  await writer.message()
  writer.signal('SIGSTOP')
  // A pause of less than five seconds passes for none.
  const paused = sleep(5100)
  await moveAndFailOver()
  await cluster.moveSlot(SLOT, { to: replica })
  await paused
  writer.signal('SIGCONT')
  writer.send('go')
  const lostCounts = await writer.message()
  assert.deepEqual([await total(replica), lostCounts >= 100], [100, true])
})

test('without the right to INFO, a lost reply is not repeated after a move and a failover', async () => {
  const { cluster, first, total, cutReplication, moveAndFailOver } = await start()
  const rules = ['on', '>secret', '~*', '&*', '+@all', '-info']
  for (const { client } of cluster.nodes) await client.acl('SETUSER', 'app', ...rules)
  const { target, proxies } = await behindProxies(cluster, { username: 'app', password: 'secret' })
  const engine = openEngine({ redis: target, timeout: '60s' })
  const likes = engine.counter('likes')
  await likes.incrNow(OTHER)
  await cutReplication()
  proxies[0].stall('replies')
  likes.incr(ID, 100)
  const flushed = engine.flush()
  await eventually(async () => (await total(first)) === 100, PATIENT)
  const owner = await moveAndFailOver()
  proxies[0].dropAll()
  await flushed
  assert.deepEqual([await total(owner), (await engine.stats()).lostCounts >= 100], [100, true])
})

test.run()
