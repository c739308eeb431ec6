import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { rejects } from '../support/expect.js'
import { onEachStore, openEngine, SQL_STORES } from '../support/stores.js'
import { defer } from '../support/suite.js'
import { fill, listed, numbered } from './listing.js'

const ROWS = 5200
const ID_TYPES = {
  bigint: (i) => String(2n ** 62n + BigInt(i)),
  'varchar(40)': (i) => `${['a', 'B', "'", '\\', '%', '🔥'][i % 6]} ${i}`,
  uuid: () => randomUUID(),
}

onEachStore(
  'entries in SQL',
  (test) => {
    for (const [type, idOf] of Object.entries(ID_TYPES)) {
      test(`rows by ${type} come once, with what is pending and without zeros`, async ({ database, server }) => {
        const table = `by_${type.slice(0, 4)}`
        await database.query(`CREATE TABLE ${table} (id ${type} PRIMARY KEY, likes bigint)`)
        // Redis is away, which is nothing to this counter.
        await server.kill()
        const engine = openEngine({ sql: database.url, redis: server.url, timeout: '30s' })
        defer(() => server.start())
        engine.counter('views').incr(1)
        const likes = engine.counter('likes', { sql: { table, column: 'likes', missing: 'insert' } })
        const totals = fill(likes, new Map(Array.from({ length: ROWS }, (_, i) => [idOf(i), i > 9 ? i : -1])))
        assert.deepEqual(await listed(likes), totals)
        await database.query(`UPDATE ${table} SET likes = NULL WHERE likes = 10`)
        await likes.deleteMany([...totals.keys()].slice(11, 30))
        const left = [...totals].filter(([, count]) => count < 0 || count >= 30)
        assert.deepEqual(await listed(likes), new Map(left))
        const prefix = type === 'varchar(40)' ? '%' : left[0][0].slice(0, -1)
        assert.deepEqual(await listed(likes, { prefix }), new Map(left.filter(([id]) => id.startsWith(prefix))))
      })
    }

    test('deleteMany and last reach the history and the boards in Redis', async ({ open }) => {
      const likes = open().counter('likes', { rollup: true, leaderboard: { windows: ['minute'] } })
      fill(likes, numbered(5))
      await likes.deleteMany([4, 3])
      assert.deepEqual(await listed(likes), numbered(3))
      assert.deepEqual(await likes.top(1, { last: '1h' }), [{ id: '2', count: 3 }])
      assert.deepEqual([await likes.sum(2, { last: '1h' }), await likes.sum(3, { last: '1h' })], [3, 0])
    })

    test('a table that is missing is named', async ({ database }) => {
      const likes = openEngine({ sql: database.url }).counter('likes', { sql: { table: 'gone', column: 'likes' } })
      await rejects(listed(likes), 'STORE_REJECTED', 'gone')
    })
  },
  SQL_STORES,
)
