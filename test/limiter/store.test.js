// The Redis store on a real server whose TIME the test sets.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { systemClock } from '../../dist/base/clock.js'
import { Ledger } from '../../dist/limiter/shared/ledger.js'
import { checkRule } from '../../dist/limiter/shared/rule.js'
import { Kind } from '../../dist/limiter/shared/step.js'
import { RedisLimiterStore } from '../../dist/limiter/stores/redis/store.js'
import { random } from '../support/random.js'
import { startRedis } from '../support/redis.js'
import { defer, suite } from '../support/suite.js'

const test = suite("the limiters' Redis store", { timeoutMs: 120_000 })
const HOUR_MS = 3_600_000
const FIXTURE = JSON.parse(readFileSync(new URL('format-1.json', import.meta.url), 'utf8'))

test.before(async (context) => {
  context.redis = await startRedis()
  defer(() => context.redis.kill())
})
test.before.each(({ redis }) => redis.client.flushall())

/** `time.now` must be in the future, or Redis would expire the keys. Each script is run `sends` times. */
function open({ client }, time, { skewMs = 0, sends = 1 } = {}) {
  async function attempt(_, { script, args }) {
    const source = script.source.replace(
      "redis.call('TIME')",
      `{ ${Math.floor(time.now / 1000)}, ${(time.now % 1000) * 1000} }`,
    )
    assert.notEqual(source, script.source)
    for (let send = 1; send < sends; send++) await client.evalBuffer(source, ...args)
    return client.evalBuffer(source, ...args)
  }
  const clock = Object.assign(Object.create(systemClock), { date: () => time.now + skewMs })
  const store = new RedisLimiterStore(
    { clock, prefix: 'p:', timeoutMs: 60_000 },
    { slotOf: () => 0, nodeOf: () => ({ silentMs: 0 }), attempt },
  )
  return (step) =>
    new Promise((resolve, reject) => {
      const done = (result) => (result instanceof Error ? reject(result) : resolve(result))
      store.apply({ kind: Kind.TAKE, id: 'a', limit: step.rule.limit, units: 1, ...step, done })
    })
}

test('it does what the ledger does for random steps, though every batch is sent twice', async ({ redis }) => {
  const rules = [
    checkRule('window', { limit: 1000, per: '8s' }),
    checkRule('bucket', { limit: 70, per: '1s', burst: 1000 }),
    checkRule('calendar', { limit: 1000, resets: 'minute' }),
  ]
  const chance = random(1)
  const time = { now: Date.UTC(2100, 0, 1) }
  const apply = open(redis, time, { sends: 2 })
  const ledger = new Ledger(Infinity, 'refuse')
  const leases = new Map(rules.map((rule) => [rule, []]))
  let [names, renewed] = [0, 0]
  function randomStep() {
    const rule = chance.pick(rules)
    const kind =
      chance() < 0.01 ? Kind.RESET : chance.pick([Kind.TAKE, Kind.TAKE, Kind.GET, Kind.REFUND, Kind.LEASE, Kind.LEASE])
    const step = {
      kind,
      rule,
      id: 'a',
      limit: chance() < 0.9 ? rule.limit : chance.pick([0, 30, 5000]),
      units: 1 + chance.int(150),
    }
    if (kind !== Kind.LEASE) return step
    const { name = 0, size = 0 } = (chance() < 0.7 && leases.get(rule).pop()) || {}
    const keep = chance.int(size + 1)
    return { ...step, renewal: { oldName: name, newName: ++names, keep, giveBack: chance.int(size - keep + 1) } }
  }
  for (let batch = 0; batch < 600; batch++) {
    time.now += chance.int(chance() < 0.05 ? 7000 : 300)
    const steps = Array.from({ length: 1 + chance.int(8) }, randomStep)
    for (const [index, outcome] of (await Promise.all(steps.map(apply))).entries()) {
      const { rule, renewal, kind } = steps[index]
      const expected = ledger.apply(steps[index], time.now)
      for (const field of [
        'ok',
        'granted',
        'free',
        'leased',
        ...(rule.burst || kind === Kind.RESET ? [] : ['endsInMs']),
      ]) {
        assert.ok(
          Math.abs(outcome[field] - expected[field]) < 1e-6,
          `${field} in batch ${batch}: ${JSON.stringify([steps[index], outcome, expected])}`,
        )
      }
      if (renewal)
        leases.get(rule).push({ name: renewal.newName, size: outcome.granted + (outcome.ok ? renewal.keep : 0) })
      if (renewal && outcome.ok) renewed++
    }
  }
  assert.ok(renewed > 100)
})

