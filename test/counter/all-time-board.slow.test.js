// The all-time board ranks totals, whenever it was switched on and whatever becomes of its writers.
// board-state-1.json is never rewritten.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { BoardMarks } from '../../dist/counter/service/board-marks.js'
import { CounterKeys, Keyspace } from '../../dist/counter/stores/keys.js'
import { startSource } from '../support/child.js'
import { behindProxies } from '../support/cluster-proxies.js'
import { startCluster } from '../support/cluster.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { random } from '../support/random.js'
import { onEachStore, openEngine, SQL_STORES } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const BOARD = { leaderboard: true }
const SLOW = { timeout: '30s' }
const PATIENCE = { timeoutMs: 60_000, intervalMs: 50 }

const keysOf = (prefix) => new CounterKeys({ name: 'likes' }, 0, new Keyspace(prefix, false)).allTimeKeys()
const ranksOf = async (counter) => Object.fromEntries((await counter.top(1000)).map(({ id, count }) => [id, count]))

async function totalsOf(counter, ids) {
  const totals = await counter.getMany(ids)
  return Object.fromEntries(ids.map((id, i) => [id, totals[i]]).filter(([, total]) => total !== 0))
}

/** Puts the store's record of every writer, and of every sweep that is due, an hour into the past. */
async function letAnHourPass(client, prefix) {
  const [, state] = keysOf(prefix)
  for (const [field, seconds] of Object.entries(await client.hgetall(state))) {
    if (/^(writer|due):/.test(field)) await client.hset(state, field, seconds - 3600)
  }
}

