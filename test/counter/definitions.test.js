// Processes that disagree on a counter, and options without effect. definitions-1.json is never rewritten.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { systemClock } from '../../dist/base/clock.js'
import { checkDefinition } from '../../dist/counter/shared/definition.js'
import { differences } from '../../dist/counter/stores/redis/differences.js'
import { Keyspace } from '../../dist/counter/stores/keys.js'
import { Registry } from '../../dist/counter/stores/redis/registry.js'
import { checkTarget } from '../../dist/redis/shared/target.js'
import { RedisClient } from '../../dist/redis/client.js'
import { runSource } from '../support/child.js'
import { eventually } from '../support/expect.js'
import { startRedis } from '../support/redis.js'
import { onEachStore, openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'

const [[KEY, FIXTURE]] = Object.entries(
  JSON.parse(readFileSync(new URL('definitions-1.json', import.meta.url), 'utf8')),
)
const LIKES = { keyPattern: 'post:*:likes', expireAfter: '1h' }
const VIEWS = { shards: 4, rollup: true, leaderboard: { windows: ['day'] }, timeZone: 'Asia/Tokyo', dedupeWindow: '1m' }
const define = (name, options) => checkDefinition(name, options, 'app:')

onEachStore(
  'engines that define a counter differently',
  (test) => {
    test('each is told what differs, one that only reads too, and counting goes on', async ({ open }) => {
      const [rich, plain, reader] = [open(), open(), open()]
      await rich.counter('plays', { rollup: true, leaderboard: true }).incrNow(1, 10)
      await plain.counter('plays', {}).incrNow(1, 90)
      reader.counter('plays', {})
      await eventually(() => [rich, plain, reader].every(({ errors }) => errors.length > 0), { timeoutMs: 20_000 })
      assert.match(
        rich.errors[0].message,
        /'plays' differently: rollup is on here and off there; leaderboard is on here/,
      )
      for (const { errors } of [plain, reader]) {
        assert.deepEqual(
          errors.map(({ code }) => code),
          ['INVALID_ARGUMENT'],
        )
        assert.match(errors[0].message, /rollup is off here and on there; leaderboard is off here/)
      }
      assert.equal(await plain.counter('plays').incrNow(1), 101)
    })
  },
  ['redis', 'cluster'],
)

const test = suite('the registry of definitions')
let redis

test.before(async () => {
  redis = await startRedis()
  defer(() => redis.stop())
})
test.before.each(() => redis.client.flushall())

/** One process's registry, in a hurry. `looks(n)` resolves once it has begun n more looks. */
async function start(definitions, { url = redis.url, repeatMs = 0 } = {}) {
  const client = await RedisClient.open(checkTarget('redis', url), {
    clock: systemClock,
    timeoutMs: 10_000,
    report: () => {},
  })
  const [events, sent] = [[], []]
  const attempt = client.attempt.bind(client)
  client.attempt = (slot, request) => (sent.push(request.script ? 'script' : request.args[0]), attempt(slot, request))
  const report = ({ message }) => events.push(message)
  const registry = new Registry(
    client,
    new Keyspace('app:', false),
    { clock: systemClock, report },
    {
      lookMs: 10,
      repeatMs,
    },
  )
  registry.announce(definitions)
  const stop = () => [registry, client].forEach((each) => each.close())
  defer(stop)
  const looks = (count) => {
    const from = sent.length
    return eventually(() => sent.slice(from).filter((command) => command === 'hget').length >= count)
  }
  await looks(2)
  return { registry, client, events, sent, looks, stop }
}

async function user(name, ...rights) {
  await redis.client.acl('SETUSER', name, 'on', '>pass', '~*', ...rights)
  return `redis://${name}:pass@${redis.address}`
}

test('every option that differs is named, and no other', () => {
  const between = (here, there) => differences(define('a', here), define('a', there), 'app:')
  assert.deepEqual(between(VIEWS, { rollup: { hour: '1s' }, leaderboard: true }), [
    'shards is 4 here and 1 there',
    'rollup.hour is 7776000000 ms here and 1000 ms there',
    "leaderboard.windows is ['day'] here and [] there",
    "timeZone is 'Asia/Tokyo' here and 'UTC' there",
    'dedupeWindow is 60000 ms here and 86400000 ms there',
  ])
  assert.deepEqual(between({}, LIKES), [
    "keyPattern is 'app:a:*' here and 'post:*:likes' there",
    'expireAfter is off here and 3600000 ms there',
  ])
  assert.deepEqual(between({}, { keyPattern: 'app:a:*', shards: 1 }), [])
  for (const timeZone of ['Asia/Kathmandu', 'Asia/Katmandu']) {
    assert.deepEqual(differences(define('a', { timeZone: 'Asia/Kathmandu' }), { name: 'a', timeZone }, ''), [])
  }
})

test('events repeat while both run and stop when one has gone, for a user who may not call TIME', async () => {
  const url = await user('plain', '+@read', '+@write', '+@scripting', '+@connection')
  const old = await start([define('a')], { url })
  const fresh = await start([define('a', { shards: 2 })], { url })
  await eventually(() => old.events.length >= 3 && fresh.events.length >= 3)
  old.stop()
  await eventually(async () => {
    const told = fresh.events.length
    await fresh.looks(10)
    return fresh.events.length === told
  })
  assert.deepEqual(await fresh.registry.latest(), [{ name: 'a', shards: 2 }])
})

test('a name is spoken of once in its interval', async () => {
  const [first] = await Promise.all([1, 2].map((shards) => start([define('a', { shards })], { repeatMs: 60_000 })))
  await eventually(() => first.events.length > 0)
  await first.looks(10)
  assert.equal(first.events.length, 1)
})

test('a successor hears nothing of those that have gone, and a name keeps four definitions', async () => {
  for (let shards = 1; shards <= 6; shards++) {
    const { events, looks, stop } = await start([define('a', { shards })])
    await looks(3)
    stop()
    assert.deepEqual(events, [])
  }
  assert.deepEqual((await redis.client.hget(KEY, 'a')).match(/(?<=shards":)\d/g), ['6', '5', '4', '3'])
})

test('thousands of counters that agree cost one HGET a look, and one that differs is found', async () => {
  const many = Array.from({ length: 4000 }, (_, index) => define(`c${index}`))
  const [first, second] = [await start(many), await start(many)]
  await eventually(async () => {
    first.sent.length = 0
    await first.looks(5)
    return !first.sent.includes('script')
  })
  assert.deepEqual([await redis.client.hlen(KEY), first.events, second.events], [4001, [], []])
  await start([define('c3210', { shards: 2 })])
  await eventually(() => first.events.some((message) => message.includes("'c3210'")))
})

test('past 16,384 names no new one is kept', async () => {
  await redis.client.hset(KEY, '', 'AAAAAAAA 16383')
  const { registry } = await start([define('a'), define('b')])
  assert.deepEqual(await registry.latest(), [{ name: 'a' }])
})

test('a store that is full, refuses, or has lost the key is told again later, without an event', async () => {
  const url = await user('barred', '+@all', '-@scripting')
  await redis.client.config('SET', 'maxmemory', 1)
  defer(() => redis.client.config('SET', 'maxmemory', 0))
  const both = [await start([define('a')]), await start([define('b')], { url })]
  assert.equal(await redis.client.exists(KEY), 0)
  await redis.client.config('SET', 'maxmemory', 0)
  await user('barred', '+@all')
  const recorded = () => eventually(async () => (await redis.client.hlen(KEY)) === 3)
  await recorded()
  await redis.client.flushall()
  await recorded()
  assert.deepEqual(
    both.flatMap(({ events }) => events),
    [],
  )
})

test('a reader on a replica keeps its connection, and is told once', async () => {
  await start([define('a', { shards: 2 })])
  const replica = await startRedis({ args: ['--replicaof', redis.host, redis.port] })
  defer(() => replica.kill())
  await eventually(async () => (await replica.client.exists(KEY)) === 1)
  const { events, looks } = await start([define('a')], { url: replica.url })
  await looks(5)
  assert.equal(events.length, 1)
  assert.match(events[0], /shards is 1 here and 2 there/)
})

test('what processes leave behind, however briefly they ran, is the fixture', async () => {
  for (const counters of [{ views: null }, { views: VIEWS, 'post likes': LIKES }]) {
    const { stderr } = await runSource(`
      import { createEngine } from 'hotlane'
      const engine = createEngine({ redis: '${redis.url}', prefix: 'app:' })
      for (const [name, options] of Object.entries(${JSON.stringify(counters)})) engine.counter(name, options ?? undefined).incr(1)`)
    assert.equal(stderr, '')
  }
  const fields = Object.entries(await redis.client.hgetall(KEY))
  const unstamped = fields.map(([name, lines]) => [name, lines.replace(/^[\w-]{8} /gm, 'AAAAAAAA ')])
  assert.deepEqual([Object.fromEntries(unstamped), await redis.client.pttl(KEY)], [FIXTURE, -1])
})

test('the fixture opens, beside fields that make no sense', async () => {
  await redis.client.hset(KEY, { ...FIXTURE, junk: 'x {', more: 'x null' })
  const { registry, events } = await start([define('views', VIEWS)])
  const latest = (await registry.latest()).sort((a, b) => a.name.localeCompare(b.name))
  assert.equal(JSON.stringify(latest), JSON.stringify([define('post likes', LIKES), define('views', VIEWS)]))
  assert.deepEqual([events, await redis.client.hget(KEY, 'views')], [[], FIXTURE.views])
})

test('a timeZone that nothing uses gets one event, and one that is used gets none', async () => {
  const engine = openEngine()
  const timeZone = 'Asia/Tokyo'
  engine.counter('history', { timeZone, rollup: true })
  engine.counter('windows', { timeZone, leaderboard: { windows: ['day'] } })
  for (const total of [1, 2])
    assert.equal(await engine.counter('idle', { timeZone, leaderboard: true }).incrNow(1), total)
  assert.deepEqual(
    engine.errors.map(({ code }) => code),
    ['INVALID_ARGUMENT'],
  )
  assert.match(engine.errors[0].message, /^timeZone: has no effect on the counts of 'idle'/)
})

test.run()
