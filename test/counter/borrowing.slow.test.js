// A counter that is opened without options, and retentions that differ between processes. retentions-1.json is never rewritten.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { systemClock } from '../../dist/base/clock.js'
import { Keyspace } from '../../dist/counter/stores/keys.js'
import { Scene, logOf } from '../journal/scene.js'
import { eventually, rejects, throws } from '../support/expect.js'
import { startProxy } from '../support/proxy.js'
import { onEachStore } from '../support/stores.js'
import { defer } from '../support/suite.js'

const MINUTE = 60_000
const DAY = 1440 * MINUTE
const PATIENCE = { timeoutMs: 30_000 }
const RICH = { keyPattern: 'post:*:likes', rollup: true, leaderboard: { windows: ['day'] }, timeZone: 'Asia/Tokyo' }

const keyOf = (prefix, rest) => new Keyspace(prefix, false).key(0, rest)
const richIn = (prefix) => ({ ...RICH, keyPattern: prefix + RICH.keyPattern })
const recordAt = (counter, at, id = 1) =>
  counter.record({ id, eventId: systemClock.uniqueId(), at }, { backfill: true })
const hourOf = (daysAgo) => Math.floor((Date.now() - daysAgo * DAY) / (60 * MINUTE)) * 60 * MINUTE
const countIn = (counter, from, id = 1) => counter.sum(id, { from, to: from + 60 * MINUTE })

/** An id's total, history and rank. */
async function viewsOf(counter, id) {
  const ranked = (await counter.top(10)).find((entry) => entry.id === String(id))
  return [await counter.get(id), await counter.sum(id, { last: '1h' }), ranked?.count]
}

