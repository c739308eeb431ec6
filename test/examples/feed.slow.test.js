import assert from 'node:assert/strict'
import { runScript, startScript } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startLoad } from '../support/http-load.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'
import { clearOfTheHour } from '../support/timing.js'

const test = suite('the feed example', { timeoutMs: 60_000 })

test.before.each(async (context) => {
  const redis = (context.redis = await startRedis())
  defer(() => redis.kill())
})

function start(script, redis) {
  const env = { REDIS_URL: redis.url, HOST: '127.0.0.1', PORT: '0', METRICS_PORT: '0', PROCESSES: '2' }
  const server = startScript(`examples/feed/${script}`, { env })
  defer(() => server.kill())
  return server
}

const json = async (url) => (await fetch(url)).json()

async function assertExactAfterSigterm(server, address, redis) {
  const load = startLoad(address, ['/posts/900/likes'], 16)
  await eventually(() => load.accepted > 2000)
  const { status, stderr } = await server.kill('SIGTERM')
  await load.ended
  assert.deepEqual([status, stderr], [0, ''])
  assert.equal(Number(await redis.client.get('feed:likes:900')), load.accepted)
}

test('likes reach the post, the trending board and the feed, whose worker counts views', async ({ redis }) => {
  const [, address] = await start('server.js', redis).output(/listening on (\S+)\n/)
  await clearOfTheHour(10_000)
  for (const id of [7, 7, 7, 8]) await fetch(`${address}/posts/${id}/likes`, { method: 'POST' })
  assert.equal((await json(`${address}/posts/7`)).likes, 3)
  const board = [
    { id: '7', count: 3 },
    { id: '8', count: 1 },
  ]
  await eventually(async () => assert.deepEqual(await json(`${address}/trending`), board))
  assert.deepEqual((await json(`${address}/users/1/feed`)).slice(0, 2), [7, 8])
  await eventually(async () => (await json(`${address}/posts/7`)).views === 1)
  assert.match(await (await fetch(`${address}/metrics`)).text(), /^hotlane_connected 1$/m)
  assert.equal((await fetch(`${address}/posts/seven/likes`, { method: 'POST' })).status, 400)
})

test('a profile is loaded once, and again after it is changed, which it can be ten times a minute', async ({
  redis,
}) => {
  const [, address] = await start('server.js', redis).output(/listening on (\S+)\n/)
  const url = `${address}/users/5`
  const reads = await Promise.all(Array.from({ length: 20 }, () => json(url)))
  assert.equal(new Set(reads.map(({ loadedAt }) => loadedAt)).size, 1)
  const edit = () =>
    fetch(url, { method: 'PUT', headers: { 'content-type': 'application/json' }, body: '{"name":"Ada"}' })
  await edit()
  assert.equal((await json(url)).name, 'Ada')
  const denials = (await Promise.all(Array.from({ length: 12 }, edit))).filter(({ status }) => status === 429)
  assert.equal(denials.length, 3)
  assert.match(denials[0].headers.get('ratelimit'), /^"edits";r=0;t=\d+$/)
})

test('the total is exact after a SIGTERM in mid-load', async ({ redis }) => {
  const server = start('server.js', redis)
  const [, address] = await server.output(/listening on (\S+)\n/)
  await assertExactAfterSigterm(server, address, redis)
})

test('under node:cluster a profile is loaded once, a dead process is replaced, and SIGTERM loses nothing', async ({
  redis,
}) => {
  const server = start('cluster.js', redis)
  const started = () => [...server.stdout.matchAll(/process (\d+) listening on (\S+), metrics on (\S+)\n/g)]
  await eventually(() => started().length === 2, { timeoutMs: 30_000 })
  const [[, pid, address]] = started()
  for (const [, , , metrics] of started()) assert.match(await (await fetch(`${metrics}/metrics`)).text(), /^hotlane_/m)
  const reads = await Promise.all(Array.from({ length: 20 }, () => json(`${address}/users/5`)))
  assert.equal(new Set(reads.map(({ loadedBy }) => loadedBy)).size, 1)
  process.kill(Number(pid), 'SIGKILL')
  await eventually(() => started().length === 3, { timeoutMs: 30_000 })
  await assertExactAfterSigterm(server, address, redis)
})

test('under node:cluster the embedded store is refused', async () => {
  const { status, stderr } = await runScript('examples/feed/cluster.js', { env: { REDIS_URL: '' } })
  assert.equal(status, 2)
  assert.match(stderr, /set REDIS_URL/)
})

test.run()