onEachStore(
  'the all-time board',
  (test, kind) => {
    const inSql = SQL_STORES.includes(kind)

    test('ranks the totals from before it was switched on, while counting goes on', async ({ open }) => {
      const ids = Array.from({ length: 2500 }, (_, i) => `id${i}`)
      const before = open(SLOW)
      before.counter('likes', { shards: 3 }).incrMany(
        ids,
        ids.map((_, i) => i + 1),
      )
      await before.flush()
      await before.counter('likes', { shards: 3 }).incrNow('id0', 9000)
      await before.close()

      const [writer, reader] = [open(SLOW), open(SLOW)]
      const likes = writer.counter('likes', BOARD)
      let [filled, added] = [false, 0]
      const counting = (async () => {
        for (; !filled || added === 0; added++) await likes.incrNow('id2499')
      })()
      const ranked = reader.counter('likes', BOARD)
      const first = await ranked.top(3).finally(() => (filled = true))
      await counting
      assert.deepEqual(first.at(-1), { id: 'id2498', count: 2499 })
      await writer.flush()
      assert.deepEqual(await ranked.top(2), [
        { id: 'id0', count: 9001 },
        { id: 'id2499', count: 2500 + added },
      ])
      assert.equal(await ranked.rank('id1'), 2500)
    })

    test('equals the totals after writers have crossed', async ({ open }) => {
      const ids = ['a', 'b', 'c']
      const engines = [open(SLOW), open(SLOW), open(SLOW)]
      const write = async (engine, seed) => {
        const [likes, draw] = [engine.counter('likes', BOARD), random(seed)]
        const calls = [
          (id) => likes.incrNow(id, draw.int(9) - 3),
          (id) => likes.record({ id, eventId: `${draw.int(20)}` }),
          (id) => likes.set(id, draw.int(50)),
          (id) => likes.delete(id),
          (id) => likes.incr(id, 2),
          () => likes.top(3),
        ]
        for (let i = 0; i < 30; i++) await draw.pick(calls)(draw.pick(ids))
        await engine.flush()
      }
      for (let round = 0; round < 3; round++) {
        await Promise.all(engines.map((engine, i) => write(engine, 10 * round + i)))
        const likes = engines[round].counter('likes', BOARD)
        assert.deepEqual(await ranksOf(likes), await totalsOf(likes, ids))
      }
      assert.deepEqual(
        engines.flatMap(({ errors }) => errors),
        [],
      )
    })

    test('has a set or a delete for every process as soon as that has resolved', async ({ open }) => {
      const [likes, other] = [open(SLOW), open(SLOW)].map((engine) => engine.counter('likes', BOARD))
      for (let i = 1; i <= 10; i++) {
        await likes.set('a', i)
        assert.deepEqual(await ranksOf(other), { a: i })
        likes.incr('a')
        await likes.delete('a')
        assert.deepEqual(await ranksOf(other), {})
      }
    })

    test('is filled again after it was deleted, or switched off', async ({ open, client, prefix }) => {
      const first = open(SLOW)
      const likes = first.counter('likes', BOARD)
      likes.incrMany(['a', 'b'], [5, 3])
      assert.deepEqual(await ranksOf(likes), { a: 5, b: 3 })
      await client.del(keysOf(prefix)[0])
      await likes.incrNow('b')
      assert.deepEqual(await ranksOf(likes), { a: 5, b: 4 })
      await first.close()

      const without = open(SLOW)
      await without.counter('likes', { dedupeWindow: '1h' }).delete('a')
      await without.counter('likes', { dedupeWindow: '1h' }).incrNow('c', 7)
      await eventually(
        async () => /dedupeMs/.test(await client.hget(new Keyspace(prefix, false).key(0, 'definitions'), 'likes')),
        PATIENCE,
      )
      await without.close()
      assert.deepEqual(await ranksOf(open(SLOW).counter('likes', BOARD)), { b: 4, c: 7 })
    })

    if (kind === 'mariadb') return

    test('equals the totals after kill -9 in the middle of writes', async ({
      open,
      client,
      prefix,
      target,
      database,
    }) => {
      const ids = ['0', '1', '2', '3', '4']
      const likes = open(SLOW).counter('likes', BOARD)
      await likes.top(1)
      const sql = database && { table: prefix.slice(0, -1), column: 'likes', missing: 'insert' }
      const source = `
        import { createEngine } from 'hotlane'
        const engine = createEngine(${JSON.stringify({ redis: target, sql: database?.url, prefix, ...SLOW })})
        const likes = engine.counter('likes', ${JSON.stringify({ ...BOARD, sql })})
        for (let n = 0; ; n++) {
          await Promise.all([likes.incrNow(n % 5), likes.record({ id: n % 3, eventId: process.pid + ' ' + n })])
          if (n === 20) process.send('counting')
        }`
      for (const child of [startSource(source), startSource(source)]) {
        await child.message()
        child.process.kill('SIGKILL')
        await child.exited
      }
      await eventually(async () => {
        if (kind !== 'redis') await letAnHourPass(client, prefix)
        assert.deepEqual(await ranksOf(likes), await totalsOf(likes, ids))
      }, PATIENCE)
    })

    test('is mended once a writer has died that never listed its ids', async ({ open, client, prefix }) => {
      const likes = open(SLOW).counter('likes', BOARD)
      await likes.set('a', 5)
      await likes.top(1)
      const [board, state] = keysOf(prefix)
      await client.zadd(board, -4, 'a', -9, 'gone')
      await client.hset(state, 'writer:dead', 1)
      await eventually(async () => assert.deepEqual(await ranksOf(likes), { a: 5 }), PATIENCE)
    })

    if (inSql) return

    test('finishes what a process of this format left undone', async ({ open, client, prefix }) => {
      const { totals, board, state, stale } = JSON.parse(readFileSync(new URL('board-state-1.json', import.meta.url)))
      const keys = keysOf(prefix)
      for (const [id, total] of Object.entries(totals)) await client.set(`${prefix}likes:${id}`, total)
      await Promise.all([client.zadd(keys[0], board), client.hset(keys[1], state), client.zadd(keys[2], stale)])
      assert.deepEqual(await ranksOf(open(SLOW).counter('likes', BOARD)), totals)
    })

    test('takes over a board of increments, and sweeps again when their writers have gone', async ({
      open,
      client,
      prefix,
    }) => {
      await client.set(`${prefix}likes:a`, 5001)
      await client.set(`${prefix}likes:text`, 'no number')
      await client.zadd(keysOf(prefix)[0], -1, 'a', -7, 'gone')
      const likes = open(SLOW).counter('likes', BOARD)
      assert.deepEqual(await ranksOf(likes), { a: 5001 })
      await client.zincrby(keysOf(prefix)[0], -1, 'a')
      await letAnHourPass(client, prefix)
      await eventually(async () => assert.deepEqual(await ranksOf(likes), { a: 5001 }), PATIENCE)
    })

    if (kind !== 'redis') return

    test('is not passed off as the answer while it is being filled', async ({ client, prefix, server }) => {
      await client.eval(`for i = 1, 40000 do redis.call('SET', ARGV[1] .. i, i) end`, 0, `${prefix}likes:`)
      defer(() => client.flushall())
      const proxy = await startProxy(server)
      defer(() => proxy.stop())
      proxy.delay(25)
      const likes = openEngine({ redis: proxy.url, prefix, timeout: '2s' }).counter('likes', BOARD)
      await rejects(likes.top(1), 'STORE_UNAVAILABLE')
      proxy.delay(0)
      await eventually(() => client.hexists(keysOf(prefix)[1], 'filled').then(Boolean), PATIENCE)
      assert.deepEqual(await eventually(() => likes.top(1), PATIENCE), [{ id: '40000', count: 40_000 }])
    })

    test('can be read by a user who may not write', async ({ open, client, prefix, server }) => {
      const likes = open(SLOW).counter('likes', BOARD)
      await client.acl('SETUSER', 'reader', 'on', '>pw', '~*', '+@all', '-@write')
      const reader = openEngine({ redis: `redis://reader:pw@${server.address}`, prefix, ...SLOW }).counter(
        'likes',
        BOARD,
      )
      await rejects(reader.top(1), 'STORE_REJECTED')
      await likes.incrNow('a', 3)
      await likes.top(1)
      assert.deepEqual(await ranksOf(reader), { a: 3 })
    })
  },
  ['redis', 'cluster', ...SQL_STORES],
)

