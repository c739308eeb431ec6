import assert from 'node:assert/strict'
import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { runScript } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { clearOfTheHour } from '../support/timing.js'
import { compilePage } from './compile.js'

const test = suite("the docs' recipes", { timeoutMs: 120_000 })
let deployment

test.before(async () => {
  deployment = await compilePage('docs/deployment.md')
})

async function startServer() {
  const redis = await startRedis()
  defer(() => redis.kill())
  return redis
}

test('the tests in the guide to testing pass', async () => {
  const folder = await compilePage('docs/testing.md')
  assert.ok(readdirSync(folder).length > 0)
  for (const file of readdirSync(folder)) {
    const { status, stdout, stderr } = await runScript(join(folder, file), { execArgv: ['--test-reporter=tap'] })
    assert.equal(status, 0, stdout + stderr)
    assert.match(stdout, /^# pass [1-9]/m)
  }
})

test('the readiness check waits for the store, bears an outage, and fails when nearly full or closed', async () => {
  const { readiness } = await import(join(deployment, 'readiness.js'))
  const proxy = await startProxy(await startServer())
  defer(() => proxy.stop())
  await proxy.stop()
  const engine = openEngine({ redis: proxy.url, timeout: 300, flushInterval: 50 })
  const server = createServer(readiness(engine, 500_000)).listen(0, '127.0.0.1')
  defer(() => server.close().closeAllConnections())
  await once(server, 'listening')
  const status = async () => (await fetch(`http://127.0.0.1:${server.address().port}`)).status

  assert.equal(await status(), 503)
  await proxy.start()
  await eventually(async () => (await status()) === 200)
  await proxy.stop()
  await eventually(async () => !(await engine.stats()).connected)
  assert.equal(await status(), 200)
  engine.counter('likes').incrMany(Array.from({ length: 5000 }, (_, id) => id))
  assert.equal(await status(), 503)
  await proxy.start()
  await eventually(async () => (await status()) === 200)
  await engine.close()
  assert.equal(await status(), 503)
})

/** The keys that have this text in their names or contents. */
async function keysWith(client, text) {
  const readers = {
    string: (key) => client.get(key),
    hash: (key) => client.hgetall(key),
    set: (key) => client.smembers(key),
    zset: (key) => client.zrange(key, 0, -1),
    none: () => null,
  }
  const found = []
  for (const key of await client.keys('*')) {
    if (JSON.stringify([key, await readers[await client.type(key)](key)]).includes(text)) found.push(key)
  }
  return found.sort()
}

test("erasing leaves nothing of a user in Redis but the bytes of voided entries, and spares others' data", async () => {
  const { erase } = await import(join(deployment, 'erase.js'))
  const redis = await startServer()
  const [app, other] = [1, 2].map(() => {
    const engine = openEngine({ redis: redis.url })
    return {
      engine,
      karma: engine.counter('karma', { shards: 3, rollup: true, leaderboard: { windows: ['hour', 'day'] } }),
      profiles: engine.cache('profiles', { local: { ttl: '1h' } }),
      reviews: engine.cache('reviews', { local: { ttl: '1h' } }),
      api: engine.limiter('api', { limit: 5, per: '1d' }),
    }
  })
  await clearOfTheHour(10_000)
  for (const user of ['ada-1815', 'bob-1930']) {
    for (let i = 0; i < 4; i++) await other.karma.incrNow(user)
    await other.karma.record({ eventId: `vote of ${user}`, id: user })
    await other.profiles.set(user, { user })
    await other.reviews.set(user.slice(-4), { user }, { tags: [`user:${user}`] })
    await other.api.take(user)
  }
  await other.engine.flush()
  await other.karma.top(1)
  app.karma.incr('ada-1815')
  const bobs = await keysWith(redis.client, 'bob-1930')
  assert.equal((await keysWith(redis.client, 'ada-1815')).length, bobs.length)

  await erase('ada-1815', app)
  await app.engine.flush()
  await eventually(async () => assert.deepEqual(await keysWith(redis.client, 'ada-1815'), ['hl:c1:e:reviews:1815']))
  assert.ok((await redis.client.pttl('hl:c1:e:reviews:1815')) > 0)
  assert.deepEqual(await keysWith(redis.client, 'bob-1930'), bobs)
  await eventually(async () => !(await other.profiles.get('ada-1815')) && !(await other.reviews.get(1815)))
  await erase('ada-1815', app)
  await redis.kill()
  await assert.rejects(erase('bob-1930', app), ({ code }) => ['STORE_UNAVAILABLE', 'OUTCOME_UNKNOWN'].includes(code))
})

test.run()
