import assert from 'node:assert/strict'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { writeModule } from '../support/child.js'
import { startCluster } from '../support/cluster.js'
import { freePort } from '../support/ports.js'
import { startRedis } from '../support/redis.js'
import { startSentinel } from '../support/sentinel.js'
import { defer, suite } from '../support/suite.js'
import { hotlane } from './hotlane.js'

const test = suite('hotlane doctor')
const DURABLE = ['--appendonly', 'yes', '--appendfsync', 'always']

async function durable(args = [], options) {
  const redis = await startRedis({ args: [...DURABLE, ...args], ...options })
  defer(() => redis.kill())
  return redis
}

/** `found` lists the findings as 'severity check'. */
async function doctor(args, options) {
  const { status, stdout, stderr } = await hotlane(['doctor', '--json', ...args], options)
  assert.equal(stderr, '')
  const report = JSON.parse(stdout)
  return { status, stdout, ...report, found: report.findings.map(({ severity, check }) => `${severity} ${check}`) }
}

test('a sound server named in REDIS_URL has no findings, and nothing in it changes', async () => {
  const redis = await durable()
  await redis.client.set('likes:1', 5)
  const changes = async () => /rdb_changes_since_last_save:\d+/.exec(await redis.client.info())[0]
  const before = await changes()
  const { status, stdout } = await hotlane('doctor --strict', { env: { REDIS_URL: redis.url } })
  assert.match(stdout, /^store +127.0.0.1:\d+ +(Redis|Valkey) \d[^]*0 problems, 0 warnings/)
  assert.deepEqual([status, await changes()], [0, before])
})

test('it says what it skipped', async () => {
  const redis = await durable()
  assert.match((await hotlane(`doctor --redis ${redis.url}`)).stdout, /warnings\.\nSkipped the database; .*--sql.*\n$/)
  await redis.client.acl('SETUSER', 'default', '-config', '-time')
  const { skipped } = JSON.parse((await hotlane(`doctor --json --lock-node ${redis.url}`)).stdout)
  assert.match(skipped.join('\n'), /^.*refuses CONFIG GET\n.*refuses TIME\nRedis as a store.*\nthe database.*$/)
})

test('no persistence is a warning that names the promise and the remedy, and fails only with --strict', async () => {
  const redis = await durable(['--appendonly', 'no'])
  const { status, stdout } = await hotlane(`doctor --redis ${redis.url}`)
  assert.match(stdout, /Found +a restart forgets everything\n +At risk +exact totals.*\n +Remedy +set appendonly yes/)
  assert.match(stdout, /one holder per lock[^]*restartGuard/)
  assert.deepEqual([status, (await doctor(['--redis', redis.url, '--strict'])).status], [0, 1])
})

test('an eviction policy is judged by what it can evict from that server', async () => {
  const redis = await durable(['--maxmemory', '100mb', '--maxmemory-policy', 'allkeys-lru'])
  const evictsAll = await doctor(['--redis', redis.url])
  assert.deepEqual([evictsAll.status, evictsAll.found], [1, ['problem eviction']])
  await redis.client.config('SET', 'maxmemory-policy', 'volatile-lru')
  assert.deepEqual((await doctor(['--redis', redis.url])).found, ['warning eviction'])
  assert.deepEqual((await doctor(['--lock-node', redis.url])).found, ['problem eviction'])
  await redis.client.config('SET', 'maxmemory-policy', 'noeviction', 'maxmemory', '100kb')
  assert.deepEqual((await doctor(['--redis', redis.url])).found, ['warning eviction'])
})

