// Awaited writes on a thread's own connection. A restart from a snapshot forgets writes just as a failover does.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { Worker } from 'node:worker_threads'
import { systemClock } from '../../dist/base/clock.js'
import { WriteLog } from '../../dist/counter/shared/write-log.js'
import { CounterKeys, Keyspace } from '../../dist/counter/stores/keys.js'
import { RedisCalls } from '../../dist/counter/stores/redis/calls.js'
import { runSource, writeModule } from '../support/child.js'
import { eventually, rejects } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { random } from '../support/random.js'
import { startRedis } from '../support/redis.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const test = suite('awaited writes', { timeoutMs: 120_000 })
const FIXTURE = JSON.parse(readFileSync(new URL('receipts-1.json', import.meta.url), 'utf8'))
const MARKERS = new Keyspace('', false).markers(0)
const PATIENCE = { timeoutMs: 60_000 }
let server

test.before(async () => {
  server = await startRedis()
  defer(() => server.kill())
})
test.before.each(() => server.client.flushall())

const senders = async () => (await server.client.hkeys(MARKERS)).filter((field) => field.startsWith('r1:'))
const lossesOf = ({ errors }) => errors.filter(({ code }) => code === 'COUNTS_LOST')
const totalOf = (id) => server.client.get(`seats:${id}`)

const logged = async () => (await server.client.slowlog('GET', -1)).map(([, , , args]) => args)

async function logAll() {
  await server.client.config('SET', 'slowlog-log-slower-than', 0, 'slowlog-max-len', 100_000)
  defer(() => server.client.config('SET', 'slowlog-log-slower-than', -1))
}

/** An engine behind a proxy, once its calls use this thread's connection. Its first call goes by the service thread. */
async function start(timeout = '60s') {
  const proxy = await startProxy(server)
  defer(() => proxy.stop())
  const engine = openEngine({ redis: proxy.url, timeout })
  const seats = engine.counter('seats', {})
  const before = (await senders()).length
  await eventually(() => seats.incrNow('warm').then(async () => (await senders()).length > before + 1), PATIENCE)
  return { proxy, engine, seats }
}

/** Redis forgets `writes`, and `meanwhile` happens before their process is back. */
async function forget({ proxy, engine }, writes, meanwhile) {
  await server.client.save()
  await writes()
  await proxy.stop()
  await server.restart()
  await meanwhile?.()
  await proxy.start()
  await eventually(() => engine.ready().then(() => engine.flush()), PATIENCE)
}

test('calls that overlap keep their order, whichever thread makes them', async () => {
  const { engine, seats } = await start()
  const first = [seats.set(1, 5), seats.incrNow(1), seats.tryIncr(1, 9, { max: 10 }), seats.get(1)]
  assert.deepEqual(await Promise.all(first), [true, 6, { applied: false, value: 6 }, 6])
  // An old event is the service thread's to judge.
  const old = () => seats.record({ id: 1, eventId: 'old', by: 10, at: '2020-01-01' }, { backfill: true })
  const second = [seats.incrNow(1), old(), seats.incrNow(1, 2), seats.deleteMany([1])]
  assert.deepEqual([await Promise.all(second), await totalOf(1)], [[7, 'counted', 19, undefined], null])
  const third = [seats.set(1, 100), seats.incrNow(1)]
  await engine.flush()
  assert.deepEqual([await totalOf(1), await Promise.all(third)], ['101', [true, 101]])
  seats.incr(1, 10)
  assert.deepEqual([await seats.get(1), await seats.incrNow(1)], [111, 112])
})

test('flushes among calls in flight make at most one new receipt a second', async () => {
  const { engine, seats } = await start()
  const [before, startedAt] = [(await senders()).length, performance.now()]
  for (let round = 0; round < 20; round++) {
    await seats.incrNow(1)
    const write = seats.incrNow(1)
    await new Promise(setImmediate)
    await Promise.all([write, engine.flush()])
  }
  const made = (await senders()).length - before
  assert.ok(made <= 1 + (performance.now() - startedAt) / 1000, `${made} receipts`)
  assert.equal(await totalOf(1), '40')
})

test('a lost reply is fetched again, and a late copy does nothing', async () => {
  const { proxy, seats } = await start()
  assert.deepEqual((await Promise.all([proxy.cutReply(/seats:1/), seats.tryIncr(1, 1, { max: 1 })]))[1], {
    applied: true,
    value: 1,
  })
  const { seats: others, proxy: late } = await start()
  await logAll()
  void late.cutRequest(/seats:2/, { lateMs: 200 })
  assert.deepEqual([await others.incrNow(2), await others.incrNow(2)], [1, 2])
  const isWrite = (args) => /^eval/i.test(args[0]) && args.includes('seats:2')
  await eventually(async () => (await logged()).filter(isWrite).length >= 3, PATIENCE)
  assert.equal(await totalOf(2), '2')
})