onEachStore(
  'a process that gives no options',
  (test, kind) => {
    test('counts, reads and deletes by the stored definition', async ({ open, prefix }) => {
      const [application, script] = [open(), open()]
      const likes = application.counter('likes', { ...richIn(prefix), shards: 3 })
      likes.incrMany([1, 2], 4)
      await application.flush()

      const borrowed = script.counter('likes')
      borrowed.incr(1, 5)
      await borrowed.delete(2)
      await script.flush()
      for (const counter of [likes, borrowed]) {
        assert.deepEqual(await viewsOf(counter, 1), [9, 9, 9])
        assert.deepEqual(await viewsOf(counter, 2), [0, 0, undefined])
      }
      await rejects(borrowed.set(1, 0), 'INVALID_ARGUMENT', 'shards')
      await rejects(borrowed.top(1, { window: 'hour' }), 'INVALID_ARGUMENT', 'leaderboard.windows')
      assert.deepEqual([application.errors, script.errors], [[], []])
    })

    test('has its first calls answered in their order, and before close', async ({ open, prefix }) => {
      await open().counter('likes', richIn(prefix)).incrNow(1)
      const script = open()
      const likes = script.counter('likes')
      const calls = [likes.set(1, 10), likes.incrNow(1), likes.tryIncr(1, 1, { max: 11 }), script.close()]
      assert.deepEqual(await Promise.all(calls), [true, 11, { applied: false, value: 11 }, undefined])
    })

    if (kind === 'cluster') return

    test('reads local times in the stored zone, once it has that', async ({ open, prefix }) => {
      const likes = open().counter('likes', richIn(prefix))
      await likes.incrNow(2)
      const [script, day] = [open(), new Date(Date.now() - 3 * DAY).toISOString().slice(0, 10)]
      throws(() => script.counter('likes').incrAt(`${day}T23:30`, 1), 'INVALID_ARGUMENT', 'await engine.ready()')
      await script.ready()
      script.counter('likes').incrAt(`${day}T23:30`, 1)
      await script.flush()
      assert.equal(await countIn(likes, Date.parse(`${day}T14:00Z`)), 1)
    })

    test('adds to a distinct count by its stored definition', async ({ open, prefix }) => {
      const [application, script] = [open(), open()]
      const visitors = application.distinct('visitors', { keyPattern: `${prefix}seen:*`, rollup: true })
      visitors.add(1, 'ann')
      await application.flush()
      script.distinct('visitors').add(1, 'bob')
      await script.flush()
      assert.deepEqual([await visitors.count(1), await visitors.count(1, { last: '2h' })], [2, 2])
    })

    test('never takes expireAfter', async ({ open, client, prefix }) => {
      await open()
        .counter('likes', { keyPattern: `${prefix}n:*`, expireAfter: '1h' })
        .incrNow(1)
      await open().counter('likes').incrNow(2)
      assert.equal(await client.pttl(`${prefix}n:2`), -1)
    })

    test('passes over the line of a 1.1 process without options, but not over {}', async ({ open, client, prefix }) => {
      const lines = ['{"name":"likes"}', '{"name":"likes","windows":[]}'].map((text) => `AAAAAAAA ${text}`)
      await client.hset(keyOf(prefix, 'definitions'), 'likes', lines.join('\n'))
      assert.deepEqual(await open().counter('likes').top(1), [])
      const plain = open().counter('likes', {})
      await rejects(plain.top(1), 'INVALID_ARGUMENT', 'no ranks')
      await eventually(async () => /^.*plain/.test(await client.hget(keyOf(prefix, 'definitions'), 'likes')), PATIENCE)
      await rejects(open().counter('likes').top(1), 'INVALID_ARGUMENT', 'no ranks')
    })

    test('takes what is stored at its first use, and is told of a later change', async ({ open }) => {
      const [late, early] = [open(), open()]
      late.counter('likes')
      await early.counter('likes').incrNow(1)
      const application = open()
      application.counter('likes', { leaderboard: true }).incr(2, 3)
      await application.flush()
      assert.deepEqual(await late.counter('likes').top(1), [{ id: '2', count: 3 }])
      await eventually(() => early.errors.length > 0, PATIENCE)
      assert.match(early.errors[0].message, /'likes' has been defined anew .* leaderboard is off here and on there/)
      assert.deepEqual(late.errors, [])
    })

    test('sends nothing before a flush is due', async ({ open, client, prefix }) => {
      const engine = open()
      engine.counter('likes').incr(1)
      await engine.stats()
      assert.equal(await engine.counter('likes').get(1), 1)
      assert.deepEqual([await client.get(`${prefix}likes:1`), (await engine.stats()).pendingKeys], [null, 1])
    })

    test("refuses ids that a stored pattern could turn into hotlane's own keys", async ({ open, prefix }) => {
      const likes = open().counter('likes')
      for (const id of [keyOf(prefix, 'markers'), 'hl:n1:x', 'l:c1:x'])
        throws(() => likes.incr(id), 'INVALID_ARGUMENT', 'own keys')
      for (const id of ['hl:7', 'dhl:n1:x', 'a:b1:c']) assert.equal(await likes.incrNow(id), 1)
    })

    test('is refused other options later, whatever it has borrowed', async ({ open }) => {
      await open().counter('likes', { rollup: true }).incrNow(1)
      const engine = open()
      await engine.counter('likes').get(1)
      throws(() => engine.counter('likes', { rollup: true }), 'INVALID_ARGUMENT', 'first opened without any')
    })

    test('writes nothing to Redis for a counter in SQL, if it has no database', async ({ open, client, prefix }) => {
      const line = 'AAAAAAAA {"name":"likes","sql":{"table":"posts","column":"likes"}}'
      await client.hset(keyOf(prefix, 'definitions'), 'likes', line)
      const engine = open()
      await rejects(engine.counter('likes').incrNow(1), 'STORE_REJECTED', /table 'posts'.*without `sql`/)
      await rejects(engine.ready(), 'STORE_REJECTED', 'without `sql`')
      engine.counter('likes').incr(1)
      await eventually(() => engine.errors.some(({ message }) => message.includes('without `sql`')), PATIENCE)
      assert.deepEqual([(await engine.stats()).pendingKeys, await client.exists(`${prefix}likes:1`)], [1, 0])
      await client.hdel(keyOf(prefix, 'definitions'), 'likes')
      await engine.flush()
    })

    /** An application that has stored its definition, and a journal for scripts that cannot reach Redis. */
    async function outage({ open, server, prefix }) {
      const likes = open().counter('likes', richIn(prefix))
      await likes.incrNow(1, 4)
      const proxy = await startProxy(server)
      defer(() => proxy.stop())
      await proxy.stop()
      const scene = new Scene(server)
      Object.assign(scene.options, { redis: proxy.url, prefix, timeout: '10m' })
      return { likes, proxy, scene }
    }

    test('counts and journals through an outage, and keeps each minute', async (context) => {
      const { likes, proxy, scene } = await outage(context)
      const engine = scene.open()
      const borrowed = engine.counter('likes')
      borrowed.incrMany(Array.from({ length: 1200 }, (_, i) => i + 1))
      const event = (at) => borrowed.record({ id: 1, eventId: `${at}`, at }, { allowJournal: true })
      const earlier = hourOf(1 / 8)
      assert.equal(await event(earlier), 'journaled')
      await rejects(event('2026-12-01T09:30'), 'STORE_UNAVAILABLE')
      await rejects(event(hourOf(2)), 'STORE_UNAVAILABLE')
      await proxy.start()
      await engine.flush()
      assert.deepEqual([await viewsOf(likes, 1), await countIn(likes, earlier)], [[6, 5, 6], 1])
      assert.equal(await likes.sum(1200, { last: '1h' }), 1)
      assert.equal((await engine.stats()).pendingKeys, 0)
    })

    for (const [ending, body] of Object.entries({ 'ends at once': 'await engine.close()', 'is killed': 'die()' })) {
      test(`that ${ending} in an outage leaves its counts to an adopter`, async (context) => {
        const { likes, proxy, scene } = await outage(context)
        await scene.start(`likes.incr(1, 5); await engine.stats(); ${body}`).exited
        await proxy.start()
        assert.deepEqual(await scene.recover(), { adopted: 1, lostCounts: 0, errors: [] })
        assert.deepEqual(await viewsOf(likes, 1), [9, 9, 9])
      })
    }

    test('that is killed once it has the definition has each count adopted once', async (context) => {
      const { likes, proxy, scene } = await outage(context)
      const child = scene.start(`
        likes.incr(1, 5)
        await meet(await engine.stats())
        await likes.get(1)
        likes.incr(1, 2)
        await engine.stats()
        die()`)
      await child.message()
      await proxy.start()
      child.send('go')
      await child.exited
      assert.match(logOf(scene.journals()[0]), /"borrow":"wanted".*"borrow":"taken"/s)
      await scene.recover()
      assert.deepEqual(await viewsOf(likes, 1), [11, 11, 11])
    })

    test('has its journal reported as lost if the counter turns out to need a database', async (context) => {
      const { proxy, scene } = await outage(context)
      await scene.crash("engine.counter('rows').incr(7, 3)")
      const line = 'AAAAAAAA {"name":"rows","sql":{"table":"posts","column":"likes"}}'
      await context.client.hset(keyOf(context.prefix, 'definitions'), 'rows', line)
      await proxy.start()
      const { lostCounts, errors } = await scene.recover()
      assert.deepEqual([lostCounts, errors[0].counts], [3, [{ kind: 'counter', name: 'rows', id: '7', amount: 3 }]])
    })
  },
  ['redis', 'cluster'],
)