test('missing rights are named: scripts, single commands, keys outside the prefix and INFO', async () => {
  const redis = await durable()
  async function asUser(rules, ...args) {
    await redis.client.acl('SETUSER', 'app', 'reset', 'on', '>s3cret', '+@all', ...rules.split(' '))
    return doctor(['--redis', `redis://app:s3cret@${redis.address}`, ...args])
  }
  assert.match((await asUser('~* &* -@scripting')).findings[0].finding, /refuses scripts/)
  assert.match((await asUser('~* &* -incrby')).findings[0].remedy, /\+incrby/)
  assert.match((await asUser('~* resetchannels')).stdout, /PUBLISH/)
  assert.equal((await asUser('~shop:* &shop:*')).status, 1)
  assert.deepEqual((await asUser('~shop:* &shop:*', '--prefix', 'shop:')).found, [])
  assert.match((await asUser('~* &* -info')).findings[0].remedy, /\+info/)
})

test('one server under two names is a duplicate lock node, and an even number of nodes is a warning', async () => {
  const [first, second, third] = await Promise.all([durable([], { socket: true }), durable(), durable()])
  const nodes = (...urls) => urls.flatMap((url) => ['--lock-node', url])
  assert.deepEqual((await doctor(nodes(first.url, second.url, third.url))).found, [])
  assert.deepEqual((await doctor(nodes(first.url, second.url))).found, ['warning nodes'])
  const { status, findings } = await doctor(nodes(first.url, second.url, first.socketPath))
  assert.deepEqual([status, findings[0].addresses], [1, [first.address, first.socketPath]])
})

test('a clock five seconds off is a warning', async () => {
  const redis = await durable()
  const fastClock = writeModule('const now = Date.now; Date.now = () => now() + 5000')
  const { findings } = await doctor(['--redis', redis.url], { execArgv: ['--import', fastClock] })
  assert.match(findings[0].finding, /clock is (5|4\.9) s behind/)
})

test('Sentinel leads to the primary, whose replicas put locks at risk; a replica or a Sentinel is no store', async () => {
  const group = await startSentinel({ args: DURABLE, password: 's3cret' })
  defer(() => group.stop())
  const [{ url }] = group.sentinels
  const viaSentinel = await doctor(['--sentinel', url, '--name', group.name], { env: { REDIS_PASSWORD: 's3cret' } })
  assert.deepEqual(viaSentinel.found, ['warning replication'])
  assert.deepEqual((await doctor(['--redis', group.replica.url])).found, ['problem replication'])
  assert.match((await doctor(['--redis', url])).findings[0].remedy, /--sentinel/)
})

test('one node of a Cluster leads to all its primaries', async () => {
  const cluster = await startCluster({ args: DURABLE })
  defer(() => cluster.stop())
  await cluster.nodes[2].client.config('SET', 'maxmemory', '100mb', 'maxmemory-policy', 'allkeys-lfu')
  const { servers, findings } = await doctor(['--redis', cluster.addresses[0]])
  assert.deepEqual(servers.map(({ address }) => address).sort(), cluster.addresses.toSorted())
  assert.deepEqual(
    findings.map(({ addresses }) => addresses),
    [[cluster.addresses[2]]],
  )
})

test('TLS works with --ca or a module, and no failure prints the password', async () => {
  const redis = await durable([], { tls: true, password: 's3cret' })
  const ca = join(redis.dir, 'ca.pem')
  writeFileSync(ca, redis.ca)
  assert.equal((await doctor(['--redis', redis.url, '--ca', ca])).status, 0)
  const options = { host: redis.host, port: redis.port, password: 's3cret', tls: { ca: redis.ca } }
  const module = writeModule(`export default () => ({ options: ${JSON.stringify(options)} })`)
  assert.equal((await doctor(['--module', module])).status, 0)

  const failures = [
    [3, /self.signed/, '--redis', redis.url],
    [3, /WRONGPASS/, '--redis', redis.url.replace('s3cret', 's3cret2'), '--ca', ca],
    [3, /ECONNREFUSED/, '--redis', `redis://:s3cret@127.0.0.1:${await freePort()}`],
    [2, /needs its flag/, redis.url],
    [2, /--ca.*rediss:/, '--redis', `:s3cret@${redis.address}`, '--ca', ca],
    [2, /cannot read the address/, '--redis', redis.url.replace('rediss', 'http')],
    [2, /REDIS_URL/],
  ]
  for (const [expected, cause, ...args] of failures) {
    const { status, stdout, stderr } = await hotlane(['doctor', ...args])
    assert.match(stdout + stderr, cause)
    assert.doesNotMatch(stdout + stderr, /s3cret/)
    assert.equal(status, expected)
  }
})

