// An add's columns stay together, and count once, whatever happens to threads, processes and the connection.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { Worker } from 'node:worker_threads'
import { repeatedly } from '../sql/scene.js'
import { onEachDatabase, range } from '../sql/tables.js'
import { writeModule } from '../support/child.js'
import { CORES, maps } from '../support/cores.js'
import { eventually, throws } from '../support/expect.js'
import { tempDir } from '../support/leftovers.js'
import { startProxy } from '../support/proxy.js'
import { random } from '../support/random.js'
import { defer } from '../support/suite.js'
import { AT, COLUMNS, open, PATIENCE, rowsOf, startMetering } from './scene.js'

/** Add number `n` to a row, from 1. Every column then follows from `requests`, so a part of an add would show. */
const valuesOf = (n) => ({ requests: 1, tokens: 3, cost: 0.000007, peak: n })
const TORN = 'tokens <> 3 * requests OR cost <> 0.000007 * requests OR peak <> requests'

const WORKER = `
  import { parentPort, workerData } from 'node:worker_threads'
  import { attachEngine } from 'hotlane'
  const [usage, valuesOf] = [attachEngine().meter('usage'), ${valuesOf.toString()}]
  const [key, at] = [{ org_id: workerData.org, model: 'm' }, { at: Date.parse('${AT.at}') }]
  for (let n = 1; ; n++) {
    usage.add(key, valuesOf(n), at)
    Atomics.store(workerData.done, workerData.org, n)
    if (n === 1) parentPort.postMessage('adding')
  }`

/** Looks for torn rows until the function that it returns is called. */
async function watch(db) {
  const session = await db.session()
  return repeatedly(async () => {
    assert.deepEqual(await session.query(`SELECT * FROM usage_daily WHERE ${TORN}`), [])
    await sleep(5)
  })
}

const requestsOf = async (db) =>
  (await db.query('SELECT requests FROM usage_daily ORDER BY org_id')).map(({ requests }) => Number(requests))

onEachDatabase('faults of meters', (test, isPostgres) => {
  for (const core of isPostgres ? CORES : []) {
    test(`no reader sees a part of an add, while workers add flat out and are terminated at random, on ${core}`, async (db) => {
      await db.create('usage_daily', COLUMNS)
      const { engine, usage, errors } = open(db, {}, { core, flushInterval: '5ms' })
      const [chance, done, script] = [random(1), new Int32Array(new SharedArrayBuffer(24)), writeModule(WORKER)]
      const stop = await watch(db)
      for (let org = 0; org < done.length; org++) {
        const worker = new Worker(script, { workerData: { org, done } })
        defer(() => worker.terminate())
        await once(worker, 'message')
        for (let reads = 1 + chance.int(20); reads > 0; reads--) {
          const { requests, tokens, cost, peak } = await usage.get({ org_id: org, model: 'm' }, AT)
          assert.deepEqual([tokens, Math.round(cost * 1e6), peak], [3 * requests, 7 * requests, requests])
        }
        await worker.terminate()
      }
      await engine.flush()
      await stop()
      assert.deepEqual([await db.query(`SELECT * FROM usage_daily WHERE ${TORN}`), errors], [[], []])
      const stored = await requestsOf(db)
      done.forEach((adds, org) => assert.ok([adds, adds + 1].includes(stored[org]), `${stored[org]} of ${adds}`))
    })

    test(`after kill -9 a journal gives whole adds, each once, on ${core}`, async (db) => {
      await db.create('usage_daily', COLUMNS)
      const options = { journalDir: tempDir(), core }
      // Some adds are stored, some are in the log, and the last are only in the arena.
      const source = (org) => `
        const valuesOf = ${valuesOf.toString()}
        let n = 0
        const add = (count) => { while (count-- > 0) usage.add({ org_id: ${org}, model: 'm' }, valuesOf(++n), AT) }
        add(100); await engine.flush()
        add(20); await engine.stats()
        add(3); usage.add({ org_id: ${org}, model: 'wide' }, { tokens: '9007199254740993' }, AT)
        process.kill(process.pid, 'SIGKILL')`
      for (const org of [1, 2]) assert.equal((await startMetering(db, source(org), options).exited).signal, 'SIGKILL')
      const { engine, errors } = open(db, {}, options)
      await eventually(async () => {
        await engine.flush()
        const rows = await db.query(`SELECT 1 FROM usage_daily WHERE requests >= 120`)
        assert.equal(rows.length, 2)
      }, PATIENCE)
      await engine.close()
      assert.deepEqual(
        [await db.query(`SELECT * FROM usage_daily WHERE model = 'm' AND (${TORN} OR requests > 123)`), errors],
        [[], []],
      )
      if (!maps(core)) return
      const rows = [1, 2].flatMap((org) => [`${org}|m|123|369`, `${org}|wide|0|9007199254740993`])
      assert.deepEqual(await rowsOf(db, 'org_id, model, requests, tokens'), rows)
    })
  }

  test('four processes insert the same new rows in opposite orders', async (db) => {
    await db.create('usage_daily', COLUMNS)
    const source = (backwards) => `
      for (const [model, count] of [['few', 20], ['many', 1500]]) {
        for (let i = 0; i < count; i++) usage.add({ org_id: ${backwards} ? count - 1 - i : i, model }, { requests: 1, cost: 0.25 }, AT)
        process.send(model)
        await once(process, 'message')
        await engine.flush()
      }
      await engine.close()
      process.disconnect()`
    const children = [false, true, false, true].map((backwards) => startMetering(db, source(backwards)))
    for (const model of ['few', 'many']) {
      await Promise.all(children.map((child) => child.message((message) => message === model)))
      for (const child of children) child.send('go')
    }
    for (const { status, stderr } of await Promise.all(children.map(({ exited }) => exited)))
      assert.deepEqual([status, stderr], [0, ''])
    assert.deepEqual(await rowsOf(db, 'requests, cost'), Array(1520).fill('4|1.000000'))
  })

  test('a lost reply doubles nothing, an outage keeps periods apart, and memory is bounded meanwhile', async (db) => {
    await db.create('usage_daily', COLUMNS)
    const proxy = await startProxy(db.server)
    defer(() => proxy.stop())
    const { engine, usage } = open(db, {}, { sql: proxy.url, maxPendingBytes: 256 * 1024 })
    const addAll = (n) => {
      for (const at of ['2026-03-31T23:59:59.999Z', '2026-04-01T00:00Z'])
        usage.add({ org_id: 0, model: 'm' }, valuesOf(n), { at })
    }
    await engine.ready()
    addAll(1)
    await Promise.all([proxy.cutReply(/\bCOMMIT\b/), eventually(() => engine.flush(), PATIENCE)])
    await proxy.stop()
    for (const n of range(50)) {
      addAll(n + 1)
      await engine.stats()
    }
    assert.equal((await engine.stats()).byMeter.usage.pendingRows, 2)
    let taken = 0
    const fill = () => {
      for (; taken < 10_000; taken++) usage.add({ org_id: taken + 1, model: 'm' }, valuesOf(1), AT)
    }
    throws(fill, 'FULL')
    await nextTurn()
    await proxy.start()
    await eventually(() => engine.flush(), PATIENCE)
    const rows = await rowsOf(db, 'day, requests, tokens, cost, peak')
    assert.deepEqual(rows, [
      ...Array(taken).fill('2026-03-14|1|3|0.000007|1'),
      '2026-03-31|51|153|0.000357|51',
      '2026-04-01|51|153|0.000357|51',
    ])
  })
})