onEachStore(
  'the all-time board of a column',
  (test) => {
    test('ranks rows, and only rows, under their own ids', async ({ target, database, prefix }) => {
      await database.query('CREATE TABLE posts (id int PRIMARY KEY, likes int NOT NULL)')
      await database.query('INSERT INTO posts VALUES (7, 5000), (8, 30), (9, 0)')
      const engine = openEngine({ redis: target, sql: database.url, prefix, ...SLOW })
      const likes = engine.counter('likes', { ...BOARD, sql: { table: 'posts', column: 'likes' } })
      likes.incr(7)
      assert.deepEqual(await ranksOf(likes), { 7: 5001, 8: 30 })
      likes.incrMany(['007', 404, 'no number'], 9000)
      assert.deepEqual(await ranksOf(likes), { 7: 14_001, 8: 30 })
    })
  },
  SQL_STORES,
)

const test = suite('the all-time board when Redis forgets', { timeoutMs: 120_000 })

test('a writer asks for a sweep, however long the outage has lasted', async () => {
  let now = 0
  const sweeps = []
  const state = { mark: async (_, { sweep }) => void sweeps.push(sweep) }
  const marks = new BoardMarks({}, state, { context: { clock: { now: () => now, within: (work) => work } } })
  await marks.begin()
  marks.end(['a'])
  await marks.settle(0)
  now += 3_600_000
  marks.doubt()
  await marks.send()
  assert.deepEqual(sweeps, [false, false, true])
})

test('a writer that gives up a batch still signs off, and lost totals leave the board', async () => {
  const cluster = await startCluster({ nodeTimeoutMs: 60_000 })
  defer(() => cluster.stop())
  const { target, proxies } = await behindProxies(cluster)
  const [, state] = keysOf('')
  const [boardNode, ...owners] = await Promise.all(
    [state, ...Array.from({ length: 50 }, (_, id) => `likes:${id}`)].map((key) => cluster.ownerOf(key)),
  )
  const node = owners.find((owner) => owner !== boardNode)
  const [lost, kept] = [owners.indexOf(node), owners.lastIndexOf(node)]
  const proxy = proxies[cluster.nodes.indexOf(node)]
  const engine = openEngine({ redis: target, ...SLOW })
  const likes = engine.counter('likes', BOARD)
  likes.incr(lost, 5)
  assert.deepEqual(await ranksOf(likes), { [lost]: 5 })
  await engine.flush()

  proxy.stall('replies')
  likes.incr(kept, 7)
  const flushed = engine.flush()
  await eventually(async () => (await node.client.get(`likes:${kept}`)) === '7', PATIENCE)
  for (const key of [`likes:${lost}`, ...(await node.client.keys('*:markers'))]) await node.client.del(key)
  proxy.dropAll()
  proxy.resume()
  await flushed
  await eventually(async () => assert.deepEqual(await ranksOf(likes), { [kept]: 7 }), PATIENCE)
  await engine.flush()
  assert.doesNotMatch(String(await boardNode.client.hkeys(state)), /writer:/)
})

test.run()
