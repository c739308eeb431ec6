// A restart from an old snapshot is a failover to a replica that lags. Here it comes in the middle of a read.
import assert from 'node:assert/strict'
import { rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { fill, listed, numbered } from './listing.js'

const test = suite('reads that meet a failover', { timeoutMs: 120_000 })

async function start() {
  const server = await startRedis()
  const proxy = await startProxy(server)
  defer(() => Promise.all([proxy.stop(), server.kill()]))
  const engine = openEngine({ redis: proxy.url, timeout: '60s' })
  await engine.counter('other').incrNow(1)
  await server.client.save()
  /** The server goes back to its snapshot just before it gets a request that matches. */
  async function failOverAt(match) {
    await new Promise((resolve) => {
      void proxy.cutRequest((text) => {
        if (!match.test(text)) return false
        proxy.stall()
        proxy.disarm()
        resolve()
        return false
      })
    })
    await server.restart()
    proxy.dropAll()
    // A replay takes two round trips, so a read that is merely sent again overtakes it.
    proxy.delay(100)
    proxy.resume()
  }
  return { server, proxy, engine, failOverAt }
}

test('entries rejects instead of ending early, and the next listing has every id', async () => {
  const { server, engine } = await start()
  const likes = engine.counter('likes')
  const totals = fill(likes, numbered(50_000))
  await rejects(
    listed(likes, {}, () => server.restart()),
    'STORE_UNAVAILABLE',
    'list them again',
  )
  assert.equal((await listed(likes)).size, totals.size)
})

test('entries goes on after a reconnect to the same server', async () => {
  const { proxy, engine } = await start()
  const likes = engine.counter('likes')
  const totals = fill(likes, numbered(30_000))
  assert.equal((await listed(likes, {}, () => proxy.dropAll())).size, totals.size)
})

test('getMany takes all its totals from one server', async () => {
  const { server, engine, failOverAt } = await start()
  const ids = [...numbered(2001).keys()]
  const setAll = (value) => server.client.mset(ids.flatMap((id) => [`likes:${id}`, value]))
  await setAll(1)
  await server.client.save()
  await setAll(2)
  const [, totals] = await Promise.all([failOverAt(/likes:2000/), engine.counter('likes').getMany(ids)])
  assert.deepEqual(new Set(totals), new Set([1]))
})

const TOP = [{ id: 'a', count: 5 }]
for (const { name, command, read, expected } of [
  { name: 'top', command: /zrange/i, read: (likes) => likes.top(1), expected: TOP },
  { name: 'top over a span', command: /zrange/i, read: (likes) => likes.top(1, { last: '2d' }), expected: TOP },
  { name: 'rank', command: /zrank/i, read: (likes) => likes.rank('a'), expected: 1 },
  { name: 'a distinct count', command: /pfcount/i, read: (_, visitors) => visitors.count('a'), expected: 1 },
]) {
  test(`${name} waits for the replay`, async () => {
    const { engine, failOverAt } = await start()
    const likes = engine.counter('likes', { leaderboard: { windows: ['day'] } })
    const visitors = /pfcount/.test(command.source) ? engine.distinct('visitors') : undefined
    likes.incr('a', 5)
    visitors?.add('a', 'ann')
    await engine.flush()
    const [, answer] = await Promise.all([failOverAt(command), read(likes, visitors)])
    assert.deepEqual(answer, expected)
  })
}

test.run()
