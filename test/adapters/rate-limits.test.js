// Each store in its real host, over HTTP, in two processes that share one limit.
import assert from 'node:assert/strict'
import { startScript } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'

const times = (count, value) => Array.from({ length: count }, () => value)

function inHost(host, define) {
  const test = suite(`the rate-limit store for ${host}`, { timeoutMs: 120_000 })
  const context = {}
  let [turn, users] = [0, 0]

  test.before(async () => {
    const redis = await startRedis()
    context.children = [1, 2].map(() => startScript(new URL('host.js', import.meta.url), { args: [host, redis.url] }))
    defer(() => Promise.all([redis, ...context.children].map((each) => each.kill())))
    context.addresses = await Promise.all(context.children.map((child) => child.message()))
  })
  test.before.each(() => void users++)
  test.after.each(() =>
    assert.deepEqual(
      context.children.map(({ stderr }) => stderr),
      ['', ''],
    ),
  )

  /** The processes take turns. */
  async function get(path, headers) {
    const response = await fetch(context.addresses[turn++ % 2] + path, { headers: { user: users, ...headers } })
    return { status: response.status, headers: response.headers, body: await response.text() }
  }

  async function statuses(count, path, headers) {
    const all = []
    while (all.length < count) all.push((await get(path, headers)).status)
    return all
  }

  test('two processes admit five of five between them, and tell the sixth when to come back', async () => {
    for (const remaining of '43210') assert.equal((await get('/five')).headers.get('x-ratelimit-remaining'), remaining)
    const { status, headers } = await get('/five')
    assert.ok(status === 429 && headers.get('retry-after') > 3400 && headers.get('retry-after') <= 3600)
    assert.equal((await get('/five', { user: 'another' })).status, 200)
  })

  test('a hot key gets exactly its limit', async () => {
    let admitted = 0
    async function burst() {
      const all = (await Promise.all(times(25).map(() => statuses(4, '/many')))).flat()
      admitted += all.filter((status) => status === 200).length
    }
    await eventually(async () => (await burst(), admitted >= 400), { timeoutMs: 100_000 })
    await burst()
    assert.equal(admitted, 400)
  })

  test('a key that is empty or very long is limited like any other', async () => {
    for (const user of ['', 'x'.repeat(5000)])
      assert.deepEqual(await statuses(6, '/five', { user }), [...times(5, 200), 429])
  })

  define(test, get, statuses)
  test.run()
}

inHost('express', (test, get, statuses) => {
  test('a limit may be a function, and a key can be reset', async () => {
    assert.deepEqual(await statuses(3, '/plan', { plan: 2 }), [200, 200, 429])
    assert.deepEqual(await statuses(3, '/plan', { plan: 5 }), [200, 200, 429])
    await get('/plan/reset')
    assert.deepEqual(await statuses(2, '/plan', { plan: 1 }), [200, 429])
  })

  for (const path of ['/skip', '/skip-plan']) {
    test(`under skipFailedRequests failures are free, and a denied client that keeps trying gains nothing: ${path}`, async () => {
      // The host takes a hit back after it has answered.
      const settlesAt = (hits) =>
        eventually(async () => assert.equal(JSON.parse((await get(`${path}/hits`)).body).totalHits, hits))
      assert.deepEqual(await statuses(2, `${path}?fail=1`), [500, 500])
      await settlesAt(0)
      assert.deepEqual(await statuses(40, path), [...times(3, 200), ...times(37, 429)])
      await settlesAt(3)
    })
  }
})

inHost('fastify', (test, get, statuses) => {
  test("a route with a limit of its own is counted apart, and the others share the plugin's", async () => {
    assert.deepEqual(await statuses(3, '/two'), [200, 200, 429])
    assert.deepEqual(await statuses(2, '/plan', { plan: 1 }), [200, 429])
    assert.deepEqual([...(await statuses(3, '/five')), ...(await statuses(3, '/other'))], [...times(5, 200), 429])
  })

  test('a ban goes by the denials of both processes', async () => {
    assert.deepEqual(await statuses(6, '/ban'), [200, 200, 429, 429, 403, 403])
  })

  test('limits that belong to no route are counted apart', async () => {
    assert.deepEqual([...(await statuses(2, '/hook-9')), ...(await statuses(2, '/hook-1'))], [200, 200, 200, 429])
  })

  test('createRateLimit can look and refund', async () => {
    const remaining = []
    for (const options of [{}, {}, { increment: false }, { refund: true }]) {
      remaining.push(JSON.parse((await get('/manual', { options: JSON.stringify(options) })).body).remaining)
    }
    assert.deepEqual(remaining, [3, 2, 2, 3])
  })
})

inHost('nest', (test, get, statuses) => {
  const blocked = (path) => eventually(() => get(path).then((response) => response.status === 429 && response))

  test('a route can have a limit of its own', async () => {
    assert.deepEqual([...(await statuses(3, '/two')), ...(await statuses(1, '/five'))], [200, 200, 429, 200])
  })

  test('a block outlasts its window, in both processes', async () => {
    assert.ok((await blocked('/long')).headers.get('retry-after') > 3400)
    const windowEnd = Date.now() + 1100
    await eventually(() => Date.now() > windowEnd)
    assert.deepEqual(await statuses(2, '/long'), [429, 429])
  })

  test('after a block that is shorter than its window the key starts afresh, and is blocked again', async () => {
    assert.deepEqual(await statuses(2, '/short'), [200, 200])
    for (let round = 0; round < 2; round++) {
      const askedAt = Date.now()
      assert.equal((await get('/short')).status, 429)
      await eventually(async () => (await get('/short')).status === 200, { intervalMs: 50 })
      assert.ok(Date.now() - askedAt >= 999)
      assert.equal((await get('/short')).status, 200)
    }
  })
})
