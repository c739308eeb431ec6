// hotlane shares its rows with the application, and neither may hold the other up for long.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { eventually } from '../support/expect.js'
import { defer, suite } from '../support/suite.js'
import { COMMIT, KINDS, onEachServer, PATIENCE, repeatedly, Scene, serverOf } from './scene.js'

onEachServer('row locks', (test) => {
  test('four processes count in opposite orders beside the application, and nobody fails', async (scene) => {
    const ROUNDS = 25
    const ids = await scene.posts(50)
    const children = [ids, ids.toReversed(), ids, ids.toReversed()].map((order) =>
      scene.process(`
        process.send('ready')
        await told()
        for (let round = 0; round < ${ROUNDS}; round++) {
          for (const id of [${order.join()}]) likes.incr(id)
          await engine.flush()
        }`),
    )
    await Promise.all(children.map((child) => child.message()))
    const application = await scene.session()
    const stop = repeatedly(async (step) => {
      const [first, second] = step % 2 ? [10, 40] : [40, 10]
      await application.query(`BEGIN; UPDATE posts SET likes = likes + 1 WHERE id = ${first}`)
      await sleep(2)
      await application.query(`UPDATE posts SET likes = likes + 1 WHERE id = ${second}; COMMIT`)
    })
    for (const child of children) child.send('count')
    for (const { status, stderr } of await Promise.all(children.map(({ exited }) => exited))) {
      assert.deepEqual([status, stderr], [0, ''])
    }
    const own = await stop()
    assert.ok(own > 1)
    const expected = ids.map((id) => 4 * ROUNDS + (id === 10 || id === 40 ? own : 0))
    assert.deepEqual(await scene.totals(), expected)
  })

  /** Three sessions take turns at `statement`, so that one of them has post 2 at every moment. */
  async function neverStarves(scene, statement) {
    const { likes } = await scene.engine({ flushInterval: 50 })
    const sessions = await Promise.all([1, 2, 3].map(() => scene.session()))
    let turns = 0
    const stops = sessions.map((session, at) =>
      repeatedly(async () => {
        await session.query(`BEGIN; ${statement}`)
        await sleep(20 + 7 * at)
        await session.query('COMMIT')
        turns++
      }),
    )
    await eventually(() => turns > 3)
    for (const round of [1, 2, 3]) {
      likes.incrMany([1, 2, 3])
      await eventually(async () => assert.deepEqual(await scene.totals(), [round, round, round]), PATIENCE)
    }
    await Promise.all(stops.map((stop) => stop()))
  }

  test('a row that is locked back to back does not starve', async (scene) => {
    await scene.posts(3)
    await neverStarves(scene, 'SELECT id FROM posts WHERE id = 2 FOR UPDATE')
  })

  test('a row whose children are being inserted does not starve', async (scene) => {
    await scene.posts(3)
    await scene.server.query('CREATE TABLE comments (post integer, FOREIGN KEY (post) REFERENCES posts (id))')
    defer(() => scene.server.query('DROP TABLE comments'))
    await neverStarves(scene, 'INSERT INTO comments VALUES (2)')
  })

  test('a process that freezes in mid-transaction frees its rows within seconds, and counts once', async (scene) => {
    await scene.posts(1)
    const proxy = await scene.proxy()
    const child = scene.process(
      `engine.on('error', () => {})
      process.send('ready')
      await told()
      likes.incr(1, 5)
      while (!(await engine.flush().then(() => true, () => false)));`,
      { sql: proxy.url, timeout: undefined },
    )
    await child.message()
    // Its COMMIT is kept back as if it had never been written. The trap only watches.
    await new Promise((resolve) => {
      void proxy.cutRequest((text) => {
        if (!COMMIT.test(text)) return false
        proxy.stall('requests')
        proxy.disarm()
        child.signal('SIGSTOP')
        resolve()
        return false
      })
      child.send('count')
    })
    const update = () => scene.server.query('SELECT id FROM posts FOR UPDATE NOWAIT')
    await assert.rejects(update, /lock/i)
    await eventually(update, { timeoutMs: 15_000, intervalMs: 100 })
    await scene.server.query('UPDATE posts SET likes = likes + 100')
    child.signal('SIGCONT')
    proxy.resume()
    assert.equal((await child.exited).status, 0)
    assert.deepEqual(await scene.totals(), [105])
  })
})

const test = suite('row locks', { timeoutMs: 120_000 })

// Both servers at once, since it takes so long.
test('while the application holds one row for 30 s the others land, and then that one follows', async () => {
  async function hold(kind) {
    const scene = new Scene(await serverOf(kind))
    await scene.posts(3)
    const { likes } = await scene.engine({ flushInterval: 100, timeout: undefined })
    const application = await scene.session()
    await application.query('BEGIN; UPDATE posts SET likes = likes + 1000 WHERE id = 2')
    let rounds = 0
    for (const until = performance.now() + 30_000; performance.now() < until; await sleep(500)) {
      likes.incrMany([1, 2, 3])
      rounds++
      await eventually(async () => assert.deepEqual(await scene.totals(), [rounds, 0, rounds], kind))
      assert.equal(await likes.get(2), rounds, kind)
    }
    await application.query('COMMIT')
    await eventually(async () => assert.deepEqual(await scene.totals(), [rounds, 1000 + rounds, rounds], kind))
  }
  await Promise.all(KINDS.map(hold))
})

test.run()
