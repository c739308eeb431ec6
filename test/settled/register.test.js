// What `settled` stores, who stays out of it, and how it answers without a server.
// format-1.json is what released versions have stored. It must open for ever, so it is never rewritten.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { createTestEngine } from 'hotlane/testing'
import { Watermark } from '../../dist/counter/service/settling/watermark.js'
import { SteppedClock } from '../../dist/testing/stepped-clock.js'
import { eventually, rejects } from '../support/expect.js'
import { started } from '../support/reach.js'
import { startRedis } from '../support/redis.js'
import { startSql } from '../support/sql.js'
import { openEngine } from '../support/stores.js'
import { defer, suite } from '../support/suite.js'
import { PATIENCE, YES } from './fleet.js'

const FIXTURE = JSON.parse(readFileSync(new URL('format-1.json', import.meta.url), 'utf8'))
const ENTRY = JSON.parse(FIXTURE.entry)
const DEAD = { writer: FIXTURE.writer, host: 'api-7', pid: 42, lastSeen: new Date(ENTRY.seenMs) }
const LIKES = { sql: { table: 'posts', column: 'likes' } }
const HOUR_MS = 3_600_000

const open = (options) => openEngine({ prefix: FIXTURE.prefix, timeout: '60s', ...options })
const writersOf = ({ waitingFor }) => waitingFor.map(({ writer }) => writer)

/** `entries` reads the register as an object, without hotlane. */
async function assertOpensFixture(engine, options, entries) {
  const before = ENTRY.throughMs + 1
  assert.deepEqual(await engine.settled({ before: ENTRY.throughMs, wait: 0 }), YES)
  assert.deepEqual(await engine.settled({ before, wait: 0 }), { settled: false, waitingFor: [DEAD], refused: 0 })
  assert.deepEqual(await engine.settled({ before, ignore: [DEAD.writer] }), YES)
  assert.deepEqual(
    await entries(),
    {},
    'an abandoned entry that is ignored goes, and an engine without counters has none',
  )
  engine.counter('likes', options)
  await engine.ready()
  const written = JSON.parse((await entries())[engine.handle.id])
  assert.deepEqual([Object.keys(written), written.format, written.pid], [Object.keys(ENTRY), 1, process.pid])
  await engine.close()
  assert.deepEqual([await entries(), engine.errors], [{}, []])
}

const test = suite('settled', { timeoutMs: 120_000 })
let redis
test.before(async () => (redis = await started(startRedis())))
test.before.each(() => redis.client.flushall())

test('it checks its options', async () => {
  const [engine, before] = [open(), Date.now()]
  await rejects(engine.settled(), 'INVALID_ARGUMENT', /before/)
  await rejects(engine.settled({ before: '2027-01-01' }), 'INVALID_ARGUMENT', /no time zone/)
  await rejects(engine.settled({ before: 'yesterday' }), 'INVALID_ARGUMENT', /cannot read/)
  await rejects(engine.settled({ before: Math.floor(before / 1000) }), 'INVALID_ARGUMENT', /seconds/)
  await rejects(engine.settled({ before, wait: 'long' }), 'INVALID_ARGUMENT', /wait/)
  await rejects(engine.settled({ before, ignore: 'abc' }), 'INVALID_ARGUMENT', /ignore/)
  await rejects(engine.settled({ before, ignore: [DEAD] }), 'INVALID_ARGUMENT', /ignore/)
  await rejects(engine.settled({ before, timeout: 1 }), 'INVALID_ARGUMENT', /timeout/)
  assert.deepEqual(await engine.settled({ before: '2020-01-01T00:00+09:00' }), YES)
})

test('on the embedded store it flushes, never vouches for the future, and ends with the engine', async () => {
  const engine = open()
  engine.counter('likes').incr(1)
  assert.deepEqual(await engine.settled({ before: new Date() }), YES)
  assert.equal((await engine.stats()).pendingKeys, 0)
  const before = Date.now() + HOUR_MS
  assert.deepEqual(writersOf(await engine.settled({ before, wait: 0 })), [engine.handle.id])
  await Promise.all([rejects(engine.settled({ before, wait: '2h' }), 'CLOSED'), engine.close()])
})

test('on the test engine it goes by the clock of the test, and rejects in an outage', async () => {
  const engine = createTestEngine({ flushInterval: '1h' }).on('error', () => {})
  defer(() => engine.close())
  engine.counter('likes', LIKES).incr(1)
  assert.deepEqual(await engine.settled({ before: engine.now() }), YES)
  assert.equal((await engine.stats()).pendingKeys, 0)
  const before = engine.now() + HOUR_MS
  assert.equal((await engine.settled({ before, wait: 0 })).settled, false)
  await engine.advance('1h')
  engine.setReachable(false)
  await rejects(engine.settled({ before, wait: 0 }), 'STORE_UNAVAILABLE')
  engine.setReachable(true)
  assert.deepEqual(await engine.settled({ before }), YES)
})

test('format 1 opens in Redis', async () => {
  await redis.client.hset(FIXTURE.redisKey, FIXTURE.writer, FIXTURE.entry)
  await assertOpensFixture(open({ redis: redis.url }), {}, () => redis.client.hgetall(FIXTURE.redisKey))
})

test('an entry that is damaged, or of a later format, is waited for', async () => {
  const later = JSON.stringify({ ...ENTRY, format: 2 })
  await redis.client.hset(FIXTURE.redisKey, 'damaged', '{', 'later', later)
  const answer = await open({ redis: redis.url }).settled({ before: ENTRY.throughMs - 1, wait: 0 })
  assert.deepEqual(writersOf(answer), ['damaged', 'later'])
})