test("a quota turns on the local edge by the store's clock, as the clocks change and whatever this process's says", async ({
  redis,
}) => {
  const edges = [
    ['day', '2100-03-28T00:00+01:00', '2100-03-29T00:00+02:00'],
    ['day', '2100-10-31T00:00+02:00', '2100-11-01T00:00+01:00'],
    ['month', '2104-02-01T00:00+01:00', '2104-03-01T00:00+01:00'],
  ]
  for (const skewMs of [0, HOUR_MS, -HOUR_MS, -40 * 24 * HOUR_MS]) {
    for (const [resets, ...instants] of edges) {
      const [from, to] = instants.map(Date.parse)
      const rule = checkRule(`${skewMs} ${from}`, { limit: 1, resets, timeZone: 'Europe/Berlin' })
      const time = {}
      async function takeAt(now) {
        time.now = now
        const { ok, date, endsInMs } = await open(redis, time, { skewMs })({ rule })
        assert.equal(date, now + skewMs)
        return [ok, now + endsInMs]
      }
      assert.deepEqual(await takeAt(from - 1), [true, from])
      assert.deepEqual(await takeAt(from), [true, to])
      assert.deepEqual(await takeAt(to - 1), [false, to])
      assert.equal((await takeAt(to))[0], true)
    }
  }
})

test('a foreign value or type under its key is replaced', async ({ redis }) => {
  const rule = checkRule('a', { limit: 2, per: '1h' })
  await redis.client.hset('p:hl:r1:window:a:hash', 'a', 1)
  await redis.client.set('p:hl:r1:window:a:text', 'text')
  const apply = open(redis, { now: FIXTURE.now })
  for (const id of ['hash', 'text']) for (const free of [1, 0]) assert.equal((await apply({ rule, id })).free, free)
})

const FIXTURE_RULES = [
  checkRule('a:b', { limit: 1000, per: '1m' }),
  checkRule('a:b', { limit: 10, per: '1s', burst: 1000 }),
]

test('it writes format 1', async ({ redis }) => {
  const apply = open(redis, { now: FIXTURE.now })
  for (const rule of FIXTURE_RULES) {
    await apply({ rule, units: 100 })
    await apply({ rule, kind: Kind.LEASE, units: 20, renewal: { oldName: 0, newName: 1.5, keep: 0, giveBack: 0 } })
  }
  const [receipt, ...others] = await redis.client.keys('*receipt*')
  assert.match(receipt, /^p:hl:r1:\{\w+\}:receipt:[\da-f]{18}:1$/)
  assert.ok(others.length === 0 && (await redis.client.pttl(receipt)) > 0)
  const stored = {}
  for (const key of await redis.client.keys('p:hl:r1:[wb]*')) {
    stored[key] = {
      hex: (await redis.client.getBuffer(key)).toString('hex'),
      expiresAt: await redis.client.pexpiretime(key),
    }
  }
  assert.deepEqual(stored, FIXTURE.keys)
})

test('it reads format 1', async ({ redis }) => {
  for (const [key, { hex }] of Object.entries(FIXTURE.keys)) await redis.client.set(key, Buffer.from(hex, 'hex'))
  const apply = open(redis, { now: FIXTURE.now + 1000 })
  const renewal = { oldName: 1.5, newName: 0, keep: 0, giveBack: 15 }
  const outcomes = await Promise.all(FIXTURE_RULES.map((rule) => apply({ rule, kind: Kind.LEASE, units: 0, renewal })))
  assert.deepEqual(
    outcomes.map(({ free }) => free),
    [895, 905],
  )
  assert.equal(outcomes[0].endsInMs, 59_000)
})

test.run()
