// What a distinct count does on every store. Each answer must be that of a plain PFADD and PFCOUNT.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import { writeModule } from '../support/child.js'
import { rejects, throws } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { onEachStore } from '../support/stores.js'
import { defer } from '../support/suite.js'
import { addAll, people, plainCount } from './oracle.js'

const [HOUR_MS, DAY_MS] = [3_600_000, 86_400_000]
const TODAY = Math.floor(Date.now() / DAY_MS) * DAY_MS
const LONG = { rollup: { hour: '30d', day: '400d' } }

const oracle = await startRedis()
defer(() => oracle.kill())
const plain = (members) => plainCount(oracle.client, members)

onEachStore('distinct counts', (test, kind) => {
  test('a count is that of every member, pending ones too, for a hot id and a cold one', async ({ open }) => {
    const engine = open()
    const visitors = engine.distinct('visitors')
    await engine.ready()
    assert.equal(await visitors.count('home'), 0)
    addAll(visitors, 'home', people(30_000))
    addAll(visitors, 'home', people(10_000, 25_000))
    addAll(visitors, 'about', ['ada', 'bob', 'ada'])
    assert.equal(await visitors.count('home'), await plain(people(35_000)))
    assert.equal(await visitors.count('about'), 2)
    assert.deepEqual(engine.errors, [])
  })

  test('any text, number or ObjectId is an id and a member, and is the same in every spelling', async ({ open }) => {
    const visitors = open().distinct('visitors')
    const odd = ['été', '日本', '😀', 'a\0b', '3:abc', ':', '"\\\n', '{x}', '007', 'é'.repeat(512), 'x'.repeat(1024)]
    for (const id of odd) addAll(visitors, id, [...odd, `only ${odd.indexOf(id)}`])
    for (const [i, id] of odd.entries()) assert.equal(await visitors.count(id), await plain([...odd, `only ${i}`]))

    const numbers = Array.from({ length: 3000 }, (_, i) => (i - 1000) * 1_000_003_001)
    for (const [id, spell] of [
      [42, Number],
      ['42', String],
      [42n, BigInt],
    ])
      addAll(visitors, id, numbers.map(spell))
    addAll(
      visitors,
      { toHexString: () => '42' },
      numbers.map((number) => ({ toHexString: () => String(number) })),
    )
    assert.equal(await visitors.count(42), await plain(numbers))

    visitors.add('ab', 'c')
    visitors.add('a', 'bc')
    assert.deepEqual(
      [await visitors.count('ab'), await visitors.count('a'), await visitors.count(['a', 'ab'])],
      [1, 1, 2],
    )
  })

  test('a member of several ids counts once, wherever their keys are and however many', async ({ open }) => {
    const visitors = open().distinct('visitors')
    const ids = Array.from({ length: 450 }, (_, id) => id)
    for (const id of ids) addAll(visitors, id, people(id < 4 ? 4000 : 3, id * 1000))
    const membersOf = (some) => some.flatMap((id) => people(id < 4 ? 4000 : 3, id * 1000))
    for (const some of [[], [0], [0, 0], [0, 1, 2, 3, 9], ids.slice(0, 200), ids])
      assert.equal(await visitors.count(some), await plain(membersOf(some)))
    assert.equal(await visitors.count(Int32Array.of(1, 2, 999)), await plain(membersOf([1, 2])))
  })

  test('history has the members of each hour, day and month, and a range counts each once', async ({ open }) => {
    const engine = open()
    const visitors = engine.distinct('visitors', LONG)
    await engine.ready()
    const start = TODAY - 5 * DAY_MS
    const hours = [0, 1, 23, 24, 50]
    const visiting = (hour) => people(1500, hour * 100)
    for (const hour of hours) addAll(visitors, 'home', visiting(hour), { at: start + hour * HOUR_MS + 59 * 60_000 })
    visitors.add('about', 'ada', { at: new Date(start) })
    const within = (from, to) => hours.filter((hour) => hour >= from && hour < to).flatMap(visiting)
    const range = (from, to) => ({ from: start + from * HOUR_MS, to: start + to * HOUR_MS })

    for (const edges of [
      [0, 1],
      [1, 25],
      [0, 72],
      [1, 51],
      [2, 23],
      [5, 5],
    ])
      assert.equal(await visitors.count('home', range(...edges)), await plain(within(...edges)))
    assert.equal(await visitors.count(['home', 'about'], range(0, 48)), await plain([...within(0, 48), 'ada']))
    assert.equal(await visitors.count('home'), await plain(within(0, 72)))
    assert.equal(await visitors.count('home', { last: '60d' }), await plain(within(0, 72)))
    assert.equal(await visitors.count('home', { last: '2h' }), 0)

    const countsOf = async (span, step) => (await visitors.series('home', { ...span, step })).map(({ count }) => count)
    assert.deepEqual(await countsOf(range(0, 3), 'hour'), [await plain(visiting(0)), await plain(visiting(1)), 0])
    const days = await visitors.series('home', { ...range(0, 48), step: 'day' })
    const labelled = (at) => ({ start: new Date(at), label: new Date(at).toISOString().slice(0, 10) })
    assert.deepEqual(days, [
      { ...labelled(start), count: await plain(within(0, 24)) },
      { ...labelled(start + DAY_MS), count: await plain(within(24, 48)) },
    ])
    for (const { label, count } of await visitors.series('home', { last: '3 months', step: 'month' })) {
      const own = hours.filter((hour) => new Date(start + hour * HOUR_MS).toISOString().startsWith(label))
      assert.equal(count, await plain(own.flatMap(visiting)))
    }
  })

  test('hours and days are those of the time zone, and text is read in it', async ({ open }) => {
    const visitors = open().distinct('visitors', {
      rollup: { hour: Infinity, day: Infinity },
      timeZone: 'Asia/Kathmandu',
    })
    visitors.add('home', 'before', { at: '2024-03-01T23:59:59' })
    visitors.add('home', 'after', { at: '2024-03-01T18:15:00Z' })
    visitors.add('home', 'later', { at: '2024-03-02 00:59' })
    for (const [step, from, to] of [
      ['day', '2024-03-01', '2024-03-03'],
      ['hour', '2024-03-01T23:00', '2024-03-02T01:00'],
    ]) {
      const points = await visitors.series('home', { from, to, step })
      assert.deepEqual(
        points.map(({ count }) => count),
        [1, 2],
      )
    }
  })

  test('a member from before the retention counts for all time only, and such a range is refused', async ({ open }) => {
    const visitors = open().distinct('visitors', { rollup: true })
    visitors.add('home', 'ada', { at: TODAY - 100 * DAY_MS })
    visitors.add('home', 'bob', { at: TODAY - 10 * DAY_MS })
    assert.deepEqual([await visitors.count('home'), await visitors.count('home', { last: '90d' })], [2, 1])
    const from = TODAY - 10 * DAY_MS
    await rejects(visitors.count('home', { from, to: from + HOUR_MS }), 'INVALID_ARGUMENT', 'raise rollup.hour')
    await rejects(visitors.count('home', { last: '91d' }), 'INVALID_ARGUMENT', 'raise rollup.day')
    await rejects(visitors.count('home', { from: TODAY + 60_000, to: TODAY + DAY_MS }), 'INVALID_ARGUMENT', 'any hour')
  })

  test("delete takes the history and the pending members, and a hot id's members count again", async (context) => {
    const engine = context.open()
    const visitors = engine.distinct('visitors', { rollup: { hour: '30d', day: Infinity } })
    await engine.ready()
    const range = { from: '2001-01-01', to: '2001-01-03' }
    visitors.add('home', 'ada', { at: '2001-01-02' })
    await engine.flush()
    addAll(visitors, 'home', people(2000))
    await visitors.delete('home')
    const counts = [undefined, range, { last: '3h' }].map((span) => visitors.count('home', span))
    assert.deepEqual(await Promise.all(counts), [0, 0, 0])
    for (const { client } of context.server?.primaries ?? (context.server ? [context.server] : []))
      assert.deepEqual(await client.keys(`${context.prefix}*home*`), [])

    visitors.add('about', 'ada')
    addAll(visitors, 'home', people(2000))
    await visitors.delete('home')
    addAll(visitors, 'home', people(2000))
    assert.deepEqual([await visitors.count('home'), await visitors.count('about')], [await plain(people(2000)), 1])
  })

  test("a terminated worker's members count, and its filter does not outlast a delete", async ({ open }) => {
    const engine = open()
    const visitors = engine.distinct('visitors', { rollup: true })
    await engine.ready()
    const source = `
      import { parentPort, workerData } from 'node:worker_threads'
      import { attachEngine } from 'hotlane'
      const visitors = attachEngine(workerData).distinct('visitors')
      parentPort.on('message', (members) => parentPort.postMessage(members.forEach((each) => visitors.add(7, each))))`
    const worker = new Worker(writeModule(source), { workerData: engine.handle })
    defer(() => worker.terminate())
    const addThere = (members) => Promise.all([once(worker, 'message'), worker.postMessage(members)])
    await addThere(people(3000))
    await visitors.delete(7)
    await addThere(people(2000))
    addAll(visitors, 7, people(2000, 1500))
    await worker.terminate()
    assert.equal(await visitors.count(7, { last: '3h' }), await plain(people(3500)))
  })

  if (kind === 'memory') return

  test('its keys are plain HyperLogLogs that other writers share, and keep their expiry', async (context) => {
    const { open, client, prefix } = context
    const options = { keyPattern: `${prefix}page:*:uv` }
    const key = `${prefix}page:home:uv`
    await client.pfadd(key, people(3000))
    await client.expire(key, 3600)
    const engines = [open(), open()]
    const [first, second] = engines.map((engine) => engine.distinct('visitors', options))
    await Promise.all(engines.map((engine) => engine.ready()))
    addAll(first, 'home', people(9000, 2000))
    await client.pfadd(key, people(1000, 20_000))
    addAll(second, 'home', people(9000, 8000))
    await engines[1].close()
    const expected = await plain([...people(17_000), ...people(1000, 20_000)])
    assert.deepEqual([await first.count('home'), await client.pfcount(key)], [expected, expected])
    assert.ok((await client.ttl(key)) > 0)
    await first.delete('home')
    assert.equal(await client.exists(key), 0)
  })

  test('a key of another kind loses its members with an event, and others go on', async ({ open, client, prefix }) => {
    const engine = open()
    const visitors = engine.distinct('visitors')
    await client.set(`${prefix}visitors:number`, 5)
    await client.sadd(`${prefix}visitors:set`, 5)
    for (const id of ['number', 'home', 'set']) addAll(visitors, id, ['ada', 'bob'])
    assert.equal(await visitors.count('home'), 2)
    assert.equal((await engine.stats()).lostCounts, 4)
    assert.match(engine.errors[0].message, /visitors:(number|set)'.*WRONGTYPE/)
    await rejects(visitors.count('number'), 'STORE_REJECTED', "visitors:number' holds something that is not a Hyper")
    await rejects(visitors.count(['home', 'set']), 'STORE_REJECTED', "visitors:set' holds something")
    assert.equal(await client.get(`${prefix}visitors:number`), '5')
  })
})

onEachStore(
  'the input of distinct counts',
  (test) => {
    test('what is wrong is named, and adds nothing', async ({ open }) => {
      const engine = open({ prefix: '' })
      const visitors = engine.distinct('visitors')
      addAll(visitors, 'hot', people(500))
      for (const id of ['hot', 'cold']) {
        for (const member of [undefined, null, '', 1.5, NaN, {}, ['a'], '\ud800', 'x'.repeat(1025)])
          throws(() => visitors.add(id, member), 'INVALID_ARGUMENT', /^member: /)
        for (const at of [null, NaN, -1, 'yesterday', new Date(NaN), Date.now() + 2 * DAY_MS, Date.now() * 1000])
          throws(() => visitors.add(id, 'ada', { at }), 'INVALID_ARGUMENT', /^at: /)
        throws(() => visitors.add(id, 'ada', { time: 1 }), 'INVALID_ARGUMENT', "unknown option 'time'")
        for (const bare of [Date.now(), new Date()])
          throws(() => visitors.add(id, 'ada', bare), 'INVALID_ARGUMENT', 'as in { at }')
      }
      for (const id of [undefined, '', 0.5, {}]) throws(() => visitors.add(id, 'ada'), 'INVALID_ARGUMENT', /^id: /)
      assert.equal(await visitors.count(['hot', 'cold']), await plain(people(500)))
      await rejects(visitors.count(['a', null]), 'INVALID_ARGUMENT', 'ids[1]')
      await rejects(visitors.count(Buffer.from('ab')), 'INVALID_ARGUMENT', /^id: /)
      await rejects(visitors.count('a', { last: '1d' }), 'INVALID_ARGUMENT', 'define it with rollup')
      await rejects(visitors.series('a', { last: '1d', step: 'minute' }), 'INVALID_ARGUMENT', /^step: /)
      throws(() => engine.distinct('bare', { keyPattern: '*' }).add('hl:x', 1), 'INVALID_ARGUMENT', 'own keys')
    })

    test('a name has one definition, and is a counter or a distinct count', ({ open }) => {
      const engine = open()
      const visitors = engine.distinct('visitors', { rollup: true })
      assert.equal(engine.distinct('visitors'), visitors)
      assert.equal(engine.distinct('visitors', { rollup: { hour: '48h' } }), visitors)
      throws(() => engine.distinct('visitors', {}), 'INVALID_ARGUMENT', 'already defined with other options')
      throws(() => engine.counter('visitors'), 'INVALID_ARGUMENT', 'open it with engine.distinct')
      engine.counter('views')
      throws(() => engine.distinct('views'), 'INVALID_ARGUMENT', 'open it with engine.counter')
      throws(() => engine.distinct('views:unique'), 'INVALID_ARGUMENT', 'could share keys')
      for (const options of [{ shards: 2 }, { rollup: { minute: '1h' } }])
        throws(() => engine.distinct('other', options), 'INVALID_ARGUMENT', 'unknown option')
    })

    test('after close every add throws, also one that a filter would have taken', async ({ open }) => {
      const engine = open()
      const visitors = engine.distinct('visitors')
      for (let i = 0; i < 200; i++) visitors.add('hot', 'ada')
      const closing = engine.close()
      for (const id of ['hot', 'cold']) throws(() => visitors.add(id, 'ada'), 'CLOSED')
      await rejects(visitors.count('hot'), 'CLOSED')
      await closing
    })

    test('stats and metrics have its members, and hot keys do not', async ({ open }) => {
      const engine = open()
      addAll(engine.distinct('visitors'), 'home', ['ada', 'bob', 'ada'])
      const { byDistinct, byCounter, pendingKeys } = await engine.stats()
      assert.deepEqual(
        [byDistinct, byCounter, pendingKeys],
        [{ visitors: { pendingMembers: 2, sentMembers: 0 } }, {}, 2],
      )
      await engine.flush()
      const text = await engine.metrics()
      assert.match(text, /^hotlane_named_pending_members\{distinct="visitors"\} 0$/m)
      assert.match(text, /^hotlane_named_sent_members_total\{distinct="visitors"\} 2$/m)
      assert.deepEqual(await engine.hotKeys(), [])
    })
  },
  ['memory'],
)
