import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { pathToFileURL } from 'node:url'
import { createClient } from '@redis/client'
import { Redis } from 'ioredis'
import { writeModule } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects } from '../support/expect.js'
import { freePort } from '../support/ports.js'
import { startRedis } from '../support/redis.js'
import { startSentinel } from '../support/sentinel.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { cannotReach, reaches, started } from '../support/reach.js'

const PASSWORD = 'p@ss:/w#rd%'

const test = suite('redis targets')

test('a URL, host:port and a socket path', async () => {
  const { url, address, socketPath, client } = await started(startRedis({ socket: true }))
  await reaches(client, url, address, socketPath, { url: `unix://${socketPath}` })
})

test("the options of ioredis and of node-redis, which those clients' own counts join", async () => {
  const { host, port, url, socketPath, client } = await started(startRedis({ password: PASSWORD, socket: true }))
  const login = { username: 'default', password: PASSWORD }
  const forIoredis = {
    host,
    port: String(port),
    ...login,
    db: '2',
    maxRetriesPerRequest: null,
    retryStrategy: () => 50,
  }
  const forNodeRedis = { socket: { host, port, reconnectStrategy: () => 50 }, ...login, database: 2, name: 'shop' }
  const byUrl = { url: `${url}/2` }
  const clients = [
    new Redis(forIoredis),
    await createClient(forNodeRedis).connect(),
    await createClient(byUrl).connect(),
  ]
  defer(() => clients.map((each) => each.disconnect()))
  for (const [index, redis] of [forIoredis, forNodeRedis, byUrl].entries()) {
    await clients[index].incr(`likes:${index}`)
    assert.equal(await openEngine({ redis }).counter('likes').incrNow(index), 2)
  }
  assert.match(await client.client('LIST'), /name=shop[^]*name=shop/)
  await reaches(client, new URL(url), `${url}?family=0`, { url, password: '' }, { path: socketPath, ...login })
  await reaches(client, `localhost:${port},password=${PASSWORD},ssl=False,abortConnect=False`)
})

test('a password, in the URL or beside it', async () => {
  const { url, address, client } = await started(startRedis({ password: PASSWORD }))
  await reaches(client, url, { url: address, password: PASSWORD })
  await cannotReach(address, 'NOAUTH')
  await cannotReach({ url, password: 'another' }, 'WRONGPASS')
})

test('an ACL user without the dangerous commands', async () => {
  const { address, client } = await started(startRedis({ password: 'root' }))
  await client.acl('SETUSER', 'app', 'on', `>${PASSWORD}`, '~*', '&*', '+@all', '-@dangerous')
  const url = `redis://app:${encodeURIComponent(PASSWORD)}@${address}`
  await reaches(client, url, { url: address, username: 'app', password: PASSWORD })
})

test('counts wait for a missing right, and land once it is granted', async () => {
  const { address, client } = await started(startRedis())
  await client.acl('SETUSER', 'app', 'on', '>secret', '~*', '&*', '+@all', '-incrby')
  const engine = openEngine({ redis: `app:secret@${address}`, timeout: 500 })
  engine.counter('likes').incr(1, 3)
  await eventually(() => rejects(engine.flush(), 'STORE_REJECTED', 'NOPERM'))
  await client.acl('SETUSER', 'app', '+incrby')
  await eventually(() => engine.flush())
  assert.deepEqual([await client.get('likes:1'), (await engine.stats()).lostCounts], ['3', 0])
})

test('a database, and never database 0 in place of one that is missing', async () => {
  const redis = await started(startRedis())
  await reaches(redis.connect({ db: 3 }), `${redis.url}/3`, `${redis.url}?db=3`, { url: redis.address, db: 3 })
  const engine = await cannotReach(`${redis.url}/99`, 'DB index is out of range')
  await rejects(engine.counter('likes').incrNow(1), 'STORE_UNAVAILABLE')
  assert.equal(await redis.client.dbsize(), 0)
})

test('a module, which is asked again for each connection', async () => {
  const { host, port, client } = await started(startRedis({ password: 'first' }))
  const token = writeModule('first', 'txt')
  const module = writeModule(`
    import { readFileSync } from 'node:fs'
    export default async () => ({
      options: { host: '${host}', port: ${port}, password: readFileSync(${JSON.stringify(token)}, 'utf8') },
    })`)
  await reaches(client, { module: pathToFileURL(module) })
  const likes = openEngine({ redis: { module } }).counter('likes')
  assert.equal(await likes.incrNow(1), 1)
  writeFileSync(token, 'second')
  await client.config('SET', 'requirepass', 'second')
  await client.client('KILL', 'TYPE', 'normal')
  assert.equal(await likes.incrNow(1), 2)
})

test('counts wait for a module that fails at first', async () => {
  const { host, port, client } = await started(startRedis())
  const module = writeModule(`
    let calls = 0
    export default () => {
      if (++calls < 3) throw new Error('no token yet')
      return { options: { host: '${host}', port: ${port} } }
    }`)
  const engine = openEngine({ redis: { module } })
  engine.counter('likes').incr(1)
  await engine.flush()
  assert.equal(await client.get('likes:1'), '1')
  assert.match(engine.errors[0].message, /no token yet/)
})

test('Sentinel, with a password and a database', async () => {
  const group = await started(startSentinel({ password: 'secret' }))
  await reaches(
    group.primary.connect({ db: 2 }),
    { ...group.target, db: 2 },
    {
      name: group.name,
      sentinelRootNodes: group.sentinels.map(({ host, port }) => ({ host, port })),
      nodeClientOptions: { password: 'secret', database: 2 },
    },
  )
})

test('a Cluster, from one seed or from a module, and never by mistake', async () => {
  const cluster = await started(startCluster({ password: 'secret' }))
  const [{ host, port, address, url }] = cluster.nodes
  const module = writeModule(`export default () => ({
    cluster: [{ host: '${host}', port: ${port} }],
    options: { redisOptions: { password: 'secret' } },
  })`)
  await reaches(cluster.client, { cluster: [address], password: 'secret' }, { module })
  await reaches(cluster.client, { rootNodes: [{ url: `redis://${address}` }], defaults: { password: 'secret' } })
  await cannotReach(url, 'it is a Cluster node')
  await cannotReach({ cluster: [(await started(startRedis())).address] }, 'cluster support disabled')
})

test('a Cluster that announces addresses which natMap translates', async () => {
  const announced = await freePort()
  const cluster = await started(startCluster({ primaries: 1, args: ['--cluster-announce-port', announced] }))
  const [{ host, port, client }] = cluster.nodes
  const map = { [`${host}:${announced}`]: { host, port } }
  await reaches(
    client,
    { cluster: [{ host, port }], natMap: map },
    { rootNodes: [{ socket: { host, port } }], nodeAddressMap: map },
  )
  await cannotReach({ cluster: [{ host, port }] }, `${host}:${announced}`)
})

test.run()