test('a write whose reply is lost, and then its receipt, is not sent again', async () => {
  const { proxy, seats } = await start()
  const cut = proxy.cutReply(/seats:1/)
  const unknown = rejects(seats.incrNow(1, 10), 'OUTCOME_UNKNOWN')
  await cut.then(() => proxy.stall())
  await server.client.del(MARKERS)
  proxy.resume()
  await unknown
  assert.equal(await seats.incrNow(1), 11)
})

test('forgotten counts are restored before the next call, and nothing is reported', async () => {
  const first = await start()
  const { engine, seats } = first
  const event = { id: 1, eventId: 'e', by: 100 }
  await forget(first, () => Promise.all([seats.incrNow(1), seats.tryIncr(1, 10, { max: 11 }), seats.record(event)]))
  assert.deepEqual([await seats.get(1), await seats.record(event), await totalOf(1)], [111, 'duplicate', '111'])
  assert.deepEqual(lossesOf(engine), [])
})

test('they wait while the new primary is full', async () => {
  const first = await start()
  const limit = (bytes) => server.client.config('SET', 'maxmemory', bytes)
  const isRefused = () => first.engine.errors.some(({ message }) => /OOM/.test(message))
  let mended
  await forget(
    first,
    () => first.seats.incrNow(1),
    () => limit(1).then(() => void (mended = eventually(isRefused, PATIENCE).finally(() => limit(0)))),
  )
  await mended
  assert.deepEqual([await totalOf(1), lossesOf(first.engine)], ['1', []])
})

test('close lists those that it could not restore', async () => {
  const { proxy, engine, seats } = await start('1s')
  await server.client.save()
  // The timeout is short so that closing is, and a slow machine may need several tries.
  let id = 0
  await eventually(() => seats.incrNow(++id, 7), PATIENCE)
  await proxy.stop()
  await server.restart()
  await server.client.config('SET', 'maxmemory', 1)
  defer(() => server.client.config('SET', 'maxmemory', 0))
  await proxy.start()
  await eventually(() => engine.errors.some(({ message }) => /OOM/.test(message)), PATIENCE)
  const { counts } = await rejects(engine.close(), 'COUNTS_LOST')
  assert.equal(counts.find((each) => each.id === `${id}`).amount, 7)
})

test('restored too are the counts of a worker that was terminated as soon as it had its answer', async () => {
  const first = await start()
  const file = writeModule(`
    import { parentPort } from 'node:worker_threads'
    import { attachEngine } from 'hotlane'
    const seats = attachEngine().counter('seats')
    parentPort.on('message', async (id) => {
      parentPort.postMessage(await seats.incrNow(id))
      if (id === 1) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)
    })`)
  const worker = new Worker(file, { workerData: first.engine.handle })
  defer(() => worker.terminate())
  const ask = (id) => (worker.postMessage(id), once(worker, 'message'))
  const before = (await senders()).length
  await eventually(() => ask('warm').then(async () => (await senders()).length > before), PATIENCE)
  await forget(first, () => ask(1).then(() => worker.terminate()))
  assert.deepEqual([await totalOf(1), lossesOf(first.engine)], ['1', []])
})

test("a forgotten set or delete is reported with its id, and others' counts stay", async () => {
  const first = await start()
  const { engine, seats } = first
  await forget(
    first,
    () => Promise.all([seats.set(1, 100), seats.delete(2)]),
    () => Promise.all([1, 2].map((id) => server.client.incrby(`seats:${id}`, 50))),
  )
  assert.deepEqual(await seats.getMany([1, 2]), [50, 50])
  const listed = () => lossesOf(engine).flatMap(({ counts }) => counts.map(({ id }) => id))
  await eventually(() => assert.deepEqual(listed(), ['1', '2']), PATIENCE)
  assert.match(lossesOf(engine)[0].message, /forgotten the set to 100 of .*1.* in .*seats/)
})

test('a restored tryIncr that leaves the total past its bound is reported', async () => {
  const first = await start()
  const sell = (seats) => seats.tryIncr('show', 10, { max: 10 }).then(({ applied }) => assert.ok(applied))
  await forget(
    first,
    () => sell(first.seats),
    () => sell(openEngine({ redis: server.url, timeout: '60s' }).counter('seats', {})),
  )
  assert.equal(await totalOf('show'), '20')
  await eventually(() => assert.match(lossesOf(first.engine)[0].message, /show.* at 20, past its max of 10/), PATIENCE)
})

test('a process that exits applies the calls that it had made', async () => {
  const { status, stderr } = await runSource(`
    import { createEngine } from 'hotlane'
    const seats = createEngine({ redis: '${server.url}', timeout: '60s', shutdown: { timeout: '60s' } }).counter('seats', {})
    for (let i = 0; i < 50; i++) await seats.incrNow('warm')
    for (let i = 0; i < 600; i++) void seats.incrNow(1)
    await new Promise((resolve) => process.nextTick(resolve))
    process.exit()`)
  assert.deepEqual([status, stderr, await totalOf(1)], [0, '', '600'])
})