test('a frozen server is reported as not reached, and the others are still checked', async () => {
  const [frozen, sound] = await Promise.all([durable(), durable()])
  frozen.freeze()
  const { status, servers } = await doctor(['--redis', frozen.url, '--lock-node', sound.url, '--timeout', '2s'])
  assert.deepEqual([status, servers.map(({ reachable }) => reachable)], [3, [false, true]])
})

test('a missing right is a problem if it is required, and a warning if it is optional', async () => {
  const redis = await durable()
  await redis.client.acl('SETUSER', 'app', 'on', '>pw', '~*', '&*', '+@all', '-zrange', '-zrank', '-ping', '-asking')
  const { found, findings } = await doctor(['--redis', `redis://app:pw@${redis.address}`])
  assert.deepEqual(found, ['problem rights', 'problem rights', 'warning rights'])
  assert.match(findings.map(({ finding }) => finding).join(), /run ZRANGE, ZRANK on.*run ZRANGE on.*run PING on/)
})

test('a user that lacks only what limiters need fails', async () => {
  const redis = await durable()
  await redis.client.acl('SETUSER', 'app', 'on', '>pw', '~*', '&*', '+@all', '-mget')
  const { status, findings } = await doctor(['--redis', `redis://app:pw@${redis.address}`])
  assert.equal(status, 1)
  assert.ok(findings.some(({ finding, risk }) => /MGET/.test(finding) && /limiters/.test(risk)))
})

test('a Cluster needs CLUSTER SLOTS and ASKING, with INFO or without', async () => {
  const cluster = await startCluster({ primaries: 2, args: DURABLE })
  defer(() => cluster.stop())
  for (const denied of [['asking'], ['cluster|slots'], ['asking', 'info']]) {
    const rules = ['reset', 'on', '>pw', '~*', '&*', '+@all', ...denied.map((command) => `-${command}`)]
    for (const { client } of cluster.nodes) await client.acl('SETUSER', 'app', ...rules)
    const { status, findings } = await doctor(['--redis', `redis://app:pw@${cluster.addresses[0]}`])
    assert.deepEqual([status, findings.length], [1, denied.length])
    assert.ok(findings[0].remedy.includes(`<user> +${denied[0]} ~`), findings[0].remedy)
  }
})

test('a proxy that refuses scripts without keys raises no alarm', async () => {
  const redis = await durable()
  const proxy = createServer((client) => {
    const upstream = connect(redis.port, redis.host)
    for (const socket of [client, upstream]) socket.on('error', () => {})
    upstream.pipe(client).on('close', () => upstream.destroy())
    client.on('data', (chunk) => {
      if (/\neval\r\n[^]*?\r\n\$1\r\n0\r\n/.test(chunk)) client.write('-ERR a script needs a key\r\n')
      else upstream.write(chunk)
    })
  })
  await once(proxy.listen(0, redis.host), 'listening')
  defer(() => void proxy.close())
  assert.deepEqual((await doctor(['--redis', `${redis.host}:${proxy.address().port}`])).found, [])
})

test("a module's commandTimeout is a warning, and its keyPrefix is refused", async () => {
  const { host, port } = await durable()
  const moduleWith = (more) =>
    writeModule(`export default () => (${JSON.stringify({ options: { host, port, ...more } })})`)
  const { found, findings } = await doctor(['--module', moduleWith({ commandTimeout: 50 })])
  assert.deepEqual([found, findings[0].finding], [['warning options'], 'commandTimeout is ignored'])
  const { status, stderr } = await hotlane(['doctor', '--module', moduleWith({ keyPrefix: 'a:' })])
  assert.deepEqual([status, /keyPrefix.*prefix.*keyPattern/.test(stderr)], [2, true])
})

test.run()
