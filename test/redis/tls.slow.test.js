import assert from 'node:assert/strict'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import tls from 'node:tls'
import { hotlane } from '../cli/hotlane.js'
import { writeModule } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { selfSign, startRedis } from '../support/redis.js'
import { startSentinel } from '../support/sentinel.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { cannotReach, reaches, started } from '../support/reach.js'

const test = suite('TLS')
/** As a managed service's certificate, it lists no IP address. */
const byName = selfSign('DNS:localhost')
const ca = readFileSync(byName.cert, 'utf8')
const moduleOf = (result) => ({ module: writeModule(`export default () => (${JSON.stringify(result)})`) })

test('a certificate must be trusted and for the host, unless rejectUnauthorized is false', async () => {
  const { url, address, port, client } = await started(startRedis({ tls: byName }))
  const named = `rediss://localhost:${port}`
  await reaches(client, { url: named, tls: { ca } }, { url: address, tls: { ca, servername: 'localhost' } })
  await reaches(client, { url: `valkeys://localhost:${port}`, tls: { ca: [Buffer.from(ca)] } })
  await reaches(client, { url, tls: { rejectUnauthorized: false } }, { url, socket: { rejectUnauthorized: false } })
  await cannotReach(named, /self.signed certificate/)
  await cannotReach({ url, tls: { ca } }, 'altnames')
  await cannotReach({ url: named, tls: { ca, servername: 'another.test' } }, 'altnames')
})

test('a client certificate', async () => {
  const { port } = await started(startRedis({ tls: byName, args: ['--tls-auth-clients', 'yes'] }))
  const socket = { host: 'localhost', port, tls: true, ca }
  const proof = { cert: readFileSync(byName.cert), key: readFileSync(byName.key) }
  const likes = openEngine({ redis: { socket: { ...socket, ...proof } } }).counter('likes')
  assert.equal(await likes.incrNow(1), 1)
  await cannotReach({ socket }, `localhost:${port}`)
})

test('every form sends the server name, by which a managed service routes', async () => {
  const redis = await started(startRedis())
  const router = tls.createServer({ cert: ca, key: readFileSync(byName.key) }, (socket) => {
    socket.on('error', () => {})
    if (socket.servername !== 'localhost') return void socket.destroy()
    socket.pipe(connect(redis.port, redis.host).on('error', () => {})).pipe(socket)
  })
  await once(router.listen(0, redis.host), 'listening')
  defer(() => router.close())
  const options = { host: 'localhost', port: router.address().port, tls: { ca } }
  await reaches(redis.client, options, moduleOf({ options }), {
    url: `localhost:${options.port},ssl=True`,
    tls: { ca },
  })
})

test("a Cluster that announces IP addresses is checked against its seed's name", async () => {
  const cluster = await started(startCluster({ primaries: 2, tls: byName }))
  const [{ port, address }] = cluster.nodes
  const seeds = [{ host: 'localhost', port }]
  const ids = Array.from({ length: 20 }, (_, id) => id)
  const targets = [
    { cluster: [`rediss://localhost:${port}`], tls: { ca } },
    moduleOf({ cluster: seeds, options: { redisOptions: { tls: { ca } } } }),
  ]
  for (const [index, redis] of targets.entries()) {
    const engine = openEngine({ redis })
    engine.counter('likes').incrMany(ids)
    await engine.flush()
    for (const id of ids)
      assert.equal(await (await cluster.ownerOf(`likes:${id}`)).client.get(`likes:${id}`), `${index + 1}`)
    assert.deepEqual(engine.errors, [])
  }
  await cannotReach({ cluster: [address], tls: { ca } }, 'altnames')
  const { stdout } = await hotlane(['doctor', '--json', '--redis', `rediss://localhost:${port}`, '--ca', byName.cert])
  assert.deepEqual(
    JSON.parse(stdout).servers.map(({ reachable }) => reachable),
    [true, true],
  )
})

/** A Sentinel with TLS that leads to `primary`. */
async function sentinelFor({ host, port }, args) {
  const watcher = await started(
    startRedis({ sentinel: [`sentinel monitor main ${host} ${port} 1`], tls: byName, args }),
  )
  return { sentinels: [`rediss://localhost:${watcher.port}`], name: 'main', sentinelTLS: { ca } }
}

test('a rediss:// Sentinel leads to a primary without TLS only with tls: false', async () => {
  const primary = await started(startRedis())
  await primary.client.config('SET', 'requirepass', 's3cret')
  let seen = ''
  const tap = createServer((socket) => {
    const upstream = connect(primary.port, primary.host).on('error', () => socket.destroy())
    socket.on('error', () => upstream.destroy()).on('data', (bytes) => (seen += bytes.toString('latin1')))
    socket.pipe(upstream).pipe(socket)
  })
  await once(tap.listen(0, primary.host), 'listening')
  defer(() => tap.close())
  const sentinel = await sentinelFor({ host: primary.host, port: tap.address().port }, ['--tls-replication', 'no'])
  const target = { ...sentinel, password: 's3cret' }
  await cannotReach(target, /the primary of main: .*set tls: false/)
  const sentinels = [{ host: 'localhost', port: Number(new URL(sentinel.sentinels[0]).port) }]
  await cannotReach(moduleOf({ options: { ...target, sentinels, tls: { ca } } }), /set tls: false/)
  assert.equal(seen.includes('s3cret'), false)
  await reaches(primary.client, { ...target, tls: false })
  assert.equal(seen.includes('s3cret'), true)
})

test('rediss:// Sentinels mean TLS throughout, also after a failover', async () => {
  const group = await started(startSentinel({ tls: byName }))
  const [{ name, primary }, [{ port }]] = [group, group.sentinels]
  const sentinels = [{ host: 'localhost', port }]
  const forIoredis = { sentinels, name, tls: { ca }, sentinelTLS: { ca }, enableTLSForSentinelMode: true }
  await reaches(primary.client, { sentinels, name, tls: { ca } }, forIoredis, moduleOf({ options: forIoredis }))
  await cannotReach({ sentinels: [`127.0.0.1:${port}`], name, tls: { ca } }, 'sentinels are unreachable')

  const engine = openEngine({ redis: { sentinels: [`rediss://localhost:${port}`], name, sentinelTLS: { ca } } })
  await engine.ready()
  const successor = await group.failover({ kill: true })
  assert.deepEqual([await engine.counter('after').incrNow(1), await successor.client.get('after:1')], [1, '1'])
})

test.run()
