// A batch is one transaction. Whatever ends it, and whoever sends it again, it counts once.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { eventually } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { COMMIT, onEachServer, PATIENCE, repeatedly, Scene, serverOf } from './scene.js'

const CUTS = {
  before: (proxy, match) => proxy.cutRequest(match),
  // The batch is sent again while its first transaction is open, and that one then commits.
  during: (proxy, match) => proxy.cutRequest(match, { lateMs: 700 }),
  after: (proxy, match) => proxy.cutReply(match),
}

onEachServer('commits', (test, kind) => {
  if (kind === 'postgres') {
    test('a connection that is cut while a surprising try is undone is an outage, not a bug', async (scene) => {
      const ids = await scene.posts(150)
      const proxy = await scene.proxy()
      const { engine, likes, settle } = await scene.engine({ sql: proxy.url })
      const causes = []
      engine.on('error', ({ cause }) => cause && causes.push(cause))
      likes.incrMany([...ids, 404])
      await Promise.all([proxy.cutRequest(/\bROLLBACK\b/i), settle()])
      assert.deepEqual([new Set(await scene.totals()), causes], [new Set([1]), []])
    })
  }

  for (const [when, cut] of Object.entries(CUTS)) {
    test(`counts are exact when the connection is cut ${when} COMMIT`, async (scene) => {
      const ids = await scene.posts(3)
      const proxy = await scene.proxy()
      const { likes, settle } = await scene.engine({ sql: proxy.url })
      // The first batch makes the writer's marker, and the second moves it.
      for (const round of [1, 2]) {
        for (const id of ids) likes.incr(id, id)
        await Promise.all([cut(proxy, COMMIT), settle()])
        assert.deepEqual(await scene.totals(), [round, 2 * round, 3 * round])
      }
    })

    test(`awaited writes get their own answers when the connection is cut ${when} COMMIT`, async (scene) => {
      await scene.posts(1)
      const proxy = await scene.proxy()
      const { likes } = await scene.engine({ sql: proxy.url })
      const despiteCut = async (write) => (await Promise.all([cut(proxy, COMMIT), write()]))[1]
      assert.equal(await despiteCut(() => likes.incrNow(1, 5)), 5)
      assert.equal((await despiteCut(() => likes.tryIncr(1, 1, { max: 6 }))).applied, true)
      assert.equal(await despiteCut(() => likes.record({ eventId: when, id: 1 })), 'counted')
      assert.deepEqual(await scene.totals(), [7])
    })

    test(`a process that is killed ${when} COMMIT is counted once from its journal`, async (scene) => {
      await scene.posts(2)
      const proxy = await scene.proxy()
      const options = { sql: proxy.url, journalDir: tempDir() }
      const child = scene.process(
        `process.send('ready')
        await told()
        likes.incr(1, 5)
        likes.incr(2, 7)
        await engine.flush()`,
        options,
      )
      await child.message()
      const cutting = cut(proxy, (text) => COMMIT.test(text) && (child.signal('SIGKILL'), true))
      child.send('count')
      assert.equal((await child.exited).signal, 'SIGKILL')
      const { settle } = await scene.engine(options)
      await Promise.all([cutting, settle()])
      assert.deepEqual(await scene.totals(), [5, 7])
    })
  }

  test('a cut at any request of a batch, or at its reply, leaves the counts exact', async (scene) => {
    await scene.posts(2)
    const proxy = await scene.proxy()
    const { likes, settle } = await scene.engine({ sql: proxy.url })
    let rounds = 0
    for (const cut of [CUTS.before, CUTS.after]) {
      for (let place = 0, isLast = false; !isLast; place++) {
        let seen = 0
        likes.incr(1)
        likes.incr(2, -3)
        await Promise.all([cut(proxy, (text) => (isLast = COMMIT.test(text)) || seen++ === place), settle()])
        rounds++
        assert.deepEqual(await scene.totals(), [rounds, -3 * rounds])
      }
    }
    assert.equal(proxy.cuts, rounds)
  })

  test('a read counts a batch once while its COMMIT is in doubt', async (scene) => {
    await scene.posts(1)
    const proxy = await scene.proxy()
    const { likes, settle } = await scene.engine({ sql: proxy.url })
    likes.incr(1, 5)
    const seen = new Set()
    const stop = repeatedly(async () => seen.add(await eventually(() => likes.get(1), PATIENCE)))
    await Promise.all([CUTS.during(proxy, COMMIT), settle()])
    await stop()
    assert.deepEqual([...seen], [5])
  })

  for (const crash of [false, true]) {
    test(`counting goes on while the server ${crash ? 'crashes' : 'restarts'}, and is exact`, async (scene) => {
      const ids = await scene.posts(200)
      const { likes, settle } = await scene.engine({ flushInterval: 10, timeout: '2s' })
      const stop = repeatedly(async () => {
        likes.incrMany(ids)
        await sleep(2)
      })
      const progress = async ([before]) => eventually(async () => (await scene.totals())[0] > before, PATIENCE)
      await progress([0])
      await scene.server.restart({ crash })
      await progress(await scene.totals())
      const rounds = await stop()
      await settle()
      assert.deepEqual(new Set(await scene.totals()), new Set([rounds]))
    })
  }

  test('commits that a crash forgets, because they were not synchronous, are sent again', async () => {
    const lazy = {
      postgres: ['-c', 'synchronous_commit=off', '-c', 'wal_writer_delay=10s', '-c', 'bgwriter_lru_maxpages=0'],
      mariadb: ['--innodb-flush-log-at-trx-commit=0', '--innodb-flush-log-at-timeout=2700'],
    }
    const scene = new Scene(await serverOf(kind, { args: lazy[kind] }))
    await scene.posts(1)
    const { engine, likes, settle } = await scene.engine()
    let total = 0
    // The server may happen to write its log just before the crash.
    await eventually(async () => {
      // This write must survive: without hotlane's own rows, a loss is reported and nothing is sent again.
      if (kind === 'mariadb') await scene.server.query('SET GLOBAL innodb_flush_log_at_trx_commit = 1')
      await likes.incrNow(1)
      await scene.server.query(kind === 'postgres' ? 'CHECKPOINT' : 'SET GLOBAL innodb_flush_log_at_trx_commit = 0')
      likes.incr(1, 10)
      total += 11
      await settle()
      await scene.server.restart({ crash: true })
      await likes.incrNow(1, 0).catch(() => {})
      await settle()
      return (await engine.stats()).flush.replays > 0
    }, PATIENCE)
    assert.deepEqual(await scene.totals(), [total])
  })
})