test('no request has more than 3,999 arguments', async () => {
  await logAll()
  const engine = openEngine({ redis: server.url, timeout: '60s' })
  const seats = engine.counter('seats', { rollup: true, leaderboard: { windows: ['minute', 'hour', 'day'] } })
  const many = (count, call) => Promise.all(Array.from({ length: count }, (_, i) => call(i)))
  await many(3000, (i) => (i % 2 ? seats.record({ id: 1, eventId: `${i}` }) : seats.tryIncr(1, 1, { max: 1e6 + i })))
  await many(1000, (i) => seats.incr(`{tag}${i}`))
  await engine.flush()
  await many(40, (i) => seats.delete(`{tag}${i}`))
  // The log has a request's first 31 arguments, and the number of the others.
  const more = (await logged()).map((args) => /\((\d+) more arguments/.exec(args.at(-1))?.[1] ?? 0)
  const most = more.reduce((a, b) => Math.max(a, b), 0) + 31
  assert.ok(most > 1000 && most <= 3999, `${most} arguments`)
  assert.deepEqual([await totalOf(1), await totalOf('{tag}999')], ['3000', '1'])
})

test("a rejection has its caller's frames, and duplicates make no key hot", async () => {
  const { engine, seats } = await start()
  await server.client.set('seats:1', 'text')
  async function bookSeat() {
    await seats.incrNow(1)
  }
  assert.match((await rejects(bookSeat, 'STORE_REJECTED')).stack, /bookSeat/)
  await eventually(async () => {
    await Promise.all(Array.from({ length: 200 }, () => seats.record({ id: 'again', eventId: 'e' })))
    await Promise.all(Array.from({ length: 20 }, () => seats.incrNow('busy')))
    const [hottest] = await engine.hotKeys(1)
    return hottest?.id === 'busy'
  }, PATIENCE)
})

test('receipts of format 1 are written as in the fixture, answer a repeat, and are pruned after minutes', async () => {
  const { key, fields } = FIXTURE
  const space = new Keyspace('', false)
  const [calls, counter] = [new RedisCalls(space, systemClock), new CounterKeys({ name: 'seats' }, 0, space)]
  const actions = [
    { kind: 'incr', by: 7 },
    { kind: 'incr', by: 1, bounds: [0, 7] },
  ]
  const write = async (sender, after) => {
    const ticket = { sender, slot: 0, seq: 2, after, incarnation: fields.incarnation }
    const commands = actions.map((action) => ({ counter, id: 1, shard: 0, minute: 0, action }))
    return (
      await calls.write({ ticket, commands }, (_, { script, args }) => server.client.eval(script.source, ...args))
    ).answers
  }
  await server.client.hset(key, fields)
  await server.client.hset(key, 'marker', `1 1 ${Math.floor(Date.now() / 1000) - 3600} `)
  await server.client.hset(key, 'r1:old', `1 0 ${Math.floor(Date.now() / 1000) - 3600} {}`)
  assert.deepEqual([await write('r1:0123456789abcdef01', 1), await totalOf(1)], [['+7', '-7'], null])
  await write('r1:new', 0)
  const stored = await server.client.hgetall(key)
  assert.deepEqual(Object.keys(stored).sort(), ['incarnation', 'marker', 'r1:new'])
  assert.equal(key, MARKERS)
  assert.equal(stored['r1:new'].replace(/\d{10}/, '1750000000'), fields['r1:0123456789abcdef01'])
})

test("a step of Redis's clock prunes no fresh receipt, whose counts would then be sent again", async () => {
  const space = new Keyspace('', false)
  const counter = new CounterKeys({ name: 'seats' }, 0, space)
  const { incarnation } = FIXTURE.fields
  const write = (sender, dateMs) =>
    new RedisCalls(space, { date: () => dateMs }).write(
      {
        ticket: { sender, slot: 0, seq: 1, after: 0, incarnation },
        commands: [{ counter, id: 1, shard: 0, minute: 0, action: { kind: 'incr', by: 1 } }],
      },
      (_, { script, args }) => server.client.eval(script.source, ...args),
    )
  const [earlier, later] = [-3600, 3600].map((seconds) => Math.floor(Date.now() / 1000) + seconds)
  // Redis has jumped an hour ahead of the writers.
  await server.client.hset(MARKERS, { incarnation, 'r1:fresh': `1 0 ${earlier} {}` })
  await write('r1:new', earlier * 1000)
  assert.deepEqual((await senders()).sort(), ['r1:fresh', 'r1:new'])
  // Redis is an hour behind them, and will be put right.
  await write('r1:ahead', later * 1000)
  assert.equal((await server.client.hget(MARKERS, 'r1:ahead')).split(' ')[2], `${later}`)
})

test("a thread's log gives back every entry once, as it wraps and fills", () => {
  const [chance, writer] = [random(1), new WriteLog()]
  const reader = new WriteLog(writer.memory)
  let [added, refused] = [[], 0]
  for (let i = 0; i < 1500; i++) {
    const entry = [i, 'é\n'.repeat(chance.int(5000))]
    if (writer.add(entry, () => {})) added.push(JSON.stringify(entry))
    else refused++
    if (chance() > 0.01 && i < 1499) continue
    assert.deepEqual(reader.take(), added)
    added = []
  }
  assert.ok(refused > 0)
})

test.run()
