// Against a real Redis 6.2. Dragonfly cannot be installed so, and is played by that server behind Dragonfly's INFO.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { installFromConda } from '../../scripts/toolchain.js'
import { hotlane } from '../cli/hotlane.js'
import { cannotReach, started } from '../support/reach.js'
import { eventually, rejects } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('servers that lack something')

function startOld() {
  const folder = process.env.HOTLANE_REDIS_6_SERVER ? undefined : installFromConda('redis-server=6.2')
  const program = folder ? join(folder, 'redis-server') : process.env.HOTLANE_REDIS_6_SERVER
  assert.ok(program, 'name a Redis 6.2 in HOTLANE_REDIS_6_SERVER, or put micromamba, mamba or conda on PATH')
  return started(startRedis({ program }))
}

/** The findings other than those that every test server has. */
async function doctor(url) {
  const { status, stdout } = await hotlane(['doctor', '--json', '--redis', url])
  const problems = JSON.parse(stdout).findings.filter(({ severity }) => severity === 'problem')
  assert.deepEqual([status, problems.map(({ check }) => check)], [1, ['version']])
  return `${problems[0].finding}; ${problems[0].remedy}`
}

test('Redis 6.2 is named by ready, by calls and by doctor, and counts wait for its successor', async () => {
  const old = await startOld()
  const why = /it is Redis 6\.2\.\d+, whose scripts lack redis\.acl_check_cmd.*; use Redis 7 or later, or Valkey/
  const engine = await cannotReach(old.url, why)
  engine.counter('likes').incr(1, 5)
  await eventually(() => rejects(engine.flush(), 'STORE_UNAVAILABLE', why))
  await eventually(() => rejects(engine.cache('c').set(1, 1), 'STORE_UNAVAILABLE', why))
  assert.deepEqual([(await engine.stats()).connected, await old.client.dbsize()], [false, 0])
  assert.match(await doctor(old.url), why)
  await old.stop()
  const successor = await started(startRedis({ port: old.port }))
  await eventually(() => engine.flush())
  assert.equal(await successor.client.get('likes:1'), '5')
})

test('it is found out by a user who may not run INFO', async () => {
  const { address, client } = await startOld()
  await client.acl('SETUSER', 'app', 'on', '>secret', '~*', '+@all', '-info')
  await cannotReach(`app:secret@${address}`, 'its scripts lack redis.acl_check_cmd')
  assert.match(await doctor(`app:secret@${address}`), /its scripts lack/)
})

test('it has no vote as a lock node', async () => {
  const { locks } = openEngine({ locks: { nodes: [(await startOld()).url], nodeTimeout: '5s' } })
  await eventually(() => rejects(locks.tryAcquire('k'), 'NO_QUORUM', 'use Redis 7 or later'))
})

test('Dragonfly is named, though it gives the version of Redis 7', async () => {
  const { host, port } = await startOld()
  const rename = (text) =>
    text.replace(
      /redis_version:6\.2\.\d+\r\n[^]*?redis_mode/,
      (lines) =>
        `${'redis_version:7.4.0\r\ndragonfly_version:df-v1.30.0\r\n#'.padEnd(lines.length - 12)}\r\nredis_mode`,
    )
  const proxy = createServer((client) => {
    const upstream = client.pipe(connect(port, host)).setEncoding('latin1')
    upstream.on('data', (text) => client.write(rename(text), 'latin1'))
    for (const socket of [client, upstream]) socket.on('error', () => {})
  })
  await once(proxy.listen(0, host), 'listening')
  defer(() => proxy.close())
  const [url, why] = [`${host}:${proxy.address().port}`, /it is Dragonfly 1\.30\.0, whose scripts lack/]
  await cannotReach(url, why)
  assert.match(await doctor(url), why)
})

test.run()
