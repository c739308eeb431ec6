import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { pathToFileURL } from 'node:url'
import { writeModule } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { startSentinel } from '../support/sentinel.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const PASSWORD = 'p@ss:/w#rd%'

const test = suite('redis targets')

async function started(starting) {
  const server = await starting
  defer(() => server.stop())
  return server
}

let counters = 0

/** Counts through each target, and finds the count with `client`. */
async function reaches(client, ...targets) {
  for (const redis of targets) {
    const name = `likes${++counters}`
    const engine = openEngine({ redis })
    engine.counter(name).incr('post', 7)
    await engine.ready()
    assert.equal((await engine.stats()).connected, true)
    await engine.close()
    assert.deepEqual([await client.get(`${name}:post`), engine.errors], ['7', []])
  }
}

async function cannotReach(redis, reason) {
  const engine = openEngine({ redis, timeout: 200 })
  await eventually(() => rejects(engine.ready(), 'STORE_UNAVAILABLE', reason))
  return engine
}

test('a URL, host:port and a socket path', async () => {
  const { url, address, socketPath, client } = await started(startRedis({ socket: true }))
  await reaches(client, url, address, socketPath, { url: `unix://${socketPath}` })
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

test('TLS, with a certificate that must be trusted', async () => {
  const { url, address, ca, client } = await started(startRedis({ tls: true }))
  await reaches(client, { url, tls: { ca } }, { url: address, tls: { ca, servername: 'localhost' } })
  await cannotReach(url, /self.signed certificate/)
  await cannotReach({ url, tls: { ca, servername: 'another.test' } }, 'altnames')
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
  await reaches(group.primary.connect({ db: 2 }), { ...group.target, db: 2 })
})

test('a Cluster, from one seed or from a module, and never by mistake', async () => {
  const cluster = await started(startCluster({ password: 'secret' }))
  const [{ host, port, address, url }] = cluster.nodes
  const module = writeModule(`export default () => ({
    cluster: [{ host: '${host}', port: ${port} }],
    options: { redisOptions: { password: 'secret' } },
  })`)
  await reaches(cluster.client, { cluster: [address], password: 'secret' }, { module })
  await cannotReach(url, 'it is a Cluster node')
  await cannotReach({ cluster: [(await started(startRedis())).address] }, 'cluster support disabled')
})

test.run()