onEachStore(
  'retentions that differ',
  (test) => {
    const LONG = { rollup: { hour: '400d' } }

    /** An application that has ended, with a count from 200 days ago. Resolves to a way to read that. */
    async function oldHistory(open) {
      const [application, hour] = [open(), hourOf(200)]
      await recordAt(application.counter('views', LONG), hour)
      await application.close()
      return hour
    }
    const storedIn = async ({ client, prefix }, hour) =>
      client.hget((await client.keys(`${prefix}*:hours:views:0:1`))[0], hour / MINUTE)

    test("a script's shorter one trims nothing, and expires nothing early", async (context) => {
      const { open, client, prefix } = context
      const hour = await oldHistory(open)
      const views = open().counter('views', { rollup: true })
      await Promise.all([views.incrNow(1), views.incrNow(2)])
      assert.equal(await storedIn(context, hour), '1')
      assert.ok((await client.pttl((await client.keys(`${prefix}*:hours:views:0:2`))[0])) > 399 * DAY)
    })

    test('nor does one that ran before the longer one began, and has yet to hear of it', async (context) => {
      const views = context.open().counter('views', { rollup: true })
      await views.incrNow(2)
      const hour = await oldHistory(context.open)
      await views.incrNow(1)
      assert.equal(await storedIn(context, hour), '1')
    })

    test('the definition that a 1.1 process stored counts as stated', async (context) => {
      const hour = await oldHistory(context.open)
      await context.client.del(keyOf(context.prefix, 'retentions'))
      await context.open().counter('views', { rollup: true }).incrNow(1)
      assert.equal(await storedIn(context, hour), '1')
    })

    test('the fixture opens, and the longest of each step holds', async ({ open, client, prefix }) => {
      await client.hset(
        keyOf(prefix, 'retentions'),
        JSON.parse(readFileSync(new URL('retentions-1.json', import.meta.url))),
      )
      await open()
        .counter('views', { rollup: { minute: '1h', hour: '1d', day: '2d' } })
        .incrNow(1)
      const lifetimes = ['minutes', 'hours', 'days'].map(async (step) =>
        client.pttl((await client.keys(`${prefix}*:${step}:*`))[0]),
      )
      const [minutes, hours, days] = await Promise.all(lifetimes)
      assert.deepEqual([Math.round(minutes / DAY), Math.round(hours / DAY), days], [7, 400, -1])
    })

    test('shortenRetention makes a shorter one hold at once', async (context) => {
      const hour = await oldHistory(context.open)
      const views = context.open().counter('views', { rollup: true })
      await rejects(context.open().counter('views').shortenRetention(), 'INVALID_ARGUMENT', 'with its options')
      await views.shortenRetention()
      await views.incrNow(1)
      assert.equal(await storedIn(context, hour), null)
    })

    for (const [days, left] of [
      [29, '1'],
      [31, null],
    ]) {
      test(`a longer one that was last stated ${days} days ago ${left ? 'holds' : 'has lapsed'}`, async (context) => {
        const { open, client, prefix } = context
        const hour = await oldHistory(open)
        const successor = open()
        await successor.counter('views', { rollup: true }).incrNow(2)
        await successor.close()
        const key = keyOf(prefix, 'retentions')
        const [raisedAt, [day, ...kept]] = JSON.parse(await client.hget(key, 'views'))
        assert.deepEqual(kept, [2 * DAY, 400 * DAY, 1e13])
        await client.hset(key, 'views', JSON.stringify([raisedAt, [day - days, ...kept]]))
        await open().counter('views', { rollup: true }).incrNow(1)
        assert.equal(await storedIn(context, hour), left)
      })
    }
  },
  ['redis'],
)
