// format-1.json is what released versions have put in Redis. It must open for ever, so it is never rewritten:
// a new layout needs a new number in its keys, and a fixture of its own.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { slotTag } from '../../dist/redis/slots.js'
import { startCluster } from '../support/cluster.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const FIXTURE = JSON.parse(readFileSync(new URL('format-1.json', import.meta.url), 'utf8'))
const AT = '2025-06-01T10:30'
const HOUR = Math.floor(Date.now() / 3_600_000) * 60
const WINDOWS = { hour: HOUR, day: HOUR - (HOUR % 1440) }

const STORES = {
  single: () => startRedis().then((server) => ({ server, node: server, target: server.url })),
  cluster: () =>
    startCluster({ primaries: 1 }).then((server) => ({ server, node: server.nodes[0], target: server.target })),
}

function openCounters(target) {
  const engine = openEngine({ redis: target, prefix: 'app:' })
  const rollup = { minute: '36000d', hour: Infinity }
  return {
    engine,
    stock: engine.counter('stock', { keyPattern: 'item:*:stock', expireAfter: '1h' }),
    likes: engine.counter('post likes', { shards: 4 }),
    views: engine.counter('views', { rollup, leaderboard: true, timeZone: 'Asia/Tokyo' }),
    votes: engine.counter('votes', { leaderboard: { windows: ['hour', 'day'] } }),
  }
}

/** Every key, with placeholders for what differs from run to run: the writer, its clock and the windows of boards. */
async function dump(client) {
  const read = {
    string: (key) => client.get(key),
    hash: (key) => client.hgetall(key),
    set: async (key) => (await client.smembers(key)).sort(),
    zset: (key) => client.zrange(key, 0, -1, 'WITHSCORES'),
  }
  const keys = {}
  for (const key of (await client.keys('*')).sort()) {
    // These have fixtures of their own, in definitions.test.js, borrowing.slow.test.js, all-time-board.slow.test.js
    // and test/settled.
    if (/:(definitions|retentions|watermarks|all:state|all:stale)$/.test(key)) continue
    const type = await client.type(key)
    const value = await read[type](key)
    if (key.endsWith(':markers')) {
      const { incarnation, ...markers } = value
      assert.match(incarnation, /^0 0 9999999999 [0-9a-f]{18}$/)
      // Receipts have a fixture of their own, in receipts.test.js.
      const [writer, marker] = Object.entries(markers).find(([field]) => !field.startsWith('r1:')) ?? []
      if (!writer) continue
      assert.match(`${writer} ${marker}`, /^[0-9a-f]{18} \d+ \d+ \d{10} $/)
      keys[key] = { type, value: { '0123456789abcdef01': '1 1 1750000000 ' } }
      continue
    }
    if (value.trimmed) value.trimmed = '0'
    const name = key.replace(`:hour:${WINDOWS.hour}`, ':hour:NOW').replace(`:day:${WINDOWS.day}`, ':day:NOW')
    keys[name] = { type, value, ...((await client.pttl(key)) > 0 && { expires: true }) }
  }
  return keys
}

async function restore(client, keys) {
  const write = { string: 'set', hash: 'hset', set: 'sadd', zset: 'zadd' }
  for (const [name, { type, value, expires }] of Object.entries(keys)) {
    const key = name.replace(/:(hour|day):NOW$/, (_, window) => `:${window}:${WINDOWS[window]}`)
    await client[write[type]](key, type === 'zset' ? value.toReversed() : value)
    if (expires) await client.expire(key, 3600)
  }
}

for (const [kind, start] of Object.entries(STORES)) {
  const test = suite(`counter format 1, ${kind}`)
  test.before(async (context) => {
    const { server } = Object.assign(context, await start())
    defer(() => server.stop())
  })
  test.before.each(({ node }) => node.client.flushall())

  test('what is written is the fixture', async ({ node, target }) => {
    const { engine, stock, likes, views, votes } = openCounters(target)
    stock.incr('{é}', 5)
    await Promise.all([1, 2, 3, 4].map(() => likes.incrNow(42, 10)))
    await views.record({ id: 'a', eventId: 'first', at: AT, by: 3 }, { backfill: true })
    await views.record({ id: 'b', eventId: 'second', at: AT, by: 4 }, { backfill: true })
    await votes.record({ id: 7, eventId: 'third', at: HOUR * 60_000 })
    await Promise.all([views.top(1), votes.top(1)])
    await engine.close()
    // A node has one set of markers. The Cluster's fixture has one for each slot, as where scripts cannot span slots.
    const [markers] = Object.keys(FIXTURE[kind]).filter((key) => key.endsWith(':markers'))
    const home = kind === 'cluster' ? `app:hl:n1:${slotTag(16_383)}:markers` : markers
    const others = Object.entries(FIXTURE[kind]).filter(([key]) => !key.endsWith(':markers'))
    assert.deepEqual(await dump(node.client), { ...Object.fromEntries(others), [home]: FIXTURE[kind][markers] })
  })

  test('the fixture opens, and counting goes on in it', async ({ node, target }) => {
    await restore(node.client, FIXTURE[kind])
    const { engine, stock, views, votes } = openCounters(target)
    assert.deepEqual(
      [await stock.incrNow('{é}'), await openEngine({ redis: target, prefix: 'app:' }).counter('post likes').get(42)],
      [6, 40],
    )
    assert.equal(await views.record({ id: 'a', eventId: 'first' }), 'duplicate')
    assert.equal(await views.record({ id: 'a', eventId: 'new', at: AT, by: 2 }, { backfill: true }), 'counted')
    for (const [from, to] of [
      [AT, '2025-06-01T10:31'],
      ['2025-06-01T10:00', '2025-06-01T11:00'],
      ['2025-06-01', '2025-06-02'],
    ]) {
      assert.equal(await views.sum('a', { from, to }), 5)
    }
    assert.deepEqual(await views.top(5), [
      { id: 'a', count: 5 },
      { id: 'b', count: 4 },
    ])
    for (const window of ['hour', 'day']) assert.equal(await votes.rank(7, { window, at: HOUR * 60_000 }), 1)
    // The reader above has no shards, which a slow run is told of.
    assert.deepEqual(
      engine.errors.filter(({ message }) => !message.includes('shards is 4 here')),
      [],
    )
  })

  test.run()
}