test('too many abandoned entries become one, which is still waited for', async () => {
  const entryOf = (changes) => JSON.stringify({ ...ENTRY, ...changes })
  const dead = Array.from({ length: 1000 }, (_, i) => [`dead${i}`, entryOf({ throughMs: ENTRY.throughMs + i })])
  await redis.client.hset(FIXTURE.redisKey, ...dead.flat(), 'recent', entryOf({ seenMs: Date.now() }))
  const engine = open({ redis: redis.url })
  engine.counter('likes', {})
  await eventually(async () => (await redis.client.hlen(FIXTURE.redisKey)) === 3, PATIENCE)
  assert.deepEqual(writersOf(await engine.settled({ before: ENTRY.throughMs + 1, wait: 0 })), ['overflow', 'recent'])
})

test('a Redis user who may only read can ask, and neither enters nor hears of it', async () => {
  await redis.client.acl('SETUSER', 'reader', 'on', '>reader', '~*', '+@all', '-@write')
  const reader = open({ redis: `redis://reader:reader@${redis.host}:${redis.port}` })
  const likes = reader.counter('likes', {})
  await reader.ready()
  assert.deepEqual([await likes.get(1), await reader.settled({ before: Date.now() })], [0, YES])
  await reader.close()
  assert.deepEqual([await redis.client.exists(FIXTURE.redisKey), reader.errors], [0, []])
})

test('an engine that counts and cannot enter says so', async () => {
  await redis.client.set(FIXTURE.redisKey, 'in the way')
  const engine = open({ redis: redis.url })
  engine.counter('likes', {}).incr(1)
  await engine.flush()
  await eventually(() => assert.match(engine.errors[0].message, /cannot store its watermark.*WRONGTYPE/), PATIENCE)
})

for (const kind of ['postgres', 'mariadb']) {
  test(`on ${kind}, format 1 opens under any collation, and an engine on a read-only server causes no noise`, async () => {
    const server = await started(startSql(kind))
    await server.query('CREATE TABLE posts (id integer PRIMARY KEY, likes bigint); INSERT INTO posts VALUES (1, 7)')
    const engine = open({ sql: server.url })
    assert.deepEqual(await engine.settled({ before: Date.now() }), YES, 'it needs no tables')
    await engine.ready()
    const insertFixture = `INSERT INTO hotlane_markers VALUES ('${FIXTURE.sqlRow}', 0, 0, '${FIXTURE.entry}', ${2 ** 53 - 1})`
    await server.query(insertFixture)
    async function entries() {
      const rows = await server.query(`SELECT * FROM hotlane_markers WHERE writer LIKE 'watermark:%'`)
      for (const row of rows) assert.equal(Number(row.expires_at), 2 ** 53 - 1, 'no release may prune it')
      return Object.fromEntries(rows.map(({ writer, outcome }) => [writer.split(':')[2], outcome]))
    }
    await assertOpensFixture(engine, LIKES, entries)

    // An ORM that declares the table gives it the database's collation, in which punctuation comes before digits.
    await server.query(
      kind === 'postgres'
        ? 'ALTER TABLE hotlane_markers ALTER writer TYPE varchar(64) COLLATE "und-x-icu"'
        : 'ALTER TABLE hotlane_markers MODIFY writer varchar(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci',
    )
    await server.query(insertFixture)
    await assertOpensFixture(open({ sql: server.url }), LIKES, entries)

    const setting =
      kind === 'postgres' ? 'ALTER USER CURRENT_USER SET default_transaction_read_only' : 'SET GLOBAL read_only'
    await server.query(`${setting} = on`)
    const reader = open({ sql: server.url })
    reader.counter('likes', LIKES)
    // Each waits its turn behind a step of the attempt to enter.
    for (let i = 0; i < 3; i++) assert.deepEqual(await reader.settled({ before: Date.now() }), YES)
    assert.deepEqual([await entries(), reader.errors], [{}, []])
  })
}

test('an idle engine writes to SQL less and less often, but just after each edge of an hour in its zone', async () => {
  const start = Date.UTC(2030, 0, 1, 0, 40)
  const clock = new SteppedClock({ now: 0, date: start })
  const [session, written] = [{}, []]
  const context = {
    clock,
    destination: { nodeOf: () => ({ session }) },
    totals: { batches: 0, replays: 0 },
    report: assert.fail,
  }
  const register = {
    isSql: true,
    time: async () => clock.date(),
    size: async () => 1,
    put: async (_, text) => written.push(JSON.parse(text).throughMs) > 0,
  }
  const watermark = new Watermark(register, {
    outbox: { context, writer: 'idle', lanes: new Map(), events: { since: Infinity } },
    writes: { receipts: { all: new Map() }, restorer: { revision: 0 }, written: () => new Map() },
    drain: async () => {},
    defined: () => [{ ...LIKES, timeZone: 'Asia/Kolkata' }],
  })
  for (let now = 0; now < 3 * HOUR_MS; now += 1000) {
    clock.leapTo(now)
    watermark.tend()
    await new Promise(setImmediate)
  }
  const late = written.filter((ms) => ms > start + 0.75 * HOUR_MS).map((ms) => new Date(ms).toISOString().slice(11, 19))
  assert.deepEqual(late, ['01:30:01', '02:30:01', '03:30:01'])
  assert.ok(written.length < 10, `it wrote ${written.length} times`)
})

test.run()
